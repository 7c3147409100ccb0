//! The errors that we give a client in our own name.

use http::StatusCode;

use crate::ledger::row::Outcome;

/// Why a request ends without the upstream's reply, and whose fault that is.
#[derive(Clone, Debug, thiserror::Error)]
#[error("warmfront: {message}")]
pub struct Failure {
    pub status: StatusCode,
    pub outcome: Outcome,
    message: String,
    /// Whether the request is known not to have reached the upstream, so that it is safe to send again.
    pub unsent: bool,
}

impl Failure {
    /// We will not send the request, because of a limit, a policy or its path.
    pub fn refused(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, outcome: Outcome::Refused, message: message.into(), unsent: true }
    }

    /// A limit that all requests share is reached. `limit` is its key in the settings.
    pub fn busy(limit: &str) -> Self {
        Self::refused(StatusCode::SERVICE_UNAVAILABLE, format!("{limit} is reached; try again shortly"))
    }

    pub fn too_slow() -> Self {
        Self::refused(StatusCode::REQUEST_TIMEOUT, "the body came more slowly than limits.body_timeout allows")
    }

    /// The client left while it was sending its body.
    pub fn cancelled() -> Self {
        Self { outcome: Outcome::Cancelled, ..Self::refused(StatusCode::BAD_REQUEST, "the body broke off") }
    }

    /// We began the request and cannot finish it.
    pub fn failed(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, outcome: Outcome::Failed, message: message.into(), unsent: false }
    }

    /// The upstream cannot be reached, or its reply is of no use.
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
}

/// How a request ended whose client got the upstream's reply with this status.
pub fn outcome_of(status: StatusCode) -> Outcome {
    match status.as_u16() {
        429 => Outcome::RateLimited,
        400..500 => Outcome::Rejected,
        500.. => Outcome::UpstreamError,
        _ => Outcome::Ok,
    }
}
