//! Finds why a prompt differs from the one before it, and where, in the client's own terms.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::base::digest::Digest;
use crate::base::label;
use crate::cache::miss::Reason;
use crate::wire::Api;
use crate::wire::dialect::ParameterScope;
use crate::wire::outline::{BlockKind, Message, Part};
use crate::wire::request::Request;
use crate::wire::tools::{Tool, Toolset};

/// The name under which a change of model is reported. It is compared as one more parameter.
const MODEL: &str = "model";

/// The place that is reported for a change to the tools as a whole.
const TOOLS: &str = "tools";

/// A place is volatile once this many requests in a row have diverged there.
const VOLATILE_STREAK: u32 = 2;

/// About how much memory a fingerprint takes beside its lists of hashes.
const FIXED_BYTES: usize = 500;

/// What is remembered of a request so that the next can be compared with it. It holds no text of the prompt.
pub struct PromptFingerprint {
    api: Api,
    /// The name and the hash of each setting that the provider makes part of the cached prompt.
    parameters: Vec<(&'static str, Digest)>,
    /// The reference is weak because tools that change with every request would otherwise fill the memory.
    toolset: Weak<Toolset>,
    /// The identity of the client's tools, whatever their order and spelling.
    client_tools: Digest,
    /// The hash of the tools as we sent them.
    sent_tools: Digest,
    plan: Option<Digest>,
    /// A hash for each block of the top-level system prompt.
    system: Vec<Digest>,
    /// How many of the first messages belong to the system prompt.
    leading_instructions: usize,
    messages: Vec<Digest>,
    /// What [`Self::compare`] found.
    pub divergence: Option<Divergence>,
}

/// The first difference between a prompt and the one before it.
#[derive(Clone, Debug)]
pub struct Divergence {
    pub reason: Reason,
    /// Where it is, such as `tools.get_weather` or `messages.4`.
    pub place: String,
    /// How many requests in a row diverged at this place.
    streak: u32,
}

impl Divergence {
    fn new(reason: Reason, place: impl Into<String>) -> Self {
        Self { reason, place: place.into(), streak: 1 }
    }

    fn at_tool(reason: Reason, tool: &Tool) -> Self {
        Self::new(reason, format!("{TOOLS}.{}", label(&tool.name)))
    }

    /// Whether this place seems to change with every request, as a timestamp does.
    pub fn is_volatile(&self) -> bool {
        self.streak >= VOLATILE_STREAK
    }
}

impl PromptFingerprint {
    pub fn new(request: &Request, sent_tools: Digest, plan: Option<Digest>) -> Self {
        let mut parameters = request.parameters();
        parameters.insert(0, (MODEL, Digest::default().tagged(&request.model)));
        Self {
            api: request.api,
            parameters,
            toolset: Arc::downgrade(&request.toolset),
            client_tools: request.toolset.id,
            sent_tools,
            plan,
            system: request.system.iter().flat_map(Message::parts).map(cached_digest).collect(),
            leading_instructions: request.instructions().count() - usize::from(request.system.is_some()),
            messages: request.messages.iter().map(Message::digest).collect(),
            divergence: None,
        }
    }

    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        (self.system.len() + self.messages.len()) * size_of::<Digest>() + FIXED_BYTES
    }

    /// Sets `divergence` to the first difference from an earlier request. The history is compared only if this request
    /// `continues` that one, as two conversations are expected to differ there.
    pub fn compare(&mut self, before: &Self, continues: bool) {
        let mut divergence = self.change_before_history(before);
        if divergence.is_none() && continues {
            divergence = self.message_change(before, before.messages.len(), Reason::HistoryChanged);
        }
        if let Some(divergence) = &mut divergence
            && let Some(earlier) = &before.divergence
            && earlier.place == divergence.place
        {
            divergence.streak += earlier.streak;
        }
        self.divergence = divergence;
    }

