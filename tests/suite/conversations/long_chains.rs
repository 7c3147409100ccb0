//! A long chain of stored responses costs the journal the same at each turn, and still shows nothing of ours.
//!
//! The simulated provider renders the whole chain for each call, which is too slow here. So these tests have an
//! upstream of their own, whose model loads a tool before each answer.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use crate::harness::*;

/// What the upstream holds of its one conversation.
#[derive(Default, Serialize, Deserialize)]
struct Held {
    items: Vec<Value>,
    /// For each response, where its output stands in `items`. Its input is all before that.
    outputs: Vec<usize>,
}

/// The upstream, a proxy, and a client that names its last response.
struct Chain {
    held: Arc<Mutex<Held>>,
    proxy: Proxy,
    client: Client,
    last_id: Value,
    turns: usize,
}

#[tokio::test]
async fn each_turn_stores_as_much_as_an_early_one() {
    let mut chain = Chain::start(Launch::chosen(), Held::default()).await;
    let late_turn = std::env::var("WARMFRONT_TURNS").map_or(500, |turns| turns.parse().expect("a number"));
    let early = chain.bytes_per_turn_around(50).await;
    let late = chain.bytes_per_turn_around(late_turn).await;
    println!("A turn stores {early} bytes at turn 50, and {late} at turn {late_turn}.");
    assert!(early > 0 && late < early * 11 / 10, "{early} bytes became {late}");
    chain.proxy.restart();
    chain.assert_shows_nothing_of_ours().await;
}

#[tokio::test]
async fn a_chain_that_outlives_the_retention_time_still_hides_its_first_items() {
    let mut machine = Machine::new();
    let mut chain = Chain::start(machine.host(Launch::built()), Held::default()).await;
    chain.proxy.restart_with(|launch| launch.config(&format!("{ALL_DEFERRED}journal.retention = \"10h\"\n")));
    chain.go_on_to(60).await;
    for _ in 0..5 {
        machine.advance(Duration::from_hours(3));
        chain.go_on_to(chain.turns + 1).await;
    }
    chain.proxy.restart();
    chain.assert_shows_nothing_of_ours().await;
}

/// This version's chain is left in `target/tmp/released-chain`. See `released.rs` for what to do with it.
#[tokio::test]
async fn a_chain_that_any_release_stored_goes_on_and_hides_all() {
    let own = Path::new(env!("CARGO_TARGET_TMPDIR")).join("released-chain");
    record(&own).await;
    let released = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released")).unwrap();
    for folder in released.map(|folder| folder.unwrap().path()).chain([own]) {
        let state = tempfile::tempdir().unwrap();
        fs::copy(folder.join("chain.db"), state.path().join("journal.db")).unwrap();
        let (held, last_id) = serde_json::from_slice(&fs::read(folder.join("chain.json")).unwrap()).unwrap();
        let started = Chain::start(Launch::built().state(state.path()), held).await;
        let mut chain = Chain { last_id, turns: RECORDED_TURNS, ..started };
        chain.assert_shows_nothing_of_ours().await;
        chain.go_on_to(RECORDED_TURNS * 3).await;
        chain.assert_shows_nothing_of_ours().await;
    }
}

async fn record(folder: &Path) {
    let mut chain = Chain::start(Launch::chosen(), Held::default()).await;
    chain.go_on_to(RECORDED_TURNS).await;
    chain.proxy.signal("TERM");
    chain.proxy.exited().await;
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).unwrap();
    chain.journal().execute("VACUUM INTO ?", [folder.join("chain.db").to_str()]).unwrap();
    fs::write(folder.join("chain.json"), json!([*chain.held.lock(), chain.last_id]).to_string()).unwrap();
}

impl Chain {
    async fn start(launch: Launch, held: Held) -> Chain {
        let held = Arc::new(Mutex::new(held));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = format!("openai=http://{}", listener.local_addr().unwrap());
        tokio::spawn(serve(listener, held.clone()));
        let config = format!("{ALL_DEFERRED}journal.retention = \"36500d\"\n");
        let proxy = launch.flags(&["--upstream", &upstream]).config(&config).start();
        let client = Client::new(Api::Responses, proxy.address());
        Chain { held, proxy, client, last_id: Value::Null, turns: 0 }
    }

    /// One of the tools comes and goes, so that the chain has notices of ours as well as hidden turns.
    fn request(&self) -> Value {
        let count = if self.turns % 10 < 5 { 4 } else { 3 };
        let tools: Vec<Value> = (0..count).map(|index| catalog::small_tool(index).to_json(Api::Responses)).collect();
        let mut request = json!({"model": self.client.model, "tools": tools, "input": [question(self.turns)]});
        if !self.last_id.is_null() {
            request["previous_response_id"] = self.last_id.clone();
        }
        request
    }

