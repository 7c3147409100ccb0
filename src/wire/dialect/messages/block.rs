//! Content blocks, which have the same form in requests and in replies.

use bytes::Bytes;

use crate::base::json::{Json, Maybe};
use crate::base::splice::concat;
use crate::wire::dialect::turns;
use crate::wire::outline::{BlockKind, ContentBlock, is_blank};

/// A block's kind, and the id or signature that ties it to the upstream.
pub fn classify(block: Json<'_>) -> (BlockKind, Option<Json<'_>>) {
    let [kind, id, call_id, signature, data, toolset] =
        block.pick(["type", "id", "tool_use_id", "signature", "data", "toolset_name"]);
    match &*kind.word() {
        "text" => (BlockKind::Text, None),
        "thinking" if signature.is_none_or(is_blank) => (BlockKind::Thought, None),
        "thinking" => (BlockKind::Reasoning, signature),
        "redacted_thinking" => (BlockKind::Reasoning, data),
        "tool_use" if toolset.is_some() => (BlockKind::TypedCall, id),
        "tool_use" => (BlockKind::Call, id),
        "tool_result" => (BlockKind::Result, call_id),
        "server_tool_use" | "mcp_tool_use" => (BlockKind::ServerCall, id),
        _ if call_id.is_some() => (BlockKind::ServerResult, call_id),
        _ => (BlockKind::Other, signature),
    }
}

pub fn read_block(json: Bytes) -> ContentBlock {
    let (kind, _) = classify(Json::known(&json));
    ContentBlock { kind, json }
}

/// A text block around a JSON string.
pub fn text_block(quoted: &[u8]) -> Bytes {
    concat([br#"{"type":"text","text":"#, quoted, b"}"])
}

pub fn message<T: AsRef<[u8]>>(role: &str, blocks: impl IntoIterator<Item = T>) -> Bytes {
    turns::message(role, "content", blocks)
}
