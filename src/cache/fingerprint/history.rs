//! Finds the message at which a history stopped repeating the one before it.

use super::Divergence;
use super::sketch::Sketch;
use crate::cache::miss::{Pattern, Reason};
use crate::wire::request::Request;

/// With so many columns, a change is placed exactly in a history of up to about 500 messages.
const MAX_COLUMNS: usize = 16;

/// What is remembered of the client's messages after its system prompt.
#[derive(Clone, Debug)]
pub struct HistoryFingerprint {
    pub messages: Sketch,
    /// The hash of the first message, which a sliding window drops.
    pub first: u64,
    /// The hash of the last message, which moves up if any before it are dropped.
    pub last: u64,
}

impl HistoryFingerprint {
    pub fn of(request: &Request) -> Self {
        let hashes = hashes(request);
        Self {
            messages: Sketch::of(&hashes, MAX_COLUMNS),
            first: hashes.first().copied().unwrap_or_default(),
            last: hashes.last().copied().unwrap_or_default(),
        }
    }

    /// Returns `None` if the request's history begins with this one.
    pub fn change_in(&self, request: &Request) -> Option<Divergence> {
        let mut hashes = hashes(request);
        let skipped = request.messages.len() - hashes.len();
        let length = self.messages.length;
        hashes.truncate(length);
        let mut indexes = self.messages.difference(&hashes)?.first;
        if hashes.first() != Some(&self.first) {
            indexes = 0..=0;
        }
        let (first, last) = indexes.into_inner();

        let has_moved_up =
            hashes.get(length - 1) != Some(&self.last) && hashes.iter().skip(first).any(|hash| *hash == self.last);
        let pattern = if has_moved_up {
            Pattern::TurnsDropped
        } else if first + 1 == length {
            Pattern::LastMessage
        } else {
            Pattern::General
        };
        let mut place = request.api.rules().message_place(skipped + first);
        if last > first {
            place += &format!("-{}", skipped + last);
        }
        Some(Divergence { pattern, ..Divergence::new(Reason::HistoryChanged, place) })
    }
}

fn hashes(request: &Request) -> Vec<u64> {
    request.history().iter().map(|message| message.digest().low_bits()).collect()
}
