//! Conversations of which the provider holds a part: threads, stored responses and retry tokens.

use super::*;
use crate::support::{Stop, json::Json};

fn stateful() -> Ways {
    vendors().only(|way| way.api != Api::Chat)
}

#[tokio::test]
async fn deferral_works_when_the_server_holds_the_history() {
    stateful()
        .run(async |scene| {
            scene.client.habits.server_state = true;
            scene.uses(DEFERRED).await;
            scene.proxy.restart();
            assert_eq!(scene.client.run(&(task::call(RESIDENT) + &task::ahead(OTHER))).await.called(), [RESIDENT]);
            scene.goes_on().await;
            scene.script([thinks_then([Block::load(&["crm__list_deals"])]), Reply::text("Ready.")]);
            scene.client.run("Get ready.").await;
            scene.uses("crm__list_deals").await;
            assert_eq!(scene.loads(), 3);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_history_that_the_server_has_forgotten_can_be_sent_in_full() {
    stateful()
        .run(async |scene| {
            scene.client.habits.server_state = true;
            scene.uses(DEFERRED).await;
            scene.uses(OTHER).await;
            let before = scene.prompt();
            scene.provider.forget();
            scene.client.say(&task::call(DEFERRED));
            let failure = scene.client.send().await.expect_err("the server holds nothing");
            assert_eq!(failure.response.body, scene.provider.last_call().reply_body);

            scene.client.held = None;
            assert_eq!(scene.client.finish().await.called(), [DEFERRED]);
            assert_eq!(scene.prompt().divergence_from(&before), None);
            scene.expects_refusals = scene.provider.counts().refusals == 1;
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_before_plain_text_is_found_again_when_the_history_is_sent_in_full() {
    stateful()
        .run(async |scene| {
            scene.client.habits.server_state = true;
            scene.uses(DEFERRED).await;
            scene.script([Reply::blocks([Block::load(&[OTHER])]), Reply::blocks([Block::text("Ready.")])]);
            scene.client.run("Get ready.").await;
            scene.client.held = None;
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_thread_keeps_the_spelling_that_it_began_with() {
    vendor(Api::Messages)
        .run(async |scene| {
            let mut earlier = scene.client.clone();
            earlier.habits.shuffles_tools = true;
            earlier.run("Hello.").await;
            scene.provider.take_calls();
            scene.client.habits.server_state = true;
            scene.uses(RESIDENT).await;
            scene.client.key.push('+');
            scene.goes_on().await;
            scene.client.held = None;
            scene.uses(RESIDENT).await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_reply_whose_hidden_call_failed_can_be_continued() {
    stateful()
        .only(|way| way.stream)
        .run(async |scene| {
            scene.client.habits.server_state = true;
            scene.script([thinks_then([Block::text("Let me look."), Block::load(&[DEFERRED])]), Reply::error(500)]);
            scene.client.say("Look it up.");
            scene.client.send().await.unwrap_err();
            let id = scene.provider.calls()[0].reply["id"].text().to_owned();
            scene.client.held = Some((id, scene.client.history.len()));
            scene.uses(DEFERRED).await;
        })
        .await;
}

#[tokio::test]
async fn a_failed_response_keeps_the_items_that_the_client_has_had() {
    vendor(Api::Responses)
        .only(|way| way.stream)
        .run(async |scene| {
            let said = json!({"type": "message", "id": "msg_1", "role": "assistant", "content": []});
            let load = json!({"type": "function_call", "call_id": "call_1", "name": "tools__load", "arguments": "{}"});
            let done = |index, item| json!({"type": "response.output_item.done", "output_index": index, "item": item});
            let failed =
                |output| json!({"type": "response.failed", "response": {"status": "failed", "output": output}});
            let events = |events: &[Value]| events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>();
            let upstream = events(&[done(0, &said), done(1, &load), failed(json!([said, load]))]);
            scene.script([Reply::raw(200, "text/event-stream", upstream)]);
            scene.client.say("Hello.");
            let reply = scene.client.post(Api::Responses.path(), &scene.client.request()).await;
            assert_eq!(reply.text(), events(&[done(0, &said), failed(json!([said]))]));
        })
        .await;
}

#[tokio::test]
async fn a_continued_thread_may_use_every_marker_that_its_first_request_left_free() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.client.habits.server_state = true;
            scene.client.system = "Be careful and thorough. ".repeat(300);
            scene.uses(DEFERRED).await;
            let part =
                json!({"type": "text", "text": task::call(OTHER), "cache_control": {"type": "ephemeral", "ttl": "1h"}});
            scene.client.history.push(json!({"role": "user", "content": [part, part, part, part]}));
            assert_eq!(scene.client.finish().await.called(), [OTHER]);
        })
        .await;
}

#[tokio::test]
async fn tools_may_change_while_the_server_holds_the_history() {
    stateful()
        .run(async |scene| {
            scene.client.habits.server_state = true;
            scene.uses(DEFERRED).await;
            scene.client.tools.push(catalog::tool(20));
            scene.tool(DEFERRED).redefine(2);
            scene.withdraw(RESIDENT);
            // A thread's tools are fixed, so the tool runners begin a new one.
            scene.client.held.take_if(|_| scene.way.api == Api::Messages);
            scene.uses("wiki__list_pages").await;
            assert_eq!(scene.client.run(&task::guess(RESIDENT, task::ARGUMENTS)).await.called(), [""; 0]);
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_message_id_stays_usable_for_diagnostics() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.client.extra["diagnostics"] = json!({"previous_message_id": null});
            scene.client.say(&(task::call(DEFERRED) + &task::call(OTHER)));
            let mut last_upstream_id = Value::Null;
            for _ in 0..3 {
                let answer = scene.client.step().await;
                assert_eq!(answer.body["diagnostics"], Value::Null);
                let calls = scene.provider.take_calls();
                assert_eq!(calls[0].json()["diagnostics"]["previous_message_id"], last_upstream_id);
                last_upstream_id = calls.last().unwrap().reply["id"].clone();
                scene.client.extra["diagnostics"]["previous_message_id"] = answer.body["id"].clone();
            }
        })
        .await;
}

#[tokio::test]
async fn a_resumption_token_still_matches() {
    vendor(Api::Messages)
        .run(async |scene| {
            for hidden in [None, Some(DEFERRED)] {
                scene.script(hidden.map(|name| thinks_then([Block::load(&[name])])));
                scene.script([Reply::text("I was saying").stop(Stop::Timeout)]);
                scene.client.extra["resumption"] = json!({"type": "enabled"});
                scene.client.say(&task::call(OTHER));
                let token = scene.client.step().await.body["stop_details"]["resumption"]["token"].clone();
                scene.client.extra["resumption"]["token"] = token.clone();
                scene.provider.take_calls();
                assert_eq!(scene.client.step().await.calls[0].name, OTHER);
                assert_eq!(scene.provider.calls()[0].json()["resumption"]["token"].text(), token);
                scene.client.extra = json!({});
                scene.client.finish().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_fallback_token_still_matches() {
    vendor(Api::Messages)
        .run(async |scene| {
            let fresh = scene.client.clone();
            for hidden in [None, Some(DEFERRED)] {
                scene.client = fresh.clone();
                scene.script(hidden.map(|name| thinks_then([Block::load(&[name])])));
                scene.script([Reply::blocks([]).stop(Stop::Refusal)]);
                scene.client.say(&task::call(OTHER));
                let token = scene.client.send().await.unwrap().body["stop_details"]["fallback_credit_token"].clone();
                scene.client.extra = json!({"model": "claude-opus-5-5", "fallback_credit_token": token});
                scene.provider.take_calls();
                assert_eq!(scene.client.step().await.calls[0].name, OTHER);
                assert_eq!(scene.provider.calls()[0].json()["fallback_credit_token"].text(), token);
                scene.client.extra = json!({"model": "claude-opus-5-5"});
                scene.client.finish().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_client_may_send_items_back_as_references() {
    vendor(Api::Responses)
        .run(async |scene| {
            scene.client.habits.item_references = true;
            scene.script([thinks_then([Block::load(&[DEFERRED])])]);
            scene.uses(DEFERRED).await;
            assert_eq!(scene.client.run(&(task::call(RESIDENT) + &task::ahead(OTHER))).await.called(), [RESIDENT]);
            scene.goes_on().await;
            assert_eq!(scene.loads(), 2);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_compacted_history_shows_nothing_hidden_and_goes_on() {
    vendor(Api::Responses)
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.client.tools.push(catalog::tool(20));
            scene.uses("wiki__list_pages").await;
            let spoken: Vec<_> = scene.client.history.iter().filter(|item| item["role"] == "user").cloned().collect();
            let request = scene.client.clone().streamed(false).request();
            let compacted = scene.client.post("/v1/responses/compact", &request).await.json();
            assert_eq!(compacted["output"].list().split_last().unwrap().1, spoken);
            scene.client.history = compacted["output"].list().to_vec();
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_stored_response_and_its_input_show_nothing_hidden() {
    vendor(Api::Responses)
        .run(async |scene| {
            scene.client.habits.server_state = true;
            scene.client.system = "Be careful and thorough. ".repeat(300);
            let mut answers = scene.client.run(&task::call(DEFERRED)).await.answers;
            scene.client.tools.push(catalog::tool(20));
            answers.extend(scene.client.run(&task::call("wiki__list_pages")).await.answers);
            let credential = format!("Bearer {}", scene.client.key);
            let fetch = async |path: String| {
                let url = format!("{}/v1/responses/{path}", scene.proxy.url());
                let response = scene.client.http.send("GET", &url, &[("authorization", &credential)], "").await;
                assert_eq!(response.status, 200);
                response.json()
            };
            for answer in answers {
                let id = answer.body["id"].text();
                let stored = fetch(id.into()).await;
                for field in ["id", "output", "tools", "instructions", "previous_response_id"] {
                    assert!(stored[field] == answer.body[field], "the stored {field} is {}", stored[field]);
                }
                let input = fetch(format!("{id}/input_items")).await.to_string();
                assert!(input.contains("CALL crm__get_deals"), "{input}");
                let traces =
                    ["tools__", "additional_tools", "namespace", "developer", "wiki__:", "prompt_cache_breakpoint"];
                assert!(!traces.iter().any(|trace| input.contains(trace)), "{input}");
            }
        })
        .await;
}
