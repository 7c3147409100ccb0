//! Loads tools by reference. A deferred tool stays in `tools`, and the model sees it once a result refers to it.

use bytes::Bytes;

use super::Messages;
use super::block::message;
use crate::base::json::{Json, quote};
use crate::base::splice::{Patch, array, concat, edited, set};
use crate::model::Features;
use crate::wire::dialect::{NativeLoading, Reveal, ToolChange, ToolChangeKind};

impl NativeLoading for Messages {
    fn defer(&self, definition: &Bytes) -> Option<Bytes> {
        Some(edited(definition, vec![set("defer_loading", "true")]))
    }

    fn reveal(&self, call_id: &str, tools: &[(&str, &Bytes)]) -> Reveal {
        let references =
            array(tools.iter().map(|(name, _)| format!(r#"{{"type":"tool_reference","tool_name":{}}}"#, quote(name))));
        let opening = format!(r#"{{"type":"tool_result","tool_use_id":{},"content":"#, quote(call_id));
        Reveal::Result(concat([opening.as_bytes(), &references, b"}"]))
    }

    fn call_to_loaded(&self, _call: Json, _name: &str) -> Vec<Patch> {
        Vec::new()
    }

    fn features_for(&self, kind: ToolChangeKind) -> Option<Features> {
        match kind {
            ToolChangeKind::ByName => Some(Features::TOOL_CHANGES),
            ToolChangeKind::ByDefinition => Some(Features::INLINE_TOOLS),
        }
    }

    fn change_tools(&self, change: ToolChange) -> Bytes {
        match change {
            ToolChange::Remove(names) => message("system", names.iter().map(|name| by_name("tool_removal", name))),
            ToolChange::Return(names) => message("system", names.iter().map(|name| by_name("tool_addition", name))),
            ToolChange::Define(tools) => message("system", tools.iter().map(|tool| by_definition(tool))),
        }
    }
}

/// A block that adds or removes the tool with this name.
fn by_name(block_type: &str, name: &str) -> String {
    format!(r#"{{"type":"{block_type}","tool":{{"type":"tool_reference","name":{}}}}}"#, quote(name))
}

/// A block that adds the tool with this definition.
fn by_definition(definition: &[u8]) -> Bytes {
    concat([br#"{"type":"tool_addition","tool":{"type":"tool_definition","definition":"#, definition, b"}}"])
}
