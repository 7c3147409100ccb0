//! A message as the core sees it, whatever the API: a role, and parts with their hashes and sizes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe, Member};
use crate::model::tokens::Lifetime;
use crate::wire::Api;
use crate::wire::dialect::FieldNames;

#[derive(Clone, Debug)]
pub struct Message {
    pub raw: Bytes,
    pub outline: Arc<Outline>,
    /// Its index in the client's history, while it has the client's bytes.
    pub source: Option<usize>,
    /// The size of the tool definitions that the provider expands here.
    pub expansion: u32,
}

impl Message {
    pub fn new(api: Api, raw: Bytes) -> Self {
        Self::outlined(api.dialect().outline(Json::known(&raw)), raw)
    }

    pub fn system(api: Api, raw: Bytes) -> Self {
        Self::outlined(api.dialect().outline_system(Json::known(&raw)), raw)
    }

    pub fn role(&self) -> Role {
        self.outline.role
    }

    pub fn digest(&self) -> Digest {
        self.parts().iter().fold(Digest::default(), |all, part| all.then(part.digest))
    }

    pub fn parts(&self) -> &[Part] {
        &self.outline.parts
    }

    pub fn json(&self) -> Json<'_> {
        Json::known(&self.raw)
    }

    pub fn span(&self, span: &Range<usize>) -> Json<'_> {
        Json::known(&self.raw[span.clone()])
    }

    /// The start of its text, for telling agents apart and guessing at the tools that a task needs.
    pub fn opening(&self, most: usize) -> String {
        let mut text = String::new();
        for part in self.parts().iter().filter(|part| part.kind == BlockKind::Text) {
            let block = self.span(&part.span);
            let inner = block.get("text").unwrap_or(block).escaped().unwrap_or_default();
            let piece = String::from_utf8_lossy(&inner[..inner.len().min(most.saturating_sub(text.len()))]);
            text += &piece.replace("\\n", " ");
            text.push(' ');
        }
        text
    }

    fn outlined(outline: Outline, raw: Bytes) -> Self {
        Self { raw, outline: Arc::new(outline), source: None, expansion: 0 }
    }
}

/// It holds no text but tools' names, and its spans are relative to the message, so it can be remembered.
#[derive(Debug)]
pub struct Outline {
    pub role: Role,
    pub parts: Vec<Part>,
    /// Tools that the client itself adds or removes here.
    pub declares: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    /// A result that is a message of its own.
    Tool,
}

#[derive(Debug)]
pub struct Part {
    pub kind: BlockKind,
    pub span: Range<usize>,
    /// What the provider's cache sees: not markers, nor whether text is a string or one block.
    pub digest: Digest,
    /// Bytes of text, which stand for tokens until usage is reported.
    pub weight: u32,
    /// The id by which the journal knows this part. For a result, that of its call.
    pub id: Option<IssuedId>,
    /// The tool that a call names.
    pub tool: Option<Arc<str>>,
    pub markers: Vec<Marker>,
    /// The object that can take a marker, or the string that can become such an object.
    pub markable: Option<Range<usize>>,
}

/// The journal stores these: new kinds go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlockKind {
    Text,
    /// Signed or encrypted.
    Reasoning,
    /// Reasoning as plain text.
    Thought,
    /// A call to a function tool.
    Call,
    /// Any other call that the client must answer.
    TypedCall,
    Result,
    ServerCall,
    ServerResult,
    /// A block that the provider removes before it caches.
    Attribution,
    Other,
}

impl BlockKind {
    pub fn is_client_call(self) -> bool {
        matches!(self, Self::Call | Self::TypedCall)
    }

    pub fn is_prose(self) -> bool {
        matches!(self, Self::Text | Self::Thought)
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

    pub fn of(value: Option<Json>) -> Option<Self> {
        value?.text().filter(|text| !text.is_empty()).map(|text| Self::new(&text))
    }
}

/// A breakpoint that the client set.
#[derive(Clone, Debug)]
pub struct Marker {
    pub lifetime: Option<Lifetime>,
    /// The object that carries it.
    pub holder: Range<usize>,
}

/// A block of a reply, standing alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContentBlock {
    pub kind: BlockKind,
    pub json: Bytes,
}

