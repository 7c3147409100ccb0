//! Lays out a capacity plan: the use of each rate limit, the cost of a cold cache, and the replicas needed.

use super::layout::{Cell, DataTable, Element, Fact, Item, Section, Tone};
use super::words::{self, NONE, UNPRICED, compact, counted, dollars, name, percent};
use crate::ledger::capacity::{
    CapacityPlan, Growth, ModelPlan, MonthlyBasis, TREND_DAYS, TenantPlan, Usage, WITH_RESERVATIONS,
};
use crate::ledger::report::period::DAY;

const MAX_MODELS: usize = 20;
const MAX_FINDINGS: usize = 3;
/// How many of an account's tenants are named beside its model, and how many get a row of their own.
const MAX_NAMED_TENANTS: usize = 3;
const MAX_TENANT_ROWS: usize = 10;

pub fn section(plan: &CapacityPlan) -> Section {
    let mut section = Section::titled("Capacity");
    if plan.models.is_empty() {
        section.add_note("No model was called in this range.");
        return section;
    }
    section.add(Element::GrowthForm);
    if plan.growth != Growth::NONE {
        section.add_note(format!("These figures are for {} times the traffic that was seen.", plan.growth.times()));
    }
    let models = &plan.models[..plan.models.len().min(MAX_MODELS)];
    section.add_table(rate_limits(models));
    add_throttling_note(&mut section, plan);
    add_tenants(&mut section, models);
    section.add_table(DataTable {
        caption: "Cold surge and spend",
        columns: &["Model", "Live prefix tokens", "Input in a cold minute", "Cost to rewarm", "Spend", "A month"],
        rows: models.iter().map(surge_row).collect(),
    });
    section.add_note(format!(
        "{} of two cores can carry the peak of {} requests a second, with {} open at once. Add one to survive a loss.",
        counted(plan.replicas.needed, "replica"),
        compact(plan.replicas.peak_requests_per_second),
        compact(plan.replicas.peak_open_requests.ceil()),
    ));
    if let (Some(monthly), Some(basis)) = (plan.monthly_dollars, plan.monthly_basis) {
        section.add_note(monthly_cost(monthly, basis));
    }
    if plan.minutes < (TREND_DAYS + 1) * DAY as usize {
        section
            .add_note(format!("A trend needs {TREND_DAYS} whole days of traffic, and a month's spend needs an hour."));
    }
    section
}

/// Less than a day of records cannot show whether the traffic stops at night, so the other answer is given too.
fn monthly_cost(monthly: f64, basis: MonthlyBasis) -> String {
    let span = |minutes: u32| words::span(u64::from(minutes) * 60);
    let minutes = f64::from(basis.minutes);
    let mut text = format!(
        "At this pace, 30 days cost {}. That is drawn from {}, idle hours included.",
        dollars(monthly),
        span(basis.minutes)
    );
    if basis.unrecorded_minutes > 0 {
        let recorded = basis.minutes - basis.unrecorded_minutes;
        let unbroken = dollars(monthly * minutes / f64::from(recorded));
        text += &format!(
            " The ledger holds only the last {} of that. If such traffic goes on day and night, expect {unbroken}.",
            span(recorded)
        );
    } else if basis.minutes < DAY {
        let once_a_day = dollars(monthly * minutes / f64::from(DAY));
        text += &format!(" It assumes such traffic day and night. If this was a whole day's, expect {once_a_day}.");
    }
    text
}

fn add_throttling_note(section: &mut Section, plan: &CapacityPlan) {
    let throttled: u64 = plan.models.iter().map(|model| model.rate_limited).sum();
    if throttled > 0 {
        section.add_note(format!(
            "These figures include {} that got a 429, each at its tenant's average size. A retry counts again, so the \
             true demand may be lower.",
            counted(throttled, "throttled request")
        ));
    }
}

