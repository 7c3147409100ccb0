//! The formats in which the journal is stored.
//!
//! They are types of their own, so that a change to a live type is not a change of format. Each stored value begins
//! with the number of its format. To change a format, add a module with the new record, write that from
//! [`Versioned::encode`] under the next number, and keep an arm in [`Versioned::decode`] for every released number.
//! `tests/suite/released` holds a state folder of each.

mod definitions_v2;
mod journal_v1;
mod journal_v2;
mod sent_prompt_v2;
mod statistics_v1;
mod statistics_v2;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::definitions_v2::{PointsToDefinitions, StoredPlan, StoredSpelling, StoredToolset};
use crate::conversation::journal::JournalEntry;
use crate::planner::statistics::Statistics;

/// A live type that can be stored.
pub trait Versioned: Sized {
    /// Writes the value in the newest format.
    fn encode(&self) -> Bytes;

    /// Reads a value in any released format. Returns `None` if it is damaged, or a later version wrote it.
    fn decode(bytes: &[u8]) -> Option<Self>;
}

impl Versioned for JournalEntry {
    fn encode(&self) -> Bytes {
        write(2, &journal_v2::EntryRecord::from(self))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (1, record) => read::<journal_v1::EntryRecord>(record).map(Self::from),
            (2, record) => read::<journal_v2::EntryRecord>(record).map(Self::from),
            _ => None,
        }
    }
}

impl Versioned for Statistics {
    fn encode(&self) -> Bytes {
        write(2, &statistics_v2::StatisticsRecord::from(self))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (1, record) => read::<statistics_v1::StatisticsRecord>(record).map(Self::from),
            (2, record) => read::<statistics_v2::StatisticsRecord>(record).map(Self::from),
            _ => None,
        }
    }
}

/// One tool's definition, as the client wrote it.
impl Versioned for Bytes {
    fn encode(&self) -> Bytes {
        write(1, self)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (1, record) => read(record),
            _ => None,
        }
    }
}

fn write(format: u8, record: &impl Serialize) -> Bytes {
    let mut bytes = Vec::with_capacity(512);
    bytes.push(format);
    postcard::to_extend(record, bytes).unwrap_or_default().into()
}

fn read<T: DeserializeOwned>(record: &[u8]) -> Option<T> {
    postcard::from_bytes(record).ok()
}
