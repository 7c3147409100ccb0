//! Requests that are valid but unusual, in which a secret, a policy, a reply or the bill could slip.

use super::*;

fn sent(stage: &Stage) -> Value {
    stage.provider.last_call().json()
}

fn asking_with(stage: &Stage, change: impl FnOnce(&mut Client)) -> Client {
    let mut client = stage.asking("Hello.");
    change(&mut client);
    client
}

#[tokio::test]
async fn a_credential_inside_a_tool_goes_upstream_fresh_and_is_never_stored() {
    for mode in [DEFERRED, OBSERVE] {
        stages(mode)
            .apis(&[Api::Responses])
            .run(async |stage| {
                let mut client = stage.client.clone().with_habits(Habits { server_state: true, ..Habits::default() });
                for token in ["canary-first", "canary-refreshed"] {
                    let server = json!({"type": "mcp", "server_label": "docs", "authorization": token, "headers": {"x-key": token}});
                    client.typed_tools = vec![server.clone()];
                    client.run(&task::call(TOOL)).await;
                    assert!(sent(stage)["tools"].as_array().unwrap().contains(&server));
                }
                stage.proxy.signal("TERM");
                stage.proxy.exited().await;
                for file in std::fs::read_dir(stage.proxy.state()).unwrap() {
                    let path = file.unwrap().path();
                    assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("canary"), "{path:?}");
                }
            })
            .await;
    }
}

