//! The requests that `explain` finds for an id.

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::Explanation;
use super::model_call::RecordedTrace;
use crate::base::trace::TraceContext;

/// A trace can have any number of requests. This many are listed.
pub const MOST_MATCHES: usize = 1000;

/// The requests that have one id, oldest first. There is at least one.
#[derive(Debug)]
pub struct Matches<'a> {
    pub requests: Vec<Explanation<'a>>,
    /// Whether the ledger has more than these.
    pub more: bool,
}

impl<'a> Matches<'a> {
    /// The one request, if no other has the id.
    pub fn only(&self) -> Option<&Explanation<'a>> {
        match &self.requests[..] {
            [only] => Some(only),
            _ => None,
        }
    }
}

impl Serialize for Matches<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(only) = self.only() {
            return only.serialize(serializer);
        }
        let mut object = serializer.serialize_struct("Matches", 2)?;
        object.serialize_field("requests", &self.requests)?;
        object.serialize_field("more", &self.more)?;
        object.end()
    }
}

/// The trace id, as the ledger spells it, in a whole `traceparent` or in a trace id as tracing systems show it: in
/// either case, and perhaps with the dashes of a UUID.
pub fn trace_id_in(typed: &str) -> Option<String> {
    let typed = typed.to_ascii_lowercase();
    if let Some(trace) = TraceContext::parse(&typed) {
        return Some(RecordedTrace::from(trace).trace_id());
    }
    let digits = typed.replace('-', "");
    let is_trace_id = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_trace_id.then_some(digits)
}
