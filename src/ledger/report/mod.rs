//! What the ledger's rows add up to. These types are the JSON of `report` and `explain`.

pub mod catalog;
mod codes;
pub mod entry;
pub mod failures;
pub mod misses;
pub mod model_call;
pub mod period;
mod short_id;
pub mod sum_table;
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
use self::failures::FailureLine;
use self::misses::{Began, PinLine, Place};
use self::period::{Minute, Period, step_for, timestamp};
use self::sum_table::{SumLine, SumTable};
use self::summary::{RequestGroup, Source, Summary, tool_key};
use self::totals::{Loss, ToolUse, Totals};
use super::row::Treatment;
use crate::base::time::Time;
use crate::cache::advice::{Advice, advise};
use crate::cache::miss::Reason;
use crate::planner::placement::PlacementReason;

/// How many lines each of a report's lists may have, and how many tools its catalog.
const MOST_LINES: usize = 50;
const MOST_TOOLS: usize = 2000;

/// What the requests in a range of time cost and saved, and why the cache missed. Its lists are heaviest first.
#[derive(Debug, Serialize)]
pub struct Report {
    /// `None` where the range holds no request.
    pub period: Option<Period>,
    pub totals: Figures,
    pub treatments: BTreeMap<Treatment, Figures>,
    pub reasons: Vec<ReasonLine>,
    pub misses: Vec<MissLine>,
    pub failures: Vec<FailureLine>,
    /// What `pin_system` would have saved each workload.
    pub pin_system: Vec<PinLine>,
    pub models: Vec<ModelLine>,
    pub tenants: Vec<TenantLine>,
    pub prefixes: Vec<PrefixLine>,
    pub workloads: Vec<Workload>,
    pub catalog: CatalogLines,
    pub timeline: Timeline,
}

impl Report {
    /// `find_offer` looks up the tools of an offer, of which a summary holds only the id.
    pub fn new<E>(
        range: &Range<Minute>,
        summary: Summary,
        timeline: Timeline,
        inventory: ToolInventory,
        find_offer: impl Fn(ShortId) -> Result<Vec<Offered>, E>,
    ) -> Result<Self, E> {
        let mut workloads = Vec::new();
        for (key, group) in summary.workloads.heaviest(MOST_LINES) {
            let offered = match group.offer {
                Some(offer) => find_offer(offer.id)?,
                None => Vec::new(),
            };
            let tools = tool_lines(key, &group.source, offered, &summary.tools, &inventory);
            workloads.push(Workload { source: group.source, totals: Figures(group.totals), tools });
        }
        let reasons = summary.reasons.heaviest(Reason::ALL.len());
        Ok(Self {
            period: Period::of(range),
            totals: Figures(summary.totals),
            treatments: summary.treatments.0.into_iter().map(|(key, totals)| (key, Figures(totals))).collect(),
            reasons: reasons.into_iter().map(|(reason, loss)| ReasonLine { reason, loss }).collect(),
            misses: top_lines(summary.misses, MissLine::of),
            failures: top_lines(summary.failures, |line| line),
            pin_system: top_lines(summary.pin_savings, |line| line),
            models: top_lines(summary.models, ModelLine::of),
            tenants: top_lines(summary.tenants, TenantLine::of),
            prefixes: top_lines(summary.prefixes, PrefixLine::of),
            workloads,
            catalog: CatalogLines::of(&inventory),
            timeline,
        })
    }
}

fn top_lines<V: SumLine, L>(table: SumTable<ShortId, V>, to_line: fn(V) -> L) -> Vec<L> {
    table.heaviest(MOST_LINES).into_iter().map(|(_, sums)| to_line(sums)).collect()
}

/// Totals as JSON shows them: with the saving and the shares added, and with null rather than 0 for the dollars of
/// traffic that has no price.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures(pub Totals);

impl Deref for Figures {
    type Target = Totals;

    fn deref(&self) -> &Totals {
        &self.0
    }
}

impl Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = json!(self.0);
        object["saved_dollars"] = json!(self.saved_dollars());
        object["read_share"] = json!(self.read_share());
        object["write_share"] = json!(self.write_share());
        if self.is_unpriced()
            && let Value::Object(fields) = &mut object
        {
            for (name, value) in fields {
                if name.ends_with("dollars") {
                    *value = Value::Null;
                }
            }
        }
        object.serialize(serializer)
    }
}

/// All the misses that had one reason.
#[derive(Debug, Serialize)]
pub struct ReasonLine {
    pub reason: Reason,
    #[serde(flatten)]
    pub loss: Loss,
}

/// The misses at one place in one workload's prompts, and what to do about them.
#[derive(Debug, Serialize)]
pub struct MissLine {
    #[serde(flatten)]
    pub miss: Place,
    #[serde(flatten)]
    pub advice: Advice,
}

impl MissLine {
    fn of(miss: Place) -> Self {
        Self { advice: advise(miss.reason, miss.pattern, miss.volatile), miss }
    }
}

/// The requests to one model at one upstream.
#[derive(Debug, Serialize)]
pub struct ModelLine {
    pub upstream: String,
    pub model: String,
    pub totals: Figures,
}

impl ModelLine {
    fn of(group: RequestGroup) -> Self {
        Self { upstream: group.source.upstream, model: group.source.model, totals: Figures(group.totals) }
    }
}

