//! The Responses API over WebSocket: lanes, the connection's memory of unstored responses, warm-ups and steering.
//!
//! Each `response.create` becomes a streamed call to the engine, so it is validated, cached, billed and scripted as one
//! over HTTP is. Its [`Call`] has the message as it came in `raw_body`, and the headers of the handshake.

use std::{collections::HashMap, io, sync::Arc};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use super::{
    super::json::{Json, merged, remove},
    At, Call, Fault, Reply,
    engine::Engine,
    outgoing::Outgoing,
    server::{Step, steps},
};

/// The one key with which a socket cannot be opened.
pub const REFUSED_KEY: &str = "sk-refused";

struct Connection {
    engine: Arc<Mutex<Engine>>,
    headers: HeaderMap,
    /// `None` cuts the connection.
    outbox: mpsc::UnboundedSender<Option<Value>>,
    /// The latest response of each lane.
    latest: Mutex<HashMap<String, Held>>,
    /// The lane of each running response, by its id.
    running: Mutex<HashMap<String, String>>,
    /// The input that waits for each steered response's successor.
    steering: Mutex<HashMap<String, Vec<Value>>>,
}

/// A response in the connection's memory.
#[derive(Clone)]
struct Held {
    id: Value,
    /// The nearest of its ancestors that is stored, which may be itself, and all the items since.
    stored_ancestor: Value,
    items: Vec<Value>,
}

pub fn is_asked_for(request: &Request<Incoming>) -> bool {
    request.headers().contains_key("sec-websocket-key") && request.uri().path().ends_with("/responses")
}

/// Answers the handshake, and serves the socket in a task of its own.
pub fn accept(request: Request<Incoming>, engine: Arc<Mutex<Engine>>) -> Response<UnsyncBoxBody<Bytes, io::Error>> {
    let headers = request.headers().clone();
    let head = Response::builder().header("x-request-id", engine.lock().id("req_"));
    let body = |text: String| Full::new(Bytes::from(text)).map_err(io::Error::other).boxed_unsync();
    if headers.get("authorization").is_some_and(|key| key.as_bytes().ends_with(REFUSED_KEY.as_bytes())) {
        let error =
            json!({"error": {"code": "invalid_api_key", "message": "Incorrect API key provided."}, "status": 401});
        return head.status(401).header("content-type", "text/plain").body(body(error.to_string())).expect("a reply");
    }
    let accept_key = derive_accept_key(headers["sec-websocket-key"].as_bytes());
    tokio::spawn(async move {
        if let Ok(socket) = hyper::upgrade::on(request).await {
            serve(WebSocketStream::from_raw_socket(TokioIo::new(socket), Role::Server, None).await, headers, engine)
                .await;
        }
    });
    let head = head.status(101).header("connection", "upgrade").header("upgrade", "websocket");
    head.header("sec-websocket-accept", accept_key).body(body(String::new())).expect("a reply")
}

async fn serve(mut socket: WebSocketStream<TokioIo<Upgraded>>, headers: HeaderMap, engine: Arc<Mutex<Engine>>) {
    let (outbox, mut events) = mpsc::unbounded_channel();
    let (latest, running, steering) = Default::default();
    let connection = Arc::new(Connection { engine, headers, outbox, latest, running, steering });
    let (mut lanes, mut tasks) = (HashMap::new(), JoinSet::new());
    loop {
        let text = tokio::select! {
            event = events.recv() => {
                let Some(event) = event.flatten() else { return };
                let _ = socket.send(Message::text(event.to_string())).await;
                continue;
            }
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) => Bytes::from(text),
                Some(Ok(_)) => continue,
                _ => return,
            },
        };
        let event: Value = serde_json::from_slice(&text).unwrap_or_default();
        let lane = event["stream_id"].text().to_owned();
        if !lane.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
            connection.refuse("", "invalid_stream_id", "Invalid 'stream_id'.");
        } else if event["type"] == "response.create" {
            let queue = lanes.entry(lane.clone()).or_insert_with(|| {
                let (queue, requests) = mpsc::unbounded_channel();
                tasks.spawn(connection.clone().run_lane(lane, requests));
                queue
            });
            let _ = queue.send((text, event));
        } else if event["type"] == "response.steer" {
            connection.steer(&event);
        } else {
            connection.refuse(&lane, "invalid_event", "The message is no event that this server knows.");
        }
    }
}

impl Connection {
    async fn run_lane(self: Arc<Self>, lane: String, mut requests: mpsc::UnboundedReceiver<(Bytes, Value)>) {
        while let Some((text, mut request)) = requests.recv().await {
            let mut response = self.respond(&lane, text, &request).await;
            while self.steering.lock().contains_key(response["id"].text()) {
                if response["output"].list().iter().any(|item| item["type"] == "function_call") {
                    let steer = json!({"id": "steer_1", "previous_response_id": response["id"]});
                    self.send(&lane, json!({"type": "response.steer.pending", "steer": steer}));
                    break;
                }
                request = merged(request, json!({"previous_response_id": response["id"], "input": []}));
                response = self.respond(&lane, Bytes::new(), &request).await;
            }
        }
    }

