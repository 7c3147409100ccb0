//! Replies' entries, and the plans and sets of tools that they point to.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;

use super::seal::Seal;
use super::{decode, encode};
use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::base::lru::{Lru, lru};
use crate::base::time::Time;
use crate::conversation::entry::{Entry, Key};
use crate::conversation::exchange::JournalWrite;
use crate::conversation::plan::Plan;
use crate::conversation::recognise::{History, Keys, Lookup};
use crate::store::{Down, Record, Store, Write};
use crate::wire::Api;
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

pub struct Journal {
    store: Arc<dyn Store>,
    /// `None` is a key that the store is known not to have.
    entries: Lru<Digest, Option<Kept<Entry>>>,
    plans: Lru<Digest, Kept<Plan>>,
    toolsets: Lru<Digest, Kept<Toolset>>,
}

/// Definitions to store, by their id.
pub type Blob = (Digest, Record);

struct Kept<T> {
    value: Arc<T>,
    written: Time,
    size: usize,
}

impl<T> Clone for Kept<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

impl Journal {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            entries: lru(48 << 20, |kept: &Option<Kept<Entry>>| kept.as_ref().map_or(0, |kept| kept.size + 400)),
            plans: lru(24 << 20, |kept: &Kept<Plan>| kept.size * 2),
            toolsets: lru(16 << 20, |kept: &Kept<Toolset>| kept.size * 3),
        }
    }

    /// The entries that a request's history points to, and whether the store could be asked.
    pub async fn history(&self, request: &Request, keys: Keys, now: Time) -> (History, bool) {
        let (mut fetched, mut up) = (HashMap::default(), self.store.is_up());
        loop {
            let unasked = match self.recognise(request, keys, &fetched, now) {
                Ok(history) => return (history, up),
                Err(unasked) => unasked,
            };
            let entries =
                self.fetch(&unasked).await.inspect_err(|_| up = false).unwrap_or_else(|_| vec![None; unasked.len()]);
            fetched.extend(unasked.into_iter().zip(entries));
        }
    }

    pub async fn entry(&self, key: Key) -> Result<Option<Arc<Entry>>, Down> {
        let kept = match self.entries.get(&key.material) {
            Some(kept) => kept,
            None => self.fetch(&[key]).await?.pop().flatten(),
        };
        Ok(kept.map(|kept| kept.value))
    }

    pub async fn plan(&self, id: Digest) -> Result<Option<Arc<Plan>>, Down> {
        self.blob(&self.plans, id, decode).await
    }

    pub async fn toolset(&self, id: Digest, api: Api) -> Result<Option<Arc<Toolset>>, Down> {
        self.blob(&self.toolsets, id, |bytes| Some(Toolset::read(api, Json::parse(&decode::<Bytes>(bytes)?).ok()?)))
            .await
    }

    /// The record to store with a plan's entries, unless it was stored lately.
    pub fn keep_plan(&self, plan: &Arc<Plan>, now: Time) -> Option<Blob> {
        self.keep(&self.plans, plan.id, plan, now, || encode(&**plan))
    }

    pub fn keep_toolset(&self, toolset: &Arc<Toolset>, api: Api, now: Time) -> (Digest, Option<Blob>) {
        let id = toolset.content().tagged(api.name());
        (id, self.keep(&self.toolsets, id, toolset, now, || encode(&toolset.json())))
    }

    /// Stores entries, after the `blobs` that they point to. If the store is down, this process still has them.
    pub async fn file(&self, filings: Vec<JournalWrite>, blobs: Vec<Blob>, now: Time) {
        let (blobs, mut records): (Vec<Digest>, Vec<Record>) = blobs.into_iter().unzip();
        let urgent = !records.is_empty() || filings.iter().any(|filing| filing.urgent && !filing.keys.is_empty());
        filings.iter().for_each(|filing| records.extend(self.records(&filing.keys, &filing.entry, now)));
        if !urgent {
            self.store.put_behind(records);
        } else if self.store.put(records).await.is_ok() {
            for (id, kept) in blobs.iter().filter_map(|id| Some((id, self.plans.get(id)?))) {
                self.plans.insert(*id, Kept { written: now, ..kept });
            }
            for (id, kept) in blobs.iter().filter_map(|id| Some((id, self.toolsets.get(id)?))) {
                self.toolsets.insert(*id, Kept { written: now, ..kept });
            }
        }
        // Where the first write wins, only the store knows which that was.
        filings
            .iter()
            .flat_map(|filing| &filing.keys)
            .filter(|key| key.shared)
            .for_each(|key| self.entries.invalidate(&key.material));
    }

    fn recognise(
        &self,
        request: &Request,
        keys: Keys,
        fetched: &HashMap<Key, Option<Kept<Entry>>>,
        now: Time,
    ) -> Result<History, Vec<Key>> {
        let aging = RefCell::new(Vec::new());
        let look = |key: Key| match fetched.get(&key).cloned().or_else(|| self.entries.get(&key.material)) {
            Some(Some(kept)) if now.since(kept.written) < self.store.retention() => {
                aging
                    .borrow_mut()
                    .extend((now.since(kept.written) > self.renewal(DAY)).then(|| (key, kept.value.clone())));
                Lookup::Found(kept.value)
            }
            Some(Some(_)) if !fetched.contains_key(&key) => Lookup::Unasked,
            Some(_) => Lookup::Absent,
            None => Lookup::Unasked,
        };
        let history = History::find(request, keys, &look)?;
        for (key, entry) in aging.into_inner() {
            self.store.put_behind(self.records(&[key], &entry, now));
            key.shared.then(|| self.entries.invalidate(&key.material));
        }
        Ok(history)
    }

    fn records(&self, keys: &[Key], entry: &Arc<Entry>, now: Time) -> Vec<Record> {
        let plain = if keys.is_empty() { Bytes::new() } else { encode(&**entry) };
        let record = |key: &Key| {
            if !key.shared {
                self.entries.insert(key.material, Some(Kept { value: entry.clone(), written: now, size: plain.len() }));
            }
            Seal::new(key.material).close(&plain, if key.shared { Write::IfAbsent } else { Write::Replace })
        };
        keys.iter().filter_map(record).collect()
    }

    async fn fetch(&self, keys: &[Key]) -> Result<Vec<Option<Kept<Entry>>>, Down> {
        let seals: Vec<Seal> = keys.iter().map(|key| Seal::new(key.material)).collect();
        let stored = self.store.get(&seals.iter().map(|seal| seal.slot).collect::<Vec<_>>()).await?;
        let open = |((key, seal), stored): ((&Key, Seal), Option<crate::store::Stored>)| {
            let kept = stored.and_then(|stored| {
                let value = Arc::new(decode(&seal.open(&stored.value)?)?);
                Some(Kept { value, written: stored.written, size: stored.value.len() })
            });
            // Another replica may yet write what is absent now.
            if kept.is_some() || !self.store.is_shared() {
                let is_older = |held: &Option<Kept<Entry>>| {
                    held.as_ref().map(|held| held.written) < kept.as_ref().map(|kept| kept.written)
                };
                self.entries.entry(key.material).or_insert_with_if(|| kept.clone(), is_older);
            }
            kept
        };
        Ok(keys.iter().zip(seals).zip(stored).map(open).collect())
    }

    async fn blob<T: Send + Sync + 'static>(
        &self,
        memory: &Lru<Digest, Kept<T>>,
        id: Digest,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<Arc<T>>, Down> {
        if let Some(kept) = memory.get(&id) {
            return Ok(Some(kept.value));
        }
        let seal = Seal::new(id);
        let stored = self.store.get(&[seal.slot]).await?.pop().flatten();
        let kept = stored.and_then(|stored| {
            Some(Kept {
                value: Arc::new(read(&seal.open(&stored.value)?)?),
                written: stored.written,
                size: stored.value.len(),
            })
        });
        kept.iter().for_each(|kept| memory.insert(id, kept.clone()));
        Ok(kept.map(|kept| kept.value))
    }

    /// A blob is written again every minute that it is in use: the size cap takes the oldest records first, and a
    /// store that was emptied must get it back.
    fn keep<T: Send + Sync + 'static>(
        &self,
        memory: &Lru<Digest, Kept<T>>,
        id: Digest,
        value: &Arc<T>,
        now: Time,
        write: impl FnOnce() -> Bytes,
    ) -> Option<Blob> {
        if memory.get(&id).is_some_and(|kept| now.since(kept.written) < self.renewal(MINUTE)) {
            return None;
        }
        let bytes = write();
        memory.insert(id, Kept { value: value.clone(), written: Time::default(), size: bytes.len() });
        Some((id, Seal::new(id).close(&bytes, Write::IfAbsent)?))
    }

    fn renewal(&self, most: Duration) -> Duration {
        (self.store.retention() / 16).min(most)
    }
}

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);
