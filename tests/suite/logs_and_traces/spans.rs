//! Which spans a request gives, and what happens when the collector or the settings are at fault.

use super::collector::Collector;
use super::*;

const SERVER: u64 = 2;
const CLIENT: u64 = 3;
const ERROR: u64 = 2;

/// Has the proxy send spans to this URL, in JSON and soon.
fn traced(mut matrix: Matrix, url: &str, variables: &[(&str, &str)]) -> Matrix {
    let usual = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_BSP_SCHEDULE_DELAY", "20"),
    ];
    for (name, value) in usual.iter().chain(variables) {
        matrix.launch = matrix.launch.env(name, value);
    }
    matrix
}

fn sum(spans: &[Value], key: &str) -> f64 {
    spans.iter().filter_map(|span| span[key].as_f64()).sum()
}

fn nanoseconds(span: &Value, key: &str) -> u64 {
    span[key].text().parse().unwrap()
}

#[tokio::test]
async fn a_request_joins_the_clients_trace_with_a_child_for_each_call() {
    let collector = Collector::start().await;
    traced(agent_on_every_upstream(), &collector.url, &[])
        .run(async |fixture| {
            let client = fixture.client_asking(&task::call(DEFERRED_TOOL));
            let mut client =
                client.with_header("traceparent", &traceparent(true)).with_header("x-warmfront-agent", "refunds");
            let answer = client.step().await;

            let spans = collector.next_spans().await;
            let [request, first, hidden] = &spans[..] else { panic!("{spans:?}") };
            assert!(request["parentSpanId"] == CLIENT_SPAN_ID && request["kind"] == SERVER, "{request}");
            assert_eq!(request["warmfront.request_id"], request_id(&answer.response));
            assert_eq!(request["gen_ai.response.id"], answer.body["id"]);
            for (span, call) in [first, hidden].into_iter().zip(fixture.provider.calls()) {
                assert!(span["parentSpanId"] == request["spanId"] && span["kind"] == CLIENT, "{span}");
                assert_eq!(span["name"], format!("chat {}", client.model));
                assert_eq!(span["gen_ai.response.id"], call.reply["id"]);
                assert_eq!(call.headers["traceparent"], traceparent(true));
            }
            for span in &spans {
                assert!(span["traceId"] == TRACE_ID && span["gen_ai.agent.name"] == "refunds", "{span}");
                assert_ne!(span["status"]["code"], ERROR, "{span}");
            }
            assert_eq!(first["warmfront.tools.loaded"], json!([DEFERRED_TOOL]));
            assert_eq!(hidden["warmfront.call.kind"], "hidden");
            let (start, end) = ("startTimeUnixNano", "endTimeUnixNano");
            let times =
                [(request, start), (first, start), (first, end), (hidden, start), (hidden, end), (request, end)];
            assert!(times.map(|(span, key)| nanoseconds(span, key)).is_sorted(), "{spans:?}");

            let bill = fixture.provider.bill();
            let billed = |start: &str| -> f64 {
                bill.tokens.iter().filter(|(kind, _)| kind.starts_with(start)).map(|(_, count)| *count as f64).sum()
            };
            assert_eq!(sum(&spans, "gen_ai.usage.input_tokens"), billed("input") + billed("cache"));
            assert_eq!(sum(&spans, "gen_ai.usage.cache_read.input_tokens"), billed("cache_read"));
            assert_eq!(sum(&spans, "gen_ai.usage.cache_write.input_tokens"), billed("cache_write"));
            assert_eq!(sum(&spans, "gen_ai.usage.output_tokens"), billed("output"));
            if !fixture.compatible {
                assert_close(sum(&spans, "warmfront.call.dollars"), bill.dollars, 1e-6);
            }
        })
        .await;
}

