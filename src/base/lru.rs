//! Memory caches that are bounded by the bytes that they hold.

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

pub type Lru<K, V> = Cache<K, V, foldhash::fast::RandomState>;

/// A cache of at most `bytes`. LRU, because moka's default policy can refuse a new conversation.
pub fn lru<K, V>(bytes: u64, size: impl Fn(&V) -> usize + Send + Sync + 'static) -> Lru<K, V>
where
    K: std::hash::Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder()
        .max_capacity(bytes)
        .eviction_policy(EvictionPolicy::lru())
        .weigher(move |_, value| u32::try_from(size(value) + ENTRY_OVERHEAD).unwrap_or(u32::MAX))
        .build_with_hasher(foldhash::fast::RandomState::default())
}

/// What moka keeps for an entry, and the structs around a small value.
const ENTRY_OVERHEAD: usize = 700;
