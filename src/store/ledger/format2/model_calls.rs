//! The part of a request's second record that holds its calls upstream and its trace.

use serde::{Deserialize, Serialize};

use super::{StoredTokens, live_tokens, stored_tokens};
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::model_call::{RecordedModelCall, RecordedTrace};
use crate::ledger::upstream_call::CallKind;

/// Nearly every request has one call, whose usage and reply id are the request's own. Those are not stored twice.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredModelCalls<'a> {
    trace: Option<StoredTrace>,
    #[serde(borrow)]
    calls: Vec<StoredModelCall<'a>>,
    /// `None` if it is that of the last call.
    reply_id: Option<&'a str>,
    preloaded: Vec<&'a str>,
}

/// The ids are random, so they are shorter as bytes than as postcard's numbers.
#[derive(Serialize, Deserialize)]
struct StoredTrace {
    id: [u8; 16],
    parent: Option<[u8; 8]>,
}

#[derive(Serialize, Deserialize)]
struct StoredModelCall<'a> {
    kind: &'a str,
    start_micros: u64,
    duration_micros: u64,
    status: Option<u16>,
    request_id: &'a str,
    reply_id: &'a str,
    /// `None` if it is that of the whole request.
    usage: Option<StoredUsage>,
    loaded: Vec<&'a str>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredUsage {
    tokens: Option<StoredTokens>,
    dollars: Option<f64>,
}

impl<'a> StoredModelCalls<'a> {
    pub fn of(request: &RequestRecord<'a>) -> Self {
        let whole = StoredUsage { tokens: request.tokens.map(stored_tokens), dollars: request.dollars };
        let mut calls = Vec::with_capacity(request.model_calls.len());
        for call in &request.model_calls {
            let usage = StoredUsage { tokens: call.tokens.map(stored_tokens), dollars: call.dollars };
            calls.push(StoredModelCall {
                kind: call.kind.code(),
                start_micros: call.start_micros,
                duration_micros: call.duration_micros,
                status: call.status,
                request_id: call.request_id,
                reply_id: call.reply_id,
                usage: if usage == whole { None } else { Some(usage) },
                loaded: call.loaded.clone(),
            });
        }
        let trace = request
            .trace
            .map(|trace| StoredTrace { id: trace.id.to_be_bytes(), parent: trace.parent.map(u64::to_be_bytes) });
        let reply_id = if request.reply_id == last_reply_id(&calls) { None } else { Some(request.reply_id) };
        Self { trace, calls, reply_id, preloaded: request.preloaded.clone() }
    }

    pub fn add_to(self, request: &mut RequestRecord<'a>) {
        request.trace = self.trace.map(|trace| RecordedTrace {
            id: u128::from_be_bytes(trace.id),
            parent: trace.parent.map(u64::from_be_bytes),
        });
        request.reply_id = self.reply_id.unwrap_or(last_reply_id(&self.calls));
        request.preloaded = self.preloaded;
        request.model_calls.reserve_exact(self.calls.len());
        for call in self.calls {
            let (tokens, dollars) = match call.usage {
                Some(usage) => (usage.tokens.map(live_tokens), usage.dollars),
                None => (request.tokens, request.dollars),
            };
            request.model_calls.push(RecordedModelCall {
                kind: CallKind::from_code(call.kind).unwrap_or_default(),
                start_micros: call.start_micros,
                duration_micros: call.duration_micros,
                status: call.status,
                request_id: call.request_id,
                reply_id: call.reply_id,
                tokens,
                dollars,
                loaded: call.loaded,
            });
        }
    }
}

fn last_reply_id<'a>(calls: &[StoredModelCall<'a>]) -> &'a str {
    calls.last().map_or("", |call| call.reply_id)
}
