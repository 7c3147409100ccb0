//! Rules about a tool's schema.

use std::borrow::Cow;

use serde_json::Value;

use super::{Rule, ToolFindings, openapi, refused, strict, wording};
use crate::catalog::contract::Contract;
use crate::wire::tool_file::ToolFormat;

pub fn check(contract: &Contract, findings: &mut ToolFindings) {
    let schema = &contract.schema;
    if let Some(written) = &contract.openapi {
        openapi::check(written, findings);
    }
    if contract.has_two_schemas {
        findings.add(Rule::InvalidSchema, &["schema"], "is given under both `parameters` and `parametersJsonSchema`");
    }
    if schema.is_null() {
        // These two read a function with no schema as one with no parameters.
        if !matches!(contract.format, ToolFormat::OpenAi | ToolFormat::Gemini) {
            findings.add(Rule::InvalidSchema, &["schema"], "is missing");
        }
        return;
    }
    if schema["type"] != "object" {
        findings.add(Rule::InvalidSchema, &["schema/type"], "must be \"object\"");
    } else if let Err(error) = jsonschema::options().offline().build(schema) {
        let place = format!("schema{}", error.instance_path());
        findings.add(Rule::InvalidSchema, &[place], format!("is invalid: {}", error.masked_with("it")));
    }
    let may_require_otherwise = has_any(schema, &["anyOf", "oneOf", "allOf", "$ref", "minProperties"]);
    if fields(schema).next().is_some() && required(schema).next().is_none() && !may_require_otherwise {
        findings.add(Rule::NothingRequired, &["schema"], "takes a call with no arguments at all");
    }
    SchemaWalk { contract, findings, path: vec!["schema".into()] }.visit(schema, Coverage::Whole);
}

/// Whether a schema is that of the arguments themselves, or lies inside it.
#[derive(Clone, Copy, PartialEq)]
pub enum Nesting {
    Root,
    Nested,
}

/// Whether a schema says all that is asked of a value. One that only adds to another cannot be judged for what it
/// leaves out.
#[derive(Clone, Copy, PartialEq)]
enum Coverage {
    Whole,
    Partial,
}

/// Applies the rules to a schema and to every schema inside it.
struct SchemaWalk<'a> {
    contract: &'a Contract,
    findings: &'a mut ToolFindings,
    /// The keys that lead to the schema being visited.
    path: Vec<Cow<'a, str>>,
}

impl<'a> SchemaWalk<'a> {
    fn visit(&mut self, schema: &'a Value, coverage: Coverage) {
        let Some(keywords) = schema.as_object() else { return };
        if let Some(message) = schema["description"].as_str().and_then(wording::live_data) {
            self.add(Rule::LiveData, message);
        }
        for (rule, message) in refused::faults(self.contract, schema, self.nesting()) {
            self.add(rule, &message);
        }
        if let Some(message) = strict::refusals(self.contract, schema, self.nesting()) {
            self.add(if self.contract.strict { Rule::RefusedStrict } else { Rule::StrictMode }, &message);
        }
        if coverage == Coverage::Whole && !has_any(schema, &["$ref", "allOf"]) {
            self.check_object(schema);
            self.check_string(schema);
        }
        for (keyword, value) in keywords {
            if let Some(inner_coverage) = coverage_under(keyword, schema, coverage) {
                self.visit_keyword(keyword, value, inner_coverage);
            }
        }
    }

    /// Visits the value of a keyword, which is a map of schemas, a list of them, or a single one.
    fn visit_keyword(&mut self, keyword: &'a str, value: &'a Value, coverage: Coverage) {
        let holds_map =
            matches!(keyword, "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas");
        self.path.push(keyword.into());
        match value {
            Value::Object(schemas) if holds_map => {
                for (name, schema) in schemas {
                    self.visit_at(name.into(), schema, coverage);
                }
            }
            Value::Array(schemas) => {
                for (index, schema) in schemas.iter().enumerate() {
                    self.visit_at(index.to_string().into(), schema, coverage);
                }
            }
            _ => self.visit(value, coverage),
        }
        self.path.pop();
    }

    fn visit_at(&mut self, key: Cow<'a, str>, schema: &'a Value, coverage: Coverage) {
        self.path.push(key);
        self.visit(schema, coverage);
        self.path.pop();
    }

