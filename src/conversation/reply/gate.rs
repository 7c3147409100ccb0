//! The gate decides what becomes of each call that the model proposes: the client gets it, or we answer it ourselves.

use std::collections::HashSet;
use std::sync::Arc;

use super::Delivery;
use super::loader::{ToolLoader, error_result};
use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::base::label;
use crate::catalog::check::{Checker, Fit, Problem};
use crate::conversation::Caches;
use crate::conversation::context::Context;
use crate::conversation::journal::knowledge::{ToolKnowledge, ToolUpdate};
use crate::conversation::journal::{Disclosure, HiddenResult};
use crate::conversation::prompt::plan::{self, Plan};
use crate::conversation::prompt::{Draft, wording};
use crate::ledger::row::{Decision, Proposal};
use crate::wire::call::Call;
use crate::wire::outline::{BlockKind, ContentBlock};
use crate::wire::tools::{Tool, ToolClass};

/// What the gate remembers during one request.
#[derive(Default)]
pub struct Gate {
    /// Every call to a client's tool that the model proposed, with what became of it.
    pub proposals: Vec<Proposal>,
    /// How many calls the client has had in the conversation.
    calls: u32,
    /// How many it had before this request.
    calls_before: u32,
    /// This is read from the history only when the first call comes, as most replies have none.
    tools_called: Option<ToolsCalled>,
    /// The tools whose definition we have quoted in an error. The next call to one of them goes to the client as it is.
    explained: HashSet<Arc<str>>,
    /// Those of them that were first quoted in the current turn.
    explained_in_turn: Vec<Arc<str>>,
    repairs: usize,
    turn_needs_repair: bool,
    has_unwrapped: bool,
    has_failed: bool,
}

/// The tools that a conversation has called, in the order of their first calls.
pub struct ToolsCalled {
    pub all: Vec<Arc<str>>,
    /// How many of them were called before this request.
    pub before: usize,
    /// The same names as in `all`, for looking one up.
    known: HashSet<Arc<str>>,
}

/// What the gate may look at.
#[derive(Clone, Copy)]
pub struct GateContext<'a> {
    context: &'a Context,
    schemas: &'a Checker,
    /// `None` in a conversation that we do not optimise.
    plan: Option<&'a Plan>,
    knowledge: &'a ToolKnowledge,
    agent: Digest,
}

/// What becomes of a block.
pub enum Verdict {
    /// The client gets it.
    Pass,
    /// It is a call to the dispatcher, and the client gets the call that it stands for.
    Unwrap(ContentBlock),
    /// It is hidden from the client, and the model gets this result.
    Answer(HiddenResult),
    /// It breaks the policy and we cannot answer it, so the request must fail.
    Fail,
}

/// How a call came to the gate.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// The client has it already, so it can only be counted.
    Live,
    Held,
    /// It was held, and came wrapped in a call to the dispatcher.
    Dispatched,
}

/// The gate's decision on a call to one of the client's tools.
struct Ruling {
    decision: Decision,
    /// Our error for the model, if the client is not to get the call.
    answer: Option<HiddenResult>,
}

impl Gate {
    pub fn new(calls: u32) -> Self {
        Self { calls, calls_before: calls, ..Self::default() }
    }

    /// The gate for a reply that begins anew. It keeps the calls that it refused, and how many repairs were used.
    #[must_use]
    pub fn started_again(self) -> Self {
        Self { proposals: self.proposals, repairs: self.repairs, ..Self::new(self.calls_before) }
    }

    pub fn judge(&mut self, gate: GateContext, block: &ContentBlock, delivery: Delivery) -> Verdict {
        match block.kind {
            BlockKind::Call => self.judge_function_call(gate, block, delivery),
            BlockKind::TypedCall => self.judge_typed_call(gate, block, delivery),
            _ => Verdict::Pass,
        }
    }

    /// Forgets what would follow from the current turn's calls so far, which a fallback has made void.
    pub fn void_calls(&mut self) {
        self.calls = self.calls_before;
        for name in self.explained_in_turn.drain(..) {
            self.explained.remove(&name);
        }
        self.turn_needs_repair = false;
        self.has_failed = false;
    }

    pub fn end_turn(&mut self) {
        self.explained_in_turn.clear();
        if std::mem::take(&mut self.turn_needs_repair) {
            self.repairs += 1;
        }
    }

    /// How many turns have been sent back for a call's arguments.
    pub fn repairs(&self) -> usize {
        self.repairs
    }

    /// Whether any verdict was [`Verdict::Unwrap`].
    pub fn has_unwrapped(&self) -> bool {
        self.has_unwrapped
    }

    /// Whether any verdict was [`Verdict::Fail`].
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Returns `None` if the client has had no call in this request.
    pub fn tools_called(&self) -> Option<&ToolsCalled> {
        self.tools_called.as_ref()
    }

