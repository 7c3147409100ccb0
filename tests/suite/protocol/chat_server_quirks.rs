//! What servers and gateways that speak Chat Completions do beyond OpenAI.

use crate::harness::*;

fn call(id: &str, name: &str, arguments: Value) -> Value {
    json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
}

fn load() -> Value {
    call("call_0123456789abcdef_load", "tools__load", json!({"names": [DEFERRED_TOOL]}))
}

fn dispatch(id: &str) -> Value {
    call(id, "tools__call", json!({"name": DEFERRED_TOOL, "arguments": valid_arguments()}))
}

/// A stream of these deltas, each with its finish.
fn stream(deltas: impl IntoIterator<Item = (Value, Option<&'static str>)>) -> Reply {
    let chunk = |(delta, finish)| {
        format!("data: {}\n\n", json!({"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))
    };
    Reply::raw(200, "text/event-stream", deltas.into_iter().map(chunk).collect::<String>() + "data: [DONE]\n\n")
}

fn ending_in(fields: &[Value], call: Value) -> Reply {
    let fields = fields.iter().map(|delta| (delta.clone(), None));
    stream(fields.chain([(json!({"tool_calls": [call]}), Some("tool_calls"))]))
}

fn streamed_chat() -> Matrix {
    agent_on_every_upstream().only(|variant| variant.api == Api::Chat && variant.stream)
}

async fn post(fixture: &Fixture) -> String {
    fixture.client.post(Api::Chat.path(), &fixture.client.request()).await.text()
}

#[tokio::test]
async fn each_turn_gets_its_own_fields_back_when_the_client_has_merged_them() {
    streamed_chat()
        .run(async |fixture| {
            let id = "call_0123456789abcdef_real";
            let first = [json!({"reasoning_content": "Hm.", "details": [1], "note": "a "}), json!({"note": "a "}), json!({"details": [2], "note": "b"})];
            let second = [json!({"reasoning_content": "", "details": [3]})];
            fixture.script([ending_in(&first, load()), ending_in(&second, dispatch(id))]);
            fixture.client.say("Hello.");
            post(fixture).await;
            let calls = [call(id, DEFERRED_TOOL, valid_arguments())];
            fixture.client.history.extend([
                json!({"role": "assistant", "reasoning_content": "Hm.", "details": [1, 2, 3], "note": "a a b", "name": "ann", "tool_calls": calls}),
                json!({"role": "tool", "tool_call_id": id, "content": "Found."}),
            ]);
            post(fixture).await;
            let sent = fixture.provider.last_call().json();
            let turns = sent["messages"].list().iter().filter(|message| message["role"] == "assistant");
            let fields = turns.map(|turn| json!(["reasoning_content", "details", "note", "name"].map(|key| &turn[key])));
            assert_eq!(fields.collect::<Vec<_>>(), [json!(["Hm.", [1, 2], "a a b", null]), json!(["", [3], null, "ann"])]);
        })
        .await;
}

#[tokio::test]
async fn a_call_after_a_finish_is_unwrapped_too() {
    streamed_chat()
        .run(async |fixture| {
            let finished = |id| (json!({"tool_calls": [dispatch(id)]}), Some("tool_calls"));
            fixture.script([stream(["call_one", "call_two"].map(finished))]);
            fixture.client.say("Hello.");
            let reply = post(fixture).await;
            assert!(reply.matches(DEFERRED_TOOL).count() == 2 && !reply.contains("tools__"), "{reply}");
        })
        .await;
}

#[tokio::test]
async fn a_server_that_refuses_to_stream_usage_is_not_asked_again() {
    streamed_chat()
        .run(async |fixture| {
            (fixture.client.stream, fixture.client.habits.skips_usage) = (false, true);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.stream = true;
            fixture.script([Reply::raw(400, "application/json", r#"{"error":{"message":"Unknown: stream_options"}}"#)]);
            fixture.assert_goes_on().await;
            assert_eq!(
                fixture.provider.calls().iter().filter(|call| call.text().contains("stream_options")).count(),
                1
            );
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_gateways_marker_is_on_the_last_tool_when_the_client_sets_one() {
    streamed_chat()
        .config(ALL_RESIDENT)
        .run(async |fixture| {
            fixture.client.say("Hello.");
            for (count, marks) in [(1, false), (1, true), (2, true), (3, true), (3, false)] {
                let mut request = fixture.client.clone().with_tools(catalog::tools(count)).request();
                if marks {
                    request["tools"][count - 1]["cache_control"] = json!({"type": "ephemeral"});
                }
                fixture.client.post(Api::Chat.path(), &request).await;
                let call = fixture.provider.last_call();
                assert_eq!(call.text().matches("cache_control").count(), usize::from(marks));
                assert_eq!(call.json()["tools"][count - 1].get("cache_control").is_some(), marks);
            }
        })
        .await;
}

#[tokio::test]
async fn the_only_text_keeps_its_white_space_after_a_hidden_turn() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.script([thinks_then([Block::load(&[DEFERRED_TOOL])]), Reply::text("    return total\n")]);
            assert_eq!(fixture.client.run("Write it.").await.text(), "    return total\n");
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn our_tools_never_take_a_list_past_its_limit() {
    agent_on(Api::Chat)
        .run(async |fixture| {
            fixture.client.tools = catalog::tools(128);
            fixture.client.tools[1..].iter_mut().for_each(|tool| tool.extra = json!({"strict": true}));
            fixture.client.run("Hello.").await;
        })
        .await;
}
