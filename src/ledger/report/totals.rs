//! The sums that reports are made of. They are stored, so changing a field changes the format on disk.

use super::entry::{Call, Counts, Miss, RequestRecord};
use crate::ledger::row::{Decision, Outcome, Treatment};
use crate::model::tokens::TokenKind;

/// Declares a struct whose fields add up one by one.
macro_rules! summed {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)+ }

        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)+
            }
        }
    };
}
pub(crate) use summed;

summed! {
    Totals {
        requests: u64,
        conversations: u64,
        upstream_errors: u64,
        rate_limited: u64,
        /// Requests that a model took on, but for which it reported no usage.
        without_usage: u64,
        /// Requests with usage that did not say how much was cached.
        without_cache_counts: u64,
        /// Requests with usage whose model has no price. They are in no sum of dollars.
        unpriced: u64,
        priced: u64,
        /// Requests that read anything from the cache.
        hits: u64,
        left_alone: u64,
        recovered: u64,
        hidden_calls: u64,
        tools_loaded: u64,
        tool_calls: u64,
        tokens: Counts,
        dollars: f64,
        direct_dollars: f64,
        miss_dollars: f64,
        /// The cost of the observed requests that have an estimate for `optimize`, and that estimate.
        observed_dollars: f64,
        observed_optimized_dollars: f64,
    }
}

summed! {
    /// Tokens that the cache might have served.
    Loss {
        requests: u64,
        tokens: u64,
        dollars: f64,
        /// Misses whose price is unknown.
        unpriced: u64,
    }
}

summed! {
    ToolUse {
        calls: u64,
        conversations: u64,
        /// Calls that were invalid, denied or over budget.
        faulty_calls: u64,
    }
}

impl Totals {
    pub fn of(entry: &RequestRecord) -> Self {
        let (observed_dollars, observed_optimized_dollars) = entry.observed_dollars().unwrap_or_default();
        Self {
            requests: 1,
            conversations: entry.opens_conversation().into(),
            upstream_errors: (entry.outcome == Outcome::UpstreamError).into(),
            rate_limited: (entry.outcome == Outcome::RateLimited).into(),
            without_usage: (entry.reached_model() && entry.tokens.is_none()).into(),
            without_cache_counts: (entry.tokens.is_some() && !entry.cache_reported).into(),
            unpriced: entry.is_unpriced().into(),
            priced: entry.dollars.is_some().into(),
            hits: (entry.usage()[TokenKind::Read] > 0).into(),
            left_alone: (entry.treatment == Treatment::LeftAlone).into(),
            recovered: entry.recovered.into(),
            hidden_calls: entry.hidden_calls.into(),
            tools_loaded: entry.tools_loaded.into(),
            tool_calls: entry.calls.len() as u64,
            tokens: Counts(entry.usage()),
            dollars: entry.dollars.unwrap_or_default(),
            direct_dollars: entry.direct_dollars.unwrap_or_default(),
            miss_dollars: entry.miss.as_ref().and_then(|miss| miss.dollars).unwrap_or_default(),
            observed_dollars,
            observed_optimized_dollars,
        }
    }

    /// An estimate, net of writes, hidden calls and keep-warm. It may be negative.
    pub fn saved_dollars(&self) -> f64 {
        self.direct_dollars - self.dollars
    }

    /// Tokens read over all prompt tokens. Unlike a share of requests, one large uncached prompt lowers it.
    pub fn read_share(&self) -> Option<f64> {
        ratio(self.tokens.0[TokenKind::Read] as f64, self.tokens.0.prompt() as f64)
    }

    pub fn write_share(&self) -> Option<f64> {
        ratio(self.tokens.0.written() as f64, self.tokens.0.prompt() as f64)
    }

    /// Whether "unpriced" must be shown in place of its dollars.
    pub fn is_unpriced(&self) -> bool {
        self.priced == 0 && self.unpriced > 0
    }
}

impl Loss {
    pub fn of(miss: &Miss) -> Self {
        let unpriced = miss.dollars.is_none().into();
        Self { requests: 1, tokens: miss.tokens, dollars: miss.dollars.unwrap_or_default(), unpriced }
    }
}

impl ToolUse {
    pub fn of(call: &Call) -> Self {
        let faulty = !matches!(call.decision, Decision::Valid | Decision::Unchecked);
        Self { calls: 1, conversations: call.first_use.into(), faulty_calls: faulty.into() }
    }
}

pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
