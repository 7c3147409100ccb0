//! The `loads` column of the `loads` table: a list with one load for each model and tenant, and then a list of
//! their tenants. A third list has what they took of Bedrock's quotas, if any did. Format 1 had only the first list, with one load for each model.

use serde::{Deserialize, Serialize};

use super::{StoredLimits, decode_both};
use crate::ledger::capacity::load::{Demand, Load, PrefixUse, Touch};
use crate::ledger::report::entry::ShortId;

pub fn encode_loads(loads: &[Load]) -> postcard::Result<Vec<u8>> {
    let stored: Vec<_> = loads.iter().map(StoredLoad::from).collect();
    let tenants: Vec<&str> = loads.iter().map(|load| &*load.tenant).collect();
    let on_bedrock: Vec<StoredBurndown> =
        loads.iter().map(|load| (load.demand.burned_tokens, load.demand.reserved_tokens)).collect();
    if on_bedrock.iter().any(|burndown| *burndown != (0, 0.0)) {
        return postcard::to_stdvec(&(stored, tenants, on_bedrock));
    }
    if tenants.iter().all(|tenant| tenant.is_empty()) {
        return postcard::to_stdvec(&stored);
    }
    postcard::to_stdvec(&(stored, tenants))
}

pub fn decode_loads(bytes: &[u8]) -> postcard::Result<Vec<Load<'_>>> {
    let (stored, rest): (Vec<StoredLoad>, _) = postcard::take_from_bytes(bytes)?;
    let (tenants, on_bedrock): (Vec<&str>, Vec<StoredBurndown>) =
        if rest.is_empty() { Default::default() } else { decode_both(rest)? };
    let mut loads: Vec<Load> = stored.into_iter().map(Load::from).collect();
    for (load, tenant) in loads.iter_mut().zip(tenants) {
        load.tenant = tenant.into();
    }
    for (load, burndown) in loads.iter_mut().zip(on_bedrock) {
        (load.demand.burned_tokens, load.demand.reserved_tokens) = burndown;
    }
    Ok(loads)
}

/// The tokens that were burned, and those that were reserved.
type StoredBurndown = (u64, f64);

#[derive(Serialize, Deserialize)]
struct StoredLoad<'a> {
    upstream: &'a str,
    model: &'a str,
    limits_count_reads: bool,
    limits: StoredLimits,
    demand: StoredDemand,
    touches: Vec<StoredTouch>,
}

impl<'a> From<&'a Load<'_>> for StoredLoad<'a> {
    fn from(load: &'a Load<'_>) -> Self {
        Self {
            upstream: &load.upstream,
            model: &load.model,
            limits_count_reads: load.limits_count_reads,
            limits: load.limits,
            demand: StoredDemand::from(&load.demand),
            touches: load.touches.iter().map(Into::into).collect(),
        }
    }
}

impl<'a> From<StoredLoad<'a>> for Load<'a> {
    fn from(stored: StoredLoad<'a>) -> Self {
        Self {
            upstream: stored.upstream.into(),
            model: stored.model.into(),
            tenant: "".into(),
            limits_count_reads: stored.limits_count_reads,
            limits: stored.limits,
            demand: stored.demand.into(),
            touches: stored.touches.into_iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredDemand {
    requests: u64,
    calls: u64,
    input_tokens: u64,
    output_tokens: u64,
    rate_limited: u64,
    unpriced: u64,
    dollars: f64,
    missed_tokens: u64,
    missed_dollars: f64,
    open_millis: u64,
    overhead_micros: u64,
}

impl From<&Demand> for StoredDemand {
    fn from(demand: &Demand) -> Self {
        Self {
            requests: demand.requests,
            calls: demand.calls,
            input_tokens: demand.input_tokens,
            output_tokens: demand.output_tokens,
            rate_limited: demand.rate_limited,
            unpriced: demand.unpriced,
            dollars: demand.dollars,
            missed_tokens: demand.missed_tokens,
            missed_dollars: demand.missed_dollars,
            open_millis: demand.open_millis,
            overhead_micros: demand.overhead_micros,
        }
    }
}

impl From<StoredDemand> for Demand {
    fn from(stored: StoredDemand) -> Self {
        Self {
            requests: stored.requests,
            calls: stored.calls,
            input_tokens: stored.input_tokens,
            output_tokens: stored.output_tokens,
            rate_limited: stored.rate_limited,
            unpriced: stored.unpriced,
            dollars: stored.dollars,
            missed_tokens: stored.missed_tokens,
            missed_dollars: stored.missed_dollars,
            open_millis: stored.open_millis,
            overhead_micros: stored.overhead_micros,
            ..Self::default()
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredTouch {
    key: u64,
    tokens: u32,
    read: u32,
    lifetime_minutes: u16,
    prefix: Option<StoredPrefixUse>,
}

impl From<&Touch> for StoredTouch {
    fn from(touch: &Touch) -> Self {
        Self {
            key: touch.key.0,
            tokens: touch.tokens,
            read: touch.read,
            lifetime_minutes: touch.lifetime_minutes,
            prefix: touch.prefix.as_ref().map(Into::into),
        }
    }
}

impl From<StoredTouch> for Touch {
    fn from(stored: StoredTouch) -> Self {
        Self {
            key: ShortId(stored.key),
            tokens: stored.tokens,
            read: stored.read,
            lifetime_minutes: stored.lifetime_minutes,
            prefix: stored.prefix.map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredPrefixUse {
    conversations: u32,
    warm: u32,
    cold: u32,
}

impl From<&PrefixUse> for StoredPrefixUse {
    fn from(uses: &PrefixUse) -> Self {
        Self { conversations: uses.conversations, warm: uses.warm, cold: uses.cold }
    }
}

impl From<StoredPrefixUse> for PrefixUse {
    fn from(stored: StoredPrefixUse) -> Self {
        Self { conversations: stored.conversations, warm: stored.warm, cold: stored.cold }
    }
}
