//! Limits, back-pressure and shutdown.

use futures_util::SinkExt;
use tokio::io::AsyncWriteExt;

use super::*;

async fn assert_closed(socket: &mut Socket, code: u16, cause: &str) {
    let closed = socket.close_frame().await.expect("a close frame");
    assert!(closed.0 == code && closed.1.starts_with("warmfront") && closed.1.contains(cause), "{closed:?}");
}

#[track_caller]
fn assert_our_error_event(event: &Value, status: u16, cause: &str) {
    assert!(event["type"] == "error" && event["status"] == status, "{event}");
    assert!(event["error"]["message"].text().contains(cause), "{event}");
}

#[tokio::test]
async fn a_message_past_a_limit_closes_the_socket_and_names_the_limit() {
    let config = "[limits]\nbody = \"1MB\"\nevent = \"10KB\"\nbuffered = \"200KB\"\nbody_timeout = \"1s\"";
    let mut bare = Bare::start(config).await;
    for (size, code, limit) in [(2_000_000, 1009, "limits.body,"), (900_000, 1013, "limits.buffered")] {
        let (mut client, mut server) = bare.open(RESPONSES).await;
        client.send_event(&merged(hello(), json!({"input": "x".repeat(size)}))).await;
        assert_closed(&mut client, code, limit).await;
        assert!(matches!(server.next().await, Some(Message::Close(_))));
    }
    let (mut client, _server) = bare.open(RESPONSES).await;
    client.stream.get_mut().write_all(b"\x81\x85").await.unwrap();
    assert_closed(&mut client, 1008, "limits.body_timeout").await;

    let (mut client, mut server) = bare.open(RESPONSES).await;
    begin(&mut client, &mut server, "resp_1").await;
    server.send(Message::text("x".repeat(20_000))).await;
    assert_closed(&mut client, 1009, "limits.event").await;
    assert_eq!(bare.log.endings(4).await, ["413 refused", "503 refused", "408 refused", "200 failed"]);
}

#[tokio::test]
async fn a_request_past_a_limit_gets_an_error_in_its_turn_and_the_socket_goes_on() {
    let mut bare = Bare::start("[limits]\nrequests = 1\ntools = 1").await;
    let (mut client, mut server) = bare.open(RESPONSES).await;
    begin(&mut client, &mut server, "resp_1").await;
    client.send_event(&hello()).await;
    client.send_event(&merged(hello(), json!({"stream_id": "other"}))).await;
    let at_once = client.next_event().await;
    assert_our_error_event(&at_once, 503, "limits.requests");
    assert_eq!(at_once["stream_id"], "other");
    pass(&mut server, &mut client, completed("resp_1")).await;
    assert_our_error_event(&client.next_event().await, 503, "limits.requests");

    let tools: Vec<_> = catalog::tools(2).iter().map(|tool| tool.to_json(Api::Responses)).collect();
    client.send_event(&merged(hello(), json!({"tools": tools}))).await;
    assert_our_error_event(&client.next_event().await, 400, "limits.tools");
    begin(&mut client, &mut server, "resp_2").await;
}

#[tokio::test]
async fn a_socket_holds_its_place_among_the_connections_until_it_closes() {
    let mut bare = Bare::start("limits.connections = 1").await;
    let (mut client, mut server) = bare.open(RESPONSES).await;
    begin(&mut client, &mut server, "resp_1").await;
    assert_eq!(bare.try_open(RESPONSES, &[]).await.err().unwrap().status, 503);
    drop((client, server));
    eventually("a free place", async || bare.try_open(RESPONSES, &[]).await.ok()).await;
}

#[tokio::test]
async fn silence_counts_only_while_a_response_is_due() {
    let mut bare = Bare::start("[limits]\nidle_timeout = \"1s\"\nheader_timeout = \"1s\"").await;
    let (mut idle, mut idles_server) = bare.open(RESPONSES).await;
    begin(&mut idle, &mut idles_server, "resp_1").await;
    pass(&mut idles_server, &mut idle, completed("resp_1")).await;

    let (mut client, mut server) = bare.open(RESPONSES).await;
    begin(&mut client, &mut server, "resp_2").await;
    assert_closed(&mut client, 1011, "limits.idle_timeout").await;
    assert_eq!(bare.log.endings(2).await, ["200 ok", "200 upstream_error"]);
    begin(&mut idle, &mut idles_server, "resp_3").await;
}

#[tokio::test]
async fn a_peer_that_does_not_read_holds_the_other_back_and_loses_nothing() {
    let mut bare = Bare::start("").await;
    let (mut one, mut other) = bare.open(RESPONSES).await;
    let message = Message::binary(vec![7; 256 << 10]);
    for _ in 0..2 {
        let mut sent = 1;
        while tokio::time::timeout(Duration::from_millis(300), one.stream.send(message.clone())).await.is_ok() {
            sent += 1;
            assert!(sent < 400, "the proxy has taken 100 MB that nobody reads");
        }
        pass(&mut other, &mut one, json!({"type": "the other way is open"})).await;
        let read_all = async {
            for _ in 0..sent {
                assert!(other.next().await.as_ref() == Some(&message));
            }
        };
        tokio::join!(one.stream.flush(), read_all).0.unwrap();
        std::mem::swap(&mut one, &mut other);
    }
}

#[tokio::test]
async fn shutdown_lets_running_responses_finish_and_then_closes_with_1001() {
    let mut bare = Bare::start("").await;
    let idle = [bare.open(RESPONSES).await, bare.open(REALTIME).await];
    let (mut client, mut server) = bare.open(RESPONSES).await;
    begin(&mut client, &mut server, "resp_1").await;
    bare.proxy.signal("TERM");
    for (mut client, mut server) in idle {
        assert_closed(&mut client, 1001, "shutting down").await;
        assert_eq!(server.close_frame().await.unwrap().0, 1001);
    }
    client.send_event(&merged(hello(), json!({"stream_id": "late"}))).await;
    assert_our_error_event(&client.next_event().await, 503, "shutting down");
    pass(&mut server, &mut client, completed("resp_1")).await;
    assert_closed(&mut client, 1001, "shutting down").await;
    drop((client, server));
    assert!(bare.proxy.exited().await.success());
    assert_eq!(bare.log.endings(2).await, ["503 refused", "200 ok"]);
}

#[tokio::test]
async fn the_deadline_of_a_shutdown_cuts_a_response_and_still_records_it() {
    let mut bare = Bare::start("limits.shutdown_timeout = \"100ms\"").await;
    let (mut client, mut server) = bare.open(RESPONSES).await;
    begin(&mut client, &mut server, "resp_1").await;
    bare.proxy.signal("TERM");
    assert_eq!(client.close_frame().await, None);
    bare.proxy.exited().await;
    assert_eq!(bare.log.endings(1).await, ["200 cancelled"]);
}
