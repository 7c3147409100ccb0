//! Short ways to read and reshape JSON values.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

pub trait Json {
    /// The string, or an empty one.
    fn text(&self) -> &str;
    /// The array's items, or none.
    fn list(&self) -> &[Value];
    fn count(&self) -> u64;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }
}

/// `base` with the members of `changes` put over its own.
pub fn merged(mut base: Value, changes: Value) -> Value {
    if let (Some(base), Value::Object(changes)) = (base.as_object_mut(), changes) {
        base.extend(changes);
    }
    base
}

pub fn remove(value: &mut Value, key: &str) -> Option<Value> {
    value.as_object_mut()?.shift_remove(key)
}

pub fn keep_only(value: &mut Value, keys: &[&str]) {
    if let Some(members) = value.as_object_mut() {
        members.retain(|key, _| keys.contains(&key.as_str()));
    }
}

pub fn push(array: &mut Value, item: Value) {
    match array.as_array_mut() {
        Some(items) => items.push(item),
        None => *array = json!([item]),
    }
}

pub fn append(string: &mut Value, piece: &str) {
    match string {
        Value::String(text) => text.push_str(piece),
        other => *other = piece.into(),
    }
}

/// Content as a list of parts, whether it was written as one or as a string.
pub fn parts(content: &Value) -> std::borrow::Cow<'_, [Value]> {
    match content {
        Value::String(text) => vec![json!({"type": "text", "text": text})].into(),
        other => other.list().into(),
    }
}

pub fn joined_text(content: &Value) -> String {
    parts(content).iter().map(|part| part["text"].text()).collect()
}

/// Tools as a response echoes them, with no MCP server's `authorization`.
pub fn redacted(tools: &Value) -> Vec<Value> {
    let mut tools = tools.list().to_vec();
    for tool in &mut tools {
        if let Some(authorization) = tool.get_mut("authorization") {
            *authorization = "<redacted>".into();
        }
    }
    tools
}

/// Whether a `fallback` block later in this Messages content has made the block at this index void.
pub fn is_void(content: &[Value], index: usize) -> bool {
    matches!(content[index]["type"].text(), "thinking" | "redacted_thinking" | "connector_text" | "tool_use")
        && content[index..].iter().any(|block| block["type"] == "fallback")
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A hash that ignores the order of keys and the spelling of numbers.
pub fn meaning(value: &Value) -> u64 {
    match value {
        Value::Object(members) => {
            members.iter().fold(1, |sum, (key, value)| sum.wrapping_add(hash((key, meaning(value)))))
        }
        Value::Array(items) => items.iter().fold(2, |sum, item| hash((sum, meaning(item)))),
        Value::Number(number) => hash(number.as_f64().map(f64::to_bits)),
        other => hash((other.as_str(), other.as_bool())),
    }
}
