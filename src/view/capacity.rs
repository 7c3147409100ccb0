//! A plan's section.

use super::words::{self, NONE, UNPRICED, compact, counted, dollars, name, percent};
use super::{Block, Cell, Item, Section, Tone, cell, item, note, table};
use crate::ledger::capacity::{CapacityPlan, Growth, ModelPlan, TREND_DAYS, Usage};
use crate::ledger::report::period::DAY;

pub fn section(plan: &CapacityPlan) -> Section {
    if plan.models.is_empty() {
        return Section::new("Capacity", [note("No model was called in this range.")]);
    }
    let shown = || plan.models.iter().take(MODELS);
    let limits = shown().flat_map(|model| {
        // Input and output together matter only where a provider limits that.
        let usages = model.per_minute.iter().filter(|usage| usage.resource != "tokens" || usage.limit.is_some());
        usages.enumerate().map(move |(at, usage)| limit_row(model, usage, at == 0))
    });
    let replicas = &plan.replicas;
    let scaled = format!("These figures are for {} times the traffic that was seen.", plan.growth.times());
    let blocks = [
        Some(Block::GrowthForm),
        note(scaled).filter(|_| plan.growth != Growth::NONE),
        table(
            "Use of rate limits",
            &["Model", "Each minute", "p95", "Peak", "Limit", "Headroom", "Limit reached"],
            limits,
        ),
        table(
            "Cold surge and spend",
            &["Model", "Live prefix tokens", "Input in a cold minute", "Cost to rewarm", "Spend", "A month"],
            shown().map(surge_row),
        ),
        note(format!(
            "{} of two cores can carry the peak of {} requests a second, with {} open at once. Add one to survive a loss.",
            counted(replicas.needed, "replica"),
            compact(replicas.peak_requests_per_second),
            compact(replicas.peak_open_requests.ceil()),
        )),
        plan.monthly_dollars.and_then(|month| {
            let basis = words::span(plan.minutes as u64 * 60);
            note(format!("At this pace, 30 days cost {}. That is drawn from {basis} of traffic.", dollars(month)))
        }),
        note(format!("A trend needs {TREND_DAYS} whole days of traffic, and a month's spend needs an hour."))
            .filter(|_| plan.minutes < (TREND_DAYS + 1) * DAY as usize),
    ];
    Section::new("Capacity", blocks)
}

pub fn tile(plan: &CapacityPlan) -> (&'static str, Cell) {
    let tightest = plan.models.first().and_then(|model| Some((model, model.tightest()?)));
    let figure = tightest.map_or_else(
        || cell(NONE).detail("no reply named a limit"),
        |(model, usage)| {
            let detail = format!("of {} a minute at the peak, on {}", resource(usage), name(&model.model));
            Cell::share(usage.headroom.map(|headroom| 1.0 - headroom)).tone(tone(usage)).detail(detail)
        },
    );
    (if plan.growth == Growth::NONE { "Tightest limit" } else { "Tightest limit, grown" }, figure)
}

pub fn findings(plan: &CapacityPlan) -> impl Iterator<Item = Item> {
    let found = plan.models.iter().filter(|_| plan.growth == Growth::NONE).filter_map(|model| {
        let (tightest, model_name) = (model.tightest()?, name(&model.model));
        let dated = model.per_minute.iter().filter_map(|usage| Some((usage.trend?.reaches_limit_on?, resource(usage))));
        let title = if tone(tightest) < Tone::Plain {
            let used = percent(1.0 - tightest.headroom?);
            format!("{model_name} peaked at {used} of its limit on {}", resource(tightest))
        } else if let Some((date, resource)) = dated.min() {
            format!("At the present trend, {model_name} reaches its limit on {resource} on {date}")
        } else {
            let surge = model.cold_surge.share_of_limit.filter(|share| *share > 1.0)?;
            format!("If every cache went cold, {model_name} would need {} of its limit", percent(surge))
        };
        Some(item(tone(tightest).min(Tone::Warning), title, "Ask the provider for a higher limit, or spread the load."))
    });
    found.take(3)
}

fn limit_row(model: &ModelPlan, usage: &Usage, first: bool) -> Vec<Cell> {
    let reads = if model.limits_count_reads { "with cache reads" } else { "without cache reads" };
    let reached = match usage.trend {
        _ if usage.limit.is_none() => NONE.to_owned(),
        _ if usage.headroom <= Some(0.0) => "already".to_owned(),
        Some(trend) => trend.reaches_limit_on.map_or("not in sight".to_owned(), |date| date.to_string()),
        None if model.trend_days < TREND_DAYS => "too few days".to_owned(),
        None => "no trend".to_owned(),
    };
    vec![
        if first { model_cell(model) } else { Cell::default() },
        cell(resource(usage)).detail(if matches!(usage.resource, "input_tokens" | "tokens") { reads } else { "" }),
        cell(compact(usage.p95)),
        cell(compact(usage.peak)),
        cell(usage.limit.map_or("not seen".to_owned(), |limit| compact(limit as f64))),
        Cell::share(usage.headroom).tone(tone(usage)),
        cell(reached),
    ]
}

fn surge_row(model: &ModelPlan) -> Vec<Cell> {
    let surge = &model.cold_surge;
    let share = surge.share_of_limit.map(|share| format!("{} of the limit", percent(share)));
    let money = |amount: Option<f64>| cell(amount.map_or(model.dollars.map_or(UNPRICED, |_| NONE).into(), dollars));
    vec![
        model_cell(model),
        cell(compact(model.live_prefix_tokens.peak)).detail(format!("p95 {}", compact(model.live_prefix_tokens.p95))),
        (cell(compact(surge.input_tokens)).detail(share.unwrap_or_default()))
            .tone(if surge.share_of_limit > Some(1.0) { Tone::Warning } else { Tone::Plain }),
        money(surge.dollars),
        money(model.dollars),
        money(model.monthly_dollars),
    ]
}

fn model_cell(model: &ModelPlan) -> Cell {
    cell(name(&model.model)).detail(&model.upstream)
}

fn resource(usage: &Usage) -> String {
    usage.resource.replace('_', " ")
}

fn tone(usage: &Usage) -> Tone {
    match usage.headroom {
        Some(..=0.0) => Tone::Bad,
        Some(..=0.2) => Tone::Warning,
        _ => Tone::Plain,
    }
}

const MODELS: usize = 20;
