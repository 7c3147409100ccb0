//! `warmfront lint`, which checks a file of tool definitions and says what each tool costs.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::catalog::contract::Contract;
use crate::catalog::lint::credentials::redact;
use crate::catalog::lint::{self, Finding, Rule};
use crate::catalog::tokens;
use crate::view::terminal::inert;
use crate::view::words;
use crate::wire::tool_file;

/// Up to this many findings, or tools, are shown in full.
const SHORT_LIST: usize = 30;

/// In a longer report, a warning is shown for this many tools, and the table has this many rows.
const EXAMPLES_PER_WARNING: usize = 3;
const ROWS_OF_A_LONG_TABLE: usize = 10;

const MAX_SHOWN_CHARACTERS: usize = 200;

/// The options of `warmfront lint`.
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

impl Lint {
    fn checks(&self, rule: Rule) -> bool {
        !rule.is_among(&self.allow) && (self.only.is_empty() || rule.is_among(&self.only))
    }
}

/// Prints the findings, and fails if any of them is an error.
pub fn run(options: &Lint) -> anyhow::Result<ExitCode> {
    let contracts = read_tools(&options.file)?;
    let mut findings = lint::findings(&contracts);
    findings.retain(|finding| options.checks(finding.rule));
    let report = LintReport::new(&contracts, findings);
    super::print(if options.json { report.json() } else { report.text(options)? })?;
    Ok(if report.errors() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Reads the tools in a file. An error names the file.
pub fn read_tools(path: &Path) -> anyhow::Result<Vec<Contract>> {
    parse_file(path).with_context(|| format!("cannot use {}", path.display()))
}

fn parse_file(path: &Path) -> anyhow::Result<Vec<Contract>> {
    let bytes = std::fs::read(path)?;
    // This follows a byte order mark, so that it also reads the UTF-16 that PowerShell writes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not valid UTF-8; save it as UTF-8");
    let document = serde_json::from_str(&text).context("it is not valid JSON")?;
    Ok(tool_file::read_tools(document)?)
}

/// Text from a file, made safe for a terminal and short enough for a line.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(MAX_SHOWN_CHARACTERS) {
        Some((end, _)) => inert(&text[..end]) + "...",
        None => inert(text),
    }
}

/// A count with its noun, such as "1 tool" or "1,001 tools".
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

/// All that the command prints.
struct LintReport {
    /// In the file's order.
    tools: Vec<ToolSummary>,
    /// By rule, and within a rule the dearest tool first.
    findings: Vec<Finding>,
}

struct ToolSummary {
    name: String,
    /// `None` for a provider's built-in tool, whose definition we cannot see.
    tokens: Option<u32>,
    /// The rules that the tool breaks, the worst first.
    rules: Vec<Rule>,
}

/// How many of a rule's findings are printed.
#[derive(Clone, Copy)]
enum Detail {
    Everything,
    Examples,
}

impl ToolSummary {
    fn new(contract: &Contract) -> Self {
        let tokens = match contract.built_in {
            Some(_) => None,
            None => Some(tokens(contract.neutral_json().len())),
        };
        Self { name: redact(&contract.full_name()), tokens, rules: Vec::new() }
    }

    fn has_error(&self) -> bool {
        self.rules.iter().any(|rule| rule.is_error())
    }

    fn write_row(&self, text: &mut String) -> fmt::Result {
        let tokens = self.tokens.map_or("?".into(), |tokens| tokens.to_string());
        write!(text, "{tokens:>6}  {}", shown(&self.name))?;
        if !self.rules.is_empty() {
            let codes: Vec<&str> = self.rules.iter().map(|rule| rule.code()).collect();
            write!(text, "  ({})", codes.join(", "))?;
        }
        writeln!(text)
    }
}

impl LintReport {
    fn new(contracts: &[Contract], mut findings: Vec<Finding>) -> Self {
        let mut tools: Vec<ToolSummary> = contracts.iter().map(ToolSummary::new).collect();
        findings.sort_by_cached_key(|Finding { rule, index, place, .. }| {
            (*rule, Reverse(tools[*index].tokens), *index, place.clone())
        });
        for finding in &findings {
            let rules = &mut tools[finding.index].rules;
            if !rules.contains(&finding.rule) {
                rules.push(finding.rule);
            }
        }
        Self { tools, findings }
    }

    fn warnings(&self) -> usize {
        self.findings.len() - self.errors()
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
        let report = json!({
            "errors": self.errors(),
            "warnings": self.warnings(),
            "tokens": self.tokens(),
            "findings": findings.collect::<Vec<_>>(),
            "tools": tools.collect::<Vec<_>>(),
        });
        format!("{report:#}\n")
    }

    fn text(&self, options: &Lint) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let shows_everything = options.all || !options.only.is_empty() || self.findings.len() <= SHORT_LIST;
        let detail = if shows_everything { Detail::Everything } else { Detail::Examples };
        for findings in self.findings.chunk_by(|one, other| one.rule == other.rule) {
            write_rule(&mut text, findings, detail)?;
        }

        let tool_count = self.tools.len();
        let rows = if options.all || tool_count <= SHORT_LIST { tool_count } else { ROWS_OF_A_LONG_TABLE };
        self.write_table(&mut text, rows)?;

        let tools = counted(tool_count, "tool");
        let errors = counted(self.errors(), "error");
        let warnings = counted(self.warnings(), "warning");
        writeln!(text, "\n{tools}, about {} tokens: {errors}, {warnings}.", self.tokens())?;
        Ok(text)
    }

    /// Writes the first rows of the table of tools, in which those with errors come first, and then the dearest.
    fn write_table(&self, text: &mut String, rows: usize) -> fmt::Result {
        let mut tools: Vec<&ToolSummary> = self.tools.iter().collect();
        tools.sort_by_key(|tool| Reverse((tool.has_error(), tool.tokens)));
        writeln!(text, "Tokens  Tool")?;
        for tool in &tools[..rows] {
            tool.write_row(text)?;
        }
        if rows < tools.len() {
            writeln!(text, "        and {} more: --all", tools.len() - rows)?;
        }
        Ok(())
    }
}

/// Writes the findings of one rule, under a heading that gives the fix once.
fn write_rule(text: &mut String, findings: &[Finding], detail: Detail) -> fmt::Result {
    let rule = findings[0].rule;
    let by_tool: Vec<&[Finding]> = findings.chunk_by(|one, other| one.index == other.index).collect();
    writeln!(text, "{}[{}] in {}. {}", rule.severity(), rule.code(), counted(by_tool.len(), "tool"), rule.fix())?;
    let examples: Vec<&Finding> = match detail {
        Detail::Everything => findings.iter().collect(),
        Detail::Examples if rule.is_error() => findings.iter().take(SHORT_LIST).collect(),
        Detail::Examples => by_tool.iter().take(EXAMPLES_PER_WARNING).map(|findings| &findings[0]).collect(),
    };
    for Finding { tool, place, message, .. } in &examples {
        writeln!(text, "  {}: {} {}", shown(tool), shown(place), shown(message))?;
    }
    if examples.len() < findings.len() {
        writeln!(text, "  and {} more: --only {}", findings.len() - examples.len(), rule.code())?;
    }
    writeln!(text)
}
