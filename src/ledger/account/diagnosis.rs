//! Decides whether the cache missed, and why.

use super::{Account, ModelledPrompt, SentPrompt, tolerance};
use crate::base::time::Time;
use crate::cache::estimator::TokenEstimator;
use crate::cache::miss::{Miss, Pattern, PinSaving, Reason};
use crate::model::CacheStyle;
use crate::model::charge::Charge;
use crate::model::tokens::TokenKind;

/// The size of a prompt and how much of it was read from the cache, either as reported or as forecast.
#[derive(Clone, Copy)]
struct CacheRead {
    read_tokens: u64,
    prompt_tokens: u64,
}

impl Account {
    /// Why the cache will miss, if it will.
    pub fn predicted(&self) -> Option<Reason> {
        let read_tokens = match &self.comparison.previous {
            Some(previous) if self.provider_holds_history && !self.has_expired(previous) => previous.tokens.into(),
            _ => self.estimator.first(&self.sent.chain, self.sent.forecast.read),
        };
        let mut prompt_tokens = self.estimator.total(&self.sent.chain);
        if self.provider_holds_history && self.sent.chain.trailing_weight > 0 {
            prompt_tokens += read_tokens;
        }
        self.diagnose(CacheRead { read_tokens, prompt_tokens }, &self.estimator).map(|miss| miss.reason)
    }

    /// Why the cache missed on the first call, if it did, and what that cost.
    pub fn miss(&self, first: &Charge) -> Option<Miss> {
        if !first.usage.cache_reported {
            return None;
        }
        let used = first.usage.tokens;
        let read = CacheRead { read_tokens: used[TokenKind::Read], prompt_tokens: used.prompt() };
        let miss = self.diagnose(read, &self.fitted(first))?;
        Some(self.with_prices(miss, first))
    }

    /// The miss, without its price, if notably less was read than could have been. Of two, it is the larger.
    fn diagnose(&self, read: CacheRead, estimator: &TokenEstimator) -> Option<Miss> {
        if self.names_explicit_cache {
            return None;
        }
        let misses = [self.miss_in_prefix(read, estimator), self.miss_in_instructions(read, estimator)];
        misses.into_iter().flatten().max_by_key(|miss| miss.tokens)
    }

    fn miss_in_prefix(&self, read: CacheRead, estimator: &TokenEstimator) -> Option<Miss> {
        let chain = &self.sent.chain;
        let cacheable_tokens = read.prompt_tokens.saturating_sub(estimator.of_text(chain.trailing_weight));
        let tokens = self.readable_tokens(estimator).min(cacheable_tokens).saturating_sub(read.read_tokens);
        let is_below_minimum = cacheable_tokens < u64::from(chain.caching.minimum);
        let tolerated = if is_below_minimum { 0 } else { tolerance(read.prompt_tokens) };
        if tokens <= tolerated {
            return None;
        }
        let cause = match &self.comparison.previous {
            _ if is_below_minimum => general(Reason::BelowMinimum),
            Some(previous) => self.cause_in_conversation(previous, read, estimator),
            None => self.cause_at_opening(read, tokens, estimator)?,
        };
        let pin_saving = self.pinnable_tokens(&cause, tokens, estimator);
        Some(Miss { tokens, pin_saving: pin_saving.map(|tokens| PinSaving { tokens, dollars: None }), ..cause })
    }

    /// Instructions that follow the history are paid for in full each time, though they could have been read.
    fn miss_in_instructions(&self, read: CacheRead, estimator: &TokenEstimator) -> Option<Miss> {
        let chain = &self.sent.chain;
        let instructions = self.comparison.repeated_instructions.as_ref()?;
        let repeated_tokens = estimator.of_text(chain.trailing_weight.saturating_sub(instructions.new_bytes));
        let tokens = repeated_tokens.min(read.prompt_tokens.saturating_sub(read.read_tokens));
        // Another conversation could have shared only the tools and the instructions.
        let prefix_tokens = match self.comparison.previous {
            Some(_) => read.prompt_tokens,
            None => estimator.first(chain, chain.head) + tokens,
        };
        if tokens <= tolerance(read.prompt_tokens)
            || prefix_tokens < u64::from(chain.caching.minimum)
            || !self.is_recent(instructions.last_sent)
        {
            return None;
        }
        let is_pinnable = self.comparison.could_pin && self.prompt_would_be_read();
        Some(Miss {
            pattern: if is_pinnable { Pattern::Pinnable } else { Pattern::General },
            place: instructions.place.clone(),
            tokens,
            pin_saving: is_pinnable.then_some(PinSaving { tokens, dollars: None }),
            ..general(Reason::UncachedInstructions)
        })
    }

    /// Whether nothing has changed that comes before the end of the system prompt.
    fn prompt_would_be_read(&self) -> bool {
        self.comparison.divergence.as_ref().is_none_or(|divergence| divergence.reason == Reason::HistoryChanged)
    }

    /// How many of the lost tokens `pin_system` would have kept. The new lines must be written in any case.
    fn pinnable_tokens(&self, cause: &Miss, lost_tokens: u64, estimator: &TokenEstimator) -> Option<u64> {
        if cause.pattern != Pattern::Pinnable || self.has_expired(self.comparison.previous.as_ref()?) {
            return None;
        }
        let new_bytes = self.comparison.divergence.as_ref()?.small_edit_bytes?;
        lost_tokens.checked_sub(estimator.of_text(new_bytes))
    }

