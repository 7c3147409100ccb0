//! Predicts what a request reads from the provider's cache and writes to it, by the provider's documented rules.

use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};

use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::chain::PrefixChain;
use crate::cache::estimator::TokenEstimator;
use crate::model::CacheStyle;
use crate::model::tokens::{Lifetime, TokenKind, Tokens};

const MAX_ENTRIES: usize = 100_000;
/// Every request needs the lock, so the search through a very long prompt lets others have it this often.
const LOOKUPS_PER_LOCK: usize = 1024;

/// A cache that holds every prefix is modelled at about this many places among the tools, at least so far apart.
const TOOL_LANDMARKS: usize = 32;
const MIN_LANDMARK_DISTANCE: usize = 8;

/// The prefixes that our requests have written to providers' caches. Expired ones are kept too, so that an expiry can
/// be told from a first use.
pub struct CacheModel(Mutex<Prefixes>);

type Prefixes = LruCache<Digest, CachedPrefix, foldhash::fast::RandomState>;

#[derive(Clone, Copy)]
struct CachedPrefix {
    expires: Time,
    lifetime: Lifetime,
}

/// The key and the lifetime of an entry that a request writes or renews.
pub type CacheEntry = (Digest, Lifetime);

/// What one request should do to the cache. Each number is a count of segments from the prompt's start.
#[derive(Clone, Debug, Default)]
pub struct CacheForecast {
    /// The prefix that the request reads.
    pub read: usize,
    /// The longest prefix that is in the cache, whether or not the request's breakpoints reach it.
    pub live: usize,
    /// The longest prefix that has ever been in the cache.
    pub known: usize,
    /// Where each write ends, with its lifetime.
    pub writes: Vec<(usize, Lifetime)>,
    /// The entries to give to [`CacheModel::store`] once the provider has accepted the request.
    pub stores: Vec<CacheEntry>,
}

/// A prefix that a request will write, and that others could read afterwards.
#[derive(Clone, Copy)]
pub struct ColdPrefix {
    pub key: Digest,
    /// Its tokens, less those that the request reads in any case.
    pub tokens: u64,
    pub lifetime: Lifetime,
}

/// A segment at which the provider will hold an entry after this request.
#[derive(Clone, Copy)]
struct WritePoint {
    at: usize,
    lifetime: Lifetime,
}

impl Default for CacheModel {
    fn default() -> Self {
        Self(Mutex::new(LruCache::unbounded_with_hasher(Default::default())))
    }
}

impl CacheModel {
    /// Predicts what a prompt that is sent at `now` reads and writes. It changes nothing.
    pub fn forecast(&self, chain: &PrefixChain, estimator: &TokenEstimator, now: Time) -> CacheForecast {
        let mut points = write_points(chain);
        points.retain(|point| estimator.is_cacheable(chain, point.at));

        let mut lookup = Lookup { prefixes: self.0.lock(), chain, now };
        let mut forecast = lookup.find_read(&points);
        for WritePoint { at, lifetime } in points {
            let end = at + 1;
            if end > forecast.read {
                forecast.writes.push((end, lifetime));
                forecast.stores.push((chain.key(at), lifetime));
            } else if end < forecast.read {
                // A breakpoint inside the part that is read costs nothing. An entry that is there keeps its lifetime.
                forecast.stores.push((chain.key(at), lookup.live_lifetime(at).unwrap_or(lifetime)));
            }
        }
        forecast
    }

    /// Notes the entries that a request which began at `at` wrote or renewed. An entry's expiry never moves back, so
    /// requests may be noted in any order, and more than once.
    pub fn store(&self, stores: &[CacheEntry], at: Time) {
        let mut prefixes = self.0.lock();
        for &(key, lifetime) in stores {
            let renewed = CachedPrefix { expires: at + lifetime.duration(), lifetime };
            let known = prefixes.get_or_insert_mut(key, || renewed);
            if known.expires < renewed.expires {
                *known = renewed;
            }
        }
        while prefixes.len() > MAX_ENTRIES {
            prefixes.pop_lru();
        }
    }
}

/// Looks up the prefixes of one prompt at one moment.
struct Lookup<'a> {
    prefixes: MutexGuard<'a, Prefixes>,
    chain: &'a PrefixChain,
    now: Time,
}

