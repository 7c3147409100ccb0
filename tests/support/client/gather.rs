//! Rebuilds a reply from its stream, as strictly as the strictest SDK.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    super::{
        Api, Response, event_stream,
        json::{Json, append, joined_text, merged, push, redacted, remove},
        provider::streams_usage_unasked,
    },
    Client, converse, gemini,
};

/// The whole reply, or else as much of it as was finished.
pub fn stream(client: &Client, request: &Value, response: &Response) -> Result<Value, Value> {
    let (reply, is_whole) = match client.api {
        _ if client.route.is_aws_native() => event_stream(client.api, response),
        Api::Gemini => gemini::gather(response, client.json_array),
        api => server_sent(api, request, response),
    };
    if is_whole { Ok(reply) } else { Err(reply) }
}

/// InvokeModel repeats a whole reply's usage in its headers, and the two must agree.
pub fn check_usage_headers(response: &Response, usage: &Value) {
    for (field, header, _) in INVOKE_COUNTS {
        if let Some(count) = response.header(&format!("x-amzn-bedrock-{header}-token-count")) {
            assert_eq!(count, usage[field].count().to_string(), "the header and the body disagree on {field}");
        }
    }
}

fn event_stream(api: Api, response: &Response) -> (Value, bool) {
    assert_eq!(response.header("content-type"), Some(event_stream::CONTENT_TYPE), "{response:?}");
    let frames = response.frames();
    let failed = frames.iter().position(|frame| frame.header(":message-type") != "event");
    let events = frames[..failed.unwrap_or(frames.len())].iter();
    let events = events.map(|frame| (frame.header(":event-type").to_owned(), frame.json())).collect();
    let (reply, is_whole) = if api == Api::Converse { converse::gather(events) } else { invoke_chunks(events) };
    assert!(
        is_whole || reply["stopReason"].is_string() || failed.is_some() || response.cut.is_some(),
        "the stream ended early with no exception, so boto3 takes it for a whole one"
    );
    (reply, is_whole && failed.is_none())
}

fn invoke_chunks(frames: Vec<(String, Value)>) -> (Value, bool) {
    let mut events = Vec::new();
    for (_, chunk) in frames.iter().filter(|(kind, _)| kind == "chunk") {
        let bytes = BASE64_STANDARD.decode(chunk["bytes"].text()).expect("a chunk in base64");
        let event: Value = serde_json::from_slice(&bytes).expect("an event in JSON");
        assert!(event["type"] != "ping" && event["type"] != "error", "boto3 hands this to its caller: {event}");
        events.push(event);
    }
    let metrics = events.last().and_then(|last| last.get("amazon-bedrock-invocationMetrics")).cloned();
    let (reply, is_whole) = message(events);
    for (field, _, metric) in INVOKE_COUNTS {
        if let Some(count) = metrics.as_ref().and_then(|metrics| metrics.get(metric)) {
            assert_eq!(*count, reply["usage"][field].count(), "the metrics and the usage disagree on {field}");
        }
    }
    (reply, is_whole)
}

