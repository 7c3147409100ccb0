//! Sockets that OpenAI really served.

use super::*;
use crate::support::sockets::Listener;

async fn replay_refusal(exchange: &Value) {
    let body = exchange["response"].text();
    let (status, kind, length) = (&exchange["status"], exchange["content_type"].text(), body.len());
    let reply = format!("HTTP/1.1 {status} No\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\r\n{body}");
    let upstream = Listener::start(move |mut socket| {
        let reply = reply.clone();
        async move {
            sockets::read_head(&mut socket).await;
            tokio::io::AsyncWriteExt::write_all(&mut socket, reply.as_bytes()).await.unwrap();
        }
    })
    .await;
    let proxy = Launch::built().config(&vendor_upstreams(&format!("http://{}", upstream.host), "")).start();
    let headers = [("connection", "Upgrade"), ("upgrade", "websocket")];
    let refusal = Http::default().send("GET", &(proxy.url() + exchange["path"].text()), &headers, "").await;
    assert!(refusal.status == *status && refusal.header("content-type") == Some(kind), "{refusal:?}");
    assert_eq!(refusal.text(), body);
}

async fn replay_socket(config: &str, exchanges: &[Value]) {
    let mut bare = Bare::start(config).await;
    let (mut client, mut server) = bare.open(exchanges[0]["path"].text()).await;
    for (number, exchange) in exchanges.iter().enumerate() {
        let request = Message::text(serde_json::to_string_pretty(&exchange["request"]).unwrap());
        client.send(request.clone()).await;
        assert_eq!(server.next().await, Some(request));
        for event in exchange["response"].list() {
            server.send(Message::text(event.text())).await;
            assert_eq!(client.next().await, Some(Message::text(event.text())));
        }
        let last: Value = exchange["response"].list().last().unwrap().text().parse().unwrap();
        let row = bare.log.rows("responses", number + 1).await.remove(number);
        if last["type"] == "error" {
            assert_eq!((&row["status"], &row["tokens"]), (&last["status"], &Value::Null));
            continue;
        }
        let usage = &last["response"]["usage"];
        let read = usage["input_tokens_details"]["cached_tokens"].count();
        let expected = [usage["input_tokens"].count() - read, read, usage["output_tokens"].count()];
        assert_eq!(["input", "cache_read", "output"].map(|kind| row["tokens"][kind].count()), expected);
        assert!(expected[0] > 0 && row["outcome"] == "ok" && row["dollars"].as_f64() > Some(0.0), "{row}");
    }
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn every_recorded_socket_passes_byte_for_byte_and_is_counted_exactly() {
    let mut played = 0;
    for entry in std::fs::read_dir(shared_path("data/exchanges-next")).unwrap().map(Result::unwrap) {
        if !entry.file_name().to_string_lossy().starts_with("websocket-") {
            continue;
        }
        eprintln!("{}", entry.path().display());
        let exchanges: Value = std::fs::read_to_string(entry.path()).unwrap().parse().unwrap();
        if exchanges[0]["status"] == 101 {
            replay_socket(OBSERVE, exchanges.list()).await;
            replay_socket("", exchanges.list()).await;
        } else {
            replay_refusal(&exchanges[0]).await;
        }
        played += 1;
    }
    assert!(played > 0);
}
