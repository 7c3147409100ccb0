//! Which headers pass, and the few that we add.

use std::time::Duration;

use http::header::{self, AsHeaderName, HeaderMap, HeaderName, HeaderValue};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-warmfront-request-id");
pub const MISS: HeaderName = HeaderName::from_static("x-warmfront-miss");
pub const RECOVERED: HeaderName = HeaderName::from_static("x-warmfront-recovered");
pub const MODE: HeaderName = HeaderName::from_static("x-warmfront-mode");
pub const BREAKPOINTS: HeaderName = HeaderName::from_static("x-warmfront-breakpoints");
const BETA: HeaderName = HeaderName::from_static("anthropic-beta");

/// Empty for a header that is absent, or is no plain text.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

/// The values of a header that is a list, on however many lines.
pub fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|line| line.split(','))
        .map(str::trim)
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<&str> = list(headers, header::CONNECTION).collect();
    let is_hop = |name: &&HeaderName| {
        let known = [
            "connection",
            "keep-alive",
            "proxy-connection",
            "proxy-authenticate",
            "proxy-authorization",
            "te",
            "transfer-encoding",
            "upgrade",
        ];
        known.contains(&name.as_str()) || named.iter().any(|named| named.eq_ignore_ascii_case(name.as_str()))
    };
    let hops: Vec<HeaderName> = headers.keys().filter(is_hop).cloned().collect();
    hops.into_iter().for_each(|name| drop(headers.remove(name)));
}

/// Leaves the headers that are meant for the upstream.
pub fn for_upstream(headers: &mut HeaderMap) {
    strip_hop_by_hop(headers);
    [header::HOST, header::EXPECT, MODE, BREAKPOINTS].into_iter().for_each(|name| drop(headers.remove(name)));
    // Each value is a slice of the connection's read buffer, and would keep all of it for as long as a stream lasts.
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
    }
}

/// Compression would hide a reply's usage from us, and may hold its events back.
pub fn ask_for_plain(headers: &mut HeaderMap) {
    if headers.contains_key(header::ACCEPT_ENCODING) {
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
}

/// For a body that we have changed or decoded.
pub fn forget_body(headers: &mut HeaderMap) {
    [header::CONTENT_LENGTH, header::CONTENT_ENCODING].into_iter().for_each(|name| drop(headers.remove(name)));
}

/// Adds the betas that the client has not named itself.
pub fn add_betas(headers: &mut HeaderMap, betas: &[&str]) {
    if betas.is_empty() {
        return;
    }
    let theirs: Vec<&str> = list(headers, BETA).filter(|beta| !beta.is_empty()).collect();
    let missing: Vec<&str> = betas.iter().copied().filter(|beta| !theirs.contains(beta)).collect();
    if let Some(Ok(all)) = (!missing.is_empty()).then(|| HeaderValue::try_from([theirs, missing].concat().join(","))) {
        headers.insert(BETA, all);
    }
}

pub fn has_beta(headers: &HeaderMap, prefix: &str) -> bool {
    list(headers, BETA).any(|beta| beta.starts_with(prefix))
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    text(headers, header::CONTENT_TYPE).get(..17).is_some_and(|kind| kind.eq_ignore_ascii_case("text/event-stream"))
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |name, unit: f64| Duration::try_from_secs_f64(text(headers, name).parse::<f64>().ok()? * unit).ok();
    seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0))
}
