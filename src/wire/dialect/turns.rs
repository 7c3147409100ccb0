//! What the APIs have in common whose messages are lists of blocks, and that want all of a turn's results in one message.

use bytes::Bytes;

use super::RequestReader;
use crate::base::splice::{Patch, apply, array, concat};
use crate::wire::outline::{BlockKind, ContentBlock, Message, is_blank};

/// A message with these blocks in the list called `key`.
pub fn message<T: AsRef<[u8]>>(role: &str, key: &str, blocks: impl IntoIterator<Item = T>) -> Bytes {
    concat([br#"{"role":""#, role.as_bytes(), br#"",""#, key.as_bytes(), br#"":"#, &array(blocks), b"}"])
}

/// The message, if any, in which Claude takes one of its own turns back.
///
/// The model may write blank text, but the API takes it back only where it keeps two thinking blocks apart.
pub fn claudes_turn(reader: &dyn RequestReader, blocks: &[ContentBlock]) -> Vec<Bytes> {
    let is_reasoning = |at: usize| blocks.get(at).is_some_and(|block| block.kind == BlockKind::Reasoning);
    let mut kept = Vec::new();
    for (at, block) in blocks.iter().enumerate() {
        let is_blank_text = block.kind == BlockKind::Text && reader.text(block).is_none_or(is_blank);
        if !is_blank_text || (at > 0 && is_reasoning(at - 1) && is_reasoning(at + 1)) {
            kept.push(&block.json);
        }
    }
    if kept.is_empty() { Vec::new() } else { vec![message("assistant", "content", kept)] }
}

/// The client's message, which must have a part, with our results before its own blocks.
pub fn with_results_first(theirs: &Message, results: &[Bytes]) -> Bytes {
    let mut ours = Vec::new();
    for result in results {
        ours.extend_from_slice(result);
        ours.push(b',');
    }
    let their_first = theirs.span(&theirs.parts()[0].span);
    apply(&theirs.raw, vec![Patch::before(their_first, Bytes::from(ours))]).into_bytes()
}

pub fn starts_with_result(message: &Message) -> bool {
    message.parts().first().is_some_and(|part| part.kind == BlockKind::Result)
}

/// A message's parts as blocks, where each part is an object of its own.
pub fn blocks(message: &Message) -> Vec<ContentBlock> {
    let parts = message.parts().iter();
    parts.map(|part| ContentBlock { kind: part.kind, json: message.raw.slice(part.span.clone()) }).collect()
}

/// A text block, in the APIs in which it has no type, around a JSON string.
pub fn bare_text(quoted: &[u8]) -> Bytes {
    concat([br#"{"text":"#, quoted, b"}"])
}
