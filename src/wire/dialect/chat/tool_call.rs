//! Puts a streamed tool call together from its deltas.

use std::collections::HashMap;

use bytes::Bytes;

use super::assistant::{call_kind, object};
use super::deltas::UnknownFields;
use crate::base::json::{Json, Maybe, Member};
use crate::base::splice::{copy, edited, set};
use crate::wire::outline::ContentBlock;
use crate::wire::reply::StringParts;

/// The tool calls of one model call, in the order in which they began.
#[derive(Default)]
pub struct PartialCalls {
    pub calls: Vec<PartialCall>,
    /// The position of the last call that a delta with this label would continue.
    positions: HashMap<Label, usize>,
}

/// The JSON of the index and of the id by which a delta names its call. It may state either, both or neither.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Label {
    index: Option<Bytes>,
    id: Option<Bytes>,
}

impl PartialCalls {
    /// The position of the call that a delta continues. Returns `None` if the delta starts a new call.
    ///
    /// Some servers give every call the index 0, or no index, and tell calls apart only by their ids.
    pub fn find(&self, index: Option<Json>, id: Option<Json>, function: Option<Json>) -> Option<usize> {
        let id = id.filter(|id| id.bytes() != b"\"\"");
        let last = self.calls.last()?;
        let at = if last.label.fits(index, id) {
            self.calls.len() - 1
        } else {
            *self.positions.get(&Label { index: index.map(copy), id: id.map(copy) })?
        };
        if self.calls[at].is_followed_by(function) { None } else { Some(at) }
    }

    /// Starts a call, and returns its position. Its first delta must be given to [`PartialCall::add`] too.
    pub fn begin(&mut self, first_delta: Json) -> usize {
        let call = PartialCall::new(first_delta);
        let at = self.calls.len();
        self.positions.insert(Label { index: None, ..call.label.clone() }, at);
        self.positions.insert(Label { id: None, ..call.label.clone() }, at);
        self.positions.insert(call.label.clone(), at);
        self.calls.push(call);
        at
    }
}

impl Label {
    fn fits(&self, index: Option<Json>, id: Option<Json>) -> bool {
        let agrees = |own: &Option<Bytes>, stated: Option<Json>| {
            stated.is_none_or(|stated| own.as_deref() == Some(stated.bytes()))
        };
        agrees(&self.index, index) && agrees(&self.id, id)
    }
}

/// A tool call as far as it has been streamed.
pub struct PartialCall {
    first_delta: Bytes,
    label: Label,
    name: StringParts,
    /// A function's arguments, or a custom tool's input.
    arguments: StringParts,
    unknown: UnknownFields,
}

impl PartialCall {
    fn new(first_delta: Json) -> Self {
        let first_delta = copy(first_delta);
        let [index, id] =
            Json::known(&first_delta).pick(["index", "id"]).map(|value| Some(first_delta.slice_ref(value?.bytes())));
        Self {
            first_delta,
            label: Label { index, id },
            name: StringParts::default(),
            arguments: StringParts::default(),
            unknown: UnknownFields::default(),
        }
    }

    /// Whether `function` begins another call, which is all that shows it where neither indexes nor ids differ.
    fn is_followed_by(&self, function: Option<Json>) -> bool {
        if function.get("name").word().is_empty() || !function.get("arguments").word().starts_with('{') {
            return false;
        }
        Json::known(&self.arguments.quoted()).text().is_some_and(|so_far| Json::parse(so_far.as_bytes()).is_ok())
    }

    /// Takes a delta, and the `function` or `custom` that lies in it. Returns whether it states any of the name.
    pub fn add(&mut self, delta: Json, tool: Option<Json>) -> bool {
        let [name, arguments, input] = tool.map_or([None; 3], |tool| tool.pick(["name", "arguments", "input"]));
        let name = name.and_then(Json::escaped).unwrap_or_default();
        // Some servers repeat the whole name in every delta.
        if name != self.name.escaped() {
            self.name.push_escaped(name);
        }
        self.arguments.push(arguments.or(input));
        for member in delta.members() {
            if !is_known_field(&member) && !member.value.is_null() {
                self.unknown.add(member);
            }
        }
        !name.is_empty()
    }

    /// How many bytes its name and arguments have so far.
    pub fn size(&self) -> usize {
        self.name.escaped().len() + self.arguments.escaped().len()
    }

    /// The call as its first delta gave it.
    pub fn opening(&self) -> ContentBlock {
        ContentBlock { kind: call_kind(self.first()), json: self.first_delta.clone() }
    }

    /// The call as it would stand in a reply that was not streamed.
    pub fn assemble(&self) -> ContentBlock {
        let unknown = self.unknown.object();
        let call = object(self.first().members().filter(is_known_field).chain(Json::known(&unknown).members()));
        let [function, custom] = self.first().pick(["function", "custom"]);
        let mut changes = vec![("index", None)];
        let name = set("name", self.name.quoted());
        if let Some(custom) = custom {
            changes.push(set("custom", edited(&copy(custom), vec![name, set("input", self.arguments.quoted())])));
        } else if function.is_some() || !self.name.is_empty() {
            let function = function.map_or("{}".into(), copy);
            changes.push(set("function", edited(&function, vec![name, set("arguments", self.arguments.quoted())])));
            changes.push(set("type", "\"function\""));
        }
        ContentBlock { kind: call_kind(self.first()), json: edited(&call, changes) }
    }

    fn first(&self) -> Json<'_> {
        Json::known(&self.first_delta)
    }
}

fn is_known_field(member: &Member) -> bool {
    ["index", "id", "type", "function", "custom"].iter().any(|key| member.key.is(key))
}
