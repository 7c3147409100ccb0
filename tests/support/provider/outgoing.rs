//! Replies, streams and errors as each route puts them on the wire.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use super::{
    super::{
        Api, Route,
        event_stream::{self, Frame},
        json::merged,
    },
    Bill, Reply,
    cache::Writes,
    chat, converse,
    envelope::Envelope,
    gemini, messages, openai,
    prompt::Refusal,
    responses,
};

/// A reply, ready for the socket.
#[derive(Default)]
pub struct Outgoing {
    pub status: u16,
    pub content_type: &'static str,
    pub events: Vec<Bytes>,
    /// What each event says, where its bytes are not plain server-sent events.
    pub event_texts: Vec<String>,
    pub error_event: Bytes,
    pub writes: Writes,
    /// Its script, with the provider's own headers added.
    pub reply: Reply,
}

const OVERLOADED: &str = "Overloaded";

impl Outgoing {
    pub fn json(status: u16, body: &Value) -> Outgoing {
        Outgoing::raw(status, "application/json", body.to_string().into())
    }

    pub fn raw(status: u16, content_type: &'static str, body: Bytes) -> Outgoing {
        let events = vec![body.slice(..body.len() / 2), body.slice(body.len() / 2..)];
        Outgoing { status, content_type, events, ..Outgoing::default() }
    }

    /// An error in the form of its route. A path that is no route's gets OpenAI's.
    pub fn error(route: Option<Route>, refusal: &Refusal) -> Outgoing {
        // Only Anthropic has a status of its own for an overloaded server.
        let common_status = if refusal.status == 529 { 503 } else { refusal.status };
        let is_googles_own = matches!(refusal.status, 401 | 403 | 404 | 429);
        match route {
            Some(Route::Invoke | Route::Converse) => {
                let kind = format!("{}:http://internal.amazon.com/coral/com.amazon.bedrock/", exception(common_status));
                let outgoing = Outgoing::json(common_status, &json!({"message": refusal.message}));
                Outgoing { reply: Reply::model().header("x-amzn-errortype", &kind), ..outgoing }
            }
            Some(Route::Gemini | Route::VertexGemini) => {
                Outgoing::json(common_status, &google_error(common_status, &refusal.message))
            }
            Some(Route::VertexClaude) if is_googles_own => {
                Outgoing::json(refusal.status, &json!([google_error(refusal.status, &refusal.message)]))
            }
            _ => Outgoing::json(refusal.status, &vendor_error(route.map(Route::api), refusal)),
        }
    }

    /// The events that carry this whole reply to this request.
    pub fn stream(envelope: &Envelope, whole: &Value, request: &Value, bill: &Bill) -> Outgoing {
        match (envelope.route, envelope.route.api()) {
            (Route::Invoke, _) => Outgoing::invoke_chunks(messages::stream(whole), bill),
            (_, Api::Converse) => {
                let events = converse::stream(whole);
                let texts = events.iter().map(|(kind, payload)| format!("{kind} {payload}")).collect();
                Outgoing::event_stream(events, texts)
            }
            (_, Api::Gemini) => Outgoing::gemini(gemini::stream(whole, envelope.route), envelope.is_json_array),
            (_, Api::Messages) => Outgoing::server_sent(Api::Messages, messages::stream(whole)),
            (_, Api::Responses) => Outgoing::server_sent(Api::Responses, responses::stream(whole)),
            (_, Api::Chat) => Outgoing::server_sent(Api::Chat, chat::stream(whole, request)),
        }
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.content_type, "text/event-stream" | event_stream::CONTENT_TYPE) || !self.event_texts.is_empty()
    }

    /// The index of the first event that says this.
    pub fn event_with(&self, text: &str) -> Option<usize> {
        if self.event_texts.is_empty() {
            return self.events.iter().position(|event| String::from_utf8_lossy(event).contains(text));
        }
        self.event_texts.iter().position(|event| event.contains(text))
    }

    /// The error that ends the stream after this many events. In a JSON array it may be the first element.
    pub fn error_after(&self, events: usize) -> Bytes {
        match self.error_event.strip_prefix(b",") {
            Some(rest) if events == 0 => [b"[", rest].concat().into(),
            _ => self.error_event.clone(),
        }
    }

    fn server_sent(api: Api, events: Vec<Value>) -> Outgoing {
        let frame = |event: &Value| match event["type"].as_str() {
            Some(name) => Bytes::from(format!("event: {name}\ndata: {event}\n\n")),
            None => Bytes::from(format!("data: {event}\n\n")),
        };
        let mut events: Vec<_> = events.iter().map(frame).collect();
        if api == Api::Chat {
            events.push("data: [DONE]\n\n".into());
        }
        let error = match api {
            Api::Responses => json!({"type": "error", "code": "server_error", "message": OVERLOADED, "param": null}),
            _ => vendor_error(Some(api), &Refusal::new(529, None, OVERLOADED)),
        };
        let error_event = frame(&error);
        Outgoing { status: 200, content_type: "text/event-stream", events, error_event, ..Outgoing::default() }
    }

    fn invoke_chunks(mut events: Vec<Value>, bill: &Bill) -> Outgoing {
        events.retain(|event| event["type"] != "ping");
        if let Some(last) = events.last_mut() {
            last["amazon-bedrock-invocationMetrics"] = json!({
                "inputTokenCount": bill.of("input"), "outputTokenCount": bill.of("output"),
                "invocationLatency": 900, "firstByteLatency": 400,
                "cacheReadInputTokenCount": bill.of("cache_read"), "cacheWriteInputTokenCount": bill.written(),
            });
        }
        let texts: Vec<_> = events.iter().map(Value::to_string).collect();
        let chunks = texts.iter().map(|text| ("chunk", json!({"bytes": BASE64_STANDARD.encode(text)}))).collect();
        Outgoing::event_stream(chunks, texts)
    }

    fn event_stream(events: Vec<(&str, Value)>, event_texts: Vec<String>) -> Outgoing {
        let mut frames = Vec::new();
        for (index, (kind, payload)) in events.into_iter().enumerate() {
            let padding = &"abcdefghijklmnopqrstuvwxyz"[..1 + index * 7 % 26];
            frames.push(Frame::event(kind, &merged(payload, json!({"p": padding}))).encode());
        }
        Outgoing {
            status: 200,
            content_type: event_stream::CONTENT_TYPE,
            events: frames,
            event_texts,
            error_event: Frame::exception("serviceUnavailableException", OVERLOADED).encode(),
            ..Outgoing::default()
        }
    }

    fn gemini(chunks: Vec<Value>, is_json_array: bool) -> Outgoing {
        let error = google_error(503, OVERLOADED);
        let event_texts = chunks.iter().map(Value::to_string).collect();
        let mut outgoing = Outgoing { status: 200, event_texts, ..Outgoing::default() };
        if !is_json_array {
            outgoing.content_type = "text/event-stream";
            outgoing.events = chunks.iter().map(|chunk| format!("data: {chunk}\r\n\r\n").into()).collect();
            outgoing.error_event = format!("data: {error}\r\n\r\n").into();
            return outgoing;
        }
        outgoing.content_type = "application/json; charset=UTF-8";
        for (index, chunk) in chunks.iter().enumerate() {
            let before = if index == 0 { "[" } else { ",\r\n" };
            let after = if index + 1 == chunks.len() { "]" } else { "" };
            outgoing.events.push(format!("{before}{chunk:#}\n{after}").into());
        }
        outgoing.error_event = format!(",\r\n{error:#}\n]").into();
        outgoing
    }
}

