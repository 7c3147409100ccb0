//! A report's sections, most urgent first.

use super::findings::{costs_more, findings};
use super::words::{self, compact, count, counted, dollars, name, percent, priced};
use super::{Block, Cell, Item, Section, Tone, capacity, cell, chart, item, items, note, table, tools};
use crate::cache::advice::advise;
use crate::ledger::capacity::CapacityPlan;
use crate::ledger::report::totals::{Loss, Totals, ratio};
use crate::ledger::report::{MissLine, Report};

pub fn sections(report: &Report, plan: Option<&CapacityPlan>, troubles: &[&str]) -> Vec<Section> {
    let mut found: Vec<_> = troubles.iter().map(|trouble| item(Tone::Bad, *trouble, "")).collect();
    if report.period.is_none() {
        found.push(item(Tone::Plain, "No requests in this range", NO_REQUESTS));
        return vec![Section::new("", [items(found)])];
    }
    found.extend(plan.into_iter().flat_map(capacity::findings).chain(findings(report)));
    found.sort_by_key(|item| item.tone);
    let tiles = tiles(report).into_iter().chain(plan.map(capacity::tile)).collect();
    let sections = [
        Some(Section::new("", [Some(Block::Tiles(tiles)), Some(Block::Charts(chart::charts(&report.timeline)))])),
        Some(Section::new("Findings", [items(found)])),
        Some(misses(report)),
        plan.map(capacity::section),
        Some(spend(report)),
        Some(prefixes(report)),
        Some(tools::workloads(report)),
        Some(tools::contracts(&report.catalog)),
    ];
    sections.into_iter().flatten().filter(|section| !section.blocks.is_empty()).collect()
}

