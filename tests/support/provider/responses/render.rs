//! Validates a Responses request and renders its prompt.

use serde_json::Value;

use super::super::{
    super::json::{Json, hash, joined_text},
    Prompt,
    engine::THOUGHT,
    openai,
    prices::{Caching, tokens_in},
    prompt::{Checked, Refusal, require},
};

/// Ends the id of an item that followed a reasoning item. The two ids are otherwise alike.
pub const PAIRED: &str = "r";

pub fn render(body: &Value, items: &[Value], compatible: bool) -> Checked<Prompt> {
    let mut prompt = openai::begin(body)?;
    let tools = body["tools"].list();
    let searches = tools.iter().any(|tool| tool["type"] == "tool_search");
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
    if let Some(instructions) = body["instructions"].as_str() {
        prompt.add_text("system", instructions);
    }
    for index in 0..items.len() {
        item(&mut prompt, items, index, compatible)?;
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

fn item(prompt: &mut Prompt, items: &[Value], index: usize, compatible: bool) -> Checked {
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
            let (_, follower) = sealed.rsplit_once('.').ok_or_else(|| Refusal::new(404, None, unknown))?;
            let paired =
                items.get(index + 1).is_some_and(|next| next["type"] != "reasoning" && follower_hash(next) == follower);
            require!(paired, "Item '{id}' of type 'reasoning' was provided without its required following item.");
            prompt.push_sized("thinking", sealed.into(), tokens_in(THOUGHT));
        }
        "function_call" | "custom_tool_call" => {
            let name = item["name"].text();
            let added_later =
                || items[index..].iter().flat_map(|item| item["tools"].list()).any(|tool| tool["name"] == name);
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
            for (tool, namespace) in members(item["tools"].list()) {
                let (text, _) = prompt.show(tool, namespace.or(tool["name"].as_str()));
                prompt.push("tool change", text);
            }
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
