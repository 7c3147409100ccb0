//! The simulated clouds judge the proxy, so these check that they refuse, cache and bill as the real ones do.

use crate::{
    harness::*,
    support::json::{push, remove},
};

/// The recordings of a bad key and of a model that does not exist. The simulator takes any key, and any model.
const NOT_ABOUT_BODIES: [&str; 2] = ["gemini-error-400-bad-key.json", "converse-error-400-stream-request.json"];
const NOVA: &str = "us.amazon.nova-pro-v1:0";

/// A client with three tools, and with a greeting not yet sent.
fn greeting(route: Route, provider: &Provider) -> Client {
    let mut client = Client::on(route, provider.address()).with_tools(catalog::tools(3));
    client.say("Hello.");
    client
}

/// A client that has yet to send the results of two parallel calls.
async fn after_two_calls(route: Route, provider: &Provider) -> Client {
    let mut client = Client::on(route, provider.address()).with_tools(catalog::tools(3));
    client.say(&(task::call(TOOL) + &task::also("crm__list_contacts")));
    client.step().await;
    client
}

async fn assert_refuses(client: &Client, cause: &str, edit: impl FnOnce(&mut Value)) {
    let mut body = client.request();
    edit(&mut body);
    let response = client.post(&client.path(), &body).await;
    assert!(response.status == 400 && response.text().contains(cause), "not for {cause}: {}", response.text());
}

fn point() -> Value {
    json!({"cachePoint": {"type": "default"}})
}

#[tokio::test]
async fn every_habit_finishes_a_task_directly_on_every_route() {
    let provider = Provider::start().await;
    let plain = Habits::default();
    let lossy = Habits { drops_fields: true, reorders_blocks: true, respells_arguments: true, ..plain };
    let javascript = Habits { like_javascript: true, open_api_schemas: true, marks: true, ..plain };
    let snake = Habits { snake_case: true, spreads_declarations: true, strips_thinking: true, ..plain };
    for (index, habits) in [plain, lossy, javascript, snake].into_iter().enumerate() {
        for (route, stream) in Route::CLOUDS.into_iter().flat_map(|route| [(route, false), (route, true)]) {
            let mut client = Client::on(route, provider.address()).streamed(stream).with_habits(habits);
            client.tools = catalog::tools(8);
            client.json_array = index == 1;
            if index == 2 {
                client.model = route.other_model();
            }
            let outcome = client.run(&(task::call("get_deals") + &task::also("crm__list_deals"))).await;
            assert_eq!(outcome.called(), ["crm__get_deals", "crm__list_deals"], "{route:?}");
            assert!(outcome.text().contains("crm__list_deals was: crm__list_deals found"), "{}", outcome.text());
            let outcome = client.run(&task::call(TOOL)).await;
            let call = provider.last_call();
            assert_eq!(call.route, Some(route));
            assert_eq!(outcome.answers[1].context_tokens(), call.bill.prompt(), "{route:?}");
            assert_eq!(outcome.answers[1].output_tokens(), call.bill.of("output"), "{route:?}");
        }
    }
}

#[tokio::test]
async fn claude_on_the_clouds_refuses_first_party_fields_and_wants_the_tool_search_beta() {
    let provider = Provider::start().await;
    for route in [Route::Invoke, Route::VertexClaude] {
        let mut client = greeting(route, &provider);
        assert_refuses(&client, "model: Extra", |body| body["model"] = "claude-sonnet-5-5".into()).await;
        assert_refuses(&client, "diagnostics: Extra", |body| body["diagnostics"] = json!({})).await;
        assert_refuses(&client, "anthropic_version", |body| body["anthropic_version"] = "2023-06-01".into()).await;
        let first_party = client.clone().with_header("anthropic-beta", "advanced-tool-use-2025-11-20");
        assert_refuses(&first_party, "Unexpected value", |_| {}).await;
        client.tools[0].extra = json!({"defer_loading": true});
        assert_refuses(&client, "defer_loading", |_| {}).await;
        client.with_header("anthropic-beta", provider::TOOL_SEARCH_BETA).step().await;
    }
    let mut client = greeting(Route::Invoke, &provider);
    assert_refuses(&client, "stream: Extra", |body| body["stream"] = true.into()).await;
    client.extra = json!({"cache_control": {"type": "ephemeral"}});
    client.send().await.unwrap();
    client.model = Route::Invoke.other_model();
    assert_refuses(&client, "cache_control: Extra", |_| {}).await;
}

