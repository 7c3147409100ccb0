//! Decides which agents get a label of their own.
//!
//! An agent's name is the client's choice, and a bug can make up a new one for each request. So each tenant has only so
//! many labels on each model, and most of them are kept for names that keep coming back. A label is never taken away.

use std::num::NonZeroUsize;

use lru::LruCache;

use crate::ledger::report::entry::ShortId;
use crate::ledger::row::Row;

/// The room that a name gets with its first request, and the room for one that has kept coming back.
const ROOM_AT_ONCE: AgentRoom = AgentRoom { neighbours: 32, output_bytes: 140_000 };
const ROOM_FOR_REGULARS: AgentRoom = AgentRoom { neighbours: 96, output_bytes: 260_000 };

/// A name is a regular at this score. A request adds one to it, or more if it opens a conversation.
const REGULAR_SCORE: u32 = 30;
const OPENING_SCORE: u32 = 10;
const MAX_WAITING: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

/// How much agents' labels take up, or may.
#[derive(Clone, Copy)]
pub struct AgentRoom {
    /// The agents of the same tenant on the same model.
    pub neighbours: usize,
    /// The text of all tenants' agents.
    pub output_bytes: usize,
}

/// The scores of the latest names that have no label.
pub struct WaitingAgents(LruCache<ShortId, u32>);

impl WaitingAgents {
    /// Notes a request of an agent that has no label, and says whether it now gets one.
    pub fn admit(&mut self, row: &Row, taken: AgentRoom) -> bool {
        if taken.is_within(ROOM_AT_ONCE) {
            return true;
        }
        if !taken.is_within(ROOM_FOR_REGULARS) {
            return false;
        }
        let score = self.0.get_or_insert_mut(ShortId::of(&row.tenant).and(ShortId::of(&row.agent_name)), || 0);
        *score += if row.opens { OPENING_SCORE } else { 1 };
        *score >= REGULAR_SCORE
    }
}

impl Default for WaitingAgents {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_WAITING))
    }
}

impl AgentRoom {
    fn is_within(self, room: Self) -> bool {
        self.neighbours < room.neighbours && self.output_bytes < room.output_bytes
    }
}
