//! Finds the definitions in a document: a list of tools, one tool, a request, or an MCP `tools/list` result.

use serde_json::{Map, Value};

use super::{FieldKeys, ToolDefinition, Untyped, converse, gemini};

/// The fields under which a document may hold another that has the tools: a JSON-RPC result, Converse's settings for
/// tools, the requests that count tokens, and the `config` that Google's SDKs take.
const WRAPPERS: [&str; 7] =
    ["result", "toolConfig", "input", "converse", "generateContentRequest", "generate_content_request", "config"];

/// Why a document could not be read as tools.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolFileError {
    #[error(
        "found no tools; expected an array of tools, a request with `tools` or `toolConfig`, or a tools/list result"
    )]
    NoTools,
    /// The item's number counts from one.
    #[error("item {0} is not a tool with a `name`")]
    NotATool(usize),
}

/// Reads an array of tools, one tool, a whole request, or an MCP `tools/list` result.
pub fn read_tools(document: Value) -> Result<Vec<ToolDefinition>, ToolFileError> {
    let mut tools = Vec::new();
    collect_tools(document, None, &mut tools)?;
    Ok(tools)
}

fn collect_tools(
    document: Value,
    namespace: Option<&str>,
    tools: &mut Vec<ToolDefinition>,
) -> Result<(), ToolFileError> {
    let items = match document {
        Value::Array(items) => items,
        Value::Object(fields) => items_in(&fields).ok_or(ToolFileError::NoTools)?,
        _ => return Err(ToolFileError::NoTools),
    };
    let is_geminis = items.iter().filter_map(Value::as_object).any(is_geminis);
    let untyped = if is_geminis { Untyped::Gemini } else { Untyped::Unknown };
    for (index, mut item) in ungroup(items).into_iter().enumerate() {
        if converse::is_marker(&item) {
            continue;
        }
        if item["type"] == "namespace" {
            collect_tools(item["tools"].take(), item["name"].as_str(), tools)?;
            continue;
        }
        // A message can have a name or a type too, and would pass for a tool.
        let is_message = item.get("role").is_some();
        match ToolDefinition::from_value(item, untyped) {
            Some(tool) if !is_message => tools.push(ToolDefinition { namespace: namespace.map(Into::into), ..tool }),
            _ => return Err(ToolFileError::NotATool(index + 1)),
        }
    }
    Ok(())
}

fn is_geminis(item: &Map<String, Value>) -> bool {
    gemini::is_group(item) || gemini::is_declaration(item)
}

/// Puts the tools of each of Gemini's groups in that group's place.
fn ungroup(items: Vec<Value>) -> Vec<Value> {
    let mut tools = Vec::new();
    for item in items {
        match item {
            Value::Object(group) if gemini::is_group(&group) => tools.extend(gemini::ungroup(group)),
            tool => tools.push(tool),
        }
    }
    tools
}

/// The definitions in an object. Returns `None` if it is no tool and has no list of them.
fn items_in(fields: &Map<String, Value>) -> Option<Vec<Value>> {
    let lists = tool_lists(fields);
    if !lists.is_empty() {
        return Some(lists.concat());
    }
    let is_one_tool = fields.contains_key("function")
        || converse::is_tool(fields)
        || is_geminis(fields)
        || FieldKeys::recognize(fields).schema.is_some();
    if is_one_tool {
        return Some(vec![fields.clone().into()]);
    }
    WRAPPERS.iter().find_map(|key| items_in(fields.get(*key)?.as_object()?))
}

/// Every list of tools in a request. Chat Completions has the older `functions` too, and Responses takes further tools
/// among its input.
fn tool_lists(request: &Map<String, Value>) -> Vec<&[Value]> {
    let mut lists = vec![request.get("tools"), request.get("functions")];
    if let Some(Value::Array(input)) = request.get("input") {
        for item in input {
            if item["type"] == "additional_tools" {
                lists.push(item.get("tools"));
            }
        }
    }
    lists.into_iter().flatten().filter_map(as_list).collect()
}

fn as_list(list: &Value) -> Option<&[Value]> {
    match list {
        Value::Array(items) => Some(items),
        // Gemini takes a single group in place of a list of one.
        Value::Object(group) if gemini::is_group(group) => Some(std::slice::from_ref(list)),
        _ => None,
    }
}
