//! We rewrite only what we understand, and keep each API's rules for the features that we know.

use crate::harness::*;

#[tokio::test]
async fn a_new_conversation_with_an_unknown_feature_gets_no_loader() {
    agent_on_vendors()
        .run(async |fixture| {
            assert!(has_loader(&sent(fixture, |_| {}).await));
            assert!(has_loader(&sent(fixture, |body| body["mood"] = Value::Null).await));
            let changes: [fn(&mut Value); 4] = [add_field, add_tool, add_block, add_item];
            for (number, change) in changes.into_iter().enumerate() {
                assert!(!has_loader(&sent(fixture, change).await), "change {number}");
            }
        })
        .await;
}

#[tokio::test]
async fn its_tools_are_still_ordered() {
    agent_on_vendors()
        .run(async |fixture| {
            let first = sent(fixture, add_field).await;
            fixture.client.tools.reverse();
            assert_eq!(sent(fixture, add_field).await["tools"], first["tools"]);
        })
        .await;
}

#[tokio::test]
async fn a_harmless_feature_does_not_stop_deferral_or_hide_another() {
    agent_on_vendors()
        .config(&format!("{SERVER_TOOLS_DEFERRED}harmless = [\"field:mo*\"]\n"))
        .run(async |fixture| {
            assert!(has_loader(&sent(fixture, add_field).await));
            let add_both = |body: &mut Value| {
                add_field(body);
                add_block(body);
            };
            assert!(!has_loader(&sent(fixture, add_both).await));
        })
        .await;
}

#[tokio::test]
async fn an_unknown_field_does_not_stop_deferral_on_a_compatible_upstream() {
    agent_on_every_upstream()
        .only(|variant| variant.compatible)
        .run(async |fixture| assert!(has_loader(&sent(fixture, add_field).await)))
        .await;
}

#[tokio::test]
async fn a_conversation_keeps_deferring_even_under_a_new_plan() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.expects_refusals = true;
            // No notice can add a tool of this kind, so the conversation needs a new plan.
            fixture.client.typed_tools.push(match fixture.api {
                Api::Messages => json!({"type": "web_search_20250305", "name": "web_search"}),
                Api::Responses => json!({"type": "web_search"}),
                Api::Chat => json!({"type": "custom", "custom": {"name": "draw"}}),
                Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
            });
            fixture.client.say("Hello.");
            let mut body = fixture.client.request();
            add_field(&mut body);
            let sent = send(fixture, &body).await;
            assert!(has_loader(&sent));
            assert!(["web_search", "draw"].iter().any(|name| sent["tools"].to_string().contains(name)));
        })
        .await;
}

#[tokio::test]
async fn streamed_structured_output_gets_no_loader() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let api = fixture.api;
            assert_eq!(has_loader(&sent(fixture, |body| ask_for_json(api, body)).await), !fixture.stream);
        })
        .await;
}

#[tokio::test]
async fn more_tools_than_the_api_takes_always_get_a_loader() {
    agent_on(Api::Chat)
        .run(async |fixture| {
            fixture.client.tools = catalog::tools(140);
            assert!(has_loader(&sent(fixture, add_field).await));
            assert!(has_loader(&sent(fixture, |body| ask_for_json(Api::Chat, body)).await));
        })
        .await;
}

#[tokio::test]
async fn an_unknown_block_is_never_marked() {
    // OpenAI's APIs cache the end of a prompt unasked. There it is the system prompt that we would mark.
    proxy_with("")
        .run(async |fixture| {
            let api = fixture.api;
            let block = json!({"type": "hologram", "text": prose(2_000)});
            let add_blocks = |body: &mut Value| {
                history(body).push(json!({"role": "user", "content": [block]}));
                match api {
                    Api::Messages => body["system"] = json!([block]),
                    _ => history(body)[0]["content"] = json!([block]),
                }
            };
            let mut sent = sent(fixture, add_blocks).await;
            assert_eq!(history(&mut sent).last().unwrap()["content"], json!([block]));
            let system =
                if api == Api::Messages { sent["system"].take() } else { history(&mut sent)[0]["content"].take() };
            assert_eq!(system, json!([block]));
        })
        .await;
}

