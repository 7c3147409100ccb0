//! The sums that reports are made of.

use serde::Serialize;

use super::entry::{RecordedCall, RequestRecord, TokenCounts};
use crate::ledger::row::{Decision, Outcome, Treatment};
use crate::model::tokens::TokenKind;

/// Declares a struct whose fields add up one by one.
macro_rules! summed {
    ($(#[$attribute:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default)]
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
    /// Counts, tokens and dollars, added up over some requests.
    #[derive(Serialize)]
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
        tokens: TokenCounts,
        dollars: f64,
        /// The estimate for the same requests sent directly.
        direct_dollars: f64,
        /// What missed tokens cost above the price of reading them.
        miss_dollars: f64,
        /// The cost of the observed requests that have an estimate for `optimize`, and that estimate.
        observed_dollars: f64,
        observed_optimized_dollars: f64,
    }
}

summed! {
    /// Tokens that the cache might have served, added up over some misses.
    #[derive(Serialize)]
    Loss {
        requests: u64,
        tokens: u64,
        dollars: f64,
        /// Misses whose price is unknown.
        unpriced: u64,
    }
}

summed! {
    /// How much one tool was called.
    #[derive(Serialize)]
    ToolUse {
        calls: u64,
        /// Conversations that called it at least once.
        conversations: u64,
        /// Calls that were invalid, denied or over budget.
        faulty_calls: u64,
    }
}

impl Totals {
    /// The totals of one request.
    pub fn of(request: &RequestRecord) -> Self {
        let (observed_dollars, observed_optimized_dollars) = request.observed_dollars().unwrap_or_default();
        Self {
            requests: 1,
            conversations: request.opens_conversation().into(),
            upstream_errors: (request.outcome == Outcome::UpstreamError).into(),
            rate_limited: (request.outcome == Outcome::RateLimited).into(),
            without_usage: (request.reached_model() && request.tokens.is_none()).into(),
            without_cache_counts: (request.tokens.is_some() && !request.cache_reported).into(),
            unpriced: request.is_unpriced().into(),
            priced: request.dollars.is_some().into(),
            hits: (request.usage()[TokenKind::Read] > 0).into(),
            left_alone: (request.treatment == Treatment::LeftAlone).into(),
            recovered: request.recovered.into(),
            hidden_calls: request.hidden_calls.into(),
            tools_loaded: request.tools_loaded.into(),
            tool_calls: request.calls.len() as u64,
            tokens: TokenCounts(request.usage()),
            dollars: request.dollars.unwrap_or_default(),
            direct_dollars: request.direct_dollars.unwrap_or_default(),
            miss_dollars: request.miss.as_ref().and_then(|miss| miss.dollars).unwrap_or_default(),
            observed_dollars,
            observed_optimized_dollars,
        }
    }

    /// The estimated saving, net of writes, hidden calls and keep-warm. It may be negative.
    pub fn saved_dollars(&self) -> f64 {
        self.direct_dollars - self.dollars
    }

    /// Tokens read over all prompt tokens. Unlike a share of requests, one large uncached prompt lowers it.
    pub fn read_share(&self) -> Option<f64> {
        ratio(self.tokens.0[TokenKind::Read] as f64, self.tokens.0.prompt() as f64)
    }

    /// Tokens written to the cache over all prompt tokens.
    pub fn write_share(&self) -> Option<f64> {
        ratio(self.tokens.0.written() as f64, self.tokens.0.prompt() as f64)
    }

    /// Whether "unpriced" must be shown in place of its dollars.
    pub fn is_unpriced(&self) -> bool {
        self.priced == 0 && self.unpriced > 0
    }
}

impl Loss {
    /// The loss of one request.
    pub fn of(tokens: u64, dollars: Option<f64>) -> Self {
        Self { requests: 1, tokens, dollars: dollars.unwrap_or_default(), unpriced: dollars.is_none().into() }
    }
}

impl ToolUse {
    /// The use that one call makes.
    pub fn of(call: &RecordedCall) -> Self {
        let faulty = !matches!(call.decision, Decision::Valid | Decision::Unchecked);
        Self { calls: 1, conversations: call.first_use.into(), faulty_calls: faulty.into() }
    }
}

/// `part / whole`, or `None` if there is no whole.
pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    if whole > 0.0 { Some(part / whole) } else { None }
}