    fn steer(&self, event: &Value) {
        let id = event["previous_response_id"].text();
        let steer = json!({"id": "steer_1", "previous_response_id": id});
        match self.running.lock().get(id) {
            Some(lane) => {
                self.steering.lock().entry(id.into()).or_default().extend(items_of(&event["input"]));
                self.send(lane, json!({"type": "response.steer.accepted", "steer": steer}));
            }
            None => self.send("", json!({"type": "response.steer.failed", "steer": steer})),
        }
    }

    /// Sends one response's events. Returns the response, or null if it did not come to its end.
    async fn respond(&self, lane: &str, text: Bytes, request: &Value) -> Value {
        let parent_id = &request["previous_response_id"];
        let parent = self.latest.lock().values().find(|held| held.id == *parent_id).cloned();
        let mut held =
            parent.unwrap_or(Held { id: Value::Null, stored_ancestor: parent_id.clone(), items: Vec::new() });
        held.items.extend(self.steering.lock().remove(parent_id.text()).unwrap_or_default());
        held.items.extend(items_of(&request["input"]));
        let outgoing = self.call_engine(text, request, &held);
        if outgoing.status != 200 {
            self.latest.lock().retain(|held_in, held| held_in != lane || held.id != *parent_id);
            let body = serde_json::from_slice(&outgoing.events.concat()).unwrap_or_default();
            self.send(lane, merged(json!({"type": "error", "status": outgoing.status}), body));
            return Value::Null;
        }
        for (_, fault) in outgoing.reply.faults.iter().filter(|(at, _)| *at == At::Head) {
            self.suffer(fault).await;
        }
        let steps = steps(&outgoing);
        self.engine.lock().cache.write(outgoing.writes);
        let mut ended = Value::Null;
        for step in steps {
            let mut event = match step {
                Step::Send(frame) => event_in(&frame),
                Step::Fault(fault) => {
                    self.suffer(&fault).await;
                    continue;
                }
            };
            if let Some(response) = event.get_mut("response") {
                response["previous_response_id"] = parent_id.clone();
                if response["status"] == "in_progress" {
                    self.running.lock().insert(response["id"].text().into(), lane.into());
                } else {
                    ended = response.clone();
                    self.remember(lane, held.clone(), response);
                }
            }
            self.send(lane, event);
        }
        ended
    }

    /// The engine knows only stored responses, so it is given what the connection holds as part of the input.
    fn call_engine(&self, text: Bytes, request: &Value, held: &Held) -> Outgoing {
        let is_warm_up = request["generate"] == false;
        let mut body = request.clone();
        for field in ["type", "stream_id", "generate", "previous_response_id"] {
            remove(&mut body, field);
        }
        body["stream"] = true.into();
        body["input"] = held.items.clone().into();
        if !held.stored_ancestor.is_null() {
            body["previous_response_id"] = held.stored_ancestor.clone();
        } else if is_warm_up && held.items.is_empty() {
            body["input"] = "".into();
        }
        let (method, path, headers) = ("POST".into(), "/v1/responses".into(), self.headers.clone());
        let call = Call { method, path, headers, raw_body: text, body: body.to_string().into(), ..Call::default() };
        let mut engine = self.engine.lock();
        engine.counts.socket_requests += 1;
        if !is_warm_up {
            return engine.answer(call);
        }
        let scripts = std::mem::replace(&mut engine.scripts, vec![(String::new(), Reply::blocks([]))]);
        let outgoing = engine.answer(call);
        engine.scripts = scripts;
        outgoing
    }

    fn remember(&self, lane: &str, mut held: Held, response: &Value) {
        self.running.lock().remove(response["id"].text());
        held.id = response["id"].clone();
        held.items.extend_from_slice(response["output"].list());
        if response["store"] == true && !response["output"].list().is_empty() {
            held.stored_ancestor = held.id.clone();
            held.items.clear();
        }
        self.latest.lock().insert(lane.into(), held);
    }

    async fn suffer(&self, fault: &Fault) {
        match fault {
            Fault::Wait(gate) => gate.pass().await,
            Fault::Cut => drop(self.outbox.send(None)),
            _ => {}
        }
    }

    fn refuse(&self, lane: &str, code: &str, message: &str) {
        let error = json!({"type": "invalid_request_error", "code": code, "message": message, "param": null});
        self.send(lane, json!({"type": "error", "error": error, "status": 400}));
    }

    fn send(&self, lane: &str, mut event: Value) {
        if !lane.is_empty() {
            event["stream_id"] = lane.into();
        }
        let _ = self.outbox.send(Some(event));
    }
}

fn items_of(input: &Value) -> Vec<Value> {
    match input.as_str() {
        Some(text) => vec![json!({"role": "user", "content": text})],
        None => input.list().to_vec(),
    }
}

fn event_in(frame: &[u8]) -> Value {
    let frame = String::from_utf8_lossy(frame);
    frame.lines().find_map(|line| line.strip_prefix("data: ")?.parse().ok()).expect("a whole event")
}
