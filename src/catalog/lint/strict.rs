//! What the vendors refuse in the schema of a strict tool, one whose calls they force to fit it.

use foldhash::HashSet;
use serde_json::Value;

use super::refused::COMBINATORS;
use super::schema::{Nesting, fields, has, has_type, required};
use crate::base::json::Json;
use crate::catalog::contract::Contract;
use crate::catalog::strict_load::StrictLoad;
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
    let mut faults = keywords_among(schema, nesting, &REFUSED_BY_BOTH);
    let whose = if !contract.strict {
        "each vendor's"
    } else if contract.format == ToolFormat::OpenAi {
        faults.extend(keywords_among(schema, nesting, &["allOf"]));
        faults.extend(other_faults(Vendor::OpenAi, schema, nesting).into_iter().map(String::from));
        "OpenAI's"
    } else {
        faults.extend(keywords_among(schema, nesting, &REFUSED_BY_ANTHROPIC));
        faults.extend(other_faults(Vendor::Anthropic, schema, nesting).into_iter().map(String::from));
        "Anthropic's"
    };
    if faults.is_empty() {
        return None;
    }
    let mut message = format!("has what {whose} strict mode refuses: {}", faults.join(", "));
    if nesting == Nesting::Nested && has(schema, "oneOf") {
        message += "; `anyOf` can replace `oneOf` here, with `type` in its branches and not beside it";
    }
    Some(message)
}

/// Whether Anthropic's strict mode applies. A tool for Converse does not name its model, and most are for Claude.
pub fn is_strict_for_claude(contract: &Contract) -> bool {
    contract.strict && matches!(contract.format, ToolFormat::Anthropic | ToolFormat::Converse)
}

/// The index of the tool with which the strict tools pass Anthropic's limits on one request, and a message.
pub fn first_past_limits(contracts: &[Contract]) -> Option<(usize, String)> {
    let mut load = StrictLoad::default();
    let mut first = None;
    for (index, contract) in contracts.iter().enumerate() {
        if is_strict_for_claude(contract) {
            load.add_tool(Some(Json::known(contract.schema.to_string().as_bytes())));
            if first.is_none() && !load.is_within_limits() {
                first = Some(index);
            }
        }
    }
    let counts =
        |load: &StrictLoad| format!("{}, {} and {}", load.tools, load.optional_parameters, load.union_parameters);
    let (found, limits) = (counts(&load), counts(&StrictLoad::LIMITS));
    Some((
        first?,
        format!(
            "passes a limit: strict tools, their optional fields and their unions number {found}, and Claude before 5.6 takes {limits}"
        ),
    ))
}

/// Those of the keywords that the schema has, each in backticks. A combinator at the top is left to the rule for all
/// tools, since no other may take its place.
fn keywords_among(schema: &Value, nesting: Nesting, keywords: &[&str]) -> Vec<String> {
    let is_left = |keyword: &str| nesting == Nesting::Root && COMBINATORS.contains(&keyword);
    keywords
        .iter()
        .filter(|keyword| has(schema, keyword) && !is_left(keyword))
        .map(|keyword| format!("`{keyword}`"))
        .collect()
}

/// The faults that are more than the presence of a keyword.
fn other_faults(vendor: Vendor, schema: &Value, nesting: Nesting) -> Vec<&'static str> {
    let is_anthropic = vendor == Vendor::Anthropic;
    let mut faults = Vec::new();
    if has_type(schema, "object") && schema["additionalProperties"] != false {
        faults.push("an object that takes unknown fields");
    }
    if is_anthropic && nesting == Nesting::Nested && has(schema, "anyOf") && has(schema, "type") {
        faults.push("`anyOf` beside `type`");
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
