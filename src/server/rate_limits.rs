//! The vendors' rate-limit headers.

use http::HeaderMap;

use crate::ledger::row::{Limit, RateLimits};

pub fn read(headers: &HeaderMap) -> RateLimits {
    let mut limits = RateLimits::default();
    for (name, value) in headers {
        let name = name.as_str();
        let anthropic = || name.strip_prefix("anthropic-ratelimit-")?.rsplit_once('-');
        let openai = || name.strip_prefix("x-ratelimit-")?.split_once('-').map(|(figure, what)| (what, figure));
        let Some((what, figure @ ("limit" | "remaining"))) = anthropic().or_else(openai) else { continue };
        let Some(number) = value.to_str().ok().and_then(|text| text.parse().ok()) else { continue };
        let limit = match what {
            "requests" => &mut limits.requests,
            "tokens" => &mut limits.tokens,
            "input-tokens" => &mut limits.input_tokens,
            "output-tokens" => &mut limits.output_tokens,
            _ => continue,
        };
        let limit = limit.get_or_insert(Limit { per_minute: 0, remaining: u64::MAX });
        *(if figure == "limit" { &mut limit.per_minute } else { &mut limit.remaining }) = number;
    }
    for limit in [&mut limits.requests, &mut limits.tokens, &mut limits.input_tokens, &mut limits.output_tokens] {
        *limit = limit
            .filter(|limit| limit.per_minute > 0)
            .map(|Limit { per_minute, remaining }| Limit { per_minute, remaining: remaining.min(per_minute) });
    }
    limits
}
