//! Counts the distinct conversations or workloads that were active lately, in bounded space.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;

use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::{DAY, Minute, minute_of};
use crate::store::Store;
use crate::store::ledger::{Dependent, decode_dependents, encode_dependents};

/// A count never goes above this. Operators watch these counts fall to zero, and small counts are exact.
const MAX_IDS: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();

/// The ids that were seen most recently, each with the minute in which it was last seen.
pub struct RecentIds(Mutex<LruCache<ShortId, Minute>>);

impl RecentIds {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_IDS)))
    }

    pub fn touch(&self, id: ShortId, at: Time) {
        self.0.lock().put(id, minute_of(at));
    }

    /// How many ids were seen in the last `window` minutes.
    pub fn count(&self, window: Minute, now: Time) -> usize {
        let since = minute_of(now).saturating_sub(window);
        self.0.lock().iter().filter(|(_, minute)| **minute >= since).count()
    }

    /// Encodes the ids of the last day. The same ids and minutes always give the same bytes.
    pub fn save(&self, now: Time) -> postcard::Result<Vec<u8>> {
        let since = minute_of(now).saturating_sub(DAY);
        let mut recent: Vec<Dependent> = sightings(&self.0.lock()).collect();
        recent.retain(|sighting| sighting.last_seen >= since);
        recent.sort_unstable();
        encode_dependents(&recent)
    }

    /// Adds what `save` encoded. An id that is in both keeps its later minute.
    pub fn merge(&self, saved: &[u8]) -> postcard::Result<()> {
        let mut all: Vec<Dependent> = decode_dependents(saved)?;
        let mut ids = self.0.lock();
        all.extend(sightings(&ids));
        all.sort_unstable();
        for sighting in all {
            ids.put(sighting.conversation, sighting.last_seen);
        }
        Ok(())
    }

    /// Merges in the ids that `store` has under `key`, and stores the union. Returns its size in bytes. If another replica
    /// writes first, our ids are stored the next time.
    pub async fn share(&self, store: &dyn Store, key: Digest) -> anyhow::Result<usize> {
        let stored = store.get_one(key).await?.map(|stored| stored.value);
        if let Some(stored) = &stored {
            self.merge(stored)?;
        }
        let now = Time::now();
        let union = self.save(now)?;
        let size = union.len();
        if self.count(DAY, now) > 0 && stored.as_deref() != Some(&union) {
            store.swap(key, stored, union.into()).await?;
        }
        Ok(size)
    }
}

/// How long to wait after sharing this many bytes of ids: from 2 seconds for a few, to about 15 for the most. Operators
/// watch the small counts, and the large ones cost the most to send.
pub fn sharing_interval(size: usize) -> Duration {
    Duration::from_secs(2 + size as u64 / 20_000)
}

fn sightings(ids: &LruCache<ShortId, Minute>) -> impl Iterator<Item = Dependent> {
    ids.iter().map(|(id, minute)| Dependent { last_seen: *minute, conversation: *id })
}
