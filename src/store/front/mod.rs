//! What the proxy keeps in the store, typed, with memory in front.

pub mod journal;
pub mod learning;
mod seal;
pub mod secret;
pub mod spellings;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first byte of every value. A change to a stored type takes a new one, and a migration in `decode`.
const FORMAT: u8 = 1;

fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = Vec::with_capacity(512);
    bytes.push(FORMAT);
    postcard::to_extend(value, bytes).unwrap_or_default().into()
}

/// `None` for a value that is damaged, or that a later version wrote.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()
}
