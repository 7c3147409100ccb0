//! Turns a request into the prompt that we send: a new plan or the pinned one, the history restored, and whatever
//! the model must be told now.

use std::sync::Arc;

use super::changes::{self, Differences, NeedsNewPlan, ends_in_ordinary_turn};
use super::context::Context;
use super::entry::{ConversationState, Entry, Notice, Recovery, Round, Slot, Standing};
use super::gate::GateContext;
use super::plan::Plan;
use super::restore::{HistoryWriter, restore};
use super::wording;
use crate::base::digest::Digest;
use crate::catalog::can_be_listed;
use crate::config::{Mode, UpstreamKind};
use crate::model::{CacheStyle, Features};
use crate::planner::layout::{Constraints, Layout, Planner};
use crate::planner::statistics::Statistics;
use crate::wire::Api;
use crate::wire::call::Call;
use crate::wire::outline::{BlockKind, Role};
use crate::wire::prompt::Prompt;

/// A request as we are about to send it, but for our breakpoints.
pub struct Draft {
    pub prompt: Prompt,
    pub writer: HistoryWriter,
    /// The reply's entry, with what we have added before it.
    pub entry: Entry,
    /// The plan that the conversation has, or would have if we did more than observe it.
    pub pinned: Option<Arc<Plan>>,
    /// The plan that this request is sent under.
    pub plan: Option<Arc<Plan>>,
    /// The planner's choice, where this request made one.
    pub layout: Option<Arc<Layout>>,
    pub replanned: bool,
    pub tools_changed: bool,
    pub added: Vec<Arc<str>>,
    pub guesses: Vec<(u8, f32)>,
}

impl Draft {
    pub fn new(context: &Context, statistics: &Statistics, recovery: Option<Recovery>) -> Self {
        let state = state(context, statistics, recovery);
        let planner = context.planner(statistics, state.agent);
        let request = &context.request;
        let mut draft = Self {
            prompt: Prompt::without_messages(request),
            writer: HistoryWriter::new(request.api),
            entry: Entry { state, ..Entry::default() },
            pinned: context.plan.clone(),
            plan: None,
            layout: None,
            replanned: false,
            tools_changed: false,
            added: Vec::new(),
            guesses: Vec::new(),
        };
        if draft.pinned.is_none() && draft.entry.state.standing != Standing::Passed {
            draft.choose_plan(context, &planner);
        }
        match draft.pinned.clone().filter(|_| draft.entry.state.standing == Standing::Optimized) {
            Some(pinned) => draft.optimize(context, &planner, pinned),
            None => {
                (draft.prompt.messages, draft.writer) =
                    restore(context, &draft.entry.state, None, Some(draft.entry.state.epoch));
                let allowed = context.allowed.as_ref().filter(|_| request.has_tools_field());
                allowed.into_iter().for_each(|allowed| draft.prompt.set_tools(allowed.list.clone(), request));
                draft.repeat(context);
            }
        }
        for (path, id) in &context.history.aliases {
            draft.prompt.fields.set_text(request, path, id);
        }
        if draft.entry.state.recovery == Some(Recovery::DropUnbound) {
            draft.prompt.adjust(request, crate::wire::dialect::Adjustment::DropUnboundReasoning);
        }
        draft
    }

    fn optimize(&mut self, context: &Context, planner: &Planner, pinned: Arc<Plan>) {
        let request = &context.request;
        let (plan, notices) = if suits(context, &pinned) {
            self.reconcile(context, pinned).unwrap_or_else(|NeedsNewPlan| {
                self.entry.state.epoch += 1;
                (self.replanned, self.tools_changed) = (true, true);
                let plan = self.choose_plan(context, planner);
                (self.prompt.messages, self.writer) =
                    restore(context, &self.entry.state, Some(&plan), Some(self.entry.state.epoch));
                (plan, changes::overrule(context, &self.writer.view, can_speak(context, &self.prompt)))
            })
        } else {
            // For this request alone, the tools go as they are. The conversation keeps its plan for the next.
            let flat = context.memory.shelf.flat(&context.catalog);
            (self.prompt.messages, self.writer) = restore(context, &self.entry.state, Some(&flat), None);
            (flat, Vec::new())
        };
        self.plan = Some(plan.clone());
        let preface =
            plan.loader.as_ref().and_then(|loader| loader.preface.as_ref()).filter(|_| !context.is_continuation());
        if let Some((text, side)) = preface {
            self.writer.ours.extend(request.api.dialect().preface(&mut self.prompt, text, *side));
        }
        let (theirs, can_speak) = (self.prompt.messages.len(), can_speak(context, &self.prompt));
        notices.iter().for_each(|notice| self.writer.notice(&mut self.prompt.messages, notice));
        self.entry.notices = notices;
        self.repeat(context);
        if can_speak {
            self.preload(context, planner);
        }
        if context.model.caching.style == CacheStyle::Explicit && context.caller.allows_markers {
            self.prompt.follow_tail(theirs);
        }
        if !context.is_in_thread() {
            self.prompt.set_tools(context.memory.shelf.list(&plan, &context.catalog, &self.writer.view), request);
        }
        if context.can_hide() && self.entry.state.recovery != Some(Recovery::WithoutUsage) {
            self.prompt.adjust(request, crate::wire::dialect::Adjustment::AskForUsage);
        }
    }

