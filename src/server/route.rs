//! Which upstream serves a request. Only the settings name hosts: a request chooses among them, by its path.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode, header};

use super::Settings;
use super::failure::Failure;
use super::headers::{list, text};
use super::pool::Pool;
use crate::config::UpstreamKind;
use crate::wire::Api;
use crate::wire::endpoint::Endpoint;

pub struct Route {
    pub pool: Arc<Pool>,
    /// The path and query, without the upstream's prefix.
    pub target: String,
}

/// The API whose shape an error must have.
pub fn spoken(request: &Parts, endpoint: &Endpoint) -> Api {
    let (headers, path) = (&request.headers, request.uri.path());
    let anthropic = || {
        headers.contains_key("anthropic-version")
            || headers.contains_key("x-api-key")
            || text(headers, header::AUTHORIZATION).contains("sk-ant-")
            || ["/v1/messages", "/api/"].iter().any(|start| path.starts_with(start))
    };
    endpoint.api().unwrap_or_else(|| if anthropic() { Api::Messages } else { Api::Chat })
}

pub fn find(settings: &Settings, request: &Parts, api: Api) -> Result<Route, Failure> {
    let target = request.uri.path_and_query().map_or("", |target| target.as_str());
    if request.method == Method::CONNECT || !target.starts_with('/') {
        return Err(Failure::refused(
            StatusCode::METHOD_NOT_ALLOWED,
            "this is a reverse proxy: set the client's base URL to it",
        ));
    }
    if request.uri.path().split(['/', '\\']).any(climbs) {
        return Err(Failure::refused(StatusCode::BAD_REQUEST, "the path has a `.` or `..` segment"));
    }
    if list(&request.headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket")) {
        return Err(Failure::refused(StatusCode::UPGRADE_REQUIRED, "WebSocket is not served; use HTTP"));
    }
    for pool in &settings.pools {
        let rest = pool.upstream.prefix.as_deref().and_then(|prefix| target.strip_prefix(prefix));
        if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '?'])) {
            return Ok(Route {
                pool: pool.clone(),
                target: if rest.starts_with('/') { rest.to_owned() } else { format!("/{rest}") },
            });
        }
    }
    let unprefixed = settings.pools.iter().filter(|pool| pool.upstream.prefix.is_none());
    let pool = unprefixed.max_by_key(|pool| (pool.upstream.kind == UpstreamKind::Anthropic) == (api == Api::Messages));
    let unserved = || {
        Failure::refused(
            StatusCode::NOT_FOUND,
            "no upstream serves this path; check the prefix in the client's base URL",
        )
    };
    Ok(Route { pool: pool.ok_or_else(unserved)?.clone(), target: target.to_owned() })
}

fn climbs(segment: &str) -> bool {
    segment.starts_with(['.', '%']) && matches!(segment.to_ascii_lowercase().replace("%2e", ".").as_str(), "." | "..")
}