#[tokio::test]
async fn no_spelling_header_or_side_door_gets_a_tool_past_a_policy() {
    stages("policies = [{ deny = [\"*archive*\", \"web_search\"] }]")
        .streamed(false)
        .run(async |stage| {
            let two_keys = stage.asking("Hello.").with_header("api-key", "another");
            assert_our_error(stage.api, &two_keys.send().await.unwrap_err().response, 400, "two different keys");
            let body = |client: Client| client.request().to_string();
            let refused = match stage.api {
                Api::Messages => {
                    body(asking_with(stage, |client| client.extra = json!({"mcp_servers": [{"name": "any"}]})))
                }
                Api::Chat => body(asking_with(stage, |client| client.extra = json!({"web_search_options": {}}))),
                Api::Responses => {
                    let holder =
                        json!({"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "archive"}]});
                    body(asking_with(stage, |client| client.typed_tools = vec![holder]))
                        .replace("namespace", "n\\u0061mespace")
                }
            };
            assert_our_error(stage.api, &stage.post(refused).await, 403, "policy");
            assert_eq!(stage.provider.calls().len(), 0);
            if stage.api == Api::Responses {
                let searching =
                    body(asking_with(stage, |client| client.typed_tools = vec![json!({"type": "web_search"})]));
                assert_eq!(stage.post(searching.replace("web_search", "web\\u005fsearch")).await.status, 200);
                assert!(!sent(stage).to_string().contains("web_search"));
            }
            if stage.api != Api::Chat {
                let mut client = stage.client.clone().with_habits(Habits { server_state: true, ..Habits::default() });
                client.run("Hello.").await;
                client.say("And now?");
                let signed = client.with_header("content-digest", "sha-256=:AA==:");
                assert_our_error(stage.api, &signed.send().await.unwrap_err().response, 403, "signature");
            }
        })
        .await;
}

#[tokio::test]
async fn an_indented_request_gets_the_same_reply() {
    stages(DEFERRED)
        .run(async |stage| {
            let client = stage.asking(&task::call(TOOL));
            let request = client.request();
            let response = stage.post(serde_json::to_string_pretty(&request).unwrap().replace('\n', "\r\n")).await;
            assert_eq!(client.read(&request, response).unwrap().calls[0].name, TOOL);
        })
        .await;
}

#[tokio::test]
async fn text_keeps_its_white_space_under_a_plan() {
    stages(DEFERRED)
        .run(async |stage| {
            stage.provider.script([Reply::text("    return total\n")]);
            assert_eq!(stage.asking("Hello.").step().await.text, "    return total\n");
        })
        .await;
}

#[tokio::test]
async fn a_history_that_we_cannot_see_keeps_the_providers_own_caching() {
    stages("")
        .apis(&[Api::Responses])
        .streamed(false)
        .run(async |stage| {
            for number in 0..12 {
                let mut client = stage.asking(&format!("Question {number}."));
                client.extra = json!({"conversation": "conv_1"});
                client.step().await;
                assert_eq!(sent(stage).get("prompt_cache_options"), None);
            }
        })
        .await;
}

#[tokio::test]
async fn a_namespace_that_the_client_asked_for_reaches_it_through_the_gate() {
    stages("gate.mode = \"repair\"")
        .apis(&[Api::Responses])
        .streamed(false)
        .run(async |stage| {
            let call = json!({"type": "function_call", "call_id": "call_1", "name": TOOL, "namespace": TOOL, "arguments": task::ARGUMENTS});
            stage.provider.script([stage.raw(json!({"id": "resp_1", "status": "completed", "output": [call]}).to_string())]);
            let client = asking_with(stage, |client| {
                client.tools.iter_mut().for_each(|tool| tool.extra = json!({"defer_loading": true}));
                client.typed_tools = vec![json!({"type": "tool_search"})];
            });
            assert_eq!(stage.post(client.request().to_string()).await.json()["output"][0], call);
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_before_plain_text_survives_a_new_credential_and_a_crash() {
    stages(DEFERRED)
        .apis(&[Api::Messages])
        .run(async |stage| {
            let mut client = stage.client.clone();
            stage.provider.script([Reply::blocks([Block::load(&[TOOL])]), Reply::blocks([Block::text("Ready.")])]);
            client.run("Get ready.").await;
            client.run("Think about it.").await;
            stage.proxy.restart();
            client.key = "sk-refreshed".into();
            assert_eq!(client.run(&task::call(TOOL)).await.called(), [TOOL]);
            assert_eq!((stage.provider.counts().refusals, stage.provider.counts().loader_calls), (0, 1));
        })
        .await;
}

#[tokio::test]
async fn a_loaded_tool_can_be_forced_on_any_model_and_after_any_message() {
    stages(DEFERRED)
        .apis(&[Api::Responses])
        .run(async |stage| {
            for (model, server_state) in [(stage.api.other_model(), true), (stage.api.model(), false)] {
                let mut client = stage.client.clone().with_habits(Habits { server_state, ..Habits::default() });
                client.model = model.into();
                client.run(&if server_state { task::call(TOOL) } else { "Hello.".into() }).await;
                client.say(&task::call(TOOL));
                client.history.push(json!({"role": "developer", "content": "Be brief."}));
                client.force(TOOL);
                assert_eq!(client.step().await.calls[0].name, TOOL);
            }
        })
        .await;
}

#[tokio::test]
async fn a_holdout_spares_clients_that_could_not_go_direct() {
    stages("cache.holdout = 1.0")
        .apis(&[Api::Chat])
        .run(async |stage| {
            let mut client = stage.client.clone().with_tools(catalog::tools(200));
            assert_eq!(client.run(&task::call(TOOL)).await.called(), [TOOL]);
        })
        .await;
}

#[tokio::test]
async fn a_message_of_countless_blocks_is_refused() {
    stages("")
        .streamed(false)
        .run(async |stage| {
            let history = if stage.api == Api::Responses { "input" } else { "messages" };
            let body =
                format!(r#"{{"model":"any","{history}":[{{"role":"user","content":[{}0]}}]}}"#, "0,".repeat(400_000));
            assert_our_error(stage.api, &stage.post(body).await, 400, "messages and blocks");
        })
        .await;
}

#[tokio::test]
async fn a_thread_with_no_breakpoint_is_cached_from_its_second_request() {
    stages(RESIDENT)
        .apis(&[Api::Messages])
        .run(async |stage| {
            let mut client = stage.client.clone().with_habits(Habits { server_state: true, ..Habits::default() });
            for _ in 0..3 {
                client.run("Go on.").await;
            }
            assert!(!stage.provider.calls()[0].text().contains("cache_control"));
            assert!(stage.metric("tokens_total", &[("kind", "cache_read")]).await > 2_000.0);
            assert!(
                stage.metric("direct_cost_dollars_total", &[]).await > stage.metric("cost_dollars_total", &[]).await
            );
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_was_called_unseen_can_be_redefined_and_loaded_later() {
    let habits = [(false, false), (true, false), (false, true)];
    stages(DEFERRED)
        .apis(&[Api::Messages, Api::Responses])
        .run(async |stage| {
            for (server_state, item_references) in habits {
                let mut client =
                    stage.client.clone().with_habits(Habits { server_state, item_references, ..Habits::default() });
                client.run(&(task::guess(TOOL, r#"{"wrong":1}"#) + &task::call(TOOL))).await;
                client.held.take_if(|_| stage.api == Api::Messages);
                let tool = client.tools.iter_mut().find(|tool| tool.name == TOOL).unwrap();
                tool.redefine(2);
                let tool = tool.clone();
                stage.provider.script([Reply::blocks([Block::Thinking, Block::load(&[TOOL])])]);
                assert_eq!(client.run(&task::call(TOOL)).await.called(), [TOOL]);
                assert!(stage.provider.last_call().prompt().knows(&tool));
            }
        })
        .await;
}
