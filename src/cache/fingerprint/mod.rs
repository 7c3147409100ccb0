//! Finds why a prompt differs from the one before it, and where, in the client's own terms.
//!
//! A fingerprint is stored with every turn of a conversation, so that any replica can make the comparison. It therefore
//! takes a few hundred bytes, however long the prompt is.

mod history;
mod sketch;
mod system;
mod tools;

use std::borrow::Cow;

pub use self::history::HistoryFingerprint;
pub use self::sketch::Sketch;
use self::system::LineCache;
pub use self::system::{SystemChange, SystemFingerprint, is_small_edit};
use self::tools::{RecentTools, TOOLS};
pub use self::tools::{ToolSums, ToolsFingerprint};
use crate::base::digest::Digest;
use crate::cache::miss::{Lines, Pattern, Reason};
use crate::wire::dialect::{ParameterScope, ServerHistory};
use crate::wire::prompt::Prompt;
use crate::wire::request::Request;

/// The name under which a change of model is reported. It is compared as one more parameter.
const MODEL: &str = "model";

/// A place is volatile once this many requests in a row have diverged there.
const VOLATILE_STREAK: u8 = 2;

/// What this process has seen lately of prompts, in more detail than a fingerprint has room for.
#[derive(Default)]
pub struct Recent {
    pub lines: LineCache,
    tools: RecentTools,
}

/// A request, and what we send in its place.
pub struct Subject<'a> {
    pub request: &'a Request,
    pub sent: &'a Prompt,
    /// The hash of the tools as we send them.
    pub sent_tools: Digest,
    pub plan: Option<Digest>,
    /// The keyed hash that stands for the tenant. Lines are hashed under it, so that a short one cannot be guessed from what is stored.
    pub tenant: Digest,
    /// Whether the model reads the top-level system prompt after the history.
    pub instructions_trail: bool,
    /// Whether the request has only its newest messages.
    pub provider_holds_history: bool,
}

/// What is remembered of a request so that the next can be compared with it. It holds no text of the prompt.
#[derive(Clone, Debug)]
pub struct PromptFingerprint {
    /// The name and the hash of each setting that the provider makes part of the cached prompt.
    pub parameters: Vec<(Cow<'static, str>, u32)>,
    pub plan: Option<u64>,
    pub tools: ToolsFingerprint,
    pub system: SystemFingerprint,
    /// Whether any of the system prompt is in messages. A provider that holds the history holds those too.
    pub has_system_messages: bool,
    /// `None` where the provider holds the history.
    pub history: Option<HistoryFingerprint>,
    /// Set if this prompt diverged from the one before it.
    pub streak: Option<Streak>,
}

/// A run of requests that each diverged from the one before, in the same way.
#[derive(Clone, Copy, Debug)]
pub struct Streak {
    /// The hash of that way.
    pub kind: u32,
    pub length: u8,
}

/// What an earlier request is to the present one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It came before it in the same conversation.
    SameConversation,
    /// Each opened a conversation, so their histories are expected to differ.
    BothOpen,
}

/// The first difference between a prompt and the one before it.
#[derive(Clone, Debug)]
pub struct Divergence {
    pub reason: Reason,
    pub pattern: Pattern,
    /// Where it is, such as `tools.get_weather` or `messages.4`.
    pub place: String,
    pub lines: Option<Lines>,
    /// Whether the request before diverged in the same way, as happens with a timestamp.
    pub volatile: bool,
    /// The size of the system prompt's new lines, if they are few and nothing else has changed.
    pub small_edit_bytes: Option<u64>,
}

impl Divergence {
    pub fn new(reason: Reason, place: impl Into<String>) -> Self {
        let place = place.into();
        Self { reason, pattern: Pattern::General, place, lines: None, volatile: false, small_edit_bytes: None }
    }

    /// Dropped turns and a changed last message are at another index each time, so their place is left out.
    fn kind(&self) -> u32 {
        let moves = matches!(self.pattern, Pattern::TurnsDropped | Pattern::LastMessage);
        let place = if moves { "" } else { &self.place };
        Digest::default().tagged(self.pattern.code()).tagged(place).low_bits() as u32
    }
}