    fn judge_function_call(&mut self, gate: GateContext, block: &ContentBlock, delivery: Delivery) -> Verdict {
        let api = gate.context.api();
        let call = Call::read(api, block.value());
        if delivery == Delivery::Held
            && let Some(loader) = gate.loader()
        {
            if call.name == loader.names.load {
                return Verdict::Answer(loader.load(&call, gate.agent));
            }
            if loader.names.search.as_ref() == Some(&call.name) {
                return Verdict::Answer(loader.search(&call));
            }
            if loader.names.dispatcher.as_ref() == Some(&call.name) {
                return self.judge_dispatched_call(gate, &call, block);
            }
        }
        let route = if delivery == Delivery::Held { Route::Held } else { Route::Live };
        match self.check(gate, &call, route) {
            Some(answer) => Verdict::Answer(answer),
            None => Verdict::Pass,
        }
    }

    fn judge_dispatched_call(&mut self, gate: GateContext, outer: &Call, block: &ContentBlock) -> Verdict {
        let api = gate.context.api();
        let has_arguments = |inner: &Call| Json::parse(&inner.arguments).is_ok_and(Json::is_object);
        let Some(inner) = outer.dispatched().filter(has_arguments) else {
            return Verdict::Answer(error_result(api, &outer.id, &wording::malformed(wording::CALL_SCHEMA)));
        };
        if let Some(answer) = self.check(gate, &inner, Route::Dispatched) {
            return Verdict::Answer(answer);
        }
        self.has_unwrapped = true;
        Verdict::Unwrap(inner.write(api, block))
    }

    /// A call that is no function's has a result of its own type, which we cannot write.
    fn judge_typed_call(&mut self, gate: GateContext, block: &ContentBlock, delivery: Delivery) -> Verdict {
        let caller = &gate.context.caller;
        self.calls += 1;
        let name = Call::read(gate.context.api(), block.value()).name;
        let is_within_budget = caller.call_budget().is_none_or(|budget| self.calls <= budget);
        if delivery == Delivery::Live || (is_within_budget && (name.is_empty() || caller.allows(&name))) {
            return Verdict::Pass;
        }
        self.has_failed = true;
        Verdict::Fail
    }

    /// Rules on a call to one of the client's tools, and records that. Returns our error for a call that is refused.
    fn check(&mut self, gate: GateContext, call: &Call, route: Route) -> Option<HiddenResult> {
        let tool = gate.context.catalog.get(&call.name);
        let Ruling { decision, mut answer } = self.rule(gate, call, tool, route);
        if route == Route::Live {
            answer = None;
        }
        let first_use = answer.is_none() && self.count_call(gate.context, tool);
        let name = match tool {
            Some(tool) if label(&tool.name).len() == tool.name.len() => tool.name.clone(),
            _ => label(&call.name).into(),
        };
        self.proposals.push(Proposal {
            tool: name,
            identity: tool.map(|tool| tool.identity),
            call_id: label(&call.id).to_owned(),
            decision,
            first_use,
        });
        answer
    }

    fn rule(&mut self, gate: GateContext, call: &Call, tool: Option<&Tool>, route: Route) -> Ruling {
        let context = gate.context;
        let pass = |decision| Ruling { decision, answer: None };
        let refuse =
            |decision, text: &str| Ruling { decision, answer: Some(error_result(context.api(), &call.id, text)) };

        if tool.is_none() && (route == Route::Dispatched || gate.answers_unknown_name(&call.name)) {
            let decision = if context.caller.allows(&call.name) { Decision::Unknown } else { Decision::Denied };
            if context.toolset.is_none() && is_usual_loader_name(&call.name) {
                return refuse(decision, wording::NO_LOADER);
            }
            return refuse(decision, &wording::no_such_tool(&call.name, &context.catalog.nearest(&call.name)));
        }
        if context.caller.call_budget().is_some_and(|budget| self.calls >= budget) {
            return refuse(Decision::OverBudget, wording::OVER_BUDGET);
        }
        let Some(tool) = tool else {
            return pass(if gate.knows_all_tools() { Decision::Unknown } else { Decision::Unchecked });
        };
        if route == Route::Dispatched && (tool.strict || tool.class != ToolClass::Function) {
            return refuse(Decision::InvalidRefused, &wording::call_directly(&tool.name));
        }
        match gate.schemas.check(context.api(), tool, &call.arguments) {
            Fit::Valid => pass(Decision::Valid),
            Fit::Unchecked => pass(Decision::Unchecked),
            Fit::Invalid(problems) => self.rule_on_invalid_arguments(gate, call, tool, &problems, route),
        }
    }