/// Shows each tenant by itself, where several were added up against one limit.
fn add_tenants(section: &mut Section, models: &[ModelPlan]) {
    let mut rows = Vec::new();
    for model in models.iter().filter(|model| model.tenants.len() > 1) {
        rows.extend(model.tenants.iter().take(MAX_TENANT_ROWS).filter_map(|tenant| tenant_row(model, tenant)));
    }
    if rows.is_empty() {
        return;
    }
    section.add_note(
        "Tenants whose replies name the same limits are added up above, as they may share an account. If each has an \
         account of its own, go by this table.",
    );
    let columns = &["Tenant", "Tightest limit", "Peak", "Headroom alone", "Throttled"];
    section.add_table(DataTable { caption: "Use of rate limits by tenant", columns, rows });
}

fn tenant_row(model: &ModelPlan, tenant: &TenantPlan) -> Option<Vec<Cell>> {
    let usage = tenant.tightest()?;
    Some(vec![
        Cell::new(&tenant.tenant).with_detail(name(&model.model)),
        Cell::new(resource_name(usage.resource)),
        Cell::new(compact(usage.peak)),
        Cell::share(usage.headroom).with_tone(headroom_tone(usage.headroom)),
        Cell::new(words::count(tenant.rate_limited)),
    ])
}

/// The headline figure: how much of the tightest rate limit was in use at the peak.
pub fn tile(plan: &CapacityPlan) -> Fact {
    let label = if plan.growth == Growth::NONE { "Tightest limit" } else { "Tightest limit, grown" };
    if let Some(model) = plan.models.first()
        && let Some(usage) = model.tightest()
    {
        let used = usage.headroom.map(|headroom| 1.0 - headroom);
        let detail = format!("of {} a minute at the peak, on {}", resource_name(usage.resource), whose(model));
        return Fact::new(label, Cell::share(used).with_tone(headroom_tone(usage.headroom)).with_detail(detail));
    }
    Fact::new(label, Cell::new(NONE).with_detail("no reply named a limit"))
}

/// Warnings about rate limits. A plan for grown traffic has none, as its figures did not really happen.
pub fn findings(plan: &CapacityPlan) -> Vec<Item> {
    if plan.growth != Growth::NONE {
        return Vec::new();
    }
    plan.models.iter().filter_map(finding).take(MAX_FINDINGS).collect()
}

fn finding(model: &ModelPlan) -> Option<Item> {
    let tightest = model.tightest()?;
    let tone = if headroom_tone(tightest.headroom) == Tone::Bad { Tone::Bad } else { Tone::Warning };
    let title = most_pressing_risk(model, tightest)?;
    let mut advice = "Ask the provider for a higher limit, or spread the load.".to_owned();
    if model.rate_limited > 0 {
        advice += &format!(" The figure includes {}.", counted(model.rate_limited, "throttled request"));
    }
    if model.tenants.len() > 1 {
        advice += " If these tenants have separate accounts, see each one's own headroom under Capacity.";
    }
    Some(Item::new(tone, title, advice))
}

/// Describes a limit that is nearly used up, or else one that the trend will reach, or else one that a cold cache would.
fn most_pressing_risk(model: &ModelPlan, tightest: &Usage) -> Option<String> {
    let model_name = whose(model);
    if headroom_tone(tightest.headroom).needs_attention() {
        let used = percent(1.0 - tightest.headroom?);
        return Some(format!("{model_name} peaked at {used} of its limit on {}", resource_name(tightest.resource)));
    }
    let dates = model
        .per_minute
        .iter()
        .filter_map(|usage| Some((usage.trend?.reaches_limit_on?, resource_name(usage.resource))));
    if let Some((date, resource)) = dates.min() {
        return Some(format!("At the present trend, {model_name} reaches its limit on {resource} on {date}"));
    }
    let surge = model.cold_surge.share_of_limit?;
    if surge > 1.0 {
        return Some(format!("If every cache went cold, {model_name} would need {} of its limit", percent(surge)));
    }
    None
}

fn rate_limits(models: &[ModelPlan]) -> DataTable {
    let mut rows = Vec::new();
    for model in models {
        // Only the first of a model's rows names it.
        let mut label = Some(model_cell(model));
        let burns_down = model.per_minute.iter().any(|usage| usage.resource == WITH_RESERVATIONS);
        for usage in &model.per_minute {
            // Input and output tokens together matter only where the provider limits their sum.
            if usage.resource != "tokens" || usage.limit.is_some() || burns_down {
                rows.push(limit_row(label.take().unwrap_or_default(), model, usage));
            }
        }
    }
    let columns = &["Model", "Each minute", "p95", "Peak", "Limit", "Headroom", "Limit reached"];
    DataTable { caption: "Use of rate limits", columns, rows }
}

