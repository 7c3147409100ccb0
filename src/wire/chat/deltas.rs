//! Fields of a streamed message that we do not know, put together as the SDKs do.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::wire::json::{Json, Member};

/// Each field's JSON so far, by its key's.
#[derive(Default)]
pub struct Deltas(BTreeMap<Vec<u8>, Vec<u8>>);

impl Deltas {
    /// Lists and strings grow, unless a string only repeats itself. Anything else is replaced.
    pub fn add(&mut self, Member { key, value }: Member) {
        let whole = self.0.entry(key.bytes().to_vec()).or_default();
        let (earlier, more) = (Json::known(whole), value.bytes());
        let joint: &[u8] = match () {
            () if earlier.is_string() && value.is_string() && earlier != value => b"",
            () if earlier.is_array() && value.is_array() && value.is_empty_array() => return,
            () if earlier.is_array() && value.is_array() && !earlier.is_empty_array() => b",",
            () => return more.clone_into(whole),
        };
        whole.pop();
        whole.extend_from_slice(joint);
        whole.extend_from_slice(&more[1..]);
    }

    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.0.iter().map(|(key, value)| Member { key: Json::known(key), value: Json::known(value) })
    }

    /// `None` if there were no such fields.
    pub fn object(&self) -> Option<Bytes> {
        (!self.0.is_empty()).then(|| super::object(self.members()))
    }
}
