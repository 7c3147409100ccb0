//! A client's request, indexed so that it can be read and spliced without being parsed again.

mod features;
mod markers;
mod options;
mod read;
mod timeless;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use self::options::Options;
pub use self::read::{Bounds, Unreadable};
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe, Member};
use crate::wire::Api;
use crate::wire::dialect::MarkerStyle;
use crate::wire::outline::{BlockKind, Declaration, Message, Role};
use crate::wire::tools::Toolset;

/// A request for a model call, as the client sent it.
pub struct Request {
    pub api: Api,
    pub body: Bytes,
    members: Vec<MemberSpans>,
    pub model: String,
    /// Whether the client asks for a streamed reply.
    pub stream: bool,
    pub toolset: Arc<Toolset>,
    /// The top-level system prompt.
    pub system: Option<Message>,
    pub messages: Vec<Message>,
    pub options: Options,
    /// [`Request::serve_by`] sets this once the model is known.
    pub marker_style: MarkerStyle,
}

/// Where a top-level key, with its quotes, and its value lie in the body.
struct MemberSpans {
    key: Range<usize>,
    value: Range<usize>,
}

/// What a request's path says about it. Some providers name the model or ask for a stream there, and not in the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub api: Api,
    pub model: Option<String>,
    pub stream: Option<bool>,
}

impl From<Api> for Target {
    /// The target of a path that leaves the model and the choice of a stream to the body.
    fn from(api: Api) -> Self {
        Self { api, model: None, stream: None }
    }
}

impl Request {
    pub fn has_tools_field(&self) -> bool {
        self.field("tools").is_some()
    }

    /// The id of the reply that this request continues on the server.
    pub fn continues(&self) -> Option<String> {
        self.at(self.api.fields().references.first()?).string()
    }

    /// Every id of an earlier reply that the request names, with its path.
    pub fn references(&self) -> impl Iterator<Item = (&'static [&'static str], String)> {
        self.api.fields().references.iter().filter_map(|path| Some((*path, self.at(path).string()?)))
    }

    /// The names and hashes of the settings that are part of the cached prefix.
    pub fn parameters(&self) -> Vec<(&'static str, Digest)> {
        let mut parameters = Vec::new();
        let is_gateway = self.marker_style == MarkerStyle::Gateway;
        let keys = if is_gateway { markers::GATEWAY_PARAMETERS } else { self.api.fields().parameters };
        for &key in keys {
            if let Some(value) = self.field(key) {
                parameters.push((key, Digest::of(value.bytes())));
            }
        }
        parameters
    }

    /// The system prompt, whether it is a top-level field or the first messages.
    pub fn instructions(&self) -> impl Iterator<Item = &Message> {
        self.system.iter().chain(self.messages.iter().take_while(|message| message.role() == Role::System))
    }

    /// The messages after the system prompt.
    pub fn history(&self) -> &[Message] {
        let leading = self.messages.iter().take_while(|message| message.role() == Role::System).count();
        &self.messages[leading..]
    }

    /// Whether the client has set a cache breakpoint anywhere.
    pub fn has_markers(&self) -> bool {
        let mut parts = self.system.iter().chain(&self.messages).flat_map(Message::parts);
        self.options.automatic.is_some()
            || !self.tool_markers().is_empty()
            || parts.any(|part| part.markers.iter().any(|marker| self.heeds(marker)))
    }

    /// How many of the results after the model's last turn say that their tool failed.
    pub fn new_tool_errors(&self) -> usize {
        let mut errors = 0;
        for message in self.messages.iter().rev().take_while(|message| message.role() != Role::Assistant) {
            let results = message.parts().iter().filter(|part| part.kind == BlockKind::Result);
            // Where a result is a message of its own, its blocks are one result.
            let results = results.take(if message.role() == Role::Tool { 1 } else { usize::MAX });
            errors += results.filter(|part| is_error_result(message.span(&part.span))).count();
        }
        errors
    }

    /// Whether the client adds or defers tools by itself.
    pub fn manages_tools(&self) -> bool {
        self.toolset.self_managed || self.declarations().next().is_some()
    }

    /// The changes that the client makes to its tools inside its history, in order.
    pub fn declarations(&self) -> impl Iterator<Item = &Declaration> {
        self.messages.iter().flat_map(|message| &message.outline.declares)
    }

    /// The value of a top-level field. Null counts as absent.
    pub(super) fn field(&self, key: &str) -> Option<Json<'_>> {
        // Reading the request made sure that no key is escaped or repeated.
        let member = self.members.iter().find(|member| {
            member.key.len() == key.len() + 2 && self.body[member.key.start + 1..member.key.end - 1] == *key.as_bytes()
        })?;
        Some(self.span(&member.value)).filter(|value| !value.is_null())
    }

    /// The value at a path of keys.
    pub(super) fn at(&self, path: &[&str]) -> Option<Json<'_>> {
        let (key, rest) = path.split_first()?;
        self.field(key)?.at(rest)
    }

    /// The top-level fields, in order.
    pub(super) fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.members.iter().map(|member| Member { key: self.span(&member.key), value: self.span(&member.value) })
    }

    fn span(&self, span: &Range<usize>) -> Json<'_> {
        Json::known(&self.body[span.clone()])
    }
}

/// Only Messages has a flag for an error. On the other APIs, clients begin the result with the word.
fn is_error_result(result: Json) -> bool {
    let [flag, text] = result.pick(["is_error", "text"]);
    let text = text.unwrap_or(result).escaped().unwrap_or_default();
    let first_letter = text.iter().take(8).position(u8::is_ascii_alphabetic).unwrap_or(0);
    flag.is_true() || text[first_letter..].get(..5).is_some_and(|word| word.eq_ignore_ascii_case(b"error"))
}
