//! Plans, sets of tools and spellings, which since version 2 point to their tools' definitions rather than hold them.
//!
//! A pointer is the hash of a definition's bytes. Each definition is a record of its own, however many others point to
//! it. Records of version 1 hold their definitions, and read as records with no pointers.

use bytes::Bytes;

use super::journal_v1::PlanRecord;
use super::{Versioned, read, write};
use crate::base::digest::Digest;
use crate::base::splice::array;
use crate::conversation::prompt::plan::Plan;
use crate::wire::tools::Toolset;

/// A record that is incomplete until the definitions that it points to have been read.
pub trait PointsToDefinitions: Versioned {
    /// The hash of each definition that is missing, with the place where it belongs.
    fn gaps(&mut self) -> Vec<(Digest, &mut Bytes)>;
}

/// The stored form of a [`Plan`]. Version 2 is version 1 with every definition left empty.
pub struct StoredPlan(PlanRecord);

/// The stored form of a [`Toolset`].
pub enum StoredToolset {
    /// The whole JSON array, as version 1 has it.
    Whole(Bytes),
    /// Each definition's hash, and its bytes once they have been read.
    Listed(Vec<(Digest, Bytes)>),
}

/// The stored form of a tenant's spelling of one tool.
pub enum StoredSpelling {
    /// The definition itself, as version 1 has it.
    Whole(Bytes),
    Pointer(Digest),
}

impl StoredPlan {
    pub fn of(plan: &Plan) -> Self {
        let mut record = PlanRecord::from(plan);
        for (_, json) in record.definitions() {
            *json = Bytes::new();
        }
        Self(record)
    }

    pub fn into_plan(self) -> Plan {
        self.0.into()
    }
}

impl Versioned for StoredPlan {
    fn encode(&self) -> Bytes {
        write(2, &self.0)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (1 | 2, record) => read(record).map(Self),
            _ => None,
        }
    }
}

impl PointsToDefinitions for StoredPlan {
    fn gaps(&mut self) -> Vec<(Digest, &mut Bytes)> {
        self.0.definitions().filter(|(_, json)| json.is_empty()).collect()
    }
}

impl StoredToolset {
    pub fn of(toolset: &Toolset) -> Self {
        Self::pointing_to(toolset.tools.iter().map(|tool| tool.spelling))
    }

    /// The tools as a JSON array.
    pub fn into_json(self) -> Bytes {
        match self {
            Self::Whole(json) => json,
            Self::Listed(tools) => array(tools.iter().map(|(_, json)| json)),
        }
    }

    fn pointing_to(hashes: impl IntoIterator<Item = Digest>) -> Self {
        Self::Listed(hashes.into_iter().map(|hash| (hash, Bytes::new())).collect())
    }
}

impl Versioned for StoredToolset {
    fn encode(&self) -> Bytes {
        match self {
            Self::Whole(json) => write(1, json),
            Self::Listed(tools) => write(2, &tools.iter().map(|(hash, _)| *hash).collect::<Vec<_>>()),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (1, record) => read(record).map(Self::Whole),
            (2, record) => read::<Vec<Digest>>(record).map(Self::pointing_to),
            _ => None,
        }
    }
}

impl PointsToDefinitions for StoredToolset {
    fn gaps(&mut self) -> Vec<(Digest, &mut Bytes)> {
        match self {
            Self::Whole(_) => Vec::new(),
            Self::Listed(tools) => tools.iter_mut().map(|(hash, json)| (*hash, json)).collect(),
        }
    }
}

impl Versioned for StoredSpelling {
    fn encode(&self) -> Bytes {
        match self {
            Self::Whole(json) => write(1, json),
            Self::Pointer(hash) => write(2, hash),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (1, record) => read(record).map(Self::Whole),
            (2, record) => read(record).map(Self::Pointer),
            _ => None,
        }
    }
}
