//! Decides what becomes of each call that the model proposes.

use std::sync::Arc;

use super::context::Context;
use super::entry::{Answer, Showing};
use super::loader::{self, Loading};
use super::plan::{self, Plan};
use super::view::{Change, View};
use super::wording;
use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::base::label;
use crate::catalog::check::{Fit, Problem};
use crate::ledger::row::{Decision, Proposal};
use crate::wire::call::Call;
use crate::wire::outline::ContentBlock;
use crate::wire::tools::{Tool, ToolClass};

/// The gate's memory of one request.
#[derive(Default)]
pub struct Gate {
    pub proposals: Vec<Proposal>,
    /// The tools that the conversation has called. It is read from the history when the first call comes.
    used: Option<Vec<Arc<str>>>,
    /// How many of those were called before this request.
    used_before: usize,
    /// The conversation's calls so far.
    pub calls: u32,
    /// Tools whose next call goes to the client as it is.
    retried: Vec<Arc<str>>,
    /// Whether a call in the present turn was refused for its arguments.
    pub repairing: bool,
}

/// What the gate may look at.
#[derive(Clone, Copy)]
pub struct GateContext<'a> {
    pub context: &'a Context,
    /// `None` in a conversation that we do not optimise.
    pub plan: Option<&'a Plan>,
    pub view: &'a View,
    pub agent: Digest,
}

pub enum Verdict {
    Pass,
    /// The client gets this in its place.
    Unwrap(ContentBlock),
    Answer(Answer),
}

impl Gate {
    pub fn new(calls: u32) -> Self {
        Self { calls, ..Self::default() }
    }

    /// `held` says that the client has nothing of the call yet. One that it has can only be counted.
    pub fn judge(&mut self, scene: GateContext, piece: &ContentBlock, held: bool) -> Verdict {
        let api = scene.context.request.api;
        let call = Call::read(api, piece.value());
        let Some(loading) = scene.loading().filter(|loading| held && loading.loader.is_ours(&call.name)) else {
            return self.check(scene, &call, held, false).map_or(Verdict::Pass, Verdict::Answer);
        };
        if Some(&call.name) != loading.loader.dispatcher.as_ref() {
            return Verdict::Answer(if call.name == loading.loader.load {
                loading.load(&call)
            } else {
                loading.search(&call)
            });
        }
        let is_whole = |inner: &Call| Json::parse(&inner.arguments).is_ok_and(Json::is_object);
        match call.dispatched().filter(is_whole) {
            None => Verdict::Answer(loader::error(api, &call.id, &wording::malformed(wording::CALL_SCHEMA))),
            Some(inner) => self
                .check(scene, &inner, true, true)
                .map_or_else(|| Verdict::Unwrap(inner.write(api, piece)), Verdict::Answer),
        }
    }

    /// Counts a call that is no function's. We cannot answer one, so against the policy the request must fail.
    pub fn admit_typed(&mut self, scene: GateContext, piece: &ContentBlock) -> bool {
        self.calls += 1;
        let name = Call::read(scene.context.request.api, piece.value()).name;
        scene.budget().is_none_or(|budget| self.calls <= budget)
            && (name.is_empty() || scene.context.caller.allows(&name))
    }

    /// The tools that the conversation had called before this request, and those that it has first called in it.
    pub fn used(&self) -> Option<[&[Arc<str>]; 2]> {
        self.used.as_ref().map(|used| used.split_at(self.used_before).into())
    }

