//! The Messages API: threads, retry tokens and replies.

mod render;

use std::collections::HashMap;

pub(super) use render::lifetime;
use serde_json::{Value, json};

use super::{
    super::json::{Json, hash, meaning, merged, parts, push, remove},
    Block, Call, Prompt, Stop,
    engine::{Engine, Generated, THOUGHT, pieces},
    prompt::{Checked, Refusal, require},
};

/// The tokens that Anthropic adds to any prompt with tools.
pub const TOOL_PREAMBLE: u64 = 500;

#[derive(Default)]
pub struct Threads {
    open: HashMap<String, Thread>,
    /// The final hash of each prompt that asked for diagnostics, by the id of its reply.
    diagnosed: HashMap<String, u64>,
}

struct Thread {
    /// The request so far with its reply appended, or `None` once continued.
    request: Option<Value>,
    fingerprint: u64,
}

/// Puts a continued thread's earlier part into the body, and renders the whole.
pub fn read(engine: &Engine, call: &Call, body: &mut Value) -> Checked<Prompt> {
    let betas = call.betas();
    require!(
        body["thread"].is_null() || betas.contains("message-threads-2026-08-12"),
        "thread: Extra inputs are not permitted"
    );
    if body["thread"]["type"] == "continue" {
        require!(
            body.get("system").or(body.get("tools")).is_none(),
            "A continued thread takes no `system` or `tools`."
        );
        let refuse = |status, code: &'static str| Refusal::new(status, Some(code), code.replace('_', " "));
        let thread = engine.threads.open.get(body["thread"]["previous_message_id"].text());
        let thread = thread.ok_or_else(|| refuse(404, "thread_not_found"))?;
        let earlier = thread.request.as_ref().ok_or_else(|| refuse(400, "thread_already_continued"))?;
        if thread.fingerprint != fingerprint(call, body) {
            return Err(refuse(400, "thread_fingerprint_mismatch"));
        }
        let messages = [earlier["messages"].list(), body["messages"].list()].concat();
        *body =
            merged(body.take(), json!({"system": earlier["system"], "tools": earlier["tools"], "messages": messages}));
    }
    let prompt = render::render(body, &betas, engine.options.compatible)?;
    for (index, fallback) in body["fallbacks"].list().iter().enumerate() {
        let attempt = merged(body.clone(), fallback.clone());
        if let Err(refusal) = render::render(&attempt, &betas, engine.options.compatible) {
            require!(false, "fallbacks.{index}: {}", refusal.message);
        }
    }
    let messages = body["messages"].list();
    let without_reply =
        messages.split_last().filter(|(last, _)| last["role"] == "assistant").map_or(messages, |(_, rest)| rest);
    if body["resumption"]["token"].as_str().is_some_and(|token| token != retry_token(body, messages)) {
        return Err(Refusal::new(
            400,
            Some("resumption_request_changed"),
            "The request differs from the paused request.",
        ));
    }
    require!(
        body["fallback_credit_token"].as_str().is_none_or(|token| token == retry_token(body, without_reply)),
        "fallback_credit_token: the request differs from the refused request."
    );
    Ok(prompt)
}

