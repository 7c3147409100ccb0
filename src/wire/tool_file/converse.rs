//! Tools in the format of Bedrock's Converse API: `{"toolSpec": {"name": .., "inputSchema": {"json": ..}}}`.

use serde_json::{Map, Value};

use super::{ToolDefinition, ToolFormat, take_string};

const FUNCTION: &str = "toolSpec";
const BUILT_IN: &str = "systemTool";
const SCHEMA: &str = "inputSchema";

/// Whether these fields are a tool, or what stands inside a `toolSpec`, which is how Strands keeps one.
pub(super) fn is_tool(fields: &Map<String, Value>) -> bool {
    let is_bare = fields.get(SCHEMA).and_then(Value::as_object).is_some_and(|schema| schema.keys().eq(["json"]));
    is_bare || fields.contains_key(FUNCTION) || fields.contains_key(BUILT_IN)
}

/// Whether an element of a list of tools is a cache marker, and so no tool.
pub(super) fn is_marker(element: &Value) -> bool {
    element.as_object().is_some_and(|fields| fields.keys().eq(["cachePoint"]))
}

pub(super) fn read(mut fields: Map<String, Value>) -> Option<ToolDefinition> {
    let mut built_in = None;
    if let Some(Value::Object(function)) = fields.shift_remove(FUNCTION) {
        fields = function;
    } else if let Some(Value::Object(tool)) = fields.shift_remove(BUILT_IN) {
        built_in = Some(BUILT_IN.to_owned());
        fields = tool;
    }
    let name = take_string(&mut fields, "name")?;
    let description = take_string(&mut fields, "description");
    let schema = match fields.shift_remove(SCHEMA) {
        Some(Value::Object(mut wrapper)) => wrapper.shift_remove("json").unwrap_or_default(),
        _ => Value::Null,
    };
    let strict = fields.get("strict") == Some(&Value::Bool(true));
    Some(ToolDefinition {
        schema,
        built_in,
        strict,
        ..ToolDefinition::new(ToolFormat::Converse, name, description, fields)
    })
}