impl Lookup<'_> {
    /// Searches from the prompt's end for the longest prefix that the provider will read. The result has no writes yet.
    fn find_read(&mut self, points: &[WritePoint]) -> CacheForecast {
        let long_miss = self.last_long_miss(points);
        let mut forecast = CacheForecast::default();
        for at in (0..self.chain.len()).rev() {
            if (at + 1) % LOOKUPS_PER_LOCK == 0 {
                MutexGuard::bump(&mut self.prefixes);
            }
            let key = self.chain.key(at);
            let Some(prefix) = self.prefixes.peek(&key) else { continue };
            forecast.known = forecast.known.max(at + 1);
            if prefix.expires <= self.now {
                continue;
            }
            forecast.live = forecast.live.max(at + 1);
            let is_rewritten = long_miss.is_some_and(|miss| at <= miss.at && prefix.lifetime < miss.lifetime);
            if self.chain.reaches(at) && !is_rewritten {
                forecast.read = at + 1;
                forecast.stores.push((key, prefix.lifetime));
                break;
            }
        }
        forecast
    }

    /// The last breakpoint that asks for a long lifetime and finds no entry. Anthropic then writes everything before it
    /// with that lifetime, and does not count a hit on a shorter-lived entry there.
    fn last_long_miss(&self, points: &[WritePoint]) -> Option<WritePoint> {
        let caching = self.chain.caching;
        if caching.style != CacheStyle::Explicit {
            return None;
        }
        points.iter().copied().rfind(|point| point.lifetime > caching.short && self.live_lifetime(point.at).is_none())
    }

    /// The lifetime of the entry that ends with a segment, if there is one and it has not expired.
    fn live_lifetime(&self, at: usize) -> Option<Lifetime> {
        let prefix = self.prefixes.peek(&self.chain.key(at))?;
        (prefix.expires > self.now).then_some(prefix.lifetime)
    }
}

impl CacheForecast {
    /// The prompt's tokens, by how they should be billed.
    pub fn tokens(&self, chain: &PrefixChain, estimator: &TokenEstimator) -> Tokens {
        let mut tokens = Tokens::default();
        let mut billed = estimator.first(chain, self.read);
        tokens[TokenKind::Read] = billed;
        // A provider that caches by itself bills what it writes as plain input.
        if chain.caching.style != CacheStyle::Automatic {
            for &(end, lifetime) in &self.writes {
                let written = estimator.first(chain, end).saturating_sub(billed);
                tokens[TokenKind::Write(lifetime)] += written;
                billed += written;
            }
        }
        tokens[TokenKind::Input] = estimator.total(chain).saturating_sub(billed);
        tokens
    }

    /// The prefixes that the request writes, shortest first.
    pub fn cold_prefixes(&self, chain: &PrefixChain, estimator: &TokenEstimator) -> impl Iterator<Item = ColdPrefix> {
        let read_tokens = estimator.first(chain, self.read);
        self.writes.iter().map(move |&(end, lifetime)| ColdPrefix {
            key: chain.key(end - 1),
            tokens: estimator.first(chain, end).saturating_sub(read_tokens),
            lifetime,
        })
    }

    /// Turns the writes within the first `count` segments into a read. This is for a provider that turned out to hold
    /// more than we knew, as it does after we restart.
    pub fn assume_read(&mut self, count: usize) {
        if let Some(&(end, _)) = self.writes.iter().rfind(|(end, _)| *end <= count) {
            self.read = self.read.max(end);
        }
        self.writes.retain(|(end, _)| *end > self.read);
    }
}

fn write_points(chain: &PrefixChain) -> Vec<WritePoint> {
    if chain.caching.style == CacheStyle::Automatic {
        landmarks(chain).into_iter().map(|at| WritePoint { at, lifetime: chain.caching.short }).collect()
    } else {
        chain.marks.iter().map(|mark| WritePoint { at: mark.at, lifetime: mark.lifetime }).collect()
    }
}

/// The segments at which we model a cache that holds every prefix, as remembering them all would take too much memory.
/// They are the places where prompts tend to part: among the tools, after each shared prefix, and at the end.
fn landmarks(chain: &PrefixChain) -> Vec<usize> {
    let tool_count = chain.tools.ends.len();
    // With a power of two, lists of different lengths still have landmarks in common.
    let distance = (tool_count / TOOL_LANDMARKS).next_power_of_two().max(MIN_LANDMARK_DISTANCE);
    let mut segments: Vec<usize> = (distance - 1..tool_count).step_by(distance).collect();
    let last_tool = tool_count.checked_sub(1);
    let last_segment = chain.len().checked_sub(1);
    segments.extend(chain.shared.into_iter().chain([last_tool, last_segment]).flatten());
    segments.sort_unstable();
    segments.dedup();
    segments
}
