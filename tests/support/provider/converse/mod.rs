//! Bedrock's Converse. As on Bedrock, a request is translated to Messages for the model, and its reply back again.

mod translate;

use serde_json::{Value, json};

use super::{
    super::json::{Json, merged},
    Call, Entry, Prompt, Stop,
    engine::{Engine, Generated, pieces},
    messages,
    prompt::{Checked, Refusal},
};

/// Nova caches no prefix that is longer.
const NOVA_LONGEST_PREFIX: u64 = 20_000;

/// Replaces the body with its translation, and renders that.
pub fn read(engine: &Engine, call: &Call, body: &mut Value) -> Checked<Prompt> {
    *body = translate::to_messages(body)?;
    let mut prompt = messages::read(engine, call, body).map_err(|refusal| Refusal {
        message: format!("The model returned the following errors: {}", refusal.message),
        ..refusal
    })?;
    let is_nova = prompt.model_name.starts_with("nova");
    let (mut position, mut total) = (0, 0);
    for segment in &mut prompt.segments {
        // Here each of a run of parallel calls or results takes a place of its own in the lookback.
        position += usize::from(segment.total > total);
        total = segment.total;
        segment.position = position;
        if is_nova && total > NOVA_LONGEST_PREFIX {
            segment.marker = None;
        }
    }
    Ok(prompt)
}

pub fn write(engine: &mut Engine, call: &Call, generated: Generated) -> Value {
    let Generated { prompt, bill, stop, .. } = generated;
    let mut calls = prompt.entries.iter().filter(|entry| matches!(entry, Entry::Call { .. })).count();
    let mut content = Vec::new();
    for block in messages::write(engine, call, generated)["content"].list() {
        content.push(match block["type"].text() {
            "text" => json!({"text": block["text"]}),
            "thinking" => {
                json!({"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}})
            }
            "tool_use" => {
                let mut id = block["id"].clone();
                // Kimi counts its calls, so its ids are the same in every conversation.
                if prompt.model_name.starts_with("kimi") {
                    id = format!("functions.{}:{calls}", block["name"].text()).into();
                }
                calls += 1;
                json!({"toolUse": {"input": block["input"], "name": block["name"], "toolUseId": id, "type": "tool_use"}})
            }
            _ => block.clone(),
        });
    }
    let stop_reason = match stop {
        Stop::ToolUse => "tool_use",
        Stop::MaxTokens => "max_tokens",
        Stop::Refusal => "content_filtered",
        Stop::MalformedCall => "malformed_tool_use",
        Stop::End | Stop::PauseTurn | Stop::Timeout => "end_turn",
    };
    let mut usage = json!({
        "inputTokens": bill.of("input"), "outputTokens": bill.of("output"), "serverToolUsage": {},
        "totalTokens": bill.prompt() + bill.of("output"),
    });
    if prompt.markers().next().is_some() {
        let (read, written) = (bill.of("cache_read"), bill.written());
        let cache = json!({
            "cacheReadInputTokenCount": read, "cacheReadInputTokens": read,
            "cacheWriteInputTokenCount": written, "cacheWriteInputTokens": written,
        });
        usage = merged(usage, cache);
    }
    for (ttl, kind) in [("1h", "cache_write_1h"), ("5m", "cache_write_5m")] {
        if bill.of(kind) > 0 {
            super::super::json::push(&mut usage["cacheDetails"], json!({"inputTokens": bill.of(kind), "ttl": ttl}));
        }
    }
    json!({
        "metrics": {"latencyMs": 900}, "output": {"message": {"content": content, "role": "assistant"}},
        "stopReason": stop_reason, "usage": usage,
    })
}

/// Each event's type and payload. Only a call has an event that starts its block.
pub fn stream(reply: &Value) -> Vec<(&'static str, Value)> {
    let mut events = vec![("messageStart", json!({"role": "assistant"}))];
    for (index, block) in reply["output"]["message"]["content"].list().iter().enumerate() {
        let mut deltas = Vec::new();
        if let Some(text) = block["text"].as_str() {
            deltas.extend(pieces(text).into_iter().map(|piece| json!({"text": piece})));
        } else if let Some(call) = block.get("toolUse") {
            let start = json!({"name": call["name"], "toolUseId": call["toolUseId"], "type": "tool_use"});
            events.push(("contentBlockStart", json!({"contentBlockIndex": index, "start": {"toolUse": start}})));
            let fragments = [String::new()].into_iter().chain(pieces(&call["input"].to_string()));
            deltas.extend(fragments.map(|piece| json!({"toolUse": {"input": piece}})));
        } else if let Some(reasoning) = block["reasoningContent"].get("reasoningText") {
            let texts = pieces(reasoning["text"].text()).into_iter();
            deltas.extend(texts.map(|piece| json!({"reasoningContent": {"text": piece}})));
            deltas.push(json!({"reasoningContent": {"signature": reasoning["signature"]}}));
        } else {
            deltas.push(block.clone());
        }
        for delta in deltas {
            events.push(("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta})));
        }
        events.push(("contentBlockStop", json!({"contentBlockIndex": index})));
    }
    events.push(("messageStop", json!({"stopReason": reply["stopReason"]})));
    let mut metadata = json!({"metrics": reply["metrics"]});
    if let Some(usage) = reply.get("usage") {
        metadata["usage"] = usage.clone();
    }
    events.push(("metadata", metadata));
    events
}