impl PromptFingerprint {
    /// What an `earlier` fingerprint has in common with this one is not worked out again.
    pub fn new(subject: &Subject, earlier: Option<&Self>, recent: &Recent) -> Self {
        let request = subject.request;
        let model = (MODEL, Digest::default().tagged(&request.model));
        let parameters = [model].into_iter().chain(request.parameters());
        Self {
            parameters: parameters.map(|(name, value)| (name.into(), value.low_bits() as u32)).collect(),
            plan: subject.plan.map(Digest::low_bits),
            tools: ToolsFingerprint::new(subject, earlier.map(|earlier| &earlier.tools), &recent.tools),
            system: SystemFingerprint::new(subject, earlier.map(|earlier| &earlier.system), &recent.lines),
            has_system_messages: request.history().len() < request.messages.len(),
            history: (!subject.provider_holds_history).then(|| HistoryFingerprint::of(request)),
            streak: None,
        }
    }

    /// Finds the first difference from an earlier request, and notes it in `streak`.
    pub fn compare(
        &mut self,
        before: &Self,
        relation: Relation,
        subject: &Subject,
        recent: &Recent,
    ) -> Option<Divergence> {
        // A thread's later requests repeat next to nothing of its first.
        if subject.provider_holds_history && subject.request.api.rules().server_history == ServerHistory::Threads {
            return None;
        }
        let mut divergence = self.first_change(before, relation, subject, recent)?;
        if relation == Relation::BothOpen {
            divergence.pattern = Pattern::BetweenConversations;
        }
        let kind = divergence.kind();
        let earlier_length = before.streak.filter(|streak| streak.kind == kind).map_or(0, |streak| streak.length);
        let length = earlier_length.saturating_add(1);
        self.streak = Some(Streak { kind, length });
        divergence.volatile = length >= VOLATILE_STREAK;
        Some(divergence)
    }

    /// Looks in the order in which the provider builds its cache key, since the first change loses all that follows.
    fn first_change(
        &self,
        before: &Self,
        relation: Relation,
        subject: &Subject,
        recent: &Recent,
    ) -> Option<Divergence> {
        let parameters_come_first = subject.request.api.rules().parameter_scope == ParameterScope::WholePrompt;
        let before_system = self
            .parameter_change(before, |name| name == MODEL || parameters_come_first)
            .or_else(|| self.tool_change(before, subject, recent));
        if before_system.is_some() {
            return before_system;
        }

        let mut after_system = self.parameter_change(before, |_| true);
        if after_system.is_none()
            && relation == Relation::SameConversation
            && !subject.provider_holds_history
            && let Some(history) = &before.history
        {
            after_system = history.change_in(subject.request);
        }
        let Some(change) = self.system_change(before, subject, recent) else { return after_system };
        let is_only_change = relation == Relation::SameConversation && after_system.is_none();
        Some(Divergence {
            lines: change.lines,
            small_edit_bytes: if is_only_change { change.small_edit_bytes } else { None },
            ..Divergence::new(Reason::SystemChanged, change.place)
        })
    }

    /// Finds a parameter that was set, changed or dropped, among those whose name `counts`.
    fn parameter_change(&self, before: &Self, counts: impl Fn(&str) -> bool) -> Option<Divergence> {
        let set_or_changed = self.parameters.iter().filter(|parameter| !before.parameters.contains(parameter));
        let dropped = before.parameters.iter().filter(|parameter| !self.parameters.contains(parameter));
        let (name, _) = set_or_changed.chain(dropped).find(|(name, _)| counts(name))?;
        Some(Divergence::new(Reason::ParameterChanged, &**name))
    }

    fn tool_change(&self, before: &Self, subject: &Subject, recent: &Recent) -> Option<Divergence> {
        if self.tools.client == before.tools.client && self.plan != before.plan {
            return Some(Divergence::new(Reason::NewPlan, TOOLS));
        }
        self.tools.change(&before.tools, subject, &recent.tools)
    }

    fn system_change(&self, before: &Self, subject: &Subject, recent: &Recent) -> Option<SystemChange> {
        // A change that we kept out of the prefix is no reason for a miss.
        if self.system.sent == before.system.sent {
            return None;
        }
        // A request that leaves its history to the provider leaves out the system messages too.
        let either_is_partial = self.history.is_none() || before.history.is_none();
        if either_is_partial && (self.has_system_messages || before.has_system_messages) {
            return None;
        }
        self.system.change(&before.system, subject, &recent.lines)
    }
}
