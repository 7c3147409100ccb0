//! How much of each provider's limits is in use, and what more traffic would need. These types are `plan`'s JSON.

mod cache;
mod forecast;
mod grown;
pub mod load;
mod sweep;

use std::ops::Range;
use std::str::FromStr;

use serde::Serialize;

pub use self::forecast::{TREND_DAYS, Trend};
use self::forecast::{daily_peaks, p95_and_peak};
use self::grown::Grown;
use self::load::Demand;
use self::sweep::History;
pub use self::sweep::Sweep;
use super::report::entry::RESOURCES;
use super::report::period::{DAY, HOUR, Minute, Period};
use super::report::totals::ratio;

/// How many times the observed conversations to plan for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Growth(f64);

/// Every figure is for the traffic after `growth`.
#[derive(Debug, Serialize)]
pub struct CapacityPlan {
    pub period: Option<Period>,
    pub minutes: usize,
    pub growth: Growth,
    /// Closest to a limit first.
    pub models: Vec<ModelPlan>,
    /// Of the models that have a price.
    pub monthly_dollars: Option<f64>,
    pub replicas: Replicas,
}

#[derive(Debug, Serialize)]
pub struct ModelPlan {
    pub upstream: String,
    pub model: String,
    pub limits_count_reads: bool,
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

/// If every cache went cold at the worst moment.
#[derive(Debug, Serialize)]
pub struct Surge {
    /// In the next minute, as the limit counts them.
    pub input_tokens: f64,
    pub share_of_limit: Option<f64>,
    /// To write every live token again, above the price of reading it. `None` until a priced miss shows that price.
    pub dollars: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Live {
    pub p95: f64,
    pub peak: f64,
}

#[derive(Debug, Serialize)]
pub struct Replicas {
    /// Of two cores each, with none to spare.
    pub needed: u64,
    pub peak_requests_per_second: f64,
    pub peak_open_requests: f64,
    pub peak_cores: f64,
}

impl CapacityPlan {
    pub fn new(range: &Range<Minute>, sweep: Sweep, growth: Growth) -> Self {
        let mut models: Vec<_> =
            sweep.models.into_values().map(|history| ModelPlan::new(history, range, growth.0)).collect();
        let urgency = |plan: &ModelPlan| {
            (
                plan.tightest().and_then(|usage| usage.headroom).unwrap_or(2.0),
                -plan.per_minute[1].mean,
                plan.model.clone(),
            )
        };
        models.sort_by(|left, right| urgency(left).partial_cmp(&urgency(right)).unwrap_or(std::cmp::Ordering::Equal));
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
        limited.min_by(|left, right| left.0.total_cmp(&right.0)).map(|(_, usage)| usage)
    }

    fn new(history: History, range: &Range<Minute>, growth: f64) -> Self {
        let (grown, total) = (Grown::new(&history, range, growth), history.total);
        let limits = history.limits.map(|limit| limit.map(|(_, limit)| limit));
        let minutes = range.len() as f64;

        let mut trend_days = 0;
        let usage = |resource: usize| {
            let (values, limit) = (grown.usage(resource), limits[resource]);
            let peaks = daily_peaks(&grown.samples, &values, range);
            trend_days = peaks.len();
            let (mean, (p95, peak)) = (grown.total(resource) / minutes, p95_and_peak(values));
            let headroom = limit.map(|limit| 1.0 - peak / limit as f64);
            Usage { resource: RESOURCES[resource], mean, p95, peak, limit, headroom, trend: Trend::fit(&peaks, limit) }
        };
        let per_minute = (0..RESOURCES.len()).map(usage).collect();

        let surge = grown.surge(INPUT);
        let shares = [
            limits[INPUT].map(|limit| surge / limit as f64),
            limits[INPUT_AND_OUTPUT].map(|limit| grown.surge(INPUT_AND_OUTPUT) / limit as f64),
        ];
        let (p95, peak) = grown.live_tokens();
        let miss_price = ratio(total.missed_dollars, total.missed_tokens as f64);
        let dollars = (total.dollars > 0.0 || total.unpriced == 0)
            .then(|| growth * total.dollars - grown.sharing.spared_tokens * miss_price.unwrap_or_default());
        Self {
            upstream: history.upstream.clone(),
            model: history.model.clone(),
            limits_count_reads: history.limits_count_reads,
            per_minute,
            cold_surge: Surge {
                input_tokens: surge,
                share_of_limit: shares.into_iter().flatten().reduce(f64::max),
                dollars: miss_price.map(|price| price * peak),
            },
            live_prefix_tokens: Live { p95, peak },
            dollars,
            monthly_dollars: dollars.filter(|_| minutes >= HOUR.into()).map(|dollars| dollars / minutes * MONTH),
            rate_limited: total.rate_limited,
            trend_days,
        }
    }
}

impl Replicas {
    fn new(minutes: &[(Minute, Demand)], growth: f64) -> Self {
        let peak = |each_second: fn(&Demand) -> f64| {
            growth * minutes.iter().map(|(_, demand)| each_second(demand)).fold(0.0, f64::max) / 60.0
        };
        let peak_open_requests = peak(|demand| demand.open_millis as f64 / 1e3);
        let peak_cores = peak(|demand| demand.overhead_micros as f64 / 1e6 + demand.requests as f64 * RELAY_SECONDS);
        Self {
            needed: (peak_open_requests / OPEN_PER_REPLICA).max(peak_cores / CORES_PER_REPLICA).ceil().max(1.0) as u64,
            peak_requests_per_second: peak(|demand| demand.requests as f64),
            peak_open_requests,
            peak_cores,
        }
    }
}

impl Growth {
    pub const NONE: Self = Self(1.0);

    pub fn times(self) -> f64 {
        self.0
    }
}

impl FromStr for Growth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let times = text.parse().ok().filter(|times| (0.01..=10_000.0).contains(times));
        times
            .map(Self)
            .ok_or_else(|| "growth is a number from 0.01 to 10000, such as 3 for three times the traffic".into())
    }
}

/// Places in `RESOURCES`.
const INPUT: usize = 1;
const INPUT_AND_OUTPUT: usize = 3;

const MONTH: f64 = (30 * DAY) as f64;
/// Half of two cores, and half of the default limit on open requests.
const CORES_PER_REPLICA: f64 = 1.0;
const OPEN_PER_REPLICA: f64 = 5000.0;
/// An allowance for relaying a streamed reply, which the measured overhead leaves out.
const RELAY_SECONDS: f64 = 0.002;
