//! The first spelling that a tenant sends of a tool is the one that goes upstream, from every replica.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::journal::Blob;
use super::seal::Seal;
use super::{decode, encode};
use crate::base::digest::Digest;
use crate::base::lru::{Lru, lru};
use crate::base::time::Time;
use crate::catalog::Catalog;
use crate::store::{Store, Write};
use crate::wire::Api;
use crate::wire::tools::{Tool, Toolset};

pub struct Spellings {
    store: Arc<dyn Store>,
    sets: Lru<Digest, Arc<Spelled>>,
}

/// A set of tools in its tenant's spelling.
pub struct Spelled {
    pub catalog: Arc<Catalog>,
    tenant: Digest,
    /// When to ask the store again.
    expires: Time,
    /// Tools whose spelling the store lacks, or has had for long enough to lose.
    unsaved: Mutex<Vec<Tool>>,
    /// Another spelling of the set, and how many new conversations in a row have had it.
    rival: Arc<Mutex<(Digest, u32)>>,
}

impl Spellings {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let size = |set: &Arc<Spelled>| set.catalog.tools.iter().map(|tool| tool.json.len() * 2 + 200).sum();
        Self { store, sets: lru(32 << 20, size) }
    }

    pub async fn spell(&self, tenant: Digest, api: Api, toolset: &Toolset, now: Time) -> Arc<Spelled> {
        let tenant = tenant.tagged(api.name());
        let known = self.sets.get(&tenant.then(toolset.id));
        if let Some(known) = known.as_ref().filter(|known| known.expires > now) {
            return known.clone();
        }
        let seals: Vec<Seal> = toolset.tools.iter().map(|tool| seal(tenant, tool)).collect();
        let slots: Vec<Digest> = seals.iter().map(|seal| seal.slot).collect();
        let stored = self.store.get(&slots).await.unwrap_or_else(|_| vec![None; slots.len()]);
        let mut unsaved = Vec::new();
        let tools = toolset.tools.iter().zip(seals).zip(stored).map(|((theirs, seal), stored)| {
            let usual = known
                .as_ref()
                .and_then(|known| known.catalog.get(&theirs.name))
                .filter(|usual| usual.identity == theirs.identity)
                .unwrap_or(theirs);
            let json = stored.as_ref().and_then(|stored| decode::<Bytes>(&seal.open(&stored.value)?));
            let tool = json
                .filter(|json| *json != usual.json)
                .map_or_else(|| usual.clone(), |json| Tool { spelling: Digest::of(&json), json, ..usual.clone() });
            unsaved.extend(
                stored
                    .is_none_or(|stored| now.since(stored.written) > self.store.retention() / 4)
                    .then(|| tool.clone()),
            );
            tool
        });
        let catalog = Catalog::new(api, tools.collect());
        let same = known.as_ref().map(|known| known.catalog.clone()).filter(|known| known.spelling == catalog.spelling);
        let spelled = Arc::new(Spelled {
            catalog: same.unwrap_or_else(|| Arc::new(catalog)),
            tenant,
            expires: now + if unsaved.is_empty() { SETTLED } else { CONTESTED },
            rival: known.map(|known| known.rival.clone()).unwrap_or_default(),
            unsaved: Mutex::new(unsaved),
        });
        // A spelling that the upstream has not accepted yet must not become the tenant's.
        if spelled.unsaved.lock().is_empty() {
            self.sets.insert(tenant.then(toolset.id), spelled.clone());
        }
        spelled
    }

    /// Tools that the server holds stay as they are, whatever their tenant's spelling has become.
    pub fn keep(&self, tenant: Digest, api: Api, toolset: &Toolset) -> Arc<Spelled> {
        self.sets.get_with(tenant.then(toolset.content()), || {
            let (catalog, (expires, unsaved, rival)) = (Catalog::new(api, toolset.tools.clone()), Default::default());
            Arc::new(Spelled { catalog: Arc::new(catalog), tenant, expires, unsaved, rival })
        })
    }

    /// The upstream accepted a request with these tools. Returns the spellings to store.
    pub fn accept(&self, spelled: &Arc<Spelled>, toolset: &Toolset, opens: bool) -> Vec<Blob> {
        let key = spelled.tenant.then(toolset.id);
        let record = |tool: &Tool, write| seal(spelled.tenant, tool).close(&encode(&tool.json), write);
        let unsaved = std::mem::take(&mut *spelled.unsaved.lock());
        if !unsaved.is_empty() {
            self.sets
                .entry(key)
                .or_insert_with_if(|| spelled.clone(), |held| held.expires + CONTESTED < spelled.expires);
        }
        if opens {
            let mut rival = spelled.rival.lock();
            *rival = (toolset.spelling, if rival.0 == toolset.spelling { rival.1.saturating_add(1) } else { 1 });
            if rival.1 >= SETTLING && toolset.spelling != spelled.catalog.spelling {
                rival.1 = 0;
                self.store.put_behind(toolset.tools.iter().filter_map(|tool| record(tool, Write::Replace)).collect());
                self.sets.invalidate(&key);
            }
        }
        unsaved.iter().filter_map(|tool| Some((tool.identity, record(tool, Write::IfAbsent)?))).collect()
    }
}

fn seal(tenant: Digest, tool: &Tool) -> Seal {
    Seal::new(tenant.then(tool.identity))
}

/// Until the store has answered with a spelling, another replica may have been first with a different one.
const CONTESTED: Duration = Duration::from_secs(2);
const SETTLED: Duration = Duration::from_secs(120);

/// New conversations in a row after which the tenant has settled on another spelling.
const SETTLING: u32 = 8;
