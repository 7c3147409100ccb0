//! Our own errors, and the one place that turns them into responses.

use std::error::Error;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, UPGRADE};
use http::{HeaderValue, Response, StatusCode};

use super::body::Body;
use crate::ledger::row::Outcome;
use crate::wire::Api;

#[derive(Clone, Debug, thiserror::Error)]
#[error("warmfront: {message}")]
pub struct Failure {
    pub status: StatusCode,
    /// Whose fault it is.
    pub outcome: Outcome,
    message: String,
    /// Whether the request is known not to have reached the upstream.
    pub unsent: bool,
}

impl Failure {
    pub fn refused(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, outcome: Outcome::Refused, message: message.into(), unsent: true }
    }

    pub fn busy(limit: &str) -> Self {
        Self::refused(StatusCode::SERVICE_UNAVAILABLE, format!("{limit} is reached; try again shortly"))
    }

    pub fn too_slow() -> Self {
        Self::refused(StatusCode::REQUEST_TIMEOUT, "the body came more slowly than limits.body_timeout allows")
    }

    pub fn cancelled() -> Self {
        Self { outcome: Outcome::Cancelled, ..Self::refused(StatusCode::BAD_REQUEST, "the body broke off") }
    }

    pub fn failed(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, outcome: Outcome::Failed, message: message.into(), unsent: false }
    }

    pub fn upstream(status: StatusCode, message: impl Into<String>) -> Self {
        Self { outcome: Outcome::UpstreamError, ..Self::failed(status, message) }
    }

    pub fn bug() -> Self {
        Self::failed(StatusCode::INTERNAL_SERVER_ERROR, "a bug ended this request; the log says where")
    }

    pub fn store_is_down() -> Self {
        Self::failed(StatusCode::SERVICE_UNAVAILABLE, "the store, which this request needs, is down; try again shortly")
    }

    #[must_use]
    pub fn unsent(self, unsent: bool) -> Self {
        Self { unsent, ..self }
    }

    pub fn json(&self, api: Api) -> Bytes {
        api.dialect().error(self.status, &self.to_string())
    }

    pub fn response(&self, api: Api) -> Response<Body> {
        let mut response = Response::new(self.json(api).into());
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match (self.status, self.outcome) {
            (StatusCode::SERVICE_UNAVAILABLE, _) => headers.insert(RETRY_AFTER, HeaderValue::from_static("1")),
            (StatusCode::UPGRADE_REQUIRED, _) => headers.insert(UPGRADE, HeaderValue::from_static("HTTP/2")),
            // The model has been paid for its tries, and the SDK's own would end the same way.
            (StatusCode::BAD_GATEWAY, Outcome::Failed) => {
                headers.insert("x-should-retry", HeaderValue::from_static("false"))
            }
            _ => None,
        };
        response
    }
}

pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
