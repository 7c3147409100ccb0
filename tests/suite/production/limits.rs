//! Past a limit the client gets a quick error in the provider's shape, and the next client is served.

use super::*;
use crate::support::sockets::{self, Listener};

async fn assert_refused(stage: &mut Stage, body: impl Into<bytes::Bytes>, status: u16, cause: &str) {
    assert_our_error(stage.api, &stage.post(body).await, status, cause);
    assert!(stage.provider.calls().is_empty());
    stage.counts("requests_total", &[("outcome", "refused")], 1).await;
    stage.client.headers.clear();
    stage.serves().await;
}

fn request_of(stage: &Stage, bytes: usize) -> String {
    let empty = stage.asking("").request().to_string().len();
    stage.asking(&"x".repeat(bytes - empty)).request().to_string()
}

#[tokio::test]
async fn body_size() {
    for http2 in [false, true] {
        stages("limits.body = \"100KB\"")
            .run(async |stage| {
                stage.client.http = Http::new(http2);
                let large = request_of(stage, 4_000_000);
                assert_refused(stage, large, 413, "limits.body").await;
                for (bytes, status) in [(102_400, 200), (102_401, 413)] {
                    assert_eq!(stage.post(request_of(stage, bytes)).await.status, status);
                }
                let body = request_of(stage, 102_401);
                let head = format!(
                    "POST {} HTTP/1.1\r\nhost: x\r\nconnection: close\r\ntransfer-encoding: chunked",
                    stage.api.path()
                );
                let answer = sockets::converse(
                    &stage.proxy.url(),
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
    stages("")
        .streamed(true)
        .run(async |stage| assert_eq!(stage.post(request_of(stage, 3_000_000)).await.status, 200))
        .await;
}

#[tokio::test]
async fn decompressed_size() {
    for encoding in [Encoding::Gzip, Encoding::Zstd] {
        stages("limits.decompressed = \"100KB\"")
            .run(async |stage| {
                stage.client.headers.push(("content-encoding".into(), encoding.name().into()));
                let body = encoding.encode(request_of(stage, 102_401).as_bytes());
                assert_refused(stage, body, 413, "limits.decompressed").await;
            })
            .await;
    }
}

#[tokio::test]
async fn nesting() {
    for place in ["\"Hello.\"", "\"query\"]"] {
        stages("")
            .run(async |stage| {
                let deep = "[".repeat(100_000) + &"]".repeat(100_000) + if place.ends_with(']') { "]" } else { "" };
                let body = stage.asking("Hello.").request().to_string().replacen(place, &deep, 1);
                assert_refused(stage, body, 400, "limits.nesting").await;
            })
            .await;
    }
}

#[tokio::test]
async fn tools() {
    stages("limits.tools = 5")
        .run(async |stage| {
            let body = stage.asking("Hello.").with_tools(catalog::tools(6)).request().to_string();
            assert_refused(stage, body, 400, "limits.tools").await;
        })
        .await;
}

#[tokio::test]
async fn event_size() {
    for mode in [DEFERRED, OBSERVE] {
        stages(&format!("{mode}limits.event = \"20KB\""))
            .streamed(true)
            .run(async |stage| {
                stage.provider.script([Reply::text(&"x".repeat(600_000)).in_chunks_of(4_000)]);
                match stage.asking("Hello.").send().await {
                    // What we only observe is never ours to end.
                    Ok(answer) => assert_eq!((mode, answer.text.len()), (OBSERVE, 600_000)),
                    Err(failure) => {
                        assert!(mode == DEFERRED && failure.response.text().contains("limits.event"), "{failure:.900}")
                    }
                }
                stage.serves().await;
            })
            .await;
    }
}

#[tokio::test]
async fn buffered_bytes() {
    stages("limits.buffered = \"300KB\"")
        .run(async |stage| {
            let (gate, body) = (Gate::new(), request_of(stage, 200_000));
            stage.provider.script([Reply::model().wait(At::Head, &gate)]);
            let second = async {
                gate.reached_by(1).await;
                let response = stage.post(body.clone()).await;
                gate.open();
                response
            };
            let (first, second) = tokio::join!(stage.post(body.clone()), second);
            assert_our_error(stage.api, &second, 503, "limits.buffered");
            stage.counts("in_flight_requests", &[], 0).await;
            assert_eq!((first.status, stage.post(body).await.status), (200, 200));
        })
        .await;
}

#[tokio::test]
async fn a_stream_holds_its_connection_and_its_slot_until_it_ends() {
    for limit in ["limits.connections", "limits.requests"] {
        stages(&format!("{limit} = 1"))
            .run(async |stage| {
                let gate = Gate::new();
                let first = stage.held(At::End, &gate).await;
                let refused =
                    Client { http: Http::default(), ..stage.asking("Hi.") }.send().await.unwrap_err().response;
                assert_our_error(stage.api, &refused, 503, limit);
                assert!(refused.header("retry-after").is_some());
                gate.open();
                first.await.unwrap().unwrap();
                stage.client.http = Http::default();
                eventually("a free slot", async || stage.asking("Hi.").send().await.ok()).await;
            })
            .await;
    }
}

#[tokio::test]
async fn slow_senders() {
    let stage =
        stages("limits.header_timeout = \"300ms\"\nlimits.body_timeout = \"300ms\"").start(Api::Chat, false).await;
    let url = stage.proxy.url();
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
    stage.counts("in_flight_requests", &[], 0).await;
}

#[tokio::test]
async fn connecting() {
    let silent = Listener::silent().await;
    let config = format!("limits.connect_timeout = \"100ms\"\n{}", upstreams(&format!("https://{}", silent.host), ""));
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
        let mut stage = stages(limits).start(api, true).await;
        let gates = [(); 5].map(|()| Gate::new());
        stage.provider.script([gates
            .iter()
            .zip(1..)
            .fold(Reply::text(&prose(50)), |reply, (gate, at)| reply.wait(At::Event(at), gate))]);
        stage.client.http = Http::new(http2);
        let dawdle = async {
            for gate in &gates {
                tokio::time::sleep(Duration::from_millis(550)).await;
                gate.open();
            }
        };
        tokio::join!(stage.serves(), dawdle);
    };
    futures_util::future::join_all([(Api::Messages, false), (Api::Responses, true), (Api::Chat, false)].map(outlasts))
        .await;
}
