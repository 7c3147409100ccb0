//! A request's calls upstream and its trace, as the ledger keeps them.

use serde::{Serialize, Serializer};

use super::entry::{TokenCounts, micros};
use crate::base::label;
use crate::base::trace::TraceContext;
use crate::ledger::upstream_call::{CallKind, UpstreamCall};

/// An [`UpstreamCall`], with borrowed text.
#[derive(Clone, Debug, Serialize)]
pub struct RecordedModelCall<'a> {
    pub kind: CallKind,
    pub start_micros: u64,
    pub duration_micros: u64,
    pub status: Option<u16>,
    pub request_id: &'a str,
    pub reply_id: &'a str,
    pub tokens: Option<TokenCounts>,
    pub dollars: Option<f64>,
    pub loaded: Vec<&'a str>,
}

impl<'a> From<&'a UpstreamCall> for RecordedModelCall<'a> {
    fn from(call: &'a UpstreamCall) -> Self {
        Self {
            kind: call.kind,
            start_micros: micros(call.transport.start),
            duration_micros: micros(call.transport.duration),
            status: call.transport.status,
            request_id: &call.transport.request_id,
            reply_id: &call.reply_id,
            tokens: call.tokens.map(TokenCounts),
            dollars: call.dollars,
            loaded: call.loaded.iter().map(|tool| label(tool)).collect(),
        }
    }
}

/// A request's place in a trace, which JSON shows in the digits of `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedTrace {
    pub id: u128,
    /// The client's span.
    pub parent: Option<u64>,
}

impl RecordedTrace {
    pub fn trace_id(self) -> String {
        format!("{:032x}", self.id)
    }

    pub fn parent_id(self) -> Option<String> {
        self.parent.map(|parent| format!("{parent:016x}"))
    }
}

impl From<TraceContext> for RecordedTrace {
    fn from(trace: TraceContext) -> Self {
        Self { id: trace.trace_id, parent: trace.parent_id }
    }
}

impl Serialize for RecordedTrace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("trace_id", Some(self.trace_id())), ("parent_id", self.parent_id())])
    }
}
