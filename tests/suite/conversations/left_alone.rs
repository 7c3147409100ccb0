//! Requests that are not ours to defer, or not ours to change at all.

use super::*;
use crate::support::json::Json;

/// Runs a task, and checks that every request and reply passed byte for byte.
async fn passes_untouched(scene: &mut Scene) {
    scene.client.say(&task::call(DEFERRED));
    for _ in 0..2 {
        let request = scene.client.request().to_string();
        let answer = scene.client.step().await;
        let call = scene.provider.last_call();
        assert!(call.text() == request, "the request became {}", call.text());
        assert_eq!(answer.response.body, call.reply_body);
    }
}

fn assert_nothing_deferred(scene: &Scene) {
    let prompt = scene.prompt();
    assert!(scene.client.tools.iter().all(|tool| prompt.tools.contains_key(&tool.name)), "{:?}", prompt.resident);
    assert!(!prompt.contains("tools__"));
}

#[tokio::test]
async fn observing_changes_no_byte() {
    every_way()
        .config(&format!("mode = \"observe\"\n{PINNED}"))
        .run(async |scene| {
            scene.client.habits.skips_usage = true;
            passes_untouched(scene).await;
        })
        .await;
}

#[tokio::test]
async fn a_conversation_begun_with_the_observe_header_stays_observed() {
    vendors()
        .run(async |scene| {
            scene.client.headers.push(("x-warmfront-mode".into(), "observe".into()));
            passes_untouched(scene).await;
            scene.client.headers.clear();
            passes_untouched(scene).await;
        })
        .await;
}

#[tokio::test]
async fn a_conversation_with_reasoning_signed_without_us_is_only_observed() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.client.address = scene.provider.address();
            scene.uses(OTHER).await;
            scene.client.address = scene.proxy.address();
            passes_untouched(scene).await;
        })
        .await;
}

