//! Stored turns and notices, and what they told the model.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{each, stored_enum};
use crate::base::digest::Digest;
use crate::conversation::journal::knowledge::{Availability, KnownTool, ToolUpdate};
use crate::conversation::journal::{Disclosure, HiddenResult, Notice, Slot, Turn};
use crate::model::Features;
use crate::wire::outline::{BlockKind, ContentBlock};

#[derive(Serialize, Deserialize)]
pub(super) struct NoticeRecord {
    message: Bytes,
    needs: u8,
    updates: Vec<ToolUpdateRecord>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TurnRecord {
    slots: Vec<SlotRecord>,
}

#[derive(Serialize, Deserialize)]
enum SlotRecord {
    Visible { kind: BlockKindRecord, identifiers: Vec<Digest>, text_length: u32 },
    Hidden { kind: BlockKindRecord, json: Bytes, result: Option<HiddenResultRecord> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct HiddenResultRecord {
    plain: Bytes,
    disclosure: Option<DisclosureRecord>,
}

#[derive(Serialize, Deserialize)]
struct DisclosureRecord {
    result: Option<Bytes>,
    message: Option<Bytes>,
    expansion: u32,
    updates: Vec<ToolUpdateRecord>,
}

#[derive(Serialize, Deserialize)]
enum ToolUpdateRecord {
    Availability { name: Arc<str>, availability: AvailabilityRecord },
    Loaded { name: Arc<str>, identity: Digest, referenced: Option<Bytes> },
    Defined { name: Arc<str>, identity: Digest },
    Quoted { name: Arc<str>, identity: Digest },
}

#[derive(Serialize, Deserialize)]
pub(in crate::store::records) struct KnownToolRecord {
    shown: Option<Digest>,
    quoted: Option<Digest>,
    referenced: Option<Bytes>,
    is_inline: bool,
    availability: AvailabilityRecord,
}

stored_enum!(AvailabilityRecord for Availability { Available, Withdrawn, Removed });
stored_enum!(BlockKindRecord for BlockKind {
    Text, Reasoning, Thought, Call, TypedCall, Result, ServerCall, ServerResult, Attribution, Other,
});

impl From<&Notice> for NoticeRecord {
    fn from(notice: &Notice) -> Self {
        Self { message: notice.message.clone(), needs: notice.needs.0, updates: each(&notice.updates) }
    }
}

impl From<NoticeRecord> for Notice {
    fn from(record: NoticeRecord) -> Self {
        Self { message: record.message, needs: Features(record.needs), updates: each(record.updates) }
    }
}

impl From<&Turn> for TurnRecord {
    fn from(turn: &Turn) -> Self {
        Self { slots: each(&turn.slots) }
    }
}

impl From<TurnRecord> for Turn {
    fn from(record: TurnRecord) -> Self {
        Self { slots: each(record.slots), follow_up: Vec::new() }
    }
}

impl From<&Slot> for SlotRecord {
    fn from(slot: &Slot) -> Self {
        match slot {
            Slot::Visible { kind, identifiers, text_length } => {
                Self::Visible { kind: (*kind).into(), identifiers: identifiers.clone(), text_length: *text_length }
            }
            Slot::Hidden { block, result } => Self::Hidden {
                kind: block.kind.into(),
                json: block.json.clone(),
                result: result.as_ref().map(Into::into),
            },
        }
    }
}

impl From<SlotRecord> for Slot {
    fn from(record: SlotRecord) -> Self {
        match record {
            SlotRecord::Visible { kind, identifiers, text_length } => {
                Self::Visible { kind: kind.into(), identifiers, text_length }
            }
            SlotRecord::Hidden { kind, json, result } => {
                Self::Hidden { block: ContentBlock { kind: kind.into(), json }, result: result.map(Into::into) }
            }
        }
    }
}

impl From<&HiddenResult> for HiddenResultRecord {
    fn from(result: &HiddenResult) -> Self {
        let disclosure = result.disclosure.as_ref().map(|disclosure| DisclosureRecord {
            result: disclosure.result.clone(),
            message: disclosure.message.clone(),
            expansion: disclosure.expansion,
            updates: each(&disclosure.updates),
        });
        Self { plain: result.plain.clone(), disclosure }
    }
}

impl From<HiddenResultRecord> for HiddenResult {
    fn from(record: HiddenResultRecord) -> Self {
        let disclosure = record.disclosure.map(|DisclosureRecord { result, message, expansion, updates }| Disclosure {
            result,
            message,
            expansion,
            updates: each(updates),
        });
        Self { plain: record.plain, disclosure }
    }
}

impl From<&ToolUpdate> for ToolUpdateRecord {
    fn from(update: &ToolUpdate) -> Self {
        match update.clone() {
            ToolUpdate::Availability { name, availability } => {
                Self::Availability { name, availability: availability.into() }
            }
            ToolUpdate::Loaded { name, identity, referenced } => Self::Loaded { name, identity, referenced },
            ToolUpdate::Defined { name, identity } => Self::Defined { name, identity },
            ToolUpdate::Quoted { name, identity } => Self::Quoted { name, identity },
        }
    }
}

impl From<ToolUpdateRecord> for ToolUpdate {
    fn from(record: ToolUpdateRecord) -> Self {
        match record {
            ToolUpdateRecord::Availability { name, availability } => {
                Self::Availability { name, availability: availability.into() }
            }
            ToolUpdateRecord::Loaded { name, identity, referenced } => Self::Loaded { name, identity, referenced },
            ToolUpdateRecord::Defined { name, identity } => Self::Defined { name, identity },
            ToolUpdateRecord::Quoted { name, identity } => Self::Quoted { name, identity },
        }
    }
}

impl From<&KnownTool> for KnownToolRecord {
    fn from(known: &KnownTool) -> Self {
        // Only the changes that outlast a compaction are stored, and none of those is forgotten.
        let KnownTool { shown, quoted, referenced, is_inline, availability, is_forgotten: _ } = known.clone();
        Self { shown, quoted, referenced, is_inline, availability: availability.into() }
    }
}

impl From<KnownToolRecord> for KnownTool {
    fn from(record: KnownToolRecord) -> Self {
        let KnownToolRecord { shown, quoted, referenced, is_inline, availability } = record;
        Self { shown, quoted, referenced, is_inline, availability: availability.into(), is_forgotten: false }
    }
}