#[tokio::test]
async fn a_failure_is_an_error_on_the_span_whose_fault_it_is() {
    let collector = Collector::start().await;
    traced(proxy_with("limits.body = \"64KB\""), &collector.url, &[])
        .run(async |fixture| {
            let error_types = async || -> Value {
                let spans = collector.next_spans().await;
                assert!(spans.iter().all(|span| (span["status"]["code"] == ERROR) == span["error.type"].is_string()));
                spans.iter().map(|span| span["error.type"].clone()).collect()
            };
            for (reply, expected) in
                [(Reply::error(429), json!([null, "429"])), (lasting_error(), json!(["500", "500"]))]
            {
                fixture.script([reply]);
                fixture.client_asking("Hello.").send().await.unwrap_err();
                assert_eq!(error_types().await, expected);
            }
            fixture.script([Reply::model().fault(At::Event(1), Fault::Cut)]);
            fixture.client_asking("Hello.").send().await.unwrap_err();
            let broken = error_types().await;
            assert!(broken[0].is_string() && broken[1] == "upstream_error", "{broken}");

            fixture.hold_request(At::Head, &Gate::new()).await.abort();
            assert_eq!(error_types().await, json!([null, "cancelled"]));
            fixture.post("x".repeat(70_000)).await;
            assert_eq!(error_types().await, json!([null]));
        })
        .await;
}

#[tokio::test]
async fn a_trace_that_we_begin_is_in_the_access_log_and_the_ledger() {
    let (collector, log) = (Collector::start().await, NamedTempFile::new().unwrap());
    let matrix = traced(proxy_with(&format!("access_log = {:?}", log.path())), &collector.url, &[]);
    let fixture = matrix.start(Api::Chat, false).await;
    for invalid in [None, Some("00-not-a-trace-01")] {
        let mut client = fixture.client_asking("Hello.");
        client.headers.extend(invalid.map(|value| ("traceparent".to_owned(), value.to_owned())));
        let response = client.step().await.response;
        let request = &collector.next_spans().await[0];
        assert_eq!(request["parentSpanId"], "");
        assert_eq!(line_of(log.path(), &response).await["trace_id"], request["traceId"]);
        assert!(fixture.explain(&response).await.to_string().contains(request["traceId"].text()));
        let sent = fixture.provider.last_call();
        assert_eq!(sent.headers.get("traceparent").map(|value| value.to_str().unwrap()), invalid);
    }
}

#[tokio::test]
async fn the_variables_and_the_clients_flag_decide_what_is_sent_by_the_time_of_exit() {
    let collector = Collector::start().await;
    // How many of three requests are traced: with a sampled parent, with an unsampled one, and with none.
    let cases = [
        ("OTEL_SERVICE_NAME", "any", 2),
        ("OTEL_TRACES_SAMPLER", "always_on", 3),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off", 1),
        ("OTEL_TRACES_EXPORTER", "none", 0),
        ("OTEL_SDK_DISABLED", "true", 0),
    ];
    for (name, value, traced_requests) in cases {
        let variables =
            [(name, value), ("OTEL_BSP_SCHEDULE_DELAY", "3600000"), ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "3")];
        let mut fixture = traced(proxy_with(""), &collector.url, &variables).start(Api::Messages, false).await;
        for is_sampled in [true, false] {
            fixture.client_asking("Hello.").with_header("traceparent", &traceparent(is_sampled)).step().await;
        }
        fixture.assert_serves().await;
        stop(&mut fixture.proxy).await;
        assert_eq!(collector.take_spans().len(), 2 * traced_requests, "{name}={value}");
    }
}

