//! `warmfront lint`.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::catalog::contract::Contract;
use crate::catalog::lint::credentials::redact;
use crate::catalog::lint::{self, Finding, Rule};
use crate::catalog::tokens;
use crate::view::terminal::inert;
use crate::view::words;

#[derive(Args)]
pub struct Lint {
    /// An array of tools, a whole request, or an MCP tools/list result
    file: PathBuf,
    /// Turn these rules off
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    allow: Vec<Rule>,
    /// Check only these rules, and show all that they find
    #[arg(long, value_name = "RULE", value_delimiter = ',', hide_possible_values = true)]
    only: Vec<Rule>,
    /// Show every tool and finding, however many
    #[arg(long)]
    all: bool,
    /// Print every tool and finding as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Lint) -> anyhow::Result<ExitCode> {
    let contracts = read_tools(&options.file)?;
    let mut findings = lint::findings(&contracts);
    findings.retain(|Finding { rule, .. }| {
        !options.allow.contains(rule) && (options.only.is_empty() || options.only.contains(rule))
    });
    let review = Review::new(&contracts, findings);
    super::print(if options.json { review.json() } else { review.text(options)? })?;
    Ok(ExitCode::from(u8::from(review.errors() > 0)))
}

pub fn read_tools(path: &Path) -> anyhow::Result<Vec<Contract>> {
    let read = || {
        let bytes = std::fs::read(path)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not valid UTF-8; save it as UTF-8");
        Contract::list(serde_json::from_str(&text).context("it is not valid JSON")?).map_err(|error| anyhow!(error))
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// Text from a file, made safe for a terminal and short enough for a line.
pub fn shown(text: &str) -> String {
    inert(&text.chars().take(200).collect::<String>()) + text.chars().nth(200).map_or("", |_| "...")
}

pub fn counted(count: usize, noun: &str) -> String {
    words::counted(count as u64, noun)
}

impl ValueEnum for Rule {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.code()))
    }
}

struct Review {
    /// In the file's order.
    tools: Vec<Tool>,
    /// By rule, and within a rule the dearest tool first.
    findings: Vec<Finding>,
}

struct Tool {
    name: String,
    /// `None` for a provider's built-in tool, whose definition we cannot see.
    tokens: Option<u32>,
    /// Worst first.
    rules: Vec<Rule>,
}

impl Review {
    fn new(contracts: &[Contract], mut findings: Vec<Finding>) -> Self {
        let tool = |contract: &Contract| Tool {
            name: redact(&contract.full_name()),
            tokens: contract.built_in.is_none().then(|| tokens(contract.definition().len())),
            rules: Vec::new(),
        };
        let mut tools: Vec<_> = contracts.iter().map(tool).collect();
        findings.sort_by_cached_key(|Finding { rule, index, place, .. }| {
            (*rule, Reverse(tools[*index].tokens), *index, place.clone())
        });
        for group in findings.chunk_by(|a, b| (a.rule, a.index) == (b.rule, b.index)) {
            tools[group[0].index].rules.push(group[0].rule);
        }
        Self { tools, findings }
    }

    fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.rule.is_error()).count()
    }

    fn tokens(&self) -> u64 {
        self.tools.iter().filter_map(|tool| tool.tokens).map(u64::from).sum()
    }

    fn json(&self) -> String {
        let tools = self.tools.iter().map(|tool| json!({"name": tool.name, "tokens": tool.tokens}));
        let findings = self.findings.iter().map(|Finding { tool, rule, place, message, .. }| {
            json!({
                "code": rule, "severity": rule.severity(), "tool": tool, "place": place, "message": message,
                "fix": rule.fix(),
            })
        });
        let review = json!({
            "errors": self.errors(),
            "warnings": self.findings.len() - self.errors(),
            "tokens": self.tokens(),
            "findings": findings.collect::<Vec<_>>(),
            "tools": tools.collect::<Vec<_>>(),
        });
        format!("{review:#}\n")
    }

    fn text(&self, options: &Lint) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let shows_all = options.all || !options.only.is_empty() || self.findings.len() <= FEW;
        for findings in self.findings.chunk_by(|a, b| a.rule == b.rule) {
            write_rule(&mut text, findings, shows_all)?;
        }

        let mut tools: Vec<_> = self.tools.iter().collect();
        tools.sort_by_key(|tool| (!tool.rules.first().is_some_and(|rule| rule.is_error()), Reverse(tool.tokens)));
        let rows = if options.all || tools.len() <= FEW { tools.len() } else { DEAREST };
        writeln!(text, "Tokens  Tool")?;
        for Tool { name, tokens, rules } in &tools[..rows] {
            let tokens = tokens.map_or("?".into(), |tokens| tokens.to_string());
            let codes: Vec<_> = rules.iter().map(|rule| rule.code()).collect();
            let codes = if codes.is_empty() { String::new() } else { format!("  ({})", codes.join(", ")) };
            writeln!(text, "{tokens:>6}  {}{codes}", shown(name))?;
        }
        if rows < tools.len() {
            writeln!(text, "        and {} more: --all", tools.len() - rows)?;
        }

        let (errors, warnings) = (self.errors(), self.findings.len() - self.errors());
        let (tools, errors, warnings) =
            (counted(tools.len(), "tool"), counted(errors, "error"), counted(warnings, "warning"));
        writeln!(text, "\n{tools}, about {} tokens: {errors}, {warnings}.", self.tokens())?;
        Ok(text)
    }
}

/// The fix is said once. Unless all is shown, a few tools stand for the rest.
fn write_rule(text: &mut String, findings: &[Finding], shows_all: bool) -> fmt::Result {
    let rule = findings[0].rule;
    let tools: Vec<_> = findings.chunk_by(|a, b| a.index == b.index).collect();
    writeln!(text, "{}[{}] in {}. {}", rule.severity(), rule.code(), counted(tools.len(), "tool"), rule.fix())?;
    let examples: Vec<_> = match (shows_all, rule.is_error()) {
        (true, _) => findings.iter().collect(),
        (false, true) => findings.iter().take(FEW).collect(),
        (false, false) => tools.iter().take(EXAMPLES).map(|findings| &findings[0]).collect(),
    };
    for Finding { tool, place, message, .. } in &examples {
        writeln!(text, "  {}: {} {}", shown(tool), shown(place), shown(message))?;
    }
    if examples.len() < findings.len() {
        writeln!(text, "  and {} more: --only {}", findings.len() - examples.len(), rule.code())?;
    }
    writeln!(text)
}

/// So many findings, or tools, are shown in full.
const FEW: usize = 30;
const EXAMPLES: usize = 3;
const DEAREST: usize = 10;
