//! The requests that got no answer from a model, by whose they were and how they ended.

use serde::Serialize;

use super::entry::{RequestRecord, ShortId};
use super::sum_table::SumLine;
use crate::ledger::row::Outcome;

/// One tenant's requests to one upstream that failed in the same way. Rate limits and the upstream's own errors are
/// not among them, as the totals count those.
#[derive(Clone, Debug, Serialize)]
pub struct FailureLine {
    pub upstream: String,
    /// Empty if the upstream has accepted nothing from it, as with a wrong key.
    pub tenant: String,
    pub outcome: Outcome,
    pub status: u16,
    pub requests: u64,
    /// The id of the latest.
    pub example: String,
}

impl FailureLine {
    /// Returns `None` for a request that did not fail, or that the totals count.
    pub fn of(request: &RequestRecord) -> Option<Self> {
        let has_failed = match request.outcome {
            Outcome::Rejected | Outcome::Refused | Outcome::Failed => true,
            // To stop a stream is normal. To leave before any reply is what a client does whose timeout is too short.
            Outcome::Cancelled => !request.reached_model(),
            // An upstream whose URL is wrong often answers with a redirect.
            Outcome::Ok => matches!(request.status, 301..=303 | 307 | 308) && request.api != "other",
            Outcome::RateLimited | Outcome::UpstreamError => false,
        };
        if !has_failed {
            return None;
        }
        Some(Self {
            upstream: request.upstream.to_owned(),
            tenant: request.tenant.to_owned(),
            outcome: request.outcome,
            status: request.status,
            requests: 1,
            example: request.id.to_owned(),
        })
    }

    /// Lines with the same key are added up.
    pub fn key(&self) -> ShortId {
        let names = ShortId::of(&self.upstream).and(ShortId::of(&self.tenant));
        names.and(ShortId::of(self.outcome.code())).and(ShortId(self.status.into()))
    }
}

impl SumLine for FailureLine {
    fn merge(&mut self, other: Self) {
        self.requests += other.requests;
        // An id begins with its request's time.
        if other.example > self.example {
            self.example = other.example;
        }
    }

    fn weight(&self) -> f64 {
        self.requests as f64
    }
}
