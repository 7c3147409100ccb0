//! What a report says about where the money went: by model, tenant, treatment and prefix.

use super::findings::{costs_more, per_conversation};
use super::layout::{Cell, DataTable, Section, Tone};
use super::tools::agent_name;
use super::words::{NONE, compact, count, name, percent, priced};
use crate::ledger::report::Report;
use crate::ledger::report::totals::{Totals, ratio};
use crate::ledger::row::Treatment;

const MAX_ROWS: usize = 10;
/// In dollars. A smaller saving is written as zero.
const SMALLEST_SAVING: f64 = 0.000_001;

pub fn section(report: &Report) -> Section {
    let mut section = Section::titled("Spend");
    section.add_table(by_model(report));
    if report.tenants.len() > 1 {
        section.add_table(by_tenant(report));
    }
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
    for line in report.prefixes.iter().take(MAX_ROWS) {
        let totals = &line.totals;
        let label = format!("`{}` {}", line.prefix, name(&line.source.model));
        rows.push(vec![
            Cell::new(label).with_detail(agent_name(report, &line.source)),
            Cell::new(compact(line.prefix_tokens as f64)),
            Cell::new(count(totals.conversations)),
            Cell::new(count(totals.requests)),
            Cell::share(totals.read_share()),
            Cell::new(priced(totals, totals.dollars)),
        ]);
    }
    let columns = &["Tools and system prompt", "Tokens", "Conversations", "Requests", "Cache read", "Billed"];
    let mut section = Section::titled("Busiest prefixes");
    section.add_table(DataTable { caption: "Busiest prefixes", columns, rows });
    section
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
    let mut rows = Vec::new();
    for line in report.models.iter().take(MAX_ROWS) {
        rows.push(spend_row(Cell::new(name(&line.model)).with_detail(&line.upstream), &line.totals));
    }
    let columns = &["Model", "Requests", "Cache read", "Billed", "Direct", "Saved"];
    DataTable { caption: "Spend by model", columns, rows }
}

fn by_tenant(report: &Report) -> DataTable {
    let mut rows = Vec::new();
    for line in report.tenants.iter().take(MAX_ROWS) {
        rows.push(spend_row(Cell::new(name(&line.tenant)), &line.totals));
    }
    let columns = &["Tenant", "Requests", "Cache read", "Billed", "Direct", "Saved"];
    DataTable { caption: "Spend by tenant", columns, rows }
}

fn spend_row(label: Cell, totals: &Totals) -> Vec<Cell> {
    vec![
        label,
        Cell::new(count(totals.requests)),
        Cell::share(totals.read_share()),
        Cell::new(priced(totals, totals.dollars)),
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
            Cell::new(priced(totals, totals.dollars)),
            Cell::new(count(totals.conversations)),
            Cell::new(billed_each.as_deref().unwrap_or(NONE)),
            Cell::new(calls_each.as_deref().unwrap_or(NONE)),
        ]);
    }
    let columns = &["Treatment", "Requests", "Billed", "Conversations", "Billed each", "Tool calls each"];
    DataTable { caption: "Spend by treatment", columns, rows }
}
