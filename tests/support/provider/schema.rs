//! The tool schemas that the vendors refuse, and Anthropic's limits on strict tools.

use serde_json::Value;

use super::{
    super::json::Json,
    prompt::{Checked, require},
};

/// The rules of both vendors. An error names the tool only by `place`, which holds its index.
pub fn check(schema: &Value, place: std::fmt::Arguments) -> Checked {
    require!(
        ["anyOf", "oneOf", "allOf"].iter().all(|keyword| schema[keyword].is_null()),
        "{place}: the schema does not support oneOf, allOf, or anyOf at the top level"
    );
    for (key, _) in properties(schema) {
        let is_legal = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        require!(
            is_legal && (1..=64).contains(&key.len()),
            "{place}.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{{1,64}}$'"
        );
    }
    Ok(())
}

pub fn check_for_openai(schema: &Value, place: std::fmt::Arguments) -> Checked {
    let mut lacks_items = false;
    visit(schema, &mut |part| lacks_items |= part["type"] == "array" && part["items"].is_null());
    require!(!lacks_items, "{place}: array schema missing items");
    check(schema, place)
}

/// One grammar is built from all of a request's strict tools, deferred ones included.
pub fn check_strict_limits(tools: &[Value], model: &str) -> Checked {
    let strict: Vec<_> = tools.iter().filter(|tool| tool["strict"] == true).collect();
    let has_larger_limit = model.contains("-5-6");
    let limit = if has_larger_limit { 256 } else { 20 };
    require!(strict.len() <= limit, "Too many strict tools ({}). The maximum is {limit}.", strict.len());
    if has_larger_limit {
        return Ok(());
    }
    let (mut optional, mut unions) = (0, 0);
    for tool in strict {
        visit(&tool["input_schema"], &mut |part| {
            for (key, property) in properties(part) {
                optional += usize::from(part["required"].list().iter().all(|required| required != key));
                unions += usize::from(property["anyOf"].is_array() || property["type"].is_array());
            }
        });
    }
    require!(optional <= 24, "Schemas contain too many optional parameters ({optional}). The maximum is 24.");
    require!(unions <= 16, "Schemas contain too many parameters with union types ({unions}). The maximum is 16.");
    Ok(())
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// Visits a schema and those of its properties, items and alternatives.
fn visit(schema: &Value, visitor: &mut impl FnMut(&Value)) {
    visitor(schema);
    let nested = properties(schema).map(|(_, property)| property);
    for part in nested.chain(schema.get("items")).chain(schema["anyOf"].list()) {
        visit(part, visitor);
    }
}