#[tokio::test]
async fn only_what_the_model_reads_of_a_call_is_marked() {
    proxy_with("")
        .apis(&[Api::Messages])
        .run(async |fixture| {
            for (caller, is_marked) in [("direct", true), ("code_execution_20260120", false)] {
                let add_call = |body: &mut Value| {
                    let tool = json!({"name": "zz", "description": prose(2_000), "input_schema": {"type": "object"},
                        "allowed_callers": [caller]});
                    let runner = json!({"type": "code_execution_20260120", "name": "code_execution"});
                    body["tools"].as_array_mut().unwrap().extend([runner, tool]);
                    body["tools"][0]["cache_control"] = json!({"type": "ephemeral"});
                    let call = json!({"type": "tool_use", "id": "toolu_1", "name": "zz", "input": {},
                        "caller": {"type": caller}});
                    let result = json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "3"});
                    history(body).push(json!({"role": "assistant", "content": [call]}));
                    history(body).push(json!({"role": "user", "content": [result]}));
                };
                let mut sent = sent(fixture, add_call).await;
                let tool = sent["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "zz").unwrap();
                assert_eq!(tool.get("cache_control").is_some(), is_marked, "{caller}");
                assert_eq!(json!(history(&mut sent)[1..]).to_string().contains("cache_control"), is_marked, "{caller}");
            }
        })
        .await;
}

#[tokio::test]
async fn nothing_of_ours_stands_before_a_global_marker() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let marker = json!({"type": "ephemeral", "scope": "global"});
            for place in ["/system/0", "/tools/21"] {
                let mark = |body: &mut Value| {
                    body["system"] = json!([{"type": "text", "text": prose(2_000)}]);
                    body.pointer_mut(place).unwrap()["cache_control"] = marker.clone();
                };
                let sent = sent(fixture, mark).await;
                assert!(!has_loader(&sent));
                assert_eq!(sent.pointer(place).unwrap()["cache_control"], marker);
                assert_eq!(sent.to_string().matches("cache_control").count(), 1);
            }
        })
        .await;
}

#[tokio::test]
async fn a_tool_named_like_a_reserved_namespace_stays_resident() {
    agent_on(Api::Responses)
        .config(ALL_DEFERRED)
        .run(async |fixture| {
            fixture.client.tools.push(Tool::new("python", "Runs a script."));
            fixture.assert_can_call("python").await;
            assert!(has_loader(&fixture.provider.last_call().json()));
            assert_eq!(fixture.load_count(), 0);
        })
        .await;
}

