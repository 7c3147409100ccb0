//! Finds the calls in a reply or an event by their shape, wherever they stand.
//!
//! A dialect reads calls where its API puts them. Clients are more generous: they take a call from a closing event, from a
//! second choice, or from the first of two keys with one name. A policy must hold for those clients too.

use memchr::memmem;

use crate::base::json::{Json, Member};

/// The keys under which an object with a name is a call.
const CALL_KEYS: [&str; 6] = ["tool_calls", "function", "function_call", "custom", "toolUse", "functionCall"];

/// The types of object whose name is that of a tool which the client is to run.
const CALL_TYPES: [&str; 5] = [
    "tool_use",
    "function_call",
    "custom_tool_call",
    "response.function_call_arguments.delta",
    "response.function_call_arguments.done",
];

/// The keys whose values are a call's arguments or an echo of the request. They may have any shape, and are no calls.
const DATA_KEYS: [&str; 9] =
    ["input", "arguments", "args", "tools", "tool_choice", "metadata", "instructions", "prompt", "text"];

/// No client looks for a call further down than this, and each level costs a pass over its bytes.
const MAX_DEPTH: usize = 8;

/// A quick test, which nearly every event of a stream fails. A key may be spelled with escapes.
pub fn may_name_a_tool(bytes: &[u8]) -> bool {
    memmem::find(bytes, br#"name""#).is_some() || memmem::find(bytes, br"\u006").is_some()
}

/// Whether a reply or an event holds a call to a tool that is not allowed. Bytes that we cannot read may hold one.
pub fn has_denied_call(bytes: &[u8], allows: &dyn Fn(&str) -> bool) -> bool {
    if !may_name_a_tool(bytes) {
        return false;
    }
    match Json::parse_reply(bytes) {
        Ok(document) => search(document, None, MAX_DEPTH, allows),
        Err(_) => true,
    }
}

/// `key` is the one under which the value, or the array that holds it, stands.
fn search(value: Json, key: Option<Json>, depth: usize, allows: &dyn Fn(&str) -> bool) -> bool {
    let Some(depth) = depth.checked_sub(1) else { return false };
    if value.is_array() {
        return value.elements().any(|element| search(element, key, depth, allows));
    }
    let mut is_call = key.is_some_and(|key| is_among(key, &CALL_KEYS));
    let mut has_denied_name = false;
    for Member { key, value } in value.members() {
        if key.is("type") {
            is_call |= is_among(value, &CALL_TYPES);
        } else if key.is("name") && value.is_string() {
            has_denied_name |= value.text().is_none_or(|name| !name.is_empty() && !allows(&name));
        } else if !is_among(key, &DATA_KEYS) && search(value, Some(key), depth, allows) {
            return true;
        }
    }
    is_call && has_denied_name
}

fn is_among(value: Json, words: &[&str]) -> bool {
    words.iter().any(|word| value.is(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_found_anywhere_and_data_is_not_taken_for_one() {
        for (json, is_denied) in [
            (r#"{"message":{"content":[{"type":"tool_use","name":"drop"}]}}"#, true),
            (r#"{"item":{"\u006eam\u0065":"dr\u006fp","type":"function_call"}}"#, true),
            (r#"{"type":"tool_use","name":"drop","name":"read"}"#, true),
            (r#"{"choices":[{},{"message":{"tool_calls":[{"custom":{"name":"drop"}}]}}]}"#, true),
            (r#"{"type":"tool_use","name":"drop""#, true),
            (r#"{"type":"tool_use","name":"read","input":{"function":{"name":"drop"}}}"#, false),
            (r#"{"response":{"tools":[{"function":{"name":"drop"}}]}}"#, false),
            (r#"{"type":"mcp_tool_use","name":"drop"}"#, false),
            (r#"{"function":{"name":"","arguments":"{\"name\":\"drop\"}"}}"#, false),
        ] {
            assert_eq!(has_denied_call(json.as_bytes(), &|name| name == "read"), is_denied, "{json}");
        }
    }
}
