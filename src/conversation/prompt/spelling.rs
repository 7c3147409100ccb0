//! Notices a client that sends a past call back with the same arguments in another spelling.

use crate::base::digest::Digest;
use crate::cache::sightings::{CallSpelling, Sightings};
use crate::conversation::context::Context;
use crate::wire::arguments::{as_read, steady_spelling};
use crate::wire::outline::{BlockKind, Message, Part};

/// Only the calls in so many of the last messages are looked at. A store that respells any call respells the newest.
const MESSAGES_CHECKED: usize = 24;

/// A larger call is not worth reading for the sake of a sample.
const MAX_SAMPLED_BYTES: u32 = 4096;

/// What a request's last calls show.
#[derive(Clone, Copy, Default)]
pub struct SpellingCheck {
    /// Whether an earlier request spelled one of them otherwise.
    pub has_changed: bool,
    /// The newest of them, unless it has been seen before. Later requests are compared with it.
    pub newest: Option<CallSpelling>,
}

pub fn check(context: &Context, sightings: &Sightings) -> SpellingCheck {
    let mut check = SpellingCheck::default();
    let mut is_newest = true;
    for message in context.request.messages.iter().rev().take(MESSAGES_CHECKED) {
        for call in message.parts().iter().rev().filter(|part| is_sampled(part)) {
            let Some(id) = call.id else { continue };
            let mut key = context.caller.account.then(id.digest);
            // A short id may be every conversation's, and another client's spelling says nothing about this one's.
            if let Some(latest) = context.history.latest.as_ref().filter(|_| !id.long) {
                key = key.then(latest.state.conversation);
            }
            match sightings.spelling_of(key) {
                Some(seen) if seen.as_written != call.digest => {
                    let now = spelling_of(context, message, call, key);
                    check.has_changed |=
                        now.is_some_and(|now| now.steady == seen.steady && now.as_read != seen.as_read);
                }
                None if is_newest => check.newest = spelling_of(context, message, call, key),
                _ => {}
            }
            is_newest = false;
        }
    }
    check
}

fn is_sampled(part: &Part) -> bool {
    part.kind == BlockKind::Call && part.weight <= MAX_SAMPLED_BYTES
}

fn spelling_of(context: &Context, message: &Message, call: &Part, key: Digest) -> Option<CallSpelling> {
    let (api, block) = (context.api(), message.span(&call.span));
    Some(CallSpelling {
        key,
        as_written: call.digest,
        as_read: Digest::of(as_read(api, block)?),
        // The tool counts too, because some servers give every reply's first call the same id.
        steady: Digest::of(steady_spelling(api, block)?).tagged(call.tool.as_deref()?),
    })
}
