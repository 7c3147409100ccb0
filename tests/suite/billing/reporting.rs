//! Replies that report whatever usage a test chooses.

use crate::harness::*;

/// A usage of Chat Completions, with `more` laid over it.
pub fn chat_usage(prompt: u64, output: u64, more: Value) -> Value {
    overlaid(json!({"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}), more)
}

/// A reply in the fixture's API that has these fields. For Chat Completions, `message` is that of its one choice.
pub fn raw_reply(fixture: &Fixture, fields: Value) -> Reply {
    let (whole, events) = match fixture.api {
        Api::Messages => message(fields),
        Api::Responses => {
            let response = overlaid(json!({"id": "resp_1", "status": "completed", "output": []}), fields);
            (response.clone(), vec![json!({"type": "response.completed", "response": response})])
        }
        Api::Chat => completion(fields),
        Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
    };
    if !fixture.stream {
        return fixture.raw_reply(whole.to_string());
    }
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let done = if fixture.api == Api::Chat { "data: [DONE]\n\n" } else { "" };
    fixture.raw_reply(events.iter().map(frame).collect::<String>() + done)
}

/// Checks that a reply with this usage costs so many millionths of a dollar.
pub async fn assert_bills(fixture: &mut Fixture, model: &str, usage: Value, millionths: f64) {
    assert_reply_bills(fixture, model, json!({"usage": usage}), millionths).await;
}

/// Checks the dollars for a reply with these fields, in the ledger and in the metrics. Returns the request's row.
pub async fn assert_reply_bills(fixture: &mut Fixture, model: &str, fields: Value, millionths: f64) -> Value {
    let before = fixture.metric_or_zero("cost_dollars_total", &[]).await;
    fixture.script([raw_reply(fixture, fields.clone())]);
    fixture.client.model = model.into();
    let row = fixture.explain(&fixture.post(fixture.client_asking("Hello.").request().to_string()).await).await;
    let counted = fixture.metric_or_zero("cost_dollars_total", &[]).await - before;
    for dollars in [row["dollars"].as_f64().unwrap(), counted] {
        assert!((dollars * 1e6 - millionths).abs() < 0.01, "{model}: ${dollars} for {fields}");
    }
    row
}

fn message(fields: Value) -> (Value, Vec<Value>) {
    let start = json!({"id": "msg_1", "type": "message", "role": "assistant", "content": []});
    let whole = overlaid(overlaid(start.clone(), json!({"stop_reason": "end_turn"})), fields);
    let start = overlaid(start, json!({"model": whole["model"], "usage": {"input_tokens": 1, "output_tokens": 1}}));
    let mut events = vec![json!({"type": "message_start", "message": start})];
    for (index, block) in whole["content"].list().iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": whole["stop_reason"], "stop_details": whole["stop_details"]});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": whole["usage"]}));
    events.push(json!({"type": "message_stop"}));
    (whole, events)
}

fn completion(fields: Value) -> (Value, Vec<Value>) {
    let fields = overlaid(json!({"message": {"role": "assistant", "content": "Hi."}}), fields);
    let finish = if fields["message"]["tool_calls"].is_array() { "tool_calls" } else { "stop" };
    let finish = fields["finish_reason"].as_str().unwrap_or(finish);
    let said = |key: &str| json!([{"index": 0, key: fields["message"], "finish_reason": finish, "usage": fields["choice_usage"]}]);
    let chunk = |choices: Value, usage: &Value| json!({"id": "chatcmpl-1", "model": fields["model"], "choices": choices, "usage": usage});
    let usage = &fields["usage"];
    (chunk(said("message"), usage), vec![chunk(said("delta"), &Value::Null), chunk(json!([]), usage)])
}

fn overlaid(mut base: Value, more: Value) -> Value {
    for (key, value) in more.as_object().unwrap() {
        base[key] = value.clone();
    }
    base
}
