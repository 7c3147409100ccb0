//! Finds the previous request of a conversation that the journal cannot recognise, so that its miss can be explained.
//!
//! A reply with no unguessable id is known by all the content before it. So its entry is lost once the client slides
//! its window or changes its system prompt, which are the very misses to explain. Such a reply also leaves a *trail*:
//! its request's footprint, under a key that is made from little but the reply itself. A trail restores nothing.

use std::sync::Arc;

use super::keys::{JournalKey, KeyMaker, identifier};
use super::{ConversationState, JournalEntry, JournalWrite, Slot};
use crate::base::digest::Digest;
use crate::conversation::context::Context;
use crate::conversation::history::PastReply;
use crate::ledger::account::PromptMemory;
use crate::wire::outline::{BlockKind, IssuedId, Message, Role};
use crate::wire::request::Request;

/// A shorter reply, such as a label, may be the same in many conversations. Its key also covers what it answers.
const DISTINCTIVE_BYTES: u32 = 80;

/// Leaves the trail of a finished reply in memory. Returns a write if the journal should have it too, which is only
/// when the request did not repeat the one before it. A conversation that hits the cache so costs no second entry.
pub fn leave(context: &Context, entry: &JournalEntry, memory: &PromptMemory) -> Option<JournalWrite> {
    let sent = entry.state.footprint.sent.as_ref()?;
    let (kind, identifier, text_length) = entry.slots().filter_map(text_or_call).last()?;
    let is_found_by_id = kind.is_client_call() && context.caller.upstream.is_vendor();
    if is_found_by_id || context.is_continuation() {
        return None;
    }
    let before = if text_length >= DISTINCTIVE_BYTES { None } else { last_question(&context.request.messages) };
    let key = key(context.history.keys, identifier, before);
    memory.keep(key.material, sent.clone());

    let has_diverged = sent.fingerprint.as_ref()?.streak.is_some() && !context.history.replies.is_empty();
    if !has_diverged {
        return None;
    }
    let state = ConversationState { footprint: entry.state.footprint.clone(), ..ConversationState::default() };
    let trail = JournalEntry { state, origin: entry.origin, ..JournalEntry::default() };
    Some(JournalWrite { keys: vec![key], entry: Arc::new(trail), is_urgent: false })
}

/// The keys under which a reply in the history may have left its trail.
pub fn keys(maker: KeyMaker, request: &Request, reply: &PastReply) -> Vec<JournalKey> {
    let mut parts = request.messages[reply.messages.clone()].iter().flat_map(Message::parts);
    let Some(last) = parts.rfind(|part| part.kind == BlockKind::Text || part.kind.is_client_call()) else {
        return Vec::new();
    };
    let identifier = if last.kind == BlockKind::Text { last.digest } else { identifier(last) };
    let before = last_question(&request.messages[..reply.messages.start]);
    vec![key(maker, identifier, None), key(maker, identifier, before)]
}

fn key(maker: KeyMaker, identifier: Digest, before: Option<Digest>) -> JournalKey {
    let digest = identifier.tagged("trail").then(before.unwrap_or_default());
    maker.without_history(IssuedId { digest, long: false })
}

/// The hash of the first block that the client added after the model's last turn. Later blocks may be notes that the
/// client will not send again.
fn last_question(messages: &[Message]) -> Option<Digest> {
    let added = messages.iter().rev().take_while(|message| message.role() != Role::Assistant);
    let first = added.filter(|message| message.role() != Role::System).last()?;
    Some(first.parts().first()?.digest)
}

/// The kind, the identifier and the length of text of a block that every client sends back.
fn text_or_call(slot: &Slot) -> Option<(BlockKind, Digest, u32)> {
    let Slot::Visible { kind, identifiers, text_length } = slot else { return None };
    let is_text = *kind == BlockKind::Text && *text_length > 0;
    if is_text || kind.is_client_call() { Some((*kind, *identifiers.last()?, *text_length)) } else { None }
}
