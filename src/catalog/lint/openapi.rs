//! What Gemini refuses under `parameters`, which takes a subset of OpenAPI and not JSON Schema.
//!
//! The other rules see the schema after its conversion to JSON Schema. These see it as its author wrote it.

use serde_json::Value;

use super::{Rule, ToolFindings};
use crate::wire::spelling::camel_case;

#[rustfmt::skip]
const KEYWORDS: [&str; 22] = [
    "anyOf", "default", "description", "enum", "example", "format", "items", "maxItems", "maxLength", "maxProperties",
    "maximum", "minItems", "minLength", "minProperties", "minimum", "nullable", "pattern", "properties",
    "propertyOrdering", "required", "title", "type",
];

/// Only Vertex documents the first five. Nobody documents the rest, but we know of no report that they are refused.
const DOUBTFUL_KEYWORDS: [&str; 9] =
    ["additionalProperties", "defs", "ref", "$defs", "$ref", "oneOf", "allOf", "not", "prefixItems"];

const TYPES: [&str; 8] = ["type_unspecified", "string", "number", "integer", "boolean", "array", "object", "null"];

pub fn check(schema: &Value, findings: &mut ToolFindings) {
    visit(schema, &mut vec!["schema".to_owned()], findings);
}

fn visit(schema: &Value, path: &mut Vec<String>, findings: &mut ToolFindings) {
    let Some(keywords) = schema.as_object() else {
        findings.add(Rule::NotOpenApi, path, "is not an object, as each schema in Gemini's `parameters` must be");
        return;
    };
    for (written, value) in keywords.iter().filter(|(_, value)| !value.is_null()) {
        let keyword = camel_case(written);
        if DOUBTFUL_KEYWORDS.contains(&&*keyword) {
            findings.add(
                Rule::Unportable,
                path,
                format!("has `{written}`, which AI Studio may refuse in `parameters`"),
            );
        } else if let Some(fault) = fault(&keyword, value) {
            findings.add(Rule::NotOpenApi, path, format!("has {fault}, which Gemini refuses in `parameters`"));
        }
        path.push(written.clone());
        match (&*keyword, value) {
            ("properties" | "defs" | "$defs", Value::Object(schemas)) => {
                for (name, schema) in schemas {
                    visit_at(name.clone(), schema, path, findings);
                }
            }
            ("anyOf", Value::Array(schemas)) => {
                for (index, schema) in schemas.iter().enumerate() {
                    visit_at(index.to_string(), schema, path, findings);
                }
            }
            ("items", _) | ("additionalProperties", Value::Object(_)) => visit(value, path, findings),
            _ => {}
        }
        path.pop();
    }
}

fn visit_at(key: String, schema: &Value, path: &mut Vec<String>, findings: &mut ToolFindings) {
    path.push(key);
    visit(schema, path, findings);
    path.pop();
}

fn fault(keyword: &str, value: &Value) -> Option<String> {
    match (keyword, value) {
        ("type", Value::Array(_)) => Some("a list of types".into()),
        ("type", _) if !is_type(value) => Some(format!("the type {value}")),
        ("enum", Value::Array(members)) if !members.iter().all(Value::is_string) => {
            Some("an `enum` whose members are not all strings".into())
        }
        _ if !KEYWORDS.contains(&keyword) => Some(format!("`{keyword}`")),
        _ => None,
    }
}

/// Older clients write a type as its number.
fn is_type(written: &Value) -> bool {
    match written {
        Value::String(name) => TYPES.iter().any(|known| known.eq_ignore_ascii_case(name)),
        _ => written.as_u64().is_some_and(|number| number < TYPES.len() as u64),
    }
}
