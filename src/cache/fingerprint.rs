//! Why a prompt differs from the one before it, and where, in the client's own terms.

use std::sync::{Arc, Weak};

use crate::base::digest::Digest;
use crate::cache::miss::Reason;
use crate::wire::Api;
use crate::wire::dialect::ParameterScope;
use crate::wire::outline::{BlockKind, Message};
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

/// What is remembered of a request to compare the next with: hashes, and the tools.
pub struct PromptFingerprint {
    api: Api,
    parameters: Vec<(&'static str, Digest)>,
    /// Weak, as tools that change with every request would fill the memory.
    toolset: Weak<Toolset>,
    tools: Digest,
    /// The tools as we sent them.
    sent_tools: Digest,
    plan: Option<Digest>,
    system: Vec<Digest>,
    /// How many of `messages` belong to the system prompt.
    leading: usize,
    messages: Vec<Digest>,
    pub divergence: Option<Divergence>,
}

#[derive(Clone, Debug)]
pub struct Divergence {
    pub reason: Reason,
    pub place: String,
    /// How many requests in a row diverged at this place.
    streak: u32,
}

impl Divergence {
    pub fn is_volatile(&self) -> bool {
        self.streak >= 2
    }
}

impl PromptFingerprint {
    pub fn new(request: &Request, sent_tools: Digest, plan: Option<Digest>) -> Self {
        let mut parameters = request.parameters();
        parameters.insert(0, ("model", Digest::default().tagged(&request.model)));
        let system = request.system.iter().flat_map(Message::parts);
        Self {
            api: request.api,
            parameters,
            toolset: Arc::downgrade(&request.toolset),
            tools: request.toolset.id,
            sent_tools,
            plan,
            system: system
                .map(|part| if part.kind == BlockKind::Attribution { Digest::default() } else { part.digest })
                .collect(),
            leading: request.instructions().count() - request.system.iter().count(),
            messages: request.messages.iter().map(Message::digest).collect(),
            divergence: None,
        }
    }

    pub fn size(&self) -> usize {
        (self.system.len() + self.messages.len()) * size_of::<Digest>() + 500
    }

    /// Finds the first difference, in the provider's order. Messages count only if this request `continues` that one.
    pub fn compare(&mut self, before: &Self, continues: bool) {
        let rules = self.api.rules();
        let parameter = |wanted: &dyn Fn(&str) -> bool| {
            let differs = |one: &Self, other: &Self| {
                one.parameters.iter().find(|set| wanted(set.0) && !other.parameters.contains(set)).copied()
            };
            differs(self, before)
                .or_else(|| differs(before, self))
                .map(|(key, _)| (Reason::ParameterChanged, key.to_owned()))
        };
        let message = |reason, count: usize| {
            let at = (0..count).find(|at| self.messages.get(*at) != before.messages.get(*at))?;
            Some((reason, rules.message_place(at)))
        };
        let system = || {
            let at = (0..self.system.len().max(before.system.len()))
                .find(|at| self.system.get(*at) != before.system.get(*at))?;
            Some((Reason::SystemChanged, rules.system_place(at)))
        };
        let found = parameter(&|key| key == "model" || rules.parameter_scope == ParameterScope::WholePrompt)
            .or_else(|| self.tool_change(before))
            .or_else(system)
            .or_else(|| message(Reason::SystemChanged, self.leading.max(before.leading)))
            .or_else(|| parameter(&|_| true))
            .or_else(|| message(Reason::HistoryChanged, before.messages.len()).filter(|_| continues));
        self.divergence = found.map(|(reason, place)| {
            let earlier = before.divergence.as_ref().filter(|earlier| earlier.place == place);
            Divergence { reason, place, streak: earlier.map_or(0, |earlier| earlier.streak) + 1 }
        });
    }

    fn tool_change(&self, before: &Self) -> Option<(Reason, String)> {
        // A change that we kept out of the prefix is no reason for a miss.
        if self.sent_tools == before.sent_tools && (self.plan == before.plan || self.tools != before.tools) {
            return None;
        }
        if self.tools == before.tools && self.plan != before.plan {
            return Some((Reason::NewPlan, "tools".to_owned()));
        }
        let Some((now, then)) = self.toolset.upgrade().zip(before.toolset.upgrade()) else {
            return Some((Reason::Unknown, "tools".to_owned()));
        };
        let (now, then) = (&now.tools, &then.tools);
        let identities = |tools: &[crate::wire::tools::Tool]| {
            tools.iter().map(|tool| (tool.name.clone(), tool.identity)).collect::<foldhash::HashMap<_, _>>()
        };
        let (is, was) = (identities(now), identities(then));
        let changed = now.iter().find(|tool| was.get(&tool.name) != Some(&tool.identity));
        let (reason, tool) = match changed {
            Some(tool) if was.contains_key(&tool.name) => (Reason::ToolRedefined, tool),
            Some(tool) => (Reason::ToolAdded, tool),
            None => match then.iter().find(|tool| !is.contains_key(&tool.name)) {
                Some(tool) => (Reason::ToolRemoved, tool),
                None => {
                    (Reason::ToolsReordered, now.iter().zip(then).find(|(now, then)| now.spelling != then.spelling)?.0)
                }
            },
        };
        Some((reason, format!("tools.{}", crate::base::label(&tool.name))))
    }
}
