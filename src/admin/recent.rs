//! Counts the distinct things that were active lately, in bounded space.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use crate::ledger::report::entry::Id;
use crate::ledger::report::period::{DAY, Minute, minute_of};
use crate::time::Time;

pub struct Recent(Mutex<LruCache<Id, Minute>>);

impl Recent {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(MOST)))
    }

    pub fn touch(&self, id: Id, at: Time) {
        self.0.lock().put(id, minute_of(at));
    }

    pub fn count(&self, window: Minute, now: Time) -> i64 {
        let since = minute_of(now).saturating_sub(window);
        self.0.lock().iter().filter(|(_, last)| **last >= since).count() as i64
    }

    /// The last day's, oldest first.
    pub fn save(&self, now: Time) -> postcard::Result<Vec<u8>> {
        let since = minute_of(now).saturating_sub(DAY);
        let recent: Vec<_> = self.0.lock().iter().rev().map(|(id, last)| (*id, *last)).collect();
        postcard::to_stdvec(&recent.into_iter().filter(|(_, last)| *last >= since).collect::<Vec<_>>())
    }

    pub fn restore(&self, saved: &[u8]) -> postcard::Result<()> {
        let saved: Vec<(Id, Minute)> = postcard::from_bytes(saved)?;
        let mut recent = self.0.lock();
        for (id, last) in saved {
            recent.get_or_insert(id, || last);
        }
        Ok(())
    }
}

/// Counts stop here. They are watched on their way to zero, where they are exact.
const MOST: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();