fn limit_row(label: Cell, model: &ModelPlan, usage: &Usage) -> Vec<Cell> {
    let mut resource = Cell::new(resource_name(usage.resource));
    if matches!(usage.resource, "input_tokens" | "tokens") {
        resource.detail = if model.limits_count_reads { "with cache reads" } else { "without cache reads" }.to_owned();
    }
    let mut peak = Cell::new(compact(usage.peak));
    if model.rate_limited > 0 {
        peak.detail = format!("{} served", compact(usage.peak_served));
    }
    vec![
        label,
        resource,
        Cell::new(compact(usage.p95)),
        peak,
        Cell::new(usage.limit.map_or("not seen".to_owned(), |limit| compact(limit as f64))),
        Cell::share(usage.headroom).with_tone(headroom_tone(usage.headroom)),
        when_limit_is_reached(model, usage),
    ]
}

fn when_limit_is_reached(model: &ModelPlan, usage: &Usage) -> Cell {
    if usage.limit.is_none() {
        return Cell::new(NONE);
    }
    if usage.headroom.is_none_or(|headroom| headroom <= 0.0) {
        return Cell::new("already");
    }
    match usage.trend {
        Some(trend) => match trend.reaches_limit_on {
            Some(date) => Cell::new(date.to_string()),
            None => Cell::new("not in sight"),
        },
        None if model.trend_days < TREND_DAYS => Cell::new("too few days"),
        None => Cell::new("no trend"),
    }
}

fn surge_row(model: &ModelPlan) -> Vec<Cell> {
    let live = &model.live_prefix_tokens;
    let surge = &model.cold_surge;
    let mut cold_input = Cell::new(compact(surge.input_tokens));
    if let Some(share) = surge.share_of_limit {
        cold_input.detail = format!("{} of the limit", percent(share));
        if share > 1.0 {
            cold_input.tone = Tone::Warning;
        }
    }
    vec![
        model_cell(model),
        Cell::new(compact(live.peak)).with_detail(format!("p95 {}", compact(live.p95))),
        cold_input,
        cost_cell(model, surge.dollars),
        cost_cell(model, model.dollars),
        cost_cell(model, model.monthly_dollars),
    ]
}

fn cost_cell(model: &ModelPlan, amount: Option<f64>) -> Cell {
    match amount {
        Some(amount) => Cell::new(dollars(amount)),
        None if model.dollars.is_none() => Cell::new(UNPRICED),
        None => Cell::new(NONE),
    }
}

fn model_cell(model: &ModelPlan) -> Cell {
    let detail = match tenant_names(model) {
        Some(tenants) => format!("{} · {tenants}", model.upstream),
        None => model.upstream.clone(),
    };
    Cell::new(name(&model.model)).with_detail(detail)
}

/// The model, and the tenants whose limits on it are meant.
fn whose(model: &ModelPlan) -> String {
    match tenant_names(model) {
        Some(tenants) => format!("{} ({tenants})", name(&model.model)),
        None => name(&model.model).to_owned(),
    }
}

fn tenant_names(model: &ModelPlan) -> Option<String> {
    let names: Vec<_> = model.tenants.iter().take(MAX_NAMED_TENANTS).map(|tenant| tenant.tenant.as_str()).collect();
    match model.tenants.len() {
        0 => None,
        1..=MAX_NAMED_TENANTS => Some(names.join(", ")),
        all => Some(format!("{} and {} more", names.join(", "), all - MAX_NAMED_TENANTS)),
    }
}

fn resource_name(resource: &str) -> String {
    resource.replace('_', " ")
}

fn headroom_tone(headroom: Option<f64>) -> Tone {
    match headroom {
        Some(..=0.0) => Tone::Bad,
        Some(..=0.2) => Tone::Warning,
        _ => Tone::Plain,
    }
}
