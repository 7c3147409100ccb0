//! Checks a Converse request by Bedrock's own rules, and translates it to Messages.

use serde_json::{Value, json};

use super::super::{
    super::json::{Json, hash, merged, remove},
    openai,
    prompt::{Checked, require},
};

/// The three lists that can hold a `cachePoint`.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Tools,
    System,
    Message,
}

pub fn to_messages(body: &Value) -> Checked<Value> {
    let model = body["model"].text();
    let max_tokens = body["inferenceConfig"]["maxTokens"].as_u64().unwrap_or(4096);
    require!(max_tokens > 0, "Value at 'inferenceConfig.maxTokens' must be greater than or equal to 1");
    let mut request = json!({"model": model, "stream": body["stream"], "max_tokens": max_tokens});
    request = merged(request, body["additionalModelRequestFields"].clone());
    remove(&mut request, "anthropic_beta");
    if body["outputConfig"]["textFormat"].is_object() {
        request["output_config"]["format"] = json!({"type": "json_schema"});
    }
    if let Some(config) = body.get("toolConfig") {
        require!(!config["tools"].list().is_empty(), "Value at 'toolConfig.tools' must have a length of at least 1");
        request["tools"] = list(&config["tools"], Place::Tools, model, tool)?;
        if let Some(choice) = config.get("toolChoice") {
            let (kind, chosen) = member(choice)?;
            require!(matches!(kind, "auto" | "any" | "tool"), "The value at toolConfig.toolChoice is not valid.");
            request["tool_choice"] = merged(json!({"type": kind}), chosen.clone());
        }
    }
    request["system"] = list(&body["system"], Place::System, model, |kind, value| block(kind, value, None))?;

    let messages = body["messages"].list();
    let mut translated = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        check_message(body, index)?;
        // Only Claude needs its ids to be unique. Other models' are told apart by the turn that made the call.
        let turn = if model.starts_with("claude") { None } else { Some(index.div_ceil(2)) };
        let content = list(&message["content"], Place::Message, model, |kind, value| block(kind, value, turn))?;
        translated.push(json!({"role": message["role"], "content": content}));
    }
    request["messages"] = translated.into();
    Ok(request)
}

