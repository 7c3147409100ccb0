//! Validates a Responses request and renders its prompt.

use serde_json::Value;

use super::super::{
    super::json::{Json, hash, joined_text},
    Entry, Prompt,
    engine::THOUGHT,
    openai,
    prices::{Caching, tokens_in},
    prompt::{Checked, Refusal, require},
    schema,
};

/// Ends the id of an item that followed a reasoning item. The two ids are otherwise alike.
pub const PAIRED: &str = "r";

const RESERVED_NAMESPACES: [&str; 4] = ["browser", "web", "python", "computer"];

pub fn render(body: &Value, items: &[Value], compatible: bool) -> Checked<Prompt> {
    let mut prompt = openai::begin(body, compatible)?;
    let tools = body["tools"].list();
    let searches = tools.iter().any(|tool| tool["type"] == "tool_search");
    if !compatible {
        check_tools(tools, "tools")?;
    }
    for (tool, namespace) in members(tools) {
        require!(tool["type"] != "function" || openai::is_legal(tool["name"].text(), 128), "Invalid 'tools[0].name'.");
        if tool["defer_loading"] != true {
            prompt.add_resident(tool, namespace);
        } else {
            require!(
                searches || compatible,
                "Invalid Value: 'tools.defer_loading'. Deferred tools require tools.tool_search."
            );
        }
    }
    // Unlike a Claude signature, sealed reasoning also covers the order of the tools.
    prompt.bind(hash(&prompt.resident));
    let instructions = body["instructions"].as_str();
    if let Some(instructions) = instructions.filter(|_| !prompt.model.newest_gpt) {
        prompt.add_text("system", instructions);
    }
    // Any of the places in a run of the model's own items may be where a reply began.
    let mut reply_starts = Vec::new();
    for index in 0..items.len() {
        reply_starts.push(prompt.bound);
        item(&mut prompt, items, index, compatible, &reply_starts)?;
        if is_from_client(&items[index]) {
            reply_starts.clear();
        }
    }
    if let Some(instructions) = instructions.filter(|_| prompt.model.newest_gpt) {
        prompt.entries.insert(0, Entry::Text { role: "system", text: instructions.into() });
        prompt.trailer = instructions.into();
    }
    openai::require_answers(&prompt)?;
    let choice = &body["tool_choice"];
    prompt.forced = choice["name"].as_str().map(Into::into);
    for name in choice["tools"].list().iter().chain([choice]).filter_map(|chosen| chosen["name"].as_str()) {
        let added = prompt.tools.contains_key(name) && prompt.model.caching == Caching::MessageEnds;
        let resident = prompt.resident.iter().any(|resident| resident == name);
        require!(resident || added, "Tool choice '{name}' not found in 'tools' parameter.");
    }
    Ok(prompt)
}

/// What a reasoning item's encrypted content records of the item that follows it.
pub fn follower_hash(item: &Value) -> String {
    format!("{:016x}", hash((item["call_id"].text(), item["output"].is_null(), joined_text(&item["content"]))))
}

/// What a reasoning item's encrypted content records of the prompt that it answered.
pub fn prefix_seal(prompt: &Prompt) -> String {
    if prompt.model.newest_gpt { format!("~{:x}", prompt.bound) } else { String::new() }
}

fn is_from_client(item: &Value) -> bool {
    matches!(item["role"].text(), "user" | "developer" | "system")
        || matches!(item["type"].text(), "function_call_output" | "configuration_update")
}

fn check_tools(tools: &[Value], place: &str) -> Checked {
    for (index, tool) in tools.iter().enumerate() {
        let is_reserved = tool["type"] == "namespace" && RESERVED_NAMESPACES.contains(&tool["name"].text());
        require!(!is_reserved, "Invalid '{place}[{index}].name': the namespace is reserved.");
        schema::check_for_openai(&tool["parameters"], format_args!("{place}[{index}].parameters"))?;
        if tool["type"] == "namespace" {
            check_tools(tool["tools"].list(), &format!("{place}[{index}].tools"))?;
        }
    }
    Ok(())
}

/// The namespace in which the model calls a loaded tool that was declared in none.
fn own_namespace<'a>(prompt: &Prompt, name: &'a str) -> Option<&'a str> {
    let has_none = prompt.model_name.starts_with("gpt-5.6") || RESERVED_NAMESPACES.contains(&name);
    if has_none { None } else { Some(name) }
}

fn update_tools(prompt: &mut Prompt, update: &Value) {
    if update["replace"].is_array() {
        prompt.tools.clear();
    }
    for tool in update["remove"].list() {
        prompt.tools.remove(tool["name"].text());
    }
    for (tool, namespace) in members(update["replace"].list()).chain(members(update["add"].list())) {
        if tool["defer_loading"] != true {
            prompt.show(tool, namespace);
        }
    }
}

