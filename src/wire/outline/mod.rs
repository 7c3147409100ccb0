//! A message as the rest of the program sees it, whatever the API: a role, and parts with their hashes and sizes.

mod pairing;
mod part;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use self::pairing::{ProviderRole, pair_results};
pub(super) use self::part::lifetime_of;
pub use self::part::{Marker, Part, prose_digest};
use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::base::splice::{apply, edit, edited};
use crate::wire::Api;

/// A request must have fewer messages and blocks than this, counted together. Providers take 100,000 messages.
pub const MAX_PARTS: usize = 400_000;

/// One message of a history, or a top-level system prompt.
#[derive(Clone, Debug)]
pub struct Message {
    /// The message's JSON.
    pub raw: Bytes,
    pub outline: Arc<Outline>,
    /// Its index in the client's history, as long as it has the client's bytes.
    pub source: Option<usize>,
    /// The weight of the tool definitions that the provider inserts here, in place of references to them.
    pub expansion: u32,
}

impl Message {
    /// Outlines a message that we wrote or changed.
    pub fn new(api: Api, raw: Bytes) -> Self {
        Self::outlined(api.dialect().outline(Json::known(&raw)), raw)
    }

    /// Outlines a top-level system prompt.
    pub fn system(api: Api, raw: Bytes) -> Self {
        Self::outlined(api.dialect().outline_system(Json::known(&raw)), raw)
    }

    fn outlined(outline: Outline, raw: Bytes) -> Self {
        Self { raw, outline: Arc::new(outline), source: None, expansion: 0 }
    }

    pub fn role(&self) -> Role {
        self.outline.role
    }

    /// The digest of all its parts, in order.
    pub fn digest(&self) -> Digest {
        let parts = self.parts().iter().filter(|part| !part.is_only_marker);
        parts.fold(Digest::default(), |all, part| all.then(part.digest))
    }

    pub fn parts(&self) -> &[Part] {
        &self.outline.parts
    }

    pub fn json(&self) -> Json<'_> {
        Json::known(&self.raw)
    }

    /// The value at a span that comes from this message's outline.
    pub fn span(&self, span: &Range<usize>) -> Json<'_> {
        Json::known(&self.raw[span.clone()])
    }

    /// The words of one of its parts. Returns `None` for a part that is not text.
    pub fn text_of(&self, part: &Part) -> Option<Cow<'_, str>> {
        if part.kind != BlockKind::Text {
            return None;
        }
        let block = self.span(&part.span);
        block.get("text").unwrap_or(block).text()
    }

    /// The JSON string in each of its blocks of text.
    pub fn texts(&self) -> impl Iterator<Item = Json<'_>> {
        let blocks = self.parts().iter().filter(|part| part.kind == BlockKind::Text).map(|part| self.span(&part.span));
        blocks.map(|block| block.get("text").unwrap_or(block)).filter(|text| text.is_string())
    }

    /// About the first `max_bytes` of its text, for telling agents apart and guessing at the tools that a task needs.
    /// Only line breaks are unescaped, since that is enough to split the text into words.
    pub fn opening(&self, max_bytes: usize) -> String {
        let mut opening = String::new();
        for text in self.texts() {
            let escaped = text.escaped().unwrap_or_default();
            let length = escaped.len().min(max_bytes.saturating_sub(opening.len()));
            opening += &String::from_utf8_lossy(&escaped[..length]).replace("\\n", " ");
            opening.push(' ');
        }
        opening
    }
}

/// The structure of a message.
///
/// It holds no text but the names of tools and types, and its spans are relative to the message, so it can be kept for later
/// requests that repeat the message.
#[derive(Clone, Debug)]
pub struct Outline {
    pub role: Role,
    pub parts: Vec<Part>,
    /// The changes that the client itself makes to its tools in this message.
    pub declares: Vec<Declaration>,
}

/// A change that a message makes to the model's tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Declaration {
    /// It adds, redefines or removes the tool of this name.
    Tool(String),
    /// It takes away every tool that it does not name.
    ReplaceAll,
}

impl Declaration {
    pub fn tool(&self) -> Option<&str> {
        match self {
            Self::Tool(name) => Some(name),
            Self::ReplaceAll => None,
        }
    }
}

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    /// A tool's result, in an API where that is a message of its own.
    Tool,
}

/// What a block of content is.
///
/// The journal stores the number of each variant, so a new kind goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Text,
    /// Reasoning that is signed or encrypted.
    Reasoning,
    /// Reasoning as plain text.
    Thought,
    /// A call to a function tool.
    Call,
    /// Any other call that the client must answer.
    TypedCall,
    /// The client's answer to a call.
    Result,
    /// A call to a tool that the provider runs.
    ServerCall,
    ServerResult,
    /// A billing header in the system prompt, which the provider removes before it caches.
    Attribution,
    Other,
}

impl BlockKind {
    /// Whether this is a call that the provider does not answer by itself.
    pub fn is_client_call(self) -> bool {
        matches!(self, Self::Call | Self::TypedCall)
    }

    /// Whether this is plain text, with no id or signature.
    pub fn is_prose(self) -> bool {
        matches!(self, Self::Text | Self::Thought)
    }
}

/// A block of content with its own bytes, apart from any message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContentBlock {
    pub kind: BlockKind,
    pub json: Bytes,
}

impl ContentBlock {
    pub fn value(&self) -> Json<'_> {
        Json::known(&self.json)
    }

    /// The same block with no cache marker.
    #[must_use]
    pub fn without_markers(self, api: Api) -> Self {
        let mut patches = Vec::new();
        for marker in Part::new(self.kind, self.value(), self.value(), api.fields()).markers {
            let holder = Json::known(&self.json[marker.holder.clone()]);
            patches.extend(edit(holder, vec![(marker.key(api.fields()), None)]));
        }
        Self { kind: self.kind, json: apply(&self.json, patches).into_bytes() }
    }

    /// The same block with no signature of its own.
    #[must_use]
    pub fn without_signature(self, api: Api) -> Self {
        let removals = api.fields().blocks.signatures.iter().map(|key| (*key, None));
        Self { kind: self.kind, json: edited(&self.json, removals.collect()) }
    }
}

/// The hash of an id or a signature that the upstream issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IssuedId {
    pub digest: Digest,
    /// Whether it is long enough to be unguessable, if its issuer can be trusted.
    pub long: bool,
}

impl IssuedId {
    pub fn new(text: &str) -> Self {
        Self { digest: Digest::of(text), long: text.len() >= 16 }
    }

    /// The id in a JSON string. Returns `None` for an empty string and for any other value.
    pub fn of(value: Option<Json>) -> Option<Self> {
        let text = value?.text()?;
        if text.is_empty() { None } else { Some(Self::new(&text)) }
    }
}

/// Whether a value is no string, or a string of white space alone.
pub(super) fn is_blank(value: Json) -> bool {
    let Some(escaped) = value.escaped() else { return true };
    match escaped.trim_ascii().first() {
        None => true,
        // Nearly all text starts with a visible character, and then need not be unescaped.
        Some(byte) if byte.is_ascii_graphic() && *byte != b'\\' => false,
        Some(_) => value.text().is_some_and(|text| text.trim().is_empty()),
    }
}
