//! What a report says about where the money went: by model, tenant, treatment and prefix.

use super::agents::{agent_of_tenant, workload_title};
use super::findings::{costs_more, per_conversation};
use super::layout::{Cell, DataTable, Section, Tone};
use super::words::{NONE, compact, count, counted, name, percent, priced};
use crate::ledger::report::Report;
use crate::ledger::report::Workload;
use crate::ledger::report::source::OTHER;
use crate::ledger::report::totals::{Totals, ratio};
use crate::ledger::row::Treatment;

/// How many models or tenants a table has, and how many prefixes. One more row holds the rest.
const MAX_ROWS: usize = 50;
const MAX_PREFIXES: usize = 10;
/// In dollars. A smaller saving is written as zero.
const SMALLEST_SAVING: f64 = 0.000_001;

pub fn section(report: &Report) -> Section {
    let mut section = Section::titled("Spend");
    section.add_table(by_model(report));
    section.add_table(by_tenant(report));
    section.add_table(by_treatment(report));
    if !report.models.is_empty() {
        section.add_note(
            "Direct is an estimate for the same client without warmfront, its own caching included. Savings are net \
             of cache writes, hidden calls and keep-warm.",
        );
    }
    section
}

pub fn busiest_prefixes(report: &Report) -> Section {
    let mut rows = Vec::new();
    let mut rest = Totals::default();
    for line in &report.prefixes {
        if rows.len() == MAX_PREFIXES || line.source.is_other_agent() {
            rest += *line.totals;
            continue;
        }
        let label = Cell::new(format!("`{}` {}", line.prefix, name(&line.source.model)));
        let label = label.with_detail(agent_of_tenant(report, &line.source));
        rows.push(prefix_row(label, &compact(line.prefix_tokens as f64), &line.totals));
    }
    if rest.requests > 0 && !rows.is_empty() {
        rows.push(prefix_row(Cell::new(OTHER), NONE, &rest));
    }
    let columns = &["Tools and system prompt", "Tokens", "Conversations", "Requests", "Cache read", "Billed"];
    let mut section = Section::titled("Busiest prefixes");
    section.add_table(DataTable { caption: "Busiest prefixes", columns, rows });
    section
}

/// A table of workloads that are shown without their tools.
pub fn by_workload(report: &Report, workloads: &[Workload]) -> DataTable {
    let row = |line: &Workload| spend_row(Cell::new(workload_title(report, &line.source)), &line.totals);
    let columns = &["Workload", "Requests", "Cache read", "Billed", "Direct", "Saved"];
    DataTable { caption: "Further workloads", columns, rows: workloads.iter().map(row).collect() }
}

/// The first lines of a list, and then one that adds up the rest.
pub fn bounded(lines: impl Iterator<Item = (Cell, Totals)>) -> Vec<(Cell, Totals)> {
    let mut shown = Vec::new();
    let mut rest = Totals::default();
    for (label, totals) in lines {
        if shown.len() == MAX_ROWS || label.text == OTHER {
            rest += totals;
        } else {
            shown.push((label, totals));
        }
    }
    if rest.requests > 0 {
        shown.push((Cell::new(OTHER), rest));
    }
    shown
}

/// The dollars billed, with a remark about any requests that they leave out.
pub fn billed_cell(totals: &Totals) -> Cell {
    let mut left_out = Vec::new();
    if totals.unpriced > 0 && !totals.is_unpriced() {
        left_out.push(counted(totals.unpriced, "unpriced request"));
    }
    if totals.without_usage > 0 {
        left_out.push(format!("{} with no usage", counted(totals.without_usage, "request")));
    }
    let cell = Cell::new(priced(totals, totals.dollars));
    if left_out.is_empty() { cell } else { cell.with_detail(format!("and {}", left_out.join(", "))) }
}

/// The dollars saved, with their share of the direct cost.
pub fn savings_cell(totals: &Totals) -> Cell {
    let saved = totals.saved_dollars();
    let mut cell = Cell::new(priced(totals, saved));
    if costs_more(totals) {
        cell.tone = Tone::Bad;
    } else if saved >= SMALLEST_SAVING {
        cell.tone = Tone::Good;
    }
    if let Some(share) = ratio(saved, totals.direct_dollars) {
        cell.detail = percent(share);
    }
    cell
}

/// A treatment's name, with what it means.
pub fn treatment_cell(treatment: Treatment) -> Cell {
    let (title, meaning) = match treatment {
        Treatment::Optimized => ("Optimized", "rewritten where that pays"),
        Treatment::Observed => ("Observed", "only measured"),
        Treatment::Holdout => ("Holdout", "untouched, for comparison"),
        Treatment::LeftAlone => ("Left alone", "cheaper without our changes"),
        Treatment::Passed => ("Passed", "not ours to change"),
        Treatment::KeepWarm => ("Keep-warm", "our own request, to renew a prefix"),
    };
    Cell::new(title).with_detail(meaning)
}

fn by_model(report: &Report) -> DataTable {
    let lines =
        report.models.iter().map(|line| (Cell::new(name(&line.model)).with_detail(&line.upstream), *line.totals));
    let rows = bounded(lines).into_iter().map(|(label, totals)| spend_row(label, &totals)).collect();
    let columns = &["Model", "Requests", "Cache read", "Billed", "Direct", "Saved"];
    DataTable { caption: "Spend by model", columns, rows }
}

fn by_tenant(report: &Report) -> DataTable {
    let lines = report.tenants.iter().map(|line| (Cell::new(name(&line.tenant)), *line.totals));
    let rows = bounded(lines).into_iter().map(|(label, totals)| spend_row(label, &totals)).collect();
    let columns = &["Tenant", "Requests", "Cache read", "Billed", "Direct", "Saved"];
    DataTable { caption: "Spend by tenant", columns, rows }
}

fn prefix_row(label: Cell, tokens: &str, totals: &Totals) -> Vec<Cell> {
    vec![
        label,
        Cell::new(tokens),
        Cell::new(count(totals.conversations)),
        Cell::new(count(totals.requests)),
        Cell::share(totals.read_share()),
        billed_cell(totals),
    ]
}

/// A label, and then the requests, their share of cache reads, and the dollars billed, direct and saved.
pub fn spend_row(label: Cell, totals: &Totals) -> Vec<Cell> {
    vec![
        label,
        Cell::new(count(totals.requests)),
        Cell::share(totals.read_share()),
        billed_cell(totals),
        Cell::new(priced(totals, totals.direct_dollars)),
        savings_cell(totals),
    ]
}

fn by_treatment(report: &Report) -> DataTable {
    let mut rows = Vec::new();
    for (treatment, totals) in &report.treatments {
        let billed_each = per_conversation(totals, totals.dollars).map(|amount| priced(totals, amount));
        let calls_each = per_conversation(totals, totals.tool_calls as f64).map(|calls| format!("{calls:.1}"));
        rows.push(vec![
            treatment_cell(*treatment),
            Cell::new(count(totals.requests)),
            billed_cell(totals),
            Cell::new(count(totals.conversations)),
            Cell::new(billed_each.as_deref().unwrap_or(NONE)),
            Cell::new(calls_each.as_deref().unwrap_or(NONE)),
        ]);
    }
    let columns = &["Treatment", "Requests", "Billed", "Conversations", "Billed each", "Tool calls each"];
    DataTable { caption: "Spend by treatment", columns, rows }
}
