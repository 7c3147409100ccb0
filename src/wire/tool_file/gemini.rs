//! Tools in Gemini's format: groups such as `{"functionDeclarations": [..]}` and `{"googleSearch": {}}`.

use serde_json::{Map, Value, json};

use super::{ToolDefinition, ToolFormat, take_string};
use crate::base::json::Json;
use crate::wire::Api;
use crate::wire::dialect::vocabulary::FeatureKind;
use crate::wire::spelling::camel_case;

const FUNCTIONS: &str = "functionDeclarations";
const OPENAPI_SCHEMA: &str = "parameters";
const JSON_SCHEMA: &str = "parametersJsonSchema";

/// Whether these fields are a group that we know.
pub(super) fn is_group(fields: &Map<String, Value>) -> bool {
    let known = Api::Gemini.known();
    !fields.contains_key("name") && fields.keys().any(|key| known.lists(FeatureKind::Tool, &camel_case(key)))
}

/// Whether these fields are a declaration that can be no other API's. OpenAI's older functions have `parameters` too,
/// but write no type in capitals or as a number.
pub(super) fn is_declaration(fields: &Map<String, Value>) -> bool {
    let has_googles_type =
        fields.get(OPENAPI_SCHEMA).is_some_and(|schema| schema["type"] == "OBJECT" || schema["type"].is_number());
    has_googles_type || fields.keys().any(|key| camel_case(key) == JSON_SCHEMA)
}

/// The tools in a group: each declaration, and each built-in tool under its own key.
pub(super) fn ungroup(group: Map<String, Value>) -> Vec<Value> {
    let mut tools = Vec::new();
    for (key, value) in group {
        match value {
            Value::Null => {}
            Value::Array(declarations) if camel_case(&key) == FUNCTIONS => tools.extend(declarations),
            declaration if camel_case(&key) == FUNCTIONS => tools.push(declaration),
            options => tools.push(json!({key: options})),
        }
    }
    tools
}

/// Reads a declaration, or a built-in tool under its own key.
pub(super) fn read(written: Map<String, Value>) -> Option<ToolDefinition> {
    let mut fields = Map::new();
    for (key, value) in written.into_iter().filter(|(_, value)| !value.is_null()) {
        fields.insert(camel_case(&key).into_owned(), value);
    }
    let Some(name) = take_string(&mut fields, "name") else { return read_built_in(fields) };
    let description = take_string(&mut fields, "description");
    let json_schema = fields.shift_remove(JSON_SCHEMA);
    let openapi = fields.shift_remove(OPENAPI_SCHEMA).filter(|schema| *schema != json!({}));
    let mut tool = ToolDefinition::new(ToolFormat::Gemini, name, description, fields);
    tool.has_two_schemas = json_schema.is_some() && openapi.is_some();
    if let Some(schema) = json_schema {
        tool.schema = schema;
    } else if let Some(openapi) = openapi {
        let declaration = json!({OPENAPI_SCHEMA: openapi}).to_string();
        tool.schema = Api::Gemini.dialect().json_schema(Json::known(declaration.as_bytes()))?;
        tool.openapi = Some(openapi);
    }
    Some(tool)
}

fn read_built_in(fields: Map<String, Value>) -> Option<ToolDefinition> {
    let (kind, options) = fields.iter().next()?;
    let is_nameless_function = [OPENAPI_SCHEMA, JSON_SCHEMA].contains(&kind.as_str());
    if fields.len() > 1 || is_nameless_function || !(options.is_object() || options.is_array()) {
        return None;
    }
    let kind = kind.clone();
    Some(ToolDefinition { built_in: Some(kind.clone()), ..ToolDefinition::new(ToolFormat::Gemini, kind, None, fields) })
}
