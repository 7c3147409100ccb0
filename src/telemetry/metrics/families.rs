//! The metrics that are labelled by upstream, model and tenant, and what each request adds to them.

use crate::cache::miss::Reason;
use crate::ledger::report::entry::{RESOURCES, RequestRecord};
use crate::ledger::report::totals::Totals;
use crate::ledger::row::{Decision, Outcome, Row, Treatment};
use crate::model::tokens::TokenKind;

pub struct Definition {
    pub name: &'static str,
    pub shape: Shape,
    pub label: Option<Label>,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Counter,
    Gauge,
    /// With these buckets. It has no tenant label, as it is a dozen series already.
    Histogram(&'static [f64]),
}

/// A label with a closed set of values.
#[derive(Clone, Copy)]
pub struct Label {
    pub name: &'static str,
    pub values: fn() -> Vec<&'static str>,
}

macro_rules! families {
    ($($variant:ident = $shape:expr, $name:literal, $label:expr, $help:literal;)+) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Family { $($variant,)+ }

        pub const FAMILIES: &[(Family, Definition)] =
            &[$((Family::$variant, Definition { name: $name, shape: $shape, label: $label, help: $help }),)+];
    };
}

use Shape::{Counter, Gauge, Histogram};

families! {
    Requests = Counter, "requests_total", OUTCOME, "Requests, by how they ended.";
    Tokens = Counter, "tokens_total", KIND, "Tokens billed, hidden calls included. The kinds are disjoint.";
    Cost = Counter, "cost_dollars_total", None, "What the provider bills, hidden calls and keep-warm included.";
    DirectCost = Counter, "direct_cost_dollars_total", None, "The estimate for the same client sent direct.";
    Usage = Counter, "usage_reports_total", USAGE, "Requests that a model took on, by how much usage it reported.";
    Unpriced = Counter, "unpriced_requests_total", None, "Requests whose model has no price. They add no dollars.";
    PrefixHits = Counter, "prefix_hits_total", None, "Requests that read anything from the cache.";
    PrefixWrites = Counter, "prefix_writes_total", None, "Requests that wrote anything to the cache.";
    Misses = Counter, "misses_total", REASON, "Full and partial cache misses.";
    MissTokens = Counter, "miss_tokens_total", REASON, "Tokens that might have been read from the cache.";
    MissCost = Counter, "miss_dollars_total", REASON, "What missed tokens cost above the price of reading them.";
    VolatileMisses = Counter, "volatile_misses_total", None, "Misses at a block that changes on every request.";
    ColdWaits = Counter, "cold_waits_total", None, "Requests that waited for another to write their prefix.";
    ColdWaitTime = Counter, "cold_wait_seconds_total", None, "Time spent waiting for a prefix to be written.";
    Treated = Counter, "treated_requests_total", TREATMENT, "Requests that a model took on, by what we did to them.";
    Conversations = Counter, "conversations_total", TREATMENT, "Conversations begun.";
    TreatedCost = Counter, "treated_cost_dollars_total", TREATMENT, "What the provider bills, by what we did.";
    TreatedCalls = Counter, "treated_tool_calls_total", TREATMENT, "Tool calls proposed, by what we did.";
    ObservedCost = Counter, "observed_cost_dollars_total", None, "The cost of requests that were only observed.";
    OptimizedCost = Counter, "observed_optimized_cost_dollars_total", None, "The estimate for those under optimize.";
    Tools = Counter, "tools_total", STATE, "Tools sent resident, deferred, and loaded, summed over requests.";
    HiddenCalls = Counter, "hidden_calls_total", None, "Model calls beyond a request's first.";
    ToolCalls = Counter, "tool_calls_total", DECISION, "Tool calls that the model proposed, by what became of them.";
    Recovered = Counter, "recovered_requests_total", None, "Requests that dropped reasoning because state was lost.";
    LimitUse = Counter, "rate_limit_used_total", RESOURCE, "Use of each rate limit, as the provider counts it.";
    Limit = Gauge, "rate_limit", RESOURCE, "The limit for one minute, from the last reply that named it.";
    Remaining = Gauge, "rate_limit_remaining", RESOURCE, "What was left of the limit at the last reply that named it.";
    FirstToken = Histogram(FIRST_TOKEN), "first_token_seconds", CACHE, "Time to first token. A hit read most of its prompt.";
    Duration = Histogram(DURATION), "request_duration_seconds", None, "Time from a request's start to its reply's end.";
    Overhead = Histogram(OVERHEAD), "overhead_seconds", None, "Time in warmfront before the call upstream.";
}