    /// Looks in the order in which the provider builds its cache key, since the first change loses all that follows.
    fn change_before_history(&self, before: &Self) -> Option<Divergence> {
        let parameters_come_first = self.api.rules().parameter_scope == ParameterScope::WholePrompt;
        let instructions = self.leading_instructions.max(before.leading_instructions);
        self.parameter_change(before, |name| name == MODEL || parameters_come_first)
            .or_else(|| self.tool_change(before))
            .or_else(|| self.system_change(before))
            .or_else(|| self.message_change(before, instructions, Reason::SystemChanged))
            .or_else(|| self.parameter_change(before, |_| true))
    }

    /// Finds a parameter that was set, changed or dropped, among those whose name `counts`.
    fn parameter_change(&self, before: &Self, counts: impl Fn(&str) -> bool) -> Option<Divergence> {
        let set_or_changed = self.parameters.iter().filter(|parameter| !before.parameters.contains(parameter));
        let dropped = before.parameters.iter().filter(|parameter| !self.parameters.contains(parameter));
        let (name, _) = set_or_changed.chain(dropped).find(|(name, _)| counts(name))?;
        Some(Divergence::new(Reason::ParameterChanged, *name))
    }

    fn system_change(&self, before: &Self) -> Option<Divergence> {
        let count = self.system.len().max(before.system.len());
        let index = first_difference(&self.system, &before.system, count)?;
        Some(Divergence::new(Reason::SystemChanged, self.api.rules().system_place(index)))
    }

    /// Finds a change in the first `count` messages.
    fn message_change(&self, before: &Self, count: usize, reason: Reason) -> Option<Divergence> {
        let index = first_difference(&self.messages, &before.messages, count)?;
        Some(Divergence::new(reason, self.api.rules().message_place(index)))
    }

    fn tool_change(&self, before: &Self) -> Option<Divergence> {
        if self.client_tools == before.client_tools && self.plan != before.plan {
            return Some(Divergence::new(Reason::NewPlan, TOOLS));
        }
        // A change that we kept out of the prefix is no reason for a miss.
        if self.sent_tools == before.sent_tools {
            return None;
        }
        match (self.toolset.upgrade(), before.toolset.upgrade()) {
            (Some(new), Some(old)) => changed_tool(&new.tools, &old.tools),
            _ => Some(Divergence::new(Reason::Unknown, TOOLS)),
        }
    }
}

/// The provider leaves an attribution block out of its cache key, so a change in one does not count.
fn cached_digest(part: &Part) -> Digest {
    if part.kind == BlockKind::Attribution { Digest::default() } else { part.digest }
}

/// The first index below `count` at which two lists differ, or at which only one has ended.
fn first_difference(new: &[Digest], old: &[Digest], count: usize) -> Option<usize> {
    (0..count).find(|&index| new.get(index) != old.get(index))
}

/// Names the tool to blame. A change of meaning is reported before a removal, and that before a change of order.
fn changed_tool(new: &[Tool], old: &[Tool]) -> Option<Divergence> {
    let old_identities = identities_by_name(old);
    for tool in new {
        match old_identities.get(&*tool.name) {
            None => return Some(Divergence::at_tool(Reason::ToolAdded, tool)),
            Some(identity) if *identity != tool.identity => {
                return Some(Divergence::at_tool(Reason::ToolRedefined, tool));
            }
            Some(_) => {}
        }
    }
    let new_identities = identities_by_name(new);
    if let Some(tool) = old.iter().find(|tool| !new_identities.contains_key(&*tool.name)) {
        return Some(Divergence::at_tool(Reason::ToolRemoved, tool));
    }
    let (tool, _) = new.iter().zip(old).find(|(new, old)| new.spelling != old.spelling)?;
    Some(Divergence::at_tool(Reason::ToolsReordered, tool))
}

fn identities_by_name(tools: &[Tool]) -> HashMap<&str, Digest> {
    tools.iter().map(|tool| (&*tool.name, tool.identity)).collect()
}
