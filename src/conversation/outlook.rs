//! Places a draft's breakpoints, and opens the request's account.

use super::context::Context;
use super::entry::Standing;
use super::start::Draft;
use super::view::View;
use crate::base::digest::Digest;
use crate::cache::chain::{PrefixChain, SharedPrefix};
use crate::cache::fingerprint::PromptFingerprint;
use crate::ledger::account::{Account, Footprint, ModelledPrompt};
use crate::planner::breakpoints::{self, WantedLifetimes};
use crate::planner::layout::Planner;
use crate::planner::statistics::Statistics;
use crate::wire::endpoint::Purpose;
use crate::wire::prompt::ListPosition;
use crate::wire::prompt::Prompt;

/// Prompts that we send, that the client would have, and that we would have, each fill a cache of their own.
#[derive(Clone, Copy)]
pub enum World {
    Sent,
    Direct,
    Shadow,
}

pub fn open_account(context: &Context, statistics: &Statistics, draft: &mut Draft) -> Account {
    let (cache_state, request, now) = (&context.memory.cache_state, &context.request, context.caller.now);
    let (standing, agent) = (draft.entry.state.standing, draft.entry.state.agent);
    let planner = context.planner(statistics, agent);
    let previous = context.history.latest.as_ref().map(|latest| latest.state.footprint.clone());
    previous.iter().for_each(|footprint| cache_state.cache.store(&footprint.stores, footprint.at));
    let marking = Marking { context, planner: &planner, turn: draft.entry.state.turn, previous: previous.as_ref() };
    let side = draft.plan.as_ref().and_then(|plan| plan.side()).filter(|_| !context.is_continuation());
    let replay = context.history.resumed.as_ref().and_then(|entry| entry.replay.as_ref());
    replay.into_iter().for_each(|replay| draft.prompt.marks.clone_from(&replay.marks));
    let optimizes = standing == Standing::Optimized;
    let sent = marking.outlook(&mut draft.prompt, World::Sent, side, optimizes && replay.is_none());

    let sent_tools = sent.chain.tools.ends.last().map(|end| end.key).unwrap_or_default();
    let fingerprint = PromptFingerprint::new(request, sent_tools, draft.plan.as_ref().map(|plan| plan.id));
    let mut keys = vec![(draft.entry.state.conversation, true)];
    if previous.is_none() {
        let caller = context.caller.account.tagged(&*context.caller.upstream.name);
        keys.extend([
            (caller.then(agent), !context.history.replies.is_empty()),
            (caller.then(request.toolset.id), false),
        ]);
    }
    let mut account = Account::new(cache_state, now, planner.estimator, sent, fingerprint, &keys);
    if optimizes || context.allowed.is_some() {
        account.direct = Some(marking.outlook(&mut Prompt::of(request), World::Direct, None, false));
    }
    if let Some(plan) = draft.pinned.as_ref().filter(|_| !optimizes && !context.is_continuation()) {
        let mut prompt = Prompt::of(request);
        // Each deferred tool would have been loaded where it was first called.
        let mut loaded = foldhash::HashSet::default();
        for message in &mut prompt.messages {
            let called = message.outline.parts.iter().filter_map(|part| context.catalog.get(part.tool.as_ref()?));
            for tool in called.filter(|tool| plan.loader.is_some() && plan.resident(&tool.name).is_none()) {
                message.expansion += if loaded.insert(tool.identity) { tool.weight } else { 0 };
            }
        }
        prompt.set_tools(context.memory.shelf.list(plan, &context.catalog, &View::default()), request);
        if let Some((text, side)) = plan.loader.as_ref().and_then(|loader| loader.preface.as_ref()) {
            request.api.dialect().preface(&mut prompt, text, *side);
        }
        account.shadow = Some(marking.outlook(&mut prompt, World::Shadow, plan.side(), true));
    }
    account.direct_is_uncached = is_unmarked_thread(context);
    (account.previous, account.partial) = (previous, context.is_continuation());
    account
}

