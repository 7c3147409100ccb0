//! How much of each provider's limits is in use, and what more traffic would need. These types are `plan`'s JSON.
//!
//! The ledger keeps a [`load::Load`] for each model and minute. A [`Sweep`] goes through them in order and rebuilds
//! what each model's cache held. The plan then scales each model's minutes to the growth that was asked for.

mod grown;
mod live_cache;
pub mod load;
mod series;
mod sharing;
mod sweep;
mod trend;

use std::cmp::Ordering;
use std::ops::Range;
use std::str::FromStr;

use serde::Serialize;

use self::grown::GrownTraffic;
use self::load::Demand;
use self::series::Peaks;
pub use self::sweep::Sweep;
use self::sweep::{FleetMinute, ModelHistory};
use self::trend::daily_peaks;
pub use self::trend::{TREND_DAYS, Trend};
use super::report::entry::RESOURCES;
use super::report::period::{DAY, HOUR, Minute, Period};
use super::report::totals::ratio;

const MINUTES_IN_MONTH: f64 = (30 * DAY) as f64;
/// A replica is planned to use half of its two cores, and half of the default limit on open requests.
const CORES_PER_REPLICA: f64 = 1.0;
const OPEN_REQUESTS_PER_REPLICA: f64 = 5000.0;
/// An allowance of CPU time for relaying a streamed reply, which the measured overhead leaves out.
const RELAY_SECONDS: f64 = 0.002;

/// What providers limit by the minute. As a number, it is an index into [`RESOURCES`] and into arrays of limits.
#[derive(Clone, Copy)]
enum Resource {
    Requests,
    InputTokens,
    OutputTokens,
    InputAndOutputTokens,
}

impl Resource {
    const ALL: [Self; 4] = [Self::Requests, Self::InputTokens, Self::OutputTokens, Self::InputAndOutputTokens];
}

/// How many times the observed conversations to plan for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Growth(f64);

/// What the traffic of a range of time needs of each model and of the proxy. Every figure is for the traffic after `growth`.
#[derive(Debug, Serialize)]
pub struct CapacityPlan {
    pub period: Option<Period>,
    pub minutes: usize,
    pub growth: Growth,
    /// Closest to a limit first.
    pub models: Vec<ModelPlan>,
    /// The sum over the models that have a price.
    pub monthly_dollars: Option<f64>,
    pub replicas: Replicas,
}

/// What the traffic needs of one model at one upstream.
#[derive(Debug, Serialize)]
pub struct ModelPlan {
    pub upstream: String,
    pub model: String,
    /// Whether the limit on input tokens counts those read from the cache.
    pub limits_count_reads: bool,
    /// In the order of [`RESOURCES`].
    pub per_minute: Vec<Usage>,
    pub cold_surge: Surge,
    /// Tokens that were cached and had not expired.
    pub live_prefix_tokens: Live,
    /// For the period. `None` for a model with no price.
    pub dollars: Option<f64>,
    /// For 30 days. `None` also for a period under an hour.
    pub monthly_dollars: Option<f64>,
    /// Replies of 429, as observed.
    pub rate_limited: u64,
    /// Whole days with traffic, from which a trend may be drawn.
    pub trend_days: usize,
}

/// How much of one limited resource is used in a minute.
#[derive(Debug, Serialize)]
pub struct Usage {
    pub resource: &'static str,
    pub mean: f64,
    /// Among the minutes with traffic.
    pub p95: f64,
    pub peak: f64,
    pub limit: Option<u64>,
    /// The share of the limit that the peak leaves. It is negative above the limit.
    pub headroom: Option<f64>,
    pub trend: Option<Trend>,
}

/// What would happen if every cache went cold at the worst moment.
#[derive(Debug, Serialize)]
pub struct Surge {
    /// The input tokens of the next minute, as the limit counts them.
    pub input_tokens: f64,
    pub share_of_limit: Option<f64>,
    /// What writing every live token again costs above reading it. `None` until a priced miss shows that price.
    pub dollars: Option<f64>,
}

/// How many tokens a model's cache holds at once.
#[derive(Debug, Serialize)]
pub struct Live {
    pub p95: f64,
    pub peak: f64,
}

/// How many replicas of the proxy the busiest minute needs, and the figures from which that follows.
#[derive(Debug, Serialize)]
pub struct Replicas {
    /// Replicas of two cores each. It includes no spare one.
    pub needed: u64,
    pub peak_requests_per_second: f64,
    pub peak_open_requests: f64,
    pub peak_cores: f64,
}

impl CapacityPlan {
    /// Plans for `growth` times the traffic that `sweep` saw in `range`.
    pub fn new(range: &Range<Minute>, sweep: Sweep, growth: Growth) -> Self {
        let mut models = Vec::new();
        for history in sweep.models.into_values() {
            models.push(ModelPlan::new(&history, range, growth.0));
        }
        models.sort_by(|left, right| left.urgency().partial_cmp(&right.urgency()).unwrap_or(Ordering::Equal));
        Self {
            period: Period::of(range),
            minutes: range.len(),
            growth,
            monthly_dollars: models.iter().filter_map(|model| model.monthly_dollars).reduce(|sum, more| sum + more),
            models,
            replicas: Replicas::new(&sweep.fleet, growth.0),
        }
    }
}

