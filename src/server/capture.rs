//! Copies what a captured agent's request sends upstream, without its credentials.

use std::sync::Arc;

use http::HeaderName;

use super::context::OPAQUE_BODY;
use super::tracker::Tracker;
use super::upstream::Outbound;
use crate::base::splice::Rope;
use crate::catalog::lint::credentials::{REDACTED, redact};
use crate::config::CaptureSection;
use crate::conversation::context::Context;
use crate::conversation::exchange::CallKind;
use crate::provider::credentials::{is_credential_header, is_credential_parameter};
use crate::telemetry::Telemetry;
use crate::telemetry::capture::{CapturedCall, CapturedMessage, CapturedRequest, LeftOut};
use crate::wire::secrets::without_credentials;

/// A gateway can take its key in a header or a parameter of any name. So only these have their values kept.
const PLAIN_HEADERS: [&str; 6] =
    ["accept", "anthropic-beta", "anthropic-version", "content-type", "openai-beta", "user-agent"];
const PLAIN_PARAMETERS: [&str; 2] = ["api-version", "beta"];
const LEFT_OUT: &str = "[left out]";

/// Anything shorter is a stand-in for a key, and may well be an ordinary word of the prompt.
const MIN_KEY_BYTES: usize = 8;

/// One request that is being captured.
pub struct Tap {
    telemetry: Arc<Telemetry>,
    id: String,
    /// The credentials in the request's head, which its body may repeat.
    keys: Vec<String>,
    max_size: usize,
    /// What the client sent, which is also the body of a call that we do not change.
    clients_body: Result<Arc<str>, LeftOut>,
}

impl Tap {
    /// Keeps the client's request, if the settings cover it.
    pub fn open(
        settings: &CaptureSection,
        tracker: &Tracker,
        context: &Context,
        outbound: &Outbound,
    ) -> Option<Box<Self>> {
        let caller = &context.caller;
        // A forged token must not put its prompts among the real tenant's, or push those out.
        if !settings.covers(&caller.tenant_name, &caller.agent_name, caller.now) || caller.may_be_forged() {
            return None;
        }
        let telemetry = &tracker.proxy.telemetry;
        let mut tap = Self {
            telemetry: telemetry.clone(),
            id: tracker.id()?.to_str().ok()?.to_owned(),
            keys: keys_in(outbound),
            max_size: settings.max_size,
            clients_body: Err(LeftOut::Unreadable),
        };
        let is_unreadable = caller.body_is_fixed && context.request.body == OPAQUE_BODY;
        if !is_unreadable {
            tap.clients_body = tap.body(&context.request.body);
        }
        let client = CapturedMessage { head: tap.head(outbound), body: tap.clients_body.clone() };
        let request = CapturedRequest { id: tap.id.clone(), at: caller.now, client, calls: Vec::new() };
        telemetry.captures.begin(&caller.tenant_name, &caller.agent_name, request);
        Some(Box::new(tap))
    }

    /// Keeps a call. `rewritten` is `None` if its body is the client's own.
    pub fn sending(&self, kind: CallKind, outbound: &Outbound, rewritten: Option<&Rope>) {
        let body = match rewritten {
            Some(body) => self.body(&body.clone().into_bytes()),
            None => self.clients_body.clone(),
        };
        let message = CapturedMessage { head: self.head(outbound), body };
        self.telemetry.captures.add_call(&self.id, CapturedCall { kind, message, status: None });
    }

    pub fn answered(&self, status: u16) {
        self.telemetry.captures.answered(&self.id, status);
    }

    /// The headers are sorted, so that two heads differ only where their lines do.
    fn head(&self, outbound: &Outbound) -> Arc<str> {
        let mut lines = Vec::new();
        for (name, value) in &outbound.headers {
            if !describes_encoded_body(name) {
                lines.push(format!("{name}: {}", header_value(name, &String::from_utf8_lossy(value.as_bytes()))));
            }
        }
        lines.sort();
        lines.insert(0, format!("{} {}", outbound.method, target_without_values(&outbound.target)));
        self.without_keys(&lines.join("\n")).into()
    }

    fn body(&self, json: &[u8]) -> Result<Arc<str>, LeftOut> {
        if json.len() > self.max_size {
            return Err(LeftOut::TooLarge);
        }
        Ok(self.without_keys(&String::from_utf8_lossy(&without_credentials(json, REDACTED))).into())
    }

    /// Removes the request's own keys, and whatever looks like a key, wherever they stand.
    fn without_keys(&self, text: &str) -> String {
        let mut text = redact(text);
        for key in &self.keys {
            text = text.replace(key, REDACTED);
        }
        // In JSON, a key at the start of a line touches the `n` of the escape, and so was not seen as a word.
        text.split("\\n").map(redact).collect::<Vec<_>>().join("\\n")
    }
}

/// A body is kept decompressed and with its credentials replaced, so these headers would be wrong.
fn describes_encoded_body(name: &HeaderName) -> bool {
    name == http::header::CONTENT_LENGTH || name == http::header::CONTENT_ENCODING
}

fn header_value<'a>(name: &HeaderName, value: &'a str) -> &'a str {
    if PLAIN_HEADERS.contains(&name.as_str()) {
        value
    } else if is_credential_header(name) {
        REDACTED
    } else {
        LEFT_OUT
    }
}

fn target_without_values(target: &str) -> String {
    let Some((path, query)) = target.split_once('?') else { return target.to_owned() };
    let mut kept = path.to_owned();
    for (index, parameter) in query.split('&').enumerate() {
        kept.push(if index == 0 { '?' } else { '&' });
        match parameter.split_once('=') {
            Some((name, _)) if PLAIN_PARAMETERS.contains(&name) => kept += parameter,
            Some((name, _)) => kept.extend([name, "=", LEFT_OUT]),
            None => kept += LEFT_OUT,
        }
    }
    kept
}

fn keys_in(outbound: &Outbound) -> Vec<String> {
    let mut keys = Vec::new();
    for (name, value) in &outbound.headers {
        if is_credential_header(name) {
            // The last word is the key itself, after a scheme such as `Bearer`.
            keys.extend(value.to_str().unwrap_or_default().split_whitespace().next_back().map(str::to_owned));
        }
    }
    let query = outbound.target.split_once('?').unwrap_or_default().1;
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if is_credential_parameter(&name) {
            keys.push(value.into_owned());
        }
    }
    keys.retain(|key| key.len() >= MIN_KEY_BYTES);
    keys
}
