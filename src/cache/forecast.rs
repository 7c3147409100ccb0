//! What the provider's cache should hold, by its documented rules.

use lru::LruCache;
use parking_lot::Mutex;

use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::chain::PrefixChain;
use crate::cache::estimator::TokenEstimator;
use crate::model::CacheStyle;
use crate::model::tokens::{Lifetime, TokenKind, Tokens};

pub struct CacheModel(Mutex<LruCache<Digest, Entry, foldhash::fast::RandomState>>);

#[derive(Clone, Copy)]
struct Entry {
    expires: Time,
    lifetime: Lifetime,
}

/// An entry that a request writes or renews.
pub type CacheEntry = (Digest, Lifetime);

/// What one request should do to the cache. Numbers count segments from the prompt's start.
#[derive(Clone, Debug, Default)]
pub struct CacheForecast {
    pub read: usize,
    /// The longest prefix that is in the cache, whether or not the request reaches it.
    pub live: usize,
    /// The longest prefix that ever was.
    pub known: usize,
    /// Where each write ends.
    pub writes: Vec<(usize, Lifetime)>,
    pub stores: Vec<CacheEntry>,
}

impl Default for CacheModel {
    fn default() -> Self {
        Self(Mutex::new(LruCache::unbounded_with_hasher(Default::default())))
    }
}

impl CacheModel {
    pub fn forecast(&self, chain: &PrefixChain, estimator: &TokenEstimator, now: Time) -> CacheForecast {
        let cacheable = |at: usize| estimator.tokens(chain, at) >= u64::from(chain.caching.minimum);
        let marks: Vec<(usize, Lifetime)> = match chain.caching.style {
            CacheStyle::Automatic => landmarks(chain).map(|at| (at, chain.caching.short)).collect(),
            _ => chain.marks.iter().map(|mark| (mark.at, mark.lifetime)).collect(),
        };
        let marks: Vec<_> = marks.into_iter().filter(|(at, _)| cacheable(*at)).collect();
        let entries = self.0.lock();
        let live =
            |at: usize| entries.peek(&chain.key(at)).filter(|entry| entry.expires > now).map(|entry| entry.lifetime);
        // Anthropic does not count a hit on a short entry when a longer marker after it misses.
        let misses = |(at, lifetime): &&(usize, Lifetime)| *lifetime > chain.caching.short && live(*at).is_none();
        let missed_long = marks.iter().rfind(misses).filter(|_| chain.caching.style == CacheStyle::Explicit);
        let mut forecast = CacheForecast::default();
        for at in (0..chain.len()).rev() {
            let Some(entry) = entries.peek(&chain.key(at)) else { continue };
            forecast.known = forecast.known.max(at + 1);
            if entry.expires > now {
                forecast.live = forecast.live.max(at + 1);
                if chain.reaches(at)
                    && missed_long.is_none_or(|(end, lifetime)| at > *end || entry.lifetime >= *lifetime)
                {
                    forecast.read = at + 1;
                    forecast.stores.push((chain.key(at), entry.lifetime));
                    break;
                }
            }
        }
        for (at, lifetime) in marks {
            let was_read = at < forecast.read;
            forecast.stores.extend(
                (at + 1 != forecast.read).then(|| (chain.key(at), live(at).filter(|_| was_read).unwrap_or(lifetime))),
            );
            forecast.writes.extend((!was_read).then_some((at + 1, lifetime)));
        }
        forecast
    }

    /// Notes entries that a request which began at `at` wrote or renewed. Older news changes nothing.
    pub fn store(&self, stores: &[CacheEntry], at: Time) {
        let mut entries = self.0.lock();
        for (key, lifetime) in stores {
            let new = Entry { expires: at + lifetime.duration(), lifetime: *lifetime };
            let entry = entries.get_or_insert_mut(*key, || new);
            if entry.expires < new.expires {
                *entry = new;
            }
        }
        while entries.len() > MOST_ENTRIES {
            entries.pop_lru();
        }
    }
}

impl CacheForecast {
    /// The prompt's tokens, by how they should be billed.
    pub fn tokens(&self, chain: &PrefixChain, estimator: &TokenEstimator) -> Tokens {
        let mut tokens = Tokens::default();
        let mut done = estimator.first(chain, self.read);
        tokens[TokenKind::Read] = done;
        for (end, lifetime) in self.writes.iter().filter(|_| chain.caching.style != CacheStyle::Automatic) {
            let written = estimator.first(chain, *end).saturating_sub(done);
            tokens[TokenKind::Write(*lifetime)] += written;
            done += written;
        }
        tokens[TokenKind::Input] = estimator.total(chain).saturating_sub(done);
        tokens
    }

    /// Takes the first `count` segments as read, where the provider showed that it knows more than we do.
    pub fn assume_read(&mut self, count: usize) {
        let reachable = self.writes.iter().map(|(end, _)| *end).rfind(|end| *end <= count);
        self.read = self.read.max(reachable.unwrap_or(0));
        self.writes.retain(|(end, _)| *end > self.read);
    }
}

/// A cache that holds every prefix is modelled at a few places: now and then among the tools, and where sharing ends.
fn landmarks(chain: &PrefixChain) -> impl Iterator<Item = usize> {
    let stride = (chain.tools.ends.len() / 32).next_power_of_two().max(8);
    let tools = (stride - 1..chain.tools.ends.len()).step_by(stride).chain(chain.tools.ends.len().checked_sub(1));
    let mut places: Vec<usize> =
        tools.chain(chain.shared.into_iter().flatten()).chain(chain.len().checked_sub(1)).collect();
    places.sort_unstable();
    places.dedup();
    places.into_iter()
}

const MOST_ENTRIES: usize = 100_000;
