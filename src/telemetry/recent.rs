//! Counts the distinct things that were active lately, in bounded space.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use crate::base::time::Time;
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::{DAY, Minute, minute_of};

pub struct Recent(Mutex<LruCache<ShortId, Minute>>);

impl Recent {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(MOST)))
    }

    pub fn touch(&self, id: ShortId, at: Time) {
        self.0.lock().put(id, minute_of(at));
    }

    pub fn count(&self, window: Minute, now: Time) -> i64 {
        let since = minute_of(now).saturating_sub(window);
        self.0.lock().iter().filter(|(_, last)| **last >= since).count() as i64
    }

    /// The last day's, oldest first.
    pub fn save(&self, now: Time) -> postcard::Result<Vec<u8>> {
        let since = minute_of(now).saturating_sub(DAY);
        let mut recent: Vec<_> = self.0.lock().iter().map(|(id, last)| (*last, id.0)).collect();
        recent.retain(|(last, _)| *last >= since);
        recent.sort_unstable();
        postcard::to_stdvec(&recent)
    }

    pub fn merge(&self, saved: &[u8]) -> postcard::Result<()> {
        let mut all: Vec<(Minute, u64)> = postcard::from_bytes(saved)?;
        let mut recent = self.0.lock();
        all.extend(recent.iter().map(|(id, last)| (*last, id.0)));
        all.sort_unstable();
        for (last, id) in all {
            recent.put(ShortId(id), last);
        }
        Ok(())
    }
}

/// Counts stop here. They are watched on their way to zero, where they are exact.
const MOST: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();
