//! Rules about a tool's schema.

use std::borrow::Cow;

use foldhash::HashSet;
use serde_json::Value;

use super::{Report, Rule, wording};
use crate::catalog::contract::{Contract, Format};

pub fn check(contract: &Contract, report: &mut Report) {
    let schema = &contract.schema;
    if schema.is_null() {
        // OpenAI reads a function with no schema as one with no parameters.
        if contract.format != Format::OpenAi {
            report.add(Rule::InvalidSchema, &["schema"], "is missing");
        }
        return;
    }
    if schema["type"] != "object" {
        report.add(Rule::InvalidSchema, &["schema/type"], "must be \"object\"");
    } else if let Err(error) = jsonschema::options().offline().build(schema) {
        let place = format!("schema{}", error.instance_path());
        report.add(Rule::InvalidSchema, &[place], format!("is invalid: {}", error.masked_with("it")));
    }
    let may_require = ["anyOf", "oneOf", "allOf", "$ref", "minProperties"].iter().any(|key| has(schema, key));
    if fields(schema).next().is_some() && required(schema).next().is_none() && !may_require {
        report.add(Rule::NothingRequired, &["schema"], "takes a call with no arguments at all");
    }
    Walk { contract, report, path: vec!["schema".into()] }.visit(schema, Role::Whole);
}

/// A schema that only adds to another cannot be judged for what it leaves out.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Whole,
    Part,
}

struct Walk<'a> {
    contract: &'a Contract,
    report: &'a mut Report,
    path: Vec<Cow<'a, str>>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, schema: &'a Value, role: Role) {
        let Some(keywords) = schema.as_object() else { return };
        if let Some(what) = schema["description"].as_str().and_then(wording::live_data) {
            self.add(Rule::LiveData, what);
        }
        self.check_strict_mode(schema);
        if role == Role::Whole && !has(schema, "$ref") && !has(schema, "allOf") {
            self.check_object(schema);
            self.check_string(schema);
        }
        let branch_role = if has(schema, "type") || has(schema, "properties") { Role::Part } else { role };
        for (keyword, value) in keywords {
            let (is_map, role) = match keyword.as_str() {
                "properties" | "patternProperties" => (true, role),
                "$defs" | "definitions" => (true, Role::Whole),
                "dependentSchemas" => (true, Role::Part),
                "items" | "prefixItems" | "additionalProperties" => (false, role),
                "anyOf" | "oneOf" => (false, branch_role),
                "allOf" | "not" | "if" | "then" | "else" | "contains" | "propertyNames" => (false, Role::Part),
                _ => continue,
            };
            self.path.push(keyword.into());
            match value {
                Value::Object(named) if is_map => {
                    named.iter().for_each(|(name, one)| self.step(name.into(), one, role))
                }
                Value::Array(list) => {
                    (0..).zip(list).for_each(|(at, one)| self.step(format!("{at}").into(), one, role))
                }
                _ => self.visit(value, role),
            }
            self.path.pop();
        }
    }

    fn step(&mut self, name: Cow<'a, str>, schema: &'a Value, role: Role) {
        self.path.push(name);
        self.visit(schema, role);
        self.path.pop();
    }

    fn check_object(&mut self, schema: &Value) {
        let is_unstated = |keyword| schema.get(keyword).is_none_or(|others| others == true);
        // An object that names no field is a map by design, unless it is the arguments themselves.
        let is_record = fields(schema).next().is_some() || self.path.len() == 1;
        if is_record && is_unstated("additionalProperties") && is_unstated("unevaluatedProperties") {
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
        let is_free = |schema: &Value| is_of(schema, "string") && !has(schema, "enum") && !has(schema, "const");
        // An optional field is often a union with null, and a list's choices are described on the list.
        let holders = schema["anyOf"].as_array().into_iter().flatten().chain([schema, &schema["items"]]);
        if holders.into_iter().any(is_free) && schema["description"].as_str().is_some_and(wording::lists_choices) {
            self.add(Rule::ProseEnum, "lists its choices in prose");
        } else if is_free(schema)
            && !["maxLength", "pattern", "format", "anyOf", "oneOf"].iter().any(|keyword| has(schema, keyword))
            // Anthropic's strict mode refuses `maxLength`.
            && !(self.contract.is_strict() && self.contract.format == Format::Anthropic)
        {
            self.add(Rule::UnboundedString, "takes a string of any length");
        }
    }

    /// A tool that is not strict hears only of what neither vendor takes, as each takes limits that are worth having.
    fn check_strict_mode(&mut self, schema: &Value) {
        let (whose, also_refused) = match self.contract.format {
            _ if !self.contract.is_strict() => ("each vendor's", ""),
            Format::OpenAi => ("OpenAI's", "allOf"),
            _ => ("Anthropic's", REFUSED_BY_ANTHROPIC),
        };
        let refused = REFUSED_BY_BOTH.split(' ').chain(also_refused.split_terminator(' '));
        let mut faults: Vec<_> = refused.filter(|key| has(schema, key)).map(|key| format!("`{key}`")).collect();
        if self.contract.is_strict() {
            faults.extend(self.strict_faults(schema).into_iter().filter(|(found, _)| *found).map(|(_, it)| it.into()));
        }
        if !faults.is_empty() {
            self.add(Rule::StrictMode, &format!("has what {whose} strict mode refuses: {}", faults.join(", ")));
        }
    }

    fn strict_faults(&self, schema: &Value) -> [(bool, &'static str); 5] {
        let is_openai = self.contract.format == Format::OpenAi;
        let required: HashSet<_> = required(schema).collect();
        let formats = "date-time time date duration email hostname ipv4 ipv6 uuid";
        let is_known =
            |format: &str| formats.split(' ').any(|known| known == format) || (format == "uri" && !is_openai);
        [
            (is_of(schema, "object") && schema["additionalProperties"] != false, "an object that takes unknown fields"),
            (has(schema, "anyOf") && (self.path.len() == 1 || !is_openai && has(schema, "type")), "`anyOf` here"),
            (schema["format"].as_str().is_some_and(|format| !is_known(format)), "this `format`"),
            (is_openai && fields(schema).any(|name| !required.contains(name)), "a field that is not required"),
            (!is_openai && schema["minItems"].as_u64() > Some(1), "`minItems` above 1"),
        ]
    }

    fn add(&mut self, rule: Rule, message: &str) {
        self.report.add(rule, &self.path, message);
    }
}

pub fn fields(schema: &Value) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str))
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn has(schema: &Value, keyword: &str) -> bool {
    schema.get(keyword).is_some()
}

fn is_of(schema: &Value, kind: &str) -> bool {
    schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.iter().any(|one| one == kind))
}

const REFUSED_BY_BOTH: &str = "oneOf not if dependentRequired dependentSchemas";
const REFUSED_BY_ANTHROPIC: &str = "minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    maxItems uniqueItems contains prefixItems patternProperties propertyNames minProperties maxProperties";
