//! Puts together the streamed fields that we do not know, as the SDKs do.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::base::json::{Json, Maybe, Member};
use crate::base::splice::{array, concat, copy};

/// The fields so far, by the JSON of their keys.
#[derive(Default)]
pub struct UnknownFields(BTreeMap<Vec<u8>, Field>);

#[derive(Default)]
struct Field {
    value: MergedValue,
    /// The last entry of an array, while more of it may come. It is not in `value` yet.
    open_entry: Option<OpenEntry>,
}

/// An entry that streams in fragments, as a gateway's block of reasoning does. Its signature covers its whole text.
struct OpenEntry {
    first_fragment: Bytes,
    members: BTreeMap<Vec<u8>, MergedValue>,
    is_sealed: bool,
}

impl UnknownFields {
    /// Takes one field of a delta.
    pub fn add(&mut self, Member { key, value }: Member) {
        let field = self.0.entry(key.bytes().to_vec()).or_default();
        if value.elements().any(is_fragment) {
            value.elements().for_each(|entry| field.add_entry(entry));
        } else if !value.is_empty_array() || field.open_entry.is_none() {
            field.close_entry();
            field.value.add(value);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The fields as a JSON object.
    pub fn object(&self) -> Bytes {
        let mut members = BTreeMap::new();
        for (key, field) in &self.0 {
            let mut value = field.value.clone();
            if let Some(entry) = &field.open_entry {
                value.push(&object_of(&entry.members));
            }
            members.insert(key.clone(), value);
        }
        object_of(&members)
    }
}

fn is_fragment(entry: Json) -> bool {
    entry.get("index").is_some() || entry.get("type").is("thinking")
}

impl Field {
    fn add_entry(&mut self, entry: Json) {
        if !self.open_entry.as_ref().is_some_and(|open| open.goes_on_in(entry)) {
            self.close_entry();
        }
        if is_fragment(entry) {
            let new = || OpenEntry { first_fragment: copy(entry), members: BTreeMap::new(), is_sealed: false };
            self.open_entry.get_or_insert_with(new).add(entry);
        } else {
            self.value.push(entry.bytes());
        }
    }

    fn close_entry(&mut self) {
        if let Some(entry) = self.open_entry.take() {
            self.value.push(&object_of(&entry.members));
        }
    }
}

impl OpenEntry {
    fn goes_on_in(&self, fragment: Json) -> bool {
        let first = Json::known(&self.first_fragment);
        let agrees = |key: &&str| fragment.get(key).is_none() || fragment.get(key) == first.get(key);
        !self.is_sealed && is_fragment(fragment) && ["index", "type", "id"].iter().all(agrees)
    }

    fn add(&mut self, fragment: Json) {
        for Member { key, value } in fragment.members() {
            let merged = self.members.entry(key.bytes().to_vec()).or_default();
            let has_content = !value.is_null() && value.bytes() != b"\"\"";
            if has_content || merged.json.is_empty() {
                merged.add(value);
            }
            self.is_sealed |= has_content && (key.is("signature") || key.is("data"));
        }
    }
}

fn object_of(members: &BTreeMap<Vec<u8>, MergedValue>) -> Bytes {
    let members: Vec<Bytes> = members.iter().map(|(key, value)| concat([key, b":", &value.json])).collect();
    concat([b"{", &members.join(&b','), b"}"])
}

#[derive(Clone, Default)]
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

    /// Adds an entry to the array.
    fn push(&mut self, entry: &[u8]) {
        self.add(Json::known(&array([entry])));
    }

    /// Joins two strings or two arrays, with `between` in place of the closing and the opening quote or bracket.
    fn append(&mut self, between: &[u8], value: Json) {
        self.json.pop();
        self.json.extend_from_slice(between);
        self.json.extend_from_slice(&value.bytes()[1..]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// What a field comes to when each of these entries arrives in a delta of its own.
    fn merged(entries: &[Value]) -> Value {
        let mut fields = UnknownFields::default();
        for entry in entries {
            Json::known(json!({"blocks": [entry]}).to_string().as_bytes())
                .members()
                .for_each(|member| fields.add(member));
        }
        serde_json::from_slice::<Value>(&fields.object()).unwrap()["blocks"].take()
    }

    #[test]
    fn the_fragments_of_signed_reasoning_become_one_block_each() {
        for index in [json!({"index": 0}), json!({})] {
            let block = |text: &str, signature: &str| {
                let mut block = index.clone();
                block["type"] = json!("thinking");
                block["thinking"] = json!(text);
                block["signature"] = json!(signature);
                block
            };
            let fragments =
                [block("I ", ""), block("see.", ""), block("", "c2ln"), block("So.", ""), block("", "bW9y")];
            assert_eq!(merged(&fragments), json!([block("I see.", "c2ln"), block("So.", "bW9y")]));
        }
    }

    #[test]
    fn entries_that_are_whole_stay_apart() {
        let entries = [
            json!({"type": "reasoning.summary", "summary": "Look it up.", "index": 0}),
            json!({"type": "reasoning.encrypted", "data": "YQ", "index": 0}),
            json!({"type": "reasoning.encrypted", "data": "Yg", "index": 0}),
            json!({"type": "url_citation", "url": "a"}),
            json!({"type": "url_citation", "url": "b"}),
        ];
        assert_eq!(merged(&entries), json!(entries));
    }
}
