//! Places a prompt's cache markers, and forecasts what the provider's cache will do with it.

use crate::base::digest::Digest;
use crate::cache::chain::{PrefixChain, SharedPrefix};
use crate::conversation::context::{Context, Purpose};
use crate::ledger::account::{CacheState, Footprint, ModelledPrompt};
use crate::model::tokens::Lifetime;
use crate::planner::Planner;
use crate::planner::breakpoints::{self, WantedLifetimes};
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
        if !context.may_add_markers() || context.purpose != Purpose::Generate {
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
        let wanted = self.wanted_lifetimes(chain);
        breakpoints::place(chain, &mut prompt.marker_edits, &wanted, live, estimator);
    }

    fn wanted_lifetimes(&self, chain: &PrefixChain) -> WantedLifetimes {
        WantedLifetimes {
            shared: SharedPrefix::ALL.map(|prefix| self.shared_lifetime(chain, prefix)),
            tail: self.tail_lifetime(),
            may_add: self.context.settings().add_breakpoints && !self.context.request.options.explicit_only,
        }
    }

    /// The best lifetime for a prefix that conversations share. `None` if caching it does not pay.
    fn shared_lifetime(&self, chain: &PrefixChain, prefix: SharedPrefix) -> Option<Lifetime> {
        let rates = &self.planner.rates;
        let workload = self.planner.statistics.workload(self.planner.agent);
        let pauses = &workload.shared[prefix as usize];
        let is_long = |end: usize| self.planner.estimator.tokens(chain, end) >= LONG_LIST_TOKENS;
        match prefix {
            SharedPrefix::Loader if chain.shared[prefix as usize].is_some_and(is_long) => {
                pauses.best_for_lasting(rates)
            }
            SharedPrefix::Opening if self.turn > 0 || !pauses.has_returned() => None,
            _ if workload.is_ahead() => pauses.best(rates),
            // With no savings in hand, a long lifetime that did not pay would make us dearer than going direct.
            _ => pauses.best(&rates.wary()),
        }
    }

    /// The best lifetime for the end of the prompt, which only this conversation's next request will read.
    fn tail_lifetime(&self) -> Option<Lifetime> {
        let now = self.context.caller.now;
        let rates = &self.planner.rates;
        let short = rates.short.lifetime;
        let has_paused = self.previous.is_some_and(|previous| previous.has_paused_by(now, short));
        let best = self.planner.statistics.workload(self.planner.agent).tails.best(self.turn, has_paused, rates)?;
        // The long lifetime is paid for on every token, while keep-warm's renewals are paid for only in the pauses.
        if self.context.caller.can_keep_warm && self.context.request.options.can_prewarm {
            return Some(best.min(short));
        }
        // To lengthen the life of an entry that is still cached, the provider would write the whole prefix again.
        if let Some(previous) = self.previous
            && let Some(lifetime) = previous.lifetime
            && now.since(previous.at) < lifetime.duration()
        {
            return Some(best.min(lifetime));
        }
        Some(best)
    }
}

/// From this size on, the loader's list of names is worth a long lifetime before any pause has been seen.
const LONG_LIST_TOKENS: u64 = 1500;