#[tokio::test]
async fn a_policy_holds_for_the_tools_in_a_configuration_update() {
    proxy_with("[[policies]]\ndeny = [\"refund\", \"web_search\"]\n")
        .apis(&[Api::Responses])
        .run(async |fixture| {
            let refund = json!({"type": "function", "name": "refund"});
            let updates = [
                json!({"add": [refund]}),
                json!({"add": [{"reference": refund}]}),
                json!({"add": [{"definition": {"type": "web_search"}}]}),
                json!({"replace": [{"definition": {"type": "namespace", "name": "shop", "tools": [refund]}}]}),
            ];
            for update in updates {
                let mut body = fixture.client_asking("Hello.").request();
                history(&mut body).insert(1, json!({"type": "configuration_update", "tools": update}));
                assert_our_error(fixture.api, &fixture.post(body.to_string()).await, 403, "denied tool");
            }
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_beside_a_hosted_call_is_restored() {
    agent_on(Api::Responses)
        .streamed(false)
        .run(async |fixture| {
            for kind in ["clock_call", "shell_call", "oracle_call"] {
                fixture.client.history.clear();
                let call_id = format!("call_{kind}_0123456789");
                let call = json!({"type": kind, "id": format!("hc_{kind}_0123456789"), "call_id": call_id});
                let output = json!({"type": format!("{kind}_output"), "id": format!("ho_{kind}_0123456789"),
                    "call_id": call_id, "output": "noon"});
                // The output must not be taken for the client's, which would cut the reply in two.
                fixture.script([
                    thinks_then([Block::load(&[DEFERRED_TOOL])]),
                    thinks_then([Block::Raw(call), Block::Raw(output), call_to(DEFERRED_TOOL)]),
                ]);
                fixture.client.say("Hello.");
                // The strict client knows no hosted calls, so the reply is sent back by hand.
                let mut body = fixture.client.request();
                let reply: Value = serde_json::from_str(&fixture.post(body.to_string()).await.text()).unwrap();
                let items = reply["output"].as_array().unwrap();
                history(&mut body).extend(items.iter().cloned());
                let call_id = &items.last().unwrap()["call_id"];
                history(&mut body).push(json!({"type": "function_call_output", "call_id": call_id, "output": "3"}));
                let before = history(&mut fixture.provider.last_call().json()).clone();
                let mut after = send(fixture, &body).await;
                let types = |items: &[Value]| items.iter().map(|item| item["type"].clone()).collect::<Vec<_>>();
                let mut expected = types(&before);
                let added = ["reasoning", kind, &format!("{kind}_output"), "function_call", "function_call_output"];
                expected.extend(added.map(Value::from));
                assert_eq!(types(history(&mut after)), expected, "{kind}");
            }
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_an_update_takes_away_cannot_be_loaded() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            fixture.assert_can_call(RESIDENT_TOOL).await;
            let named = |name: &str| json!([{"type": "function", "name": name}]);
            let updates = [
                (json!({"add": named("refund")}), true),
                (json!({"remove": named(DEFERRED_TOOL)}), false),
                (json!({"replace": []}), false),
            ];
            for (update, keeps_loader) in updates {
                let mut body = fixture.client.request();
                history(&mut body).push(json!({"type": "configuration_update", "tools": update}));
                history(&mut body).push(json!({"role": "user", "content": "Hello."}));
                assert_eq!(has_loader(&send(fixture, &body).await), keeps_loader, "{update}");
            }
        })
        .await;
}

/// What we first send for a new conversation whose request has this change.
async fn sent(fixture: &mut Fixture, change: impl FnOnce(&mut Value)) -> Value {
    let mut body = fixture.client_asking("Hello.").request();
    change(&mut body);
    send(fixture, &body).await
}

/// The provider may refuse a made-up feature. Only our first attempt matters here.
async fn send(fixture: &mut Fixture, body: &Value) -> Value {
    fixture.expects_refusals = true;
    fixture.provider.take_calls();
    fixture.post(body.to_string()).await;
    fixture.provider.calls()[0].json()
}

fn has_loader(body: &Value) -> bool {
    body["tools"].to_string().contains("tools__load")
}

fn history(body: &mut Value) -> &mut Vec<Value> {
    let key = if body.get("input").is_some() { "input" } else { "messages" };
    body[key].as_array_mut().unwrap()
}

fn add_field(body: &mut Value) {
    body["mood"] = "calm".into();
}

fn add_tool(body: &mut Value) {
    body["tools"].as_array_mut().unwrap().push(json!({"type": "oracle", "name": "oracle"}));
}

fn add_block(body: &mut Value) {
    history(body).push(json!({"role": "user", "content": [{"type": "hologram"}]}));
}

/// Adds an unknown item, or the nearest thing to one that the API has.
fn add_item(body: &mut Value) {
    let item = if body.get("input").is_some() {
        json!({"type": "omen"})
    } else if body.get("max_tokens").is_some() {
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "omen"}]}]})
    } else {
        json!({"role": "assistant", "tool_calls": [{"id": "a", "type": "omen"}]})
    };
    history(body).push(item);
}

fn ask_for_json(api: Api, body: &mut Value) {
    match api {
        Api::Messages => {
            body["output_config"] = json!({"format": {"type": "json_schema", "schema": {"type": "object"}}});
        }
        Api::Responses => body["text"] = json!({"format": {"type": "json_object"}}),
        Api::Chat => body["response_format"] = json!({"type": "json_object"}),
        Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
    }
}
