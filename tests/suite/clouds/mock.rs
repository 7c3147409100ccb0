//! A cloud that says just what a test tells it to, and keeps each request as it came.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

pub const CONVERSE: &str = "/model/global.anthropic.claude-opus-5-5/converse";
pub const INVOKE: &str = "/model/global.anthropic.claude-opus-5-5/invoke";
pub const GEMINI: &str = "/v1beta/models/gemini-4-neon:generateContent";

/// The input tokens in each of the usual replies, which have no output. So a reply costs a tenth of the list price.
pub const TOKENS: u64 = 100_000;

/// A server on loopback.
pub struct Mock {
    listener: sockets::Listener,
    received: Arc<Mutex<Vec<Received>>>,
}

/// A request as the mock got it.
#[derive(Clone, Debug)]
pub struct Received {
    pub head: String,
    pub body: String,
}

/// What the mock answers.
pub struct Canned {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Mock {
    /// Answers each request with a few words, in the API of its path.
    pub async fn start() -> Self {
        Self::answering(|request, _| Canned::usual(request)).await
    }

    /// `answer` is also given the number of the requests that came before.
    pub async fn answering(answer: impl Fn(&Received, usize) -> Canned + Send + Sync + 'static) -> Self {
        let received = Arc::<Mutex<Vec<Received>>>::default();
        let shared = Arc::new((answer, received.clone()));
        let listener = sockets::Listener::start(move |mut socket| {
            let shared = shared.clone();
            async move {
                let (answer, received) = &*shared;
                let mut request = Received { head: sockets::read_head(&mut socket).await, body: String::new() };
                if request.head.is_empty() {
                    return;
                }
                let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
                (&mut socket).take(length).read_to_string(&mut request.body).await.unwrap();
                let canned = answer(&request, received.lock().len());
                received.lock().push(request);
                let _ = socket.write_all(&canned.bytes()).await;
            }
        })
        .await;
        Self { listener, received }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.listener.host)
    }

    /// A section for an upstream that leads here, and is named after its kind.
    pub fn upstream(&self, kind: &str) -> String {
        format!("[upstreams.{kind}]\nkind = '{kind}'\nurl = '{}'\n", self.url())
    }

    /// A proxy whose three clouds all lead here. `settings` stand above their sections.
    pub fn proxy(&self, settings: &str) -> Proxy {
        let upstreams = ["bedrock", "vertex", "gemini"].map(|kind| self.upstream(kind)).concat();
        Launch::built().config(&format!("{settings}\n{upstreams}")).start()
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    pub fn last(&self) -> Received {
        self.received().pop().expect("a request")
    }
}

impl Received {
    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Canned {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, headers: vec![("content-type", "application/json".into())], body: body.to_string().into() }
    }

    pub fn usual(request: &Received) -> Self {
        let path = request.target();
        let body = if path.contains("/converse") {
            json!({
                "output": {"message": {"role": "assistant", "content": [{"text": "Hello."}]}},
                "stopReason": "end_turn",
                "usage": {"inputTokens": TOKENS, "outputTokens": 0, "totalTokens": TOKENS},
            })
        } else if path.contains("enerateContent") {
            json!({
                "candidates": [{"content": {"role": "model", "parts": [{"text": "Hello."}]}, "finishReason": "STOP"}],
                "usageMetadata": {"promptTokenCount": TOKENS, "totalTokenCount": TOKENS},
            })
        } else if path.contains("/responses") {
            json!({
                "id": "resp_1", "object": "response", "status": "completed", "output": [],
                "usage": {"input_tokens": TOKENS, "output_tokens": 0},
            })
        } else {
            message(json!({"type": "text", "text": "Hello."}), 0)
        };
        Self::json(200, &body)
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    fn bytes(&self) -> Vec<u8> {
        let mut head =
            format!("HTTP/1.1 {} \r\nconnection: close\r\ncontent-length: {}\r\n", self.status, self.body.len());
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        [head.as_bytes(), b"\r\n", &self.body].concat()
    }
}

/// A reply in the Messages API.
pub fn message(block: Value, output_tokens: u64) -> Value {
    json!({
        "id": "msg_bdrk_0123456789abcdef", "type": "message", "role": "assistant", "model": "claude-opus-5-5",
        "stop_reason": if block["type"] == "text" { "end_turn" } else { "tool_use" },
        "content": [block],
        "usage": {"input_tokens": TOKENS, "output_tokens": output_tokens},
    })
}

/// A block in which Claude asks our loader for the tool `a__one`.
pub fn load_call() -> Value {
    json!({"type": "tool_use", "id": "toolu_bdrk_0123456789abcdef", "name": "tools__load", "input": {"names": ["a__one"]}})
}

pub fn claude_on_vertex(project: &str, location: &str) -> String {
    format!("/v1/projects/{project}/locations/{location}/publishers/anthropic/models/claude-opus-5-5:rawPredict")
}

/// A request in the API of this path, with a system prompt of `tokens` and these tools.
pub fn prompt(path: &str, tokens: usize, tools: &[&str]) -> Value {
    let system = prose(tokens);
    let schema = json!({"type": "object", "properties": {}});
    let each = |define: &dyn Fn(&str, String) -> Value| -> Vec<Value> {
        tools.iter().map(|name| define(name, prose(tokens))).collect()
    };
    let (mut body, field, value) = if path.contains("/converse") {
        let tools = each(
            &|name, about| json!({"toolSpec": {"name": name, "description": about, "inputSchema": {"json": schema}}}),
        );
        let body = json!({"system": [{"text": system}], "messages": [{"role": "user", "content": [{"text": "Hi"}]}]});
        (body, "toolConfig", json!({"tools": tools}))
    } else if path.contains("enerateContent") {
        let tools = each(&|name, about| json!({"name": name, "description": about, "parametersJsonSchema": schema}));
        let contents = json!([{"role": "user", "parts": [{"text": "Hi"}]}]);
        let body = json!({"systemInstruction": {"parts": [{"text": system}]}, "contents": contents});
        (body, "tools", json!([{"functionDeclarations": tools}]))
    } else if path.contains("/responses") {
        let tools =
            each(&|name, about| json!({"type": "function", "name": name, "description": about, "parameters": schema}));
        (json!({"model": "openai.gpt-5.6-terra", "instructions": system, "input": "Hi"}), "tools", json!(tools))
    } else {
        let tools = each(&|name, about| json!({"name": name, "description": about, "input_schema": schema}));
        let mut body = json!({"max_tokens": 100, "system": system, "messages": [{"role": "user", "content": "Hi"}]});
        if path.contains("/messages") {
            body["model"] = "anthropic.claude-opus-5-5".into();
        } else {
            body["anthropic_version"] = "2026-10-21".into();
        }
        (body, "tools", json!(tools))
    };
    if !tools.is_empty() {
        body[field] = value;
    }
    body
}

/// Sends a body with a bearer token, or with none if that is empty.
pub async fn post(proxy: &Proxy, path: &str, token: &str, body: &Value) -> Response {
    let bearer = format!("Bearer {token}");
    let headers = [("content-type", "application/json"), ("authorization", &*bearer)];
    let headers = if token.is_empty() { &headers[..1] } else { &headers };
    Http::default().send("POST", &(proxy.url() + path), headers, body.to_string()).await
}

/// Sends a short prompt with no tools.
pub async fn greet(proxy: &Proxy, path: &str, token: &str) -> Response {
    post(proxy, path, token, &prompt(path, 5, &[])).await
}
