//! The access log and OpenTelemetry spans. `tests/checks/spans.py` reads the spans with a real OTLP decoder too.

mod access_log;
mod collector;
mod spans;

use std::path::Path;

use crate::harness::*;

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const CLIENT_SPAN_ID: &str = "00f067aa0ba902b7";

fn traceparent(is_sampled: bool) -> String {
    format!("00-{TRACE_ID}-{CLIENT_SPAN_ID}-0{}", u8::from(is_sampled))
}

fn request_id(response: &Response) -> &str {
    response.header("x-warmfront-request-id").expect("a request id")
}

/// The log's whole lines so far. Each must be JSON.
fn lines_in(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// Waits for the request's line in an access log.
async fn line_of(path: &Path, response: &Response) -> Value {
    let is_wanted = |line: &Value| line["request_id"] == request_id(response);
    eventually("the request's line", async || lines_in(path).into_iter().find(is_wanted)).await
}

async fn stop(proxy: &mut Proxy) {
    proxy.signal("TERM");
    assert!(proxy.exited().await.success());
}
