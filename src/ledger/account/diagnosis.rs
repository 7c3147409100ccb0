//! Decides whether the cache missed, and why.

use super::{Account, Footprint, ModelledPrompt, tolerance};
use crate::cache::estimator::TokenEstimator;
use crate::cache::miss::{Miss, Reason};
use crate::model::CacheStyle;
use crate::model::charge::Charge;
use crate::model::tokens::{Lifetime, TokenKind, Tokens};

/// The size of a prompt and how much of it was read from the cache, either as reported or as forecast.
#[derive(Clone, Copy)]
struct CacheRead {
    read_tokens: u64,
    prompt_tokens: u64,
}

/// Why the cache missed, and the place in the prompt that is to blame, which is empty if no place is.
struct Cause<'a> {
    reason: Reason,
    place: &'a str,
}

impl Cause<'_> {
    fn general(reason: Reason) -> Self {
        Self { reason, place: "" }
    }
}

impl Account {
    /// Why the cache will miss, if it will.
    pub fn predicted(&self) -> Option<Reason> {
        let read_tokens = match &self.previous {
            Some(previous) if self.provider_holds_history && !self.has_expired(previous) => previous.tokens.into(),
            _ => self.estimator.first(&self.sent.chain, self.sent.forecast.read),
        };
        let read = CacheRead { read_tokens, prompt_tokens: self.estimator.total(&self.sent.chain) };
        self.diagnose(read, &self.estimator).map(|miss| miss.reason)
    }

    /// Why the cache missed on the first call, if it did, and what that cost.
    pub fn miss(&self, first: &Charge) -> Option<Miss> {
        if !first.usage.cache_reported {
            return None;
        }
        let used = first.usage.tokens;
        let read = CacheRead { read_tokens: used[TokenKind::Read], prompt_tokens: used.prompt() };
        let mut miss = self.diagnose(read, &self.fitted(first))?;
        if let Some(paid) = first.price(&used)
            && let Some(without_miss) = first.price(&with_more_read(used, miss.tokens))
        {
            miss.dollars = Some(paid - without_miss);
        }
        Some(miss)
    }

    /// The miss, without its price, if notably less was read than could have been.
    fn diagnose(&self, read: CacheRead, estimator: &TokenEstimator) -> Option<Miss> {
        let lost_tokens = self.readable_tokens(estimator).min(read.prompt_tokens).saturating_sub(read.read_tokens);
        let is_below_minimum = read.prompt_tokens < u64::from(self.sent.chain.caching.minimum);
        let tolerated = if is_below_minimum { 0 } else { tolerance(read.prompt_tokens) };
        if lost_tokens <= tolerated {
            return None;
        }
        let cause = if is_below_minimum { Cause::general(Reason::BelowMinimum) } else { self.cause(read, estimator)? };
        let volatile = match &self.fingerprint.divergence {
            Some(divergence) => {
                !self.provider_holds_history && divergence.place == cause.place && divergence.is_volatile()
            }
            None => false,
        };
        Some(Miss { reason: cause.reason, place: cause.place.to_owned(), volatile, tokens: lost_tokens, dollars: None })
    }

    /// How much a perfect cache could have served: the conversation's previous prompt, or the prefix that this one
    /// shares with others, whichever is longer.
    fn readable_tokens(&self, estimator: &TokenEstimator) -> u64 {
        let ModelledPrompt { chain, forecast } = &self.sent;
        let previous_tokens = match &self.previous {
            Some(previous) => match previous.extent_in(chain) {
                Some(segments) => estimator.first(chain, segments),
                None => previous.tokens.into(),
            },
            None => 0,
        };
        let shared_tokens =
            if self.provider_holds_history { 0 } else { estimator.first(chain, chain.head.max(forecast.known)) };
        previous_tokens.max(shared_tokens)
    }

    /// The first explanation that fits, from the most certain to the least. `None` if nothing could have been cached.
    fn cause(&self, read: CacheRead, estimator: &TokenEstimator) -> Option<Cause<'_>> {
        let ModelledPrompt { chain, forecast } = &self.sent;
        let needs_breakpoints = chain.caching.style != CacheStyle::Automatic;
        if needs_breakpoints && chain.marks.is_empty() && !self.provider_holds_history {
            return Some(Cause::general(Reason::NoBreakpoint));
        }
        if self.previous.is_some()
            && let Some(change) = self.change_in_prompt()
        {
            return Some(change);
        }
        if let Some(reason) = self.reason_in_cache() {
            return Some(Cause::general(reason));
        }
        let forecast_tokens = estimator.first(chain, forecast.read);
        let is_below_forecast = forecast_tokens > read.read_tokens + tolerance(read.prompt_tokens);
        if is_below_forecast || self.previous.is_some() {
            return Some(Cause::general(Reason::Unknown));
        }

        // The request opens a conversation, so any change is one from the opening request of another.
        if let Some(change) = self.change_in_prompt() {
            return Some(change);
        }
        let writes_only_history = forecast.writes.iter().all(|(end, _)| *end > chain.head);
        if writes_only_history && estimator.first(chain, chain.head) < u64::from(chain.caching.minimum) {
            return None;
        }
        Some(Cause::general(Reason::FirstUse))
    }

    /// Where the prompt differs from the earlier one that it was compared with.
    fn change_in_prompt(&self) -> Option<Cause<'_>> {
        if self.provider_holds_history {
            return None;
        }
        let divergence = self.fingerprint.divergence.as_ref()?;
        Some(Cause { reason: divergence.reason, place: divergence.place.as_str() })
    }

    /// Why the cache could not serve a prefix that has not changed.
    fn reason_in_cache(&self) -> Option<Reason> {
        let forecast = &self.sent.forecast;
        if forecast.known > forecast.live {
            return Some(Reason::Expired);
        }
        if forecast.live > forecast.read {
            return Some(Reason::Lookback);
        }
        if self.raced {
            return Some(Reason::ConcurrentStart);
        }
        let previous = self.previous.as_ref()?;
        if previous.lifetime.is_none() {
            return Some(Reason::NoBreakpoint);
        }
        if self.has_expired(previous) {
            return Some(Reason::Expired);
        }
        None
    }

    fn has_expired(&self, previous: &Footprint) -> bool {
        let lifetime = previous.lifetime.unwrap_or(self.sent.chain.caching.short);
        self.at.since(previous.at) >= lifetime.duration()
    }
}

/// The usage if `count` more of its tokens had been read. Lost tokens come first in the prompt, and so do the
/// longest-lived writes, so they are taken from those first.
fn with_more_read(mut tokens: Tokens, count: u64) -> Tokens {
    let writes = Lifetime::ALL.into_iter().rev().map(TokenKind::Write);
    let mut left = count;
    for kind in writes.chain([TokenKind::Input]) {
        let moved = left.min(tokens[kind]);
        tokens[kind] -= moved;
        tokens[TokenKind::Read] += moved;
        left -= moved;
    }
    tokens
}
