//! What the ledger's rows add up to. These types are the JSON of `report` and `explain`.

pub mod catalog;
pub mod entry;
pub mod period;
pub mod summary;
pub mod totals;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use self::catalog::{Rule, Tool, ToolInventory};
use self::entry::{RequestRecord, ShortId};
use self::period::{Minute, Period, step_for, timestamp};
use self::summary::{Group, Place, Source, Summary, Table, tool_key};
use self::totals::{Loss, ToolUse, Totals};
use super::row::Treatment;
use crate::base::time::Time;
use crate::cache::advice::{Advice, advise};
use crate::cache::miss::Reason;

/// Lists are heaviest first.
#[derive(Debug, Serialize)]
pub struct Report {
    /// `None` where the range holds no request.
    pub period: Option<Period>,
    pub totals: Figures,
    pub treatments: BTreeMap<Treatment, Figures>,
    pub reasons: Vec<ReasonLine>,
    pub misses: Vec<MissLine>,
    pub models: Vec<ModelLine>,
    pub tenants: Vec<TenantLine>,
    pub prefixes: Vec<PrefixLine>,
    pub workloads: Vec<Workload>,
    pub catalog: CatalogLines,
    pub timeline: Timeline,
}

/// Totals, with what follows from them. In JSON, the dollars of traffic that has no price are null rather than 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures(pub Totals);

#[derive(Debug, Serialize)]
pub struct ReasonLine {
    pub reason: Reason,
    #[serde(flatten)]
    pub loss: Loss,
}

#[derive(Debug, Serialize)]
pub struct MissLine {
    #[serde(flatten)]
    pub miss: Place,
    #[serde(flatten)]
    pub advice: Advice,
}

#[derive(Debug, Serialize)]
pub struct ModelLine {
    pub upstream: String,
    pub model: String,
    pub totals: Figures,
}

#[derive(Debug, Serialize)]
pub struct TenantLine {
    pub tenant: String,
    pub totals: Figures,
}

#[derive(Debug, Serialize)]
pub struct PrefixLine {
    pub source: Source,
    pub prefix: ShortId,
    pub prefix_tokens: u64,
    pub totals: Figures,
}

#[derive(Debug, Serialize)]
pub struct Workload {
    pub source: Source,
    pub totals: Figures,
    /// As last offered in the range, most used first. Empty if none of its conversations began in the range.
    pub tools: Vec<ToolLine>,
}

#[derive(Debug, Serialize)]
pub struct Offered {
    pub name: String,
    pub tokens: u32,
    pub resident: bool,
}

#[derive(Debug, Serialize)]
pub struct ToolLine {
    #[serde(flatten)]
    pub offered: Offered,
    #[serde(flatten)]
    pub usage: ToolUse,
    pub owner: Option<String>,
    pub versions: usize,
    pub last_used: Option<Timestamp>,
}

/// All that the ledgers still hold, whatever the range.
#[derive(Debug, Serialize)]
pub struct CatalogLines {
    pub tool_count: usize,
    pub incompatible_count: usize,
    pub lint: Vec<Rule>,
    /// Those that broke their contract, and then the last used.
    pub tools: Vec<Tool>,
}

#[derive(Debug, Serialize)]
pub struct Timeline {
    pub from: Timestamp,
    pub step_seconds: u64,
    pub steps: Vec<Figures>,
    #[serde(skip)]
    pub start: Time,
}

/// One request, and what to make of its miss.
#[derive(Debug, Serialize)]
pub struct Explanation<'a> {
    #[serde(flatten)]
    pub entry: RequestRecord<'a>,
    pub advice: Option<Advice>,
}