fn tiles(report: &Report) -> [(&'static str, Cell); 3] {
    let totals = &report.totals;
    let read = totals.read_share();
    let health = match read {
        Some(0.7..) => Tone::Good,
        Some(..0.4) => Tone::Warning,
        _ => Tone::Plain,
    };
    let tokens = compact(totals.tokens.0.prompt() as f64);
    let read = Cell::share(read)
        .tone(health)
        .detail(format!("of {tokens} prompt tokens, in {}", counted(totals.requests, "request")));

    let against =
        format!("{} billed, against an estimated {} direct", dollars(totals.dollars), dollars(totals.direct_dollars));
    let saved =
        saving(totals).detail(if totals.is_unpriced() { "no model in use has a price".to_owned() } else { against });

    let mut waste = Loss::default();
    report.reasons.iter().filter(|line| advise(line.reason, false).avoidable).for_each(|line| waste += line.loss);
    let share = ratio(waste.dollars, totals.dollars);
    let of_bill = share.map(|share| format!(", {} of the bill", percent(share))).unwrap_or_default();
    let wasted = cell(if waste.requests == 0 { dollars(0.0) } else { words::loss(&waste) })
        .detail(format!("{}{of_bill}", counted(waste.requests, "miss")))
        .tone(if share > Some(0.1) { Tone::Warning } else { Tone::Plain });
    [("Cache reads", read), ("Net savings", saved), ("Avoidable misses", wasted)]
}

fn misses(report: &Report) -> Section {
    let all_tokens: u64 = report.reasons.iter().map(|line| line.loss.tokens).sum();
    let reasons = report.reasons.iter().map(|line| {
        vec![
            cell(advise(line.reason, false).cause),
            cell(count(line.loss.requests)),
            cell(compact(line.loss.tokens as f64)),
            Cell::share(ratio(line.loss.tokens as f64, all_tokens as f64)),
            cell(words::loss(&line.loss)),
        ]
    });
    let mut causes: Vec<Vec<&MissLine>> = Vec::new();
    for line in report.misses.iter().filter(|line| line.advice.avoidable) {
        match causes.iter_mut().find(|lines| lines[0].advice.cause == line.advice.cause) {
            Some(lines) => lines.push(line),
            None => causes.push(vec![line]),
        }
    }
    let sum = |lines: &[&MissLine]| lines.iter().map(|line| line.miss.loss.dollars).sum::<f64>();
    causes.sort_by(|left, right| sum(right).total_cmp(&sum(left)));
    let dearest = causes.iter().take(5).map(|lines| cause(report, lines));
    let columns = &["Reason", "Misses", "Tokens", "Share", "Extra cost"];
    Section::new("Dearest misses", [items(dearest), table("Misses by reason", columns, reasons)])
}

/// Misses that have one fix, dearest first.
fn cause(report: &Report, lines: &[&MissLine]) -> Item {
    let case = |MissLine { miss, .. }: &&MissLine| {
        let place = if miss.place.is_empty() { String::new() } else { format!(" at `{}`", miss.place) };
        let (price, misses) = (words::loss(&miss.loss), counted(miss.loss.requests, "miss"));
        let (agent, model) = (tools::agent(report, &miss.source), name(&miss.source.model));
        (
            format!("{price} in {misses}{place} · {agent} on {model} · tenant {}", name(&miss.source.tenant)),
            Some(miss.example.clone()),
        )
    };
    let advice = lines[0].advice;
    Item { cases: lines.iter().take(3).map(case).collect(), ..item(Tone::Warning, advice.cause, advice.fix) }
}

fn spend(report: &Report) -> Section {
    let models = report.models.iter().take(ROWS);
    let models = models.map(|line| money(cell(name(&line.model)).detail(&line.upstream), &line.totals));
    let tenants = report.tenants.iter().take(ROWS).map(|line| money(cell(name(&line.tenant)), &line.totals));
    let treatments = report.treatments.iter().map(|(treatment, totals)| {
        let (title, meaning) = words::treatment(*treatment);
        let each = |amount: f64| ratio(amount, totals.conversations as f64);
        vec![
            cell(title).detail(meaning),
            cell(count(totals.requests)),
            cell(priced(totals, totals.dollars)),
            cell(count(totals.conversations)),
            cell(each(totals.dollars).map_or(words::NONE.into(), |each| priced(totals, each))),
            cell(each(totals.tool_calls as f64).map_or(words::NONE.into(), |each| format!("{each:.1}"))),
        ]
    });
    let by_treatment = &["Treatment", "Requests", "Billed", "Conversations", "Billed each", "Tool calls each"];
    let blocks = [
        table("Spend by model", &["Model", "Requests", "Cache read", "Billed", "Direct", "Saved"], models),
        table("Spend by tenant", &["Tenant", "Requests", "Cache read", "Billed", "Direct", "Saved"], tenants)
            .filter(|_| report.tenants.len() > 1),
        table("Spend by treatment", by_treatment, treatments),
        note(ESTIMATES).filter(|_| !report.models.is_empty()),
    ];
    Section::new("Spend", blocks)
}

fn money(label: Cell, totals: &Totals) -> Vec<Cell> {
    vec![
        label,
        cell(count(totals.requests)),
        Cell::share(totals.read_share()),
        cell(priced(totals, totals.dollars)),
        cell(priced(totals, totals.direct_dollars)),
        saving(totals),
    ]
}

fn saving(totals: &Totals) -> Cell {
    let saved = totals.saved_dollars();
    let tone = match saved {
        _ if costs_more(totals) => Tone::Bad,
        0.000_001.. => Tone::Good,
        _ => Tone::Plain,
    };
    cell(priced(totals, saved)).tone(tone).detail(ratio(saved, totals.direct_dollars).map(percent).unwrap_or_default())
}

fn prefixes(report: &Report) -> Section {
    let rows = report.prefixes.iter().take(ROWS).map(|line| {
        let totals = &line.totals;
        vec![
            cell(format!("`{}` {}", line.prefix, name(&line.source.model))).detail(tools::agent(report, &line.source)),
            cell(compact(line.prefix_tokens as f64)),
            cell(count(totals.conversations)),
            cell(count(totals.requests)),
            Cell::share(totals.read_share()),
            cell(priced(totals, totals.dollars)),
        ]
    });
    let columns = &["Tools and system prompt", "Tokens", "Conversations", "Requests", "Cache read", "Billed"];
    Section::new("Busiest prefixes", [table("Busiest prefixes", columns, rows)])
}

const ROWS: usize = 10;
const ESTIMATES: &str = "Direct is an estimate for the same client without warmfront, its own caching included. Savings \
                         are net of cache writes, hidden calls and keep-warm.";
const NO_REQUESTS: &str = "Point an SDK's base URL at the proxy, with the lines that it printed when it started, or choose \
                           a longer range.";