fn server_sent(api: Api, request: &Value, response: &Response) -> (Value, bool) {
    assert!(response.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream")), "{response:?}");
    let (mut events, mut done) = (Vec::new(), false);
    for (name, data) in response.events() {
        assert!(!done, "an event after [DONE]: {data}");
        done = data == "[DONE]";
        if !done {
            let event: Value = serde_json::from_str(&data).unwrap_or_else(|error| panic!("{error}: {data}"));
            assert_eq!(name, event["type"].text(), "a misnamed event: {data}");
            events.push(event);
        }
    }
    let failed = events.iter().position(|event| event["type"] == "error" || event["error"].is_object());
    events.truncate(failed.unwrap_or(events.len()));
    let (reply, whole) = match api {
        Api::Messages => message(events),
        Api::Responses => self::response(request, events),
        _ => completion(request, events, done),
    };
    (reply, whole && failed.is_none())
}

/// A response repeats parts of its request, and they must be the client's own, less any secret.
pub fn check_echo(request: &Value, response: &Value) {
    assert!(
        response["tools"].list() == redacted(&request["tools"]),
        "the response echoes other tools: {}",
        response["tools"]
    );
    for field in ["instructions", "previous_response_id"] {
        assert_eq!(response[field], request[field], "the response echoes another {field}");
    }
    assert_eq!(&response["tool_choice"], request.get("tool_choice").unwrap_or(&json!("auto")));
}

fn message(events: Vec<Value>) -> (Value, bool) {
    let (mut message, mut open, mut input, mut stopped) = (Value::Null, None, String::new(), false);
    for mut event in events.into_iter().filter(|event| event["type"] != "ping") {
        let kind = event["type"].text().to_owned();
        assert!(!stopped && message.is_null() == (kind == "message_start"), "an event out of place: {event}");
        if kind.starts_with("content_block") {
            assert_eq!(event["index"], message["content"].list().len(), "block indexes skip or repeat: {event}");
            assert!(message["stop_reason"].is_null(), "a block after the stop reason: {event}");
        }
        match (kind.as_str(), &mut open) {
            ("message_start", None) => message = event["message"].take(),
            ("content_block_start", None) => open = Some(event["content_block"].take()),
            ("content_block_delta", Some(block)) => match event["delta"]["type"].text() {
                "input_json_delta" => input += event["delta"]["partial_json"].text(),
                "compaction_delta" => block["content"] = event["delta"]["content"].take(),
                "signature_delta" => block["signature"] = event["delta"]["signature"].take(),
                kind => {
                    let field = kind.trim_end_matches("_delta");
                    assert_eq!(block["type"], field, "a delta for another kind of block");
                    append(&mut block[field], event["delta"][field].text());
                }
            },
            ("content_block_stop", Some(block)) => {
                if !input.is_empty() {
                    block["input"] =
                        serde_json::from_str(&std::mem::take(&mut input)).expect("arguments that are JSON");
                }
                push(&mut message["content"], open.take().into());
            }
            ("message_delta", None) => {
                message = merged(message, event["delta"].take());
                // Claude Code keeps the opening count where the closing one is zero.
                for (name, count) in event["usage"].as_object().into_iter().flatten().filter(|(_, count)| **count != 0)
                {
                    message["usage"][name] = count.clone();
                }
            }
            ("message_stop", None) => stopped = true,
            _ => assert!(kind.starts_with("future_"), "an event out of place: {event}"),
        }
    }
    (message, stopped)
}

fn response(request: &Value, events: Vec<Value>) -> (Value, bool) {
    let (mut id, mut items, mut open, mut written, mut last) = (Value::Null, Vec::new(), None, String::new(), None);
    for (number, mut event) in events.into_iter().enumerate() {
        let kind = event["type"].text().trim_start_matches("response.").to_owned();
        assert!(last.is_none() && (number == 0) == (kind == "created"), "an event out of place: {event}");
        assert_eq!(event["sequence_number"], number, "sequence numbers skip or repeat: {event}");
        assert!(
            event.get("output_index").is_none_or(|index| *index == items.len()),
            "output indexes skip or repeat: {event}"
        );
        if let Some(response) = event.get("response") {
            check_echo(request, response);
            assert!(number == 0 || response["id"] == id, "the response's id changed: {event}");
            id = response["id"].clone();
        }
        match (kind.as_str(), &open) {
            ("output_item.added", None) => open = Some(event["item"].take()),
            ("output_item.done", Some(added)) => {
                let item = event["item"].take();
                for field in ["id", "type", "name", "call_id", "namespace"] {
                    assert_eq!(item[field], added[field], "an item changed while it streamed");
                }
                let whole = joined_text(item.get("arguments").unwrap_or(&item["content"]));
                assert_eq!(
                    added["arguments"].text().to_owned() + &std::mem::take(&mut written),
                    whole,
                    "deltas differ"
                );
                items.push(item);
                open = None;
            }
            ("completed" | "incomplete", None) | ("failed", _) => last = Some(event["response"].take()),
            ("created" | "in_progress", None) => assert!(items.is_empty(), "an event out of place: {event}"),
            (_, Some(item)) => {
                assert_eq!(event["item_id"], item["id"], "an event for another item: {event}");
                assert!(event.get("name").is_none_or(|name| *name == item["name"]), "another tool's name: {event}");
                assert!(event.get("arguments").is_none_or(|arguments| *arguments == written), "deltas differ: {event}");
                written += event["delta"].text();
            }
            _ => assert!(kind.starts_with("future_"), "an event out of place: {event}"),
        }
    }
    match last.filter(|response| response["status"] != "failed") {
        Some(response) => {
            assert_eq!(response["output"].list(), items, "the final response differs from the streamed items");
            (response, true)
        }
        None => (json!({"id": id, "output": items}), false),
    }
}

fn completion(request: &Value, chunks: Vec<Value>, done: bool) -> (Value, bool) {
    let (mut completion, mut message, mut finish) =
        (json!({}), json!({"role": "assistant", "content": null}), Value::Null);
    for mut chunk in chunks {
        assert!(completion["id"].is_null() || completion["id"] == chunk["id"], "the completion's id changed: {chunk}");
        assert!(completion["usage"].is_null(), "a chunk after the usage: {chunk}");
        let asked =
            request["stream_options"]["include_usage"] == true || streams_usage_unasked(request["model"].text());
        assert!(asked || chunk["usage"].is_null() && !chunk["choices"].list().is_empty(), "usage unasked: {chunk}");
        completion = json!({"id": chunk["id"], "model": chunk["model"], "usage": chunk["usage"].take()});
        for choice in chunk["choices"].list().iter().filter(|choice| choice["index"] == 0) {
            assert!(finish.is_null(), "a chunk after finish_reason: {chunk}");
            finish = choice["finish_reason"].clone();
            for field in
                ["content", "reasoning_content"].into_iter().filter(|field| !choice["delta"][field].text().is_empty())
            {
                append(&mut message[field], choice["delta"][field].text());
            }
            for mut delta in choice["delta"]["tool_calls"].list().iter().cloned() {
                let index = remove(&mut delta, "index").expect("a call's index").count() as usize;
                let known = message["tool_calls"].list().len();
                assert!(
                    index <= known && (index == known) == delta["id"].is_string(),
                    "call indexes skip or repeat: {chunk}"
                );
                if index == known {
                    push(&mut message["tool_calls"], delta);
                } else {
                    append(
                        &mut message["tool_calls"][index]["function"]["arguments"],
                        delta["function"]["arguments"].text(),
                    );
                }
            }
        }
    }
    let whole = done && !finish.is_null();
    if let Some(calls) = message.get_mut("tool_calls").and_then(Value::as_array_mut).filter(|_| finish.is_null()) {
        calls.retain(|call| serde_json::from_str::<Value>(call["function"]["arguments"].text()).is_ok());
        if calls.is_empty() {
            remove(&mut message, "tool_calls");
        }
    }
    completion["choices"] = json!([{"index": 0, "message": message, "finish_reason": finish}]);
    (completion, whole)
}

/// Each count of InvokeModel, as its usage, its headers and its stream's metrics name it.
const INVOKE_COUNTS: [(&str, &str, &str); 4] = [
    ("input_tokens", "input", "inputTokenCount"),
    ("output_tokens", "output", "outputTokenCount"),
    ("cache_read_input_tokens", "cache-read-input", "cacheReadInputTokenCount"),
    ("cache_creation_input_tokens", "cache-write-input", "cacheWriteInputTokenCount"),
];
