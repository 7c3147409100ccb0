//! Chooses the upstream that serves a request. Only the settings name hosts, and a request can only choose among them.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode, header};

use super::failure::Failure;
use super::headers::list;
use super::pool::Pool;

/// Where a request goes.
pub struct Route {
    pub pool: Arc<Pool>,
    /// The path and query, without the upstream's prefix.
    pub target: String,
}

/// An upstream's prefix decides if the path has one. Otherwise the upstream whose provider fits the request best does.
pub fn find(pools: &[Arc<Pool>], request: &Parts) -> Result<Route, Failure> {
    let target = request.uri.path_and_query().map_or("", |target| target.as_str());
    refuse_unservable(request, target)?;
    for pool in pools {
        if let Some(target) = pool.upstream.prefix.as_deref().and_then(|prefix| without_prefix(target, prefix)) {
            return Ok(Route { pool: pool.clone(), target });
        }
    }
    let unprefixed = pools.iter().filter(|pool| pool.upstream.prefix.is_none());
    match unprefixed.max_by_key(|pool| pool.upstream.kind.provider().affinity(request)) {
        Some(pool) => Ok(Route { pool: pool.clone(), target: target.to_owned() }),
        None => Err(Failure::refused(StatusCode::NOT_FOUND, NO_UPSTREAM)),
    }
}

fn refuse_unservable(request: &Parts, target: &str) -> Result<(), Failure> {
    if request.method == Method::CONNECT || !target.starts_with('/') {
        return Err(Failure::refused(StatusCode::METHOD_NOT_ALLOWED, NOT_A_FORWARD_PROXY));
    }
    if request.uri.path().split(['/', '\\']).any(is_dot_segment) {
        return Err(Failure::refused(StatusCode::BAD_REQUEST, "the path has a `.` or `..` segment"));
    }
    if list(&request.headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket")) {
        return Err(Failure::refused(StatusCode::UPGRADE_REQUIRED, "WebSocket is not served; use HTTP"));
    }
    Ok(())
}

/// Returns `None` unless the prefix is one or more whole segments at the start of the target.
fn without_prefix(target: &str, prefix: &str) -> Option<String> {
    let rest = target.strip_prefix(prefix)?;
    match rest.chars().next() {
        Some('/') => Some(rest.to_owned()),
        Some('?') | None => Some(format!("/{rest}")),
        Some(_) => None,
    }
}

/// Such a segment could climb out of the upstream's base path.
fn is_dot_segment(segment: &str) -> bool {
    segment.starts_with(['.', '%']) && matches!(segment.to_ascii_lowercase().replace("%2e", ".").as_str(), "." | "..")
}

const NO_UPSTREAM: &str = "no upstream serves this path; check the prefix in the client's base URL";
const NOT_A_FORWARD_PROXY: &str = "this is a reverse proxy: set the client's base URL to it";
