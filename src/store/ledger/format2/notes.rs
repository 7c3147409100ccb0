//! The values in the `notes` table.

use serde::{Deserialize, Serialize};

use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;

/// The name of the note that holds, as an SQL integer, the sequence number of the last row that the summaries count.
pub const ROLLED_UP: &str = "rolled_up";

/// A conversation that cannot go on without the proxy. The note `dependents` lists those of the last day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependent {
    pub last_seen: Minute,
    pub conversation: ShortId,
}

#[derive(Serialize, Deserialize)]
struct StoredDependent {
    last_seen: u32,
    conversation: u64,
}

/// The value of the note `dependents`.
pub fn encode_dependents(dependents: &[Dependent]) -> postcard::Result<Vec<u8>> {
    let mut stored = Vec::with_capacity(dependents.len());
    for dependent in dependents {
        stored.push(StoredDependent { last_seen: dependent.last_seen, conversation: dependent.conversation.0 });
    }
    postcard::to_stdvec(&stored)
}

/// The conversations in the note `dependents`.
pub fn decode_dependents(bytes: &[u8]) -> postcard::Result<Vec<Dependent>> {
    let stored: Vec<StoredDependent> = postcard::from_bytes(bytes)?;
    let mut dependents = Vec::with_capacity(stored.len());
    for StoredDependent { last_seen, conversation } in stored {
        dependents.push(Dependent { last_seen, conversation: ShortId(conversation) });
    }
    Ok(dependents)
}
