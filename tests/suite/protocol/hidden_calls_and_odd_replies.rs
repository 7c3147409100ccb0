//! What an SDK would have got over, a client gets over through us: passing faults, wrong labels, and a full buffer.

use std::collections::HashSet;

use crate::harness::*;

fn error(status: u16) -> Reply {
    Reply::error(status).header("retry-after-ms", "1")
}

#[tokio::test]
async fn a_hidden_call_is_retried_where_an_sdk_would_and_a_first_call_never_is() {
    proxy_with(ALL_DEFERRED)
        .run(async |fixture| {
            let mut passing: Vec<Reply> = [408, 409, 429, 500, 503, 529].map(error).into();
            passing.push(error(403).header("x-should-retry", "true"));
            passing.push(Reply::raw(502, "text/html", "<h1>Bad gateway</h1>").header("retry-after-ms", "1"));
            passing.extend([At::Head, At::Event(0)].map(|at| Reply::model().fault(at, Fault::Cut)));
            for (case, fault) in passing.into_iter().enumerate() {
                fixture.script([Reply::model(), fault.clone()]);
                let answer = fixture.client_asking(&task::call(TOOL)).step().await;
                assert_eq!((answer.calls.len(), fixture.provider.take_calls().len()), (1, 3), "case {case}");

                fixture.script([fault]);
                fixture.client_asking("Hello.").send().await.unwrap_err();
                assert_eq!(fixture.provider.take_calls().len(), 1, "case {case}");
            }
            for fault in [error(401), error(403), error(503).header("x-should-retry", "false")] {
                fixture.script([Reply::model(), fault]);
                fixture.client_asking(&task::call(TOOL)).send().await.unwrap_err();
                assert_eq!(fixture.provider.take_calls().len(), 2);
            }
        })
        .await;
}

#[tokio::test]
async fn each_hidden_call_has_its_own_idempotency_key_and_keeps_it_when_retried() {
    proxy_with(ALL_DEFERRED)
        .run(async |fixture| {
            for header in [Some("idempotency-key"), Some("x-idempotency-key"), None] {
                let load = |tool: &str| thinks_then([Block::load(&[tool])]);
                let other = fixture.client.tools.iter().find(|tool| tool.name != TOOL).unwrap().name.clone();
                fixture.script([load(TOOL), error(500), load(&other), Reply::text("Done.")]);
                let mut client = fixture.client_asking("Hello.");
                client.headers.extend(header.map(|name| (name.to_owned(), "mine".to_owned())));
                client.step().await;

                let calls = fixture.provider.take_calls();
                let keys: Vec<_> = calls.iter().map(|call| call.header(header.unwrap_or("idempotency-key"))).collect();
                assert_eq!((keys.len(), keys[0]), (4, header.and(Some("mine"))));
                assert!(keys[1] == keys[2] && keys[1..].iter().all(Option::is_some), "{keys:?}");
                assert_eq!(keys.iter().collect::<HashSet<_>>().len(), 3, "{keys:?}");
            }
        })
        .await;
}

#[tokio::test]
async fn a_reply_is_read_as_what_it_is_whatever_its_content_type() {
    proxy_with(ALL_DEFERRED)
        .run(async |fixture| {
            fixture.script([Reply::blocks([Block::load(&[TOOL])]), Reply::blocks([Block::text("Finished")])]);
            fixture.client_asking("Hello.").step().await;
            let replies = fixture.provider.take_calls();
            let labels: &[(&str, &str)] = if fixture.stream {
                &[("text/plain", ""), ("", "\n"), ("application/json", "\u{feff}"), ("text/event-stream", "\u{feff}")]
            } else {
                &[("text/event-stream", ""), ("text/event-stream", "\n ")]
            };
            for (label, start) in labels {
                for chunk_size in [2, 1 << 20] {
                    fixture.script(replies.iter().map(|call| {
                        Reply::raw(200, label, [start.as_bytes(), &call.reply_body].concat()).in_chunks_of(chunk_size)
                    }));
                    let response = fixture.post(fixture.client_asking("Hello.").request().to_string()).await;
                    let text = response.text();
                    assert_eq!((response.status, fixture.provider.take_calls().len()), (200, 2), "{label}: {text}");
                    assert!(text.contains("Fin") && response.cut.is_none(), "{label}: {text}");
                    assert!(!text.contains("tools__load") && !text.contains('\u{feff}'), "{label}: {text}");
                }
            }
        })
        .await;
}

#[tokio::test]
async fn a_streams_head_does_not_wait_for_a_slow_first_event() {
    proxy_with(ALL_DEFERRED)
        .streamed(true)
        .run(async |fixture| {
            let gate = Gate::new();
            fixture.script([Reply::model().wait(At::Event(0), &gate)]);
            let client = fixture.client_asking("Hello.");
            let opening = client.open(fixture.api.path(), client.request().to_string());
            let opened = tokio::time::timeout(Duration::from_secs(20), opening).await.expect("the head");
            gate.open();
            assert!(Response::read(opened).await.events().len() > 2);
        })
        .await;
}

#[tokio::test]
async fn a_reply_that_is_paid_for_is_delivered_past_the_buffer_limit() {
    proxy_with("limits.buffered = \"100KB\"")
        .streamed(false)
        .run(async |fixture| {
            fixture.script([Reply::text(&"x".repeat(300_000))]);
            assert_eq!(fixture.client_asking("Hello.").step().await.text.len(), 300_000);
            // The overdraft is paid back, and no more than that.
            fixture.wait_for_metric("in_flight_requests", &[], 0).await;
            fixture.assert_serves().await;
            let large = fixture.client_asking(&"x".repeat(150_000)).request().to_string();
            assert_our_error(fixture.api, &fixture.post(large).await, 503, "limits.buffered");
        })
        .await;
}

#[tokio::test]
async fn a_call_that_is_held_back_counts_towards_the_buffer_limit() {
    agent_on_vendors()
        .config(&format!("limits.buffered = \"200KB\"\n{SERVER_TOOLS_DEFERRED}"))
        .streamed(true)
        .run(async |fixture| {
            let gate = Gate::new();
            let arguments = json!({"id": "x".repeat(400_000)}).to_string();
            fixture.script([Reply::blocks([Block::call(DEFERRED_TOOL, arguments)]).wait(At::End, &gate)]);
            let holder = fixture.client_asking("Hello.");
            let other = async {
                gate.reached_by(1).await;
                let refused = async || fixture.client_asking("Hi.").send().await.err();
                let failure = eventually("the limit to be reached", refused).await;
                gate.open();
                failure.response
            };
            let (_, refused) = tokio::join!(holder.send(), other);
            assert_our_error(fixture.api, &refused, 503, "limits.buffered");
        })
        .await;
}