    fn check_object(&mut self, schema: &Value) {
        let takes_any_field = ["additionalProperties", "unevaluatedProperties"]
            .iter()
            .all(|keyword| schema.get(keyword).is_none_or(|others| others == true));
        // An object that names no field is a map by design, unless it is the arguments themselves.
        let is_record = fields(schema).next().is_some() || self.nesting() == Nesting::Root;
        // To close an object whose branches name further fields would forbid those. AI Studio's OpenAPI cannot close one.
        let can_be_closed = self.contract.openapi.is_none() && !has_fields_in_branches(schema);
        if is_record && takes_any_field && can_be_closed {
            self.add(Rule::UnknownFields, "takes fields that it does not name");
        }
        if schema["additionalProperties"] == false
            && !has(schema, "patternProperties")
            && let Some(name) = required(schema).find(|name| schema["properties"].get(name).is_none())
        {
            self.add(Rule::InvalidSchema, &format!("requires `{name}` and forbids it, so nothing fits"));
        }
    }

    fn check_string(&mut self, schema: &Value) {
        if describes_free_string(schema) && schema["description"].as_str().is_some_and(wording::lists_choices) {
            self.add(Rule::ProseEnum, "lists its choices in prose");
            return;
        }
        let is_bounded = has_any(schema, &["maxLength", "pattern", "format", "anyOf", "oneOf"]);
        // Anthropic's strict mode refuses `maxLength`, so such a tool could not follow our advice.
        let cannot_be_bounded = strict::is_strict_for_claude(self.contract);
        if is_free_string(schema) && !is_bounded && !cannot_be_bounded {
            self.add(Rule::UnboundedString, "takes a string of any length");
        }
    }

    fn nesting(&self) -> Nesting {
        if self.path.len() == 1 { Nesting::Root } else { Nesting::Nested }
    }

    fn add(&mut self, rule: Rule, message: &str) {
        self.findings.add(rule, &self.path, message);
    }
}

/// The coverage of the schemas under one keyword of `parent`. Returns `None` for a keyword that holds no schemas.
fn coverage_under(keyword: &str, parent: &Value, parent_coverage: Coverage) -> Option<Coverage> {
    match keyword {
        "properties" | "patternProperties" | "additionalProperties" | "items" | "prefixItems" => Some(parent_coverage),
        "$defs" | "definitions" => Some(Coverage::Whole),
        "anyOf" | "oneOf" if has_any(parent, &["type", "properties"]) => Some(Coverage::Partial),
        "anyOf" | "oneOf" => Some(parent_coverage),
        "allOf" | "not" | "if" | "then" | "else" | "contains" | "propertyNames" | "dependentSchemas" => {
            Some(Coverage::Partial)
        }
        _ => None,
    }
}

fn has_fields_in_branches(schema: &Value) -> bool {
    let mut branches = ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    branches.any(|branch| has(branch, "$ref") || fields(branch).any(|name| schema["properties"].get(name).is_none()))
}

/// Whether a schema takes strings without listing them.
fn is_free_string(schema: &Value) -> bool {
    has_type(schema, "string") && !has_any(schema, &["enum", "const"])
}

/// Whether a schema's description speaks of a free string. An optional field is often a union with null, and the
/// choices for a list's items are described on the list.
fn describes_free_string(schema: &Value) -> bool {
    let is_in_union = schema["anyOf"].as_array().is_some_and(|branches| branches.iter().any(is_free_string));
    is_in_union || is_free_string(schema) || is_free_string(&schema["items"])
}

/// The names of the fields that a schema describes.
pub fn fields(schema: &Value) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str))
}

/// The names of the fields that a schema requires.
pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    let names = schema["required"].as_array().map(Vec::as_slice).unwrap_or_default();
    names.iter().filter_map(Value::as_str)
}

pub fn has(schema: &Value, keyword: &str) -> bool {
    schema.get(keyword).is_some()
}

fn has_any(schema: &Value, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| has(schema, keyword))
}

/// Whether the schema's `type` is this one, or a list that holds it.
pub fn has_type(schema: &Value, name: &str) -> bool {
    match &schema["type"] {
        Value::Array(names) => names.iter().any(|listed| listed == name),
        single => single == name,
    }
}
