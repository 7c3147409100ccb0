//! A request as the ledger keeps it. Changing a field here changes the format on disk.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use twox_hash::XxHash3_128;

use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::miss::Reason;
use crate::ledger::row::{Decision, Outcome, Row, Treatment};
use crate::model::tokens::{ByKind, Lifetime, TokenKind, Tokens};

/// It borrows its text, as a million of them may be read for one answer. The fields are those of [`Row`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestRecord<'a> {
    pub id: &'a str,
    pub at: Time,
    pub upstream: &'a str,
    pub limits_count_reads: bool,
    pub api: &'a str,
    pub model: &'a str,
    pub tenant: &'a str,
    pub agent: ShortId,
    pub conversation: ShortId,
    pub opens: bool,
    pub treatment: Treatment,
    pub status: u16,
    pub outcome: Outcome,
    pub tokens: Option<Counts>,
    pub cache_reported: bool,
    pub dollars: Option<f64>,
    pub direct_dollars: Option<f64>,
    pub optimized_dollars: Option<f64>,
    pub hidden_calls: u32,
    pub tools_resident: u32,
    pub tools_deferred: u32,
    pub tools_loaded: u32,
    pub prefix: ShortId,
    pub prefix_tokens: u64,
    pub context_tokens: u64,
    pub lifetime_seconds: Option<u64>,
    pub miss: Option<Miss<'a>>,
    pub first_token_micros: Option<u64>,
    pub duration_micros: u64,
    pub overhead_micros: u64,
    pub cold_wait_micros: u64,
    pub recovered: bool,
    /// In the order of [`RESOURCES`].
    pub limits_per_minute: [Option<u64>; 4],
    pub offer: Option<ShortId>,
    pub calls: Vec<Call<'a>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Miss<'a> {
    pub reason: Reason,
    pub place: &'a str,
    pub volatile: bool,
    pub tokens: u64,
    pub dollars: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call<'a> {
    pub tool: &'a str,
    pub decision: Decision,
    pub first_use: bool,
}

/// What providers limit by the minute. `tokens` is input and output together.
pub const RESOURCES: [&str; 4] = ["requests", "input_tokens", "output_tokens", "tokens"];

impl<'a> From<&'a Row> for RequestRecord<'a> {
    fn from(row: &'a Row) -> Self {
        let micros = |span: Duration| span.as_micros() as u64;
        let limits = row.limits;
        // Without an estimate we claim no saving. Nobody who goes direct sends our keep-warm requests.
        let unestimated = row.dollars.map(|dollars| if row.treatment == Treatment::KeepWarm { 0.0 } else { dollars });
        Self {
            id: &row.id,
            at: row.at,
            upstream: &row.upstream,
            limits_count_reads: row.limits_count_reads,
            api: row.api,
            model: &row.model,
            tenant: &row.tenant,
            agent: row.agent.into(),
            conversation: row.conversation.into(),
            opens: row.opens,
            treatment: row.treatment,
            status: row.status,
            outcome: row.outcome,
            tokens: row.tokens.map(Counts),
            cache_reported: row.cache_reported,
            dollars: row.dollars,
            direct_dollars: row.direct_dollars.or(unestimated),
            optimized_dollars: row.optimized_dollars,
            hidden_calls: row.hidden_calls,
            tools_resident: row.tools_resident,
            tools_deferred: row.tools_deferred,
            tools_loaded: row.tools_loaded,
            prefix: row.prefix.into(),
            prefix_tokens: row.prefix_tokens,
            context_tokens: row.context_tokens,
            lifetime_seconds: row.lifetime.map(Lifetime::duration).map(|span| span.as_secs()),
            miss: row.miss.as_ref().map(|miss| Miss {
                reason: miss.reason,
                place: &miss.place,
                volatile: miss.volatile,
                tokens: miss.tokens,
                dollars: miss.dollars,
            }),
            first_token_micros: row.first_token.map(micros),
            duration_micros: micros(row.duration),
            overhead_micros: micros(row.overhead),
            cold_wait_micros: micros(row.cold_wait),
            recovered: row.recovered,
            limits_per_minute: [limits.requests, limits.input_tokens, limits.output_tokens, limits.tokens]
                .map(|limit| limit.map(|limit| limit.per_minute)),
            offer: row.offer.as_ref().map(|offer| offer.id.into()),
            calls: (row.calls.iter())
                .map(|call| Call { tool: &call.tool, decision: call.decision, first_use: call.first_use })
                .collect(),
        }
    }
}

impl RequestRecord<'_> {
    /// Whether a model took the request on, so that usage was due.
    pub fn reached_model(&self) -> bool {
        self.tokens.is_some() || (self.api != "other" && (200..300).contains(&self.status))
    }

    /// No tokens where none were reported.
    pub fn usage(&self) -> Tokens {
        self.tokens.unwrap_or_default().0
    }

    pub fn opens_conversation(&self) -> bool {
        self.opens && self.reached_model()
    }

    pub fn is_unpriced(&self) -> bool {
        self.tokens.is_some() && self.dollars.is_none()
    }

    /// Whether most of the prompt was read from the cache. A small read does not make a reply faster.
    pub fn is_warm(&self) -> bool {
        let usage = self.usage();
        usage[TokenKind::Read] * 2 > usage.prompt()
    }

    /// What the request took of each of [`RESOURCES`], as its provider counts.
    pub fn limited_use(&self) -> [u64; 4] {
        let usage = self.usage();
        let input = usage.prompt() - if self.limits_count_reads { 0 } else { usage[TokenKind::Read] };
        let calls = if self.reached_model() { 1 + u64::from(self.hidden_calls) } else { 0 };
        [calls, input, usage[TokenKind::Output], input + usage[TokenKind::Output]]
    }

    /// What it cost and what `optimize` would have cost, where both are known.
    pub fn observed_dollars(&self) -> Option<(f64, f64)> {
        self.dollars.zip(self.optimized_dollars)
    }
}

/// 64 bits of a hash, which tell the lines of a report apart. People see the digits of [`Digest::short`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShortId(pub u64);

impl ShortId {
    pub fn of(text: &str) -> Self {
        Self(XxHash3_128::oneshot(text.as_bytes()) as u64)
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(XxHash3_128::oneshot([self.0.to_le_bytes(), other.0.to_le_bytes()].as_flattened()) as u64)
    }
}

impl From<Digest> for ShortId {
    fn from(digest: Digest) -> Self {
        Self((u128::from_be_bytes(digest.0) >> 64) as u64)
    }
}

impl fmt::Display for ShortId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:012x}", self.0 >> 16)
    }
}

impl Serialize for ShortId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_u64(self.0) }
    }
}

impl<'de> Deserialize<'de> for ShortId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::deserialize(deserializer).map(Self)
    }
}

/// Tokens, which JSON shows by the name of their kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts(pub Tokens);

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_map(TokenKind::ALL.map(|kind| (kind.name(), self.0[kind])))
        } else {
            self.0.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Counts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|counts| Self(ByKind(counts)))
    }
}

/// Codes are stored by name, so that adding one leaves old ledgers readable. One from a newer version reads as the
/// default.
macro_rules! stored_by_name {
    ($($name:ty),+) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.code())
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <&str>::deserialize(deserializer).map(|code| Self::from_code(code).unwrap_or_default())
            }
        }
    )+};
}

stored_by_name!(Treatment, Outcome, Reason, Decision);
