//! A tool's identity: the hash of what its definition means, however it is spelled.
//!
//! Identities are part of stored keys, so the canonical form that is hashed here must never change.

use std::borrow::Cow;

use crate::base::digest::Digest;
use crate::base::json::{Json, Member};
use crate::wire::tools::TOOL_MARKER;

/// The identity of a definition, or `None` if it is not JSON.
///
/// Key order, white space, escapes, the tool's own `cache_control` and the order of `required` do not count.
pub fn identity(definition: &[u8]) -> Option<Digest> {
    Json::parse(definition).ok().map(identity_of)
}

/// As [`identity`], for a definition that has been parsed.
pub fn identity_of(definition: Json) -> Digest {
    let mut canonical = Vec::with_capacity(definition.bytes().len() * 5 / 4);
    write_value(definition, SchemaPosition::Tool, &mut canonical);
    Digest::of(canonical)
}

/// Where a value stands in a definition. This decides whether a key such as `required` is a keyword or only a name.
#[derive(Clone, Copy, PartialEq)]
enum SchemaPosition {
    /// The definition itself.
    Tool,
    /// A schema, whose keys are keywords.
    Keywords,
    /// An object whose keys the author chose, each with a schema.
    Names,
    /// A literal value, such as a default.
    Data,
    /// The list under the keyword `required`.
    Required,
}

impl SchemaPosition {
    /// The position of the value under `key` in an object at this position.
    fn under(self, key: &[u8]) -> Self {
        match (self, key) {
            (Self::Data | Self::Required, _) => Self::Data,
            (Self::Names, _) => Self::Keywords,
            (_, b"properties" | b"patternProperties" | b"$defs" | b"definitions" | b"dependentSchemas") => Self::Names,
            (_, b"const" | b"enum" | b"default" | b"examples" | b"input_examples") => Self::Data,
            (_, b"required") => Self::Required,
            _ => Self::Keywords,
        }
    }
}

fn write_value(value: Json, position: SchemaPosition, out: &mut Vec<u8>) {
    if value.is_object() {
        write_object(value, position, out);
    } else if value.is_array() {
        write_array(value, position, out);
    } else if value.is_string() {
        write_string(&unescaped(value), out);
    } else {
        out.extend_from_slice(value.bytes());
        out.push(b',');
    }
}

fn write_object(object: Json, position: SchemaPosition, out: &mut Vec<u8>) {
    let mut members: Vec<_> = object.members().map(|Member { key, value }| (unescaped(key), value)).collect();
    if position == SchemaPosition::Tool {
        members.retain(|(key, _)| **key != *TOOL_MARKER.as_bytes());
    }
    members.sort_by(|(one, _), (other, _)| one.cmp(other));
    out.push(b'{');
    for (key, value) in members {
        write_string(&key, out);
        write_value(value, position.under(&key), out);
    }
    out.push(b'}');
}

fn write_array(array: Json, position: SchemaPosition, out: &mut Vec<u8>) {
    let mut elements: Vec<_> = array.elements().collect();
    if position == SchemaPosition::Required {
        elements.sort_by_key(|element| unescaped(*element));
    }
    out.push(b'[');
    for element in elements {
        write_value(element, position, out);
    }
    out.push(b']');
}

/// The length goes first, so that no string can be mistaken for structure.
fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// The text of a string. Any other value, and a string whose escapes are not valid Unicode, stands as it was written.
fn unescaped(value: Json<'_>) -> Cow<'_, [u8]> {
    if let Some(inner) = value.escaped()
        && !inner.contains(&b'\\')
    {
        return Cow::Borrowed(inner);
    }
    match value.string() {
        Some(text) => Cow::Owned(text.into_bytes()),
        None => Cow::Borrowed(value.bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(one: &str, other: &str) -> bool {
        identity(one.as_bytes()).unwrap() == identity(other.as_bytes()).unwrap()
    }

    #[test]
    fn spelling_does_not_count() {
        assert!(same(
            r#"{"name":"é","input_schema":{"required":["a","b"],"properties":{"a":{},"b":{}}}}"#,
            r#"{ "input_schema": {"properties":{"b":{},"a":{}}, "required":["b","a"]}, "name":"\u00e9",
                 "cache_control":{"type":"ephemeral"} }"#
        ));
    }

    #[test]
    fn meaning_does() {
        for (one, other) in [
            (r#"{"enum":["a","b"]}"#, r#"{"enum":["b","a"]}"#),
            (r#"{"default":{"required":["a","b"]}}"#, r#"{"default":{"required":["b","a"]}}"#),
            (r#"{"properties":{"cache_control":{}}}"#, r#"{"properties":{}}"#),
            (r#"{"const":"1"}"#, r#"{"const":1}"#),
            (r#"{"const":[1,2]}"#, r#"{"const":[12]}"#),
        ] {
            assert!(!same(&format!(r#"{{"input_schema":{one}}}"#), &format!(r#"{{"input_schema":{other}}}"#)));
        }
    }
}
