//! Faults in tool definitions: those that a provider refuses, and those that make a model choose or call badly.

pub mod credentials;
mod openapi;
mod refused;
mod rule;
mod schema;
mod similar;
mod strict;
mod wording;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::Value;

pub use self::rule::Rule;
use super::contract::Contract;
use crate::wire::tool_file::ToolFormat;

/// Past this many findings, a tool gets only the first of each further rule.
const MAX_FINDINGS_PER_TOOL: usize = 500;

/// One fault in one tool. Its text holds no credential that the rules know, but may hold control characters.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The tool's position in the list.
    #[serde(skip)]
    pub index: usize,
    pub tool: String,
    #[serde(rename = "code")]
    pub rule: Rule,
    /// `name`, `description`, or a path such as `schema/properties/query`.
    pub place: String,
    pub message: String,
}

impl Finding {
    pub fn code(&self) -> &'static str {
        self.rule.code()
    }
}

/// Checks a list of tools. The findings come worst first, and then in the tools' order.
pub fn findings(contracts: &[Contract]) -> Vec<Finding> {
    let near_duplicates = similar::near_duplicates(contracts);
    let past_strict_limits = strict::first_past_limits(contracts);
    let mut first_by_name = HashMap::default();
    let mut all = Vec::new();
    for (index, contract) in contracts.iter().enumerate() {
        let name = contract.full_name();
        let mut findings = ToolFindings { index, tool: credentials::redact(&name), found: Vec::new() };
        let first = *first_by_name.entry(name).or_insert(index);
        if first != index {
            findings.add(Rule::DuplicateName, &["name"], format!("is shared by tools {} and {}", first + 1, index + 1));
        } else if let Some(other) = near_duplicates[index] {
            findings.add(Rule::NearDuplicate, &["description"], format!("reads like {}", contracts[other].full_name()));
        }
        if let Some((_, message)) = past_strict_limits.as_ref().filter(|(first, _)| *first == index) {
            findings.add(Rule::StrictLimits, &["schema"], message);
        }
        check_credentials(contract, &mut findings);
        // The name, description and schema of a built-in tool are the provider's.
        if contract.built_in.is_none() {
            check_name(contract, &mut findings);
            if contract.format == ToolFormat::Converse && contract.has_empty_description {
                findings.add(Rule::EmptyDescription, &["description"], "is empty, which Converse refuses");
            }
            wording::check(contract, &mut findings);
            schema::check(contract, &mut findings);
        }
        all.append(&mut findings.found);
    }
    all.sort_by_key(|finding| finding.rule);
    all
}

/// Collects one tool's findings, and keeps credentials out of them.
struct ToolFindings {
    index: usize,
    tool: String,
    found: Vec<Finding>,
}

impl ToolFindings {
    /// Adds a finding at the place to which the keys in `path` lead.
    fn add(&mut self, rule: Rule, path: &[impl AsRef<str>], message: impl AsRef<str>) {
        // The first finding of each rule is always kept, so that the limit never decides the exit status.
        if self.found.len() >= MAX_FINDINGS_PER_TOOL && self.found.iter().rev().any(|finding| finding.rule == rule) {
            return;
        }
        let keys: Vec<&str> = path.iter().map(AsRef::as_ref).collect();
        let place = credentials::redact(&keys.join("/"));
        let message = credentials::redact(message.as_ref());
        self.found.push(Finding { index: self.index, tool: self.tool.clone(), rule, place, message });
    }
}

fn check_name(contract: &Contract, findings: &mut ToolFindings) {
    let (longest, punctuation) = match contract.format {
        ToolFormat::OpenAi | ToolFormat::Converse => (64, "_-"),
        ToolFormat::Anthropic | ToolFormat::Mcp => (128, "_-"),
        ToolFormat::Gemini => (128, "_-.:"),
    };
    let name = &contract.name;
    if let Some(illegal) = name.chars().find(|letter| !letter.is_ascii_alphanumeric() && !punctuation.contains(*letter))
    {
        findings.add(Rule::IllegalName, &["name"], format!("holds {illegal:?}"));
    } else if !(1..=longest).contains(&name.len()) {
        findings.add(Rule::IllegalName, &["name"], format!("has {} characters, not 1 to {longest}", name.len()));
    } else if contract.format == ToolFormat::Gemini && !refused::begins_like_identifier(name) {
        findings.add(Rule::IllegalName, &["name"], "does not begin with a letter or `_`, as Gemini requires");
    }
}

/// Searches only what the model is shown. Other fields, such as an MCP server's token, are meant to hold credentials.
fn check_credentials(contract: &Contract, findings: &mut ToolFindings) {
    let name = Value::from(&*contract.name);
    let description = Value::from(&*contract.description);
    let mut shown = vec![("name", &name), ("description", &description), ("schema", &contract.schema)];
    if let Some(examples) = contract.examples() {
        shown.push(examples);
    }
    for (key, value) in shown {
        credentials::search(value, &mut vec![key.into()], &mut |path, kind| {
            findings.add(Rule::Credential, path, format!("holds what looks like {kind}"));
        });
    }
}
