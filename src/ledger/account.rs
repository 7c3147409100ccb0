//! One request's account: what the cache should do, what it did, and what going direct would have cost.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::lru::{Lru, lru};
use crate::base::time::Time;
use crate::cache::chain::PrefixChain;
use crate::cache::estimator::TokenEstimator;
use crate::cache::fingerprint::PromptFingerprint;
use crate::cache::forecast::{CacheEntry, CacheForecast, CacheModel};
use crate::cache::miss::{Miss, Reason};
use crate::model::CacheStyle;
use crate::model::charge::Charge;
use crate::model::tokens::{Lifetime, TokenKind, Tokens};

/// What the ledger remembers between requests.
pub struct CacheState {
    pub cache: CacheModel,
    /// The last request of each conversation, and the last first request of each agent and each set of tools.
    fingerprints: Lru<Digest, Arc<PromptFingerprint>>,
}

impl Footprint {
    pub fn has_paused_by(&self, now: Time, short: Lifetime) -> bool {
        self.has_paused || now.since(self.at) >= short.duration()
    }

    /// How many of a prompt's segments are this visit's prompt, if it begins with that.
    pub fn extent_in(&self, chain: &PrefixChain) -> Option<usize> {
        let (last, key) = self.end?;
        ((last as usize) < chain.len() && chain.key(last as usize) == key).then_some(last as usize + 1)
    }
}

impl ModelledPrompt {
    pub fn new(chain: PrefixChain, cache_state: &CacheState, estimator: &TokenEstimator, now: Time) -> Self {
        Self { forecast: cache_state.cache.forecast(&chain, estimator, now), chain }
    }
}

impl Default for CacheState {
    fn default() -> Self {
        Self {
            cache: CacheModel::default(),
            fingerprints: lru(16 << 20, |fingerprint: &Arc<PromptFingerprint>| fingerprint.size()),
        }
    }
}

/// A prompt, and what the cache should do with it.
#[derive(Clone)]
pub struct ModelledPrompt {
    pub chain: PrefixChain,
    pub forecast: CacheForecast,
}

/// What a conversation's last request left behind. The journal keeps it, so that any replica can carry on the account.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint {
    pub at: Time,
    /// The prompt's last segment that could be cached, and its key.
    pub end: Option<(u32, Digest)>,
    pub tokens: u32,
    /// The lifetime of the breakpoint at the tail, if there was one.
    pub lifetime: Option<Lifetime>,
    /// Whether any pause before it outlasted the short lifetime.
    pub has_paused: bool,
    pub stores: Vec<CacheEntry>,
    /// How many more tokens the prompt would have had directly.
    pub surplus: i32,
}

pub struct Account {
    pub at: Time,
    pub estimator: TokenEstimator,
    pub sent: ModelledPrompt,
    /// The client's own request. `None` where we have changed nothing in the conversation.
    pub direct: Option<ModelledPrompt>,
    /// What `optimize` would have sent, for a conversation that we only observe.
    pub shadow: Option<ModelledPrompt>,
    pub previous: Option<Footprint>,
    /// Whether the server holds the history, so that the shapes show only its tail.
    pub partial: bool,
    /// Whether, of a history that the server holds, the client would have had nothing cached.
    pub direct_is_uncached: bool,
    /// Whether another request was still writing our prefix when this one was sent.
    pub raced: bool,
    /// What the latest hidden call stores.
    pub hidden: Vec<CacheEntry>,
    fingerprint: Arc<PromptFingerprint>,
    fingerprint_keys: Vec<Digest>,
}

impl Account {
    /// `keys` name the sketches to compare with, best first. The flag says that this request continues that one.
    pub fn new(
        cache_state: &CacheState,
        at: Time,
        estimator: TokenEstimator,
        sent: ModelledPrompt,
        mut fingerprint: PromptFingerprint,
        keys: &[(Digest, bool)],
    ) -> Self {
        if let Some((before, continues)) =
            keys.iter().find_map(|(key, continues)| Some((cache_state.fingerprints.get(key)?, *continues)))
        {
            fingerprint.compare(&before, continues);
        }
        let fingerprint_keys = keys.iter().map(|(key, _)| *key).collect();
        Self {
            at,
            estimator,
            sent,
            direct: None,
            shadow: None,
            previous: None,
            partial: false,
            direct_is_uncached: false,
            raced: false,
            hidden: Vec::new(),
            fingerprint: fingerprint.into(),
            fingerprint_keys,
        }
    }

    /// The upstream has begun its reply, so what the request wrote can be read.
    pub fn accepted(&self, cache_state: &CacheState) {
        cache_state.cache.store(&self.stores(usize::MAX), self.at);
        self.fingerprint_keys.iter().for_each(|key| cache_state.fingerprints.insert(*key, self.fingerprint.clone()));
    }

