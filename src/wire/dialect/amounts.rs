//! The figures in a usage beside its token counts. They must be sums when a reply took several model calls.
//!
//! Gateways add the same fields to every API, so one list serves all dialects.

use bytes::Bytes;

use crate::base::json::{Json, Maybe, Member, pick};
use crate::base::splice::{Change, copy, edited, set};
use crate::model::usage::{Amount, Amounts};

/// The figures that stand in the usage itself.
const FIGURES: [&str; 3] = ["cost", "cost_in_usd_ticks", "reasoning_tokens"];

/// The objects all of whose numbers add up. Details of the input do not, since the input count is the last call's.
const GROUPS: [&str; 4] = ["cost_details", "completion_tokens_details", "output_tokens_details", "server_tool_use"];

/// No real usage has as many figures in one object. The limit keeps the search for each of them short.
const MAX_PER_GROUP: usize = 32;

/// xAI states a price in these units.
const TICKS_PER_DOLLAR: f64 = 1e10;

/// The price of a call, if its usage states all of it.
pub fn stated_dollars(usage: &[Member]) -> Option<f64> {
    let [cost, is_byok, details, ticks] =
        pick(usage.iter().copied(), ["cost", "is_byok", "cost_details", "cost_in_usd_ticks"]);
    let cost = cost.and_then(Json::number::<f64>);
    if is_byok.is_true() {
        // With the user's own key, OpenRouter's cost is only its fee, and the model's maker bills the rest.
        return Some(cost.unwrap_or(0.0) + details.get("upstream_inference_cost")?.number::<f64>()?);
    }
    cost.or_else(|| Some(ticks?.number::<f64>()? / TICKS_PER_DOLLAR))
}

/// The counters in a usage's `server_tool_use`.
pub fn uses(counters: Json) -> Vec<(String, u64)> {
    counters.members().filter_map(|counter| Some((counter.key.string()?, counter.value.number()?))).collect()
}

/// Takes in one report of a call's usage. A figure that it states replaces an earlier report's.
pub fn update(amounts: &mut Amounts, reported: Json) {
    for member in reported.members() {
        if FIGURES.iter().any(|name| member.key.is(name)) {
            take(amounts, None, member);
        } else if let Some(group) = GROUPS.into_iter().find(|name| member.key.is(name)) {
            for detail in member.value.members().take(MAX_PER_GROUP) {
                take(amounts, Some(group), detail);
            }
        }
    }
}

/// The changes that put these sums into the last call's usage.
pub fn changes<'a>(reported: Json, sums: &'a Amounts) -> Vec<Change<'a>> {
    let changes_in = |group| -> Vec<Change<'a>> {
        sums.0.iter().filter(|amount| amount.group == group).map(|amount| set(&amount.name, spelled(amount))).collect()
    };
    let mut changes = changes_in(None);
    for group in GROUPS {
        let details = changes_in(Some(group));
        if !details.is_empty() {
            let object = reported.get(group).filter(|object| object.is_object()).map_or(Bytes::from("{}"), copy);
            changes.push(set(group, edited(&object, details)));
        }
    }
    changes
}

fn take(amounts: &mut Amounts, group: Option<&'static str>, member: Member) {
    if let Some(value) = member.value.number::<f64>().filter(|value| value.abs() < f64::from(f32::MAX))
        && let Some(name) = member.key.text()
    {
        *amounts.value_mut(group, &name) = value;
    }
}

/// A sum as JSON, rounded so that 0.1 and 0.2 make 0.3.
fn spelled(amount: &Amount) -> String {
    format!("{:.12}", amount.value).trim_end_matches('0').trim_end_matches('.').to_owned()
}
