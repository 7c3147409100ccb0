//! Faults in tool definitions: those that a provider refuses, and those that make a model choose or call badly.

pub mod credentials;
mod rule;
mod schema;
mod similar;
mod wording;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::Value;

use super::contract::{Contract, Format};
pub use rule::Rule;

/// Its text holds no credential that the rules know, but may hold control characters.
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

/// Worst first, and then in the tools' order.
pub fn findings(contracts: &[Contract]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut positions = HashMap::default();
    for ((index, contract), twin) in contracts.iter().enumerate().zip(similar::twins(contracts)) {
        let mut report = Report { index, tool: credentials::redact(&contract.full_name()), findings: Vec::new() };
        let first = *positions.entry(contract.full_name()).or_insert(index);
        if first != index {
            report.add(Rule::DuplicateName, &["name"], format!("is shared by tools {} and {}", first + 1, index + 1));
        } else if let Some(twin) = twin {
            report.add(Rule::NearDuplicate, &["description"], format!("reads like {}", contracts[twin].full_name()));
        }
        check_credentials(contract, &mut report);
        if contract.built_in.is_none() {
            check_name(contract, &mut report);
            wording::check(contract, &mut report);
            schema::check(contract, &mut report);
        }
        findings.append(&mut report.findings);
    }
    findings.sort_by_key(|finding| finding.rule);
    findings
}

/// One tool's findings.
struct Report {
    index: usize,
    tool: String,
    findings: Vec<Finding>,
}

impl Report {
    fn add(&mut self, rule: Rule, place: &[impl AsRef<str>], message: impl AsRef<str>) {
        // The first of each rule always counts, so that the cap never decides the exit status.
        if self.findings.len() < MAX_FINDINGS || !self.findings.iter().rev().any(|finding| finding.rule == rule) {
            let place = credentials::redact(&place.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("/"));
            let message = credentials::redact(message.as_ref());
            self.findings.push(Finding { index: self.index, tool: self.tool.clone(), rule, place, message });
        }
    }
}

fn check_name(contract: &Contract, report: &mut Report) {
    let longest = if contract.format == Format::OpenAi { 64 } else { 128 };
    let name = &contract.name;
    if let Some(illegal) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-')) {
        report.add(Rule::IllegalName, &["name"], format!("holds {illegal:?}"));
    } else if !(1..=longest).contains(&name.len()) {
        report.add(Rule::IllegalName, &["name"], format!("has {} characters, not 1 to {longest}", name.len()));
    }
}

fn check_credentials(contract: &Contract, report: &mut Report) {
    // A built-in tool's other fields, such as an MCP server's `authorization`, are not shown to the model.
    let examples = contract.extras.get_key_value("input_examples");
    let (name, description) = (Value::from(&*contract.name), Value::from(&*contract.description));
    let visible = [("name", &name), ("description", &description), ("schema", &contract.schema)];
    for (key, value) in visible.into_iter().chain(examples.map(|(key, value)| (key.as_str(), value))) {
        credentials::search(value, &mut vec![key.into()], &mut |place, what| {
            report.add(Rule::Credential, place, format!("holds what looks like {what}"));
        });
    }
}

/// For one tool.
const MAX_FINDINGS: usize = 500;