    async fn go_on_to(&mut self, turns: usize) {
        while self.turns < turns {
            let reply = self.client.post("/v1/responses", &self.request()).await.json();
            assert_eq!(reply["output"].list().len(), 1, "{reply}");
            self.last_id = reply["id"].clone();
            self.turns += 1;
        }
    }

    async fn bytes_per_turn_around(&mut self, turn: usize) -> i64 {
        self.go_on_to(turn - 30).await;
        let before = self.stored_bytes();
        self.go_on_to(turn + 30).await;
        (self.stored_bytes() - before) / 60
    }

    fn journal(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.proxy.state().join("journal.db")).unwrap()
    }

    fn stored_bytes(&self) -> i64 {
        self.journal().query_row("SELECT sum(length(value)) FROM records", [], |row| row.get(0)).unwrap()
    }

    /// Checks the last response, its input items, and a compacted history that keeps every item.
    async fn assert_shows_nothing_of_ours(&self) {
        let spoken: Vec<Value> = (0..self.turns).flat_map(|turn| [question(turn), answer(turn)]).collect();
        assert!(self.held.lock().items.len() >= spoken.len() * 2, "there is nothing to hide");
        let (last_answer, input) = spoken.split_last().unwrap();
        assert_eq!(self.fetch("").await["output"], json!([last_answer]));
        assert_eq!(self.fetch("/input_items").await["data"].list(), input);
        let compacted = self.client.post("/v1/responses/compact", &self.request()).await.json();
        assert_eq!(compacted["output"].list(), [spoken, vec![question(self.turns)]].concat());
    }

    async fn fetch(&self, suffix: &str) -> Value {
        let url = format!("{}/v1/responses/{}{suffix}", self.proxy.url(), self.last_id.text());
        let credential = format!("Bearer {}", self.client.key);
        self.client.http.send("GET", &url, &[("authorization", &credential)], "").await.json()
    }
}

impl Held {
    fn answer(&mut self, path: &str, body: &Value) -> Value {
        match path.split('/').skip(3).collect::<Vec<_>>()[..] {
            [] => self.generate(body),
            ["compact"] => {
                let output = [&self.items, body["input"].list()].concat();
                json!({"id": "resp_compacted", "object": "response.compaction", "output": output})
            }
            [id] => self.response(number_of(id)),
            [id, _] => json!({"object": "list", "data": self.items[..self.outputs[number_of(id)]], "has_more": false}),
            _ => panic!("a request for {path}"),
        }
    }

    fn generate(&mut self, body: &Value) -> Value {
        // The proxy sends a hidden turn's request with all that the client's had.
        let previous = body["previous_response_id"].as_str();
        self.items.truncate(previous.map_or(0, |id| self.outputs[number_of(id)] + 1));
        self.items.extend_from_slice(body["input"].list());
        let number = self.outputs.len();
        let load = json!({
            "type": "function_call", "id": format!("fc_{number:024}"), "call_id": format!("call_{number:024}"),
            "name": "tools__load", "arguments": json!({"names": [TOOL]}).to_string(),
        });
        self.outputs.push(self.items.len());
        self.items.push(if number.is_multiple_of(2) { load } else { answer(number / 2) });
        self.response(number)
    }

    fn response(&self, number: usize) -> Value {
        json!({
            "id": format!("resp_{number:024}"), "object": "response", "status": "completed",
            "output": [self.items[self.outputs[number]]], "usage": {"input_tokens": 2000, "output_tokens": 10},
        })
    }
}

async fn serve(listener: TcpListener, held: Arc<Mutex<Held>>) {
    while let Ok((socket, _)) = listener.accept().await {
        let held = held.clone();
        let service = service_fn(move |request| respond(request, held.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn respond(
    request: http::Request<Incoming>,
    held: Arc<Mutex<Held>>,
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    let reply = held.lock().answer(head.uri.path(), &body).to_string();
    Ok(http::Response::builder().header("content-type", "application/json").body(reply.into()).unwrap())
}

fn number_of(id: &str) -> usize {
    id.trim_start_matches("resp_").parse().expect("one of our ids")
}

fn question(turn: usize) -> Value {
    json!({"role": "user", "content": format!("Question {turn}.")})
}

fn answer(turn: usize) -> Value {
    let content = json!([{"type": "output_text", "text": format!("Answer {turn}.")}]);
    json!({"type": "message", "id": format!("msg_{turn:024}"), "role": "assistant", "content": content})
}

/// Enough for a list of our items to be longer than a page.
const RECORDED_TURNS: usize = 36;
