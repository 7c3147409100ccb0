//! What servers and gateways that speak Chat Completions do beyond OpenAI.

use super::*;
use crate::support::json::Json;

fn call(id: &str, name: &str, arguments: Value) -> Value {
    json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
}

fn load() -> Value {
    call("call_0123456789abcdef_load", "tools__load", json!({"names": [DEFERRED]}))
}

fn dispatch(id: &str) -> Value {
    call(id, "tools__call", json!({"name": DEFERRED, "arguments": arguments()}))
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

fn streamed_chat() -> Ways {
    every_way().only(|way| way.api == Api::Chat && way.stream)
}

async fn post(scene: &Scene) -> String {
    scene.client.post(Api::Chat.path(), &scene.client.request()).await.text()
}

#[tokio::test]
async fn each_turn_gets_its_own_fields_back_when_the_client_has_merged_them() {
    streamed_chat()
        .run(async |scene| {
            let id = "call_0123456789abcdef_real";
            let first = [json!({"reasoning_content": "Hm.", "details": [1], "note": "a "}), json!({"note": "a "}), json!({"details": [2], "note": "b"})];
            let second = [json!({"reasoning_content": "", "details": [3]})];
            scene.script([ending_in(&first, load()), ending_in(&second, dispatch(id))]);
            scene.client.say("Hello.");
            post(scene).await;
            let calls = [call(id, DEFERRED, arguments())];
            scene.client.history.extend([
                json!({"role": "assistant", "reasoning_content": "Hm.", "details": [1, 2, 3], "note": "a a b", "name": "ann", "tool_calls": calls}),
                json!({"role": "tool", "tool_call_id": id, "content": "Found."}),
            ]);
            post(scene).await;
            let sent = scene.provider.last_call().json();
            let turns = sent["messages"].list().iter().filter(|message| message["role"] == "assistant");
            let fields = turns.map(|turn| json!(["reasoning_content", "details", "note", "name"].map(|key| &turn[key])));
            assert_eq!(fields.collect::<Vec<_>>(), [json!(["Hm.", [1, 2], "a a b", null]), json!(["", [3], null, "ann"])]);
        })
        .await;
}

#[tokio::test]
async fn a_call_after_a_finish_is_unwrapped_too() {
    streamed_chat()
        .run(async |scene| {
            let finished = |id| (json!({"tool_calls": [dispatch(id)]}), Some("tool_calls"));
            scene.script([stream(["call_one", "call_two"].map(finished))]);
            scene.client.say("Hello.");
            let reply = post(scene).await;
            assert!(reply.matches(DEFERRED).count() == 2 && !reply.contains("tools__"), "{reply}");
        })
        .await;
}

#[tokio::test]
async fn a_server_that_refuses_to_stream_usage_is_not_asked_again() {
    streamed_chat()
        .run(async |scene| {
            (scene.client.stream, scene.client.habits.skips_usage) = (false, true);
            scene.uses(DEFERRED).await;
            scene.client.stream = true;
            scene.script([Reply::raw(400, "application/json", r#"{"error":{"message":"Unknown: stream_options"}}"#)]);
            scene.goes_on().await;
            assert_eq!(scene.provider.calls().iter().filter(|call| call.text().contains("stream_options")).count(), 1);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_gateways_marker_is_on_the_last_tool_when_the_client_sets_one() {
    streamed_chat()
        .config(NOTHING_DEFERRED)
        .run(async |scene| {
            scene.client.say("Hello.");
            for (count, marks) in [(1, false), (1, true), (2, true), (3, true), (3, false)] {
                let mut request = scene.client.clone().with_tools(catalog::tools(count)).request();
                if marks {
                    request["tools"][count - 1]["cache_control"] = json!({"type": "ephemeral"});
                }
                scene.client.post(Api::Chat.path(), &request).await;
                let call = scene.provider.last_call();
                assert_eq!(call.text().matches("cache_control").count(), usize::from(marks));
                assert_eq!(call.json()["tools"][count - 1].get("cache_control").is_some(), marks);
            }
        })
        .await;
}

#[tokio::test]
async fn the_only_text_keeps_its_white_space_after_a_hidden_turn() {
    every_way()
        .run(async |scene| {
            scene.script([thinks_then([Block::load(&[DEFERRED])]), Reply::text("    return total\n")]);
            assert_eq!(scene.client.run("Write it.").await.text(), "    return total\n");
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn our_tools_never_take_a_list_past_its_limit() {
    vendor(Api::Chat)
        .run(async |scene| {
            scene.client.tools = catalog::tools(128);
            scene.client.tools[1..].iter_mut().for_each(|tool| tool.extra = json!({"strict": true}));
            scene.client.run("Hello.").await;
        })
        .await;
}
