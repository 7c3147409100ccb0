//! What a tool promises its callers, whichever API's format it came in.

mod change;
mod compare;
mod shape;

use serde_json::{Map, Value};

pub use change::{Change, ChangeKind};
pub(super) use shape::resolve;

#[derive(Clone, Debug)]
pub struct Contract {
    pub name: String,
    /// The Responses namespace that holds the tool.
    pub namespace: Option<String>,
    pub description: String,
    /// `Null` if the tool has none.
    pub schema: Value,
    /// The `type` of a tool that takes no schema of the client's, such as a provider's web search.
    pub built_in: Option<String>,
    pub format: Format,
    /// The other fields that reach the provider, such as `strict`.
    pub extras: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Anthropic,
    OpenAi,
    Mcp,
}

impl Contract {
    /// Reads one tool of the Messages, Responses or Chat Completions API, or of MCP.
    pub fn parse(definition: &[u8]) -> Option<Self> {
        Self::from_value(serde_json::from_slice(definition).ok()?)
    }

    /// Reads an array of tools, one tool, a whole request, or an MCP `tools/list` result.
    pub fn list(document: Value) -> Result<Vec<Self>, String> {
        let mut contracts = Vec::new();
        collect(document, None, &mut contracts)?;
        Ok(contracts)
    }

    pub fn full_name(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.name.clone(), |namespace| format!("{namespace}.{}", self.name))
    }

    pub fn is_strict(&self) -> bool {
        self.extras.get("strict") == Some(&Value::Bool(true))
    }

    /// The tool as compact JSON, the same for every format, with the schema's keys in their author's order.
    pub fn definition(&self) -> Vec<u8> {
        #[derive(serde::Serialize)]
        struct Definition<'a> {
            name: &'a str,
            #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
            built_in: Option<&'a str>,
            description: &'a str,
            input_schema: &'a Value,
            #[serde(flatten)]
            extras: &'a Map<String, Value>,
        }
        let Self { name, description, schema, built_in, extras, .. } = self;
        let definition = Definition { name, built_in: built_in.as_deref(), description, input_schema: schema, extras };
        serde_json::to_vec(&definition).unwrap_or_default()
    }

    fn from_value(tool: Value) -> Option<Self> {
        let Value::Object(mut fields) = tool else { return None };
        let kind = take_text(&mut fields, "type");
        // Chat Completions nests the tool under its type.
        let nested = kind.as_deref().filter(|kind| matches!(*kind, "function" | "custom"));
        if let Some(Value::Object(inner)) = nested.and_then(|kind| fields.shift_remove(kind)) {
            fields.extend(inner);
        }
        let keys = [("input_schema", Format::Anthropic), ("inputSchema", Format::Mcp), ("parameters", Format::OpenAi)];
        let found = keys.into_iter().find_map(|(key, format)| Some((fields.shift_remove(key)?, format)));
        let built_in = kind.clone().filter(|kind| kind != "function" && found.is_none());
        let (schema, format) =
            found.unwrap_or((Value::Null, if kind.is_some() { Format::OpenAi } else { Format::Anthropic }));

        let label = || ["server_label", "mcp_server_name"].iter().find_map(|key| fields.get(*key)?.as_str());
        let unnamed = built_in.as_deref().map(|kind| label().unwrap_or(kind).to_owned());
        let name = take_text(&mut fields, "name").or(unnamed)?;
        let description = take_text(&mut fields, "description").unwrap_or_default();
        // An MCP client passes on nothing else, and a marker is not content.
        fields.retain(|key, value| format != Format::Mcp && key != "cache_control" && !value.is_null());
        Some(Self { name, namespace: None, description, schema, built_in, format, extras: fields })
    }
}

/// The changes from `old` to `new` that may make a call that was valid invalid.
pub fn breaking(old: &Contract, new: &Contract) -> Vec<Change> {
    let mut changes = compare::narrowings(old, new);
    changes.retain(Change::is_breaking);
    changes
}

/// Every change to what the tool accepts, the breaking ones first.
pub fn changes(old: &Contract, new: &Contract) -> Vec<Change> {
    let mut changes = compare::narrowings(old, new);
    let widenings = compare::narrowings(new, old).into_iter().filter_map(Change::reversed);
    let widenings: Vec<_> =
        widenings.filter(|widening| !changes.iter().any(|change| change.implies(widening))).collect();
    changes.extend(widenings);
    changes
}

fn collect(document: Value, namespace: Option<&str>, contracts: &mut Vec<Contract>) -> Result<(), String> {
    let tools = match document {
        Value::Array(tools) => tools,
        Value::Object(fields) => tools_in(fields)?,
        _ => return Err(EXPECTED.into()),
    };
    for (index, mut tool) in tools.into_iter().enumerate() {
        if tool["type"] == "namespace" {
            collect(tool["tools"].take(), tool["name"].as_str(), contracts)?;
        } else {
            // Many other things have a name or a type: messages, for one.
            let is_message = tool.get("role").is_some();
            let contract = Contract::from_value(tool).filter(|_| !is_message);
            let contract = contract.ok_or_else(|| format!("item {} is not a tool with a `name`", index + 1))?;
            contracts.push(Contract { namespace: namespace.map(Into::into), ..contract });
        }
    }
    Ok(())
}

fn tools_in(mut fields: Map<String, Value>) -> Result<Vec<Value>, String> {
    if let Some(Value::Object(result)) = fields.remove("result") {
        return tools_in(result);
    }
    let items = fields.get("input").and_then(Value::as_array).into_iter().flatten();
    let added = items.filter(|item| item["type"] == "additional_tools").map(|item| &item["tools"]);
    let lists = ["tools", "functions"].iter().filter_map(|key| fields.get(*key)).chain(added);
    let lists: Vec<_> = lists.filter_map(Value::as_array).collect();
    if !lists.is_empty() {
        Ok(lists.into_iter().flatten().cloned().collect())
    } else if ["input_schema", "inputSchema", "parameters", "function"].iter().any(|key| fields.contains_key(*key)) {
        Ok(vec![fields.into()])
    } else {
        Err(EXPECTED.into())
    }
}

fn take_text(fields: &mut Map<String, Value>, key: &str) -> Option<String> {
    let text = fields.get(key)?.as_str()?.to_owned();
    fields.shift_remove(key);
    Some(text)
}

const EXPECTED: &str = "found no tools; expected an array of tools, a request with `tools`, or a tools/list result";

#[cfg(test)]
mod tests;
