//! Large values that many entries point to by id: plans, and clients' sets of tools.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::seal::Seal;
use crate::base::digest::Digest;
use crate::base::lru::{Lru, lru};
use crate::base::time::Time;
use crate::store::records::Versioned;
use crate::store::{Down, Record, Store, Write};

/// The values of one type, with those in use held in memory.
pub struct Definitions<T> {
    store: Arc<dyn Store>,
    memory: Lru<Digest, Cached<T>>,
}

/// A value in memory, with what we know of its stored copy.
pub struct Cached<T> {
    pub value: Arc<T>,
    /// When the copy was last written. It is the epoch if the store is not known to have one.
    pub written: Time,
    /// The size of the copy in bytes.
    pub size: usize,
}

impl<T> Clone for Cached<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

/// A record that must be stored before the first entry that points to it.
pub struct Prerequisite {
    pub id: Digest,
    pub record: Record,
}

impl<T: Send + Sync + 'static> Definitions<T> {
    /// Holds at most `capacity` bytes in memory, where a value takes `expansion` times its stored size.
    pub fn new(store: Arc<dyn Store>, capacity: u64, expansion: usize) -> Self {
        Self { store, memory: lru(capacity, move |cached: &Cached<T>| cached.size * expansion) }
    }

    /// `build` makes the value from what is stored for it.
    pub async fn get<S: Versioned>(&self, id: Digest, build: impl Fn(S) -> Option<T>) -> Result<Option<Arc<T>>, Down> {
        if let Some(cached) = self.memory.get(&id) {
            return Ok(Some(cached.value));
        }
        let seal = Seal::new(id);
        let Some(stored) = self.store.get_one(seal.slot).await? else { return Ok(None) };
        let Some(value) = seal.open(&stored).and_then(build).map(Arc::new) else { return Ok(None) };
        self.memory.insert(id, Cached { value: value.clone(), written: stored.written, size: stored.value.len() });
        Ok(Some(value))
    }

    /// Notes that a value is in use. Returns its record, unless that was stored lately.
    ///
    /// A value is written again every minute while it is in use, because the size limit evicts the oldest records first,
    /// and because a store that was emptied must get it back.
    pub fn keep(&self, id: Digest, value: &Arc<T>, now: Time, encode: impl FnOnce() -> Bytes) -> Option<Prerequisite> {
        let interval = (self.store.retention() / 16).min(REWRITE_INTERVAL);
        if self.memory.get(&id).is_some_and(|cached| now.since(cached.written) < interval) {
            return None;
        }
        let bytes = encode();
        self.memory.insert(id, Cached { value: value.clone(), written: Time::default(), size: bytes.len() });
        Some(Prerequisite { id, record: Seal::new(id).close(&bytes, Write::IfAbsent)? })
    }

    /// Notes that the store has taken the record with this id, if it is one of ours.
    pub fn mark_written(&self, id: Digest, now: Time) {
        if let Some(cached) = self.memory.get(&id) {
            self.memory.insert(id, Cached { written: now, ..cached });
        }
    }
}

const REWRITE_INTERVAL: Duration = Duration::from_secs(60);
