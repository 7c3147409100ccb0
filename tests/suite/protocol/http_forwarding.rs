//! What the proxy does not know passes, over either version of HTTP.

use http::Version;

use crate::harness::*;

#[tokio::test]
async fn both_versions_of_http_work_on_both_sides_over_pooled_connections() {
    for (tls, upstream) in [(false, Version::HTTP_11), (true, Version::HTTP_2)] {
        proxy_with(&format!("server.workers = 1\n{ALL_DEFERRED}"))
            .tls(tls)
            .run(async |fixture| {
                for http2 in [false, true, false, true] {
                    let mut client = Client { http: Http::new(http2), ..fixture.client.clone() };
                    assert_eq!(client.run(&task::call(TOOL)).await.called(), [TOOL]);
                }
                assert!(fixture.provider.calls().iter().all(|call| call.version == upstream));
                let counts = fixture.provider.counts();
                assert!(counts.calls == 12 && counts.connections <= if tls { 1 } else { 4 }, "{counts:?}");
                fixture.assert_metrics_match_bill().await;
            })
            .await;
    }
}

#[tokio::test]
async fn unknown_paths_pass_with_their_method_query_and_body() {
    for tls in [false, true] {
        let fixture = proxy_with("").tls(tls).start(Api::Chat, false).await;
        let binary: Vec<u8> = (0..=255).cycle().take(300_000).collect();
        let requests: [(_, &[u8]); 7] = [
            ("GET", b""),
            ("HEAD", b""),
            ("OPTIONS", b""),
            ("DELETE", b""),
            ("POST", b""),
            ("POST", &binary),
            ("PATCH", b"{ }"),
        ];
        for (http2, (method, body)) in [false, true].into_iter().flat_map(|http2| requests.map(|sent| (http2, sent))) {
            // Over HTTP/2 the simulated provider wrongly sends a body with its reply to HEAD.
            if tls && method == "HEAD" {
                continue;
            }
            let path = "/v9/future%20thing//a%2Fb?x=%2F&x=2&empty=";
            let url = fixture.proxy.url() + path;
            let response = Http::new(http2).send(method, &url, &[("x-future", "kept")], body.to_vec()).await;
            let call = fixture.provider.last_call();
            assert_eq!((&*call.method, &*call.path, call.header("x-future")), (method, path, Some("kept")));
            assert!(call.raw_body == body, "{method} changed its body");
            assert_eq!(
                response.header("content-length"),
                Some(&*call.reply_body.len().to_string()),
                "{method} {tls} {http2}"
            );
            assert!(response.cut.is_none() && (method == "HEAD" || response.body == call.reply_body), "{response:?}");
        }
    }
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_and_the_others_pass() {
    proxy_with("")
        .run(async |fixture| {
            let hops = [("connection", "x-hop"), ("x-hop", "1"), ("keep-alive", "timeout=5"), ("te", "gzip")];
            let ours = [("proxy-authorization", "Basic eDp5"), ("x-warmfront-mode", "optimize")];
            let kept = [("x-twice", "a"), ("x-twice", "b"), ("user-agent", "agent/1")];
            let add = |client: Client, (name, value): &(&str, &str)| client.with_header(name, value);
            let client = hops.iter().chain(&ours).chain(&kept).fold(fixture.client_asking("Hello."), add);
            let add = |reply: Reply, (name, value): &(&str, &str)| reply.header(name, value);
            fixture.provider.script([hops.iter().chain(&kept).fold(Reply::model(), add)]);
            let (response, call) = (client.send().await.unwrap().response, fixture.provider.last_call());
            for headers in [&response.headers, &call.headers] {
                assert!(hops.iter().chain(&ours).all(|(name, _)| !headers.contains_key(*name)), "{headers:?}");
                assert_eq!(Vec::from_iter(headers.get_all("x-twice")), ["a", "b"]);
            }
            assert_eq!(call.header("host"), Some(sockets::host(&fixture.provider.url())));
            assert_eq!(call.headers.keys_len(), fixture.client.request_headers().len() + 4, "{:?}", call.headers);
        })
        .await;
}

#[tokio::test]
async fn a_reply_keeps_its_bytes_and_its_usage_however_it_is_spelled_and_split() {
    type Edit = fn(String) -> String;
    let edits: [(&str, Edit); 6] = [
        ("nothing", |reply| reply),
        ("CRLF", |reply| reply.replace('\n', "\r\n")),
        ("no space", |reply| reply.replace("data: ", "data:")),
        ("comments", |reply| reply.replace("\n\nd", "\n\n: alive\n\nd").replace("\n\ne", "\n\n: alive\n\ne")),
        ("an event", |reply| reply.replacen("\n\n", "\n\nevent: future\nid: 7\ndata: {\"type\":\"future\"}\n\n", 1)),
        ("a lone surrogate", |reply| reply.replace('🙂', r"\ud83d")),
    ];
    for mode in [OBSERVE, ALL_RESIDENT] {
        proxy_with(mode)
            .run(async |fixture| {
                let (reply, mut sent) = (fixture.direct_reply("Voilà 東京 🙂 ñ").await, 0);
                let output = fixture.provider.bill().of("output") as usize;
                for (index, (name, edit)) in edits.into_iter().enumerate() {
                    for size in [if index < 2 { 1 } else { 61 }, usize::MAX] {
                        fixture.provider.script([fixture.raw_reply(edit(reply.clone())).in_chunks_of(size)]);
                        let response = fixture.post(fixture.client_asking("Hello.").request().to_string()).await;
                        // Unless it only observes, the proxy adds pings while an event is slow to arrive.
                        let pings = ["event: ping\ndata: {\"type\":\"ping\"}\n\n", ": ping\n\n"]
                            .into_iter()
                            .filter(|_| mode != OBSERVE);
                        let [got, wanted] = [response.text(), edit(reply.clone())]
                            .map(|text| pings.clone().fold(text, |text, ping| text.replace(ping, "")));
                        assert_eq!((got, response.cut), (wanted, None), "{name}, by {size}");
                        sent += 1;
                        fixture.wait_for_metric("tokens_total", &[("kind", "output")], output * sent).await;
                    }
                }
                fixture.wait_for_metric("requests_total", &[("outcome", "ok")], sent).await;
            })
            .await;
    }
}

#[tokio::test]
async fn a_lone_surrogate_in_a_tool_keeps_its_bytes() {
    proxy_with(ALL_RESIDENT)
        .run(async |fixture| {
            let body = fixture.client_asking("Hello.").request().to_string().replace("Contract", r"\ud83d");
            let (response, call) = (fixture.post(body).await, fixture.provider.last_call());
            assert_eq!((call.text().matches(r"\ud83d").count(), &response.body), (5, &call.reply_body));
        })
        .await;
}

#[tokio::test]
async fn the_providers_errors_pass_once_with_their_headers() {
    proxy_with(ALL_DEFERRED)
        .run(async |fixture| {
            let page = Reply::raw(502, "text/html", "<h1>Bad gateway</h1>");
            let errors = [401, 403, 429, 500, 529].map(Reply::error);
            for reply in errors.into_iter().chain([page, Reply::error(404).encoded(Encoding::Gzip)]) {
                fixture.provider.script([reply.header("retry-after", "7")]);
                let response = fixture.client_asking("Hello.").send().await.unwrap_err().response;
                let [call] = &fixture.provider.take_calls()[..] else { panic!("it was not sent just once") };
                assert_eq!((response.status, &response.body), (call.status, &call.reply_body));
                assert_eq!((response.header("retry-after"), response.header("content-encoding")), (Some("7"), None));
            }
            for (outcome, count) in [("rejected", 3), ("rate_limited", 1), ("upstream_error", 3)] {
                fixture.wait_for_metric("requests_total", &[("outcome", outcome)], count).await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_compressed_reply_is_counted_and_its_events_are_not_held_back() {
    for mode in [OBSERVE, ALL_DEFERRED] {
        proxy_with(mode)
            .run(async |fixture| {
                for encoding in [Encoding::Gzip, Encoding::Zstd] {
                    let (gate, client) =
                        (Gate::new(), fixture.client_asking("Hello.").with_header("accept-encoding", "gzip"));
                    let reply = Reply::text("Early, and then late.").encoded(encoding);
                    fixture.provider.script([reply.wait(At::After("Early".into()), &gate)]);
                    if !fixture.stream {
                        gate.open();
                    }
                    let opened = client.open(fixture.api.path(), client.request().to_string()).await;
                    let reading = Response::read_until(opened, |body| {
                        String::from_utf8_lossy(body).contains("Early").then(|| gate.open());
                        false
                    });
                    let response = tokio::time::timeout(Duration::from_secs(30), reading).await.expect("early text");
                    assert_eq!(response.header("content-encoding"), None);
                    assert_eq!(client.read(&client.request(), response).unwrap().text, "Early, and then late.");
                }
                fixture.assert_metrics_match_bill().await;
            })
            .await;
    }
}

#[tokio::test]
async fn a_body_that_is_not_decoded_or_not_changed_keeps_its_bytes_and_its_encoding() {
    proxy_with(OBSERVE)
        .run(async |fixture| {
            let plain = fixture.client_asking("Hello.").request().to_string().into_bytes();
            let (gzip, zstd) = (Encoding::Gzip.encode(&plain), Encoding::Zstd.encode(&plain));
            let bodies = [
                ("gzip", &gzip[..], 200),
                ("zstd", &zstd, 200),
                ("gzip", &gzip[..gzip.len() / 2], 400),
                ("zstd", &zstd[..zstd.len() / 2], 400),
                ("future", &plain, 200),
                ("identity", b"\xff\xfe{\0}\0", 400),
            ];
            for (encoding, body, status) in bodies {
                fixture.client.headers = vec![("content-encoding".into(), encoding.into())];
                let (response, call) = (fixture.post(body.to_vec()).await, fixture.provider.last_call());
                assert!(call.raw_body == body && call.header("content-encoding") == Some(encoding), "{encoding}");
                assert_eq!((response.status, &response.body), (status, &call.reply_body));
            }
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_call_and_what_was_billed_is_counted() {
    for http2 in [false, true] {
        proxy_with(ALL_DEFERRED)
            .tls(http2)
            .run(async |fixture| {
                fixture.client.http = Http::new(http2);
                for (left, at) in [(1, At::Head), (2, At::Event(1))] {
                    let request = fixture.hold_request(at, &Gate::new()).await;
                    if left == 2 && fixture.stream {
                        // The stream's first event must have reached the proxy for its usage to be known.
                        fixture.proxy.metrics().await;
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                    request.abort();
                    let cancelled = async || (fixture.provider.counts().abandoned == left).then_some(());
                    eventually("the call to be cancelled", cancelled).await;
                    fixture.wait_for_metric("requests_total", &[("outcome", "cancelled")], left).await;
                }
                let mut billed = 0;
                if (fixture.api, fixture.stream) == (Api::Messages, true) {
                    billed += fixture.provider.last_call().bill.prompt();
                }

                // A hidden turn has been paid for by the time that the next call begins.
                let gate = Gate::new();
                fixture.provider.take_calls();
                fixture.provider.script([Reply::model(), Reply::model().wait(At::Head, &gate)]);
                let client = fixture.client_asking(&task::call(TOOL));
                tokio::select! { _ = client.send() => panic!("the reply was held"), () = gate.reached_by(1) => {} }
                fixture.wait_for_metric("requests_total", &[("outcome", "cancelled")], 3).await;
                fixture.wait_for_metric("in_flight_requests", &[], 0).await;
                let prompts = fixture.metric("tokens_total", &[]).await
                    - fixture.metric_or_zero("tokens_total", &[("kind", "output")]).await;
                assert_eq!(prompts, (billed + fixture.provider.calls()[0].bill.prompt()) as f64);
            })
            .await;
    }
}

#[tokio::test]
async fn a_client_that_waits_for_leave_to_send_gets_it() {
    use tokio::io::AsyncWriteExt;
    let fixture = proxy_with("").start(Api::Chat, false).await;
    let (body, mut socket) =
        (fixture.client_asking("Hello.").request().to_string(), sockets::connect(&fixture.proxy.url()).await);
    let head = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    for (bytes, status) in [(head, "HTTP/1.1 100"), (body, "HTTP/1.1 200")] {
        socket.write_all(bytes.as_bytes()).await.unwrap();
        assert!(sockets::read_head(&mut socket).await.starts_with(status));
    }
}