#[tokio::test]
async fn a_conversation_begun_without_us_goes_on_through_us() {
    every_way()
        .run(async |scene| {
            scene.client.habits.server_state = !scene.way.compatible && scene.way.stream;
            scene.client.address = scene.provider.address();
            scene.uses(OTHER).await;
            scene.client.address = scene.proxy.address();
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn subscription_logins_and_signed_bodies_are_only_observed() {
    vendor(Api::Messages)
        .run(async |scene| {
            let fresh = scene.client.clone();
            let login = fresh
                .clone()
                .with_header("authorization", "Bearer sk-ant-oat01-x")
                .with_header("anthropic-beta", "oauth-2025-04-20");
            let signed = fresh
                .with_header("authorization", "AWS4-HMAC-SHA256 Credential=made-up, SignedHeaders=host, Signature=0");
            for client in [login, signed] {
                scene.client = client;
                passes_untouched(scene).await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_client_that_defers_by_itself_keeps_its_own_search() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.client.tools.push(Tool::new("ToolSearch", "Loads deferred tools."));
            let mut placeholder = Tool::new("DeferredToolPlaceholder", "Never called.").to_json(Api::Messages);
            placeholder["defer_loading"] = true.into();
            scene.client.typed_tools.push(placeholder);
            scene.script([thinks_then([calling("ToolSearch")])]);
            scene.client.say("Find the wiki.");
            let answer = scene.client.step().await;
            assert_nothing_deferred(scene);

            // Claude Code sends a tool only once its own search has found it.
            let mut found = catalog::tool(20);
            found.extra = json!({"defer_loading": true});
            let reference = json!({"type": "tool_reference", "tool_name": found.name});
            let result = json!({"type": "tool_result", "tool_use_id": answer.calls[0].id, "content": [reference]});
            scene.client.history.last_mut().unwrap()["content"] = json!([result]);
            scene.client.tools.push(found);
            scene.client.finish().await;
            scene.uses("wiki__list_pages").await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn codexs_tool_layout_is_left_alone() {
    vendor(Api::Responses)
        .run(async |scene| {
            let tools: Vec<_> = scene.client.tools.iter().rev().map(|tool| tool.to_json(Api::Responses)).collect();
            let namespace = json!({"type": "namespace", "name": "work", "description": "Tools.", "tools": tools});
            let layout = json!({"type": "additional_tools", "role": "developer", "tools": [namespace]});
            let input = json!([layout, {"role": "user", "content": task::call(DEFERRED)}]);
            let request =
                json!({"model": scene.client.model, "store": false, "stream": scene.way.stream, "input": input});
            let response = scene.client.post("/v1/responses", &request).await;
            let call = scene.provider.last_call();
            assert_eq!((&call.json()["input"][0], &call.json()["tools"]), (&layout, &Value::Null));
            assert_eq!((&call.reply["output"][1]["namespace"], &response.body), (&json!("work"), &call.reply_body));
            scene
                .proxy
                .metrics_when("its tokens", |metrics| metrics.sum("tokens_total", &[("kind", "output")]) > 0.0)
                .await;
        })
        .await;
}

#[tokio::test]
async fn a_clients_own_namespace_stays_on_its_calls() {
    vendor(Api::Responses)
        .run(async |scene| {
            let member = Tool::new("lookup", "Looks a thing up.").to_json(Api::Responses);
            scene
                .client
                .typed_tools
                .push(json!({"type": "namespace", "name": "work", "description": "Tools.", "tools": [member]}));
            let outcome = scene.client.run(&task::call("lookup")).await;
            assert_eq!(outcome.answers[0].body["output"].list().last().unwrap()["namespace"], "work");
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn requests_that_allow_no_hidden_turn_are_not_deferred() {
    vendors()
        .only(|way| way.api != Api::Messages)
        .run(async |scene| {
            let extras = match scene.way.api {
                Api::Chat => vec![json!({"n": 2})],
                _ => vec![json!({"background": true, "store": true}), json!({"conversation": "conv_1", "store": true})],
            };
            for extra in extras {
                let mut client = Client { extra, ..scene.client.clone() };
                assert_eq!(client.run(&task::call(DEFERRED)).await.called(), [DEFERRED]);
                assert_nothing_deferred(scene);
            }
        })
        .await;
}

#[tokio::test]
async fn a_model_without_deferral_gets_every_tool_that_it_needs() {
    vendor(Api::Messages)
        .run(async |scene| {
            let fresh = scene.client.clone();
            for model in ["claude-opus-4-1", "claude-3-unheard-of"] {
                scene.client = Client { model: model.into(), ..fresh.clone() };
                scene.goes_on().await;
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
    let proxy = Launch::built().config(&(PINNED.to_owned() + &tables.concat())).start();
    for api in Api::ALL {
        for (prefix, provider, calls) in
            [(if api == Api::Messages { "claude" } else { "gpt" }, &vendor, 3), ("local", &local, 2)]
        {
            let address = crate::support::Address::new(format!("{}/{prefix}", proxy.url()));
            let outcome = Client::new(api, address).with_tools(catalog::tools(20)).run(&task::call(DEFERRED)).await;
            assert_eq!(outcome.called(), [DEFERRED]);
            let paths: Vec<_> = provider.take_calls().iter().map(|call| call.path.clone()).collect();
            assert_eq!(paths, vec![api.path(); calls], "{api:?} under /{prefix}");
        }
    }
}

#[tokio::test]
async fn a_batch_is_not_deferred() {
    vendor(Api::Messages)
        .only(|way| !way.stream)
        .run(async |scene| {
            scene.client.say(&task::call(DEFERRED));
            let batch = json!({"requests": [{"custom_id": "first", "params": scene.client.request()}]});
            assert_eq!(scene.client.post("/v1/messages/batches", &batch).await.status, 200);
            assert_eq!(scene.provider.last_call().json(), batch);
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_code_calls_stays_resident() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.tool(DEFERRED).extra = json!({"allowed_callers": ["code_execution_20250825"]});
            scene.uses(DEFERRED).await;
            assert_eq!(scene.loads(), 0);
        })
        .await;
}
