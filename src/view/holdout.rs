//! How each agent's optimised conversations compare with its holdout.

use super::agents::agent_of_tenant;
use super::layout::{Cell, DataTable, Element, Item, Section, Tone};
use super::words::{NONE, UNPRICED, count, counted, dollars};
use crate::ledger::report::Report;
use crate::ledger::report::holdout::interval::Estimate;
use crate::ledger::report::holdout::{Comparison, ENOUGH_CONVERSATIONS, HoldoutLine, Verdict};
use crate::ledger::report::source::Source;

const MAX_FINDINGS: usize = 3;
const MAX_TOOLS: usize = 50;
const COLUMNS: &[&str] = &["Measure", "Optimized", "Held out", "Difference", "Optimized is"];

/// One row of an agent's comparison.
struct Measure {
    label: &'static str,
    of: fn(&HoldoutLine) -> Option<Comparison>,
    format: fn(f64) -> String,
    less_is_better: bool,
}

const MEASURES: [Measure; 6] = [
    Measure { label: "Cost of a conversation", of: |line| line.dollars, format: dollars, less_is_better: true },
    Measure { label: "Turns in a conversation", of: |line| line.turns, format: number, less_is_better: true },
    Measure { label: "Latency of a turn", of: |line| line.latency_seconds, format: seconds, less_is_better: true },
    Measure {
        label: "Time to first token",
        of: |line| line.first_token_seconds,
        format: seconds,
        less_is_better: true,
    },
    Measure {
        label: "Tool errors in a conversation",
        of: |line| line.tool_errors,
        format: number,
        less_is_better: true,
    },
    Measure {
        label: "Tool calls in a conversation",
        of: |line| line.tool_calls,
        format: number,
        less_is_better: false,
    },
];

/// Each agent's comparison, folded under its name.
pub fn section(report: &Report) -> Section {
    let mut section = Section::titled("Holdout");
    for line in &report.holdout {
        let agent = agent(report, line);
        let heading = Cell::new(&agent).with_detail(sample_size(line));
        section.add(Element::Folded { heading, content: Box::new(Element::Table(measures(line))) });
        if !line.tools.is_empty() {
            let heading = Cell::new(format!("Tools of {agent}")).with_detail(tools_summary(line));
            section.add(Element::Folded { heading, content: Box::new(Element::Table(tools(line))) });
        }
    }
    if !report.holdout.is_empty() {
        section.add_note(
            "Ranges are 95% confidence intervals over conversations, so about one comparison in twenty shows a \
             difference by chance. Keep-warm is in neither arm.",
        );
    }
    section
}

/// The measured cost for a few agents, beginning with any that cost more when optimised.
pub fn findings(report: &Report) -> Vec<Item> {
    let mut items = Vec::new();
    for line in &report.holdout {
        let Some(cost) = line.dollars else { continue };
        let title = format!(
            "Measured: a conversation cost {} optimized and {} held out",
            dollars(cost.optimized.value),
            dollars(cost.holdout.value)
        );
        let advice = match cost.verdict {
            Verdict::TooLittleData => "Its conversations are too few to rely on.",
            Verdict::NoClearDifference => "That difference may be chance.",
            Verdict::Lower | Verdict::Higher => "That difference is more than chance explains.",
        };
        let tone = if cost.verdict == Verdict::Higher { Tone::Warning } else { Tone::Plain };
        items.push(Item::new(tone, title, format!("{advice} See Holdout.")).with_case(agent(report, line)));
    }
    items.sort_by_key(|item| item.tone);
    items.truncate(MAX_FINDINGS);
    items
}

fn agent(report: &Report, line: &HoldoutLine) -> String {
    let source = Source {
        tenant: line.tenant.clone(),
        agent: line.agent,
        agent_name: line.agent_name.clone(),
        ..Source::default()
    };
    agent_of_tenant(report, &source)
}

fn sample_size(line: &HoldoutLine) -> String {
    let optimized = counted(line.conversations.optimized, "conversation");
    let mut text = format!("{optimized} optimized and {} held out", count(line.conversations.holdout));
    if !line.enough_data {
        text += &format!(" · too little data to judge: each arm needs {ENOUGH_CONVERSATIONS}");
    }
    let without_cost = line.turns_without_cost.optimized + line.turns_without_cost.holdout;
    if without_cost > 0 {
        text += &format!(" · {} {UNPRICED} or without usage", counted(without_cost, "turn"));
    }
    text
}

fn tools_summary(line: &HoldoutLine) -> String {
    let mut text = "the share of conversations that called each".to_owned();
    if line.enough_data {
        let differing = line.tools.iter().filter(|tool| tool.share.verdict.is_clear()).count();
        text += &format!(" · a clear difference for {differing} of {}", line.tools.len());
    }
    if line.tools.len() > MAX_TOOLS {
        text += &format!(" · the first {MAX_TOOLS} are here, and all are in the JSON");
    }
    text
}

fn measures(line: &HoldoutLine) -> DataTable {
    let mut rows = Vec::new();
    for measure in &MEASURES {
        let Some(comparison) = (measure.of)(line) else {
            rows.push(Vec::from([measure.label, NONE, NONE, NONE, "not measured"].map(Cell::new)));
            continue;
        };
        let tone = match comparison.verdict {
            Verdict::Lower if measure.less_is_better => Tone::Good,
            Verdict::Lower | Verdict::Higher => Tone::Warning,
            Verdict::NoClearDifference | Verdict::TooLittleData => Tone::Plain,
        };
        rows.push(row(measure.label, comparison, measure.format, tone));
    }
    DataTable { caption: "Optimized and held-out conversations", columns: COLUMNS, rows }
}

fn tools(line: &HoldoutLine) -> DataTable {
    let mut rows = Vec::new();
    for tool in line.tools.iter().take(MAX_TOOLS) {
        let tone = if tool.share.verdict.is_clear() { Tone::Warning } else { Tone::Plain };
        rows.push(row(&tool.name, tool.share, share, tone));
    }
    DataTable { caption: "Use of tools in each arm", columns: COLUMNS, rows }
}

fn row(label: &str, comparison: Comparison, format: fn(f64) -> String, tone: Tone) -> Vec<Cell> {
    let verdict = match comparison.verdict {
        Verdict::Lower => "lower",
        Verdict::Higher => "higher",
        Verdict::NoClearDifference => "not clearly different",
        Verdict::TooLittleData => "too little data",
    };
    vec![
        Cell::new(label),
        estimate_cell(comparison.optimized, format),
        estimate_cell(comparison.holdout, format),
        estimate_cell(comparison.difference, format),
        Cell::new(verdict).with_tone(tone),
    ]
}

fn estimate_cell(estimate: Estimate, format: fn(f64) -> String) -> Cell {
    let cell = Cell::new(format(estimate.value));
    match estimate.low.zip(estimate.high) {
        Some((low, high)) => cell.with_detail(format!("{} to {}", format(low), format(high))),
        None => cell,
    }
}

fn number(value: f64) -> String {
    format!("{value:.2}")
}

fn seconds(value: f64) -> String {
    if value.abs() < 1.0 { format!("{:.1} ms", value * 1e3) } else { format!("{value:.2} s") }
}

fn share(value: f64) -> String {
    format!("{:.1}%", value * 100.0)
}
