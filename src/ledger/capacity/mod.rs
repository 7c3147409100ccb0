//! How much of each provider's limits is in use, and what more traffic would need. These types are `plan`'s JSON.
//!
//! The ledger keeps a [`load::Load`] for each model, tenant and minute. A [`Sweep`] goes through them in order, adds
//! up the tenants that may share an account, and rebuilds what each account's cache held. The plan then scales each
//! account's minutes to the growth that was asked for.

mod accounts;
mod grown;
mod live_cache;
pub mod load;
mod minute_use;
mod pace;
mod replicas;
mod series;
mod sharing;
mod sweep;
mod tenants;
mod trend;

use std::cmp::Ordering;
use std::str::FromStr;

use serde::Serialize;

use self::grown::GrownTraffic;
use self::load::Demand;
pub use self::pace::{MonthlyBasis, PlanRange};
pub use self::replicas::Replicas;
use self::series::Peaks;
use self::sweep::ModelHistory;
pub use self::sweep::Sweep;
pub use self::tenants::{TenantPlan, TenantUsage};
use self::trend::daily_peaks;
pub use self::trend::{TREND_DAYS, Trend};
use super::report::entry::RESOURCES;
use super::report::period::Period;
use super::report::totals::ratio;

/// The name of the resource that only plans for Bedrock's runtime have.
pub const WITH_RESERVATIONS: &str = "tokens_with_reservations";

/// What providers limit by the minute. The first four are in the order of [`RESOURCES`] and of arrays of limits.
#[derive(Clone, Copy)]
enum Resource {
    Requests,
    InputTokens,
    OutputTokens,
    InputAndOutputTokens,
    /// The same, with what running calls have reserved on Bedrock. It has the same limit.
    TokensWithReservations,
}

impl Resource {
    const ALL: [Self; 5] = [
        Self::Requests,
        Self::InputTokens,
        Self::OutputTokens,
        Self::InputAndOutputTokens,
        Self::TokensWithReservations,
    ];

    /// Those that say something of this traffic.
    fn of(total: &Demand) -> &'static [Self] {
        if total.reserved_tokens > 0.0 || total.burned_tokens > 0 { &Self::ALL } else { &Self::ALL[..RESOURCES.len()] }
    }

    fn name(self) -> &'static str {
        RESOURCES.get(self as usize).unwrap_or(&WITH_RESERVATIONS)
    }

    /// Its place in an array of limits.
    fn limit_index(self) -> usize {
        (self as usize).min(Self::InputAndOutputTokens as usize)
    }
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
    /// `None` for a range that shows less than an hour.
    pub monthly_basis: Option<MonthlyBasis>,
    pub replicas: Replicas,
}

