//! Replies that the vendors really sent.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;

use crate::harness::*;
use crate::support::sockets::Listener;

/// Input, read, written and output, by the vendors' definitions and none of the proxy's code.
pub fn tokens(reply: &str) -> [u64; 4] {
    let events = reply.lines().filter_map(|line| line.strip_prefix("data:")?.parse::<Value>().ok());
    let mut usage = json!({});
    for value in reply.parse::<Value>().into_iter().chain(events) {
        for reported in [&value["usage"], &value["message"]["usage"], &value["response"]["usage"]] {
            let stated = reported.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
            stated.for_each(|(key, count)| usage[key] = count.clone());
        }
    }
    let sum = |pointers: &[&str]| pointers.iter().filter_map(|pointer| usage.pointer(pointer)?.as_u64()).sum::<u64>();
    let inside = |key: &str| sum(&[&format!("/input_tokens_details/{key}"), &format!("/prompt_tokens_details/{key}")]);
    let (read, written) = (inside("cached_tokens"), inside("cache_write_tokens"));
    [
        sum(&["/input_tokens", "/prompt_tokens"]) - read - written,
        sum(&["/cache_read_input_tokens"]) + read,
        sum(&["/cache_creation_input_tokens"]) + written,
        sum(&["/output_tokens", "/completion_tokens"]),
    ]
}

pub fn counted(metrics: &Metrics) -> [u64; 4] {
    let [input, read, output] =
        ["input", "cache_read", "output"].map(|kind| metrics.sum_or_zero("tokens_total", &[("kind", kind)]) as u64);
    [input, read, metrics.sum_or_zero("tokens_total", &[]) as u64 - input - read - output, output]
}

/// An upstream that answers with the exchange in `tape`, and puts the request's body beside it.
pub async fn player(tape: Arc<Mutex<(Value, Bytes)>>) -> Listener {
    Listener::start(move |socket| {
        let tape = tape.clone();
        let play = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let tape = tape.clone();
            async move {
                let body = request.collect().await.unwrap().to_bytes();
                let (exchange, heard) = &mut *tape.lock();
                *heard = body;
                let mut head = http::Response::builder().status(exchange["status"].count() as u16);
                for (name, value) in exchange["headers"].as_object().into_iter().flatten() {
                    head = head.header(name, text(value));
                }
                head.header("content-type", exchange["content_type"].text()).body(Full::new(reply_bytes(exchange)))
            }
        });
        hyper::server::conn::http1::Builder::new()
            .serve_connection(hyper_util::rt::TokioIo::new(socket), play)
            .map(drop)
    })
    .await
}

pub fn reply_bytes(exchange: &Value) -> Bytes {
    let reply = text(&exchange["response"]);
    if exchange["encoding"] == "base64" { STANDARD.decode(reply).unwrap().into() } else { reply.into() }
}

pub fn text(body: &Value) -> String {
    body.as_str().map_or_else(|| body.to_string(), str::to_owned)
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn every_recorded_reply_passes_and_is_counted_exactly() {
    let tape = Arc::new(Mutex::default());
    let (upstream, mut wrong, mut played) = (player(tape.clone()).await, Vec::new(), 0);
    let files: Vec<_> =
        std::fs::read_dir(shared_path("data/exchanges")).unwrap().map(|entry| entry.unwrap().path()).collect();
    for (mode, file) in [OBSERVE, ""].into_iter().flat_map(|mode| files.iter().map(move |file| (mode, file))) {
        let proxy = Launch::built()
            .config(&format!("{mode}{}", vendor_upstreams(&format!("http://{}", upstream.host), "")))
            .start();
        let (exchanges, mut expected) = (std::fs::read_to_string(file).unwrap().parse::<Value>().unwrap(), [0; 4]);
        for (number, exchange) in exchanges.list().iter().enumerate() {
            let (path, reply) = (exchange["path"].text(), text(&exchange["response"]));
            let api = Api::ALL.into_iter().find(|api| path.contains(&api.path()[3..])).unwrap();
            let client = greeting(api, exchange["content_type"].text().contains("event-stream"), &proxy);
            let request = text(
                &Some(exchange["request"].clone()).filter(|request| !request.is_null()).unwrap_or(client.request()),
            );
            tape.lock().0 = exchange.clone();
            let response = Response::read(client.open(path, request.clone()).await).await;
            let metrics = proxy
                .metrics_when("the count", |metrics| metrics.sum_or_zero("requests_total", &[]) > number as f64)
                .await;
            expected.iter_mut().zip(tokens(&reply)).for_each(|(sum, count)| *sum += count);
            let checks = [
                ("status", u64::from(response.status) == exchange["status"].count() && response.cut.is_none()),
                ("request", mode != OBSERVE || tape.lock().1 == request),
                (
                    "reply",
                    if mode == OBSERVE { response.text() == reply } else { tokens(&response.text()) == tokens(&reply) },
                ),
                ("tokens", counted(&metrics) == expected),
                (
                    "outcome",
                    ["failed", "upstream_error"]
                        .iter()
                        .all(|outcome| metrics.sum_or_zero("requests_total", &[("outcome", outcome)]) == 0.0),
                ),
            ];
            let failed = checks.into_iter().filter(|(_, holds)| !holds);
            wrong.extend(failed.map(|(what, _)| format!("{what} of {} #{number} {mode}", file.display())));
            played += usize::from(mode == OBSERVE);
        }
    }
    eprintln!("{played} exchanges in {} files, in each mode", files.len());
    assert!(played > 0 && wrong.is_empty(), "{wrong:#?}");
}
