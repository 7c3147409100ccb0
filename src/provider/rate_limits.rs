//! Reads the vendors' rate-limit headers.

use http::HeaderMap;

use crate::ledger::row::{Limit, RateLimits};

pub fn read(headers: &HeaderMap) -> RateLimits {
    let mut limits = RateLimits::default();
    for (name, value) in headers {
        let Some((resource, figure)) = split_name(name.as_str()) else { continue };
        let Some(number) = value.to_str().ok().and_then(|text| text.parse().ok()) else { continue };
        let limit = match resource {
            "requests" => &mut limits.requests,
            "tokens" => &mut limits.tokens,
            "input-tokens" => &mut limits.input_tokens,
            "output-tokens" => &mut limits.output_tokens,
            _ => continue,
        };
        let limit = limit.get_or_insert(Limit { per_minute: 0, remaining: u64::MAX });
        match figure {
            "limit" => limit.per_minute = number,
            "remaining" => limit.remaining = number,
            _ => {}
        }
    }
    for limit in [&mut limits.requests, &mut limits.tokens, &mut limits.input_tokens, &mut limits.output_tokens] {
        *limit = limit.and_then(plausible);
    }
    limits
}

/// What a header limits, and which figure of that it gives. The two vendors write these in opposite orders.
fn split_name(name: &str) -> Option<(&str, &str)> {
    if let Some(rest) = name.strip_prefix("anthropic-ratelimit-") {
        return rest.rsplit_once('-');
    }
    let (figure, resource) = name.strip_prefix("x-ratelimit-")?.split_once('-')?;
    Some((resource, figure))
}

/// What remains says nothing without the limit itself, and cannot be more than the limit.
fn plausible(limit: Limit) -> Option<Limit> {
    if limit.per_minute == 0 {
        return None;
    }
    Some(Limit { remaining: limit.remaining.min(limit.per_minute), ..limit })
}
