//! A report's lists of where the money went. Each sums to the bill: a last line holds what the list has no room for.

use std::hash::Hash;

use serde::Serialize;

use super::Figures;
use super::entry::ShortId;
use super::source::{OTHER, Source};
use super::sum_table::SumTable;
use super::summary::PrefixSums;
use super::totals::Totals;
use super::workloads::{WorkloadSums, WorkloadTable};

/// How many models, tenants or workloads a report lists, and how many prefixes.
const MOST_LINES: usize = 1000;
const MOST_PREFIXES: usize = 50;

/// The requests to one model at one upstream.
#[derive(Debug, Serialize)]
pub struct ModelLine {
    pub upstream: String,
    pub model: String,
    pub totals: Figures,
}

/// The requests of one tenant.
#[derive(Debug, Serialize)]
pub struct TenantLine {
    pub tenant: String,
    pub totals: Figures,
}

/// One tenant's requests to one model that were sent with the same tools and system prompt.
#[derive(Debug, Serialize)]
pub struct PrefixLine {
    pub source: Source,
    pub prefix: ShortId,
    pub prefix_tokens: u64,
    pub totals: Figures,
}

pub(super) fn models(workloads: &WorkloadTable) -> Vec<ModelLine> {
    let to_line = |((upstream, model), totals): ((&str, &str), Totals)| ModelLine {
        upstream: upstream.to_owned(),
        model: model.to_owned(),
        totals: Figures(totals),
    };
    grouped(workloads, |source| (&*source.upstream, &*source.model), (OTHER, OTHER)).into_iter().map(to_line).collect()
}

pub(super) fn tenants(workloads: &WorkloadTable) -> Vec<TenantLine> {
    let to_line = |(tenant, totals): (&str, Totals)| TenantLine { tenant: tenant.to_owned(), totals: Figures(totals) };
    grouped(workloads, |source| &*source.tenant, OTHER).into_iter().map(to_line).collect()
}

/// The workloads of which a model took any request on. Those with a named agent are the last to lose their lines.
pub(super) fn workloads(table: WorkloadTable) -> Vec<WorkloadSums> {
    let mut lines: Vec<_> = table.heaviest(usize::MAX).into_iter().map(|(_, line)| line).collect();
    lines.retain(|line| line.totals.reached_model() > 0);
    let is_named = |source: &Source| !source.agent_name.is_empty() && !source.is_other_agent();
    let mut room_for_named = lines.iter().filter(|line| is_named(&line.source)).count().min(MOST_LINES);
    let mut room_for_unnamed = MOST_LINES - room_for_named;

    let mut listed = Vec::new();
    let mut rest = Totals::default();
    for line in lines {
        let room = if is_named(&line.source) { &mut room_for_named } else { &mut room_for_unnamed };
        if *room > 0 && line.source.key() != Source::other().key() {
            *room -= 1;
            listed.push(line);
        } else {
            rest += line.totals;
        }
    }
    if rest.requests > 0 {
        listed.push(WorkloadSums::new(Source::other(), rest));
    }
    listed
}

/// The busiest prefixes. The last line holds the rest of `billed`, which includes the requests that have no prefix.
pub(super) fn prefixes(table: SumTable<ShortId, PrefixSums>, billed: Totals) -> Vec<PrefixLine> {
    let mut lines = Vec::new();
    let mut rest = billed;
    for (_, PrefixSums { source, totals, prefix, prefix_tokens }) in table.heaviest(MOST_PREFIXES) {
        rest = rest.without(totals);
        lines.push(PrefixLine { source, prefix, prefix_tokens, totals: Figures(totals) });
    }
    if rest.requests > 0 {
        let totals = Figures(rest);
        lines.push(PrefixLine { source: Source::other(), prefix: ShortId::default(), prefix_tokens: 0, totals });
    }
    lines
}

/// Adds up the workloads that have the same name. What has no room comes last, under the name `other`.
fn grouped<'a, Name: Copy + Hash + Ord>(
    workloads: &'a WorkloadTable,
    name_of: impl Fn(&'a Source) -> Name,
    other: Name,
) -> Vec<(Name, Totals)> {
    let mut table = SumTable::default();
    for line in workloads.0.values() {
        // Requests that no upstream vouched for have no names, and cost nothing.
        if !line.source.model.is_empty() || line.totals.reached_model() > 0 {
            table.add(name_of(&line.source), line.totals);
        }
    }
    let mut rest: Totals = table.0.remove(&other).unwrap_or_default();
    for totals in table.trim(MOST_LINES) {
        rest += totals;
    }
    let mut lines = table.heaviest(MOST_LINES);
    if rest.requests > 0 {
        lines.push((other, rest));
    }
    lines
}
