//! Reads tool definitions that come with no word of which API they are for, such as those in a file given to `lint`.
//!
//! The dialects say which fields of a definition are its name, description and schema. This module adds the documents
//! in which definitions are found, and the format of MCP, which is no API that we proxy.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::base::json::Json;
use crate::wire::Api;
use crate::wire::tools::TOOL_MARKER;

/// The field that holds the schema in MCP. The name and the description are where Messages has them.
const MCP_SCHEMA: &str = "inputSchema";

/// The field in which Messages takes example calls.
const EXAMPLES: &str = "input_examples";

/// One tool, in the same form whichever format it came in.
#[derive(Clone, Debug)]
pub struct ToolDefinition {
    pub name: String,
    /// The Responses namespace that holds the tool.
    pub namespace: Option<String>,
    pub description: String,
    /// The JSON Schema of its arguments, or `Null` if it has none.
    pub schema: Value,
    /// The type of a tool that takes no schema of the client's, such as a provider's web search.
    pub built_in: Option<String>,
    pub format: ToolFormat,
    /// Whether the provider is asked to make every call fit the schema.
    pub strict: bool,
    /// All the other fields that reach the provider.
    pub extras: Map<String, Value>,
}

/// Whose format a definition is in, which decides whose limits apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolFormat {
    Anthropic,
    OpenAi,
    Mcp,
}

/// Why a document could not be read as tools.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolFileError {
    #[error("found no tools; expected an array of tools, a request with `tools`, or a tools/list result")]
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

impl ToolDefinition {
    /// Reads the JSON of one tool. Returns `None` if it is no tool.
    pub fn parse(definition: &[u8]) -> Option<Self> {
        Self::from_value(serde_json::from_slice(definition).ok()?)
    }

    /// The name, after that of its namespace if it has one.
    pub fn full_name(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}.{}", self.name),
            None => self.name.clone(),
        }
    }

    /// The example calls that are shown to the model, with the name of the field that holds them.
    pub fn examples(&self) -> Option<(&'static str, &Value)> {
        Some((EXAMPLES, self.extras.get(EXAMPLES)?))
    }

    /// The tool as compact JSON that is the same for every format. The schema's keys keep their author's order.
    pub fn neutral_json(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct Neutral<'a> {
            name: &'a str,
            #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
            built_in: Option<&'a str>,
            description: &'a str,
            input_schema: &'a Value,
            #[serde(flatten)]
            extras: &'a Map<String, Value>,
        }
        let Self { name, description, schema, built_in, extras, .. } = self;
        let neutral = Neutral { name, built_in: built_in.as_deref(), description, input_schema: schema, extras };
        serde_json::to_vec(&neutral).unwrap_or_default()
    }

    fn from_value(definition: Value) -> Option<Self> {
        let Value::Object(mut fields) = definition else { return None };
        let kind = take_string(&mut fields, "type");
        if let Some(kind) = &kind {
            unnest(&mut fields, kind);
        }

        let keys = FieldKeys::recognize(&fields);
        let schema = keys.schema.and_then(|key| fields.shift_remove(&key));
        // With no schema to tell the format by, a type suggests OpenAI, where every tool has one.
        let format = if schema.is_none() && kind.is_some() { ToolFormat::OpenAi } else { keys.format };
        let built_in = kind.filter(|kind| kind != "function" && schema.is_none());

        let name = match keys.name.and_then(|key| take_string(&mut fields, &key)) {
            Some(name) => name,
            None => built_in_name(built_in.as_deref()?, &fields),
        };
        let description = keys.description.and_then(|key| take_string(&mut fields, &key)).unwrap_or_default();

        if format == ToolFormat::Mcp {
            // An MCP client passes none of the other fields on to the provider.
            fields.clear();
        }
        fields.retain(|key, value| key != TOOL_MARKER && !value.is_null());
        let strict = keys.strict && format != ToolFormat::Mcp;
        let schema = schema.unwrap_or_default();
        Some(Self { name, namespace: None, description, schema, built_in, format, strict, extras: fields })
    }
}

/// Which of a definition's fields hold what, as one format reads them.
struct FieldKeys {
    format: ToolFormat,
    name: Option<String>,
    description: Option<String>,
    schema: Option<String>,
    strict: bool,
}

impl FieldKeys {
    /// Reads the fields in the first format that finds a schema among them, or else as Messages does.
    fn recognize(fields: &Map<String, Value>) -> Self {
        let outline = outline(fields);
        let definition = Json::known(outline.as_bytes());
        let anthropic = Self::read(Api::Messages, ToolFormat::Anthropic, definition);
        if anthropic.schema.is_some() {
            return anthropic;
        }
        if fields.contains_key(MCP_SCHEMA) {
            return Self { format: ToolFormat::Mcp, schema: Some(MCP_SCHEMA.to_owned()), ..anthropic };
        }
        let openai = Self::read(Api::Responses, ToolFormat::OpenAi, definition);
        if openai.schema.is_some() { openai } else { anthropic }
    }

    fn read(api: Api, format: ToolFormat, definition: Json) -> Self {
        let facts = api.dialect().tool(definition);
        Self {
            format,
            name: key_of(facts.name, definition),
            description: key_of(facts.description, definition),
            schema: key_of(facts.schema, definition),
            strict: facts.strict,
        }
    }
}

