//! A stand-in for an OpenTelemetry collector, which takes OTLP in JSON and answers as a test tells it to.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::harness::sockets::{Identity, Listener, read_head};
use crate::harness::*;

/// It serves on loopback until it is dropped.
pub struct Collector {
    pub url: String,
    state: Arc<Mutex<State>>,
    _listener: Listener,
}

#[derive(Default)]
struct State {
    /// The next replies' statuses and bodies. After them, every batch is accepted.
    script: VecDeque<(u16, &'static str)>,
    spans: Vec<Value>,
}

impl Collector {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let listener = Listener::start(move |socket| answer(socket, shared.clone())).await;
        Self { url: format!("http://{}", listener.host), state, _listener: listener }
    }

    pub async fn with_tls(identity: &Identity) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let (shared, acceptor) = (state.clone(), identity.acceptor("http/1.1"));
        let listener = Listener::start(move |socket| {
            let (state, handshake) = (shared.clone(), acceptor.accept(socket));
            async move {
                if let Ok(socket) = handshake.await {
                    answer(socket, state).await;
                }
            }
        });
        let listener = listener.await;
        Self { url: format!("https://{}", listener.host), state, _listener: listener }
    }

    pub fn script(&self, replies: impl IntoIterator<Item = (u16, &'static str)>) {
        self.state.lock().script.extend(replies);
    }

    /// Takes the spans that have been accepted so far. Each has its attributes as further members.
    pub fn take_spans(&self) -> Vec<Value> {
        std::mem::take(&mut self.state.lock().spans)
    }

    /// Waits for the next batch, and takes its spans.
    pub async fn next_spans(&self) -> Vec<Value> {
        eventually("spans", async || Some(self.take_spans()).filter(|spans| !spans.is_empty())).await
    }
}

async fn answer(mut socket: impl AsyncRead + AsyncWrite + Unpin, state: Arc<Mutex<State>>) {
    let head = read_head(&mut socket).await;
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).expect("a length");
    let mut body = vec![0; length.parse().unwrap()];
    socket.read_exact(&mut body).await.unwrap();
    let (status, reply) = state.lock().script.pop_front().unwrap_or((200, "{}"));
    if status == 200 {
        let batch: Value = serde_json::from_slice(&body).unwrap();
        let spans = batch["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
        state.lock().spans.extend(spans.iter().map(flatten));
    }
    let response = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{reply}", reply.len());
    socket.write_all(response.as_bytes()).await.unwrap();
    let _ = socket.shutdown().await;
}

fn flatten(span: &Value) -> Value {
    let mut flat = span.clone();
    for attribute in span["attributes"].as_array().unwrap() {
        flat[attribute["key"].text()] = plain(&attribute["value"]);
    }
    flat
}

fn plain(typed: &Value) -> Value {
    let (kind, value) = typed.as_object().unwrap().iter().next().unwrap();
    match kind.as_str() {
        "intValue" => value.text().parse::<u64>().unwrap().into(),
        "arrayValue" => value["values"].as_array().unwrap().iter().map(plain).collect(),
        _ => value.clone(),
    }
}