/// The requests of one tenant.
#[derive(Debug, Serialize)]
pub struct TenantLine {
    pub tenant: String,
    pub totals: Figures,
}

impl TenantLine {
    fn of(group: RequestGroup) -> Self {
        Self { tenant: group.source.tenant, totals: Figures(group.totals) }
    }
}

/// One tenant's requests to one model that were sent with the same tools and system prompt.
#[derive(Debug, Serialize)]
pub struct PrefixLine {
    pub source: Source,
    pub prefix: ShortId,
    pub prefix_tokens: u64,
    pub totals: Figures,
}

impl PrefixLine {
    fn of(group: RequestGroup) -> Self {
        let RequestGroup { source, prefix, prefix_tokens, totals, .. } = group;
        Self { source, prefix, prefix_tokens, totals: Figures(totals) }
    }
}

/// The requests of one agent of one tenant to one model, and the tools that they offered.
#[derive(Debug, Serialize)]
pub struct Workload {
    pub source: Source,
    pub totals: Figures,
    /// As last offered in the range, most used first. Empty if none of its conversations began in the range.
    pub tools: Vec<ToolLine>,
}

/// What the ledger keeps of one tool of an offer.
#[derive(Debug, Serialize)]
pub struct Offered {
    pub name: String,
    pub tokens: u32,
    pub resident: bool,
    pub reason: PlacementReason,
}

/// One of a workload's tools, how the workload used it, and what the catalog knows of it.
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

fn tool_lines(
    workload: ShortId,
    source: &Source,
    offered_tools: Vec<Offered>,
    uses: &SumTable<ShortId, ToolUse>,
    inventory: &ToolInventory,
) -> Vec<ToolLine> {
    let mut lines = Vec::with_capacity(offered_tools.len());
    for offered in offered_tools {
        let known = inventory.tool(&source.tenant, &offered.name);
        lines.push(ToolLine {
            usage: uses.0.get(&tool_key(workload, &offered.name)).copied().unwrap_or_default(),
            owner: known.and_then(|tool| tool.owner.clone()),
            versions: known.map_or(1, |tool| tool.versions.len()),
            last_used: known.and_then(Tool::last_used),
            offered,
        });
    }
    lines.sort_by_key(|line| Reverse((line.usage.calls, line.offered.resident, line.offered.tokens)));
    lines
}

/// The tools that the ledgers still hold, whatever the report's range.
#[derive(Debug, Serialize)]
pub struct CatalogLines {
    pub tool_count: usize,
    /// How many tools have a version that breaks calls which fitted the version before it.
    pub incompatible_count: usize,
    pub lint: Vec<Rule>,
    /// The incompatible ones come first, and then the most recently used.
    pub tools: Vec<Tool>,
}

impl CatalogLines {
    fn of(inventory: &ToolInventory) -> Self {
        let mut tools: Vec<_> = inventory.tools().collect();
        tools.sort_by_cached_key(|tool| {
            let broken_at = tool.breaking().map(|version| version.first_offered);
            Reverse((broken_at, tool.last_used()))
        });
        Self {
            tool_count: tools.len(),
            incompatible_count: tools.iter().filter(|tool| tool.breaking().is_some()).count(),
            lint: inventory.rules(),
            tools: tools.into_iter().take(MOST_TOOLS).cloned().collect(),
        }
    }
}

/// Totals for each of a series of equal steps of time, from which the charts are drawn.
#[derive(Debug, Serialize)]
pub struct Timeline {
    pub from: Timestamp,
    pub step_seconds: u64,
    pub steps: Vec<Figures>,
    /// The same instant as `from`.
    #[serde(skip)]
    pub start: Time,
}

impl Timeline {
    /// An empty timeline that covers `range`, in steps of at least `finest_seconds`.
    pub fn new(range: Range<Time>, finest_seconds: u64) -> Self {
        let step_seconds = step_for(range.end.since(range.start), finest_seconds);
        let step_millis = step_seconds * 1000;
        let start = Time(range.start.0 - range.start.0 % step_millis);
        let step_count = (range.end.0 - start.0).div_ceil(step_millis) as usize;
        Self { from: timestamp(start), step_seconds, steps: vec![Figures::default(); step_count], start }
    }

    /// Adds `totals` to the step in which `at` lies.
    pub fn add(&mut self, at: Time, totals: Totals) {
        let index = at.since(self.start).as_secs() / self.step_seconds;
        if let Some(step) = self.steps.get_mut(index as usize) {
            step.0 += totals;
        }
    }
}

/// One request, and what to do about its miss if it had one.
#[derive(Debug, Serialize)]
pub struct Explanation<'a> {
    #[serde(flatten)]
    pub entry: RequestRecord<'a>,
    /// The names of all the tools that were loaded, with or without the model's asking.
    pub loaded: Vec<&'a str>,
    pub advice: Option<Advice>,
    /// When the workload first missed at the same place and for the same reason, as far back as the ledger goes.
    pub misses_began: Began,
}

impl<'a> Explanation<'a> {
    /// Adds the advice to a request.
    pub fn of(request: RequestRecord<'a>, misses_began: Began) -> Self {
        let advice = request.miss.as_ref().map(|miss| advise(miss.reason, miss.pattern, miss.volatile));
        let asked_for = request.model_calls.iter().flat_map(|call| &call.loaded);
        let loaded = request.preloaded.iter().chain(asked_for).copied().collect();
        Self { entry: request, loaded, advice, misses_began }
    }
}
