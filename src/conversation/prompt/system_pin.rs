//! `pin_system`: a conversation keeps its first system prompt, and the model gets the changed lines at the end.
//!
//! The system prompt stands before the history, so a clock in it would lose the whole cache on every request. An
//! *update* is our message with the lines that differ from the pinned prompt. It stays in the history like a notice.

use bytes::Bytes;

use super::system_diff::{self, SystemChange};
use super::{Drafter, is_vendors_own_model, limits, tool_changes, usable_features, wording};
use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::base::splice::{Patch, apply, copy};
use crate::conversation::context::Context;
use crate::conversation::journal::SystemPin;
use crate::model::Features;
use crate::wire::dialect::Loading;
use crate::wire::outline::Message;
use crate::wire::prompt::ListPosition;

/// The system prompt that a request is sent with.
pub struct PinnedPrompt {
    /// The JSON string of each block of text.
    texts: Vec<Bytes>,
    /// What the model must know of how the client's own prompt differs.
    update: Option<String>,
}

impl PinnedPrompt {
    /// The message that the model needs, if `given` is the hash of the last update that it has had.
    fn message_after(&self, context: &Context, given: Option<Digest>) -> Option<Bytes> {
        let text = self.update.as_deref().or(given.map(|_| wording::SYSTEM_UPDATES_VOID))?;
        let message = context.api().dialect().instruction(text);
        (given != Some(Digest::of(&message))).then_some(message)
    }
}

impl Drafter<'_> {
    /// Keeps the conversation's `earlier` pin if it can, and else pins this request's system prompt.
    pub(super) fn choose_system_pin(&mut self, earlier: Option<SystemPin>) -> Option<PinnedPrompt> {
        let context = self.context;
        let is_wanted = context.settings().pin_system && takes_system_updates(context);
        if !is_wanted && !earlier.is_some_and(|pin| is_held_by_provider(context, pin)) {
            return None;
        }
        let current: Vec<Bytes> = pinnable_messages(context).flat_map(Message::texts).map(copy).collect();
        if let Some(pin) = earlier
            && let Some(kept) = self.keep_pin(pin, &current)
        {
            self.entry.state.system_pin = Some(pin);
            return Some(kept);
        }
        // The id is the key to the stored prompt, so it must be secret and differ for each conversation.
        let id = current.iter().fold(context.caller.random, Digest::named);
        // What the provider holds already, we cannot put a message before.
        let is_moved = context.model.features.has(Features::TRAILING_INSTRUCTIONS)
            && context.request.system.is_some()
            && !context.is_continuation();
        self.entry.state.system_pin = Some(SystemPin { id, is_moved, update_bytes: 0 });
        self.draft.decisions.newly_pinned = Some(current.clone());
        Some(PinnedPrompt { texts: current, update: None })
    }

    /// Puts the pinned texts in place of the client's.
    pub(super) fn write_pinned_prompt(&mut self, pinned: &PinnedPrompt) {
        let context = self.context;
        let api = context.api();
        let prompt = &mut self.draft.prompt;
        let is_moved = self.entry.state.system_pin.is_some_and(|pin| pin.is_moved);
        if is_moved && context.is_continuation() {
            prompt.take_system();
            return;
        }
        let mut texts = pinned.texts.iter();
        if let Some(system) = &mut prompt.system
            && let Some(raw) = with_texts(system, &mut texts)
        {
            *system = Message::system(api, raw);
        }
        let leading = pinnable_messages(context).count() - usize::from(context.request.system.is_some());
        for message in prompt.messages.iter_mut().take(leading) {
            if let Some(raw) = with_texts(message, &mut texts) {
                *message = Message::new(api, raw);
            }
        }
        if is_moved
            && let Some(system) = prompt.system.clone()
            && let Some(escaped) = system.json().escaped().filter(|escaped| !escaped.is_empty())
        {
            prompt.take_system();
            self.draft.writer.our_messages.extend(api.dialect().preface(prompt, escaped, ListPosition::First));
        }
    }

    /// Adds an update, unless the last one in the history says the same.
    pub(super) fn write_system_update(&mut self, pinned: &PinnedPrompt) {
        let can_update = self.entry.state.system_pin.is_some_and(|pin| self.can_update(pin));
        let writer = &mut self.draft.writer;
        if let Some(update) = pinned.message_after(self.context, writer.system_update).filter(|_| can_update) {
            writer.write_system_update(&mut self.draft.prompt.messages, &update);
            if let Some(pin) = &mut self.entry.state.system_pin {
                pin.update_bytes = pin.update_bytes.saturating_add(update.len() as u32);
            }
            self.entry.system_update = Some(update);
        }
        self.entry.state.system_update = writer.system_update;
    }

    /// Returns `None` if the client's prompt must go as it is.
    fn keep_pin(&mut self, pin: SystemPin, current: &[Bytes]) -> Option<PinnedPrompt> {
        let context = self.context;
        let texts = match &context.history.pinned_system {
            Some(entry) => entry.pinned_texts.clone(),
            None if is_held_by_provider(context, pin) => Vec::new(),
            None => return None,
        };
        let update = match system_diff::compare(&texts, current) {
            SystemChange::None => None,
            SystemChange::Lines(update) => Some(update),
            SystemChange::TooMuch if is_held_by_provider(context, pin) => {
                let blocks: Vec<String> = current.iter().filter_map(|text| Json::known(text).string()).collect();
                Some(wording::system_replaced(&blocks.join("\n")))
            }
            SystemChange::TooMuch => return None,
        };
        if limits::outweighs_request(context, pin.update_bytes as usize) {
            self.draft.decisions.outgrew_plan = true;
            return None;
        }
        let pinned = PinnedPrompt { texts, update };
        let is_stale = !self.can_update(pin) && pinned.message_after(context, self.entry.state.system_update).is_some();
        if is_stale && !must_repeat_or_only_warms(context) && !is_held_by_provider(context, pin) {
            return None;
        }
        Some(pinned)
    }

    /// Whether an update may follow the client's messages.
    fn can_update(&self, pin: SystemPin) -> bool {
        // The one API on which we move a prompt takes a developer message after anything.
        self.may_add_messages() && (pin.is_moved || tool_changes::takes_notice(&self.context.request.messages))
    }
}

