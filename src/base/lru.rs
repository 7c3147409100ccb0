//! Memory caches that are bounded by the bytes that they hold.

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

/// The bytes that moka keeps for an entry, together with the structs around a small value.
const ENTRY_OVERHEAD: usize = 700;

/// A cache that threads share, and that evicts the least recently used entry first.
pub type Lru<K, V> = Cache<K, V, foldhash::fast::RandomState>;

/// Makes a cache that holds at most `bytes`, given the `size` of a value in bytes.
///
/// moka's default policy admits only keys that have been asked for often, so it could refuse a new conversation.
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
