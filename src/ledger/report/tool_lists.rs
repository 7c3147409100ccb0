//! Lists each workload's tools: all that its conversations offered, and how it used them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, hash_map};

use foldhash::HashMap;

use super::catalog::ToolInventory;
use super::entry::ShortId;
use super::sum_table::SumTable;
use super::summary::tool_key;
use super::totals::ToolUse;
use super::workloads::WorkloadSums;
use super::{Figures, Offered, ToolLine, Workload};

/// Once a report has listed so many tools, or looked up so many offers, its remaining workloads get no list.
const MOST_TOOL_LINES: usize = 100_000;
const MOST_LOOKUPS: usize = 2000;

/// Gives each workload its tools. `find_offer` looks up the tools of an offer, of which a summary holds only the id.
pub(super) fn with_tools<E>(
    lines: Vec<WorkloadSums>,
    uses: &SumTable<ShortId, ToolUse>,
    inventory: &ToolInventory,
    find_offer: impl Fn(ShortId) -> Result<Vec<Offered>, E>,
) -> Result<Vec<Workload>, E> {
    let mut offers = HashMap::default();
    let mut tool_count = 0;
    let mut workloads = Vec::new();
    for line in lines {
        let has_room = tool_count < MOST_TOOL_LINES && offers.len() < MOST_LOOKUPS;
        let mut tools = Vec::new();
        if has_room {
            for offer in &line.offers {
                if let hash_map::Entry::Vacant(unknown) = offers.entry(offer.id) {
                    unknown.insert(find_offer(offer.id)?);
                }
            }
            tools = tool_lines(&line, &offers, uses, inventory);
            tool_count += tools.len();
        }
        let tools_omitted = !has_room || line.source.is_other_agent();
        workloads.push(Workload { source: line.source, totals: Figures(line.totals), tools, tools_omitted });
    }
    Ok(workloads)
}

fn tool_lines(
    workload: &WorkloadSums,
    offers: &HashMap<ShortId, Vec<Offered>>,
    uses: &SumTable<ShortId, ToolUse>,
    inventory: &ToolInventory,
) -> Vec<ToolLine> {
    // A tool that is in several offers is shown as the highest ranked of them had it.
    let mut by_name = BTreeMap::<&str, &Offered>::new();
    for offered in workload.offers.iter().flat_map(|offer| &offers[&offer.id]) {
        by_name.entry(&offered.name).or_insert(offered);
    }
    let key = workload.source.key();
    let mut lines = Vec::with_capacity(by_name.len());
    for (name, offered) in by_name {
        let known = inventory.tool(&workload.source.tenant, name);
        lines.push(ToolLine {
            offered: offered.clone(),
            usage: uses.0.get(&tool_key(key, name)).copied().unwrap_or_default(),
            owner: known.and_then(|tool| tool.owner.clone()),
            versions: known.map_or(1, |tool| tool.versions.len()),
        });
    }
    lines.sort_by_key(|line| Reverse((line.usage.calls, line.offered.resident, line.offered.tokens)));
    lines
}
