//! The sections about tools: what each workload offers and uses, and what is wrong with their contracts.

use super::agents::agent_title;
use super::layout::{Cell, DataTable, Element, Item, Section, Tone};
use super::placement;
use super::spend;
use super::words::{self, compact, count, counted, name, percent, priced};
use crate::ledger::report::totals::ratio;
use crate::ledger::report::{CatalogLines, Report, ToolLine, Workload};

/// Once so many tools have been shown, the remaining workloads are listed without theirs.
const MAX_TOOL_ROWS: usize = 10_000;
const MAX_BROKEN_CONTRACTS: usize = 10;

/// Every workload, the busiest first, each with its tools folded under it.
pub fn workloads(report: &Report) -> Section {
    let mut section = Section::titled("Workloads");
    let mut tool_rows = 0;
    let mut further = report.workloads.as_slice();
    while let [workload, rest @ ..] = further
        && tool_rows < MAX_TOOL_ROWS
    {
        let heading = workload_heading(report, workload);
        section.add(Element::Folded { heading, content: Box::new(workload_tools(workload)) });
        tool_rows += workload.tools.len();
        further = rest;
    }
    section.add_table(spend::by_workload(report, further));
    section
}

/// The tools that changed incompatibly, and the lint rules that tools break.
pub fn contracts(catalog: &CatalogLines) -> Section {
    let mut section = Section::titled("Tool contracts");
    section.add_items(broken_contracts(catalog));
    if !catalog.lint.is_empty() {
        let rules = counted(catalog.lint.len() as u64, "lint rule");
        let tools = counted(catalog.tool_count as u64, "live tool");
        let heading =
            Cell::new(format!("{rules} broken among {tools}")).with_detail("`warmfront lint FILE` lists every place");
        section.add(Element::Folded { heading, content: Box::new(Element::Table(lint_findings(catalog))) });
    }
    section
}

fn workload_heading(report: &Report, workload: &Workload) -> Cell {
    let totals = &workload.totals;
    let mut details = vec![format!("tenant {}", name(&workload.source.tenant)), counted(totals.requests, "request")];
    if let Some(share) = totals.read_share() {
        details.push(format!("{} read", percent(share)));
    }
    details.push(format!("billed {}", priced(totals, totals.dollars)));
    if totals.unpriced > 0 && !totals.is_unpriced() {
        details.push(counted(totals.unpriced, "unpriced request"));
    }
    if totals.observed_dollars > 0.0 {
        details.push(format!("predicted saving {}", priced(totals, totals.predicted_saved_dollars())));
    }
    if totals.dollars > totals.observed_dollars {
        details.push(format!("saved {}", priced(totals, totals.saved_dollars())));
    }
    let (resident, deferred): (Vec<_>, Vec<_>) = workload.tools.iter().partition(|tool| tool.offered.resident);
    for (state, tools) in [("resident", resident), ("deferred", deferred)] {
        if !tools.is_empty() {
            let tokens: f64 = tools.iter().map(|tool| f64::from(tool.offered.tokens)).sum();
            details.push(format!("{} {state} ({} tokens)", counted(tools.len() as u64, "tool"), compact(tokens)));
        }
    }
    if totals.left_alone > 0 {
        details.push("left alone".to_owned());
    }
    let title = format!("{} on {}", agent_title(report, &workload.source), name(&workload.source.model));
    Cell::new(title).with_detail(details.join(" · "))
}

fn workload_tools(workload: &Workload) -> Element {
    if workload.tools_omitted {
        return Element::Note("The report has no room for these tools. Choose a shorter range.".to_owned());
    }
    if workload.tools.is_empty() {
        return Element::Note("No conversation that began in this range offered tools.".to_owned());
    }
    Element::Table(DataTable {
        caption: "Tools of a workload",
        columns: &["Tool", "State", "Why", "Tokens", "Calls", "Conversations", "Last used"],
        rows: workload.tools.iter().map(|tool| tool_row(tool, workload.totals.conversations)).collect(),
    })
}

fn tool_row(tool: &ToolLine, conversations: u64) -> Vec<Cell> {
    let mut details = Vec::new();
    if let Some(owner) = &tool.owner {
        details.push(format!("owner {owner}"));
    }
    if tool.versions > 1 {
        details.push(counted(tool.versions as u64, "version"));
    }
    let state = if tool.offered.resident { Cell::new("resident").with_tone(Tone::Good) } else { Cell::new("deferred") };
    let mut calls = Cell::new(count(tool.usage.calls));
    if tool.usage.faulty_calls > 0 {
        calls.detail = format!("{} faulty", count(tool.usage.faulty_calls));
    }
    // A conversation that began before the range counts as using the tool but not as begun, so the share can pass 1.
    let used_in = ratio(tool.usage.conversations as f64, conversations as f64).map(|share| share.min(1.0));
    vec![
        Cell::new(&tool.offered.name).with_detail(details.join(" · ")),
        state,
        Cell::new(placement::reason(&tool.offered, used_in)),
        Cell::new(count(tool.offered.tokens.into())),
        calls,
        Cell::share(used_in),
        Cell::new(last_used(tool)),
    ]
}

fn last_used(tool: &ToolLine) -> String {
    match tool.usage.last_used.timestamp() {
        Some(time) => words::time(time),
        // Release 0.1.0 counted a workload's calls, but did not keep their times.
        None if tool.usage.calls > 0 => words::NONE.to_owned(),
        None => "not in this range".to_owned(),
    }
}

fn broken_contracts(catalog: &CatalogLines) -> Vec<Item> {
    let mut items = Vec::new();
    for tool in &catalog.tools {
        let Some(version) = tool.breaking() else { continue };
        let advice = format!("Saved calls may break: {}. Give a new contract a new name.", version.breaks.join("; "));
        let case = format!(
            "version {} since {} · tenant {} · owner {}",
            version.version,
            words::time(version.first_offered),
            name(&tool.tenant),
            name(tool.owner.as_deref().unwrap_or_default()),
        );
        items.push(Item::new(Tone::Warning, format!("`{}` changed incompatibly", tool.name), advice).with_case(case));
        if items.len() == MAX_BROKEN_CONTRACTS {
            break;
        }
    }
    items
}

fn lint_findings(catalog: &CatalogLines) -> DataTable {
    let mut rows = Vec::new();
    for rule in &catalog.lint {
        let finding = &rule.example;
        let example = format!("as in {}, at {}", rule.example_tool, finding.place);
        let tone = if finding.is_error() { Tone::Bad } else { Tone::Plain };
        rows.push(vec![
            Cell::new(format!("`{}` {}", finding.code, finding.fix)).with_detail(example),
            Cell::new(&finding.severity).with_tone(tone),
            Cell::new(count(rule.tools as u64)),
        ]);
    }
    DataTable { caption: "Lint findings", columns: &["Finding", "Severity", "Tools"], rows }
}
