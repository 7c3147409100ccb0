//! Reads and joins replies that are not streamed. A reply names neither itself nor its model.

use bytes::Bytes;
use http::StatusCode;

use super::block::read_block;
use super::stream::ConverseStream;
use super::{Converse, usage};
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, Rope, apply};
use crate::wire::dialect::ReplyReader;
use crate::wire::framing::Framing;
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{CallSummary, JoinedReply, Stream};
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

const CONTENT: [&str; 3] = ["output", "message", "content"];

impl ReplyReader for Converse {
    fn stream(&self, _request: &Request, framing: Framing) -> Box<dyn Stream> {
        Box::new(ConverseStream::new(framing))
    }

    fn read_reply(&self, body: &Bytes, _toolset: &Toolset) -> Option<(CallSummary, Vec<ContentBlock>)> {
        let reply = Json::parse_reply(body).ok()?;
        let blocks = reply.at(&CONTENT)?.elements().map(|block| read_block(body.slice_ref(block.bytes())));
        let summary = CallSummary { usage: usage::read(reply), cut_short: is_cut_short(reply), ..Default::default() };
        Some((summary, blocks.collect()))
    }

    fn join_reply(&self, body: &Bytes, joined: &JoinedReply, _request: &Request) -> Rope {
        let Some(blocks) = joined.block_array() else { return body.clone().into() };
        let reply = Json::known_reply(body);
        let mut patches = usage::join(reply, joined);
        patches.extend(reply.at(&CONTENT).map(|content| Patch::replace(content, blocks)));
        apply(body, patches)
    }

    fn error(&self, _status: StatusCode, message: &str) -> Bytes {
        format!(r#"{{"message":{}}}"#, quote(message)).into()
    }
}

/// Whether a reply, or the event with its stop reason, says that the model was stopped.
pub fn is_cut_short(ending: Json) -> bool {
    !matches!(&*ending.get("stopReason").word(), "" | "tool_use" | "end_turn")
}
