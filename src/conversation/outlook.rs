//! Places a draft's breakpoints, and opens the request's account.

use super::context::Context;
use super::entry::Standing;
use super::start::Draft;
use super::view::View;
use crate::digest::Digest;
use crate::ledger::account::{Account, Outlook, Visit};
use crate::ledger::miss::Sketch;
use crate::ledger::shape::{Shape, Shared, Side};
use crate::planner::breakpoints::{self, Wishes};
use crate::planner::layout::Planner;
use crate::planner::statistics::Statistics;
use crate::wire::endpoint::Purpose;
use crate::wire::prompt::Prompt;

/// Prompts that we send, that the client would have, and that we would have, each fill a cache of their own.
#[derive(Clone, Copy)]
pub enum World {
    Sent,
    Direct,
    Shadow,
}

pub fn open_account(context: &Context, statistics: &Statistics, draft: &mut Draft) -> Account {
    let (books, request, now) = (&context.memory.books, &context.request, context.caller.now);
    let (standing, agent) = (draft.entry.course.standing, draft.entry.course.agent);
    let planner = context.planner(statistics, agent);
    let previous = context.history.latest.as_ref().map(|latest| latest.course.visit.clone());
    previous.iter().for_each(|visit| books.cache.store(&visit.stores, visit.at));
    let marking = Marking { context, planner: &planner, turn: draft.entry.course.turn, previous: previous.as_ref() };
    let side = draft.plan.as_ref().and_then(|plan| plan.side()).filter(|_| !context.is_continuation());
    let replay = context.history.resumed.as_ref().and_then(|entry| entry.replay.as_ref());
    replay.into_iter().for_each(|replay| draft.prompt.marks.clone_from(&replay.marks));
    let optimizes = standing == Standing::Optimized;
    let sent = marking.outlook(&mut draft.prompt, World::Sent, side, optimizes && replay.is_none());

    let sent_tools = sent.shape.tools.ends.last().map(|end| end.key).unwrap_or_default();
    let sketch = Sketch::new(request, sent_tools, draft.plan.as_ref().map(|plan| plan.id));
    let mut keys = vec![(draft.entry.course.conversation, true)];
    if previous.is_none() {
        let caller = context.caller.account.named(&*context.caller.upstream.name);
        keys.extend([
            (caller.then(agent), !context.history.replies.is_empty()),
            (caller.then(request.toolset.id), false),
        ]);
    }
    let mut account = Account::new(books, now, planner.scale, sent, sketch, &keys);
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

pub fn shape(context: &Context, prompt: &Prompt, world: World, side: Option<Side>) -> Shape {
    let (caller, request) = (&context.caller, &context.request);
    let scope = caller.account.named(&*caller.upstream.name).named(&request.model).named([world as u8]);
    Shape::of(prompt, request, scope, context.model.caching, side)
}

/// The keys of a prompt's shared parts. Only a first request's messages can be like another conversation's.
pub fn shared_keys(shape: &Shape, turn: u32) -> [Option<Digest>; Shared::ALL.len()] {
    Shared::ALL.map(|part| {
        shape.shared[part as usize].filter(|_| part != Shared::Opening || turn == 0).map(|at| shape.key(at))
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
    previous: Option<&'a Visit>,
}

impl Marking<'_> {
    fn outlook(&self, prompt: &mut Prompt, world: World, side: Option<Side>, marks: bool) -> Outlook {
        let (context, scale) = (self.context, &self.planner.scale);
        let (books, options) = (&context.memory.books, &context.request.options);
        let mut shape = shape(context, prompt, world, side);
        let marks = marks && context.caller.allows_markers && context.purpose == Purpose::Generate;
        if marks && is_unmarked_thread(context) {
            let wishes = self.wishes(&shape);
            breakpoints::mark_tail(&mut shape, &mut prompt.marks, &wishes);
        // A marker on a thread's first request counts against every later one.
        } else if marks && !options.markers_bind && !options.unseen_history && !context.is_continuation() {
            let live = books.cache.forecast(&shape, scale, context.caller.now).live;
            let wishes = self.wishes(&shape);
            breakpoints::place(&mut shape, &mut prompt.marks, &wishes, live, scale);
        }
        Outlook::new(shape, books, scale, context.caller.now)
    }

    fn wishes(&self, shape: &Shape) -> Wishes {
        let (context, rates) = (self.context, &self.planner.rates);
        let workload = self.planner.statistics.workload(self.planner.agent);
        // With no savings to lose, a bet that fails would make the workload dearer than direct.
        let stakes = if workload.is_ahead() { *rates } else { rates.wary() };
        let mut shared = workload.shared.each_ref().map(|pauses| pauses.best(&stakes));
        let loader = Shared::Loader as usize;
        if shape.shared[loader].is_some_and(|end| self.planner.scale.tokens(shape, end) >= LONG_LIST) {
            shared[loader] = workload.shared[loader].best_for_lasting(rates);
        }
        let opening = Shared::Opening as usize;
        shared[opening] = shared[opening].filter(|_| self.turn == 0 && workload.shared[opening].has_returned());
        let has_paused =
            self.previous.is_some_and(|visit| visit.has_paused_by(context.caller.now, rates.short.lifetime));
        // Lengthening a live entry would write the whole prefix again.
        let live = self.previous.and_then(|visit| {
            visit.lifetime.filter(|lifetime| context.caller.now.since(visit.at) < lifetime.duration())
        });
        // The long lifetime is paid for on every token, and renewals only in the pauses.
        let longest = if context.is_kept_warm() { Some(rates.short.lifetime) } else { live };
        let tail =
            workload.tails.best(self.turn, has_paused, rates).map(|best| longest.map_or(best, |most| best.min(most)));
        Wishes {
            shared,
            tail,
            may_add: context.caller.config.cache.breakpoints && !context.request.options.explicit_only,
        }
    }
}

/// Tokens of a loader's prefix below which writing it twice is not worth a bet.
const LONG_LIST: u64 = 1500;
