//! Reads the name that a client gives its agent, in a header or at the start of its base URL.

use std::sync::Arc;

use http::Uri;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::{Proxy, headers, route};
use crate::base::label;

const PATH_PREFIX: &str = "/agents/";

/// The name that a request's path began with.
#[derive(Clone)]
struct NameInPath(Arc<str>);

/// Moves `/agents/NAME` from a request's path to its extensions, so that all else sees the path as the API knows it.
pub fn take_from_path(proxy: &Proxy, request: &mut Parts) {
    let target = request.uri.path_and_query().map_or("", |target| target.as_str());
    let Some(named) = target.strip_prefix(PATH_PREFIX) else { return };
    let (name, rest) = named.split_at(named.find(['/', '?']).unwrap_or(named.len()));
    // An upstream's own prefix may begin in the same way. A dot segment stays in the path, to be refused.
    if route::by_prefix(&proxy.settings.load().pools, target).is_some() || route::is_dot_segment(name) {
        return;
    }
    let Ok(uri) = Uri::try_from(format!("/{}", rest.strip_prefix('/').unwrap_or(rest))) else { return };
    let name = NameInPath(printable(&percent_decode_str(name).decode_utf8_lossy()));
    request.extensions.insert(name);
    request.uri = uri;
}

/// The agent's name, which is empty if it has none. The header wins, as one client may run several agents.
pub fn of(request: &Parts) -> Arc<str> {
    let header = request.headers.get(headers::AGENT).filter(|name| !name.is_empty());
    match (header, request.extensions.get()) {
        (Some(name), _) => printable(&String::from_utf8_lossy(name.as_bytes())),
        (None, Some(NameInPath(name))) => name.clone(),
        (None, None) => Arc::default(),
    }
}

fn printable(name: &str) -> Arc<str> {
    label(name.replace(char::is_control, " ").trim()).into()
}
