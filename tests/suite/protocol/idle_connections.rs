//! A connection that the upstream may be closing gets no request.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use crate::harness::*;
use crate::support::sockets::{Listener, read_head};

/// A server whose closing of an idle connection is always still on its way when the next request is sent.
async fn upstream(header: &'static str, timeout: Duration) -> Listener {
    Listener::start(move |mut socket| async move {
        let mut idle_since: Option<Instant> = None;
        while !read_head(&mut socket).await.is_empty() {
            socket.read_exact(&mut [0; 2]).await.unwrap();
            if idle_since.is_some_and(|since| since.elapsed() >= timeout) {
                return;
            }
            let reply = format!("HTTP/1.1 200 OK\r\n{header}content-length: 2\r\n\r\n{{}}");
            socket.write_all(reply.as_bytes()).await.unwrap();
            idle_since = Some(Instant::now());
        }
    })
    .await
}

/// The statuses of requests that are sent after these pauses, in milliseconds.
async fn statuses(upstream: &Listener, pauses: &[u64]) -> Vec<u16> {
    let config = format!("server.workers = 1\n{}", vendor_upstreams(&format!("http://{}", upstream.host), ""));
    let proxy = Launch::built().config(&config).start();
    let url = format!("{}/v1/chat/completions", proxy.url());
    let mut statuses = Vec::new();
    for pause in pauses {
        tokio::time::sleep(Duration::from_millis(*pause)).await;
        statuses.push(Http::new(false).send("POST", &url, &[("authorization", "Bearer sk-a")], "{}").await.status);
    }
    statuses
}

#[tokio::test]
async fn an_announced_timeout_is_honoured() {
    let upstream = upstream("keep-alive: timeout=1, max=100\r\n", Duration::from_secs(1)).await;
    assert_eq!(statuses(&upstream, &[0, 1100]).await, [200, 200]);
}

#[tokio::test]
async fn a_long_announced_timeout_keeps_the_connection() {
    let upstream = upstream("keep-alive: timeout=60\r\n", Duration::from_secs(60)).await;
    assert_eq!(statuses(&upstream, &[0, 4200]).await, [200, 200]);
    assert_eq!(upstream.connections(), 1);
}

#[tokio::test]
async fn the_common_timeout_of_five_seconds_need_not_be_announced() {
    let upstream = upstream("", Duration::from_secs(5)).await;
    assert_eq!(statuses(&upstream, &[0, 5100]).await, [200, 200]);
}

#[tokio::test]
async fn a_shorter_timeout_is_learned_and_the_lost_request_is_not_sent_again() {
    let upstream = upstream("", Duration::from_secs(1)).await;
    assert_eq!(statuses(&upstream, &[0, 1100, 0, 1500]).await, [200, 502, 200, 200]);
}
