//! The one place that turns our own errors into responses.

use std::error::Error;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, RETRY_AFTER, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use super::body::Body;
use super::pool::Pool;
use super::route;
pub use crate::conversation::failure::Failure;
use crate::ledger::row::Outcome;
use crate::provider::{self, Provider};
use crate::wire::Api;

/// The form that an error must have for the client's SDK to understand it.
#[derive(Clone, Copy)]
pub struct ErrorFormat {
    provider: &'static dyn Provider,
    api: Api,
}

impl ErrorFormat {
    /// This goes by the request, because one that no upstream serves needs an error too. Only a cloud's prefix says more.
    pub fn of(request: &Parts, pools: &[Arc<Pool>]) -> Self {
        let target = request.uri.path();
        let to = |provider: &'static dyn Provider, target: &str| Self {
            provider,
            api: provider.error_form(&request.method, target),
        };
        match route::by_prefix(pools, target).map(|route| (route.pool.upstream.kind.provider(), route.target)) {
            Some((provider, target)) if provider.traits().is_cloud => to(provider, &target),
            _ => to(provider::likeliest(request), target),
        }
    }

    pub fn response(self, failure: &Failure) -> Response<Body> {
        let mut response = Response::new(self.api.dialect().error(failure.status, &failure.to_string()).into());
        *response.status_mut() = failure.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.provider.label_error(failure.status, headers);
        if failure.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        } else if failure.status == StatusCode::UPGRADE_REQUIRED {
            headers.insert(UPGRADE, HeaderValue::from_static("HTTP/2"));
        } else if failure.status == StatusCode::BAD_GATEWAY && failure.outcome == Outcome::Failed {
            // The model has been paid for its tries, and the SDK's own would end in the same way.
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}

/// An error, then its cause, and so on.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
