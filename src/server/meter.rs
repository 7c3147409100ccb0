//! Counts the tokens of a call to Bedrock's InvokeModel whose format we do not know. Bedrock states them for any model.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Response};

use super::body::Body;
use super::failure::ErrorFormat;
use super::flow::{Admitted, refuse, take_cloud_route};
use super::headers::{self, text};
use super::pass;
use super::tracker::{self, Tracker};
use crate::base::label;
use crate::conversation::context::Caller;
use crate::ledger::row::{Outcome, Row};
use crate::ledger::upstream_call::UpstreamCall;
use crate::model::Model;
use crate::model::charge::Charge;
use crate::model::tokens::{TokenKind, Tokens};
use crate::model::usage::Usage;
use crate::provider::bedrock;
use crate::wire::clouds::invocation_tokens;
use crate::wire::framing::{FrameDecoder, Framing};
use crate::wire::request::Target;

/// The name of such a call's API in rows and metrics.
const API: &str = "invoke";

/// Watches the reply to a call that the upstream has accepted.
pub struct Meter {
    caller: Caller,
    model_name: String,
    model: Arc<Model>,
    tokens: Option<Tokens>,
    service_tier: String,
    /// `None` unless the reply is a stream, and can still be read.
    decoder: Option<Box<dyn FrameDecoder>>,
}

/// Serves InvokeModel for another model than Claude. We do not know its format, but Bedrock counts its tokens.
pub async fn serve(
    mut tracker: Tracker,
    errors: ErrorFormat,
    mut request: Admitted,
    target: Target,
    body: Bytes,
) -> Response<Body> {
    let model_name = target.model.clone().unwrap_or_default();
    take_cloud_route(&mut request.caller, &request.outbound, &target, &model_name);
    let model = request.caller.upstream.model(&model_name);
    if model.pricing.is_some() {
        tracker.names_known_model(&model_name);
    }
    tracker.speaks_unread(API);
    tracker.burns_down(model.burndown, 0);
    tracker.begins_call();
    if !request.caller.body_is_fixed {
        headers::ask_for_plain(&mut request.outbound.headers);
    }
    let response = match pass::send_whole(&request, body).await {
        Ok(response) => response,
        Err(failure) => return refuse(&mut tracker, errors, &failure),
    };
    tracker.call_answered(&response);
    let mut meter = None;
    if response.status().is_success() {
        meter = Some(Box::new(Meter::new(request.caller, model_name, response.headers())));
    }
    pass::relay_through(meter, tracker, request.outbound.provider(), response)
}

impl Meter {
    fn new(caller: Caller, model_name: String, headers: &HeaderMap) -> Self {
        let framing = Framing::of_content_type(text(headers, http::header::CONTENT_TYPE), Some(Framing::InvokeChunks));
        Self {
            model: caller.upstream.model(&model_name),
            tokens: bedrock::tokens_in(headers),
            service_tier: text(headers, "x-amzn-bedrock-service-tier").to_owned(),
            decoder: framing.map(|framing| framing.decoder(caller.settings.max_event)),
            caller,
            model_name,
        }
    }

    pub fn read(&mut self, chunk: &Bytes) {
        let Some(decoder) = &mut self.decoder else { return };
        decoder.feed(chunk.clone());
        loop {
            match decoder.next_frame() {
                Ok(Some(frame)) => self.tokens = invocation_tokens(frame.data().bytes()).or(self.tokens),
                Ok(None) => return,
                Err(_) => break,
            }
        }
        self.decoder = None;
    }

    /// Records the request's row.
    pub fn settle(&self, tracker: &mut Tracker, outcome: Outcome) {
        let dollars = self.tokens.and_then(|tokens| {
            let conditions = vec![format!("service_tier={}", self.service_tier)];
            let usage = Usage { tokens, conditions, ..Usage::default() };
            Charge::of(usage, self.caller.now, self.model.clone(), "", |_| self.model.clone()).dollars
        });
        let row = Row {
            outcome,
            model: label(&self.model_name).into(),
            tenant: self.caller.tenant_name.clone(),
            agent: self.caller.named_agent().unwrap_or_default(),
            agent_name: self.caller.agent_name.clone(),
            model_calls: vec![UpstreamCall { tokens: self.tokens, dollars, ..UpstreamCall::default() }],
            tokens: self.tokens,
            cache_reported: self.tokens.is_some_and(|tokens| tokens[TokenKind::Read] + tokens.written() > 0),
            dollars,
            direct_dollars: dollars,
            ..Row::default()
        };
        if let Some(row) = tracker.complete(row) {
            tracker::record(&tracker.proxy, row);
        }
    }
}