    /// Restores the history under the pinned plan, and finds what to tell the model about its tools.
    fn reconcile(&mut self, context: &Context, plan: Arc<Plan>) -> Result<(Arc<Plan>, Vec<Notice>), NeedsNewPlan> {
        let mut parts = context.request.messages.iter().flat_map(|message| message.parts());
        let mut refers_to_calls =
            || context.is_continuation() || parts.any(|part| part.kind == BlockKind::Call && part.tool.is_none());
        // A history that is sent whole has its calls dressed, and replaces the server's.
        self.entry.state.must_flatten = self.entry.state.must_flatten && refers_to_calls();
        if self.entry.state.must_flatten && !plan.follows {
            return Err(NeedsNewPlan);
        }
        (self.prompt.messages, self.writer) =
            restore(context, &self.entry.state, Some(&plan), Some(self.entry.state.epoch));
        if context.history.resumed.is_some() {
            return Ok((plan, Vec::new()));
        }
        let differences = Differences::find(context, &plan, &self.writer.view);
        let mut notices = differences.announce(context, &plan, &self.writer.view, can_speak(context, &self.prompt))?;
        self.tools_changed = !notices.is_empty();
        self.added = differences.added.iter().filter(|_| self.tools_changed).map(|tool| tool.name.clone()).collect();
        notices.extend(self.force(context, &plan)?);
        Ok((plan, notices))
    }

    /// Sees to it that a deferred tool can be forced. Where it must be loaded first, `preload` does that.
    fn force(&mut self, context: &Context, plan: &Plan) -> Result<Option<Notice>, NeedsNewPlan> {
        let (request, dialect) = (&context.request, context.request.api.dialect());
        let is_deferred =
            |name: &&String| plan.resident(name).is_none() && context.catalog.get(name).is_some_and(can_be_listed);
        let deferred: Vec<&String> = request.options.forced.iter().filter(is_deferred).collect();
        let loaded = deferred.iter().filter(|name| self.writer.view.shown(name).is_some()).count();
        let is_declared = request.api.rules().server_history.eq(&crate::wire::dialect::ServerHistory::Threads)
            || loaded == deferred.len()
            || can_speak(context, &self.prompt);
        if deferred.is_empty()
            || (plan.loads_natively() && context.model.features.has(Features::FORCED_LOADS) && is_declared)
        {
            return Ok(None);
        }
        if !(plan.loads_natively() && context.is_continuation() && loaded > 0) {
            return Err(NeedsNewPlan);
        }
        // The server holds the load, and this model refuses to force that tool wherever it is declared.
        self.prompt.adjust(request, crate::wire::dialect::Adjustment::ForceAnyTool);
        let message = dialect.notice(&wording::call_now(&request.options.forced.join(" or ")));
        Ok(Some(Notice { message, needs: Features::NONE, changes: Vec::new() }))
    }