    /// If the model may not have read the tool's definition, the mistake may be our doing. It then gets the definition,
    /// and one more try. In `repair` mode every invalid call is sent back.
    fn rule_on_invalid_arguments(
        &mut self,
        gate: GateContext,
        call: &Call,
        tool: &Tool,
        problems: &[Problem],
        route: Route,
    ) -> Ruling {
        let may_be_unread = route == Route::Dispatched || gate.is_unseen(&tool.name);
        let quotes_definition = may_be_unread && !self.explained.contains(&tool.name);
        if route == Route::Live || !(quotes_definition || gate.context.repairs_calls()) {
            return Ruling { decision: Decision::InvalidPassed, answer: None };
        }
        if self.explained.insert(tool.name.clone()) {
            self.explained_in_turn.push(tool.name.clone());
        }
        self.turn_needs_repair = true;
        let api = gate.context.api();
        let mut answer = error_result(api, &call.id, &wording::invalid(problems, None));
        if quotes_definition {
            let name = tool.name.clone();
            // With the dispatcher, a definition as text is all that a load gives.
            let update = match gate.plan.and_then(Plan::dispatcher) {
                Some(_) => ToolUpdate::Loaded { name, identity: tool.identity, referenced: None },
                None => ToolUpdate::Quoted { name, identity: tool.identity },
            };
            let text = wording::invalid(problems, Some(&wording::definitions_as_text(api, &[tool])));
            let result = Some(api.dialect().result(&call.id, &text, true));
            answer.disclosure = Some(Disclosure { result, message: None, expansion: 0, updates: vec![update] });
        }
        Ruling { decision: Decision::InvalidRefused, answer: Some(answer) }
    }

    /// Counts a call that the client gets. Returns whether it is the conversation's first to that tool.
    fn count_call(&mut self, context: &Context, tool: Option<&Tool>) -> bool {
        self.calls += 1;
        let called = self.tools_called.get_or_insert_with(|| {
            let all = context.tools_called();
            ToolsCalled { before: all.len(), known: all.iter().cloned().collect(), all }
        });
        let Some(tool) = tool else { return false };
        let is_first = called.known.insert(tool.name.clone());
        if is_first {
            called.all.push(tool.name.clone());
        }
        is_first
    }
}

impl<'a> GateContext<'a> {
    pub fn new(context: &'a Context, caches: &'a Caches, draft: &'a Draft, agent: Digest) -> Self {
        Self {
            context,
            schemas: &caches.schemas,
            plan: draft.plan.as_deref(),
            knowledge: &draft.writer.knowledge,
            agent,
        }
    }

    /// Whether a call that has begun must be whole before the client gets any of it.
    pub fn must_hold(&self, start: &ContentBlock) -> bool {
        let context = self.context;
        if start.kind == BlockKind::TypedCall {
            return context.caller.policy.is_some();
        }
        let name = Call::read(context.api(), start.value()).name;
        if !context.can_hide() {
            // No further turn can follow, but the client must still not be handed a call to a tool of ours.
            let is_ours = is_usual_loader_name(&name) || self.plan.is_some_and(|plan| plan.is_our_tool(&name));
            return is_ours && context.catalog.get(&name).is_none();
        }
        if context.repairs_calls() || context.caller.call_budget().is_some() {
            return true;
        }
        if context.catalog.get(&name).is_some() { self.is_unseen(&name) } else { self.answers_unknown_name(&name) }
    }

    /// Whether this is a deferred tool that the model has not been given.
    pub fn is_unseen(&self, name: &str) -> bool {
        let Some(loader) = self.loader() else { return false };
        self.context.catalog.position(name).is_some_and(|tool| loader.is_unseen(tool))
    }

    fn loader(&self) -> Option<ToolLoader<'a>> {
        ToolLoader::new(self.context, self.plan?, self.knowledge)
    }

    /// Whether the catalog holds every tool that the model may call.
    fn knows_all_tools(&self) -> bool {
        self.context.toolset.is_some() && !self.context.request.manages_tools()
    }

    /// Whether a call to a name that this request does not offer is ours to answer. It is if a policy forbids it, or if
    /// the model may have the name from us. Any other made-up name goes to the client, as it would without us.
    fn answers_unknown_name(&self, name: &str) -> bool {
        let context = self.context;
        if !context.caller.allows(name) || (context.gate_enforces() && self.knows_all_tools()) {
            return true;
        }
        let Some(plan) = self.plan else {
            // A thread that we do not know may have had our loader.
            return context.toolset.is_none() && is_usual_loader_name(name);
        };
        if is_usual_loader_name(name) || plan.is_our_tool(name) {
            return true;
        }
        // The tool is gone from the client's list, but we have kept it in the prompt.
        if plan.has(name) || self.knowledge.get(name).is_some() {
            return true;
        }
        // A list of bare names invites guesses, and so does an earlier call to a tool that is gone.
        self.knows_all_tools()
            && (plan.loader.is_some() || context.tools_called().iter().any(|called| **called == *name))
    }
}

/// The names of our tools, unless one of the client's has such a name.
pub const USUAL_NAMES: [&str; 3] = [plan::LOAD, plan::SEARCH, plan::CALL];

fn is_usual_loader_name(name: &str) -> bool {
    USUAL_NAMES.contains(&name)
}
