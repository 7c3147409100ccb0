//! Puts together the streamed fields that we do not know, as the SDKs do.

use std::collections::BTreeMap;

use crate::base::json::{Json, Member};

/// The fields so far, by the JSON of their keys.
#[derive(Default)]
pub struct UnknownFields(BTreeMap<Vec<u8>, MergedValue>);

impl UnknownFields {
    /// Takes one field of a delta.
    pub fn add(&mut self, Member { key, value }: Member) {
        self.0.entry(key.bytes().to_vec()).or_default().add(value);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.0.iter().map(|(key, value)| Member { key: Json::known(key), value: Json::known(&value.json) })
    }
}

#[derive(Default)]
struct MergedValue {
    json: Vec<u8>,
    /// How many deltas in a row have only repeated the string so far. Some servers send a constant, such as the name of
    /// a format, in every chunk. So repeats count as text only once something different follows them.
    repeats: usize,
}

impl MergedValue {
    /// Strings and arrays grow. Any other value replaces the one before it.
    fn add(&mut self, value: Json) {
        let earlier = Json::known(&self.json);
        if let Some(text) = earlier.escaped()
            && value.is_string()
        {
            if earlier == value {
                self.repeats += 1;
            } else {
                let repeated = text.repeat(std::mem::take(&mut self.repeats));
                self.append(&repeated, value);
            }
        } else if earlier.is_array() && value.is_empty_array() {
            // There is nothing to add.
        } else if earlier.is_array() && value.is_array() && !earlier.is_empty_array() {
            self.append(b",", value);
        } else {
            *self = Self { json: value.bytes().into(), repeats: 0 };
        }
    }

    /// Joins two strings or two arrays, with `between` in place of the closing and the opening quote or bracket.
    fn append(&mut self, between: &[u8], value: Json) {
        self.json.pop();
        self.json.extend_from_slice(between);
        self.json.extend_from_slice(&value.bytes()[1..]);
    }
}