    fn choose_plan(&mut self, context: &Context, planner: &Planner) -> Arc<Plan> {
        let (request, catalog, shelf) = (&context.request, &context.catalog, &context.memory.shelf);
        let native = request.api.dialect().native_loading().is_some() && context.model.features.has(Features::DEFERRAL);
        let emulated = !request.api.dialect().native_loading().is_some()
            || context.caller.upstream.kind == UpstreamKind::Compatible;
        let defers = context.caller.upstream.defer && (native || emulated) && context.can_hide() && context.store_is_up;
        // A server that holds the conversation holds its list of names too, and no other can go before it.
        let follows = context.plan.as_ref().is_some_and(|plan| plan.follows) || context.is_continuation();
        let plan = if defers && !follows && !self.entry.state.must_flatten && !request.manages_tools() {
            // A load holds only under its own plan, and the model would go on counting on it.
            let entries = context.history.replies.iter().flat_map(|reply| &reply.entries);
            let needed = context.used().into_iter().chain(entries.flat_map(|(_, entry)| entry.loaded()).cloned());
            let names = needed.chain(request.options.forced.iter().map(|name| name.as_str().into()));
            let forced: Vec<usize> = names.filter_map(|name| catalog.position(&name)).collect();
            let system = request.instructions().flat_map(|message| message.parts()).map(|part| f64::from(part.weight));
            let constraints = Constraints {
                pinned: &pins(context, native),
                forced: &forced,
                system_tokens: system.sum::<f64>() * planner.estimator.text,
            };
            let layout = self.layout.insert(Arc::new(planner.choose(&constraints, context.caller.now)));
            shelf.plan(catalog, layout, native)
        } else {
            shelf.flat(catalog)
        };
        self.entry.state.plan = Some(plan.id);
        self.pinned.insert(plan).clone()
    }

    /// Loads the tools that the request forces, and those that the user's words make likely.
    fn preload(&mut self, context: &Context, planner: &Planner) {
        let (request, state) = (&context.request, &mut self.entry.state);
        let scene = GateContext { context, plan: self.plan.as_deref(), view: &self.writer.view, agent: state.agent };
        let Some(loading) = scene.loading().filter(|_| !request.options.own_turns_only) else { return };
        let forced = request.options.forced.iter().filter_map(|name| context.catalog.position(name));
        let mut tools: Vec<usize> = forced.filter(|at| loading.is_unseen(*at)).collect();
        // Other servers may demand a signature or reasoning with every call, and ours has none.
        let guesses = context.caller.config.tools.preload && context.caller.upstream.kind != UpstreamKind::Compatible;
        let asks = |message: &&crate::wire::outline::Message| {
            message.role() == Role::User && message.parts().iter().all(|part| part.kind != BlockKind::Result)
        };
        if let Some(message) = request.messages.last().filter(asks).filter(|_| guesses && tools.is_empty()) {
            let used = context.used();
            let forecast = planner.forecast(&message.opening(MOST_READ), |at| loading.is_unseen(at));
            let open = forecast.guesses.into_iter().filter(|(guess, _)| !used.iter().any(|tool| guess.is_of(tool)));
            (state.guesses, self.guesses) = open.map(|(guess, chance)| (guess.clone(), (guess.rank, chance))).unzip();
            tools = forecast.load;
        }
        if tools.is_empty() {
            return;
        }
        // The id follows from the prompt, so that a request that is sent again reads the cache.
        let names: Vec<&str> = tools.iter().map(|at| &*context.catalog.tools[*at].name).collect();
        let id = context.history.lead.tagged(state.turn.to_le_bytes());
        let id = format!("{}{}", id.short(), id.then(id).short());
        let piece =
            request.api.dialect().call(&id, &loading.loader.load, &serde_json::json!({"names": names}).to_string());
        let answer = Some(loading.show(&Call::read(request.api, piece.value()).id, &tools));
        self.add_round(Round { slots: vec![Slot::Ours { piece, answer }] });
    }

    /// For a request that must match an earlier one and holds none of its reply: adds what that one had.
    fn repeat(&mut self, context: &Context) {
        let Some((entry, replay)) =
            context.history.resumed.as_ref().and_then(|entry| Some((entry, entry.replay.as_ref()?)))
        else {
            return;
        };
        if context.request.messages.last().is_none_or(|last| last.role() != Role::Assistant) {
            entry.notices.iter().for_each(|notice| self.writer.notice(&mut self.prompt.messages, notice));
            self.entry.notices = entry.notices.clone();
            replay.rounds.iter().for_each(|round| self.add_round(round.clone()));
        }
    }

    fn add_round(&mut self, round: Round) {
        let pieces = round
            .slots
            .iter()
            .filter_map(|slot| if let Slot::Ours { piece, .. } = slot { Some(piece.clone()) } else { None });
        self.writer.turn(&mut self.prompt.messages, &pieces.collect::<Vec<_>>());
        self.writer.answer(&mut self.prompt.messages, round.answers(), true, &[]);
        self.entry.rounds.push(round);
    }
}

