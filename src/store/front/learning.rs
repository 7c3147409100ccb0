//! Keeps the planner's statistics, and merges each replica's observations into the stored copy.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::{decode, encode};
use crate::base::digest::Digest;
use crate::base::lru::{Lru, lru};
use crate::base::time::Time;
use crate::planner::statistics::{Observation, Statistics};
use crate::store::{Down, Store};

#[derive(Clone)]
pub struct Learning {
    store: Arc<dyn Store>,
    families: Lru<Digest, Arc<Family>>,
    /// Where merging runs, so that no request waits for it.
    runtime: Handle,
    /// Each family that waits to be merged holds one, as it then outlives its place in `families`.
    turns: Arc<Semaphore>,
}

/// One tenant's traffic to one model.
pub struct Family {
    /// The stored copy, with the pending observations applied.
    pub statistics: Arc<RwLock<Statistics>>,
    key: Digest,
    state: Mutex<State>,
    merging: tokio::sync::Mutex<()>,
    due: Notify,
}

#[derive(Default)]
struct State {
    pending: Vec<Observation>,
    merged: Time,
    /// The hash of the stored copy as this process last saw it.
    stored: Digest,
    /// Grows with the statistics' size, so that storing them takes a bounded share of the time.
    interval: Duration,
    scheduled: bool,
}

impl Learning {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            runtime: Handle::current(),
            turns: Arc::new(Semaphore::new(MOST_WAITING)),
            families: lru(48 << 20, |family: &Arc<Family>| family.statistics.read().size()),
        }
    }

    /// A new conversation must get the plan that other replicas give, so it looks for their news first.
    pub async fn family(&self, key: Digest, opens: bool, now: Time) -> Arc<Family> {
        let key = Digest::of(key.tagged("statistics").0);
        let new = || Family {
            statistics: Arc::default(),
            key,
            state: Mutex::default(),
            merging: Default::default(),
            due: Notify::new(),
        };
        let family = self.families.get_with(key, || Arc::new(new()));
        let is_stale = || {
            let state = family.state.lock();
            state.merged == Time::default()
                || (opens && self.store.is_shared() && now.since(state.merged) >= state.interval)
        };
        if is_stale() && self.store.is_up() {
            let _alone = family.merging.lock().await;
            if is_stale() {
                self.merge(&family).await;
            }
        }
        family
    }

    pub fn observe(&self, family: &Arc<Family>, observation: Observation) {
        let mut state = family.state.lock();
        family.statistics.write().apply(&observation);
        if observation.at.since(state.merged) >= state.interval {
            family.due.notify_one();
        }
        if state.pending.len() < MOST_PENDING {
            state.pending.push(observation);
        }
        if !state.scheduled
            && let Ok(turn) = self.turns.clone().try_acquire_owned()
        {
            state.scheduled = true;
            self.runtime.spawn(self.clone().keep_merging(family.clone(), turn));
        }
    }

    pub async fn flush(&self) {
        let families: Vec<_> = self.families.iter().map(|(_, family)| family).collect();
        for family in families.iter().filter(|family| !family.state.lock().pending.is_empty()) {
            let _alone = family.merging.lock().await;
            self.merge(family).await;
        }
    }

    async fn keep_merging(self, family: Arc<Family>, _turn: OwnedSemaphorePermit) {
        loop {
            let interval = family.state.lock().interval.max(INTERVAL);
            let _ = tokio::time::timeout(interval, family.due.notified()).await;
            let _alone = family.merging.lock().await;
            self.merge(&family).await;
            let mut state = family.state.lock();
            // What is evicted while the store is down is given up, so that memory stays bounded.
            state.scheduled = !state.pending.is_empty() && self.families.contains_key(&family.key);
            if !state.scheduled {
                return;
            }
        }
    }

    async fn merge(&self, family: &Arc<Family>) {
        let mut pending = Vec::new();
        let merged = self.store_merged(family, &mut pending).await;
        let mut state = family.state.lock();
        let Ok(Some((stored, news))) = merged else {
            return drop(state.pending.splice(..0, pending.into_iter().take(MOST_PENDING / 2)));
        };
        if let Some(mut statistics) = news {
            state.pending.iter().for_each(|later| statistics.apply(later));
            *family.statistics.write() = statistics;
        }
        let size = family.statistics.read().size();
        (state.stored, state.merged) = (stored, Time::now());
        state.interval = INTERVAL * (1 + size / BYTES_PER_INTERVAL) as u32;
        drop(state);
        // It is weighed when it is inserted.
        self.families.insert(family.key, family.clone());
    }

    /// Moves the family's observations to `pending`, and stores them. Gives the hash of the stored copy, and that copy
    /// if it has another process's news. `None` if others kept getting there first.
    async fn store_merged(&self, family: &Family, pending: &mut Vec<Observation>) -> Result<Option<Merged>, Down> {
        for _ in 0..TRIES {
            let stored = self.store.get(&[family.key]).await?.pop().flatten().map(|stored| stored.value);
            let seen = stored.as_ref().map(Digest::of).unwrap_or_default();
            let (news, value) = family.join(stored.as_ref().filter(|_| seen != family.state.lock().stored), pending);
            let Some(value) = value else { return Ok(Some((seen, news))) };
            if self.store.swap(family.key, stored, value.clone()).await? {
                return Ok(Some((Digest::of(value), news)));
            }
        }
        Ok(None)
    }
}

type Merged = (Digest, Option<Statistics>);

impl Family {
    /// Another process's copy with our observations applied, and what to store, if there are any.
    fn join(&self, theirs: Option<&Bytes>, pending: &mut Vec<Observation>) -> (Option<Statistics>, Option<Bytes>) {
        let mut news = theirs.and_then(|theirs| decode::<Statistics>(theirs));
        let mut state = self.state.lock();
        pending.append(&mut state.pending);
        // Our own copy has them applied already.
        let ours = (news.is_none() && !pending.is_empty()).then(|| encode(&*self.statistics.read()));
        drop(state);
        let merged = news.as_mut().filter(|_| !pending.is_empty()).map(|statistics| {
            pending.iter().for_each(|observation| statistics.apply(observation));
            encode(statistics)
        });
        (news, merged.or(ours))
    }
}

const INTERVAL: Duration = Duration::from_secs(1);
const BYTES_PER_INTERVAL: usize = 256 << 10;
const MOST_PENDING: usize = 4096;
const MOST_WAITING: usize = 4096;
const TRIES: usize = 4;
