//! What the vendors refuse in the schema of a strict tool, one whose calls they force to fit it.

use foldhash::HashSet;
use serde_json::Value;

use super::schema::{Nesting, fields, has, has_type, required};
use crate::catalog::contract::Contract;
use crate::wire::tool_file::ToolFormat;

const REFUSED_BY_BOTH: [&str; 5] = ["oneOf", "not", "if", "dependentRequired", "dependentSchemas"];

#[rustfmt::skip]
const REFUSED_BY_ANTHROPIC: [&str; 15] = [
    "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems",
    "uniqueItems", "contains", "prefixItems", "patternProperties", "propertyNames", "minProperties", "maxProperties",
];

/// The values of `format` that both vendors take. Anthropic takes `uri` too.
const COMMON_FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

#[derive(Clone, Copy, PartialEq)]
enum Vendor {
    Anthropic,
    OpenAi,
}

/// A message that lists what strict mode refuses in one schema, not counting the schemas inside it.
///
/// A tool that is not strict hears only of what neither vendor takes. Each vendor takes some limits that the other
/// refuses, and those are worth having.
pub fn refusals(contract: &Contract, schema: &Value, nesting: Nesting) -> Option<String> {
    let mut faults = keywords_among(schema, &REFUSED_BY_BOTH);
    let whose = if !contract.strict {
        "each vendor's"
    } else if contract.format == ToolFormat::OpenAi {
        faults.extend(keywords_among(schema, &["allOf"]));
        faults.extend(other_faults(Vendor::OpenAi, schema, nesting).into_iter().map(String::from));
        "OpenAI's"
    } else {
        faults.extend(keywords_among(schema, &REFUSED_BY_ANTHROPIC));
        faults.extend(other_faults(Vendor::Anthropic, schema, nesting).into_iter().map(String::from));
        "Anthropic's"
    };
    if faults.is_empty() {
        return None;
    }
    Some(format!("has what {whose} strict mode refuses: {}", faults.join(", ")))
}

/// Those of the keywords that the schema has, each in backticks.
fn keywords_among(schema: &Value, keywords: &[&str]) -> Vec<String> {
    keywords.iter().filter(|keyword| has(schema, keyword)).map(|keyword| format!("`{keyword}`")).collect()
}

/// The faults that are more than the presence of a keyword.
fn other_faults(vendor: Vendor, schema: &Value, nesting: Nesting) -> Vec<&'static str> {
    let is_anthropic = vendor == Vendor::Anthropic;
    let mut faults = Vec::new();
    if has_type(schema, "object") && schema["additionalProperties"] != false {
        faults.push("an object that takes unknown fields");
    }
    if has(schema, "anyOf") && (nesting == Nesting::Root || (is_anthropic && has(schema, "type"))) {
        faults.push("`anyOf` here");
    }
    if let Some(format) = schema["format"].as_str() {
        let is_taken = COMMON_FORMATS.contains(&format) || (is_anthropic && format == "uri");
        if !is_taken {
            faults.push("this `format`");
        }
    }
    if !is_anthropic && has_optional_field(schema) {
        faults.push("a field that is not required");
    }
    if is_anthropic && schema["minItems"].as_u64().is_some_and(|least| least > 1) {
        faults.push("`minItems` above 1");
    }
    faults
}

fn has_optional_field(schema: &Value) -> bool {
    let required: HashSet<&str> = required(schema).collect();
    fields(schema).any(|name| !required.contains(name))
}
