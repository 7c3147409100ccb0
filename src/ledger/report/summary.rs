//! What happened in a span of time, in bounded space. Summaries merge, across time and across replicas.

use serde::Serialize;

use super::entry::{RecordedMiss, RequestRecord, ShortId};
use super::failures::FailureLine;
use super::misses::{PinLine, Place};
use super::sum_table::{SumLine, SumTable};
use super::totals::{Loss, ToolUse, Totals};
use crate::base::time::Time;
use crate::cache::miss::Reason;
use crate::ledger::row::Treatment;

/// How many lines of each table a stored summary has room for, and how many tools.
const STORED_LINES: usize = 200;
const STORED_TOOLS: usize = 5000;

/// How many times as much a summary may hold while others are still being merged into it. The slack lets a line that
/// is light in each part become heavy in the whole.
const MERGING_SLACK: usize = 4;

/// Requests, added up in each of the ways that a report shows.
///
/// The totals, treatments and reasons are exact. The other tables keep only their heaviest lines.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub totals: Totals,
    pub treatments: SumTable<Treatment, Totals>,
    pub reasons: SumTable<Reason, Loss>,
    pub models: SumTable<ShortId, RequestGroup>,
    pub tenants: SumTable<ShortId, RequestGroup>,
    pub workloads: SumTable<ShortId, RequestGroup>,
    pub prefixes: SumTable<ShortId, RequestGroup>,
    pub misses: SumTable<ShortId, Place>,
    pub failures: SumTable<ShortId, FailureLine>,
    /// By workload.
    pub pin_savings: SumTable<ShortId, PinLine>,
    /// By [`tool_key`].
    pub tools: SumTable<ShortId, ToolUse>,
}

/// The requests that share a model, a tenant, a workload or a prefix.
#[derive(Clone, Debug)]
pub struct RequestGroup {
    /// The source of one of its requests.
    pub source: Source,
    pub totals: Totals,
    /// The prefix of one of its requests.
    pub prefix: ShortId,
    /// The size of its longest prefix.
    pub prefix_tokens: u64,
    pub offer: Option<LatestOffer>,
}

/// The offer of tools that a report shows for a group. The order of the fields ranks the candidates: an offer whose
/// layout we planned wins over a holdout's, and then the later wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LatestOffer {
    pub is_planned: bool,
    pub at: Time,
    pub id: ShortId,
}

/// Who sent a request, and to which model. Requests with the same source make up a workload.
#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub upstream: String,
    pub model: String,
    pub tenant: String,
    pub agent: ShortId,
}

/// The key of one workload's use of one tool.
pub fn tool_key(workload: ShortId, name: &str) -> ShortId {
    workload.and(ShortId::of(name))
}

impl Summary {
    /// Counts one request.
    pub fn add(&mut self, request: &RequestRecord) {
        let totals = Totals::of(request);
        self.totals += totals;
        if let Some(failure) = FailureLine::of(request) {
            self.failures.add(failure.key(), failure);
        }
        if !request.reached_model() && request.model.is_empty() {
            return;
        }
        let model = ShortId::of_model(request.upstream, request.model);
        let tenant = ShortId::of(request.tenant);
        self.models.count(model, request, totals);
        self.tenants.count(tenant, request, totals);
        if !request.reached_model() {
            return;
        }
        *self.treatments.0.entry(request.treatment).or_default() += totals;
        let model_and_tenant = model.and(tenant);
        let workload = model_and_tenant.and(request.agent);
        self.workloads.count(workload, request, totals);
        if request.prefix_tokens > 0 {
            self.prefixes.count(model_and_tenant.and(request.prefix), request, totals);
        }
        for call in &request.calls {
            *self.tools.0.entry(tool_key(workload, call.tool)).or_default() += ToolUse::of(call);
        }
        if let Some(miss) = &request.miss {
            self.add_miss(workload, request, miss);
        }
    }

