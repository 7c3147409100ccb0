//! Fields of a streamed message that we do not know, put together as the SDKs do.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::base::json::{Json, Member};

/// Each field's JSON so far, by its key's, and how often it has only been repeated.
#[derive(Default)]
pub struct Deltas(BTreeMap<Vec<u8>, (Vec<u8>, usize)>);

impl Deltas {
    /// Lists and strings grow, unless a string never does more than repeat itself. Anything else is replaced.
    pub fn add(&mut self, Member { key, value }: Member) {
        let (whole, repeats) = self.0.entry(key.bytes().to_vec()).or_default();
        let (earlier, more) = (Json::known(whole), value.bytes());
        let joint = match earlier.escaped().filter(|_| value.is_string()) {
            Some(_) if earlier == value => return *repeats += 1,
            Some(text) => text.repeat(std::mem::take(repeats)),
            None if earlier.is_array() && value.is_empty_array() => return,
            None if earlier.is_array() && value.is_array() && !earlier.is_empty_array() => b",".into(),
            None => return (*whole, *repeats) = (more.into(), 0),
        };
        whole.pop();
        whole.extend(joint);
        whole.extend_from_slice(&more[1..]);
    }

    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.0.iter().map(|(key, (value, _))| Member { key: Json::known(key), value: Json::known(value) })
    }

    /// `None` if there were no such fields.
    pub fn object(&self) -> Option<Bytes> {
        (!self.0.is_empty()).then(|| super::object(self.members()))
    }
}