    pub fn footprint(&self) -> Footprint {
        let ModelledPrompt { chain, .. } = self.shadow.as_ref().unwrap_or(&self.sent);
        let (total, held) = (self.estimator.total(chain), self.previous.as_ref().filter(|_| self.partial));
        let direct = self.direct.as_ref().map_or(total, |direct| self.estimator.total(&direct.chain));
        Footprint {
            at: self.at,
            end: chain.last_markable().or(chain.len().checked_sub(1)).map(|last| (last as u32, chain.key(last))),
            tokens: held.map_or(total, |held| u64::from(held.tokens) + total - self.estimator.first(chain, chain.head))
                as u32,
            lifetime: tail_lifetime(chain),
            has_paused: self
                .previous
                .as_ref()
                .is_some_and(|footprint| footprint.has_paused_by(self.at, chain.caching.short)),
            stores: self.stores(3),
            surplus: held
                .filter(|_| chain.tools.ends.is_empty())
                .map_or((direct as i64 - total as i64) as i32, |held| held.surplus),
        }
    }

    /// Why the cache will miss, if it will.
    pub fn predicted(&self) -> Option<Reason> {
        let read = self
            .previous
            .as_ref()
            .filter(|footprint| self.partial && !self.has_expired(footprint))
            .map(|footprint| footprint.tokens.into());
        let read = read.unwrap_or_else(|| self.estimator.first(&self.sent.chain, self.sent.forecast.read));
        self.diagnose(read, self.estimator.total(&self.sent.chain), &self.estimator).map(|miss| miss.reason)
    }

    /// Why it did, and what that cost.
    pub fn miss(&self, first: &Charge) -> Option<Miss> {
        let used = first.usage.tokens;
        let mut miss = self
            .diagnose(used[TokenKind::Read], used.prompt(), &self.fitted(first))
            .filter(|_| first.usage.cache_reported)?;
        // The lost tokens come first in the prompt, and so do the longest writes.
        let (mut cured, mut left) = (used, miss.tokens);
        for kind in Lifetime::ALL.into_iter().rev().map(TokenKind::Write).chain([TokenKind::Input]) {
            let moved = left.min(cured[kind]);
            (cured[kind], cured[TokenKind::Read], left) =
                (cured[kind] - moved, cured[TokenKind::Read] + moved, left - moved);
        }
        miss.dollars = first.price(&used).zip(first.price(&cured)).map(|(paid, cured)| paid - cured);
        Some(miss)
    }

    /// The price of the same request sent direct. Our hidden calls' output is left out, to our own disadvantage.
    pub fn direct_dollars(&self, first: &Charge, last: &Charge) -> Option<f64> {
        let mut prompt = first.usage.tokens;
        prompt[TokenKind::Output] = 0;
        let difference = match (&self.direct, &self.previous) {
            (None, _) => 0.0,
            (Some(_), Some(footprint)) if self.partial => {
                let head = [TokenKind::Read, TokenKind::Write(self.sent.chain.caching.short)]
                    .into_iter()
                    .find(|kind| prompt[*kind] > 0);
                let (mut direct, mut head) = (prompt, head.unwrap_or(TokenKind::Input));
                if self.direct_is_uncached {
                    (direct, head) = (Tokens::default(), TokenKind::Input);
                    direct[TokenKind::Input] = prompt.prompt();
                }
                direct[head] = direct[head].saturating_add_signed(footprint.surplus.into());
                first.price(&direct)? - first.price(&prompt)?
            }
            (Some(direct), _) => self.difference(direct, first)?,
        };
        let output = |charge: &Charge| {
            let mut without = charge.usage.tokens;
            without[TokenKind::Output] = 0;
            Some(charge.price(&charge.usage.tokens)? - charge.price(&without)?)
        };
        Some((first.dollars? + difference - output(first)? + output(last)?).max(0.0))
    }

    /// The price that `optimize` would have paid for the first call of this request.
    pub fn shadow_dollars(&self, first: &Charge) -> Option<f64> {
        let difference = if self.partial { 0.0 } else { self.difference(self.shadow.as_ref()?, first)? };
        Some((first.dollars? + difference).max(0.0))
    }

    /// The segments that this request will write and another could read, as keys, shortest first.
    pub fn cold_prefixes(&self) -> Vec<Digest> {
        let ModelledPrompt { chain, forecast } = &self.sent;
        let read = self.estimator.first(chain, forecast.read);
        let worth_it = |end: &usize| self.estimator.first(chain, *end) >= read + WORTH_WAITING_FOR;
        forecast.writes.iter().map(|(end, _)| *end).filter(worth_it).map(|end| chain.key(end - 1)).collect()
    }

    pub fn fitted(&self, first: &Charge) -> TokenEstimator {
        let whole = !self.partial && is_plain(first);
        if whole { self.estimator.fitted(&self.sent.chain, first.usage.tokens.prompt()) } else { self.estimator }
    }

