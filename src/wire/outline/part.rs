//! Measures one block of a message: its hash, its size and its cache markers.
//!
//! The digests are part of stored keys, so the way in which they are computed must never change.

use std::ops::Range;
use std::sync::Arc;

use super::{BlockKind, IssuedId, ProviderRole, is_blank};
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe, Member};
use crate::model::tokens::Lifetime;
use crate::wire::dialect::FieldNames;
use crate::wire::dialect::vocabulary::{GLOBAL_MARKER, is_global};

/// How far down we look for blocks inside blocks. Anything deeper is hashed as it is written.
const MAX_LEVELS: u8 = 6;

/// An image costs about as many tokens as this many bytes of text, whatever its size in base64.
const MAX_MEDIA_WEIGHT: usize = 5000;

/// The most unsafe features that are noted for one block, which bounds the size of its outline.
const MAX_UNSAFE_FEATURES: usize = 4;

/// What an outline knows of one block. Its spans are relative to the message.
#[derive(Clone, Debug)]
pub struct Part {
    pub kind: BlockKind,
    pub span: Range<usize>,
    /// The hash of what the provider's cache sees. Markers do not count, nor whether text is a string or one block.
    pub digest: Digest,
    /// Its bytes of text, which stand for tokens until usage is reported.
    pub weight: u32,
    /// The id by which the journal knows this part. For a result, it is that of the call.
    pub id: Option<IssuedId>,
    /// The tool that a call names.
    pub tool: Option<Arc<str>>,
    pub markers: Vec<Marker>,
    /// The object that can take a marker, or the string that can become such an object.
    pub markable: Option<Range<usize>>,
    /// The provider's share in a call, where the outline of the call's result depends on it.
    pub provider_role: Option<ProviderRole>,
    /// The features in it beside which a hidden turn is not known to be safe.
    pub unsafe_features: Vec<Arc<str>>,
}

/// A cache breakpoint that the client set.
#[derive(Clone, Debug)]
pub struct Marker {
    /// `None` if the marker names no lifetime.
    pub lifetime: Option<Lifetime>,
    /// The object that carries the marker.
    pub holder: Range<usize>,
    /// Whether its cache entry is shared beyond the account.
    pub is_global: bool,
}

impl Part {
    /// Measures `block`, which lies in `message`.
    pub(in crate::wire) fn new(kind: BlockKind, block: Json, message: Json, names: &FieldNames) -> Self {
        let mut meter = BlockMeter { message, marker_key: names.marker, weight: 0, markers: Vec::new() };
        let digest = meter.measure(block, MAX_LEVELS);
        let has_global_marker = meter.markers.iter().any(|marker| marker.is_global);
        Self {
            kind,
            span: block.span_in(message.bytes()),
            digest,
            weight: meter.weight,
            id: None,
            tool: None,
            markers: meter.markers,
            markable: None,
            provider_role: None,
            unsafe_features: if has_global_marker { vec![GLOBAL_MARKER.into()] } else { Vec::new() },
        }
    }

    pub(in crate::wire) fn add_unsafe_feature(&mut self, feature: Arc<str>) {
        if self.unsafe_features.len() < MAX_UNSAFE_FEATURES && !self.unsafe_features.contains(&feature) {
            self.unsafe_features.push(feature);
        }
    }

    /// Hashes the model's own text by its words alone, since clients do not send it back byte for byte.
    pub(in crate::wire) fn set_prose(&mut self, text: Option<Json>) {
        if let Some(text) = text {
            self.digest = prose_digest(text);
        }
    }

    pub(in crate::wire) fn set_tool(&mut self, name: Option<Json>) {
        self.tool = name.and_then(Json::text).map(Arc::from);
    }

    /// Lets the block take a marker, unless it is a blank string, which cannot become a text block.
    pub(in crate::wire) fn allow_marker(&mut self, block: Json) {
        if block.is_object() || !is_blank(block) {
            self.markable = Some(self.span.clone());
        }
    }
}

/// The hash of text that the model wrote. Clients trim such text and respell its escapes, so neither counts.
pub fn prose_digest(text: Json) -> Digest {
    match text.text() {
        Some(text) => Digest::of(text.trim()),
        None => Digest::of(text.bytes()),
    }
}

/// The lifetime that a marker names.
pub(in crate::wire) fn lifetime_of(marker: Json) -> Option<Lifetime> {
    Lifetime::named(&marker.get("ttl").word())
}

/// Walks a block to hash it, and adds up its weight and collects its markers on the way.
struct BlockMeter<'a> {
    message: Json<'a>,
    marker_key: &'static str,
    weight: u32,
    markers: Vec<Marker>,
}

impl BlockMeter<'_> {
    fn measure(&mut self, value: Json, levels: u8) -> Digest {
        if levels > 0 && value.is_array() {
            // An array of one element has that element's digest, so a lone text block hashes as its string does.
            let digests = value.elements().map(|element| self.measure(element, levels - 1));
            digests.reduce(Digest::then).unwrap_or_default()
        } else if levels > 0 && value.is_object() {
            self.measure_object(value, levels - 1)
        } else {
            self.weigh(value, value.bytes().len())
        }
    }

    /// The order of the members does not count, and neither do members that are null.
    fn measure_object(&mut self, object: Json, levels: u8) -> Digest {
        let mut digest = Digest::default();
        for Member { key, value } in object.members().filter(|member| !member.value.is_null()) {
            let key = key.escaped().unwrap_or_default();
            if key == self.marker_key.as_bytes() {
                let holder = object.span_in(self.message.bytes());
                self.markers.push(Marker { lifetime: lifetime_of(value), holder, is_global: is_global(value) });
                continue;
            }
            let length = value.bytes().len();
            let member = match key {
                // Clients vary these without a change to the prompt.
                b"type" | b"status" | b"id" | b"caller" | b"internal_chat_message_metadata_passthrough" => continue,
                // The key is left out of the hash, because a text block and a string are the same to the provider.
                b"text" => self.weigh(value, length),
                // These may hold further blocks.
                b"content" | b"output" | b"source" | b"function" | b"file" | b"input_audio" => {
                    self.measure(value, levels).tagged(key)
                }
                // The length of these says nothing about tokens.
                b"signature" | b"encrypted_content" | b"role" => self.weigh(value, 0).tagged(key),
                b"data" | b"image_url" | b"file_data" => self.weigh(value, length.min(MAX_MEDIA_WEIGHT)).tagged(key),
                _ => self.weigh(value, length).tagged(key),
            };
            digest = digest.plus(member);
        }
        digest
    }

    /// Adds `weight` to the block's, and hashes the value as it is written.
    fn weigh(&mut self, value: Json, weight: usize) -> Digest {
        self.weight = self.weight.saturating_add(weight as u32);
        Digest::of(value.bytes())
    }
}