/// The headers in which a route repeats a reply's usage, or gives its limits.
pub fn usage_headers(route: Route, is_stream: bool, bill: &Bill) -> Vec<(String, String)> {
    match route {
        Route::Vendor(api) => rate_limits(api, bill),
        Route::Invoke if !is_stream => {
            let counts = [
                ("input-token-count", bill.of("input")),
                ("output-token-count", bill.of("output")),
                ("cache-read-input-token-count", bill.of("cache_read")),
                ("cache-write-input-token-count", bill.written()),
                ("invocation-latency", 900),
            ];
            counts.map(|(name, count)| (format!("x-amzn-bedrock-{name}"), count.to_string())).into()
        }
        _ => Vec::new(),
    }
}

/// The limits are fixed, and each call finds them untouched.
fn rate_limits(api: Api, bill: &Bill) -> Vec<(String, String)> {
    let limits = match api {
        Api::Messages => vec![
            ("requests", 4_000, 1),
            ("input-tokens", 2_000_000, bill.prompt() - bill.of("cache_read")),
            ("output-tokens", 400_000, bill.of("output")),
        ],
        _ => vec![("requests", 5_000, 1), ("tokens", 4_000_000, bill.prompt() + bill.of("output"))],
    };
    let name = |what: &str, figure: &str| match api {
        Api::Messages => format!("anthropic-ratelimit-{what}-{figure}"),
        _ => format!("x-ratelimit-{figure}-{what}"),
    };
    let both = |(what, limit, used): (&str, u64, u64)| {
        [(name(what, "limit"), limit.to_string()), (name(what, "remaining"), limit.saturating_sub(used).to_string())]
    };
    limits.into_iter().flat_map(both).collect()
}

fn vendor_error(api: Option<Api>, refusal: &Refusal) -> Value {
    let kind = match refusal.status {
        401 => "authentication_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    if api != Some(Api::Messages) {
        return openai::error(kind, refusal);
    }
    let details = refusal.code.map(|code| json!({"details": {"error_code": code}}));
    json!({"type": "error", "error": merged(json!({"type": kind, "message": refusal.message}), details.into())})
}

fn exception(status: u16) -> &'static str {
    match status {
        401 | 403 => "AccessDeniedException",
        404 => "ResourceNotFoundException",
        408 => "ModelTimeoutException",
        424 => "ModelErrorException",
        429 => "ThrottlingException",
        503 => "ServiceUnavailableException",
        500.. => "InternalServerException",
        _ => "ValidationException",
    }
}

fn google_error(code: u16, message: &str) -> Value {
    let status = match code {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    let mut error = json!({"code": code, "message": message, "status": status});
    if code == 429 {
        error["details"] = json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0s"}]);
    }
    json!({"error": error})
}
