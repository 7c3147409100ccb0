//! Gemini's generateContent, on AI Studio and on Vertex: replies and their chunks.

mod caches;
mod render;
mod signature;
mod spelling;

pub use caches::Caches;
use serde_json::{Value, json};

use super::{
    super::{
        Route,
        json::{Json, keep_only, remove},
    },
    Block, Prompt, Stop,
    engine::{Engine, Generated, THOUGHT, pieces},
    envelope::Envelope,
    prices::tokens_in,
    prompt::Checked,
};

/// Spells the body in camel case, puts into it what its explicit cache holds, and renders the whole.
pub fn read(engine: &Engine, envelope: &Envelope, body: &mut Value) -> Checked<Prompt> {
    spelling::to_camel_case(body)?;
    // This is one of the two forms of countTokens.
    if let Some(wrapped) = remove(body, "generateContentRequest") {
        *body = wrapped;
    }
    let cached_tokens = engine.caches.expand(body, engine.now())?;
    let mut prompt = render::render(body, &envelope.model_id, envelope.route)?;
    prompt.explicitly_cached = cached_tokens;
    body["stream"] = envelope.stream.into();
    Ok(prompt)
}

pub fn write(engine: &mut Engine, route: Route, generated: Generated) -> Value {
    let Generated { body, prompt, bill, .. } = generated;
    let model = prompt.model_name.as_str();
    let mut finish_reason = match generated.stop {
        Stop::MaxTokens => "MAX_TOKENS",
        Stop::Refusal => "SAFETY",
        Stop::MalformedCall => "MALFORMED_FUNCTION_CALL",
        _ => "STOP",
    };
    let (mut parts, mut thoughts) = (Vec::new(), 0);
    for block in &generated.blocks {
        match block {
            Block::Thinking => {
                thoughts += tokens_in(THOUGHT);
                if body["generationConfig"]["thinkingConfig"]["includeThoughts"] == true {
                    parts.push(json!({"text": THOUGHT, "thought": true}));
                }
            }
            Block::Text(text) => parts.push(json!({"text": text})),
            Block::Call(name, arguments) => {
                if prompt.calls_forbidden || !prompt.tools.contains_key(name) {
                    finish_reason = "UNEXPECTED_TOOL_CALL";
                }
                let mut call = json!({"name": name, "args": serde_json::from_str(arguments).unwrap_or(json!({}))});
                if has_call_ids(model) {
                    let id = engine.id("");
                    call["id"] = id[id.len().saturating_sub(8)..].into();
                }
                parts.push(json!({"functionCall": call}));
            }
            Block::Raw(part) => parts.push(part.clone()),
            _ => {}
        }
    }
    let mut candidate = json!({"content": {"role": "model"}, "finishReason": finish_reason, "index": 0});
    if finish_reason.ends_with("_CALL") {
        parts.retain(|part| !is_call(part));
        candidate["finishMessage"] = "The model made a function call that is not valid.".into();
    }
    let signed = parts.iter().position(is_call).or(parts.len().checked_sub(1));
    if let Some(signed) = signed {
        parts[signed]["thoughtSignature"] = signature::issue(route, &engine.id("")).into();
        candidate["content"] = json!({"parts": parts, "role": "model"});
    }
    let mut candidates = Vec::new();
    for index in 0..body["generationConfig"]["candidateCount"].count().clamp(1, 8) {
        candidate["index"] = index.into();
        candidates.push(candidate.clone());
    }
    let counts = [
        ("promptTokenCount", bill.prompt()),
        ("candidatesTokenCount", bill.of("output") - thoughts),
        ("totalTokenCount", bill.prompt() + bill.of("output")),
        ("cachedContentTokenCount", bill.of("cache_read")),
        ("thoughtsTokenCount", thoughts),
    ];
    let mut usage: Value = counts.into_iter().filter(|(_, count)| *count > 0).collect();
    match route {
        Route::VertexGemini => usage["trafficType"] = "ON_DEMAND".into(),
        _ => usage["serviceTier"] = "standard".into(),
    }
    json!({"candidates": candidates, "usageMetadata": usage, "modelVersion": model, "responseId": engine.id("")})
}

/// The newer models send each call in a chunk of its own, and end with an empty text that may bear the signature. The
/// older ones put parallel calls in one chunk, and the reason for finishing in the last chunk that has content.
pub fn stream(reply: &Value, route: Route) -> Vec<Value> {
    let is_newer = has_call_ids(reply["modelVersion"].text());
    let candidate = &reply["candidates"][0];
    let mut groups: Vec<Vec<Value>> = Vec::new();
    let mut closing = json!({"text": ""});
    for part in candidate["content"]["parts"].list() {
        let Some(text) = part["text"].as_str().filter(|text| !text.is_empty()) else {
            match groups.last_mut() {
                Some(group) if !is_newer && is_call(part) && is_call(&group[0]) => group.push(part.clone()),
                _ => groups.push(vec![part.clone()]),
            }
            continue;
        };
        let mut part = part.clone();
        if is_newer && let Some(signature) = remove(&mut part, "thoughtSignature") {
            closing["thoughtSignature"] = signature;
        }
        for piece in pieces(text) {
            part["text"] = piece.into();
            groups.push(vec![part.clone()]);
            remove(&mut part, "thoughtSignature");
        }
    }
    if is_newer || groups.is_empty() {
        groups.push(vec![closing]);
    }
    let mut chunks = Vec::new();
    for (index, parts) in groups.iter().enumerate() {
        let mut chunk = reply.clone();
        chunk["candidates"] = json!([candidate]);
        chunk["candidates"][0]["content"] = json!({"parts": parts, "role": "model"});
        if index + 1 < groups.len() {
            keep_only(&mut chunk["candidates"][0], &["content", "index"]);
            if let Some(usage) = chunk.get_mut("usageMetadata") {
                count_so_far(usage, route, index);
            }
        }
        chunks.push(chunk);
    }
    chunks
}

/// AI Studio's counts are cumulative, and Vertex gives none until the last chunk.
fn count_so_far(usage: &mut Value, route: Route, chunk: usize) {
    if route == Route::VertexGemini {
        keep_only(usage, &["trafficType"]);
        return;
    }
    let all = usage["candidatesTokenCount"].count();
    let written = all.min(chunk as u64 + 1);
    usage["candidatesTokenCount"] = written.into();
    usage["totalTokenCount"] = (usage["totalTokenCount"].count() - all + written).into();
}

fn is_call(part: &Value) -> bool {
    part.get("functionCall").is_some()
}

fn has_call_ids(model: &str) -> bool {
    !model.starts_with("gemini-2") && !model.starts_with("gemini-3-")
}
