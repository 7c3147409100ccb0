//! One minute's demand on each model, by tenant.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::cache::miss::Reason;
use crate::ledger::report::entry::{RequestRecord, ShortId};
use crate::ledger::report::totals::summed;
use crate::ledger::row::Outcome;
use crate::model::tokens::TokenKind;

/// The lifetime for a server that names none: what a self-hosted cache needs to match the vendors' shortest.
const ASSUMED_LIFETIME_MINUTES: u16 = 5;

/// What one tenant's requests asked of one model in one minute.
#[derive(Debug, Default)]
pub struct Load<'a> {
    pub upstream: Cow<'a, str>,
    pub model: Cow<'a, str>,
    /// Empty in a load of release 0.1.0, which holds the requests of all tenants.
    pub tenant: Cow<'a, str>,
    pub limits_count_reads: bool,
    /// The highest limits that any reply named, in the order of `RESOURCES`.
    pub limits: [Option<u64>; 4],
    pub demand: Demand,
    pub touches: Vec<Touch>,
}

summed! {
    /// The work that some requests made for the provider and for the proxy.
    Demand {
        /// Requests from clients, which is what a replica must carry.
        requests: u64,
        /// Calls to the model, which is what the provider counts.
        calls: u64,
        /// As the provider's limit counts them.
        input_tokens: u64,
        output_tokens: u64,
        /// What output took of a quota that it shares with input, beyond its own count.
        burned_tokens: u64,
        /// What running calls held of that quota beyond their final use, as an average over the minute.
        reserved_tokens: f64,
        rate_limited: u64,
        unpriced: u64,
        dollars: f64,
        /// The tokens that priced misses had to write again.
        missed_tokens: u64,
        /// What those tokens cost above the price of reading them.
        missed_dollars: f64,
        /// The sum of the requests' durations.
        open_millis: u64,
        overhead_micros: u64,
    }
}

/// A minute's use of something that the provider caches: a shared prefix, or what one conversation adds to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Touch {
    pub key: ShortId,
    pub tokens: u32,
    /// How many of those tokens the minute's first request read from the cache.
    pub read: u32,
    pub lifetime_minutes: u16,
    /// `None` for a conversation's own part.
    pub prefix: Option<PrefixUse>,
}

summed! {
    /// How a prefix was used.
    PrefixUse {
        /// Conversations that opened with it.
        conversations: u32,
        /// Requests that read it from the cache.
        warm: u32,
        /// Requests that did not.
        cold: u32,
    }
}

/// Gathers the requests of one minute into a load for each model and tenant.
#[derive(Debug, Default)]
pub struct LoadCollector {
    loads: HashMap<ShortId, OpenLoad>,
}

/// A load whose touches are still kept by key, so that later uses can be added to them.
#[derive(Debug)]
struct OpenLoad {
    load: Load<'static>,
    touches: HashMap<ShortId, Touch>,
}

impl LoadCollector {
    /// Counts a request if a model took it on, or turned it away for a rate limit.
    pub fn add(&mut self, request: &RequestRecord) {
        let hit_a_limit = request.outcome == Outcome::RateLimited && !request.model.is_empty();
        if request.reached_model() || hit_a_limit {
            let key = ShortId::of_model(request.upstream, request.model).and(ShortId::of(request.tenant));
            self.loads.entry(key).or_insert_with(|| OpenLoad::for_source_of(request)).add(request);
        }
    }

    /// The minute's loads, in no particular order.
    pub fn finish(self) -> Vec<Load<'static>> {
        let mut loads = Vec::with_capacity(self.loads.len());
        for OpenLoad { mut load, touches } in self.loads.into_values() {
            load.touches = touches.into_values().collect();
            loads.push(load);
        }
        loads
    }
}