fn item(prompt: &mut Prompt, items: &[Value], index: usize, compatible: bool, reply_starts: &[u64]) -> Checked {
    let item = &items[index];
    let (kind, id) = (item["type"].as_str().unwrap_or("message"), item["id"].text());
    let prefix = match kind {
        "message" => "msg",
        "function_call" => "fc",
        "reasoning" => "rs",
        _ => "",
    };
    require!(
        id.is_empty() || id.starts_with(prefix),
        "Invalid 'input[{index}].id': '{id}'. Expected an ID that begins with '{prefix}'."
    );
    require!(
        id.is_empty() || items[..index].iter().all(|other| other["id"] != id),
        "Duplicate item found with id {id}."
    );
    if let Some((_, shared)) = id.strip_suffix(PAIRED).and_then(|id| id.split_once('_')).filter(|_| kind != "reasoning")
    {
        let paired = index > 0 && items[index - 1]["type"] == "reasoning";
        require!(
            paired,
            "Item '{id}' of type '{kind}' was provided without its required 'reasoning' item: 'rs_{shared}'."
        );
    }
    match kind {
        "message" => {
            let (role, content) = (item["role"].text(), &item["content"]);
            let wrong = if role == "assistant" { "input_text" } else { "output_text" };
            let mistyped = content.list().iter().any(|part| part["type"] == wrong || part["type"] == "text");
            require!(!mistyped, "Invalid value for 'input[{index}].content[0].type'.");
            openai::add_message(prompt, role, content)?;
        }
        "reasoning" => {
            let sealed = item["encrypted_content"].text();
            let unknown =
                format!("Item with id '{id}' not found. Items are not persisted when `store` is set to false.");
            let (seal, follower) = sealed.rsplit_once('.').ok_or_else(|| Refusal::new(404, None, unknown))?;
            let paired =
                items.get(index + 1).is_some_and(|next| next["type"] != "reasoning" && follower_hash(next) == follower);
            require!(paired, "Item '{id}' of type 'reasoning' was provided without its required following item.");
            let prefix = seal.split_once('~').and_then(|(_, prefix)| u64::from_str_radix(prefix, 16).ok());
            if prompt.model.newest_gpt && prefix.is_some_and(|prefix| !reply_starts.contains(&prefix)) {
                prompt.dropped_reasoning += 1;
                prompt.dropped_items.push(id.into());
                return Ok(());
            }
            prompt.push_sized("thinking", sealed.into(), tokens_in(THOUGHT));
        }
        "function_call" | "custom_tool_call" => {
            let name = item["name"].text();
            require!(
                !RESERVED_NAMESPACES.contains(&item["namespace"].text()),
                "Invalid 'input[{index}].namespace': the namespace is reserved."
            );
            let added_later = || {
                let mut added = items[index..].iter().flat_map(|item| item["tools"].list());
                own_namespace(prompt, name).is_some() && added.any(|tool| tool["name"] == name)
            };
            let namespaced = prompt.tools.get(name).map_or_else(added_later, |seen| seen.namespace.is_some());
            require!(
                !namespaced || item["namespace"].is_string(),
                "Missing namespace for function_call '{name}'. It does not exist in the default namespace. Round-trip \
                 the model's function_call item with its namespace field included."
            );
            let arguments = item.get("arguments").unwrap_or(&item["input"]);
            require!(arguments.is_string(), "Invalid type for 'input[{index}].arguments'.");
            prompt.add_call(item["call_id"].text(), name, arguments.text());
        }
        "function_call_output" | "custom_tool_call_output" => {
            openai::add_result(prompt, item["call_id"].text(), &item["output"])?;
        }
        "additional_tools" | "tool_search_output" => {
            require!(!compatible, "Cannot determine type of 'item'");
            require!(kind != "additional_tools" || item["role"] == "developer", "Invalid 'input[{index}].role'.");
            check_tools(item["tools"].list(), &format!("input[{index}].tools"))?;
            for (tool, namespace) in members(item["tools"].list()) {
                let (text, meaning) = prompt.show(tool, namespace.or(own_namespace(prompt, tool["name"].text())));
                prompt.bind(meaning);
                prompt.push("tool change", text);
            }
        }
        "configuration_update" => {
            require!(!compatible, "Cannot determine type of 'item'");
            let update = &item["tools"];
            require!(
                update["replace"].is_null() || update["add"].is_null() && update["remove"].is_null(),
                "Invalid 'input[{index}].tools': use 'replace' on its own."
            );
            update_tools(prompt, update);
            prompt.add_opaque(item);
        }
        _ => prompt.add_opaque(item),
    }
    Ok(())
}

/// Each tool, with the namespace that holds it.
fn members(tools: &[Value]) -> impl Iterator<Item = (&Value, Option<&str>)> {
    tools.iter().flat_map(|tool| {
        let grouped = tool["type"] == "namespace";
        let members = if grouped { tool["tools"].list() } else { std::slice::from_ref(tool) };
        members.iter().map(move |member| (member, tool["name"].as_str().filter(|_| grouped)))
    })
}