    /// How much a perfect cache could have served: the conversation's previous prompt, or the prefix that this one
    /// shares with others, whichever is longer.
    fn readable_tokens(&self, estimator: &TokenEstimator) -> u64 {
        let ModelledPrompt { chain, forecast } = &self.sent;
        let comparison = &self.comparison;
        let mut previous_tokens = match &comparison.previous {
            Some(previous) => match previous.extent_in(chain) {
                Some(segments) if !self.provider_holds_history => estimator.first(chain, segments),
                _ => previous.tokens.into(),
            },
            None => 0,
        };
        // What the client has dropped from its history is not sent again, and so is not lost.
        if let Some(segments) = comparison.segments_before_reply {
            previous_tokens = previous_tokens.min(estimator.first(chain, segments));
        }
        if self.provider_holds_history {
            return previous_tokens;
        }
        let unmarked = comparison.unmarked_prefix.map_or(0, |prefix| prefix.segments);
        previous_tokens.max(estimator.first(chain, chain.head.max(forecast.known).max(unmarked)))
    }

    /// The first explanation that fits, from the most certain to the least.
    ///
    /// A change comes before a lack of markers. No marker would have helped, and we stop marking what is never read.
    fn cause_in_conversation(&self, previous: &SentPrompt, read: CacheRead, estimator: &TokenEstimator) -> Miss {
        if let Some(change) = self.change_in_prompt() {
            return change;
        }
        if self.lacks_markers() {
            return general(Reason::NoBreakpoint);
        }
        if let Some(reason) = self.reason_in_cache() {
            return general(reason);
        }
        if previous.lifetime.is_none() && self.takes_markers() {
            return general(Reason::NoBreakpoint);
        }
        if previous.has_unmarked_tail && self.takes_markers() && !self.is_below_forecast(read, estimator) {
            return Miss { pattern: Pattern::MarkersLeftBehind, ..general(Reason::NoBreakpoint) };
        }
        general(if self.has_expired(previous) { Reason::Expired } else { Reason::Unknown })
    }

    /// The same for a request that opens a conversation. `None` if nothing could have been cached.
    fn cause_at_opening(&self, read: CacheRead, lost_tokens: u64, estimator: &TokenEstimator) -> Option<Miss> {
        let ModelledPrompt { chain, forecast } = &self.sent;
        if !self.lacks_markers() {
            if let Some(reason) = self.reason_in_cache() {
                return Some(general(reason));
            }
            if self.is_below_forecast(read, estimator) {
                return Some(general(Reason::Unknown));
            }
        }
        // Both a missing marker and a change may have lost tokens. The one that lost more of them is named.
        if let Some(prefix) = self.comparison.unmarked_prefix
            && estimator.first(chain, prefix.segments).saturating_sub(read.read_tokens) * 2 >= lost_tokens
        {
            if !self.is_recent(prefix.last_sent) && !self.lacks_markers() {
                return Some(general(Reason::Expired));
            }
            if !self.takes_markers() {
                return Some(general(Reason::Unknown));
            }
            return Some(Miss { pattern: Pattern::SharedPrefix, ..general(Reason::NoBreakpoint) });
        }
        if let Some(change) = self.change_in_prompt() {
            return Some(change);
        }
        if self.lacks_markers() {
            return Some(general(Reason::NoBreakpoint));
        }
        let writes_only_history = forecast.writes.iter().all(|(end, _)| *end > chain.head);
        if writes_only_history && estimator.first(chain, chain.head) < u64::from(chain.caching.minimum) {
            return None;
        }
        Some(general(Reason::FirstUse))
    }

    /// Where the prompt differs from the earlier one that it was compared with.
    fn change_in_prompt(&self) -> Option<Miss> {
        let divergence = self.comparison.divergence.as_ref()?;
        Some(Miss {
            pattern: divergence.pattern,
            place: divergence.place.clone(),
            lines: divergence.lines,
            volatile: divergence.volatile,
            ..general(divergence.reason)
        })
    }

    /// Why the cache could not serve a prefix that it has been given.
    fn reason_in_cache(&self) -> Option<Reason> {
        let forecast = &self.sent.forecast;
        if forecast.known > forecast.live {
            return Some(Reason::Expired);
        }
        if forecast.live > forecast.read {
            return Some(Reason::Lookback);
        }
        self.raced.then_some(Reason::ConcurrentStart)
    }

    fn takes_markers(&self) -> bool {
        self.sent.chain.caching.style != CacheStyle::Automatic
    }

    fn lacks_markers(&self) -> bool {
        self.takes_markers() && self.sent.chain.marks.is_empty() && !self.provider_holds_history
    }

    fn is_below_forecast(&self, read: CacheRead, estimator: &TokenEstimator) -> bool {
        estimator.first(&self.sent.chain, self.sent.forecast.read) > read.read_tokens + tolerance(read.prompt_tokens)
    }

    fn has_expired(&self, previous: &SentPrompt) -> bool {
        let lifetime = previous.lifetime.unwrap_or(self.sent.chain.caching.short);
        self.at.since(previous.at) >= lifetime.duration()
    }

    /// Whether an entry that had been written at that time would still be in the cache.
    fn is_recent(&self, sent_at: Time) -> bool {
        self.at.since(sent_at) < self.sent.chain.caching.short.duration()
    }
}

/// A miss that has no place in the prompt, and no size yet.
fn general(reason: Reason) -> Miss {
    Miss { reason, ..Miss::default() }
}
