//! Parts, which have the same form in requests and in replies.

use bytes::Bytes;

use super::signature;
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::wire::Api;
use crate::wire::arguments::steady_spelling;
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId};
use crate::wire::spelling::{self, pick};

pub fn classify(part: Json) -> BlockKind {
    let [text, thought, call, response] = pick(part, ["text", "thought", "functionCall", "functionResponse"]);
    // Where arguments are streamed, only a call's first part has its name.
    if call.get("name").is_some() {
        BlockKind::Call
    } else if response.is_some() {
        BlockKind::Result
    } else if text.is_none() {
        BlockKind::Other
    } else if thought.is_true() {
        BlockKind::Thought
    } else {
        BlockKind::Text
    }
}

pub fn read_block(json: Bytes) -> ContentBlock {
    ContentBlock { kind: classify(Json::known(&json)), json }
}

/// The text of a part that holds nothing else, and so can be joined to its neighbours.
pub fn fragment_text(part: Json<'_>) -> Option<Json<'_>> {
    let mut text = None;
    for member in part.members().filter(|member| !member.value.is_null()) {
        if member.key.is("text") {
            text = Some(member.value);
        } else if !member.key.is("thought") {
            return None;
        }
    }
    text.filter(|text| text.is_string())
}

/// Whether a part says nothing. A stream often ends in one.
pub fn is_empty(part: Json) -> bool {
    fragment_text(part).and_then(Json::escaped).is_some_and(<[u8]>::is_empty)
}

/// The object with a call's id, name and arguments.
pub fn call_in(part: Json<'_>) -> Option<Json<'_>> {
    spelling::get(part, "functionCall")
}

/// What a call is known by: what it asks for, and then its signature if it has one.
///
/// Its `id` is of no use for that. Some models give none, and clients drop ids and make up their own.
pub fn call_ids(part: Json) -> Vec<IssuedId> {
    let name = call_in(part).get("name").word();
    let arguments = steady_spelling(Api::Gemini, part).unwrap_or_else(|| b"{}".to_vec());
    let content = IssuedId { digest: Digest::of_all([name.as_bytes(), &arguments]), long: false };
    [content].into_iter().chain(signature::id(part)).collect()
}
