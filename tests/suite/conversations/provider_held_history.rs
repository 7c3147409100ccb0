//! Conversations of which the provider holds a part: threads, stored responses and retry tokens.

use crate::harness::*;

fn stateful() -> Matrix {
    agent_on_vendors().only(|variant| variant.api != Api::Chat)
}

#[tokio::test]
async fn deferral_works_when_the_server_holds_the_history() {
    stateful()
        .run(async |fixture| {
            fixture.client.habits.server_state = true;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.proxy.restart();
            assert_eq!(
                fixture.client.run(&(task::call(RESIDENT_TOOL) + &task::ahead(OTHER_DEFERRED_TOOL))).await.called(),
                [RESIDENT_TOOL]
            );
            fixture.assert_goes_on().await;
            fixture.script([thinks_then([Block::load(&["crm__list_deals"])]), Reply::text("Ready.")]);
            fixture.client.run("Get ready.").await;
            fixture.assert_can_call("crm__list_deals").await;
            assert_eq!(fixture.load_count(), 3);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_history_that_the_server_has_forgotten_can_be_sent_in_full() {
    stateful()
        .run(async |fixture| {
            fixture.client.habits.server_state = true;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            let before = fixture.prompt();
            fixture.provider.forget();
            fixture.client.say(&task::call(DEFERRED_TOOL));
            let failure = fixture.client.send().await.expect_err("the server holds nothing");
            assert_eq!(failure.response.body, fixture.provider.last_call().reply_body);

            fixture.client.held = None;
            assert_eq!(fixture.client.finish().await.called(), [DEFERRED_TOOL]);
            assert_eq!(fixture.prompt().divergence_from(&before), None);
            fixture.expects_refusals = fixture.provider.counts().refusals == 1;
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_before_plain_text_is_found_again_when_the_history_is_sent_in_full() {
    stateful()
        .run(async |fixture| {
            fixture.client.habits.server_state = true;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture
                .script([Reply::blocks([Block::load(&[OTHER_DEFERRED_TOOL])]), Reply::blocks([Block::text("Ready.")])]);
            fixture.client.run("Get ready.").await;
            fixture.client.held = None;
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_thread_keeps_the_spelling_that_it_began_with() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let mut earlier = fixture.client.clone();
            earlier.habits.shuffles_tools = true;
            earlier.run("Hello.").await;
            fixture.provider.take_calls();
            fixture.client.habits.server_state = true;
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.client.key.push('+');
            fixture.assert_goes_on().await;
            fixture.client.held = None;
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_reply_whose_hidden_call_failed_can_be_continued() {
    stateful()
        .only(|variant| variant.stream)
        .run(async |fixture| {
            fixture.client.habits.server_state = true;
            fixture
                .script([thinks_then([Block::text("Let me look."), Block::load(&[DEFERRED_TOOL])]), lasting_error()]);
            fixture.client.say("Look it up.");
            fixture.client.send().await.unwrap_err();
            let id = fixture.provider.calls()[0].reply["id"].text().to_owned();
            fixture.client.held = Some((id, fixture.client.history.len()));
            fixture.assert_can_call(DEFERRED_TOOL).await;
        })
        .await;
}

#[tokio::test]
async fn a_failed_response_keeps_the_items_that_the_client_has_had() {
    agent_on(Api::Responses)
        .only(|variant| variant.stream)
        .run(async |fixture| {
            let said = json!({"type": "message", "id": "msg_1", "role": "assistant", "content": []});
            let load = json!({"type": "function_call", "call_id": "call_1", "name": "tools__load", "arguments": "{}"});
            let done = |index, item| json!({"type": "response.output_item.done", "output_index": index, "item": item});
            let failed =
                |output| json!({"type": "response.failed", "response": {"status": "failed", "output": output}});
            let events = |events: &[Value]| events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>();
            let upstream = events(&[done(0, &said), done(1, &load), failed(json!([said, load]))]);
            fixture.script([Reply::raw(200, "text/event-stream", upstream)]);
            fixture.client.say("Hello.");
            let reply = fixture.client.post(Api::Responses.path(), &fixture.client.request()).await;
            assert_eq!(reply.text(), events(&[done(0, &said), failed(json!([said]))]));
        })
        .await;
}

#[tokio::test]
async fn a_continued_thread_may_use_every_marker_that_its_first_request_left_free() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.habits.server_state = true;
            fixture.client.system = "Be careful and thorough. ".repeat(300);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            let part =
                json!({"type": "text", "text": task::call(OTHER_DEFERRED_TOOL), "cache_control": {"type": "ephemeral", "ttl": "1h"}});
            fixture.client.history.push(json!({"role": "user", "content": [part, part, part, part]}));
            assert_eq!(fixture.client.finish().await.called(), [OTHER_DEFERRED_TOOL]);
        })
        .await;
}

#[tokio::test]
async fn tools_may_change_while_the_server_holds_the_history() {
    stateful()
        .run(async |fixture| {
            fixture.client.habits.server_state = true;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(catalog::tool(20));
            fixture.tool(DEFERRED_TOOL).redefine(2);
            fixture.withdraw(RESIDENT_TOOL);
            // A thread's tools are fixed, so the tool runners begin a new one.
            fixture.client.held.take_if(|_| fixture.api == Api::Messages);
            fixture.assert_can_call("wiki__list_pages").await;
            assert_eq!(fixture.client.run(&task::guess(RESIDENT_TOOL, task::ARGUMENTS)).await.called(), [""; 0]);
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_message_id_stays_usable_for_diagnostics() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.extra["diagnostics"] = json!({"previous_message_id": null});
            fixture.client.say(&(task::call(DEFERRED_TOOL) + &task::call(OTHER_DEFERRED_TOOL)));
            let mut last_upstream_id = Value::Null;
            for _ in 0..3 {
                let answer = fixture.client.step().await;
                assert_eq!(answer.body["diagnostics"], Value::Null);
                let calls = fixture.provider.take_calls();
                assert_eq!(calls[0].json()["diagnostics"]["previous_message_id"], last_upstream_id);
                last_upstream_id = calls.last().unwrap().reply["id"].clone();
                fixture.client.extra["diagnostics"]["previous_message_id"] = answer.body["id"].clone();
            }
        })
        .await;
}

#[tokio::test]
async fn a_resumption_token_still_matches() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            for hidden in [None, Some(DEFERRED_TOOL)] {
                fixture.script(hidden.map(|name| thinks_then([Block::load(&[name])])));
                fixture.script([Reply::text("I was saying").stop(Stop::Timeout)]);
                fixture.client.extra["resumption"] = json!({"type": "enabled"});
                fixture.client.say(&task::call(OTHER_DEFERRED_TOOL));
                let token = fixture.client.step().await.body["stop_details"]["resumption"]["token"].clone();
                fixture.client.extra["resumption"]["token"] = token.clone();
                fixture.provider.take_calls();
                assert_eq!(fixture.client.step().await.calls[0].name, OTHER_DEFERRED_TOOL);
                assert_eq!(fixture.provider.calls()[0].json()["resumption"]["token"].text(), token);
                fixture.client.extra = json!({});
                fixture.client.finish().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_fallback_token_still_matches() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            for hidden in [None, Some(DEFERRED_TOOL)] {
                fixture.client = fresh.clone();
                fixture.script(hidden.map(|name| thinks_then([Block::load(&[name])])));
                fixture.script([Reply::blocks([]).stop(Stop::Refusal)]);
                fixture.client.say(&task::call(OTHER_DEFERRED_TOOL));
                let token = fixture.client.send().await.unwrap().body["stop_details"]["fallback_credit_token"].clone();
                fixture.client.extra = json!({"model": "claude-opus-5-5", "fallback_credit_token": token});
                fixture.provider.take_calls();
                assert_eq!(fixture.client.step().await.calls[0].name, OTHER_DEFERRED_TOOL);
                assert_eq!(fixture.provider.calls()[0].json()["fallback_credit_token"].text(), token);
                fixture.client.extra = json!({"model": "claude-opus-5-5"});
                fixture.client.finish().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_client_may_send_items_back_as_references() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            fixture.client.habits.item_references = true;
            fixture.script([thinks_then([Block::load(&[DEFERRED_TOOL])])]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(
                fixture.client.run(&(task::call(RESIDENT_TOOL) + &task::ahead(OTHER_DEFERRED_TOOL))).await.called(),
                [RESIDENT_TOOL]
            );
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 2);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_compacted_history_shows_nothing_hidden_and_goes_on() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(catalog::tool(20));
            fixture.assert_can_call("wiki__list_pages").await;
            let spoken: Vec<_> = fixture.client.history.iter().filter(|item| item["role"] == "user").cloned().collect();
            let request = fixture.client.clone().streamed(false).request();
            let compacted = fixture.client.post("/v1/responses/compact", &request).await.json();
            assert_eq!(compacted["output"].list().split_last().unwrap().1, spoken);
            fixture.client.history = compacted["output"].list().to_vec();
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_stored_response_and_its_input_show_nothing_hidden() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            fixture.client.habits.server_state = true;
            fixture.client.system = "Be careful and thorough. ".repeat(300);
            let mut answers = fixture.client.run(&task::call(DEFERRED_TOOL)).await.answers;
            fixture.client.tools.push(catalog::tool(20));
            answers.extend(fixture.client.run(&task::call("wiki__list_pages")).await.answers);
            let credential = format!("Bearer {}", fixture.client.key);
            let fetch = async |path: String| {
                let url = format!("{}/v1/responses/{path}", fixture.proxy.url());
                let response = fixture.client.http.send("GET", &url, &[("authorization", &credential)], "").await;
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
