//! Every word that we say to the model, in one place. Each of them costs tokens on every request, so they are terse.

use crate::base::json::Json;
use crate::base::label;
use crate::catalog::check::Problem;
use crate::wire::Api;
use crate::wire::tools::Tool;

pub const LOAD_SCHEMA: &str =
    r#"{"type":"object","properties":{"names":{"type":"array","items":{"type":"string"}}},"required":["names"]}"#;
pub const SEARCH_SCHEMA: &str = r#"{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}"#;
pub const CALL_SCHEMA: &str = r#"{"type":"object","properties":{"name":{"type":"string"},"arguments":{"type":"object"}},"required":["name","arguments"]}"#;

pub const SEARCH: &str =
    "Finds and loads tools by keywords or by name. Search before you say that no tool can do something.";
pub const PLACEHOLDER: &str = "Not for use.";
pub const LOADED: &str = "Loaded.";
pub const NOT_KEPT: &str = "This call was not carried out, and its details are not kept.";
pub const NO_MATCH: &str = "No tool matches. Try other words.";
pub const NO_LOADER: &str = "Loading is not available. Call the tool that you need by its name.";
pub const OVER_BUDGET: &str = r#"{"error":"call_budget_used_up","hint":"No more tool calls are allowed in this conversation. Answer with what you have."}"#;

/// The loader's description, with the names that stand in it.
pub fn load(list: &str) -> String {
    let instruction = "Loads listed tools by exact name, unless you have their definitions. If one would help, load it \
        rather than guess or give up, with all others that you will need. In a list, `x__: a b` means x__a and x__b.";
    if list.is_empty() { instruction.to_owned() } else { format!("{instruction}\n{list}") }
}

/// The dispatcher's description.
pub fn call(load: &str) -> String {
    format!("Calls a tool whose definition {load} has given you.")
}

/// The names that stand in the system prompt.
pub fn preface(load: &str, list: &str) -> String {
    format!("More tools, to get with {load}:\n{list}")
}

/// What stands there instead when there are too many names.
pub fn servers(search: &str, count: usize, servers: &str) -> String {
    format!("{count} more tools can be found with {search}. Their servers include: {servers}")
}

/// The few names that follow a count of tools, because they have standing orders.
pub fn among_them(load: &str, list: &str) -> String {
    format!("Among them, to get with {load}:\n{list}")
}

pub fn added(load: &str, list: &str) -> String {
    format!("[Tools added, to get with {load}:\n{list}\n]")
}

/// Only the tools with standing orders are named.
pub fn added_many(search: &str, count: usize, load: &str, with_orders: &str) -> String {
    let named = if with_orders.is_empty() { String::new() } else { format!(" {}\n", among_them(load, with_orders)) };
    format!("[{count} tools were added. Find them with {search}.{named}]")
}

pub fn returned(list: &str) -> String {
    format!("[These tools are available again:\n{list}\n]")
}

pub fn withdrawn(list: &str) -> String {
    format!("[These tools are no longer available:\n{list}\n]")
}

/// The shorter way to say that most tools are gone.
pub fn only(list: &str) -> String {
    if list.is_empty() {
        "[No tools are available now. Answer in text.]".to_owned()
    } else {
        format!("[Only these tools are available now:\n{list}\n]")
    }
}

pub fn redefined(definitions: &str) -> String {
    format!("[These definitions replace the earlier ones:\n{definitions}\n]")
}

pub fn call_now(names: &str) -> String {
    format!("[Call {names} now.]")
}

/// The answer to a load, where tools are called through the dispatcher.
pub fn definitions(call: &str, definitions: &str) -> String {
    format!("Call with {call}:\n{definitions}")
}

/// What the model is told when the provider has dropped its call, most likely for naming a tool that is only listed.
pub fn call_was_lost(load: &str, call: &str) -> String {
    format!(
        "[That call failed. A listed tool has no function of its own: get it with {load}, and call it with {call}.]"
    )
}

pub fn call_directly(names: &str) -> String {
    format!("You already have the definition of {names}. Call it directly.")
}

/// The words are the same for a tool that does not exist, was withdrawn or is hidden by a policy, so that they give
/// nothing away.
pub fn no_such_tool(name: &str, nearest: &[&str]) -> String {
    let name = label(name);
    let hint =
        if nearest.is_empty() { String::new() } else { format!(" The nearest names are: {}.", nearest.join(", ")) };
    format!("No tool named {name} is available.{hint}")
}

pub fn nothing_loaded(reasons: &str) -> String {
    format!("{reasons} Nothing was loaded: ask again with exact names.")
}

pub fn malformed(schema: &str) -> String {
    format!("The arguments must fit {schema}")
}

/// The error for arguments that do not fit, with the tool's definition if the model has not seen that.
pub fn invalid(problems: &[Problem], definition: Option<&str>) -> String {
    let error = serde_json::json!({"error": "invalid_arguments", "problems": problems, "hint": "The call was not run. Try again."});
    match definition {
        Some(definition) => format!("{error}\n{definition}"),
        None => error.to_string(),
    }
}

/// Tools' names, descriptions and schemas, one tool after another.
pub fn definitions_as_text(api: Api, tools: &[&Tool]) -> String {
    let mut texts = Vec::new();
    for tool in tools {
        let schema = api.dialect().schema_as_text(Json::known(&tool.json)).unwrap_or("{}".into());
        texts.push(format!("{}: {}\n{schema}", tool.name, tool.description(api).trim()));
    }
    texts.join("\n\n")
}

pub const SYSTEM_UPDATES_VOID: &str = "[All earlier updates to the system prompt are void. It holds as it is written.]";

/// Each update is given against the pinned prompt, so the model needs only the last.
pub fn system_update(changes: &str) -> String {
    format!("[Update to the system prompt, in place of any earlier update.\n{changes}\n]")
}

pub fn lines_replaced(old: &str, new: &str) -> String {
    format!("This:\n{old}\nis replaced by:\n{new}")
}

pub fn lines_replaced_after(line_before: Option<&str>, old: &str, new: &str) -> String {
    format!("{}, this:\n{old}\nis replaced by:\n{new}", place_after(line_before))
}

pub fn lines_added(line_before: Option<&str>, new: &str) -> String {
    format!("{}, this is added:\n{new}", place_after(line_before))
}

fn place_after(line_before: Option<&str>) -> String {
    match line_before {
        Some(line) => format!("After the line that begins \"{}\"", label(line)),
        None => "At its start".to_owned(),
    }
}

pub fn system_replaced(prompt: &str) -> String {
    if prompt.is_empty() {
        system_update("All of it is withdrawn.")
    } else {
        system_update(&format!("All of it is replaced by:\n{prompt}"))
    }
}