    /// Returns our answer to a call that is refused.
    fn check(&mut self, scene: GateContext, call: &Call, held: bool, dispatched: bool) -> Option<Answer> {
        let (context, api) = (scene.context, scene.context.request.api);
        let tool = context.catalog.get(&call.name);
        let refuse = |text: &str| Some(loader::error(api, &call.id, text)).filter(|_| held);
        let (decision, answer) = match tool {
            None if dispatched || scene.refuses(&call.name) => {
                let text = if context.toolset.is_none() && is_loader(&call.name) {
                    wording::NO_LOADER.to_owned()
                } else {
                    wording::no_such_tool(&call.name, &context.catalog.nearest(&call.name))
                };
                (if context.caller.allows(&call.name) { Decision::Unknown } else { Decision::Denied }, refuse(&text))
            }
            _ if scene.budget().is_some_and(|budget| self.calls >= budget) => {
                (Decision::OverBudget, refuse(wording::OVER_BUDGET))
            }
            None if context.toolset.is_none() || context.request.manages_tools() => (Decision::Unchecked, None),
            None => (Decision::Unknown, None),
            Some(tool) if dispatched && (tool.strict || tool.class != ToolClass::Function) => {
                (Decision::InvalidRefused, refuse(&wording::call_directly(&tool.name)))
            }
            Some(tool) => match context.memory.checker.check(api, tool, &call.arguments) {
                Fit::Valid => (Decision::Valid, None),
                Fit::Unchecked => (Decision::Unchecked, None),
                Fit::Invalid(problems) => {
                    let answer = held.then(|| self.send_back(scene, tool, call, &problems, dispatched)).flatten();
                    (if answer.is_some() { Decision::InvalidRefused } else { Decision::InvalidPassed }, answer)
                }
            },
        };
        let mut first_use = false;
        if answer.is_none() {
            self.calls += 1;
            let used = self.used.get_or_insert_with(|| {
                let used = context.used();
                self.used_before = used.len();
                used
            });
            let new = tool.filter(|tool| !used.contains(&tool.name));
            used.extend(new.map(|tool| tool.name.clone()));
            first_use = new.is_some();
        }
        let name = tool
            .filter(|tool| tool.name.len() <= 128)
            .map_or_else(|| label(&call.name).into(), |tool| tool.name.clone());
        let (identity, call_id) = (tool.map(|tool| tool.identity), label(&call.id).to_owned());
        self.proposals.push(Proposal { tool: name, identity, call_id, decision, first_use });
        answer
    }

    /// A model that may not have read the definition gets it, and one more try. In `repair` mode it gets more.
    fn send_back(
        &mut self,
        scene: GateContext,
        tool: &Tool,
        call: &Call,
        problems: &[Problem],
        dispatched: bool,
    ) -> Option<Answer> {
        let api = scene.context.request.api;
        let explains = (dispatched || scene.is_unseen(&tool.name)) && !self.retried.contains(&tool.name);
        if !explains && !scene.context.repairs() {
            return None;
        }
        self.retried.push(tool.name.clone());
        self.repairing = true;
        let result =
            |definition: Option<&str>| api.dialect().result(&call.id, &wording::invalid(problems, definition), true);
        let (name, identity) = (tool.name.clone(), tool.identity);
        let seen = match scene.plan.and_then(Plan::dispatcher) {
            Some(_) => Change::Loaded { name, identity, declared: None },
            None => Change::Quoted { name, identity },
        };
        let showing = explains.then(|| Showing {
            result: Some(result(Some(&loader::definitions(api, &[tool])))),
            message: None,
            expansion: 0,
            changes: vec![seen],
        });
        Some(Answer { plain: result(None), showing })
    }
}

impl<'a> GateContext<'a> {
    /// Whether a call must be whole before the client gets any of it.
    pub fn must_hold(&self, name: &str) -> bool {
        let offered = self.context.catalog.get(name).is_some();
        self.context.can_hide()
            && (self.context.repairs()
                || self.budget().is_some()
                || if offered { self.is_unseen(name) } else { self.refuses(name) })
    }

    pub fn loading(&self) -> Option<Loading<'a>> {
        let Self { context, plan, view, agent } = *self;
        Some(Loading { context, plan: plan?, loader: plan?.loader.as_ref()?, view, agent })
    }

    pub fn budget(&self) -> Option<u32> {
        self.context.caller.policy()?.max_calls
    }

    /// Whether a call to a name that this request does not offer is ours to answer.
    fn refuses(&self, name: &str) -> bool {
        let context = self.context;
        let exposed = |plan: &Plan| plan.resident(name).is_some() || plan.defers(name) || self.view.get(name).is_some();
        // With no loader and no earlier call to it, a made-up name is none of our doing.
        let could_mislead = |plan: &Plan| plan.loader.is_some() || context.used().iter().any(|used| **used == *name);
        let lists_all = context.toolset.is_some() && !context.request.manages_tools();
        // The model may remember a loader that this request does not have.
        let had_loader = context.toolset.is_none() || self.plan.is_some();
        !context.caller.allows(name)
            || (had_loader && is_loader(name))
            || self.loading().is_some_and(|loading| loading.loader.is_ours(name))
            || self.plan.is_some_and(exposed)
            || (lists_all && (context.enforces() || self.plan.is_some_and(could_mislead)))
    }

    pub fn is_unseen(&self, name: &str) -> bool {
        self.loading().zip(self.context.catalog.position(name)).is_some_and(|(loading, at)| loading.is_unseen(at))
    }
}

fn is_loader(name: &str) -> bool {
    [plan::LOAD, plan::SEARCH, plan::CALL].contains(&name)
}
