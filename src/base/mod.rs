//! Small building blocks that know nothing of LLM APIs: digests, time, JSON spans, ropes and bounded caches.

pub mod codes;
pub mod digest;
pub mod json;
pub mod lru;
pub mod splice;
pub mod time;
pub mod trace;

const MAX_LABEL_BYTES: usize = 128;

/// Cuts a name that a client chose to a length that is safe to keep in the ledger and to show.
pub fn label(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_LABEL_BYTES)]
}
