//! The tools that clients have offered, as one or more ledgers know them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::catalog::contract::{self, Contract};
use crate::catalog::lint::{self, credentials::redact};

/// How many of a version's breaking changes are kept.
const MOST_BREAKS: usize = 5;

/// Each tenant's tools, with their versions and what the linter found in them.
#[derive(Debug, Default)]
pub struct ToolInventory {
    /// By tenant and name.
    tools: BTreeMap<(String, String), Tool>,
    /// For each lint rule, by its code, the first finding that was added.
    examples: BTreeMap<String, LintExample>,
}

#[derive(Debug)]
struct LintExample {
    tool: String,
    finding: Finding,
}

/// What one ledger knows of one version of one tool.
#[derive(Debug)]
pub struct ToolSighting {
    pub tenant: String,
    pub name: String,
    pub owner: Option<String>,
    pub version: Version,
    /// Empty unless this is the newest version in that ledger.
    pub findings: Vec<Finding>,
}

impl ToolInventory {
    /// Adds a version of a tool, or merges it with what another ledger knew of the same version.
    pub fn add(&mut self, sighting: ToolSighting) {
        let ToolSighting { tenant, name, owner, version, findings } = sighting;
        let key = (tenant.clone(), name.clone());
        let new = Tool { tenant, name, owner: None, versions: Vec::new(), findings: Vec::new() };
        let tool = self.tools.entry(key).or_insert(new);
        if owner.is_some() {
            tool.owner = owner;
        }
        for finding in findings {
            if !tool.findings.contains(&finding.code) {
                tool.findings.push(finding.code.clone());
            }
            if !self.examples.contains_key(&finding.code) {
                self.examples.insert(finding.code.clone(), LintExample { tool: tool.name.clone(), finding });
            }
        }
        tool.add_version(version);
    }

    /// The tenant's tool of this name.
    pub fn tool(&self, tenant: &str, name: &str) -> Option<&Tool> {
        self.tools.get(&(tenant.to_owned(), name.to_owned()))
    }

    /// All tools, in the order of their tenants and names.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.values()
    }

    /// The lint rules that any tool breaks: errors first, and then the most often broken.
    pub fn rules(&self) -> Vec<Rule> {
        let mut tool_counts = BTreeMap::<&str, usize>::new();
        for tool in self.tools() {
            for code in &tool.findings {
                *tool_counts.entry(code).or_default() += 1;
            }
        }
        let mut rules = Vec::new();
        for (code, example) in &self.examples {
            let tools = tool_counts[code.as_str()];
            rules.push(Rule { tools, example_tool: example.tool.clone(), example: example.finding.clone() });
        }
        rules.sort_by_key(|rule| Reverse((rule.example.is_error(), rule.tools)));
        rules
    }
}

/// One tenant's tool, in all its versions.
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

impl Tool {
    /// When any version was last called.
    pub fn last_used(&self) -> Option<Timestamp> {
        self.versions.iter().filter_map(|version| version.last_used).max()
    }

    /// The newest version that broke its contract.
    pub fn breaking(&self) -> Option<&Version> {
        self.versions.iter().rfind(|version| !version.breaks.is_empty())
    }

    fn add_version(&mut self, version: Version) {
        if let Some(known) = self.versions.iter_mut().find(|known| known.version == version.version) {
            known.merge(version);
            return;
        }
        let index = self.versions.partition_point(|known| known.first_offered <= version.first_offered);
        // Most tools have one version, and a vector would otherwise make room for four.
        self.versions.reserve_exact(1);
        self.versions.insert(index, version);
    }
}

/// One definition of a tool, and when it was offered and called.
#[derive(Clone, Debug, Serialize)]
pub struct Version {
    /// The first digits of the definition's hash.
    pub version: String,
    pub first_offered: Timestamp,
    /// To within a day.
    pub last_offered: Timestamp,
    pub first_used: Option<Timestamp>,
    pub last_used: Option<Timestamp>,
    /// How it breaks calls that fitted the version before it.
    pub breaks: Vec<String>,
}

impl Version {
    fn merge(&mut self, other: Self) {
        self.first_offered = self.first_offered.min(other.first_offered);
        self.last_offered = self.last_offered.max(other.last_offered);
        self.first_used = match (self.first_used, other.first_used) {
            (Some(ours), Some(theirs)) => Some(ours.min(theirs)),
            (ours, theirs) => ours.or(theirs),
        };
        self.last_used = self.last_used.max(other.last_used);
        if self.breaks.is_empty() {
            self.breaks = other.breaks;
        }
    }
}

/// A finding of the linter. It is plain text, because the version that made it may have had other rules than this one.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: String,
    pub severity: String,
    pub place: String,
    pub fix: String,
}

impl Finding {
    /// Whether its severity is the highest.
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }
}

impl From<lint::Finding> for Finding {
    fn from(finding: lint::Finding) -> Self {
        Self {
            code: finding.rule.code().to_owned(),
            severity: finding.rule.severity().to_owned(),
            place: finding.place,
            fix: finding.rule.fix().to_owned(),
        }
    }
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
pub struct VersionReview {
    /// The first finding of each lint rule.
    pub findings: Vec<Finding>,
    /// How it breaks calls that fitted the version before it.
    pub breaks: Vec<String>,
}

impl VersionReview {
    /// Lints `definition`, and compares it with `previous`. Both are a tool's JSON, in the format of any API.
    pub fn of(definition: &[u8], previous: Option<&[u8]>) -> Self {
        let Some(new) = Contract::parse(definition) else { return Self::default() };
        let mut breaks = Vec::new();
        if let Some(old) = previous.and_then(Contract::parse) {
            for change in contract::breaking(&old, &new).iter().take(MOST_BREAKS) {
                breaks.push(redact(&change.to_string()));
            }
        }
        let mut findings = lint::findings(&[new]);
        findings.dedup_by_key(|finding| finding.rule);
        Self { findings: findings.into_iter().map(Finding::from).collect(), breaks }
    }
}
