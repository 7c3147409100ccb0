//! Reads tool definitions that come with no word of which API they are for, such as those in a file given to `lint`.
//!
//! The dialects say which fields of a definition are its name, description and schema. This module adds the documents
//! in which definitions are found, and the format of MCP, which is no API that we proxy.

mod converse;
mod document;
mod gemini;

use serde::Serialize;
use serde_json::{Map, Value};

pub use self::document::{ToolFileError, read_tools};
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
    /// Whether the description is an empty string, rather than left out.
    pub has_empty_description: bool,
    /// The JSON Schema of its arguments, or `Null` if it has none.
    pub schema: Value,
    /// The OpenAPI schema from which `schema` was converted, if the tool is Gemini's and has one.
    pub openapi: Option<Value>,
    /// Whether the tool has a schema of each of the two kinds that Gemini takes. `schema` is then the JSON Schema.
    pub has_two_schemas: bool,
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
    Converse,
    Gemini,
}

/// Whose a definition is if it has no `type`, and nothing else tells its format.
#[derive(Clone, Copy, PartialEq)]
enum Untyped {
    /// With `parameters` it is one of OpenAI's older functions, and without it is Anthropic's.
    Unknown,
    Gemini,
}

impl ToolDefinition {
    /// Reads the JSON of one tool that a provider has accepted. Returns `None` if it is no tool.
    pub fn parse(definition: &[u8]) -> Option<Self> {
        // Anthropic would have asked for a schema of its own, and OpenAI for a type.
        Self::from_value(serde_json::from_slice(definition).ok()?, Untyped::Gemini)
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

    /// The schema as the provider gets it. A conversion loses what only guides the model, such as the order of fields.
    pub fn written_schema(&self) -> &Value {
        self.openapi.as_ref().unwrap_or(&self.schema)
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
        let Self { name, description, built_in, extras, .. } = self;
        let input_schema = self.written_schema();
        let neutral = Neutral { name, built_in: built_in.as_deref(), description, input_schema, extras };
        serde_json::to_vec(&neutral).unwrap_or_default()
    }

    /// A function with no schema. `extras` are the fields that its format has not read.
    fn new(format: ToolFormat, name: String, description: Option<String>, mut extras: Map<String, Value>) -> Self {
        extras.retain(|key, value| key != TOOL_MARKER && !value.is_null());
        Self {
            name,
            namespace: None,
            has_empty_description: description.as_deref() == Some(""),
            description: description.unwrap_or_default(),
            schema: Value::Null,
            openapi: None,
            has_two_schemas: false,
            built_in: None,
            format,
            strict: false,
            extras,
        }
    }

    fn from_value(definition: Value, untyped: Untyped) -> Option<Self> {
        let Value::Object(fields) = definition else { return None };
        if converse::is_tool(&fields) {
            return converse::read(fields);
        }
        let may_be_geminis = !["type", "input_schema", MCP_SCHEMA].iter().any(|key| fields.contains_key(*key));
        if may_be_geminis && untyped == Untyped::Gemini { gemini::read(fields) } else { Self::from_fields(fields) }
    }

    /// Reads a tool in the format of Anthropic, OpenAI or MCP.
    fn from_fields(mut fields: Map<String, Value>) -> Option<Self> {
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
        let description = keys.description.and_then(|key| take_string(&mut fields, &key));

        if format == ToolFormat::Mcp {
            // An MCP client passes none of the other fields on to the provider.
            fields.clear();
        }
        let strict = keys.strict && format != ToolFormat::Mcp;
        let schema = schema.unwrap_or_default();
        Some(Self { schema, built_in, strict, ..Self::new(format, name, description, fields) })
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
    fn a_tool_that_was_accepted_with_no_type_and_no_schema_of_anthropics_is_geminis() {
        for (definition, format) in [
            (json!({"name": "t", "parameters": {"type": "object"}}), ToolFormat::Gemini),
            (json!({"name": "t"}), ToolFormat::Gemini),
            (json!({"google_search": {}}), ToolFormat::Gemini),
            (json!({"name": "t", "type": "function", "parameters": {}}), ToolFormat::OpenAi),
            (json!({"name": "t", "input_schema": {}}), ToolFormat::Anthropic),
            (json!({"toolSpec": {"name": "t"}}), ToolFormat::Converse),
        ] {
            assert_eq!(ToolDefinition::parse(definition.to_string().as_bytes()).unwrap().format, format);
        }
    }

    #[test]
    fn a_message_is_not_taken_for_a_tool() {
        let messages = json!([{"name": "t"}, {"role": "user", "name": "ada"}]);
        assert_eq!(read_tools(messages).unwrap_err(), ToolFileError::NotATool(2));
    }
}
