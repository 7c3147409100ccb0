//! Takes an assistant message apart into blocks, and puts blocks together into one.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::RULES;
use crate::base::json::{Json, Maybe, Member, quote};
use crate::base::splice::{Patch, apply, array, concat, copy, edited, set};
use crate::wire::call::function_of;
use crate::wire::dialect::{ANTHROPIC_MARKER, Api, openai};
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId, MAX_PARTS, Outline, Part, Role, is_blank};
use crate::wire::reply::StringParts;

/// The fields of a message that stream as text, in the order in which the model writes them.
pub const PROSE_FIELDS: [ProseField; 3] = [
    ProseField { key: "reasoning_content", kind: BlockKind::Thought },
    ProseField { key: "reasoning", kind: BlockKind::Thought },
    ProseField { key: "content", kind: BlockKind::Text },
];

/// What stands between the texts of two model calls, escaped for a JSON string.
pub const SEPARATOR: &str = r"\n\n";

/// A field of a message that holds text.
#[derive(Clone, Copy)]
pub struct ProseField {
    pub key: &'static str,
    pub kind: BlockKind,
}

impl ProseField {
    /// The index in [`PROSE_FIELDS`] of the field with this key.
    pub fn index_of(key: Json) -> Option<usize> {
        PROSE_FIELDS.iter().position(|field| key.is(field.key))
    }

    /// The block that holds this field with this value.
    pub fn block(self, value: &[u8]) -> ContentBlock {
        ContentBlock { kind: self.kind, json: concat([b"{\"", self.key.as_bytes(), b"\":", value, b"}"]) }
    }
}

/// What becomes one block of a message.
enum Section<'a> {
    Prose(ProseField, Json<'a>),
    /// All the fields that we do not know, together.
    UnknownFields,
    Call(Json<'a>),
}

fn sections(message: Json<'_>) -> Vec<Section<'_>> {
    let members: Vec<Member> = message.members().filter(|member| !member.value.is_null()).collect();
    let value_of = |key: &str| members.iter().rfind(|member| member.key.is(key)).map(|member| member.value);
    let mut sections = Vec::new();
    for field in PROSE_FIELDS {
        let Some(value) = value_of(field.key) else { continue };
        // Blank content means the same as none, but even blank reasoning must go back as it came.
        let is_blank_content = field.kind == BlockKind::Text && value.is_string() && is_blank(value);
        if !is_blank_content {
            sections.push(Section::Prose(field, value));
        }
    }
    if members.iter().any(is_unknown_field) {
        sections.push(Section::UnknownFields);
    }
    sections.extend(value_of("tool_calls").elements().take(MAX_PARTS).map(Section::Call));
    sections
}

/// Whether a member of a message or of a delta is one that we do not know, and holds something.
pub fn is_unknown_field(member: &Member) -> bool {
    let is_known = member.key.is("role") || member.key.is("tool_calls") || ProseField::index_of(member.key).is_some();
    !is_known && !member.value.is_null() && member.value.bytes() != b"[]"
}

pub fn call_kind(call: Json) -> BlockKind {
    if call.get("custom").is_some() { BlockKind::TypedCall } else { BlockKind::Call }
}

pub fn outline(message: Json) -> Outline {
    let parts = sections(message).into_iter().map(|section| outline_section(section, message)).collect();
    Outline { role: Role::Assistant, parts, declares: Vec::new() }
}

fn outline_section(section: Section, message: Json) -> Part {
    match section {
        Section::Prose(field, value) => {
            let mut part = Part::new(field.kind, value, message, &RULES.fields);
            part.set_prose(openai::lone_text(value));
            part
        }
        // These fields have no one span, so their part is an empty one at the start of the message.
        Section::UnknownFields => {
            let mut part = Part::new(BlockKind::Other, Json::known(&message.bytes()[..0]), message, &RULES.fields);
            // The hash of its empty span would match that of an empty thought, and it would take that one's slot.
            part.digest = part.digest.tagged("unknown fields");
            part.is_only_marker =
                message.members().filter(is_unknown_field).all(|member| member.key.is(ANTHROPIC_MARKER.key));
            part
        }
        Section::Call(call) => {
            let mut part = Part::new(call_kind(call), call, message, &RULES.fields);
            part.id = IssuedId::of(call.get("id"));
            part.set_tool(function_of(Api::Chat, call).get("name"));
            part
        }
    }
}

/// The blocks of a message, one for each part of its outline.
pub fn blocks(message: Json) -> Vec<ContentBlock> {
    let blocks = sections(message).into_iter().map(|section| match section {
        Section::Prose(field, value) => field.block(value.bytes()),
        Section::UnknownFields => {
            ContentBlock { kind: BlockKind::Other, json: object(message.members().filter(is_unknown_field)) }
        }
        Section::Call(call) => ContentBlock { kind: call_kind(call), json: copy(call) },
    });
    blocks.collect()
}

/// The one message that holds these blocks, which may come from several model calls.
pub fn assemble(blocks: &[ContentBlock]) -> Bytes {
    let (calls, others): (Vec<_>, Vec<_>) = blocks.iter().partition(|block| block.kind.is_client_call());
    let members: Vec<Member> = others.iter().flat_map(|block| block.value().members()).collect();

    let mut changes = Vec::new();
    for ProseField { key, .. } in PROSE_FIELDS {
        let values = members.iter().filter(|member| member.key.is(key)).map(|member| member.value);
        let Some(last) = values.clone().next_back() else { continue };
        // A client turns a string into one block while its marker is there, and the text must be the same either way.
        let value = copy(last);
        let mut patches = Vec::new();
        if let Some(text) = openai::lone_text(Json::known(&value)).filter(|text| text.is_string()) {
            let joined = join_texts(values.filter_map(openai::lone_text));
            if last.is_string() || joined != "\"\"" {
                patches.push(Patch::replace(text, joined));
            }
        }
        changes.push(set(key, apply(&value, patches)));
    }
    if !calls.is_empty() {
        changes.push(set("tool_calls", array(calls.iter().map(|call| &call.json))));
    }
    let message = edited(&r#"{"role":"assistant","content":null}"#.into(), changes);

    // Where several calls wrote the same unknown field, the last one wins.
    let unknown: BTreeMap<_, _> =
        members.into_iter().filter(is_unknown_field).map(|member| (member.key.bytes(), member)).collect();
    object(Json::known(&message).members().chain(unknown.into_values()))
}

/// Joins JSON strings into one, each trimmed, with a separator between them.
fn join_texts<'a>(values: impl Iterator<Item = Json<'a>>) -> Bytes {
    let mut joined = StringParts::default();
    for value in values.filter(|value| !is_blank(*value)) {
        if !joined.is_empty() {
            joined.push_escaped(SEPARATOR.as_bytes());
        }
        match value.text() {
            Some(text) => joined.push(Some(Json::known(quote(text.trim()).as_bytes()))),
            None => joined.push(Some(value)),
        }
    }
    joined.quoted()
}

/// The JSON object with these members.
pub fn object<'a>(members: impl Iterator<Item = Member<'a>>) -> Bytes {
    let members: Vec<_> = members.map(|Member { key, value }| concat([key.bytes(), b":", value.bytes()])).collect();
    concat([b"{", &members.join(&b','), b"}"])
}
