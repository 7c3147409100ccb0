//! Turns a client's request into the prompt that we send: a plan for its tools, its history with our turns restored,
//! and whatever the model must be told now.

pub(super) mod markers;
mod opening;
pub mod plan;
pub mod plan_cache;
mod planning;
mod preload;
mod tool_changes;
pub(super) mod wording;

use std::sync::Arc;

use self::plan::Plan;
use self::plan_cache::PlanCache;
use self::tool_changes::{NeedsNewPlan, ToolChanges};
use super::context::Context;
use super::history::restore::{Under, restore};
use super::history::writer::{HistoryWriter, ResultForm};
use super::journal::{JournalEntry, Notice, Recovery, Turn};
use crate::catalog::can_be_listed;
use crate::ledger::row::Treatment;
use crate::model::{CacheStyle, Features};
use crate::planner::Planner;
use crate::planner::layout::Layout;
use crate::planner::statistics::Statistics;
use crate::wire::dialect::{Adjustment, Loading, ServerHistory};
use crate::wire::outline::{BlockKind, ContentBlock, Role};
use crate::wire::prompt::Prompt;
use crate::wire::reply::CallSummary;

/// A prompt as we are about to send it, but for our cache markers.
pub struct Draft {
    pub prompt: Prompt,
    pub writer: HistoryWriter,
    /// The plan that the conversation has, or would have if we did more than observe it.
    pub pinned: Option<Arc<Plan>>,
    /// The plan that this request is sent under. `None` if we do not optimise the conversation.
    pub plan: Option<Arc<Plan>>,
    pub decisions: Decisions,
}

/// What was decided while drafting, which the planner and the reports learn from.
#[derive(Default)]
pub struct Decisions {
    /// The planner's choice of resident tools, if this request made one.
    pub layout: Option<Arc<Layout>>,
    /// The feature that we do not know, if that is why the new plan has no loader.
    pub unknown_feature: Option<Arc<str>>,
    /// Whether the conversation had to give up its plan for a new one.
    pub replanned: bool,
    pub tools_changed: bool,
    /// The tools that joined the conversation with this request.
    pub added: Vec<Arc<str>>,
    /// For each tool that matched the user's words, its rank and its weight.
    pub guesses: Vec<(u8, f32)>,
}

impl Draft {
    /// Returns the draft, and the start of the reply's journal entry, which holds what the draft added.
    ///
    /// `recovery` is set when the upstream has refused an earlier draft of this request.
    pub fn new(
        context: &Context,
        statistics: &Statistics,
        plans: &PlanCache,
        recovery: Option<Recovery>,
    ) -> (Self, JournalEntry) {
        let state = opening::conversation_state(context, statistics, recovery);
        let mut drafter = Drafter {
            context,
            plans,
            planner: context.planner(statistics, state.agent),
            entry: JournalEntry { state, ..JournalEntry::default() },
            draft: Self {
                prompt: Prompt::without_messages(&context.request),
                writer: HistoryWriter::new(context.api()),
                pinned: context.plan.clone(),
                plan: None,
                decisions: Decisions::default(),
            },
        };
        drafter.write();
        (drafter.draft, drafter.entry)
    }

    /// Adds a turn of the model that we have answered, so that this is the prompt of the next model call.
    pub fn append_hidden_turn(
        &mut self,
        context: &Context,
        summary: &CallSummary,
        blocks: &[ContentBlock],
        turn: &Turn,
    ) {
        let before = self.prompt.messages.len();
        self.prompt.adjust(&context.request, Adjustment::ContinueFrom(summary));
        // A thread holds the model's turn already, so the next call brings only our results.
        let is_thread = context.will_be_stored_as(ServerHistory::Threads);
        if !is_thread {
            self.writer.write_turn(&mut self.prompt.messages, blocks);
        }
        self.writer.write_results(&mut self.prompt.messages, turn.results(), ResultForm::Full, &[]);
        self.move_last_marker(context, before);
        if is_thread {
            self.prompt.keep_from(before);
        }
    }

    /// Moves the breakpoint at the end of the first `before` messages onto those that we have put after them.
    fn move_last_marker(&mut self, context: &Context, before: usize) {
        if context.model.caching.style == CacheStyle::Explicit && context.caller.allows_markers {
            self.prompt.follow_tail(before);
        }
    }
}

struct Drafter<'a> {
    context: &'a Context,
    plans: &'a PlanCache,
    planner: Planner<'a>,
    entry: JournalEntry,
    draft: Draft,
}

