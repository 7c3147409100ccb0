//! Places a prompt's cache markers, and forecasts what the provider's cache will do with it.

use crate::base::digest::Digest;
use crate::cache::chain::{PrefixChain, SharedPrefix};
use crate::cache::sightings::{Ending, Sightings};
use crate::conversation::context::{Context, Purpose};
use crate::ledger::account::{CacheState, Footprint, ModelledPrompt};
use crate::model::CacheStyle;
use crate::planner::Planner;
use crate::planner::breakpoints::{self, Evidence};
use crate::wire::outline::{BlockKind, Message, Role};
use crate::wire::prompt::{ListPosition, Prompt};

/// The prompts that we model for one request. Each kind fills a modelled cache of its own.
#[derive(Clone, Copy)]
pub enum PromptKind {
    /// The prompt that we send.
    Sent,
    /// The prompt that the client would have sent without us.
    Direct,
    /// The prompt that we would have sent, in a conversation that we only observe.
    Shadow,
}

/// Chooses markers for one request's prompts.
pub struct MarkerPlacer<'a> {
    pub context: &'a Context,
    pub cache: &'a CacheState,
    pub sightings: &'a Sightings,
    pub planner: &'a Planner<'a>,
    /// How many requests the conversation had before this one.
    pub turn: u32,
    /// What the last of those left in the cache.
    pub previous: Option<&'a Footprint>,
}

/// The prompt as the provider's cache sees it. `list` says where our list of names stands, if it has one.
pub fn prefix_chain(context: &Context, prompt: &Prompt, kind: PromptKind, list: Option<ListPosition>) -> PrefixChain {
    let caller = &context.caller;
    let scope = caller.account.tagged(caller.upstream.name()).tagged(&context.request.model).tagged([kind as u8]);
    if context.instructions_trail() {
        return PrefixChain::with_trailing_instructions(prompt, &context.request, scope, context.model.caching, list);
    }
    PrefixChain::of(prompt, &context.request, scope, context.model.caching, list)
}

/// The key of each prefix that the prompt may share with other conversations.
pub fn shared_prefix_keys(chain: &PrefixChain, turn: u32) -> [Option<Digest>; SharedPrefix::ALL.len()] {
    SharedPrefix::ALL.map(|prefix| {
        // Only a first request's messages can be like those of another conversation.
        if prefix == SharedPrefix::Opening && turn > 0 {
            return None;
        }
        chain.shared[prefix as usize].map(|end| chain.key(end))
    })
}

/// Whether the request continues a thread in which the client has set no marker at all.
pub fn is_unmarked_thread(context: &Context) -> bool {
    context.request.options.markers_bind
        && context.server_state().is_some_and(|state| !state.has_client_markers)
        && !context.request.has_markers()
}

impl MarkerPlacer<'_> {
    /// Forecasts a prompt with the markers that it has.
    pub fn forecast(&self, chain: PrefixChain) -> ModelledPrompt {
        ModelledPrompt::new(chain, self.cache, &self.planner.estimator, self.context.caller.now)
    }

    /// Adds markers to a prompt and to its chain, where the request allows that, and chooses their lifetimes.
    pub fn place(&self, prompt: &mut Prompt, chain: &mut PrefixChain) {
        let context = self.context;
        let takes_markers = chain.caching.style != CacheStyle::Automatic;
        if !takes_markers || !context.may_add_markers() || context.purpose != Purpose::Generate {
            return;
        }
        if is_unmarked_thread(context) {
            let wanted = self.wanted_lifetimes(chain);
            breakpoints::mark_tail(chain, &mut prompt.marker_edits, &wanted);
            return;
        }
        // A marker on a thread's first request counts against the limit of every later one. And where the provider
        // holds messages that we cannot see, we do not know how many markers are in use.
        let options = &context.request.options;
        if options.markers_bind || options.unseen_history || context.is_continuation() {
            return;
        }
        let estimator = &self.planner.estimator;
        let live = self.cache.cache.forecast(chain, estimator, context.caller.now).live;
        chain.ending = self.ending(prompt, chain);
        let repeated = self.previous.and_then(|previous| previous.extent_in(chain));
        let Planner { statistics, agent, .. } = *self.planner;
        let evidence = Evidence {
            live,
            repeated: repeated.or(chain.ending.repeat.map(|repeat| repeat.segments)).unwrap_or(0),
            habits: &statistics.own_or_all(agent).habits,
            are_own_habits: statistics.agent(agent).is_some_and(|own| own.habits.outweigh_hint()),
        };
        let mut wanted = self.wanted_lifetimes(chain);
        self.keep_within_stake(prompt, chain, &mut wanted, evidence);
        breakpoints::place(chain, &mut prompt.marker_edits, &wanted, evidence, estimator);
    }

    /// Finds where the client's part of the prompt may hold a note, and the request that the prompt goes on from.
    fn ending(&self, prompt: &Prompt, chain: &PrefixChain) -> Ending {
        let clients = &prompt.messages[..prompt.messages.len() - prompt.appended];
        let is_question = |message: &Message| {
            let is_answer = message.parts().first().is_some_and(|part| part.kind == BlockKind::Result);
            message.role() == Role::User && message.source.is_some() && !is_answer
        };
        let question = clients.iter().rposition(is_question).and_then(|index| chain.end_of_messages(index + 1));
        let replies = self.context.history.replies.len() as u32;
        let repeat = self.sightings.find_repeat(chain, replies);
        Ending {
            places: [chain.end_of_messages(clients.len()), question],
            replies,
            turn: self.turn.max(repeat.map_or(0, |repeat| repeat.turn + 1)),
            repeat,
            before_note: None,
        }
    }
}
