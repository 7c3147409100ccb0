//! Keeps the planner's statistics, and merges each replica's observations into the stored copy.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{decode, encode};
use crate::digest::Digest;
use crate::planner::statistics::{Observation, Statistics};
use crate::store::{Down, Store};
use crate::time::Time;
use crate::wire::memo::{Lru, lru};

#[derive(Clone)]
pub struct Learning {
    store: Arc<dyn Store>,
    families: Lru<Digest, Arc<Family>>,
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
    /// Grows with the statistics' size, so that storing them takes a bounded share of the time.
    interval: Duration,
    scheduled: bool,
}

impl Learning {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, families: lru(48 << 20, |family: &Arc<Family>| family.statistics.read().size()) }
    }

    /// A new conversation must get the plan that other replicas give, so it looks for their news first.
    pub async fn family(&self, key: Digest, opens: bool, now: Time) -> Arc<Family> {
        let key = Digest::of(key.named("statistics").0);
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
        if !std::mem::replace(&mut state.scheduled, true) {
            tokio::spawn(self.clone().keep_merging(family.clone()));
        }
    }

    pub async fn flush(&self) {
        let families: Vec<_> = self.families.iter().map(|(_, family)| family).collect();
        for family in families.iter().filter(|family| !family.state.lock().pending.is_empty()) {
            let _alone = family.merging.lock().await;
            self.merge(family).await;
        }
    }

    async fn keep_merging(self, family: Arc<Family>) {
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
        let pending = std::mem::take(&mut family.state.lock().pending);
        let merged = self.store_merged(family, &pending).await;
        let mut state = family.state.lock();
        match merged {
            Ok(Some(mut statistics)) => {
                state.pending.iter().for_each(|later| statistics.apply(later));
                (state.merged, state.interval) =
                    (Time::now(), INTERVAL * (1 + statistics.size() / BYTES_PER_INTERVAL) as u32);
                *family.statistics.write() = statistics;
                drop(state);
                // It is weighed when it is inserted.
                self.families.insert(family.key, family.clone());
            }
            Ok(None) | Err(_) => drop(state.pending.splice(..0, pending.into_iter().take(MOST_PENDING / 2))),
        }
    }

    /// `None` if other replicas kept getting there first.
    async fn store_merged(&self, family: &Family, pending: &[Observation]) -> Result<Option<Statistics>, Down> {
        for _ in 0..TRIES {
            let stored = self.store.get(&[family.key]).await?.pop().flatten().map(|stored| stored.value);
            let statistics = match stored.as_deref().and_then(decode::<Statistics>) {
                Some(mut statistics) => {
                    pending.iter().for_each(|observation| statistics.apply(observation));
                    statistics
                }
                None => family.statistics.read().clone(),
            };
            if pending.is_empty() || self.store.swap(family.key, stored, encode(&statistics)).await? {
                return Ok(Some(statistics));
            }
        }
        Ok(None)
    }
}

const INTERVAL: Duration = Duration::from_secs(1);
const BYTES_PER_INTERVAL: usize = 256 << 10;
const MOST_PENDING: usize = 4096;
const TRIES: usize = 4;