/// Hands `sample` each amount that the request adds, sets or observes, with the value of its family's label.
pub fn measure(row: &Row, mut sample: impl FnMut(Family, &'static str, f64)) {
    let entry = RequestRecord::from(row);
    let totals = Totals::of(&entry);
    let usage = entry.usage();
    let mut add = |family, code, amount: f64| {
        if amount > 0.0 {
            sample(family, code, amount);
        }
    };

    add(Family::Requests, row.outcome.code(), 1.0);
    add(Family::Cost, "", totals.dollars);
    add(Family::DirectCost, "", totals.direct_dollars);
    add(Family::ObservedCost, "", totals.observed_dollars);
    add(Family::OptimizedCost, "", totals.observed_optimized_dollars);
    add(Family::Unpriced, "", totals.unpriced as f64);
    add(Family::PrefixHits, "", totals.hits as f64);
    add(Family::PrefixWrites, "", usage.written().min(1) as f64);
    add(Family::HiddenCalls, "", totals.hidden_calls as f64);
    add(Family::Recovered, "", totals.recovered as f64);
    add(Family::ColdWaits, "", entry.cold_wait_micros.min(1) as f64);
    add(Family::ColdWaitTime, "", row.cold_wait.as_secs_f64());
    for kind in TokenKind::ALL {
        add(Family::Tokens, kind.name(), usage[kind] as f64);
    }
    for (resource, used) in RESOURCES.into_iter().zip(entry.limited_use()) {
        add(Family::LimitUse, resource, used as f64);
    }
    for call in &row.calls {
        add(Family::ToolCalls, call.decision.code(), 1.0);
    }
    if let Some(miss) = &row.miss {
        add(Family::Misses, miss.reason.code(), 1.0);
        add(Family::MissTokens, miss.reason.code(), miss.tokens as f64);
        add(Family::MissCost, miss.reason.code(), totals.miss_dollars);
        add(Family::VolatileMisses, "", f64::from(miss.volatile));
    }
    if entry.reached_model() {
        let treatment = row.treatment.code();
        add(Family::Treated, treatment, 1.0);
        add(Family::Conversations, treatment, totals.conversations as f64);
        add(Family::TreatedCost, treatment, totals.dollars);
        add(Family::TreatedCalls, treatment, totals.tool_calls as f64);
        add(Family::Usage, USAGES[row.tokens.map_or(0, |_| 1 + usize::from(row.cache_reported))], 1.0);
        for (state, count) in STATES.into_iter().zip([row.tools_resident, row.tools_deferred, row.tools_loaded]) {
            add(Family::Tools, state, count.into());
        }
        sample(Family::Duration, "", row.duration.as_secs_f64());
        sample(Family::Overhead, "", row.overhead.as_secs_f64());
        if let Some(wait) = row.first_token {
            sample(Family::FirstToken, if entry.is_warm() { "hit" } else { "miss" }, wait.as_secs_f64());
        }
    }
    let limits = [row.limits.requests, row.limits.input_tokens, row.limits.output_tokens, row.limits.tokens];
    for (resource, limit) in RESOURCES.into_iter().zip(limits) {
        if let Some(limit) = limit {
            sample(Family::Limit, resource, limit.per_minute as f64);
            sample(Family::Remaining, resource, limit.remaining as f64);
        }
    }
}

const fn label(name: &'static str, values: fn() -> Vec<&'static str>) -> Option<Label> {
    Some(Label { name, values })
}

const OUTCOME: Option<Label> = label("outcome", || Outcome::ALL.iter().map(|each| each.code()).collect());
const REASON: Option<Label> = label("reason", || Reason::ALL.iter().map(|each| each.code()).collect());
const TREATMENT: Option<Label> = label("treatment", || Treatment::ALL.iter().map(|each| each.code()).collect());
const DECISION: Option<Label> = label("decision", || Decision::ALL.iter().map(|each| each.code()).collect());
const KIND: Option<Label> = label("kind", || TokenKind::ALL.map(TokenKind::name).into());
const RESOURCE: Option<Label> = label("resource", || RESOURCES.into());
const STATE: Option<Label> = label("state", || STATES.into());
const USAGE: Option<Label> = label("usage", || USAGES.into());
const CACHE: Option<Label> = label("cache", || vec!["hit", "miss"]);

const STATES: [&str; 3] = ["resident", "deferred", "loaded"];
const USAGES: [&str; 3] = ["missing", "no_cache_counts", "full"];

const FIRST_TOKEN: &[f64] = &[0.1, 0.25, 0.5, 1.0, 1.5, 2.5, 4.0, 8.0, 15.0, 30.0, 60.0];
const DURATION: &[f64] = &[0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 60.0, 180.0, 600.0];
const OVERHEAD: &[f64] = &[0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.025, 0.1, 1.0];
