//! Loads tools by definition. A deferred tool is left out of `tools`, and an `additional_tools` item brings it.

use bytes::Bytes;

use super::Responses;
use crate::base::json::{Json, quote};
use crate::base::splice::{Patch, array, concat, edit, set};
use crate::model::Features;
use crate::wire::dialect::{NativeLoading, Reveal, ToolChange, ToolChangeKind};

impl NativeLoading for Responses {
    fn defer(&self, _definition: &Bytes) -> Option<Bytes> {
        None
    }

    fn reveal(&self, _call_id: &str, tools: &[(&str, &Bytes)]) -> Reveal {
        Reveal::Message(additional_tools(tools.iter().map(|(_, definition)| *definition)))
    }

    fn call_to_loaded(&self, call: Json, name: &str) -> Vec<Patch> {
        // A tool with a reserved name was never deferred, although a later plan may not hold it at all.
        if call.get("namespace").is_some() || super::request::RESERVED_NAMESPACES.contains(&name) {
            return Vec::new();
        }
        edit(call, vec![set("namespace", quote(name))])
    }

    fn features_for(&self, kind: ToolChangeKind) -> Option<Features> {
        match kind {
            ToolChangeKind::ByName => None,
            ToolChangeKind::ByDefinition => Some(Features::DEFERRAL),
        }
    }

    fn change_tools(&self, change: ToolChange) -> Bytes {
        match change {
            ToolChange::Define(definitions) => additional_tools(definitions.iter().copied()),
            // `features_for` rules these out.
            ToolChange::Remove(_) | ToolChange::Return(_) => additional_tools(std::iter::empty()),
        }
    }
}

fn additional_tools<'a>(definitions: impl Iterator<Item = &'a Bytes>) -> Bytes {
    concat([br#"{"type":"additional_tools","role":"developer","tools":"#, &array(definitions), b"}"])
}
