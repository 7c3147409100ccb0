//! A tool's identity: the hash of what it means, however it is spelled.

use crate::base::digest::Digest;
use crate::base::json::{Json, Member};
use crate::wire::tools::TOOL_MARKER;

/// Key order, white space, escapes, the tool's own `cache_control` and the order of `required` do not count.
pub fn identity(definition: &[u8]) -> Option<Digest> {
    Json::parse(definition).ok().map(identity_of)
}

pub fn identity_of(definition: Json) -> Digest {
    let mut canonical = Vec::with_capacity(definition.bytes().len() * 5 / 4);
    write(definition, Level::Tool, &mut canonical);
    Digest::of(canonical)
}

/// What the keys of an object are, which decides whether `required` is the keyword.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Tool,
    Keywords,
    /// Names that the author chose, each with a schema.
    Names,
    /// A literal value.
    Data,
    /// The list under the keyword `required`.
    Required,
}

impl Level {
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

fn write(value: Json, level: Level, out: &mut Vec<u8>) {
    if value.is_object() {
        let mut members: Vec<_> = value.members().map(|Member { key, value }| (unescaped(key), value)).collect();
        members.retain(|(key, _)| level != Level::Tool || **key != *TOOL_MARKER.as_bytes());
        members.sort_by(|(one, _), (other, _)| one.cmp(other));
        out.push(b'{');
        for (key, value) in members {
            write_string(&key, out);
            write(value, level.under(&key), out);
        }
        out.push(b'}');
    } else if value.is_array() {
        let mut elements: Vec<_> = value.elements().collect();
        if level == Level::Required {
            elements.sort_by_key(|element| unescaped(*element));
        }
        out.push(b'[');
        elements.into_iter().for_each(|element| write(element, level, out));
        out.push(b']');
    } else if value.is_string() {
        write_string(&unescaped(value), out);
    } else {
        out.extend_from_slice(value.bytes());
        out.push(b',');
    }
}

fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// A string that is no valid Unicode stands as it was written.
fn unescaped(value: Json<'_>) -> std::borrow::Cow<'_, [u8]> {
    match value.escaped() {
        Some(inner) if !inner.contains(&b'\\') => inner.into(),
        _ => value.string().map_or(value.bytes().into(), |text| text.into_bytes().into()),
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
