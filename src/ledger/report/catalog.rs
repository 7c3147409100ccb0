//! The live tools, as one or more ledgers know them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::catalog::contract::{self, Contract};
use crate::catalog::lint::{self, credentials::redact};

#[derive(Debug, Default)]
pub struct ToolInventory {
    /// By tenant and name.
    tools: BTreeMap<(String, String), Tool>,
    /// For each code, the first tool that had such a finding.
    examples: BTreeMap<String, (String, Finding)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Tool {
    pub tenant: String,
    pub name: String,
    pub owner: Option<String>,
    /// Oldest first.
    pub versions: Vec<Version>,
    /// The codes of the findings in its newest version.
    pub findings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Version {
    pub version: String,
    pub first_offered: Timestamp,
    /// To within a day.
    pub last_offered: Timestamp,
    pub first_used: Option<Timestamp>,
    pub last_used: Option<Timestamp>,
    /// How it breaks calls that fitted the version before it.
    pub breaks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    pub severity: String,
    pub place: String,
    pub fix: String,
}

/// A lint rule, and how many tools break it.
#[derive(Clone, Debug, Serialize)]
pub struct Rule {
    pub tools: usize,
    pub example_tool: String,
    pub example: Finding,
}

/// What is wrong with a new version of a tool.
#[derive(Debug, Default)]
pub struct Review {
    pub findings: Vec<Finding>,
    pub breaks: Vec<String>,
}

impl ToolInventory {
    pub fn add(
        &mut self,
        tenant: String,
        name: String,
        owner: Option<String>,
        version: Version,
        findings: Vec<Finding>,
    ) {
        let new = Tool { tenant, name, owner: None, versions: Vec::new(), findings: Vec::new() };
        let tool = self.tools.entry((new.tenant.clone(), new.name.clone())).or_insert(new);
        tool.owner = owner.or(tool.owner.take());
        for finding in findings {
            if !tool.findings.contains(&finding.code) {
                tool.findings.push(finding.code.clone());
            }
            self.examples.entry(finding.code.clone()).or_insert_with(|| (tool.name.clone(), finding));
        }
        match tool.versions.iter_mut().find(|known| known.version == version.version) {
            Some(known) => known.merge(version),
            None => {
                let place = tool.versions.partition_point(|known| known.first_offered <= version.first_offered);
                tool.versions.reserve_exact(1);
                tool.versions.insert(place, version);
            }
        }
    }

    pub fn tool(&self, tenant: &str, name: &str) -> Option<&Tool> {
        self.tools.get(&(tenant.to_owned(), name.to_owned()))
    }

    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.values()
    }

    /// Errors first, and then the most often broken.
    pub fn rules(&self) -> Vec<Rule> {
        let mut counts = BTreeMap::<&str, usize>::new();
        self.tools().flat_map(|tool| &tool.findings).for_each(|code| *counts.entry(code).or_default() += 1);
        let mut rules: Vec<_> = (self.examples.values().cloned())
            .map(|(example_tool, example)| Rule { tools: counts[example.code.as_str()], example_tool, example })
            .collect();
        rules.sort_by_key(|rule| (!rule.example.is_error(), std::cmp::Reverse(rule.tools)));
        rules
    }
}

impl Tool {
    pub fn last_used(&self) -> Option<Timestamp> {
        self.versions.iter().filter_map(|version| version.last_used).max()
    }

    /// The newest version that broke its contract.
    pub fn breaking(&self) -> Option<&Version> {
        self.versions.iter().rfind(|version| !version.breaks.is_empty())
    }
}

impl Version {
    fn merge(&mut self, other: Self) {
        self.first_offered = self.first_offered.min(other.first_offered);
        self.last_offered = self.last_offered.max(other.last_offered);
        self.first_used = self.first_used.into_iter().chain(other.first_used).min();
        self.last_used = self.last_used.max(other.last_used);
        if self.breaks.is_empty() {
            self.breaks = other.breaks;
        }
    }
}

impl Finding {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }
}

impl Review {
    /// Both are a tool's JSON, in the format of any API. It keeps the first finding of each rule.
    pub fn of(definition: &[u8], previous: Option<&[u8]>) -> Self {
        let Some(new) = Contract::parse(definition) else { return Self::default() };
        let changes = previous.and_then(Contract::parse).map(|old| contract::breaking(&old, &new)).unwrap_or_default();
        let breaks = changes.iter().take(MOST_BREAKS).map(|change| redact(&change.to_string())).collect();
        let mut findings = lint::findings(&[new]);
        findings.dedup_by_key(|finding| finding.rule);
        let kept = |lint::Finding { rule, place, .. }| Finding {
            code: rule.code().to_owned(),
            severity: rule.severity().to_owned(),
            place,
            fix: rule.fix().to_owned(),
        };
        Self { findings: findings.into_iter().map(kept).collect(), breaks }
    }
}

const MOST_BREAKS: usize = 5;
