//! Keeps one spelling of each tool for each tenant.
//!
//! A *spelling* is the exact bytes of a definition. Clients write the same tool with its keys in different orders, and
//! each of those would miss the cache. So the first spelling that a tenant sends goes upstream, from every replica.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::journal::Prerequisite;
use super::seal::Seal;
use crate::base::digest::Digest;
use crate::base::lru::{Lru, lru};
use crate::base::time::Time;
use crate::catalog::Catalog;
use crate::store::records::Versioned;
use crate::store::{Record, Store, Write};
use crate::wire::Api;
use crate::wire::tools::{Tool, Toolset};

/// Every tenant's spellings, with the sets of tools in use held in memory.
pub struct Spellings {
    store: Arc<dyn Store>,
    sets: Lru<Digest, Arc<SpelledTools>>,
}

/// A set of tools in its tenant's spelling.
pub struct SpelledTools {
    pub catalog: Arc<Catalog>,
    /// The tenant and the API.
    owner: Digest,
    /// When to ask the store again.
    expires: Time,
    /// The tools whose spelling the store lacks, or has had for so long that it may soon drop it.
    unsaved: Mutex<Vec<Tool>>,
    streak: Arc<Mutex<Streak>>,
}

/// The spelling that the latest new conversations came with, and how many in a row did.
#[derive(Default)]
struct Streak {
    spelling: Digest,
    conversations: u32,
}

impl Spellings {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let size = |set: &Arc<SpelledTools>| set.catalog.tools.iter().map(|tool| tool.json.len() * 2 + 200).sum();
        Self { store, sets: lru(32 << 20, size) }
    }

    /// The tools as their tenant first spelled them.
    pub async fn spell(&self, tenant: Digest, api: Api, toolset: &Toolset, now: Time) -> Arc<SpelledTools> {
        let owner = tenant.tagged(api.name());
        let known = self.sets.get(&owner.then(toolset.id));
        if let Some(known) = known.as_ref().filter(|known| known.expires > now) {
            return known.clone();
        }
        let seals: Vec<Seal> = toolset.tools.iter().map(|tool| seal(owner, tool)).collect();
        let slots: Vec<Digest> = seals.iter().map(|seal| seal.slot).collect();
        let values = self.store.get(&slots).await.unwrap_or_else(|_| vec![None; slots.len()]);

        let mut tools = Vec::with_capacity(toolset.tools.len());
        let mut unsaved = Vec::new();
        for ((offered, seal), stored) in toolset.tools.iter().zip(seals).zip(values) {
            let remembered = known.as_ref().and_then(|known| known.catalog.get(&offered.name));
            let mut tool = remembered.filter(|tool| tool.identity == offered.identity).unwrap_or(offered).clone();
            if let Some(json) = stored.as_ref().and_then(|stored| seal.open::<Bytes>(stored))
                && json != tool.json
            {
                tool = Tool { spelling: Digest::of(&json), json, ..tool };
            }
            if stored.is_none_or(|stored| now.since(stored.written) > self.store.retention() / 4) {
                unsaved.push(tool.clone());
            }
            tools.push(tool);
        }

        let mut catalog = Arc::new(Catalog::new(api, tools));
        if let Some(known) = known.as_ref().filter(|known| known.catalog.spelling == catalog.spelling) {
            // The catalog that we had may have built its search index already.
            catalog = known.catalog.clone();
        }
        let is_saved = unsaved.is_empty();
        let spelled = Arc::new(SpelledTools {
            catalog,
            owner,
            expires: now + if is_saved { RECHECK_SAVED } else { RECHECK_UNSAVED },
            unsaved: Mutex::new(unsaved),
            streak: known.map(|known| known.streak.clone()).unwrap_or_default(),
        });
        // A spelling that the upstream has not accepted yet must not become the tenant's.
        if is_saved {
            self.sets.insert(owner.then(toolset.id), spelled.clone());
        }
        spelled
    }

    /// The tools exactly as they are. This is for those that a thread holds, whatever the tenant's spelling has become.
    pub fn unchanged(&self, tenant: Digest, api: Api, toolset: &Toolset) -> Arc<SpelledTools> {
        self.sets.get_with(tenant.then(toolset.content()), || {
            Arc::new(SpelledTools {
                catalog: Arc::new(Catalog::new(api, toolset.tools.clone())),
                owner: tenant,
                expires: Time::default(),
                unsaved: Mutex::default(),
                streak: Arc::default(),
            })
        })
    }

    /// The upstream has accepted a request with these tools. Returns the spellings to store.
    pub fn accept(&self, spelled: &Arc<SpelledTools>, toolset: &Toolset) -> Vec<Prerequisite> {
        let unsaved = std::mem::take(&mut *spelled.unsaved.lock());
        if unsaved.is_empty() {
            return Vec::new();
        }
        // Of several requests that brought new spellings at the same moment, the first to be accepted wins.
        let is_older = |held: &Arc<SpelledTools>| held.expires + RECHECK_UNSAVED < spelled.expires;
        self.sets.entry(spelled.owner.then(toolset.id)).or_insert_with_if(|| spelled.clone(), is_older);
        let prerequisite = |tool: &Tool| {
            Some(Prerequisite { id: tool.identity, record: record(spelled.owner, tool, Write::IfAbsent)? })
        };
        unsaved.iter().filter_map(prerequisite).collect()
    }

    /// A new conversation has come with these tools. If many in a row have the same other spelling, the tenant has
    /// changed its code, and that spelling replaces the old one.
    pub fn count_conversation(&self, spelled: &SpelledTools, toolset: &Toolset) {
        let mut streak = spelled.streak.lock();
        if streak.spelling != toolset.spelling {
            *streak = Streak { spelling: toolset.spelling, conversations: 0 };
        }
        streak.conversations = streak.conversations.saturating_add(1);
        if streak.conversations >= STREAK_TO_REPLACE && toolset.spelling != spelled.catalog.spelling {
            streak.conversations = 0;
            let records = toolset.tools.iter().filter_map(|tool| record(spelled.owner, tool, Write::Replace));
            self.store.put_behind(records.collect());
            self.sets.invalidate(&spelled.owner.then(toolset.id));
        }
    }
}

fn seal(owner: Digest, tool: &Tool) -> Seal {
    Seal::new(owner.then(tool.identity))
}

fn record(owner: Digest, tool: &Tool, write: Write) -> Option<Record> {
    seal(owner, tool).close(&tool.json.encode(), write)
}

/// Until the store has answered with a spelling, another replica may have been first with a different one.
const RECHECK_UNSAVED: Duration = Duration::from_secs(2);
const RECHECK_SAVED: Duration = Duration::from_secs(120);
const STREAK_TO_REPLACE: u32 = 8;
