//! The sections about tools: what each workload offers and uses, and what is wrong with their contracts.

use super::words::{self, compact, count, counted, name, percent, priced};
use super::{Block, Cell, Section, Tone, cell, item, items, note, table};
use crate::ledger::report::summary::Source;
use crate::ledger::report::totals::ratio;
use crate::ledger::report::{CatalogLines, Report, ToolLine, Workload};

pub fn workloads(report: &Report) -> Section {
    let folded = report.workloads.iter().take(WORKLOADS).map(|workload| {
        let rows = workload.tools.iter().map(|tool| tool_row(tool, workload.totals.conversations));
        let columns = &["Tool", "State", "Tokens", "Calls", "Conversations", "Last used"];
        let tools = table("Tools of a workload", columns, rows).or_else(|| note(NO_TOOLS))?;
        Some(Block::Folded(heading(report, workload), Box::new(tools)))
    });
    let more = note(format!("These are the {WORKLOADS} busiest. The JSON has more."));
    Section::new("Workloads", folded.chain([more.filter(|_| report.workloads.len() > WORKLOADS)]))
}

pub fn contracts(catalog: &CatalogLines) -> Section {
    let broken = catalog.tools.iter().filter_map(|tool| Some((tool, tool.breaking()?))).take(10);
    let broken = broken.map(|(tool, version)| {
        let advice = format!("Saved calls may break: {}. Give a new contract a new name.", version.breaks.join("; "));
        item(Tone::Warning, format!("`{}` changed incompatibly", tool.name), advice).case(format!(
            "version {} since {} · tenant {} · owner {}",
            version.version,
            words::time(version.first_offered),
            name(&tool.tenant),
            name(tool.owner.as_deref().unwrap_or_default()),
        ))
    });
    let lint = catalog.lint.iter().map(|rule| {
        let finding = &rule.example;
        vec![
            cell(format!("`{}` {}", finding.code, finding.fix))
                .detail(format!("as in {}, at {}", rule.example_tool, finding.place)),
            cell(&finding.severity).tone(if finding.is_error() { Tone::Bad } else { Tone::Plain }),
            cell(count(rule.tools as u64)),
        ]
    });
    let lint = table("Lint findings", &["Finding", "Severity", "Tools"], lint).map(|rules| {
        let title = format!(
            "{} broken among {}",
            counted(catalog.lint.len() as u64, "lint rule"),
            counted(catalog.tool_count as u64, "live tool")
        );
        Block::Folded(cell(title).detail("`warmfront lint FILE` lists every place"), Box::new(rules))
    });
    Section::new("Tool contracts", [items(broken), lint])
}

/// No prompt is kept, so the tool that an agent calls most is the best clue to which one it is.
pub fn agent(report: &Report, source: &Source) -> String {
    let same = |workload: &&Workload| workload.source.agent == source.agent && workload.source.tenant == source.tenant;
    let favourite = report
        .workloads
        .iter()
        .filter(same)
        .find_map(|workload| workload.tools.first().filter(|tool| tool.usage.calls > 0));
    format!(
        "Agent {}{}",
        source.agent,
        favourite.map(|tool| format!(" (calls {})", tool.offered.name)).unwrap_or_default()
    )
}

fn heading(report: &Report, workload: &Workload) -> Cell {
    let totals = &workload.totals;
    let state = |resident: bool| {
        let tools = workload.tools.iter().filter(|tool| tool.offered.resident == resident);
        let (number, tokens) =
            tools.fold((0, 0.0), |(number, tokens), tool| (number + 1, tokens + f64::from(tool.offered.tokens)));
        (number > 0)
            .then(|| format!("{} {} ({} tokens)", counted(number, "tool"), state_name(resident), compact(tokens)))
    };
    let facts = [
        Some(format!("tenant {}", name(&workload.source.tenant))),
        Some(counted(totals.requests, "request")),
        totals.read_share().map(|share| format!("{} read", percent(share))),
        Some(format!("billed {}", priced(totals, totals.dollars))),
        Some(format!("saved {}", priced(totals, totals.saved_dollars()))).filter(|_| !totals.is_unpriced()),
        state(true),
        state(false),
        (totals.left_alone > 0).then(|| "left alone".to_owned()),
    ];
    cell(format!("{} on {}", agent(report, &workload.source), name(&workload.source.model)))
        .detail(facts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
}

fn tool_row(tool: &ToolLine, conversations: u64) -> Vec<Cell> {
    let usage = &tool.usage;
    let owner = tool.owner.as_ref().map(|owner| format!("owner {owner}"));
    let versions = (tool.versions > 1).then(|| counted(tool.versions as u64, "version"));
    let faulty = (usage.faulty_calls > 0).then(|| format!("{} faulty", count(usage.faulty_calls)));
    vec![
        cell(&tool.offered.name).detail(owner.into_iter().chain(versions).collect::<Vec<_>>().join(" · ")),
        cell(state_name(tool.offered.resident)).tone(if tool.offered.resident { Tone::Good } else { Tone::Plain }),
        cell(count(tool.offered.tokens.into())),
        cell(count(usage.calls)).detail(faulty.unwrap_or_default()),
        // Conversations that began before the range can carry a share past the whole.
        Cell::share(ratio(usage.conversations as f64, conversations as f64).map(|share| share.min(1.0))),
        cell(tool.last_used.map_or("never".to_owned(), words::time)),
    ]
}

fn state_name(resident: bool) -> &'static str {
    if resident { "resident" } else { "deferred" }
}

const WORKLOADS: usize = 12;
const NO_TOOLS: &str = "No conversation that began in this range offered tools.";
