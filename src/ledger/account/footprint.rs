//! What one request hands on to the account of its conversation's next request.

use super::Account;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::chain::PrefixChain;
use crate::cache::forecast::CacheEntry;
use crate::model::CacheStyle;
use crate::model::tokens::Lifetime;

/// A footprint is stored with every turn, so it keeps only the longest few cache entries of each prompt.
const ENTRIES_PER_PROMPT: usize = 3;

/// What a conversation's last request left behind. The journal keeps it, so that any replica can carry on the account.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub at: Time,
    /// The index and the key of the prompt's last segment that could be cached.
    pub end: Option<(u32, Digest)>,
    /// The size of the prompt, with any history that the provider holds.
    pub tokens: u32,
    /// The lifetime of the breakpoint at the tail, if there was one.
    pub lifetime: Option<Lifetime>,
    /// Whether any earlier pause in the conversation outlasted the short lifetime.
    pub has_paused: bool,
    /// The longest cache entries that the request stored.
    pub stores: Vec<CacheEntry>,
    /// How many more tokens the prompt would have had if sent directly.
    pub surplus: i32,
}

impl Footprint {
    /// Whether any pause, counting the one that lasts until `now`, has outlasted the `short` lifetime.
    pub fn has_paused_by(&self, now: Time, short: Lifetime) -> bool {
        self.has_paused || now.since(self.at) >= short.duration()
    }

    /// If `chain` begins with the prompt that left this footprint, how many of its segments that prompt covers.
    pub fn extent_in(&self, chain: &PrefixChain) -> Option<usize> {
        let (last, key) = self.end?;
        let last = last as usize;
        if last < chain.len() && chain.key(last) == key { Some(last + 1) } else { None }
    }
}

impl Account {
    /// What this request leaves behind. An observed conversation leaves what `optimize` would have.
    pub fn footprint(&self) -> Footprint {
        let chain = &self.shadow.as_ref().unwrap_or(&self.sent).chain;
        let mut tokens = self.estimator.total(chain);
        let mut surplus = match &self.direct {
            Some(direct) => (self.estimator.total(&direct.chain) as i64 - tokens as i64) as i32,
            None => 0,
        };
        if self.provider_holds_history
            && let Some(previous) = &self.previous
        {
            // The provider holds the previous prompt, whose count includes the tools and the system prompt already.
            tokens = u64::from(previous.tokens) + tokens - self.estimator.first(chain, chain.head);
            if chain.tools.ends.is_empty() {
                surplus = previous.surplus;
            }
        }
        let last_segment = chain.last_markable().or(chain.len().checked_sub(1));
        let has_paused = match &self.previous {
            Some(previous) => previous.has_paused_by(self.at, chain.caching.short),
            None => false,
        };
        Footprint {
            at: self.at,
            end: last_segment.map(|last| (last as u32, chain.key(last))),
            tokens: tokens as u32,
            lifetime: tail_lifetime(chain),
            has_paused,
            stores: self.longest_entries(ENTRIES_PER_PROMPT),
            surplus,
        }
    }
}

/// How long the provider keeps the end of a prompt. `None` if no breakpoint lies in the history.
pub fn tail_lifetime(chain: &PrefixChain) -> Option<Lifetime> {
    if chain.caching.style == CacheStyle::Automatic {
        return Some(chain.caching.short);
    }
    let in_history = chain.marks.iter().filter(|mark| mark.at >= chain.head);
    let last = in_history.max_by_key(|mark| (mark.at, mark.lifetime))?;
    Some(last.lifetime)
}