fn check_message(body: &Value, index: usize) -> Checked {
    let (messages, model) = (body["messages"].list(), body["model"].text());
    let role = if index.is_multiple_of(2) { "user" } else { "assistant" };
    require!(
        messages[index]["role"] == role,
        "A conversation must start with a user message, and alternate between user and assistant roles."
    );
    let content = messages[index]["content"].list();
    require!(!content.is_empty(), "The content field in the Message object at messages.{index} is empty.");
    let results: Vec<_> = content.iter().filter_map(|block| block.get("toolResult")).collect();
    require!(
        body["toolConfig"].is_object() || content.iter().all(|block| block.get("toolUse").is_none()),
        "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    );
    let earlier = if index == 0 { &[] } else { messages[index - 1]["content"].list() };
    for call in earlier.iter().filter_map(|block| block.get("toolUse")) {
        require!(
            results.iter().any(|result| result["toolUseId"] == call["toolUseId"]),
            "Expected toolResult blocks at messages.{index}.content for the following Ids: {}",
            call["toolUseId"].text()
        );
    }
    let wants_results_alone = model.starts_with("llama") || model.starts_with("palmyra");
    let has_document = content.iter().any(|block| block.get("document").is_some());
    require!(
        results.is_empty() || results.len() == content.len() || !(wants_results_alone || has_document),
        "Conversation blocks and tool result blocks cannot be provided in the same turn."
    );
    require!(
        !model.starts_with("palmyra") || results.iter().all(|result| result.get("status").is_none()),
        "This model doesn't support the status field."
    );
    Ok(())
}

/// Translates a list, and turns each `cachePoint` into a marker on the element before it.
fn list(
    items: &Value,
    place: Place,
    model: &str,
    translate: impl Fn(&str, &Value) -> Checked<Value>,
) -> Checked<Value> {
    let mut translated: Vec<Value> = Vec::new();
    for item in items.list() {
        let (kind, value) = member(item)?;
        if kind != "cachePoint" {
            translated.push(translate(kind, value)?);
            continue;
        }
        let marker = marker(value, place, model)?;
        let is_after_lone_document =
            !translated.is_empty() && translated.iter().all(|block| block["document"].is_object());
        let covered = translated.last_mut().filter(|last| last["cache_control"].is_null() && !is_after_lone_document);
        require!(covered.is_some(), "There is nothing available to cache. Please remove the invalid cache point.");
        if let Some(covered) = covered {
            covered["cache_control"] = marker;
        }
    }
    Ok(translated.into())
}

fn marker(point: &Value, place: Place, model: &str) -> Checked<Value> {
    require!(point["type"] == "default", "Value at 'cachePoint.type' must be one of [default]");
    let is_claude = model.starts_with("claude");
    require!(
        is_claude || (model.starts_with("nova") && place != Place::Tools),
        "You invoked an unsupported model or your request did not allow prompt caching."
    );
    let Some(ttl) = point.get("ttl") else { return Ok(json!({"type": "ephemeral"})) };
    let is_older = ["claude-3", "claude-opus-4-1", "claude-opus-4-2", "claude-sonnet-4-2"];
    require!(
        is_claude && !is_older.iter().any(|stem| model.starts_with(stem)),
        "Extended TTL prompt caching is not supported for this model."
    );
    Ok(json!({"type": "ephemeral", "ttl": ttl}))
}

fn tool(kind: &str, spec: &Value) -> Checked<Value> {
    if kind != "toolSpec" {
        return Ok(json!({"type": kind, "name": spec["name"]}));
    }
    require!(openai::is_legal(spec["name"].text(), 64), "Value at 'toolSpec.name' failed to satisfy its pattern");
    require!(spec["description"] != "", "Value at 'toolSpec.description' must have a length of at least 1");
    require!(spec["inputSchema"]["json"].is_object(), "The value at toolSpec.inputSchema.json must be an object.");
    // Bedrock drops the members that it does not know, so a `defer_loading` here does nothing.
    let mut tool = json!({"name": spec["name"], "description": spec["description"], "strict": spec["strict"]});
    tool["input_schema"] = spec["inputSchema"]["json"].clone();
    Ok(tool)
}

fn block(kind: &str, value: &Value, turn: Option<usize>) -> Checked<Value> {
    Ok(match kind {
        "text" => json!({"type": "text", "text": value}),
        "toolUse" => {
            require!(
                openai::is_legal(value["name"].text(), 64),
                "Value at 'toolUse.name' failed to satisfy its pattern"
            );
            json!({"type": "tool_use", "id": call_id(value, turn)?, "name": value["name"], "input": value["input"]})
        }
        "toolResult" => {
            require!(value["content"].is_array(), "Value at 'toolResult.content' must not be null");
            let mut content = Vec::new();
            for part in value["content"].list() {
                content.push(match member(part)? {
                    ("json", value) => json!({"type": "text", "text": value.to_string()}),
                    (kind, value) => {
                        require!(RESULT_PARTS.contains(&kind), "A toolResult cannot hold `{kind}`.");
                        block(kind, value, turn)?
                    }
                });
            }
            json!({"type": "tool_result", "tool_use_id": call_id(value, turn)?, "content": content})
        }
        "reasoningContent" if value["reasoningText"].is_object() => {
            let reasoning = &value["reasoningText"];
            json!({"type": "thinking", "thinking": reasoning["text"], "signature": reasoning["signature"]})
        }
        _ => json!({kind: value}),
    })
}

fn call_id(holder: &Value, turn: Option<usize>) -> Checked<String> {
    let id = holder["toolUseId"].text();
    require!(openai::is_legal(&id.replace(['.', ':'], "_"), 64), "Value at 'toolUseId' failed to satisfy its pattern");
    Ok(turn.map_or_else(|| id.into(), |turn| format!("call_{:x}", hash((id, turn)))))
}

/// The one member of a union.
fn member(union: &Value) -> Checked<(&str, &Value)> {
    let members: Vec<_> = union.as_object().into_iter().flatten().collect();
    require!(members.len() == 1, "A union must have exactly one member set, and this has {}.", members.len());
    Ok((members[0].0, members[0].1))
}

const RESULT_PARTS: [&str; 5] = ["text", "image", "document", "video", "searchResult"];