pub fn chain(context: &Context, prompt: &Prompt, world: World, side: Option<ListPosition>) -> PrefixChain {
    let (caller, request) = (&context.caller, &context.request);
    let scope = caller.account.tagged(&*caller.upstream.name).tagged(&request.model).tagged([world as u8]);
    PrefixChain::of(prompt, request, scope, context.model.caching, side)
}

/// The keys of a prompt's shared parts. Only a first request's messages can be like another conversation's.
pub fn shared_keys(chain: &PrefixChain, turn: u32) -> [Option<Digest>; SharedPrefix::ALL.len()] {
    SharedPrefix::ALL.map(|part| {
        chain.shared[part as usize].filter(|_| part != SharedPrefix::Opening || turn == 0).map(|at| chain.key(at))
    })
}

/// Whether the request continues a thread in which the client has set no breakpoint at all.
fn is_unmarked_thread(context: &Context) -> bool {
    context.request.options.markers_bind
        && context.held().is_some_and(|held| !held.marked)
        && !context.request.has_markers()
}

struct Marking<'a> {
    context: &'a Context,
    planner: &'a Planner<'a>,
    turn: u32,
    previous: Option<&'a Footprint>,
}

impl Marking<'_> {
    fn outlook(&self, prompt: &mut Prompt, world: World, side: Option<ListPosition>, marks: bool) -> ModelledPrompt {
        let (context, estimator) = (self.context, &self.planner.estimator);
        let (cache_state, options) = (&context.memory.cache_state, &context.request.options);
        let mut chain = chain(context, prompt, world, side);
        let marks = marks && context.caller.allows_markers && context.purpose == Purpose::Generate;
        if marks && is_unmarked_thread(context) {
            let wanted = self.wanted(&chain);
            breakpoints::mark_tail(&mut chain, &mut prompt.marks, &wanted);
        // A marker on a thread's first request counts against every later one.
        } else if marks && !options.markers_bind && !options.unseen_history && !context.is_continuation() {
            let live = cache_state.cache.forecast(&chain, estimator, context.caller.now).live;
            let wanted = self.wanted(&chain);
            breakpoints::place(&mut chain, &mut prompt.marks, &wanted, live, estimator);
        }
        ModelledPrompt::new(chain, cache_state, estimator, context.caller.now)
    }

    fn wanted(&self, chain: &PrefixChain) -> WantedLifetimes {
        let (context, rates) = (self.context, &self.planner.rates);
        let workload = self.planner.statistics.workload(self.planner.agent);
        // With no savings to lose, a bet that fails would make the workload dearer than direct.
        let stakes = if workload.is_ahead() { *rates } else { rates.wary() };
        let mut shared = workload.shared.each_ref().map(|pauses| pauses.best(&stakes));
        let loader = SharedPrefix::Loader as usize;
        if chain.shared[loader].is_some_and(|end| self.planner.estimator.tokens(chain, end) >= LONG_LIST) {
            shared[loader] = workload.shared[loader].best_for_lasting(rates);
        }
        let opening = SharedPrefix::Opening as usize;
        shared[opening] = shared[opening].filter(|_| self.turn == 0 && workload.shared[opening].has_returned());
        let has_paused =
            self.previous.is_some_and(|footprint| footprint.has_paused_by(context.caller.now, rates.short.lifetime));
        // Lengthening a live entry would write the whole prefix again.
        let live = self.previous.and_then(|footprint| {
            footprint.lifetime.filter(|lifetime| context.caller.now.since(footprint.at) < lifetime.duration())
        });
        // The long lifetime is paid for on every token, and renewals only in the pauses.
        let longest = if context.is_kept_warm() { Some(rates.short.lifetime) } else { live };
        let tail =
            workload.tails.best(self.turn, has_paused, rates).map(|best| longest.map_or(best, |most| best.min(most)));
        WantedLifetimes {
            shared,
            tail,
            may_add: context.caller.config.cache.breakpoints && !context.request.options.explicit_only,
        }
    }
}

/// Tokens of a loader's prefix below which writing it twice is not worth a bet.
const LONG_LIST: u64 = 1500;
