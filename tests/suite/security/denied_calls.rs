//! A denied call never reaches the client, wherever and however the upstream spells it.

use crate::harness::*;

const DENY: &str = "policies = [{ deny = [\"*archive*\"] }]\n";
const DENIED: &str = "crm__archive_contacts";

fn stream(events: &[Value]) -> Reply {
    Reply::raw(200, "text/event-stream", events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>())
}

fn chunk(index: u64, delta: &Value) -> Value {
    json!({"id": "c", "choices": [{"index": index, "delta": delta}]})
}

fn chat(deltas: &[Value]) -> Reply {
    let mut chunks: Vec<Value> = deltas.iter().map(|delta| chunk(0, delta)).collect();
    chunks.push(json!({"id": "c", "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}));
    stream(&chunks)
}

/// A Chat call whose name comes in these parts. `kind` is `function` or `custom`.
fn named_in_parts(kind: &str, parts: &[&str]) -> Reply {
    let mut calls: Vec<Value> = parts.iter().map(|part| json!({"index": 0, kind: {"name": part}})).collect();
    calls[0]["id"] = "call_1".into();
    calls.push(json!({"index": 0, kind: {"arguments": task::ARGUMENTS}}));
    chat(&calls.iter().map(|call| json!({"tool_calls": [call]})).collect::<Vec<_>>())
}

fn item(name: &str) -> Value {
    json!({"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name, "arguments": task::ARGUMENTS})
}

fn item_event(stage: &str, item: &Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": 0, "item": item})
}

fn response_event(stage: &str, output: &[Value]) -> Value {
    json!({"type": format!("response.{stage}"), "response": {"id": "resp_1", "output": output}})
}

fn responses(events: &[Value], output: &[Value]) -> Reply {
    stream(&[&[response_event("created", &[])], events, &[response_event("completed", output)]].concat())
}

fn tool_use(name: &str) -> Value {
    json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": valid_arguments()})
}

fn block_start(name: &str) -> Value {
    json!({"type": "content_block_start", "index": 0, "content_block": tool_use(name)})
}

fn messages(content: &[Value], events: &[Value]) -> Reply {
    let start = json!({"type": "message_start", "message": {"id": "msg_1", "content": content}});
    stream(&[&[start], events, &[json!({"type": "message_stop"})]].concat())
}

/// Unusual streams in which the gate can still find a call to this tool.
fn answerable(api: Api, name: &str) -> Vec<Reply> {
    match api {
        Api::Chat => [&[&name[..8], &name[8..]][..], &["", name], &[name, name]]
            .map(|parts| named_in_parts("function", parts))
            .into(),
        Api::Responses => {
            vec![responses(&[], &[item(name)]), responses(&[item_event("added", &item(name))], &[item(name)])]
        }
        Api::Messages => vec![messages(&[tool_use(name)], &[])],
        Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
    }
}

/// Streams that contradict themselves, or have a denied call where the API has none.
fn malformed(api: Api) -> Vec<Reply> {
    let (denied, allowed) = (item(DENIED), item(TOOL));
    let call = json!({"index": 0, "id": "call_1", "function": {"name": DENIED, "arguments": "{}"}});
    let named = json!({"type": "response.function_call_arguments.done", "output_index": 0, "name": DENIED});
    let stop = json!({"type": "content_block_stop", "index": 0});
    match api {
        Api::Chat => vec![
            named_in_parts("function", &[TOOL, "_archive"]),
            named_in_parts("custom", &["crm__arc", "hive_contacts"]),
            chat(&[
                json!({"function_call": {"name": "crm__arc"}}),
                json!({"function_call": {"name": "hive_contacts"}}),
            ]),
            stream(&[chunk(1, &json!({"tool_calls": [call]}))]),
            stream(&[json!({"choices": [{"delta": {}, "message": {"tool_calls": [call]}, "finish_reason": "stop"}]})]),
        ],
        Api::Responses => vec![
            responses(&[item_event("added", &allowed), item_event("done", &denied)], &[item(DENIED)]),
            responses(&[item_event("added", &denied), item_event("done", &allowed)], &[item(TOOL)]),
            responses(&[item_event("added", &allowed), item_event("done", &allowed)], &[item(DENIED)]),
            responses(&[item_event("added", &allowed), named, item_event("done", &allowed)], &[item(TOOL)]),
            responses(&[item_event("added", &json!({"type": "reasoning"})), item_event("done", &denied)], &[]),
            responses(&[response_event("in_progress", &[item(DENIED)])], &[]),
            responses(&[response_event("failed", &[denied])], &[]),
        ],
        Api::Messages => vec![
            messages(&[], &[block_start(TOOL), block_start(DENIED), stop]),
            messages(&[], &[json!({"type": "content_block_start", "content_block": tool_use(DENIED)})]),
            messages(&[], &[json!({"type": "message_delta", "delta": {"content": [tool_use(DENIED)]}})]),
        ],
        Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
    }
}

/// What the client gets when the upstream's first reply is this one.
async fn relayed(fixture: &Fixture, reply: Reply) -> String {
    fixture.provider.take_calls();
    fixture.script([reply]);
    fixture.post(fixture.client_asking("Hello.").request().to_string()).await.text()
}

fn under_policy(mode: &str) -> Matrix {
    proxy_with(&format!("{mode}{DENY}"))
}

#[tokio::test]
async fn an_oddly_streamed_call_is_refused_if_denied_and_delivered_if_allowed() {
    for mode in [ALL_RESIDENT, ALL_DEFERRED, OBSERVE] {
        under_policy(mode)
            .streamed(true)
            .run(async |fixture| {
                // The provider did not issue these calls, and may refuse a history that has them.
                fixture.expects_refusals = true;
                for (case, reply) in answerable(fixture.api, DENIED).into_iter().enumerate() {
                    let got = relayed(fixture, reply).await;
                    assert!(!got.contains("call_1") && !got.contains("toolu_1"), "case {case}: {got}");
                    assert!(fixture.provider.last_call().text().contains("No tool named"), "case {case}: {got}");
                }
                for (case, reply) in answerable(fixture.api, TOOL).into_iter().enumerate() {
                    let got = relayed(fixture, reply).await;
                    assert!(got.contains(&format!("\"name\":\"{TOOL}\"")), "case {case}: {got}");
                    assert!(!got.contains("policy") && fixture.provider.calls().len() == 1, "case {case}: {got}");
                }
            })
            .await;
    }
}

#[tokio::test]
async fn a_denied_call_in_a_malformed_stream_never_reaches_the_client() {
    for mode in [ALL_RESIDENT, ALL_DEFERRED, OBSERVE] {
        under_policy(mode)
            .streamed(true)
            .run(async |fixture| {
                fixture.expects_refusals = true;
                // A response repeats the client's tools, so the denied one is not among them.
                fixture.client.tools.retain(|tool| !tool.name.contains("archive"));
                for (case, reply) in malformed(fixture.api).into_iter().enumerate() {
                    let got = relayed(fixture, reply).await;
                    assert!(!got.contains("hive"), "case {case}: {got}");
                }
            })
            .await;
    }
}

#[tokio::test]
async fn a_denied_call_anywhere_in_a_whole_reply_fails_the_request() {
    under_policy(OBSERVE)
        .streamed(false)
        .run(async |fixture| {
            let function = json!({"name": DENIED, "arguments": "{}"});
            let name_twice =
                |body: Value| body.to_string().replace("\"name\":", &format!("\"name\":\"{DENIED}\",\"name\":"));
            let bodies = match fixture.api {
                Api::Chat => [
                    json!({"choices": [{"message": {"function_call": function}}]}),
                    json!({"choices": [{"message": {}}, {"message": {"tool_calls": [{"function": function}]}}]}),
                    json!({"choices": [{"message": {"tool_calls": [{"id": "call_1", "custom": {"name": DENIED}}]}}]}),
                ]
                .map(|body| body.to_string())
                .into(),
                Api::Responses => vec![name_twice(json!({"output": [item(TOOL)]}))],
                Api::Messages => vec![name_twice(json!({"content": [tool_use(TOOL)]}))],
                Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
            };
            for body in bodies {
                fixture.script([fixture.raw_reply(body)]);
                let response = fixture.post(fixture.client_asking("Hello.").request().to_string()).await;
                assert_our_error(fixture.api, &response, 502, "policy");
            }
        })
        .await;
}
