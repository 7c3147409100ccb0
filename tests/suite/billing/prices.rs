//! Dollars, against sums done by hand from the vendors' price lists.

use crate::harness::*;

/// Sends one request whose reply reports this usage, and returns the metrics.
async fn reporting(fixture: &mut Fixture, model: &str, usage: Value) -> Metrics {
    let message = |usage: Value| json!({"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": [], "stop_reason": "end_turn", "usage": usage});
    let response = json!({"id": "resp_1", "object": "response", "model": model, "status": "completed", "output": [], "usage": usage});
    let chat =
        |choices: Value, usage: &Value| json!({"id": "chatcmpl-1", "model": model, "choices": choices, "usage": usage});
    let said = |key: &str| json!([{"index": 0, key: {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}]);
    let (whole, events) = match fixture.api {
        Api::Messages => (
            message(usage.clone()),
            vec![
                json!({"type": "message_start", "message": message(json!({"input_tokens": 1, "output_tokens": 1}))}),
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
                json!({"type": "message_stop"}),
            ],
        ),
        Api::Responses => (response.clone(), vec![json!({"type": "response.completed", "response": response})]),
        Api::Chat => (chat(said("message"), &usage), vec![chat(said("delta"), &Value::Null), chat(json!([]), &usage)]),
        Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
    };
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let done = (fixture.api == Api::Chat).then(|| "data: [DONE]\n\n".to_owned());
    let body = if fixture.stream { events.iter().map(frame).chain(done).collect() } else { whole.to_string() };
    fixture.provider.script([fixture.raw_reply(body.clone())]);
    fixture.client.model = model.into();
    assert_eq!(fixture.post(fixture.client_asking("Hello.").request().to_string()).await.text(), body);
    fixture
        .proxy
        .metrics_when("the request", |metrics| metrics.sum_or_zero("requests_total", &[("outcome", "ok")]) == 1.0)
        .await
}

#[track_caller]
fn assert_billed(metrics: &Metrics, tokens: &[(&str, f64)], millionths: f64) {
    for (kind, count) in tokens {
        assert_eq!(metrics.sum("tokens_total", &[("kind", kind)]), *count, "{kind}");
    }
    assert_eq!(metrics.sum("tokens_total", &[]), tokens.iter().map(|(_, count)| count).sum::<f64>());
    // A model with no price adds no dollars, so their series may be absent.
    assert_close(metrics.sum_or_zero("cost_dollars_total", &[]), millionths / 1e6, 1e-9);
}

#[tokio::test]
async fn writes_of_mixed_lifetimes_have_their_own_prices_even_if_the_split_comes_last() {
    proxy_with("")
        .apis(&[Api::Messages])
        .run(async |fixture| {
            let usage = json!({
                "input_tokens": 11, "cache_read_input_tokens": 5000, "cache_creation_input_tokens": 1000, "output_tokens": 70,
                "cache_creation": {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 700},
            });
            let tokens = [("input", 11.0), ("cache_read", 5000.0), ("cache_write_5m", 300.0), ("cache_write_1h", 700.0), ("output", 70.0)];
            assert_billed(&reporting(fixture, "claude-sonnet-4-6", usage).await, &tokens, 33.0 + 1500.0 + 1125.0 + 4200.0 + 1050.0);
        })
        .await;
}

#[tokio::test]
async fn openais_reads_and_writes_are_inside_its_input() {
    proxy_with("")
        .apis(&[Api::Responses, Api::Chat])
        .run(async |fixture| {
            let (input, output) = if fixture.api == Api::Chat { ("prompt", "completion") } else { ("input", "output") };
            let usage = json!({
                format!("{input}_tokens"): 20_014, format!("{output}_tokens"): 50,
                format!("{input}_tokens_details"): {"cached_tokens": 2000, "cache_write_tokens": 18_011},
                format!("{output}_tokens_details"): {"reasoning_tokens": 30},
            });
            let tokens = [("input", 3.0), ("cache_read", 2000.0), ("cache_write_30m", 18_011.0), ("output", 50.0)];
            assert_billed(&reporting(fixture, "gpt-5.6", usage).await, &tokens, 15.0 + 1000.0 + 112_568.75 + 1500.0);
        })
        .await;
}

#[tokio::test]
async fn compaction_and_advisors_are_billed_at_their_own_models_prices() {
    proxy_with("")
        .apis(&[Api::Messages])
        .run(async |fixture| {
            let usage = json!({"input_tokens": 100, "output_tokens": 10, "iterations": [
                {"type": "compaction", "input_tokens": 9000, "output_tokens": 400},
                {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 1000, "output_tokens": 200},
                {"type": "message", "input_tokens": 100, "output_tokens": 10},
            ]});
            let metrics = reporting(fixture, "claude-sonnet-4-6", usage).await;
            assert_billed(&metrics, &[("input", 10_100.0), ("output", 610.0)], 27_300.0 + 6150.0 + 5000.0 + 5000.0);
        })
        .await;
}

#[tokio::test]
async fn an_unknown_model_has_tokens_and_no_price() {
    proxy_with("")
        .run(async |fixture| {
            fixture.client.model = "unheard-of-1".into();
            let row = fixture.explain(&fixture.client_asking("Hello.").step().await.response).await;
            assert!(row["dollars"].is_null() && row["direct_dollars"].is_null() && !row["tokens"].is_null(), "{row}");
            fixture.wait_for_metric("unpriced_requests_total", &[], 1).await;
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn missing_usage_is_unknown_and_not_zero() {
    proxy_with("")
        .provider(Options { no_usage: true, ..Options::default() })
        .run(async |fixture| {
            let response = fixture.post(fixture.client_asking("Hello.").request().to_string()).await;
            let row = fixture.explain(&response).await;
            assert!(row["dollars"].is_null() && row["tokens"].is_null() && row["miss"].is_null(), "{row}");
            fixture.wait_for_metric("usage_reports_total", &[("usage", "missing")], 1).await;
        })
        .await;
}

#[tokio::test]
async fn each_named_upstream_has_its_own_path_and_prices() {
    let (provider, prices) = (Provider::start().await, NamedTempFile::new().unwrap());
    std::fs::write(&prices, "scale = 1.5").unwrap();
    for (api, stream) in Api::ways() {
        let (kind, url) = (if api == Api::Messages { "anthropic" } else { "openai" }, provider.url());
        let table = |name: &str| {
            format!("[upstreams.{name}]\nkind = \"{kind}\"\nurl = \"{url}/to/{name}\"\nprefix = \"/{name}\"\n")
        };
        let proxy =
            Launch::built().config(&format!("{}{}models = {:?}", table("us"), table("eu"), prices.path())).start();
        let under =
            |prefix: &str| Client { address: Address::new(proxy.url() + prefix), ..greeting(api, stream, &proxy) };
        for (name, scale) in [("us", 1.0), ("eu", 1.5)] {
            under(&format!("/{name}")).step().await;
            let call = provider.last_call();
            assert_eq!(call.path, format!("/to/{name}{}", api.path()));
            let dollars = |metrics: &Metrics| metrics.sum_or_zero("cost_dollars_total", &[("upstream", name)]);
            let metrics = proxy.metrics_when("its dollars", |metrics| dollars(metrics) > 0.0).await;
            assert_close(dollars(&metrics), call.bill.dollars * scale, 1e-9);
        }
        for prefix in ["", "/europe"] {
            assert_our_error(api, &under(prefix).send().await.unwrap_err().response, 404, "prefix");
        }
    }
}

#[tokio::test]
async fn a_failed_request_counts_under_its_tenant_once_the_upstream_has_accepted_that() {
    proxy_with("tenant_header = \"x-tenant\"")
        .run(async |fixture| {
            fixture.client_asking("Hello.").with_header("x-tenant", "known").step().await;
            for (tenant, label) in [("known", "known"), ("made-up", "none")] {
                fixture.provider.script([Reply::error(429)]);
                fixture.client_asking("Hi.").with_header("x-tenant", tenant).send().await.unwrap_err();
                fixture.wait_for_metric("requests_total", &[("tenant", label), ("outcome", "rate_limited")], 1).await;
            }
        })
        .await;
}
