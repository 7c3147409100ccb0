//! What a stored summary says about requests that failed.

use serde::{Deserialize, Serialize};

use crate::ledger::report::failures::FailureLine;
use crate::ledger::row::Outcome;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredFailureLine<'a> {
    upstream: &'a str,
    tenant: &'a str,
    outcome: &'a str,
    status: u16,
    requests: u64,
    example: &'a str,
}

impl<'a> From<&'a FailureLine> for StoredFailureLine<'a> {
    fn from(line: &'a FailureLine) -> Self {
        Self {
            upstream: &line.upstream,
            tenant: &line.tenant,
            outcome: line.outcome.code(),
            status: line.status,
            requests: line.requests,
            example: &line.example,
        }
    }
}

impl From<StoredFailureLine<'_>> for FailureLine {
    fn from(stored: StoredFailureLine<'_>) -> Self {
        Self {
            upstream: stored.upstream.to_owned(),
            tenant: stored.tenant.to_owned(),
            outcome: Outcome::from_code(stored.outcome).unwrap_or_default(),
            status: stored.status,
            requests: stored.requests,
            example: stored.example.to_owned(),
        }
    }
}