    /// How much more another prompt would have cost than the one that was sent.
    fn difference(&self, other: &ModelledPrompt, first: &Charge) -> Option<f64> {
        let (estimator, mut reported) = (self.fitted(first), first.usage.tokens);
        reported[TokenKind::Output] = 0;
        let modelled = |outlook: &ModelledPrompt, forecast: &CacheForecast| {
            let mut tokens = forecast.tokens(&outlook.chain, &estimator);
            if !first.usage.cache_reported {
                tokens = Tokens::default();
                tokens[TokenKind::Input] = estimator.total(&outlook.chain);
            }
            tokens
        };
        let expected = modelled(&self.sent, &self.sent.forecast);
        let surprise = reported[TokenKind::Read] as i64 - expected[TokenKind::Read] as i64;
        let mut forecast = other.forecast.clone();
        let front = self.sent.chain.tools.ends.len().max(1);
        if surprise > tolerance(reported.prompt()) as i64 && self.sent.forecast.read < front {
            // Another replica, or this one before a restart, warmed it. The other prompt would have been warm too.
            forecast.assume_read(other.chain.head);
        }
        // What the model of the cache cannot explain would have happened to the other prompt as well.
        let explained = is_plain(first) && -surprise <= tolerance(reported.prompt()) as i64;
        Some(first.price(&modelled(other, &forecast))? - first.price(if explained { &reported } else { &expected })?)
    }

    fn diagnose(&self, read: u64, prompt: u64, estimator: &TokenEstimator) -> Option<Miss> {
        let ModelledPrompt { chain, forecast } = &self.sent;
        let earlier = |footprint: &Footprint| {
            footprint.extent_in(chain).map_or(footprint.tokens.into(), |count| estimator.first(chain, count))
        };
        let earlier = self.previous.as_ref().map_or(0, earlier);
        let shared = if self.partial { 0 } else { estimator.first(chain, chain.head.max(forecast.known)) };
        let divergence = self.fingerprint.divergence.as_ref().filter(|_| !self.partial);
        let below_minimum = prompt < u64::from(chain.caching.minimum);
        let tokens = earlier.max(shared).min(prompt).saturating_sub(read);
        if tokens <= if below_minimum { 0 } else { tolerance(prompt) } {
            return None;
        }
        let unmarked = chain.caching.style != CacheStyle::Automatic && chain.marks.is_empty();
        let (reason, place) = match (divergence, &self.previous) {
            _ if below_minimum => (Reason::BelowMinimum, ""),
            _ if unmarked && !self.partial => (Reason::NoBreakpoint, ""),
            (Some(divergence), Some(_)) => (divergence.reason, divergence.place.as_str()),
            _ if forecast.known > forecast.live => (Reason::Expired, ""),
            _ if forecast.live > forecast.read => (Reason::Lookback, ""),
            _ if self.raced => (Reason::ConcurrentStart, ""),
            (_, Some(footprint)) if footprint.lifetime.is_none() => (Reason::NoBreakpoint, ""),
            (_, Some(footprint)) if self.has_expired(footprint) => (Reason::Expired, ""),
            _ if estimator.first(chain, forecast.read) > read + tolerance(prompt) || self.previous.is_some() => {
                (Reason::Unknown, "")
            }
            (Some(divergence), _) => (divergence.reason, divergence.place.as_str()),
            _ if forecast.writes.iter().all(|(end, _)| *end > chain.head)
                && estimator.first(chain, chain.head) < u64::from(chain.caching.minimum) =>
            {
                return None;
            }
            _ => (Reason::FirstUse, ""),
        };
        let volatile = divergence.is_some_and(|divergence| divergence.place == place && divergence.is_volatile());
        Some(Miss { reason, place: place.to_owned(), volatile, tokens, dollars: None })
    }

    fn has_expired(&self, footprint: &Footprint) -> bool {
        self.at.since(footprint.at) >= footprint.lifetime.unwrap_or(self.sent.chain.caching.short).duration()
    }

    /// The `most` longest entries that each of the prompts stores.
    fn stores(&self, most: usize) -> Vec<CacheEntry> {
        let outlooks = [Some(&self.sent), self.direct.as_ref(), self.shadow.as_ref()].into_iter().flatten();
        let stores = outlooks.map(|outlook| &outlook.forecast.stores).chain([&self.hidden]).filter(|_| !self.partial);
        stores.flat_map(|stores| stores.iter().rev().take(most).copied()).collect()
    }
}

/// How long the provider keeps the end of a prompt.
pub fn tail_lifetime(chain: &PrefixChain) -> Option<Lifetime> {
    match chain.caching.style {
        CacheStyle::Automatic => Some(chain.caching.short),
        _ => chain
            .marks
            .iter()
            .filter(|mark| mark.at >= chain.head)
            .max_by_key(|mark| (mark.at, mark.lifetime))
            .map(|mark| mark.lifetime),
    }
}

/// Whether the usage is that of one pass over the prompt, with no server tool's loop in it.
fn is_plain(charge: &Charge) -> bool {
    charge.usage.iterations.is_empty() && !charge.usage.looped
}

/// Token counts inside a prompt are estimates, and some caches round down to a step.
fn tolerance(prompt: u64) -> u64 {
    (prompt / 25).max(160)
}

const WORTH_WAITING_FOR: u64 = 500;
