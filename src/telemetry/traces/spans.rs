//! A row as spans: one for the request, and under it one for each model call, in the GenAI conventions.
//!
//! Only a model call's span has `gen_ai.operation.name` and `gen_ai.usage.*`, so a back end that counts calls or sums
//! tokens over all spans gets the provider's bill.

use std::num::NonZero;
use std::time::Duration;

use http::{Method, Uri};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, SpanFlags, Status};

use super::attributes::Attributes;
use crate::base::time::Time;
use crate::config::Upstream;
use crate::ledger::report::entry::direct_dollars;
use crate::ledger::row::{Outcome, Row};
use crate::ledger::upstream_call::UpstreamCall;
use crate::model::tokens::{TokenKind, Tokens};
use crate::wire::Api;

const OPERATION: &str = "chat";
/// Every span that is exported is sampled, and we know whether its parent is in another process.
const FLAGS: u32 = 1 | SpanFlags::ContextHasIsRemoteMask as u32;

/// How many spans [`of`] gives.
pub fn count(row: &Row) -> usize {
    if row.trace.is_some() { 1 + row.model_calls.len() } else { 0 }
}

/// The row's spans, with the request's first.
pub fn of(row: &Row, upstream: Option<&Upstream>) -> Vec<Span> {
    let Some(trace) = row.trace else { return Vec::new() };
    let mut request = request_span(row);
    request.trace_id = trace.trace_id.to_be_bytes().into();
    if let Some(parent_id) = trace.parent_id {
        request.parent_span_id = parent_id.to_be_bytes().into();
        request.flags |= SpanFlags::ContextIsRemoteMask as u32;
    }
    let mut spans = vec![request];
    for (index, call) in row.model_calls.iter().enumerate() {
        let is_last = index + 1 == row.model_calls.len();
        // Only the last call can have been cut short by the request's end.
        let outcome = if is_last { row.outcome } else { Outcome::Ok };
        spans.push(Span {
            trace_id: spans[0].trace_id.clone(),
            parent_span_id: spans[0].span_id.clone(),
            ..call_span(row, call, outcome, upstream)
        });
    }
    spans
}

fn request_span(row: &Row) -> Span {
    let mut attributes = shared_attributes(row);
    attributes.text("gen_ai.response.id", &row.reply_id);
    attributes.text("warmfront.outcome", row.outcome.code());
    attributes.text("warmfront.provider_request_id", &row.passed_request_id);
    if !row.model_calls.is_empty() {
        add_request_totals(&mut attributes, row);
    }
    // By the HTTP conventions a 4xx is the client's error, and not the server's.
    let has_failed = row.status >= 500 || matches!(row.outcome, Outcome::UpstreamError | Outcome::Failed);
    let error = has_failed.then(|| error_type(Some(row.status), row.outcome));

    let Some(request) = &row.request_line else {
        // No client asked for a renewal, so it is not a server's span.
        let name = row.treatment.code().to_owned();
        return timed(row.at, Duration::ZERO, row.duration, span(name, SpanKind::Internal, attributes, error));
    };
    let method = standard_method(&request.method);
    attributes.text("http.request.method", method.unwrap_or("_OTHER"));
    attributes.text("url.path", &request.path);
    attributes.count("http.response.status_code", row.status);
    // A path can hold ids and an agent's name, which would give a back end too many names of spans.
    let name = format!("{} {}", method.unwrap_or("HTTP"), row.api);
    timed(row.at, Duration::ZERO, row.duration, span(name, SpanKind::Server, attributes, error))
}

fn add_request_totals(attributes: &mut Attributes, row: &Row) {
    attributes.count("warmfront.turn", row.turn);
    attributes.count("warmfront.hidden_calls", row.hidden_calls);
    attributes.count("warmfront.tools.resident", row.tools_resident);
    attributes.count("warmfront.tools.deferred", row.tools_deferred);
    attributes.texts("warmfront.tools.preloaded", &row.preloaded);
    attributes.amount("warmfront.request.dollars", row.dollars);
    attributes.amount("warmfront.request.direct_dollars", direct_dollars(row));
    attributes.amount("warmfront.first_token_seconds", row.first_token.map(|time| time.as_secs_f64()));
    if let Some(miss) = &row.miss {
        attributes.text("warmfront.miss.reason", miss.reason.code());
        attributes.text("warmfront.miss.place", &miss.place);
        attributes.count("warmfront.miss.tokens", miss.tokens);
        attributes.amount("warmfront.miss.dollars", miss.dollars);
    }
}