fn state(context: &Context, statistics: &Statistics, recovery: Option<Recovery>) -> ConversationState {
    let (caller, request) = (&context.caller, &context.request);
    let in_history = || {
        request.messages.iter().flat_map(|message| message.parts()).filter(|part| part.kind.is_client_call()).count()
            as u32
    };
    let calls = if caller.policy().is_some() { in_history() } else { 0 };
    if let Some(latest) = &context.history.latest {
        let state = latest.state.clone();
        return ConversationState {
            turn: state.turn + 1,
            calls: calls.max(latest.calls()),
            recovery: recovery.or(state.recovery),
            ..state
        };
    }
    let agent = agent(context);
    let begun_without_us = context.history.has_unknown_reasoning() || context.is_continuation();
    // Codex's own layout already defers, and its order is fixed.
    let own_layout = request.api == Api::Responses && request.manages_tools();
    let chance = u128::from_le_bytes(caller.random.0) as u32 as f64 / f64::from(u32::MAX);
    let standing = match () {
        () if caller.signed
            || caller.subscription
            || request.toolset.repeats_a_name
            || recovery.is_some_and(|recovery| recovery != Recovery::WithoutUsage)
            || request.options.token.is_some() =>
        {
            Standing::Passed
        }
        () if caller.observes || caller.config.mode == Mode::Observe => Standing::Observed,
        () if begun_without_us || own_layout || request.messages.is_empty() => Standing::Passed,
        // More tools than the API takes cannot go as they are, whatever that costs.
        () if context.catalog.tools.len() > request.api.rules().max_tools => Standing::Optimized,
        () if chance < caller.config.cache.holdout => Standing::Holdout,
        () if statistics.workload(agent).left_alone => Standing::LeftAlone,
        () => Standing::Optimized,
    };
    ConversationState {
        conversation: caller.random,
        standing,
        scope: context.history.keys.scope(request),
        account: caller.account,
        agent,
        calls,
        recovery,
        ..ConversationState::default()
    }
}

/// An agent is known by the start of its system prompt, less the words with digits or slashes: dates, ids and paths.
fn agent(context: &Context) -> Digest {
    let text: String = context.request.instructions().take(2).map(|message| message.opening(MOST_READ)).collect();
    let steady = text.split_whitespace().filter(|word| !word.bytes().any(|byte| byte.is_ascii_digit() || byte == b'/'));
    context.caller.tenant.then(Digest::of(steady.collect::<String>()))
}

/// Whether this request can be sent under the conversation's plan.
fn suits(context: &Context, plan: &Plan) -> bool {
    let request = &context.request;
    // Where no signature binds the tools, a request with none gets none: some settings are refused beside them.
    let wants_none = !request.api.rules().server_history.eq(&crate::wire::dialect::ServerHistory::Threads)
        && request.toolset.tools.is_empty();
    context.model.features.has(plan.needs()) && (context.can_hide() || plan.follows) && !wants_none
}

fn can_speak(context: &Context, prompt: &Prompt) -> bool {
    let pending = context.held().is_some_and(|held| held.awaits_server);
    context.history.resumed.is_none()
        && !context.request.options.only_warms
        && ends_in_ordinary_turn(&prompt.messages, pending)
}

/// The tools whose place is not the planner's to choose. `Some(true)` is resident.
fn pins(context: &Context, native: bool) -> Vec<Option<bool>> {
    let (settings, catalog) = (&context.caller.config.tools, &context.catalog);
    let is_offered = |set: &&Vec<String>| set.iter().filter(|name| catalog.get(name).is_some()).count() * 2 > set.len();
    let always_on: Vec<&String> = settings.always_on.iter().filter(is_offered).flatten().collect();
    let pin = |tool: &crate::wire::tools::Tool| match () {
        () if !can_be_listed(tool) || (tool.strict && !native) || settings.resident.is_match(&*tool.name) => Some(true),
        () if settings.deferred.is_match(&*tool.name) => Some(false),
        () => always_on.iter().any(|name| ***name == *tool.name).then_some(true),
    };
    catalog.tools.iter().map(pin).collect()
}

/// Bytes of a system prompt or of a user's message that are read for their words.
const MOST_READ: usize = 2000;
