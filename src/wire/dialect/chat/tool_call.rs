//! Puts a streamed tool call together from its deltas.

use bytes::Bytes;

use super::assistant::{call_kind, object};
use super::deltas::UnknownFields;
use crate::base::json::{Json, Maybe, Member};
use crate::base::splice::{copy, edited, set};
use crate::wire::outline::ContentBlock;
use crate::wire::reply::StringParts;

/// A tool call as far as it has been streamed.
pub struct PartialCall {
    first_delta: Bytes,
    name: StringParts,
    arguments: StringParts,
    unknown: UnknownFields,
}

impl PartialCall {
    /// Starts a call. Its first delta must be given to [`Self::add`] too.
    pub fn new(first_delta: Json) -> Self {
        Self {
            first_delta: copy(first_delta),
            name: StringParts::default(),
            arguments: StringParts::default(),
            unknown: UnknownFields::default(),
        }
    }

    /// The position among `calls` of the one that a delta continues. Returns `None` if the delta starts a new call.
    ///
    /// Some servers give every call the index 0, or no index, and tell calls apart only by their ids.
    pub fn find(calls: &[Self], index: Option<Json>, id: Option<Json>, function: Option<Json>) -> Option<usize> {
        let id = id.filter(|id| id.bytes() != b"\"\"");
        let at = calls.iter().rposition(|call| {
            let [own_index, own_id] = call.first().pick(["index", "id"]);
            (index.is_none() || own_index == index) && (id.is_none() || own_id == id)
        })?;
        if calls[at].is_followed_by(function) { None } else { Some(at) }
    }

    /// Whether `function` begins another call, which is all that shows it where neither indexes nor ids differ.
    fn is_followed_by(&self, function: Option<Json>) -> bool {
        if function.get("name").word().is_empty() || !function.get("arguments").word().starts_with('{') {
            return false;
        }
        Json::known(&self.arguments.quoted()).text().is_some_and(|so_far| Json::parse(so_far.as_bytes()).is_ok())
    }

    /// Takes a delta, and the `function` that lies in it.
    pub fn add(&mut self, delta: Json, function: Option<Json>) {
        self.name.push(function.get("name"));
        self.arguments.push(function.get("arguments"));
        for member in delta.members() {
            if !is_known_field(&member) && !member.value.is_null() {
                self.unknown.add(member);
            }
        }
    }

    /// The call as its first delta gave it.
    pub fn opening(&self) -> ContentBlock {
        ContentBlock { kind: call_kind(self.first()), json: self.first_delta.clone() }
    }

    /// The call as it would stand in a reply that was not streamed.
    pub fn assemble(&self) -> ContentBlock {
        let call = object(self.first().members().filter(is_known_field).chain(self.unknown.members()));
        let mut changes = vec![("index", None)];
        if let Some(function) = self.first().get("function") {
            let whole = vec![set("name", self.name.quoted()), set("arguments", self.arguments.quoted())];
            changes.push(set("function", edited(&copy(function), whole)));
            changes.push(set("type", "\"function\""));
        }
        ContentBlock { kind: call_kind(self.first()), json: edited(&call, changes) }
    }

    fn first(&self) -> Json<'_> {
        Json::known(&self.first_delta)
    }
}

fn is_known_field(member: &Member) -> bool {
    ["index", "id", "type", "function"].iter().any(|key| member.key.is(key))
}
