//! A request's row, which is recorded exactly once, however the request ends.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderValue, Response, StatusCode};

use super::body::Body;
use super::failure::Failure;
use super::intake::Claim;
use super::rate_limits;
use super::{Proxy, headers};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::ledger::row::{Outcome, Row};
use crate::telemetry::InFlight;

pub struct Tally {
    pub proxy: Arc<Proxy>,
    /// Its outcome is `Cancelled` until something else is known, as that is the only end that nobody reports.
    pub row: Row,
    pub started: Instant,
    /// The bytes that the request holds.
    pub buffered: Claim,
    slot: Option<Claim>,
    recorded: bool,
    _in_flight: InFlight,
}

impl Tally {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        let at = Time::now();
        let id = format!("{:012x}{}", at.0, Digest(rand::random()).short());
        let row = Row {
            id,
            at,
            upstream: "none".into(),
            api: "other",
            status: CLIENT_LEFT,
            outcome: Outcome::Cancelled,
            ..Row::default()
        };
        Self {
            row,
            started: Instant::now(),
            buffered: proxy.buffered.nothing(),
            slot: None,
            recorded: false,
            _in_flight: proxy.admin.in_flight(),
            proxy,
        }
    }

    pub fn take_slot(&mut self) -> Result<(), Failure> {
        self.slot = Some(self.proxy.requests.claim(1).ok_or_else(|| Failure::busy("limits.requests"))?);
        Ok(())
    }

    /// Notes the head of the upstream's reply.
    pub fn heard<B>(&mut self, response: &Response<B>) {
        self.row.status = response.status().as_u16();
        self.row.limits = rate_limits::read(response.headers());
    }

    pub fn fail(&mut self, failure: &Failure) {
        self.row.outcome = failure.outcome;
        if matches!(failure.outcome, Outcome::UpstreamError | Outcome::Failed) {
            tracing::warn!(id = self.row.id, "{failure}");
        }
    }

    pub fn id(&self) -> Option<HeaderValue> {
        self.row.id.as_str().try_into().ok()
    }

    pub fn record(&mut self) {
        if !std::mem::replace(&mut self.recorded, true) {
            if std::thread::panicking() {
                self.row.outcome = Outcome::Failed;
            }
            let row = Row { duration: self.started.elapsed(), ..std::mem::take(&mut self.row) };
            tracing::debug!(
                id = row.id,
                upstream = &*row.upstream,
                api = row.api,
                status = row.status,
                outcome = row.outcome.code(),
                "served"
            );
            self.proxy.admin.record(row);
        }
    }

    pub fn refuse(&mut self, failure: &Failure, api: crate::wire::Api) -> Response<Body> {
        self.row.status = failure.status.as_u16();
        self.fail(failure);
        failure.response(api)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.record();
    }
}

pub fn outcome_of(status: StatusCode) -> Outcome {
    match status.as_u16() {
        429 => Outcome::RateLimited,
        400..500 => Outcome::Rejected,
        500.. => Outcome::UpstreamError,
        _ => Outcome::Ok,
    }
}

pub fn stamp(mut response: Response<Body>, id: Option<HeaderValue>) -> Response<Body> {
    response.headers_mut().extend(id.map(|id| (headers::REQUEST_ID, id)));
    response
}

/// As nginx has it.
const CLIENT_LEFT: u16 = 499;
