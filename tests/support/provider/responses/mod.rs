//! The Responses API: stored responses and items, compaction and replies.

mod render;

use std::collections::HashMap;

use serde_json::{Value, json};

use super::prices::{Caching, Model};
use super::{
    super::json::{Json, merged, redacted},
    Bill, Block, Prompt, Stop,
    engine::{Engine, Generated, pieces},
    prompt::{Checked, Refusal, require},
};

#[derive(Default)]
pub struct Stored {
    /// Each response with all of its input, that of earlier responses included.
    responses: HashMap<String, (Value, Vec<Value>)>,
    items: HashMap<String, Value>,
}

/// Puts what the request refers to into its `input`, and renders the whole.
pub fn read(engine: &Engine, body: &mut Value) -> Checked<Prompt> {
    let mut items = Vec::new();
    if let Some(id) = body["previous_response_id"].as_str() {
        require!(!engine.options.compatible, "This server does not support 'previous_response_id'.");
        let missing = format!("Previous response with id '{id}' not found.");
        let found = engine.stored.responses.get(id);
        let (response, input) = found.ok_or_else(|| Refusal::new(400, Some("previous_response_not_found"), missing))?;
        items = [input, response["output"].list()].concat();
        // The documents do not say what an older model makes of stored breakpoints. Here it ignores them.
        if Model::named(body["model"].text()).caching != Caching::MessageEnds {
            let parts = items.iter_mut().filter_map(|item| item.as_object_mut()).flat_map(|item| item.values_mut());
            for part in parts.filter_map(Value::as_array_mut).flatten().filter_map(Value::as_object_mut) {
                part.shift_remove("prompt_cache_breakpoint");
            }
        }
    }
    items.extend(body["input"].as_str().map(|text| json!({"role": "user", "content": text})));
    for item in body["input"].list() {
        let bare =
            item["type"] == "item_reference" || item["type"] == "reasoning" && item["encrypted_content"].is_null();
        let missing = || Refusal::new(404, None, format!("Item with id '{}' not found.", item["id"].text()));
        items.push(if bare { engine.stored.items.get(item["id"].text()).ok_or_else(missing)? } else { item }.clone());
    }
    require!(!items.is_empty(), "Missing required parameter: 'input'.");
    let prompt = render::render(body, &items, engine.options.compatible)?;
    body["input"] = items.into();
    Ok(prompt)
}

pub fn write(engine: &mut Engine, generated: Generated) -> Value {
    let Generated { body, prompt, bill, stop, .. } = generated;
    let mut output = Vec::new();
    let mut thought = false;
    for block in &generated.blocks {
        let shared = engine.id("");
        let id = |prefix: &str| format!("{prefix}_{shared}{}", if thought { render::PAIRED } else { "" });
        let item = match block {
            Block::Thinking => {
                thought = !engine.options.compatible;
                continue;
            }
            Block::Text(text) => json!({
                "id": id("msg"), "type": "message", "status": "completed", "role": "assistant",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            }),
            Block::Call(name, arguments) => {
                let call = json!({
                    "id": id("fc"), "type": "function_call", "status": "completed",
                    "call_id": engine.id("call_"), "name": name, "arguments": arguments,
                });
                let namespace = prompt.tools.get(name).and_then(|seen| seen.namespace.as_ref());
                merged(call, namespace.map(|namespace| json!({"namespace": namespace})).into())
            }
            Block::ServerTool { .. } => json!({
                "id": id("ws"), "type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "news"},
            }),
            Block::Hosted(kind) => {
                json!({"id": id("hc"), "type": kind, "status": "completed", "call_id": engine.id("call_")})
            }
            Block::Raw(item) => item.clone(),
            Block::Programmatic(..) | Block::Fallback(_) | Block::Compaction => continue,
        };
        if std::mem::take(&mut thought) {
            let sealed = format!("sealed{shared}{}.{}", render::prefix_seal(prompt), render::follower_hash(&item));
            output.push(
                json!({"id": format!("rs_{shared}"), "type": "reasoning", "summary": [], "encrypted_content": sealed}),
            );
        }
        let call_id = item["call_id"].clone();
        output.push(item);
        if let Block::Hosted(kind) = block {
            output.push(json!({
                "id": engine.id("hco_"), "type": format!("{kind}_output"), "status": "completed",
                "call_id": call_id, "output": [],
            }));
        }
    }
    let cut_short = stop == Stop::MaxTokens;
    let mut response = json!({
        "id": engine.id("resp_"), "object": "response", "created_at": 1_800_000_000,
        "status": if cut_short { "incomplete" } else { "completed" },
        "incomplete_details": cut_short.then(|| json!({"reason": "max_output_tokens"})),
        "error": null, "model": prompt.model_name, "instructions": body["instructions"], "output": output,
        "parallel_tool_calls": true, "previous_response_id": body["previous_response_id"], "store": body["store"] != false,
        "tool_choice": body.get("tool_choice").unwrap_or(&json!("auto")), "tools": redacted(&body["tools"]), "usage": usage(bill),
    });
    if !prompt.dropped_items.is_empty() {
        let removal = |id| json!({"type": "reasoning", "id": id, "action": "removed", "reason": "prefix_mismatch"});
        response["input_transformations"] = prompt.dropped_items.iter().map(removal).collect();
    }
    if body["store"] != false {
        engine.stored.items.extend(output.into_iter().map(|item| (item["id"].text().to_owned(), item)));
        engine.stored.responses.insert(response["id"].text().into(), (response.clone(), body["input"].list().to_vec()));
    }
    response
}

