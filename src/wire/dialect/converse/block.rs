//! Content blocks, which have the same form in requests and in replies.

use bytes::Bytes;

use crate::base::json::{Json, Maybe, Member};
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId, is_blank};

/// The key that says what a block or a tool is, and its value. Some clients write the other keys too, as nulls.
pub fn variant(block: Json<'_>) -> Option<Member<'_>> {
    block.members().find(|member| !member.value.is_null())
}

/// A block's kind, and the id or signature that ties it to the upstream.
pub fn classify(block: Json) -> (BlockKind, Option<IssuedId>) {
    let Some(Member { key, value }) = variant(block) else { return (BlockKind::Other, None) };
    match &*Some(key).word() {
        "text" => (BlockKind::Text, None),
        // A streamed text comes back in this form if it had citations.
        "citationsContent" if cited_text(value).is_some() => (BlockKind::Text, None),
        "reasoningContent" => {
            let [text, redacted] = value.pick(["reasoningText", "redactedContent"]);
            match IssuedId::of(text.get("signature").or(redacted)) {
                Some(signature) => (BlockKind::Reasoning, Some(signature)),
                None => (BlockKind::Thought, None),
            }
        }
        "toolUse" => {
            let [id, kind] = value.pick(["toolUseId", "type"]);
            (if kind.is("server_tool_use") { BlockKind::ServerCall } else { BlockKind::Call }, call_id(id))
        }
        "toolResult" => (BlockKind::Result, call_id(value.get("toolUseId"))),
        _ => (BlockKind::Other, None),
    }
}

/// Reads one of the model's blocks. A result in the model's own turn is that of a tool which Bedrock ran.
pub fn read_block(json: Bytes) -> ContentBlock {
    let kind = match classify(Json::known(&json)).0 {
        BlockKind::Result => BlockKind::ServerResult,
        kind => kind,
    };
    ContentBlock { kind, json }
}

/// The JSON string in a block of text or of reasoning.
pub fn text_of(block: Json<'_>) -> Option<Json<'_>> {
    let [text, reasoning, cited] = block.pick(["text", "reasoningContent", "citationsContent"]);
    text.or_else(|| reasoning?.at(&["reasoningText", "text"])).or_else(|| cited_text(cited?))
}

/// The text of a block with citations, if it is in one piece and is not blank.
fn cited_text(cited: Json<'_>) -> Option<Json<'_>> {
    let mut pieces = cited.get("content").elements();
    pieces.next().get("text").filter(|text| !is_blank(*text) && pieces.next().is_none())
}

/// Only the ids that Bedrock and Claude make are random. Kimi's are long too, but the same in every conversation.
fn call_id(id: Option<Json>) -> Option<IssuedId> {
    let mut issued = IssuedId::of(id)?;
    issued.long &= ["tooluse_", "toolu_"].iter().any(|prefix| id.word().starts_with(prefix));
    Some(issued)
}