/// What the traffic needs of one model at one upstream. Tenants whose replies name other limits have another of these.
#[derive(Debug, Serialize)]
pub struct ModelPlan {
    pub upstream: String,
    pub model: String,
    /// The tenants whose traffic this adds up, closest to a limit first.
    pub tenants: Vec<TenantPlan>,
    /// Whether the limit on input tokens counts those read from the cache.
    pub limits_count_reads: bool,
    /// In the order of [`RESOURCES`], and then any [`WITH_RESERVATIONS`].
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

/// How much of one limited resource is asked for in a minute. A request that got a 429 counts like an average one.
#[derive(Debug, Serialize)]
pub struct Usage {
    pub resource: &'static str,
    pub mean: f64,
    /// Among the minutes with traffic.
    pub p95: f64,
    pub peak: f64,
    /// The most that the provider served in a minute, as observed. Throttled requests are not in it.
    pub peak_served: f64,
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

impl CapacityPlan {
    /// Plans for `growth` times the traffic that `sweep` saw in `range`.
    pub fn new(range: &PlanRange, sweep: Sweep, growth: Growth) -> Self {
        let monthly_basis = MonthlyBasis::of(range);
        let mut models = Vec::new();
        for model in sweep.models.into_values() {
            for (index, account) in model.accounts.iter().enumerate() {
                let mut plan = ModelPlan::new(account, range, monthly_basis, growth.0);
                // Release 0.1.0 did not say whose a load was.
                for tenant in model.tenants.values().filter(|tenant| tenant.account == index && !tenant.name.is_empty())
                {
                    plan.tenants.push(TenantPlan::new(tenant, account, growth.0));
                }
                Urgency::sort(&mut plan.tenants, TenantPlan::urgency);
                models.push(plan);
            }
        }
        for others in sweep.others.into_values() {
            models.push(ModelPlan::new(&others, range, monthly_basis, growth.0));
        }
        Urgency::sort(&mut models, ModelPlan::urgency);
        Self {
            period: Period::of(&range.traffic),
            minutes: range.traffic.len(),
            monthly_basis,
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
        least_headroom(&self.per_minute, |usage| usage.headroom)
    }

    fn new(history: &ModelHistory, range: &PlanRange, monthly_basis: Option<MonthlyBasis>, growth: f64) -> Self {
        let range = &range.traffic;
        let traffic = GrownTraffic::new(history, range, growth);
        let total = history.total;
        let minutes = range.len() as f64;

        let mut per_minute = Vec::new();
        let mut trend_days = 0;
        for &resource in Resource::of(&total) {
            let values = traffic.usage(resource);
            let limit = history.limit(resource);
            let days = daily_peaks(&traffic.samples, &values, range);
            trend_days = days.len();
            let Peaks { p95, peak } = Peaks::of(values);
            per_minute.push(Usage {
                resource: resource.name(),
                mean: traffic.total(resource) / minutes,
                p95,
                peak,
                peak_served: history.served.of(resource),
                limit,
                headroom: headroom(peak, limit),
                trend: Trend::fit(&days, limit),
            });
        }

        // What a token costs more when it is written than when it is read, as the observed misses show.
        let miss_price = ratio(total.missed_dollars, total.missed_tokens as f64);
        let spared_dollars = traffic.sharing.spared_tokens * miss_price.unwrap_or_default();
        let has_price = total.dollars > 0.0 || total.unpriced == 0;
        let dollars = if has_price { Some(growth * total.dollars - spared_dollars) } else { None };
        let monthly_dollars = match (dollars, monthly_basis) {
            (Some(dollars), Some(basis)) => Some(dollars * basis.month_per_dollar(&traffic.samples)),
            _ => None,
        };

        let live = traffic.live_tokens();
        Self {
            upstream: history.upstream.clone(),
            model: history.model.clone(),
            tenants: Vec::new(),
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

    fn urgency(&self) -> Urgency<'_> {
        let headroom = self.tightest().and_then(|usage| usage.headroom);
        Urgency::new(headroom, self.per_minute[Resource::InputTokens as usize].mean, &self.model)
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

/// The share of a limit that a peak leaves.
fn headroom(peak: f64, limit: Option<u64>) -> Option<f64> {
    limit.map(|limit| 1.0 - peak / limit as f64)
}

fn least_headroom<T>(usages: &[T], headroom: fn(&T) -> Option<f64>) -> Option<&T> {
    let limited = usages.iter().filter_map(|usage| Some((headroom(usage)?, usage)));
    let (_, tightest) = limited.min_by(|(left, _), (right, _)| left.total_cmp(right))?;
    Some(tightest)
}

/// A sort key that puts the least headroom first, then the most input, and then goes by name.
#[derive(PartialEq, PartialOrd)]
struct Urgency<'a> {
    headroom: f64,
    negated_input: f64,
    name: &'a str,
}

impl<'a> Urgency<'a> {
    fn new(headroom: Option<f64>, input_tokens: f64, name: &'a str) -> Self {
        // Headroom is at most 1, so what has no known limit comes last.
        Self { headroom: headroom.unwrap_or(2.0), negated_input: -input_tokens, name }
    }

    fn sort<T>(lines: &mut [T], urgency: fn(&T) -> Urgency<'_>) {
        lines.sort_by(|left, right| urgency(left).partial_cmp(&urgency(right)).unwrap_or(Ordering::Equal));
    }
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