impl ModelPlan {
    /// The resource with the least headroom.
    pub fn tightest(&self) -> Option<&Usage> {
        let limited = self.per_minute.iter().filter_map(|usage| Some((usage.headroom?, usage)));
        let (_, tightest) = limited.min_by(|(left, _), (right, _)| left.total_cmp(right))?;
        Some(tightest)
    }

    fn new(history: &ModelHistory, range: &Range<Minute>, growth: f64) -> Self {
        let traffic = GrownTraffic::new(history, range, growth);
        let total = history.total;
        let minutes = range.len() as f64;

        let mut per_minute = Vec::new();
        let mut trend_days = 0;
        for resource in Resource::ALL {
            let values = traffic.usage(resource);
            let limit = history.limit(resource);
            let days = daily_peaks(&traffic.samples, &values, range);
            trend_days = days.len();
            let Peaks { p95, peak } = Peaks::of(values);
            per_minute.push(Usage {
                resource: RESOURCES[resource as usize],
                mean: traffic.total(resource) / minutes,
                p95,
                peak,
                limit,
                headroom: limit.map(|limit| 1.0 - peak / limit as f64),
                trend: Trend::fit(&days, limit),
            });
        }

        // What a token costs more when it is written than when it is read, as the observed misses show.
        let miss_price = ratio(total.missed_dollars, total.missed_tokens as f64);
        let spared_dollars = traffic.sharing.spared_tokens * miss_price.unwrap_or_default();
        let has_price = total.dollars > 0.0 || total.unpriced == 0;
        let dollars = if has_price { Some(growth * total.dollars - spared_dollars) } else { None };
        let monthly_dollars = match dollars {
            Some(dollars) if minutes >= HOUR.into() => Some(dollars / minutes * MINUTES_IN_MONTH),
            _ => None,
        };

        let live = traffic.live_tokens();
        Self {
            upstream: history.upstream.clone(),
            model: history.model.clone(),
            limits_count_reads: history.limits_count_reads,
            per_minute,
            cold_surge: Surge::new(history, &traffic, miss_price.map(|price| price * live.peak)),
            live_prefix_tokens: Live { p95: live.p95, peak: live.peak },
            dollars,
            monthly_dollars,
            rate_limited: total.rate_limited,
            trend_days,
        }
    }

    /// A sort key that puts the least headroom first, then the most input, and then goes by name.
    fn urgency(&self) -> (f64, f64, &str) {
        // Headroom is at most 1, so a model with no known limit comes last.
        let headroom = self.tightest().and_then(|usage| usage.headroom).unwrap_or(2.0);
        let mean_input = self.per_minute[Resource::InputTokens as usize].mean;
        (headroom, -mean_input, &self.model)
    }
}

impl Surge {
    fn new(history: &ModelHistory, traffic: &GrownTraffic, dollars: Option<f64>) -> Self {
        let input_tokens = traffic.surge(Resource::InputTokens);
        let mut share_of_limit = history.limit(Resource::InputTokens).map(|limit| input_tokens / limit as f64);
        if let Some(limit) = history.limit(Resource::InputAndOutputTokens) {
            let share = traffic.surge(Resource::InputAndOutputTokens) / limit as f64;
            share_of_limit = Some(share_of_limit.map_or(share, |input_share| input_share.max(share)));
        }
        Self { input_tokens, share_of_limit, dollars }
    }
}

impl Replicas {
    fn new(minutes: &[FleetMinute], growth: f64) -> Self {
        let peak_open_requests = peak_per_second(minutes, growth, |demand| demand.open_millis as f64 / 1e3);
        let peak_cores = peak_per_second(minutes, growth, cpu_seconds);
        let needed = (peak_open_requests / OPEN_REQUESTS_PER_REPLICA).max(peak_cores / CORES_PER_REPLICA);
        Self {
            needed: needed.ceil().max(1.0) as u64,
            peak_requests_per_second: peak_per_second(minutes, growth, |demand| demand.requests as f64),
            peak_open_requests,
            peak_cores,
        }
    }
}

/// The highest `amount` of any minute, after growth, spread over that minute's seconds.
fn peak_per_second(minutes: &[FleetMinute], growth: f64, amount: fn(&Demand) -> f64) -> f64 {
    let peak = minutes.iter().map(|minute| amount(&minute.demand)).fold(0.0, f64::max);
    growth * peak / 60.0
}

fn cpu_seconds(demand: &Demand) -> f64 {
    demand.overhead_micros as f64 / 1e6 + demand.requests as f64 * RELAY_SECONDS
}

impl Growth {
    /// The traffic as it was observed.
    pub const NONE: Self = Self(1.0);

    /// The factor by which the conversations are multiplied.
    pub fn times(self) -> f64 {
        self.0
    }
}

impl FromStr for Growth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(times) if (0.01..=10_000.0).contains(&times) => Ok(Self(times)),
            _ => Err("growth is a number from 0.01 to 10000, such as 3 for three times the traffic".into()),
        }
    }
}
