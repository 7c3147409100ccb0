//! Small building blocks that know nothing of LLM APIs: digests, time, JSON spans, ropes and bounded caches.

pub mod codes;
pub mod digest;
pub mod json;
pub mod lru;
pub mod splice;
pub mod time;

/// A name that a client chose, at a length that a row can hold.
pub fn label(name: &str) -> &str {
    &name[..name.floor_char_boundary(128)]
}