impl Report {
    pub fn new<E>(
        range: &Range<Minute>,
        summary: Summary,
        timeline: Timeline,
        catalog: ToolInventory,
        offer: impl Fn(ShortId) -> Result<Vec<Offered>, E>,
    ) -> Result<Self, E> {
        let top = |groups: Table<ShortId, Group>| groups.ranked().into_iter().take(MOST_LINES);
        let mut workloads = Vec::new();
        for (key, group) in top(summary.workloads) {
            let offered = group.offer.map(|(_, _, id)| offer(id)).transpose()?.unwrap_or_default();
            let tools = tool_lines(key, &group.source, offered, &summary.tools, &catalog);
            workloads.push(Workload { source: group.source, totals: Figures(group.totals), tools });
        }
        let model = |(_, Group { source, totals, .. })| ModelLine {
            upstream: source.upstream,
            model: source.model,
            totals: Figures(totals),
        };
        let tenant = |(_, Group { source, totals, .. })| TenantLine { tenant: source.tenant, totals: Figures(totals) };
        let prefix = |(_, Group { source, totals, prefix, prefix_tokens, .. })| PrefixLine {
            source,
            prefix,
            prefix_tokens,
            totals: Figures(totals),
        };
        let miss = |(_, miss): (ShortId, Place)| MissLine { advice: advise(miss.reason, miss.volatile), miss };
        Ok(Self {
            period: Period::of(range),
            totals: Figures(summary.totals),
            treatments: summary.treatments.0.into_iter().map(|(key, totals)| (key, Figures(totals))).collect(),
            reasons: summary.reasons.ranked().into_iter().map(|(reason, loss)| ReasonLine { reason, loss }).collect(),
            misses: summary.misses.ranked().into_iter().take(MOST_LINES).map(miss).collect(),
            models: top(summary.models).map(model).collect(),
            tenants: top(summary.tenants).map(tenant).collect(),
            prefixes: top(summary.prefixes).map(prefix).collect(),
            workloads,
            catalog: CatalogLines::of(&catalog),
            timeline,
        })
    }
}

fn tool_lines(
    workload: ShortId,
    source: &Source,
    offered: Vec<Offered>,
    uses: &Table<ShortId, ToolUse>,
    catalog: &ToolInventory,
) -> Vec<ToolLine> {
    let line = |offered: Offered| {
        let known = catalog.tool(&source.tenant, &offered.name);
        ToolLine {
            usage: uses.0.get(&tool_key(workload, &offered.name)).copied().unwrap_or_default(),
            owner: known.and_then(|tool| tool.owner.clone()),
            versions: known.map_or(1, |tool| tool.versions.len()),
            last_used: known.and_then(Tool::last_used),
            offered,
        }
    };
    let mut lines: Vec<_> = offered.into_iter().map(line).collect();
    lines.sort_by_key(|line| Reverse((line.usage.calls, line.offered.resident, line.offered.tokens)));
    lines
}

impl CatalogLines {
    fn of(catalog: &ToolInventory) -> Self {
        let mut tools: Vec<_> = catalog.tools().collect();
        tools.sort_by_cached_key(|tool| {
            Reverse((tool.breaking().map(|version| version.first_offered), tool.last_used()))
        });
        Self {
            tool_count: tools.len(),
            incompatible_count: tools.iter().filter(|tool| tool.breaking().is_some()).count(),
            lint: catalog.rules(),
            tools: tools.into_iter().take(MOST_TOOLS).cloned().collect(),
        }
    }
}

impl Timeline {
    /// Its steps are at least `finest` seconds long.
    pub fn new(range: Range<Time>, finest: u64) -> Self {
        let step_seconds = step_for(range.end.since(range.start), finest);
        let step = step_seconds * 1000;
        let start = Time(range.start.0 - range.start.0 % step);
        let steps = vec![Figures::default(); (range.end.0 - start.0).div_ceil(step) as usize];
        Self { from: timestamp(start), step_seconds, steps, start }
    }

    pub fn add(&mut self, at: Time, totals: Totals) {
        if let Some(step) = self.steps.get_mut((at.since(self.start).as_secs() / self.step_seconds) as usize) {
            step.0 += totals;
        }
    }
}

impl<'a> Explanation<'a> {
    pub fn of(entry: RequestRecord<'a>) -> Self {
        Self { advice: entry.miss.as_ref().map(|miss| advise(miss.reason, miss.volatile)), entry }
    }
}

impl Deref for Figures {
    type Target = Totals;

    fn deref(&self) -> &Totals {
        &self.0
    }
}

impl Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = json!(self.0);
        fields["saved_dollars"] = json!(self.saved_dollars());
        fields["read_share"] = json!(self.read_share());
        fields["write_share"] = json!(self.write_share());
        if let (Value::Object(fields), true) = (&mut fields, self.is_unpriced()) {
            fields.iter_mut().filter(|(name, _)| name.ends_with("dollars")).for_each(|(_, value)| *value = Value::Null);
        }
        fields.serialize(serializer)
    }
}

const MOST_LINES: usize = 50;
const MOST_TOOLS: usize = 2000;