    /// Counts all the requests of another summary.
    pub fn merge(&mut self, other: Self) {
        self.totals += other.totals;
        self.treatments.merge(other.treatments);
        self.reasons.merge(other.reasons);
        self.models.merge(other.models);
        self.tenants.merge(other.tenants);
        self.workloads.merge(other.workloads);
        self.prefixes.merge(other.prefixes);
        self.misses.merge(other.misses);
        self.failures.merge(other.failures);
        self.pin_savings.merge(other.pin_savings);
        self.tools.merge(other.tools);
    }

    /// Keeps the lines that a stored summary has room for.
    pub fn trim_for_storing(&mut self) {
        self.trim(STORED_LINES, STORED_TOOLS);
    }

    /// Bounds the memory of a summary into which more will be merged.
    pub fn trim_for_merging(&mut self) {
        self.trim(MERGING_SLACK * STORED_LINES, MERGING_SLACK * STORED_TOOLS);
    }

    fn trim(&mut self, most_lines: usize, most_tools: usize) {
        for groups in [&mut self.models, &mut self.tenants, &mut self.workloads, &mut self.prefixes] {
            groups.trim(most_lines);
        }
        self.misses.trim(most_lines);
        self.failures.trim(most_lines);
        self.pin_savings.trim(most_lines);
        self.tools.trim(most_tools);
    }

    fn add_miss(&mut self, workload: ShortId, request: &RequestRecord, miss: &RecordedMiss) {
        *self.reasons.0.entry(miss.reason).or_default() += Loss::of(miss.tokens, miss.dollars);
        self.misses.add(Place::key(request, miss), Place::of(request, miss));
        if let Some(saving) = miss.pin_saving {
            let saving = Loss::of(saving.tokens, saving.dollars);
            self.pin_savings.add(workload, PinLine { source: Source::of(request), saving });
        }
    }
}

impl Source {
    pub(super) fn of(request: &RequestRecord) -> Self {
        Self {
            upstream: request.upstream.to_owned(),
            model: request.model.to_owned(),
            tenant: request.tenant.to_owned(),
            agent: request.agent,
        }
    }
}

impl SumTable<ShortId, RequestGroup> {
    /// Adds a request, whose own totals are `totals`, to the group with this key.
    fn count(&mut self, key: ShortId, request: &RequestRecord, totals: Totals) {
        let group = self.0.entry(key).or_insert_with(|| RequestGroup {
            source: Source::of(request),
            totals: Totals::default(),
            prefix: request.prefix,
            prefix_tokens: 0,
            offer: None,
        });
        group.totals += totals;
        group.prefix_tokens = group.prefix_tokens.max(request.prefix_tokens);
        if let Some(id) = request.offer {
            let offer = LatestOffer { is_planned: request.treatment != Treatment::Holdout, at: request.at, id };
            group.offer = group.offer.max(Some(offer));
        }
    }
}

impl SumLine for Totals {
    fn merge(&mut self, other: Self) {
        *self += other;
    }

    /// It goes by tokens rather than dollars, so that an unpriced model is not the first to be dropped.
    fn weight(&self) -> f64 {
        (self.tokens.0.prompt() + self.requests) as f64
    }
}

impl SumLine for Loss {
    fn merge(&mut self, other: Self) {
        *self += other;
    }

    /// It goes by dollars. Tokens count just enough to order the losses that have no price.
    fn weight(&self) -> f64 {
        self.dollars + self.tokens as f64 * 1e-12
    }
}

impl SumLine for ToolUse {
    fn merge(&mut self, other: Self) {
        *self += other;
    }

    fn weight(&self) -> f64 {
        self.calls as f64
    }
}

impl SumLine for RequestGroup {
    fn merge(&mut self, other: Self) {
        self.totals += other.totals;
        self.prefix_tokens = self.prefix_tokens.max(other.prefix_tokens);
        self.offer = self.offer.max(other.offer);
    }

    fn weight(&self) -> f64 {
        self.totals.weight()
    }
}