/// Whether the provider holds the pinned prompt as a message, which we cannot take back.
fn is_held_by_provider(context: &Context, pin: SystemPin) -> bool {
    pin.is_moved && context.is_continuation()
}

/// Whether we see the system prompt, and the model is known to heed a system message in mid-conversation.
pub fn takes_system_updates(context: &Context) -> bool {
    let has_system_role = match context.api().rules().loading {
        // The same models take tool changes, which are such messages.
        Loading::ByReference => usable_features(context).has(Features::TOOL_CHANGES),
        // The APIs that have a top-level system prompt and no way to load tools take no system message either.
        Loading::Dispatcher if context.api().rules().has_top_level_system() => false,
        Loading::ByDefinition | Loading::Dispatcher => is_vendors_own_model(context),
    };
    // A thread holds its system prompt, and the server may put one of its own before a history that we cannot see.
    has_system_role && !context.is_in_thread() && !context.request.options.unseen_history
}

/// Whether the request takes no new message, and the model will not act on the system prompt anew either.
fn must_repeat_or_only_warms(context: &Context) -> bool {
    context.history.resumed.is_some() || context.request.options.only_warms
}

/// The messages that make up the system prompt. Where the provider may hold the history, its first messages are not
/// sent again, so only the top-level field can be compared from one request to the next.
fn pinnable_messages(context: &Context) -> impl Iterator<Item = &Message> {
    let request = &context.request;
    let is_field_alone = context.is_continuation() || (request.options.stores && request.system.is_some());
    request.instructions().take(if is_field_alone { usize::from(request.system.is_some()) } else { usize::MAX })
}

/// A message with the next of `texts` in each of its blocks. Returns `None` if it has those already.
fn with_texts<'a>(message: &Message, texts: &mut impl Iterator<Item = &'a Bytes>) -> Option<Bytes> {
    let changed = message.texts().zip(texts).filter(|(clients, pinned)| clients.bytes() != *pinned);
    let patches: Vec<Patch> = changed.map(|(clients, pinned)| Patch::replace(clients, pinned.clone())).collect();
    (!patches.is_empty()).then(|| apply(&message.raw, patches).into_bytes())
}