pub fn write(engine: &mut Engine, call: &Call, generated: Generated) -> Value {
    let Generated { body, prompt, bill, .. } = generated;
    let (id, content) = (engine.id("msg_"), content(engine, call, &generated));
    let fallback = content.iter().rfind(|block| block["type"] == "fallback");
    let model = fallback.map_or(prompt.model_name.as_str(), |block| block["to"]["model"].text());
    let stop_reason = match generated.stop {
        _ if prompt.prewarm => "max_tokens",
        Stop::End if body["compaction"].is_object() => "compaction",
        Stop::End | Stop::MalformedCall => "end_turn",
        Stop::ToolUse => "tool_use",
        Stop::MaxTokens => "max_tokens",
        Stop::PauseTurn => "pause_turn",
        Stop::Refusal => "refusal",
        Stop::Timeout => "server_timeout",
    };
    let messages = body["messages"].list();
    let stop_details = match generated.stop {
        Stop::Refusal => json!({"type": "refusal", "fallback_credit_token": retry_token(body, messages)}),
        Stop::MaxTokens | Stop::PauseTurn | Stop::Timeout if body["resumption"]["type"] == "enabled" => {
            let token = retry_token(body, &[messages, &[json!({"role": "assistant", "content": content})]].concat());
            json!({"type": stop_reason, "resumption": {"type": "available", "token": token}})
        }
        _ => Value::Null,
    };
    let mut message = json!({
        "id": id, "type": "message", "role": "assistant", "model": model, "content": content,
        "stop_reason": stop_reason, "stop_sequence": null, "stop_details": stop_details,
        "usage": {
            "input_tokens": bill.of("input"),
            "cache_creation_input_tokens": bill.written(),
            "cache_read_input_tokens": bill.of("cache_read"),
            "cache_creation": {
                "ephemeral_5m_input_tokens": bill.of("cache_write_5m"),
                "ephemeral_1h_input_tokens": bill.of("cache_write_1h"),
            },
            "output_tokens": bill.of("output"),
            "service_tier": "standard",
        },
    });
    if body["diagnostics"].is_object() {
        message["diagnostics"] = engine.threads.diagnose(body["diagnostics"]["previous_message_id"].as_str(), prompt);
        engine.threads.diagnosed.insert(id.clone(), prompt.key());
    }
    if body["thread"].is_object() {
        if let Some(earlier) = engine.threads.open.get_mut(body["thread"]["previous_message_id"].text()) {
            earlier.request = None;
        }
        if generated.unstored || fallback.is_some() {
            return message;
        }
        let mut request = body.clone();
        // Only markers on tools and system outlast their request.
        for message in request["messages"].as_array_mut().into_iter().flatten() {
            for block in message["content"].as_array_mut().into_iter().flatten() {
                remove(block, "cache_control");
            }
        }
        push(&mut request["messages"], json!({"role": "assistant", "content": message["content"]}));
        engine.threads.open.insert(id, Thread { request: Some(request), fingerprint: fingerprint(call, body) });
    }
    message
}