impl Drafter<'_> {
    fn write(&mut self) {
        let request = &self.context.request;
        let treatment = self.entry.state.treatment;
        if self.draft.pinned.is_none() && treatment != Treatment::Passed {
            self.choose_plan();
        }
        match self.draft.pinned.clone() {
            Some(pinned) if treatment == Treatment::Optimized => self.write_optimized(pinned),
            _ => self.write_unoptimized(),
        }
        for alias in &self.context.history.aliases {
            self.draft.prompt.fields.set_text(request, alias.path, &alias.upstream_id);
        }
        if self.entry.state.recovery == Some(Recovery::DropUnbound) {
            self.draft.prompt.adjust(request, Adjustment::DropUnboundReasoning);
        }
    }

    /// Keeps the client's prompt, but for the tools that a policy hides and the calls that the gate has refused.
    fn write_unoptimized(&mut self) {
        let request = &self.context.request;
        self.restore(Under::NoPlan);
        if let Some(allowed) = &self.context.allowed
            && request.has_tools_field()
        {
            self.draft.prompt.set_tools(allowed.list.clone(), request);
        }
        self.repeat_resumed_request();
    }

    fn write_optimized(&mut self, pinned: Arc<Plan>) {
        let context = self.context;
        let request = &context.request;
        let (plan, notices) = self.restore_under_a_plan(pinned);
        self.draft.plan = Some(plan.clone());

        // The provider's copy of a conversation has the list of names already.
        if let Some(preface) = plan.preface()
            && !context.is_continuation()
        {
            let message = request.api.dialect().preface(&mut self.draft.prompt, &preface.escaped, preface.position);
            self.draft.writer.additions.extend(message);
        }

        let restored_messages = self.draft.prompt.messages.len();
        let can_append = self.can_append();
        self.write_notices(notices);
        self.repeat_resumed_request();
        if can_append {
            self.preload(&plan);
        }
        self.draft.move_last_marker(context, restored_messages);

        if !context.is_in_thread() {
            let tools = self.plans.tool_list(&plan, &context.catalog, &self.draft.writer.knowledge);
            self.draft.prompt.set_tools(tools, request);
        }
        if context.can_hide() && self.entry.state.recovery != Some(Recovery::WithoutUsage) {
            self.draft.prompt.adjust(request, Adjustment::AskForUsage);
        }
    }

    /// Restores the history under the pinned plan if it can, and else under another. Returns the plan that it used,
    /// and what the model must be told about its tools.
    fn restore_under_a_plan(&mut self, pinned: Arc<Plan>) -> (Arc<Plan>, Vec<Notice>) {
        if !self.can_use(&pinned) {
            // The tools go as they are for this request alone. The conversation keeps its plan for the next.
            let flat = self.plans.flat(&self.context.catalog);
            self.restore(Under::StandIn(&flat));
            return (flat, Vec::new());
        }
        match self.keep_plan(&pinned) {
            Ok(notices) => (pinned, notices),
            Err(NeedsNewPlan) => self.replace_plan(),
        }
    }

    /// Whether this request can be sent under the conversation's plan.
    fn can_use(&self, plan: &Plan) -> bool {
        let context = self.context;
        // A request with no tools gets none if that is possible, because some settings are refused beside tools.
        if context.request.toolset.tools.is_empty() && !context.api().rules().reasoning_binds_tools {
            return false;
        }
        context.model.features.has(plan.needs()) && (context.can_hide() || plan.follows_client)
    }

    fn keep_plan(&mut self, plan: &Plan) -> Result<Vec<Notice>, NeedsNewPlan> {
        let context = self.context;
        if self.entry.state.must_flatten && !self.relies_on_stored_calls() {
            // A history that is sent whole replaces the provider's copy, and we can correct the calls in it.
            self.entry.state.must_flatten = false;
        }
        if self.entry.state.must_flatten && !plan.follows_client {
            return Err(NeedsNewPlan);
        }
        self.restore(Under::OwnPlan(plan));
        if context.history.resumed.is_some() {
            return Ok(Vec::new());
        }
        let changes = ToolChanges::find(context, plan, &self.draft.writer.knowledge);
        let mut notices = changes.announce(self.can_append())?;
        if !notices.is_empty() {
            self.draft.decisions.tools_changed = true;
            self.draft.decisions.added = changes.added.iter().map(|tool| tool.name.clone()).collect();
        }
        notices.extend(self.allow_forced_tools(plan)?);
        Ok(notices)
    }

    fn replace_plan(&mut self) -> (Arc<Plan>, Vec<Notice>) {
        self.entry.state.epoch += 1;
        self.draft.decisions.replanned = true;
        self.draft.decisions.tools_changed = true;
        let plan = self.choose_plan();
        self.restore(Under::OwnPlan(&plan));
        let mut notices = Vec::new();
        if self.can_append() {
            notices.extend(tool_changes::replace_stale_definitions(self.context, &self.draft.writer.knowledge));
        }
        (plan, notices)
    }

    fn choose_plan(&mut self) -> Arc<Plan> {
        let context = self.context;
        let may_defer = planning::may_defer(context, &self.entry.state);
        if may_defer {
            self.draft.decisions.unknown_feature = planning::unknown_feature(context);
        }
        let plan = if may_defer && self.draft.decisions.unknown_feature.is_none() {
            let layout = Arc::new(planning::choose_layout(context, &self.planner));
            let plan = self.plans.plan(&context.catalog, &layout, planning::load_method(context));
            self.draft.decisions.layout = Some(layout);
            plan
        } else {
            self.plans.flat(&context.catalog)
        };
        self.entry.state.plan = Some(plan.id);
        self.draft.pinned = Some(plan.clone());
        plan
    }

    fn restore(&mut self, under: Under) {
        let (messages, writer) = restore(self.context, &self.entry.state, under);
        self.draft.prompt.messages = messages;
        self.draft.writer = writer;
    }

    /// Whether the upstream will read any call from its own copy of the history, where we cannot change it.
    fn relies_on_stored_calls(&self) -> bool {
        let mut parts = self.context.request.messages.iter().flat_map(|message| message.parts());
        self.context.is_continuation() || parts.any(|part| part.kind == BlockKind::Call && part.tool.is_none())
    }

    /// Makes sure that the upstream accepts a `tool_choice` that names a deferred tool. If the tool has only to be
    /// loaded, `preload` does that.
    fn allow_forced_tools(&mut self, plan: &Plan) -> Result<Option<Notice>, NeedsNewPlan> {
        let context = self.context;
        let request = &context.request;
        let is_deferred =
            |name: &&String| plan.resident(name).is_none() && context.catalog.get(name).is_some_and(can_be_listed);
        let deferred: Vec<&String> = request.options.forced.iter().filter(is_deferred).collect();
        if deferred.is_empty() {
            return Ok(None);
        }
        if !plan.loads_natively() {
            return Err(NeedsNewPlan);
        }
        let loaded = deferred.iter().filter(|name| self.draft.writer.knowledge.shown(name).is_some()).count();
        let will_be_declared =
            request.api.rules().loading == Loading::ByReference || loaded == deferred.len() || self.can_append();
        if will_be_declared && context.model.features.has(Features::FORCED_LOADS) {
            return Ok(None);
        }
        if !context.is_continuation() || loaded == 0 {
            return Err(NeedsNewPlan);
        }
        // The provider's copy of the history holds the load, and this model refuses to force a tool that was loaded,
        // even under a new plan. So we force any tool, and ask for this one in words.
        self.draft.prompt.adjust(request, Adjustment::ForceAnyTool);
        let message = request.api.dialect().notice(&wording::call_now(&request.options.forced.join(" or ")));
        Ok(Some(Notice { message, needs: Features::NONE, updates: Vec::new() }))
    }

    /// Loads the tools that the request forces, or else those that the user's words make likely.
    fn preload(&mut self, plan: &Plan) {
        let preload =
            preload::choose(self.context, plan, &self.draft.writer.knowledge, &self.planner, &self.entry.state);
        if let Some(guesses) = preload.guesses {
            self.draft.decisions.guesses = guesses.iter().map(|(guess, weight)| (guess.rank, *weight)).collect();
            self.entry.state.guesses = guesses.into_iter().map(|(guess, _)| guess).collect();
        }
        if let Some(turn) = preload.turn {
            self.write_hidden_turn(turn);
        }
    }

    /// A request that brings a token must be the same as the one that the token came from. If it holds nothing of that
    /// one's reply, restoring the history has not added our notices and hidden turns, so this does.
    fn repeat_resumed_request(&mut self) {
        let Some(entry) = &self.context.history.resumed else { return };
        let Some(replay) = &entry.replay else { return };
        if self.context.request.messages.last().is_some_and(|last| last.role() == Role::Assistant) {
            return;
        }
        self.write_notices(entry.notices.clone());
        for turn in &replay.turns {
            self.write_hidden_turn(turn.clone());
        }
    }

    fn write_notices(&mut self, notices: Vec<Notice>) {
        for notice in &notices {
            self.draft.writer.write_notice(&mut self.draft.prompt.messages, notice);
        }
        self.entry.notices = notices;
    }

    fn write_hidden_turn(&mut self, turn: Turn) {
        let Draft { prompt, writer, .. } = &mut self.draft;
        writer.write_turn(&mut prompt.messages, &turn.hidden_blocks().cloned().collect::<Vec<_>>());
        writer.write_results(&mut prompt.messages, turn.results(), ResultForm::Full, &[]);
        self.entry.turns.push(turn);
    }

    /// Whether we may put messages of our own after those that the prompt has so far.
    fn can_append(&self) -> bool {
        let context = self.context;
        let awaits_server_tool = context.server_state().is_some_and(|state| state.awaits_server_tool);
        context.history.resumed.is_none()
            && !context.request.options.only_warms
            && !awaits_server_tool
            && tool_changes::ends_in_ordinary_turn(&self.draft.prompt.messages)
    }
}