#[tokio::test]
async fn a_busy_collector_is_tried_again_and_what_it_refuses_is_counted() {
    let collector = Collector::start().await;
    let fixture = traced(proxy_with(""), &collector.url, &[]).start(Api::Responses, false).await;
    collector.script([(503, ""), (429, "")]);
    fixture.assert_serves().await;
    assert_eq!(collector.next_spans().await.len(), 2);

    collector.script([(401, ""), (200, r#"{"partialSuccess":{"rejectedSpans":"1"}}"#)]);
    for lost in [2, 3] {
        fixture.assert_serves().await;
        fixture.wait_for_metric("spans_total", &[("result", "lost")], lost).await;
    }
    assert_eq!(fixture.metric("spans_total", &[("result", "written")]).await, 3.0);
    assert!(fixture.proxy.logs().contains("401 Unauthorized"));
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_request_no_row_and_no_exit() {
    let silent = sockets::Listener::silent().await;
    let patient = [("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")];
    let matrix = traced(proxy_with(""), &format!("http://{}", silent.host), &patient);
    let mut fixture = matrix.start(Api::Chat, true).await;
    fixture.assert_serves().await;
    eventually("an export", async || (silent.connections() > 0).then_some(())).await;
    fixture.assert_serves().await;
    fixture.wait_for_metric("ledger_rows_total", &[("result", "written")], 2).await;
    stop(&mut fixture.proxy).await;

    fixture.proxy.restart_with(|launch| launch.env("OTEL_EXPORTER_OTLP_TIMEOUT", "50"));
    fixture.assert_serves().await;
    fixture.wait_for_metric("spans_total", &[("result", "lost")], 2).await;
}

#[tokio::test]
async fn a_collector_is_trusted_only_with_its_certificate() {
    let identity = sockets::Identity::new();
    let collector = Collector::with_tls(&identity).await;
    let trusting = [("OTEL_EXPORTER_OTLP_CERTIFICATE", identity.authority.to_str().unwrap())];
    for (variables, result) in [(trusting, "written"), ([("OTEL_EXPORTER_OTLP_TIMEOUT", "200")], "lost")] {
        let fixture = traced(proxy_with(""), &collector.url, &variables).start(Api::Chat, false).await;
        fixture.assert_serves().await;
        fixture.wait_for_metric("spans_total", &[("result", result)], 2).await;
    }
}

#[tokio::test]
async fn grpc_is_named_as_the_reason_that_traces_are_off() {
    let collector = Collector::start().await;
    let matrix = traced(proxy_with(""), &collector.url, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]);
    let mut fixture = matrix.start(Api::Messages, false).await;
    fixture.assert_serves().await;
    stop(&mut fixture.proxy).await;
    let expected = "traces are off: OTEL_EXPORTER_OTLP_PROTOCOL: `grpc` is not supported; use `http/protobuf`";
    assert!(fixture.proxy.logs().contains(expected) && collector.take_spans().is_empty());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_renewal_has_a_line_and_a_trace_of_its_own() {
    let (collector, log) = (Collector::start().await, NamedTempFile::new().unwrap());
    let config = format!("access_log = {:?}\ncache.lifetimes = false\nkeep_warm.enabled = true", log.path());
    let mut fixture = traced(proxy_with(&config), &collector.url, &[]).with_machine().start(Api::Messages, false).await;
    // A conversation that keeps returning just after its prefix has expired is worth renewing.
    let mut client = fixture.client_asking(&prose(2_000)).with_header("traceparent", &traceparent(false));
    client.step().await;
    for _ in 0..10 {
        fixture.advance_clocks(Duration::from_secs(450));
        client.run("Go on.").await;
    }
    fixture.advance_clocks(Duration::from_secs(273));

    let spans = collector.next_spans().await;
    assert!(spans[0]["name"] == "keep_warm" && spans[0]["traceId"] != TRACE_ID, "{spans:?}");
    let is_renewal = |line: &Value| line["request_id"] == spans[0]["warmfront.request_id"];
    let line = eventually("its line", async || lines_in(log.path()).into_iter().find(is_renewal)).await;
    assert!(line["path"].is_null() && line["direct_dollars"] == 0.0, "{line}");
    assert_close(spans[1]["warmfront.call.dollars"].as_f64().unwrap(), line["dollars"].as_f64().unwrap(), 1e-9);
}
