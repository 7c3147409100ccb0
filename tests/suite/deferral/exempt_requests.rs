//! Requests that are not ours to defer, or not ours to change at all.

use crate::harness::*;

/// Runs a task, and checks that every request and reply passed byte for byte.
async fn passes_untouched(fixture: &mut Fixture) {
    fixture.client.say(&task::call(DEFERRED_TOOL));
    for _ in 0..2 {
        let request = fixture.client.request().to_string();
        let answer = fixture.client.step().await;
        let call = fixture.provider.last_call();
        assert!(call.text() == request, "the request became {}", call.text());
        assert_eq!(answer.response.body, call.reply_body);
    }
}

fn assert_nothing_deferred(fixture: &Fixture) {
    let prompt = fixture.prompt();
    assert!(fixture.client.tools.iter().all(|tool| prompt.tools.contains_key(&tool.name)), "{:?}", prompt.resident);
    assert!(!prompt.contains("tools__"));
}

#[tokio::test]
async fn observing_changes_no_byte() {
    agent_on_every_upstream()
        .config(&format!("mode = \"observe\"\n{SERVER_TOOLS_DEFERRED}"))
        .run(async |fixture| {
            fixture.client.habits.skips_usage = true;
            passes_untouched(fixture).await;
        })
        .await;
}

#[tokio::test]
async fn a_conversation_begun_with_the_observe_header_stays_observed() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.headers.push(("x-warmfront-mode".into(), "observe".into()));
            passes_untouched(fixture).await;
            fixture.client.headers.clear();
            passes_untouched(fixture).await;
        })
        .await;
}

#[tokio::test]
async fn a_conversation_with_reasoning_signed_without_us_is_only_observed() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.address = fixture.provider.address();
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            fixture.client.address = fixture.proxy.address();
            passes_untouched(fixture).await;
        })
        .await;
}

#[tokio::test]
async fn a_conversation_begun_without_us_goes_on_through_us() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.client.habits.server_state = !fixture.compatible && fixture.stream;
            fixture.client.address = fixture.provider.address();
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            fixture.client.address = fixture.proxy.address();
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn subscription_logins_and_signed_bodies_are_only_observed() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            let login = fresh
                .clone()
                .with_header("authorization", "Bearer sk-ant-oat01-x")
                .with_header("anthropic-beta", "oauth-2025-04-20");
            let signed = fresh
                .with_header("authorization", "AWS4-HMAC-SHA256 Credential=made-up, SignedHeaders=host, Signature=0");
            for client in [login, signed] {
                fixture.client = client;
                passes_untouched(fixture).await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_client_that_defers_by_itself_keeps_its_own_search() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.tools.push(Tool::new("ToolSearch", "Loads deferred tools."));
            let mut placeholder = Tool::new("DeferredToolPlaceholder", "Never called.").to_json(Api::Messages);
            placeholder["defer_loading"] = true.into();
            fixture.client.typed_tools.push(placeholder);
            fixture.script([thinks_then([call_to("ToolSearch")])]);
            fixture.client.say("Find the wiki.");
            let answer = fixture.client.step().await;
            assert_nothing_deferred(fixture);

            // Claude Code sends a tool only once its own search has found it.
            let mut found = catalog::tool(20);
            found.extra = json!({"defer_loading": true});
            let reference = json!({"type": "tool_reference", "tool_name": found.name});
            let result = json!({"type": "tool_result", "tool_use_id": answer.calls[0].id, "content": [reference]});
            fixture.client.history.last_mut().unwrap()["content"] = json!([result]);
            fixture.client.tools.push(found);
            fixture.client.finish().await;
            fixture.assert_can_call("wiki__list_pages").await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn codexs_tool_layout_is_left_alone() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            let tools: Vec<_> = fixture.client.tools.iter().rev().map(|tool| tool.to_json(Api::Responses)).collect();
            let namespace = json!({"type": "namespace", "name": "work", "description": "Tools.", "tools": tools});
            let layout = json!({"type": "additional_tools", "role": "developer", "tools": [namespace]});
            let input = json!([layout, {"role": "user", "content": task::call(DEFERRED_TOOL)}]);
            let request =
                json!({"model": fixture.client.model, "store": false, "stream": fixture.stream, "input": input});
            let response = fixture.client.post("/v1/responses", &request).await;
            let call = fixture.provider.last_call();
            assert_eq!((&call.json()["input"][0], &call.json()["tools"]), (&layout, &Value::Null));
            assert_eq!((&call.reply["output"][1]["namespace"], &response.body), (&json!("work"), &call.reply_body));
            fixture
                .proxy
                .metrics_when("its tokens", |metrics| metrics.sum_or_zero("tokens_total", &[("kind", "output")]) > 0.0)
                .await;
        })
        .await;
}