#[tokio::test]
async fn converse_checks_roles_results_and_claudes_binding() {
    let provider = Provider::start().await;
    let client = after_two_calls(Route::Converse, &provider).await;
    let more = json!({"role": "user", "content": [{"text": "And?"}]});
    assert_refuses(&client, "alternate", |body| push(&mut body["messages"], more)).await;
    assert_refuses(&client, "toolConfig field", |body| drop(remove(body, "toolConfig"))).await;
    assert_refuses(&client, "Expected toolResult", |body| body["messages"][2]["content"][1] = point()).await;
    assert_refuses(&client, "maxTokens", |body| body["inferenceConfig"]["maxTokens"] = 0.into()).await;
    assert_refuses(&client, "toolChoice", |body| body["toolConfig"]["toolChoice"] = json!({"none": {}})).await;
    let added = catalog::tool(9).to_json(Api::Converse);
    assert_refuses(&client, "bound to a different", |body| push(&mut body["toolConfig"]["tools"], added)).await;
}

#[tokio::test]
async fn a_cache_point_must_follow_content_on_a_model_that_takes_it() {
    let provider = Provider::start().await;
    let mut client = greeting(Route::Converse, &provider);
    let text = json!({"text": "Hello."});
    let hour = json!({"cachePoint": {"type": "default", "ttl": "1h"}});
    for (cause, content) in [
        ("nothing available", json!([point(), text])),
        ("nothing available", json!([text, point(), point()])),
        ("must not come after", json!([text, point(), text, hour])),
        ("maximum of 4", json!([text, point(), text, point(), text, point(), text, point(), text, point()])),
    ] {
        assert_refuses(&client, cause, |body| body["messages"][0]["content"] = content).await;
    }
    client.model = NOVA.into();
    assert_refuses(&client, "prompt caching", |body| push(&mut body["toolConfig"]["tools"], point())).await;
    assert_refuses(&client, "TTL", |body| push(&mut body["system"], hour)).await;
    client.habits.marks = true;
    client.send().await.unwrap();
    client.model = "moonshotai.kimi-k2.5".into();
    assert_refuses(&client, "prompt caching", |_| {}).await;
}

#[tokio::test]
async fn gemini_pairs_results_by_name_and_order_and_checks_the_turns_signatures() {
    let provider = Provider::start().await;
    let mut client = after_two_calls(Route::Gemini, &provider).await;
    fn results(body: &mut Value) -> &mut Vec<Value> {
        body["contents"][2]["parts"].as_array_mut().unwrap()
    }
    let unsign = |entry: &mut Value| drop(remove(&mut entry["parts"][0], "thoughtSignature"));
    assert_refuses(&client, "number of function response", |body| results(body).truncate(1)).await;
    assert_refuses(&client, "does not match", |body| results(body).reverse()).await;
    assert_refuses(&client, "missing a thought_signature", |body| unsign(&mut body["contents"][1])).await;
    assert_refuses(&client, "Unknown name", |body| body["stream"] = true.into()).await;
    assert_refuses(&client, "both of its names", |body| body["generation_config"] = json!({})).await;
    assert_refuses(&Client { route: Route::VertexGemini, ..client.clone() }, "Corrupted", |_| {}).await;
    client.step().await;
    client.say("Thanks.");
    unsign(&mut client.history[1]);
    client.step().await;
}

#[tokio::test]
async fn gemini_gives_no_call_to_an_undeclared_name_and_no_ids_on_older_models() {
    let provider = Provider::start().await;
    let mut client = greeting(Route::Gemini, &provider);
    provider.script([reply_calling("shop__get_orders"), reply_calling(TOOL), reply_calling(TOOL)]);
    let answer = client.send().await.unwrap();
    assert_eq!((answer.stop.as_str(), answer.calls.len()), ("UNEXPECTED_TOOL_CALL", 0));
    assert_eq!(client.send().await.unwrap().calls[0].id.len(), 8);
    client.model = Route::Gemini.other_model();
    assert_eq!(client.send().await.unwrap().calls[0].id, "");
}

