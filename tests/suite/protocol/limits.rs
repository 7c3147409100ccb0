//! Past a limit the client gets a quick error in the provider's shape, and the next client is served.

use crate::harness::*;
use crate::support::sockets::Listener;

async fn assert_refused(fixture: &mut Fixture, body: impl Into<bytes::Bytes>, status: u16, cause: &str) {
    assert_our_error(fixture.api, &fixture.post(body).await, status, cause);
    assert!(fixture.provider.calls().is_empty());
    fixture.wait_for_metric("requests_total", &[("outcome", "refused")], 1).await;
    fixture.client.headers.clear();
    fixture.assert_serves().await;
}

fn request_of(fixture: &Fixture, bytes: usize) -> String {
    let empty = fixture.client_asking("").request().to_string().len();
    fixture.client_asking(&"x".repeat(bytes - empty)).request().to_string()
}

#[tokio::test]
async fn body_size() {
    for http2 in [false, true] {
        proxy_with("limits.body = \"100KB\"")
            .run(async |fixture| {
                fixture.client.http = Http::new(http2);
                let large = request_of(fixture, 4_000_000);
                assert_refused(fixture, large, 413, "limits.body").await;
                for (bytes, status) in [(102_400, 200), (102_401, 413)] {
                    assert_eq!(fixture.post(request_of(fixture, bytes)).await.status, status);
                }
                let body = request_of(fixture, 102_401);
                let head = format!(
                    "POST {} HTTP/1.1\r\nhost: x\r\nconnection: close\r\ntransfer-encoding: chunked",
                    fixture.api.path()
                );
                let answer = sockets::converse(
                    &fixture.proxy.url(),
                    format!("{head}\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len()),
                )
                .await;
                assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");
            })
            .await;
    }
}

#[tokio::test]
async fn a_body_of_several_megabytes_passes_by_default() {
    proxy_with("")
        .streamed(true)
        .run(async |fixture| assert_eq!(fixture.post(request_of(fixture, 3_000_000)).await.status, 200))
        .await;
}

#[tokio::test]
async fn decompressed_size() {
    for encoding in [Encoding::Gzip, Encoding::Zstd] {
        proxy_with("limits.decompressed = \"100KB\"")
            .run(async |fixture| {
                fixture.client.headers.push(("content-encoding".into(), encoding.name().into()));
                let body = encoding.encode(request_of(fixture, 102_401).as_bytes());
                assert_refused(fixture, body, 413, "limits.decompressed").await;
            })
            .await;
    }
}

#[tokio::test]
async fn nesting() {
    for place in ["\"Hello.\"", "\"query\"]"] {
        proxy_with("")
            .run(async |fixture| {
                let deep = "[".repeat(100_000) + &"]".repeat(100_000) + if place.ends_with(']') { "]" } else { "" };
                let body = fixture.client_asking("Hello.").request().to_string().replacen(place, &deep, 1);
                assert_refused(fixture, body, 400, "limits.nesting").await;
            })
            .await;
    }
}

#[tokio::test]
async fn tools() {
    proxy_with("limits.tools = 5")
        .run(async |fixture| {
            let body = fixture.client_asking("Hello.").with_tools(catalog::tools(6)).request().to_string();
            assert_refused(fixture, body, 400, "limits.tools").await;
        })
        .await;
}

#[tokio::test]
async fn event_size() {
    for mode in [ALL_DEFERRED, OBSERVE] {
        proxy_with(&format!("{mode}limits.event = \"20KB\""))
            .streamed(true)
            .run(async |fixture| {
                fixture.provider.script([Reply::text(&"x".repeat(600_000)).in_chunks_of(4_000)]);
                match fixture.client_asking("Hello.").send().await {
                    // What we only observe is never ours to end.
                    Ok(answer) => {
                        assert_eq!((mode, answer.text.len()), (OBSERVE, 600_000));
                        fixture.wait_for_metric("requests_total", &[("outcome", "ok")], 1).await;
                    }
                    Err(failure) => {
                        assert!(
                            mode == ALL_DEFERRED && failure.response.text().contains("limits.event"),
                            "{failure:.900}"
                        )
                    }
                }
                fixture.assert_serves().await;
            })
            .await;
    }
}

#[tokio::test]
async fn buffered_bytes() {
    proxy_with("limits.buffered = \"300KB\"")
        .run(async |fixture| {
            let (gate, body) = (Gate::new(), request_of(fixture, 200_000));
            fixture.provider.script([Reply::model().wait(At::Head, &gate)]);
            let second = async {
                gate.reached_by(1).await;
                let response = fixture.post(body.clone()).await;
                gate.open();
                response
            };
            let (first, second) = tokio::join!(fixture.post(body.clone()), second);
            assert_our_error(fixture.api, &second, 503, "limits.buffered");
            fixture.wait_for_metric("in_flight_requests", &[], 0).await;
            assert_eq!((first.status, fixture.post(body).await.status), (200, 200));
        })
        .await;
}

#[tokio::test]
async fn a_stream_holds_its_connection_and_its_slot_until_it_ends() {
    for limit in ["limits.connections", "limits.requests"] {
        proxy_with(&format!("{limit} = 1"))
            .run(async |fixture| {
                let gate = Gate::new();
                let first = fixture.hold_request(At::End, &gate).await;
                let refused =
                    Client { http: Http::default(), ..fixture.client_asking("Hi.") }.send().await.unwrap_err().response;
                assert_our_error(fixture.api, &refused, 503, limit);
                assert!(refused.header("retry-after").is_some());
                gate.open();
                first.await.unwrap().unwrap();
                fixture.client.http = Http::default();
                eventually("a free slot", async || fixture.client_asking("Hi.").send().await.ok()).await;
            })
            .await;
    }
}

#[tokio::test]
async fn slow_senders() {
    let fixture =
        proxy_with("limits.header_timeout = \"300ms\"\nlimits.body_timeout = \"300ms\"").start(Api::Chat, false).await;
    let url = fixture.proxy.url();
    let whole = "GET /v1/models HTTP/1.1\r\nhost: x\r\n\r\n";
    let http2 = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    for start in ["", "P", "POST /v1/messages HTTP/1.1\r\nhost: x", http2, whole, &format!("{whole}GET /")] {
        sockets::converse(&url, start).await;
    }
    for path in Api::ALL.map(Api::path).into_iter().chain(["/v1/files"]) {
        let answer =
            sockets::converse(&url, format!("POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n{{")).await;
        assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("limits.body_timeout"), "{answer}");

        let (mut reading, mut writing) = tokio::io::split(sockets::connect(&url).await);
        let trickle = async {
            let head = format!("POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: 9999\r\n\r\n");
            for piece in [head.as_str()].into_iter().chain([" "; 500]) {
                let _ = tokio::io::AsyncWriteExt::write_all(&mut writing, piece.as_bytes()).await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            head = sockets::read_head(&mut reading) => assert!(head.starts_with("HTTP/1.1 408"), "{head}"),
            () = trickle => panic!("{path} lets a sender trickle for ever"),
        }
    }
    fixture.wait_for_metric("in_flight_requests", &[], 0).await;
}

#[tokio::test]
async fn connecting() {
    let silent = Listener::silent().await;
    let config =
        format!("limits.connect_timeout = \"100ms\"\n{}", vendor_upstreams(&format!("https://{}", silent.host), ""));
    let proxy = Launch::built().config(&config).start();
    for (api, stream) in Api::ways() {
        let response = greeting(api, stream, &proxy).send().await.unwrap_err().response;
        assert_our_error(api, &response, 502, "limits.connect_timeout");
    }
}

#[tokio::test]
async fn a_stream_that_keeps_talking_outlasts_every_timeout() {
    let limits = "limits = { idle_timeout = \"2s\", header_timeout = \"1s\", body_timeout = \"1s\" }";
    let outlasts = async |(api, http2)| {
        let mut fixture = proxy_with(limits).start(api, true).await;
        let gates = [(); 5].map(|()| Gate::new());
        fixture.provider.script([gates
            .iter()
            .zip(1..)
            .fold(Reply::text(&prose(50)), |reply, (gate, at)| reply.wait(At::Event(at), gate))]);
        fixture.client.http = Http::new(http2);
        let dawdle = async {
            for gate in &gates {
                tokio::time::sleep(Duration::from_millis(550)).await;
                gate.open();
            }
        };
        tokio::join!(fixture.assert_serves(), dawdle);
    };
    futures_util::future::join_all([(Api::Messages, false), (Api::Responses, true), (Api::Chat, false)].map(outlasts))
        .await;
}

#[tokio::test]
async fn a_message_of_countless_blocks_is_refused() {
    proxy_with("")
        .streamed(false)
        .run(async |fixture| {
            let history = if fixture.api == Api::Responses { "input" } else { "messages" };
            let body =
                format!(r#"{{"model":"any","{history}":[{{"role":"user","content":[{}0]}}]}}"#, "0,".repeat(400_000));
            assert_our_error(fixture.api, &fixture.post(body).await, 400, "messages and blocks");
        })
        .await;
}