#[tokio::test]
async fn a_clients_own_namespace_stays_on_its_calls() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            let member = Tool::new("lookup", "Looks a thing up.").to_json(Api::Responses);
            fixture
                .client
                .typed_tools
                .push(json!({"type": "namespace", "name": "work", "description": "Tools.", "tools": [member]}));
            let outcome = fixture.client.run(&task::call("lookup")).await;
            assert_eq!(outcome.answers[0].body["output"].list().last().unwrap()["namespace"], "work");
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn requests_that_allow_no_hidden_turn_are_not_deferred() {
    agent_on_vendors()
        .only(|variant| variant.api != Api::Messages)
        .run(async |fixture| {
            let extras = match fixture.api {
                Api::Chat => vec![json!({"n": 2})],
                _ => vec![json!({"background": true, "store": true}), json!({"conversation": "conv_1", "store": true})],
            };
            for extra in extras {
                let mut client = Client { extra, ..fixture.client.clone() };
                assert_eq!(client.run(&task::call(DEFERRED_TOOL)).await.called(), [DEFERRED_TOOL]);
                assert_nothing_deferred(fixture);
            }
        })
        .await;
}

#[tokio::test]
async fn a_model_without_deferral_gets_every_tool_that_it_needs() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            for model in ["claude-opus-4-1", "claude-3-unheard-of"] {
                fixture.client = Client { model: model.into(), ..fresh.clone() };
                fixture.assert_goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn upstreams_under_prefixes_serve_side_by_side_and_a_compatible_one_defers_only_when_told() {
    let (vendor, local) =
        (Provider::start().await, Provider::with(Options { compatible: true, ..Options::default() }).await);
    let upstreams = [("claude", "anthropic", &vendor), ("gpt", "openai", &vendor), ("local", "compatible", &local)];
    let tables = upstreams.map(|(name, kind, provider)| {
        format!("[upstreams.{name}]\nkind = \"{kind}\"\nurl = \"{}\"\nprefix = \"/{name}\"\n", provider.url())
    });
    let proxy = Launch::built().config(&(SERVER_TOOLS_DEFERRED.to_owned() + &tables.concat())).start();
    for api in Api::ALL {
        for (prefix, provider, calls) in
            [(if api == Api::Messages { "claude" } else { "gpt" }, &vendor, 3), ("local", &local, 2)]
        {
            let address = crate::support::Address::new(format!("{}/{prefix}", proxy.url()));
            let outcome =
                Client::new(api, address).with_tools(catalog::tools(20)).run(&task::call(DEFERRED_TOOL)).await;
            assert_eq!(outcome.called(), [DEFERRED_TOOL]);
            let paths: Vec<_> = provider.take_calls().iter().map(|call| call.path.clone()).collect();
            assert_eq!(paths, vec![api.path(); calls], "{api:?} under /{prefix}");
        }
    }
}

#[tokio::test]
async fn a_batch_is_not_deferred() {
    agent_on(Api::Messages)
        .only(|variant| !variant.stream)
        .run(async |fixture| {
            fixture.client.say(&task::call(DEFERRED_TOOL));
            let batch = json!({"requests": [{"custom_id": "first", "params": fixture.client.request()}]});
            assert_eq!(fixture.client.post("/v1/messages/batches", &batch).await.status, 200);
            assert_eq!(fixture.provider.last_call().json(), batch);
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_code_calls_stays_resident() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.tool(DEFERRED_TOOL).extra = json!({"allowed_callers": ["code_execution_20250825"]});
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 0);
        })
        .await;
}