#[tokio::test]
async fn an_explicit_cache_is_read_whole_and_excludes_tools() {
    let provider = Provider::start().await;
    let mut client = greeting(Route::Gemini, &provider);
    let cache =
        |tokens| json!({"model": "models/gemini-3.8-flash", "contents": [{"parts": [{"text": prose(tokens)}]}]});
    assert_eq!(client.post("/v1beta/cachedContents", &cache(100)).await.status, 400);
    let made = client.post("/v1beta/cachedContents", &cache(5_000)).await.json();
    client.extra = json!({"cachedContent": made["name"]});
    assert_refuses(&client, "can not be used", |_| {}).await;
    client.tools.clear();
    client.system.clear();
    let answer = client.send().await.unwrap();
    assert_eq!(answer.usage()["cachedContentTokenCount"], made["usageMetadata"]["totalTokenCount"]);
    provider.advance(Duration::from_hours(2));
    assert_eq!(client.send().await.unwrap_err().response.status, 403);
}

#[tokio::test]
async fn every_route_reads_its_cache_and_a_region_costs_a_tenth_more() {
    for route in Route::CLOUDS {
        let provider = Provider::start().await;
        let mut client = greeting(route, &provider).with_habits(Habits { marks: true, ..Habits::default() });
        client.system += &prose(5_000);
        client.send().await.unwrap();
        client.send().await.unwrap();
        let global = provider.last_call().bill.clone();
        assert!(global.of("cache_read") >= 4_096, "{route:?}: {global:?}");
        client.model = client.model.replace("global.", "us.");
        client.location = "europe-west1".into();
        client.send().await.unwrap();
        let factor = if route == Route::Gemini { 1.0 } else { 1.1 };
        assert_close(provider.last_call().bill.dollars, global.dollars * factor, 1e-9);
    }
}

#[tokio::test]
async fn errors_take_each_routes_form_before_a_stream_and_in_it() {
    let provider = Provider::start().await;
    for route in [Route::Invoke, Route::Converse, Route::Gemini, Route::VertexGemini] {
        let mut client = greeting(route, &provider).streamed(true);
        client.json_array = route == Route::VertexGemini;
        provider.script([Reply::error(429)]);
        let response = client.send().await.unwrap_err().response;
        if route.is_aws_native() {
            assert!(response.header("x-amzn-errortype").unwrap().starts_with("ThrottlingException:"));
        } else {
            assert_eq!(response.json()["error"]["status"], "RESOURCE_EXHAUSTED");
        }
        for at in [At::Event(0), At::After("Done".into())] {
            provider.script([Reply::model().fault(at, Fault::ErrorEvent)]);
            assert!(client.send().await.unwrap_err().response.text().contains("Overloaded"));
        }
    }
}

#[tokio::test]
#[should_panic = "boto3 takes it for a whole one"]
async fn the_client_fails_on_an_event_stream_that_ends_with_no_exception() {
    let provider = Provider::start().await;
    provider.script([Reply::model().fault(At::Event(3), Fault::EndEarly)]);
    let _ = greeting(Route::Converse, &provider).streamed(true).send().await;
}

#[tokio::test]
#[should_panic = "google-genai raises"]
async fn the_client_fails_on_a_comment_from_gemini() {
    let provider = Provider::start().await;
    provider.script([Reply::raw(200, "text/event-stream", ": keep-alive\n\n")]);
    let _ = greeting(Route::Gemini, &provider).streamed(true).send().await;
}

/// Signatures and caches that the real providers issued mean nothing here, so a refusal for those does not count.
#[tokio::test]
#[ignore = "needs the recordings in WARMFRONT_SHARED"]
async fn recorded_requests_are_accepted_or_refused_as_they_really_were() {
    let provider = Provider::start().await;
    let (mut checked, mut wrong) = (0, Vec::new());
    for file in std::fs::read_dir(shared_path("data/exchanges-next")).unwrap().map(|entry| entry.unwrap().path()) {
        let exchanges: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap_or_default();
        for exchange in exchanges.list().iter().filter(|exchange| exchange["method"].is_null()) {
            let url = format!("{}{}", provider.url(), exchange["path"].text());
            let response = Http::default().send("POST", &url, &[], exchange["request"].to_string()).await;
            let is_issued_elsewhere = ["`signature`", "Corrupted thought", "CachedContent not found", "Item with id"]
                .iter()
                .any(|words| response.text().contains(words));
            let is_about_request = matches!(exchange["status"].count(), 200 | 400)
                && !NOT_ABOUT_BODIES.iter().any(|name| file.ends_with(name));
            if is_about_request && !is_issued_elsewhere {
                checked += 1;
                if exchange["status"] != response.status {
                    wrong.push(format!("{}: {} {:.200}", file.display(), response.status, response.text()));
                }
            }
        }
    }
    println!("{checked} recorded requests were checked");
    assert!(checked > 50 && wrong.is_empty(), "{wrong:#?}");
}