fn content(engine: &mut Engine, call: &Call, generated: &Generated) -> Vec<Value> {
    let Generated { body, prompt, .. } = generated;
    let asked = matches!(body["thinking"]["type"].text(), "enabled" | "adaptive");
    let thinks = !engine.options.compatible && (asked || prompt.model.newest_claude);
    let found = |id: &str| json!({"type": "web_search_tool_result", "tool_use_id": id, "content": []});
    let mut content = Vec::new();
    match &prompt.pending_server_call {
        Some(id) if prompt.runs_code => {
            let result = json!({"type": "code_execution_result", "stdout": "", "stderr": "", "return_code": 0});
            content.push(json!({"type": "code_execution_tool_result", "tool_use_id": id, "content": result}));
        }
        Some(id) => content.push(found(id)),
        None => {}
    }
    for block in &generated.blocks {
        match block {
            Block::Thinking if thinks => {
                let signature = render::sign(prompt, body, &content, THOUGHT, &engine.id(""));
                content.push(json!({"type": "thinking", "thinking": THOUGHT, "signature": signature}));
            }
            Block::Thinking => {}
            Block::Text(text) => content.push(json!({"type": "text", "text": text})),
            Block::Call(name, arguments) => {
                let input = serde_json::from_str(arguments).unwrap_or(json!({}));
                content.push(json!({"type": "tool_use", "id": engine.id("toolu_"), "name": name, "input": input}));
            }
            Block::ServerTool { answered } => {
                let id = engine.id("srvtoolu_");
                content.push(
                    json!({"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "news"}}),
                );
                content.extend(answered.then(|| found(&id)));
            }
            Block::Programmatic(name, arguments) => {
                let (id, code) = (engine.id("srvtoolu_"), json!({"code": format!("await {name}({arguments})")}));
                content.push(json!({"type": "server_tool_use", "id": id, "name": "code_execution", "input": code}));
                content.push(json!({
                    "type": "tool_use", "id": engine.id("toolu_"), "name": name,
                    "input": serde_json::from_str(arguments).unwrap_or(json!({})),
                    "caller": {"type": "code_execution_20260120", "tool_id": id},
                }));
            }
            Block::Fallback(model) => content.push(json!({
                "type": "fallback", "from": {"model": prompt.model_name}, "to": {"model": model},
                "trigger": {"type": "refusal", "category": "cyber"},
            })),
            Block::Compaction => content.push(compaction(engine, call, body)),
            Block::Raw(block) => content.push(block.clone()),
            Block::Hosted(_) => {}
        }
    }
    content
}

fn compaction(engine: &mut Engine, call: &Call, body: &Value) -> Value {
    // No two summaries are the same, as no two conversations are.
    let mut summary = json!({"type": "compaction", "content": format!("All has gone well up to {}.", engine.id(""))});
    if body["compaction"].is_null() {
        return summary;
    }
    summary["signature"] = engine.id("summed").into();
    if call.betas().contains("inline-tools-2026-09-15") {
        for block in body["messages"].list().iter().flat_map(|message| message["content"].list()) {
            for change in block["tool_changes"].list().iter().chain([block]) {
                if matches!(change["type"].text(), "tool_addition" | "tool_removal") {
                    push(&mut summary["tool_changes"], json!({"type": change["type"], "tool": change["tool"]}));
                }
            }
        }
    }
    summary
}

pub fn stream(message: &Value) -> Vec<Value> {
    let mut opening = merged(message.clone(), json!({"content": [], "stop_reason": null, "stop_details": null}));
    if let Some(fallback) = message["content"].list().iter().find(|block| block["type"] == "fallback") {
        opening["model"] = fallback["from"]["model"].clone();
    }
    if let Some(usage) = opening.get_mut("usage") {
        usage["output_tokens"] = 1.into();
    }
    let mut events = vec![json!({"type": "message_start", "message": opening}), json!({"type": "ping"})];
    for (index, block) in message["content"].list().iter().enumerate() {
        let deltas = |kind: &str, field: &str, text: &str| -> Vec<Value> {
            pieces(text).into_iter().map(|piece| json!({"type": kind, field: piece})).collect()
        };
        let (emptied, deltas) = match block["type"].text() {
            "text" => (json!({"text": ""}), deltas("text_delta", "text", block["text"].text())),
            "thinking" => {
                let mut deltas = deltas("thinking_delta", "thinking", block["thinking"].text());
                deltas.push(json!({"type": "signature_delta", "signature": block["signature"]}));
                (json!({"thinking": "", "signature": ""}), deltas)
            }
            "tool_use" | "server_tool_use" => {
                (json!({"input": {}}), deltas("input_json_delta", "partial_json", &block["input"].to_string()))
            }
            "compaction" => {
                (json!({"content": null}), vec![json!({"type": "compaction_delta", "content": block["content"]})])
            }
            _ => (Value::Null, Vec::new()),
        };
        events.push(
            json!({"type": "content_block_start", "index": index, "content_block": merged(block.clone(), emptied)}),
        );
        events.extend(
            deltas.into_iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta =
        json!({"stop_reason": message["stop_reason"], "stop_sequence": null, "stop_details": message["stop_details"]});
    let mut closing = json!({"type": "message_delta", "delta": delta});
    if let Some(usage) = message.get("usage") {
        closing["usage"] = usage.clone();
        remove(&mut closing["usage"], "cache_creation");
    }
    events.extend([closing, json!({"type": "message_stop"})]);
    events
}

impl Threads {
    fn diagnose(&self, previous: Option<&str>, prompt: &Prompt) -> Value {
        let reason = match previous.map(|id| self.diagnosed.get(id)) {
            Some(None) => "previous_message_not_found",
            Some(Some(key)) if prompt.segments.iter().all(|segment| segment.key != *key) => "messages_changed",
            _ => return Value::Null,
        };
        json!({"cache_miss_reason": {"type": reason}})
    }
}

fn fingerprint(call: &Call, body: &Value) -> u64 {
    let fields =
        ["model", "tool_choice", "thinking", "mcp_servers", "context_management", "output_config", "cache_control"];
    hash((call.betas(), fields.map(|field| meaning(&body[field]))))
}

/// A hash of every tool and block that a retry must repeat. Markers are not content.
fn retry_token(body: &Value, messages: &[Value]) -> String {
    let contents =
        [&body["tools"], &body["system"]].into_iter().chain(messages.iter().map(|message| &message["content"]));
    let unmarked = |mut block: Value| {
        remove(&mut block, "cache_control");
        meaning(&block)
    };
    let blocks: Vec<_> = contents.flat_map(|content| parts(content).into_owned()).map(unmarked).collect();
    format!("token_{:x}", hash(blocks))
}
