//! The paths that show what a capture has kept. They read no ledger.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::response::{HTML, JSON, ok, text, with_status};
use crate::ledger::report::period::timestamp;
use crate::telemetry::capture::{Capture, CapturedMessage, CapturedRequest};
use crate::view::Page;

const OFF: &str = "Nothing is captured. The settings need a `[capture]` section and an admin token.";
const NOT_KEPT: &str = "The capture holds no request with that id. It may be another agent's, have gone to another \
    replica, or have been dropped for room, at a restart or at the end of `capture.keep`.";

/// The page about the request with this id, or with no id about the whole capture.
pub fn page(page: &Page, id: &str) -> Response<Bytes> {
    match find(page.capture.as_ref(), id) {
        Ok(Found::Capture(capture)) => ok(HTML, page.capture_overview(capture)),
        Ok(Found::Request(request)) => ok(HTML, page.captured_request(request)),
        Err(message) => with_status(StatusCode::NOT_FOUND, ok(HTML, page.error("Not captured", message))),
    }
}

/// The same as JSON.
pub fn json(capture: Option<&Capture>, id: &str) -> Response<Bytes> {
    match find(capture, id) {
        Ok(Found::Capture(capture)) => ok(JSON, capture_json(capture).to_string()),
        Ok(Found::Request(request)) => ok(JSON, request_json(request).to_string()),
        Err(message) => text(StatusCode::NOT_FOUND, message),
    }
}

enum Found<'a> {
    Capture(&'a Capture),
    Request(&'a CapturedRequest),
}

fn find<'a>(capture: Option<&'a Capture>, id: &str) -> Result<Found<'a>, &'static str> {
    let capture = capture.ok_or(OFF)?;
    if id.is_empty() {
        return Ok(Found::Capture(capture));
    }
    capture.find(id).map(Found::Request).ok_or(NOT_KEPT)
}

fn capture_json(capture: &Capture) -> Value {
    let settings = &capture.settings;
    let line = |request: &CapturedRequest| json!({"id": request.id, "at": timestamp(request.at), "calls": request.calls.len(), "bytes": request.size()});
    json!({
        "tenant": settings.tenant,
        "agent": settings.agent,
        "until": timestamp(settings.until),
        "deleted_at": timestamp(settings.deleted_at()),
        "dropped": capture.dropped,
        "requests": capture.requests.iter().rev().map(line).collect::<Vec<_>>(),
    })
}

fn request_json(request: &CapturedRequest) -> Value {
    let mut calls = Vec::new();
    for call in &request.calls {
        let mut object = message_json(&call.message);
        object["kind"] = json!(call.kind);
        object["status"] = json!(call.status);
        calls.push(object);
    }
    json!({"id": request.id, "at": timestamp(request.at), "client": message_json(&request.client), "calls": calls})
}

/// The body is a string, so that it keeps its order and its spelling.
fn message_json(message: &CapturedMessage) -> Value {
    let left_out = message.body.as_ref().err().map(|why| why.cause());
    json!({"head": message.head, "body": message.body.as_ref().ok(), "left_out": left_out})
}
