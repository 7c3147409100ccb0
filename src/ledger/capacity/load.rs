//! One minute's demand on each model. It is stored, so changing a field changes the format on disk.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::cache::miss::Reason;
use crate::ledger::report::entry::{RequestRecord, ShortId};
use crate::ledger::report::totals::summed;
use crate::ledger::row::Outcome;
use crate::model::tokens::TokenKind;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Load<'a> {
    #[serde(borrow)]
    pub upstream: Cow<'a, str>,
    #[serde(borrow)]
    pub model: Cow<'a, str>,
    pub limits_count_reads: bool,
    /// The highest that any reply named, in the order of `RESOURCES`.
    pub limits: [Option<u64>; 4],
    pub demand: Demand,
    pub touches: Vec<Touch>,
}

summed! {
    Demand {
        /// Of clients, which is what a replica must carry.
        requests: u64,
        /// Of the model, which is what the provider counts.
        calls: u64,
        /// As the provider's limit counts them.
        input_tokens: u64,
        output_tokens: u64,
        rate_limited: u64,
        unpriced: u64,
        dollars: f64,
        /// The tokens of misses that wrote them again and have a price, and what that cost above a read.
        missed_tokens: u64,
        missed_dollars: f64,
        open_millis: u64,
        overhead_micros: u64,
    }
}

/// A use of something that the provider caches: a shared prefix, or what one conversation adds to it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Touch {
    pub key: ShortId,
    pub tokens: u32,
    /// Of those, the tokens that the minute's first request read.
    pub read: u32,
    pub lifetime_minutes: u16,
    pub prefix: Option<PrefixUse>,
}

summed! {
    PrefixUse {
        conversations: u32,
        /// Requests that read it, and those that found it cold.
        warm: u32,
        cold: u32,
    }
}

/// Gathers the entries of one minute.
#[derive(Debug, Default)]
pub struct Loads(HashMap<ShortId, (Load<'static>, HashMap<ShortId, Touch>)>);

impl Loads {
    pub fn add(&mut self, entry: &RequestRecord) {
        let rate_limited = entry.outcome == Outcome::RateLimited;
        if !entry.reached_model() && (!rate_limited || entry.model.is_empty()) {
            return;
        }
        let (load, touches) =
            self.0.entry(ShortId::of(entry.upstream).and(ShortId::of(entry.model))).or_insert_with(|| {
                let (upstream, model) = (entry.upstream.to_owned().into(), entry.model.to_owned().into());
                let limits_count_reads = entry.limits_count_reads;
                (Load { upstream, model, limits_count_reads, ..Load::default() }, HashMap::default())
            });
        load.limits = std::array::from_fn(|resource| load.limits[resource].max(entry.limits_per_minute[resource]));
        load.demand += Demand::of(entry);
        for touch in Touch::of(entry).into_iter().filter(|touch| touch.tokens > 0) {
            touches.entry(touch.key).and_modify(|known| known.again(touch)).or_insert(touch);
        }
    }

    pub fn finish(self) -> Vec<Load<'static>> {
        self.0.into_values().map(|(load, touches)| Load { touches: touches.into_values().collect(), ..load }).collect()
    }
}

impl Demand {
    fn of(entry: &RequestRecord) -> Self {
        let [calls, input_tokens, output_tokens, _] = entry.limited_use();
        let rewrote =
            entry.miss.as_ref().filter(|miss| !matches!(miss.reason, Reason::BelowMinimum | Reason::NoBreakpoint));
        let (missed_tokens, missed_dollars) =
            rewrote.and_then(|miss| Some((miss.tokens, miss.dollars?))).unwrap_or_default();
        Self {
            requests: 1,
            calls,
            input_tokens,
            output_tokens,
            rate_limited: (entry.outcome == Outcome::RateLimited).into(),
            unpriced: entry.is_unpriced().into(),
            dollars: entry.dollars.unwrap_or_default(),
            missed_tokens,
            missed_dollars,
            open_millis: entry.duration_micros / 1000,
            overhead_micros: entry.overhead_micros,
        }
    }
}

impl Touch {
    fn of(entry: &RequestRecord) -> [Self; 2] {
        let narrow = |tokens: u64| u32::try_from(tokens).unwrap_or(u32::MAX);
        // Usage is summed over the calls. Each hidden one read about the whole prompt, which leaves the first's share.
        let read = entry.usage()[TokenKind::Read];
        let hidden_calls = u64::from(entry.hidden_calls);
        let prefix_tokens = entry.prefix_tokens.min(entry.context_tokens);
        let warm = read > hidden_calls * prefix_tokens + prefix_tokens / 2;
        let own_tokens = entry.context_tokens - prefix_tokens;
        let own_read = if entry.opens { 0 } else { (read / (1 + hidden_calls)).saturating_sub(prefix_tokens) };

        let lifetime_minutes = entry.lifetime_seconds.map_or(ASSUMED_LIFETIME_MINUTES, |seconds| (seconds / 60) as u16);
        let tenant = ShortId::of(entry.tenant);
        let prefix = PrefixUse { conversations: entry.opens.into(), warm: warm.into(), cold: (!warm).into() };
        [
            (entry.prefix, prefix_tokens, if warm { prefix_tokens } else { 0 }, Some(prefix)),
            (entry.conversation, own_tokens, own_read.min(own_tokens), None),
        ]
        .map(|(key, tokens, read, prefix)| Self {
            key: tenant.and(key),
            tokens: narrow(tokens),
            read: narrow(read),
            lifetime_minutes,
            prefix,
        })
    }

    fn again(&mut self, later: Self) {
        self.tokens = later.tokens;
        self.lifetime_minutes = self.lifetime_minutes.max(later.lifetime_minutes);
        if let (Some(prefix), Some(more)) = (&mut self.prefix, later.prefix) {
            *prefix += more;
        }
    }
}

/// For a server that names no lifetime: what a self-hosted cache would have to hold to match the vendors' shortest.
const ASSUMED_LIFETIME_MINUTES: u16 = 5;