/// The user's messages stay, and one sealed item stands for the rest.
pub fn compact(engine: &mut Engine, generated: Generated) -> Value {
    let mut output: Vec<_> =
        generated.body["input"].list().iter().filter(|item| item["role"] == "user").cloned().collect();
    output.push(json!({"id": engine.id("cmp_"), "type": "compaction", "encrypted_content": engine.id("sealed")}));
    json!({
        "id": engine.id("resp_"), "object": "response.compaction", "created_at": 1_800_000_000,
        "output": output, "usage": usage(generated.bill),
    })
}

fn usage(bill: &Bill) -> Value {
    json!({
        "input_tokens": bill.prompt(),
        "input_tokens_details": {
            "cached_tokens": bill.of("cache_read"),
            "cache_write_tokens": bill.written(),
            "cache_write_tokens_details": {
                "ttl_30m_tokens": bill.of("cache_write_30m"),
                "ttl_12h_tokens": bill.of("cache_write_12h"),
            },
        },
        "output_tokens": bill.of("output"),
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": bill.prompt() + bill.of("output"),
    })
}

pub fn stream(response: &Value) -> Vec<Value> {
    let opening = merged(response.clone(), json!({"status": "in_progress", "output": [], "usage": null}));
    let mut events = Vec::new();
    let mut add = |kind: &str, place: &Value, fields: Value| {
        let head = json!({"type": format!("response.{kind}"), "sequence_number": events.len()});
        events.push(merged(merged(head, place.clone()), fields));
    };
    add("created", &Value::Null, json!({"response": opening}));
    add("in_progress", &Value::Null, json!({"response": opening}));
    for (index, item) in response["output"].list().iter().enumerate() {
        let emptied = match item["type"].text() {
            "message" => json!({"status": "in_progress", "content": []}),
            "function_call" => json!({"status": "in_progress", "arguments": ""}),
            _ => Value::Null,
        };
        let (at_index, mut place) =
            (json!({"output_index": index}), json!({"item_id": item["id"], "output_index": index}));
        add("output_item.added", &at_index, json!({"item": merged(item.clone(), emptied)}));
        if item["type"] == "function_call" {
            for piece in pieces(item["arguments"].text()) {
                add("function_call_arguments.delta", &place, json!({"delta": piece}));
            }
            add("function_call_arguments.done", &place, json!({"name": item["name"], "arguments": item["arguments"]}));
        }
        for (position, part) in item["content"].list().iter().enumerate() {
            place["content_index"] = position.into();
            add("content_part.added", &place, json!({"part": merged(part.clone(), json!({"text": ""}))}));
            for piece in pieces(part["text"].text()) {
                add("output_text.delta", &place, json!({"delta": piece, "logprobs": []}));
            }
            add("output_text.done", &place, json!({"text": part["text"], "logprobs": []}));
            add("content_part.done", &place, json!({"part": part}));
        }
        add("output_item.done", &at_index, json!({"item": item}));
    }
    add(response["status"].text(), &Value::Null, json!({"response": response}));
    events
}

impl Stored {
    /// Serves `/{id}` and `/{id}/input_items`.
    pub fn fetch(&self, path: &str) -> Checked<Value> {
        let id = path.split('/').nth(1).unwrap_or_default();
        let missing = || Refusal::new(404, None, format!("Response with id '{id}' not found."));
        let (response, input) = self.responses.get(id).ok_or_else(missing)?;
        if !path.ends_with("/input_items") {
            return Ok(response.clone());
        }
        let listed = |(index, item): (usize, &Value)| {
            merged(json!({"id": format!("msg_in{index}"), "type": "message"}), item.clone())
        };
        let data: Vec<_> = input.iter().enumerate().rev().map(listed).collect();
        let (first, last) = (data.first().map(|item| &item["id"]), data.last().map(|item| &item["id"]));
        Ok(json!({"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": false}))
    }
}