/// The fields as JSON text for a dialect to read, with `{}` for every value that is not a flag.
///
/// The dialect is asked only which field is which. It would take a null schema for an absent one, though that still
/// tells us the format.
fn outline(fields: &Map<String, Value>) -> String {
    let mut outline = Map::new();
    for (key, value) in fields {
        let stand_in = if value.is_boolean() { value.clone() } else { Value::Object(Map::new()) };
        outline.insert(key.clone(), stand_in);
    }
    Value::Object(outline).to_string()
}

/// The key of the member of `object` in which a dialect found `value`.
fn key_of(value: Option<Json>, object: Json) -> Option<String> {
    let found = value?.bytes();
    object.members().find(|member| std::ptr::eq(member.value.bytes(), found))?.key.string()
}

/// Chat Completions nests a tool's fields under its type. Moving them up gives the form that Responses has.
fn unnest(fields: &mut Map<String, Value>, kind: &str) {
    if matches!(kind, "function" | "custom")
        && let Some(Value::Object(nested)) = fields.shift_remove(kind)
    {
        fields.extend(nested);
    }
}

/// A built-in tool with no name goes by its MCP server's name, or else by its type.
fn built_in_name(kind: &str, fields: &Map<String, Value>) -> String {
    let server = ["server_label", "mcp_server_name"].iter().find_map(|key| fields.get(*key)?.as_str());
    server.unwrap_or(kind).to_owned()
}

fn collect_tools(
    document: Value,
    namespace: Option<&str>,
    tools: &mut Vec<ToolDefinition>,
) -> Result<(), ToolFileError> {
    let items = match document {
        Value::Array(items) => items,
        Value::Object(fields) => items_in(fields)?,
        _ => return Err(ToolFileError::NoTools),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        if item["type"] == "namespace" {
            collect_tools(item["tools"].take(), item["name"].as_str(), tools)?;
            continue;
        }
        // A message can have a name or a type too, and would pass for a tool.
        let is_message = item.get("role").is_some();
        match ToolDefinition::from_value(item) {
            Some(tool) if !is_message => tools.push(ToolDefinition { namespace: namespace.map(Into::into), ..tool }),
            _ => return Err(ToolFileError::NotATool(index + 1)),
        }
    }
    Ok(())
}

/// The definitions in an object, which is a JSON-RPC response, a request, a `tools/list` result or a single tool.
fn items_in(mut fields: Map<String, Value>) -> Result<Vec<Value>, ToolFileError> {
    if let Some(Value::Object(result)) = fields.remove("result") {
        return items_in(result);
    }
    let lists = tool_lists(&fields);
    if !lists.is_empty() {
        return Ok(lists.into_iter().flatten().cloned().collect());
    }
    let is_one_tool = fields.contains_key("function") || FieldKeys::recognize(&fields).schema.is_some();
    if is_one_tool { Ok(vec![fields.into()]) } else { Err(ToolFileError::NoTools) }
}

/// Every list of tools in a request. Chat Completions has the older `functions` too, and Responses takes further tools
/// among its input.
fn tool_lists(request: &Map<String, Value>) -> Vec<&Vec<Value>> {
    let mut lists = vec![request.get("tools"), request.get("functions")];
    if let Some(Value::Array(input)) = request.get("input") {
        for item in input {
            if item["type"] == "additional_tools" {
                lists.push(item.get("tools"));
            }
        }
    }
    lists.into_iter().filter_map(|list| list?.as_array()).collect()
}

/// Removes a field and returns it, if it is a string.
fn take_string(fields: &mut Map<String, Value>, key: &str) -> Option<String> {
    let text = fields.get(key)?.as_str()?.to_owned();
    fields.shift_remove(key);
    Some(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_one(definition: Value) -> ToolDefinition {
        read_tools(json!([definition])).unwrap().remove(0)
    }

    #[test]
    fn the_field_that_holds_the_schema_tells_the_format_even_when_it_is_null() {
        for schema in [json!({"type": "object"}), Value::Null] {
            for (definition, format) in [
                (json!({"name": "t", "input_schema": schema}), ToolFormat::Anthropic),
                (json!({"name": "t", "type": "custom", "input_schema": schema}), ToolFormat::Anthropic),
                (json!({"name": "t", "inputSchema": schema, "title": "T"}), ToolFormat::Mcp),
                (json!({"name": "t", "parameters": schema}), ToolFormat::OpenAi),
                (json!({"type": "function", "function": {"name": "t", "parameters": schema}}), ToolFormat::OpenAi),
            ] {
                let tool = read_one(definition);
                assert_eq!((tool.format, &*tool.name, &tool.schema), (format, "t", &schema));
                assert!(tool.built_in.is_none() && tool.extras.is_empty(), "{tool:?}");
            }
        }
    }

    #[test]
    fn options_are_kept_but_markers_are_not() {
        let function = json!({"name": "t", "parameters": {}, "strict": true});
        let tool = read_one(json!({"type": "function", "function": function, "cache_control": {}}));
        assert!(tool.strict);
        assert_eq!(Value::Object(tool.extras), json!({"strict": true}));
    }

    #[test]
    fn a_built_in_tool_goes_by_its_server_or_its_type() {
        assert_eq!(read_one(json!({"type": "mcp", "server_label": "wiki"})).name, "wiki");
        assert_eq!(read_one(json!({"type": "web_search"})).name, "web_search");
    }

    #[test]
    fn a_message_is_not_taken_for_a_tool() {
        let messages = json!([{"name": "t"}, {"role": "user", "name": "ada"}]);
        assert_eq!(read_tools(messages).unwrap_err(), ToolFileError::NotATool(2));
    }
}
