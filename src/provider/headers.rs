//! Reads and writes the headers that mean something to providers.

use std::time::Duration;

use http::header::{AsHeaderName, HeaderMap, HeaderName, HeaderValue};

const BETA: HeaderName = HeaderName::from_static("anthropic-beta");

/// A header's value. It is empty for a header that is absent, or is not plain text.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

/// The items of a header that is a comma-separated list, on however many lines it came.
pub fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// Adds the betas that the client has not named itself.
pub(super) fn add_betas(headers: &mut HeaderMap, betas: &[&str]) {
    if betas.is_empty() {
        return;
    }
    let mut all: Vec<&str> = list(headers, BETA).filter(|beta| !beta.is_empty()).collect();
    let clients = all.len();
    for beta in betas {
        if !all.contains(beta) {
            all.push(beta);
        }
    }
    if all.len() > clients
        && let Ok(value) = HeaderValue::try_from(all.join(","))
    {
        headers.insert(BETA, value);
    }
}

pub(super) fn has_beta(headers: &HeaderMap, prefix: &str) -> bool {
    list(headers, BETA).any(|beta| beta.starts_with(prefix))
}

/// How long a reply asks its caller to wait before another try.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let read = |name: &str, seconds_per_unit: f64| {
        let units: f64 = text(headers, name).parse().ok()?;
        Duration::try_from_secs_f64(units * seconds_per_unit).ok()
    };
    read("retry-after-ms", 0.001).or_else(|| read("retry-after", 1.0))
}

/// The id that the provider's support knows a call by. It is empty if the reply has none.
pub fn request_id(headers: &HeaderMap) -> &str {
    let names = ["request-id", "x-request-id", "apim-request-id", "x-amzn-requestid", "x-litellm-call-id"];
    names.into_iter().map(|name| text(headers, name)).find(|id| !id.is_empty()).unwrap_or_default()
}