impl ContentBlock {
    pub fn value(&self) -> Json<'_> {
        Json::known(&self.json)
    }
}

/// Clients trim the model's text and respell its escapes, so neither counts.
pub fn prose_digest(text: Json) -> Digest {
    text.text().map_or_else(|| Digest::of(text.bytes()), |text| Digest::of(text.trim()))
}

pub(super) fn lifetime_of(marker: Json) -> Option<Lifetime> {
    Lifetime::named(&marker.get("ttl").word())
}

impl Part {
    /// Measures `block`, which lies in `message`.
    pub(super) fn new(kind: BlockKind, block: Json, message: Json, names: &FieldNames) -> Self {
        let mut part = Self {
            kind,
            span: block.span_in(message.bytes()),
            digest: Digest::default(),
            weight: 0,
            id: None,
            tool: None,
            markers: Vec::new(),
            markable: None,
        };
        part.digest = part.measure(block, message, names.marker, MOST_LEVELS);
        part
    }

    /// The model's own text is known by its words alone.
    pub(super) fn prose(mut self, text: Option<Json>) -> Self {
        self.digest = text.map_or(self.digest, prose_digest);
        self
    }

    pub(super) fn identified(mut self, id: Option<Json>) -> Self {
        self.id = IssuedId::of(id);
        self
    }

    pub(super) fn calling(mut self, name: Option<Json>) -> Self {
        self.tool = name.and_then(Json::text).map(Arc::from);
        self
    }

    pub(super) fn markable(mut self, at: Option<Json>, message: Json) -> Self {
        self.markable = at.filter(|at| at.is_object() || !is_blank(*at)).map(|at| at.span_in(message.bytes()));
        self
    }

    fn measure(&mut self, value: Json, message: Json, marker_key: &str, levels: u8) -> Digest {
        if value.is_array() && levels > 0 {
            let digests = value.elements().map(|element| self.measure(element, message, marker_key, levels - 1));
            return digests.reduce(Digest::then).unwrap_or_default();
        }
        if !value.is_object() || levels == 0 {
            return self.weigh(value, value.bytes().len());
        }
        let mut digest = Digest::default();
        for Member { key, value: inner } in value.members().filter(|member| !member.value.is_null()) {
            let key = key.escaped().unwrap_or_default();
            let member = match key {
                _ if key == marker_key.as_bytes() => {
                    self.markers.push(Marker { lifetime: lifetime_of(inner), holder: value.span_in(message.bytes()) });
                    continue;
                }
                // Clients vary these without a change to the prompt.
                b"type" | b"status" | b"id" | b"caller" | b"internal_chat_message_metadata_passthrough" => continue,
                // A lone text block and a string are the same to the provider.
                b"text" => self.weigh(inner, inner.bytes().len()),
                b"content" | b"output" | b"source" | b"function" | b"file" | b"input_audio" => {
                    self.measure(inner, message, marker_key, levels - 1).tagged(key)
                }
                b"signature" | b"encrypted_content" | b"role" => self.weigh(inner, 0).tagged(key),
                b"data" | b"image_url" | b"file_data" => self.weigh(inner, inner.bytes().len().min(MEDIA)).tagged(key),
                _ => self.weigh(inner, inner.bytes().len()).tagged(key),
            };
            digest = digest.plus(member);
        }
        digest
    }

    fn weigh(&mut self, value: Json, weight: usize) -> Digest {
        self.weight = self.weight.saturating_add(weight as u32);
        Digest::of(value.bytes())
    }
}

/// Whether a value is no string, or one of white space alone.
pub(super) fn is_blank(text: Json) -> bool {
    text.escaped().is_none_or(|inner| match inner.trim_ascii().first() {
        None => true,
        Some(byte) if byte.is_ascii_graphic() && *byte != b'\\' => false,
        Some(_) => text.text().is_some_and(|text| text.trim().is_empty()),
    })
}

/// A request's messages and blocks together must be fewer. Providers take 100,000 messages.
pub const MOST_PARTS: usize = 400_000;

/// How far down blocks hold other blocks.
const MOST_LEVELS: u8 = 6;

/// An image costs about as many tokens as this much text, whatever its size in base64.
const MEDIA: usize = 5000;