impl OpenLoad {
    fn for_source_of(request: &RequestRecord) -> Self {
        let load = Load {
            upstream: request.upstream.to_owned().into(),
            model: request.model.to_owned().into(),
            tenant: request.tenant.to_owned().into(),
            limits_count_reads: request.limits_count_reads,
            ..Load::default()
        };
        Self { load, touches: HashMap::default() }
    }

    fn add(&mut self, request: &RequestRecord) {
        for (highest, named) in self.load.limits.iter_mut().zip(request.limits_per_minute) {
            *highest = named.max(*highest);
        }
        self.load.demand += Demand::of(request);
        for touch in Touch::of(request) {
            if touch.tokens > 0 {
                self.touches.entry(touch.key).and_modify(|known| known.add_later(touch)).or_insert(touch);
            }
        }
    }
}

impl Demand {
    fn of(request: &RequestRecord) -> Self {
        let [calls, input_tokens, output_tokens, tokens] = request.limited_use();
        let mut demand = Self {
            requests: 1,
            calls,
            input_tokens,
            output_tokens,
            burned_tokens: tokens - input_tokens - output_tokens,
            reserved_tokens: request.reserved_tokens(),
            rate_limited: (request.outcome == Outcome::RateLimited).into(),
            unpriced: request.is_unpriced().into(),
            dollars: request.dollars.unwrap_or_default(),
            missed_tokens: 0,
            missed_dollars: 0.0,
            open_millis: request.duration_micros / 1000,
            overhead_micros: request.overhead_micros,
        };
        // A miss of any of these kinds writes nothing, so it does not show the price of a write.
        if let Some(miss) = &request.miss
            && !matches!(miss.reason, Reason::BelowMinimum | Reason::NoBreakpoint | Reason::UncachedInstructions)
            && let Some(dollars) = miss.dollars
        {
            demand.missed_tokens = miss.tokens;
            demand.missed_dollars = dollars;
        }
        demand
    }
}

impl Touch {
    /// The request's use of its prefix, and its use of the rest of its prompt.
    fn of(request: &RequestRecord) -> [Self; 2] {
        let tenant = ShortId::of(request.tenant);
        let prefix_tokens = request.prefix_tokens.min(request.context_tokens);
        let own_tokens = request.context_tokens - prefix_tokens;
        let lifetime_minutes = match request.lifetime_seconds {
            Some(seconds) => (seconds / 60) as u16,
            None => ASSUMED_LIFETIME_MINUTES,
        };

        // Usage is summed over all calls, but only the first shows what the cache held before the request. Each hidden
        // call read about the whole prompt, so their share is taken off.
        let read = request.usage()[TokenKind::Read];
        let hidden_calls = u64::from(request.hidden_calls);
        let was_warm = read > hidden_calls * prefix_tokens + prefix_tokens / 2;
        let own_read = if request.opens { 0 } else { (read / (1 + hidden_calls)).saturating_sub(prefix_tokens) };

        let uses = PrefixUse { conversations: request.opens.into(), warm: was_warm.into(), cold: (!was_warm).into() };
        let prefix = Self {
            key: tenant.and(request.prefix),
            tokens: saturate(prefix_tokens),
            read: if was_warm { saturate(prefix_tokens) } else { 0 },
            lifetime_minutes,
            prefix: Some(uses),
        };
        let own = Self {
            key: tenant.and(request.conversation),
            tokens: saturate(own_tokens),
            read: saturate(own_read.min(own_tokens)),
            lifetime_minutes,
            prefix: None,
        };
        [prefix, own]
    }

    /// Adds a later use of the same key in the same minute.
    fn add_later(&mut self, later: Self) {
        self.tokens = later.tokens;
        self.lifetime_minutes = self.lifetime_minutes.max(later.lifetime_minutes);
        if let (Some(uses), Some(more)) = (&mut self.prefix, later.prefix) {
            *uses += more;
        }
    }
}

fn saturate(tokens: u64) -> u32 {
    u32::try_from(tokens).unwrap_or(u32::MAX)
}