fn call_span(row: &Row, call: &UpstreamCall, outcome: Outcome, upstream: Option<&Upstream>) -> Span {
    let transport = &call.transport;
    let mut attributes = shared_attributes(row);
    attributes.text("gen_ai.operation.name", OPERATION);
    attributes.text("gen_ai.provider.name", provider_name(row, upstream));
    attributes.text("gen_ai.request.model", &row.model);
    attributes.text("gen_ai.response.id", &call.reply_id);
    if let Some(tokens) = &call.tokens {
        add_usage(&mut attributes, tokens, row.cache_reported);
    }
    if let Some(url) = upstream.and_then(|upstream| url_of(row, upstream)) {
        add_server(&mut attributes, &url);
    }
    if let Some(status) = transport.status {
        attributes.count("http.response.status_code", status);
    }
    attributes.text("warmfront.provider_request_id", &transport.request_id);
    attributes.text("warmfront.call.kind", call.kind.code());
    attributes.amount("warmfront.call.dollars", call.dollars);
    attributes.texts("warmfront.tools.loaded", &call.loaded);

    let has_failed = transport.status.is_none_or(|status| status >= 400)
        || matches!(outcome, Outcome::UpstreamError | Outcome::Cancelled);
    let error = has_failed.then(|| error_type(transport.status, outcome));
    let name = format!("{OPERATION} {}", row.model).trim_end().to_owned();
    timed(row.at, transport.start, transport.duration, span(name, SpanKind::Client, attributes, error))
}

/// What every span of a request has, so that a back end can group model calls by it without a join.
fn shared_attributes(row: &Row) -> Attributes {
    let mut attributes = Attributes::default();
    attributes.text("warmfront.request_id", &row.id);
    attributes.text("warmfront.upstream", &row.upstream);
    attributes.text("warmfront.tenant", &row.tenant);
    attributes.text("warmfront.treatment", row.treatment.code());
    attributes.digest("gen_ai.agent.id", row.agent);
    attributes.text("gen_ai.agent.name", &row.agent_name);
    attributes.digest("gen_ai.conversation.id", row.conversation);
    attributes
}

/// In the conventions, input tokens include those that were read from the cache and written to it.
fn add_usage(attributes: &mut Attributes, tokens: &Tokens, cache_reported: bool) {
    attributes.count("gen_ai.usage.input_tokens", tokens.prompt());
    attributes.count("gen_ai.usage.output_tokens", tokens[TokenKind::Output]);
    if cache_reported {
        attributes.count("gen_ai.usage.cache_read.input_tokens", tokens[TokenKind::Read]);
        attributes.count("gen_ai.usage.cache_write.input_tokens", tokens.written());
        // This is the same count under its earlier name, which is the only one that some back ends know.
        attributes.count("gen_ai.usage.cache_creation.input_tokens", tokens.written());
    }
}

/// On a cloud, the request's path may have chosen the host.
fn url_of(row: &Row, upstream: &Upstream) -> Option<Uri> {
    let path = row.request_line.as_ref().map_or("", |line| &line.path);
    upstream.url_for(path.strip_prefix(upstream.prefix.as_deref().unwrap_or_default()).unwrap_or(path)).ok()
}

fn add_server(attributes: &mut Attributes, url: &Uri) {
    let default_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
    attributes.text("server.address", url.host().unwrap_or_default().trim_matches(['[', ']']));
    attributes.count("server.port", url.port_u16().unwrap_or(default_port));
}

/// A compatible server counts as the vendor whose API it speaks, and `server.address` tells them apart.
fn provider_name(row: &Row, upstream: Option<&Upstream>) -> &'static str {
    let by_api = if row.api == Api::Messages.name() { "anthropic" } else { "openai" };
    upstream.and_then(|upstream| upstream.kind.provider().traits().name_in_traces).unwrap_or(by_api)
}

/// Returns `None` for a method that the client has made up.
fn standard_method(method: &Method) -> Option<&str> {
    const STANDARD: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
    STANDARD.contains(&method.as_str()).then_some(method.as_str())
}

/// The status, if it says what went wrong. A stream that broke off has a good one, and a call with no reply has none.
fn error_type(status: Option<u16>, outcome: Outcome) -> String {
    match status {
        Some(status) if status >= 400 => status.to_string(),
        _ => outcome.code().to_owned(),
    }
}

/// An error's message can quote the prompt, so a span has only its type.
fn span(name: String, kind: SpanKind, mut attributes: Attributes, error_type: Option<String>) -> Span {
    let mut status = Status::default();
    if let Some(error_type) = error_type {
        attributes.text("error.type", &error_type);
        status.code = StatusCode::Error.into();
    }
    Span {
        span_id: rand::random::<NonZero<u64>>().get().to_be_bytes().into(),
        flags: FLAGS,
        name,
        kind: kind.into(),
        attributes: attributes.into(),
        status: Some(status),
        ..Span::default()
    }
}

/// Gives the span a start that is `offset` after the request's arrival.
fn timed(arrival: Time, offset: Duration, duration: Duration, span: Span) -> Span {
    let start = Duration::from_millis(arrival.0) + offset;
    Span {
        start_time_unix_nano: start.as_nanos() as u64,
        end_time_unix_nano: (start + duration).as_nanos() as u64,
        ..span
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;

    #[test]
    fn a_cloud_is_the_provider_whatever_the_api() {
        let row = Row { api: Api::Messages.name(), ..Row::default() };
        for (kind, name) in [("bedrock", "aws.bedrock"), ("vertex", "gcp.vertex_ai"), ("compatible", "anthropic")] {
            let source = Source { upstreams: vec![format!("{kind}=http://127.0.0.1:1")], ..Source::default() };
            assert_eq!(provider_name(&row, Some(&source.load().unwrap().upstreams[0])), name);
        }
    }
}
