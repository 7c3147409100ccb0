//! The part of a version 2 journal entry that explains the next request's miss.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::journal_v1::stored_enum;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::fingerprint::{
    HistoryFingerprint, PromptFingerprint, Sketch, Streak, SystemFingerprint, ToolSums, ToolsFingerprint,
};
use crate::ledger::account::SentPrompt;
use crate::model::tokens::Lifetime;

/// The stored form of [`SentPrompt`].
#[derive(Serialize, Deserialize)]
pub struct SentPromptRecord {
    at: Time,
    end: Option<(u32, Digest)>,
    tokens: u32,
    lifetime: Option<LifetimeRecord>,
    has_unmarked_tail: bool,
    fingerprint: Option<FingerprintRecord>,
}

#[derive(Serialize, Deserialize)]
struct FingerprintRecord {
    parameters: Vec<(Cow<'static, str>, u32)>,
    plan: Option<u64>,
    tool_listing: u64,
    client_tools: u64,
    sent_tools: u64,
    /// The count, and then the sums of the names, the identities and their products.
    tool_sums: [u32; 4],
    client_system: u64,
    timeless_system: u32,
    sent_system: u64,
    key_check: u16,
    lines: SketchRecord,
    has_system_messages: bool,
    history: Option<HistoryRecord>,
    /// Its kind and its length.
    streak: Option<(u32, u8)>,
}

#[derive(Serialize, Deserialize)]
struct HistoryRecord {
    messages: SketchRecord,
    first: u64,
    last: u64,
}

/// The sums are pairs of bytes, because postcard would write most numbers of 16 bits in three.
#[derive(Serialize, Deserialize)]
struct SketchRecord {
    length: u32,
    rows: Vec<[u8; 2]>,
    columns: Vec<[u8; 2]>,
}

stored_enum!(LifetimeRecord for Lifetime { FiveMinutes, HalfHour, Hour, HalfDay });

impl From<&SentPrompt> for SentPromptRecord {
    fn from(sent: &SentPrompt) -> Self {
        Self {
            at: sent.at,
            end: sent.end,
            tokens: sent.tokens,
            lifetime: sent.lifetime.map(Into::into),
            has_unmarked_tail: sent.has_unmarked_tail,
            fingerprint: sent.fingerprint.as_deref().map(Into::into),
        }
    }
}

impl From<SentPromptRecord> for SentPrompt {
    fn from(record: SentPromptRecord) -> Self {
        Self {
            at: record.at,
            end: record.end,
            tokens: record.tokens,
            lifetime: record.lifetime.map(Into::into),
            has_unmarked_tail: record.has_unmarked_tail,
            fingerprint: record.fingerprint.map(|fingerprint| Arc::new(fingerprint.into())),
        }
    }
}

impl From<&PromptFingerprint> for FingerprintRecord {
    fn from(fingerprint: &PromptFingerprint) -> Self {
        let PromptFingerprint { tools, system, .. } = fingerprint;
        Self {
            parameters: fingerprint.parameters.clone(),
            plan: fingerprint.plan,
            tool_listing: tools.listing,
            client_tools: tools.client,
            sent_tools: tools.sent,
            tool_sums: [tools.sums.count, tools.sums.names, tools.sums.identities, tools.sums.products],
            client_system: system.client,
            timeless_system: system.timeless,
            sent_system: system.sent,
            key_check: system.key_check,
            lines: SketchRecord::from(&*system.lines),
            has_system_messages: fingerprint.has_system_messages,
            history: fingerprint.history.as_ref().map(|history| HistoryRecord {
                messages: SketchRecord::from(&history.messages),
                first: history.first,
                last: history.last,
            }),
            streak: fingerprint.streak.map(|streak| (streak.kind, streak.length)),
        }
    }
}

impl From<FingerprintRecord> for PromptFingerprint {
    fn from(record: FingerprintRecord) -> Self {
        let [count, names, identities, products] = record.tool_sums;
        Self {
            parameters: record.parameters,
            plan: record.plan,
            tools: ToolsFingerprint {
                listing: record.tool_listing,
                client: record.client_tools,
                sent: record.sent_tools,
                sums: ToolSums { count, names, identities, products },
            },
            system: SystemFingerprint {
                client: record.client_system,
                sent: record.sent_system,
                timeless: record.timeless_system,
                key_check: record.key_check,
                lines: Arc::new(record.lines.into()),
            },
            has_system_messages: record.has_system_messages,
            history: record.history.map(|history| HistoryFingerprint {
                messages: history.messages.into(),
                first: history.first,
                last: history.last,
            }),
            streak: record.streak.map(|(kind, length)| Streak { kind, length }),
        }
    }
}

impl From<&Sketch> for SketchRecord {
    fn from(sketch: &Sketch) -> Self {
        let pairs = |sums: &[u16]| sums.iter().map(|sum| sum.to_le_bytes()).collect();
        Self { length: sketch.length as u32, rows: pairs(&sketch.rows), columns: pairs(&sketch.columns) }
    }
}

impl From<SketchRecord> for Sketch {
    fn from(record: SketchRecord) -> Self {
        let sums = |pairs: Vec<[u8; 2]>| pairs.into_iter().map(u16::from_le_bytes).collect();
        Self { length: record.length as usize, rows: sums(record.rows), columns: sums(record.columns) }
    }
}
