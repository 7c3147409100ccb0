//! Reads and joins replies that are not streamed.

use bytes::Bytes;
use http::StatusCode;

use super::Chat;
use super::assistant::{self, PROSE_FIELDS, ProseField};
use super::stream::ChatStream;
use crate::base::json::{Json, Maybe};
use crate::base::splice::{Patch, Rope, apply, copy, edit, set};
use crate::wire::dialect::ReplyReader;
use crate::wire::dialect::openai;
use crate::wire::dialect::usage::UsageFields;
use crate::wire::framing::Framing;
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{CallSummary, JoinedReply, Stream};
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

pub const USAGE: UsageFields = UsageFields {
    input: "prompt_tokens",
    output: "completion_tokens",
    input_details: "prompt_tokens_details",
    output_details: "completion_tokens_details",
};

impl ReplyReader for Chat {
    fn stream(&self, request: &Request, framing: Framing) -> Box<dyn Stream> {
        Box::new(ChatStream::new(request, framing))
    }

    fn read_reply(&self, body: &Bytes, _toolset: &Toolset) -> Option<(CallSummary, Vec<ContentBlock>)> {
        let completion = Json::parse_reply(body).ok()?;
        let choice = completion.get("choices")?.elements().next();
        let blocks = choice.get("message").map(assistant::blocks).unwrap_or_default();
        let mut summary = CallSummary::default();
        summarise(&mut summary, completion);
        note_finish(&mut summary, choice);
        Some((summary, blocks))
    }

    fn join_reply(&self, body: &Bytes, joined: &JoinedReply, _request: &Request) -> Rope {
        let [choices, usage] = Json::known_reply(body).pick(["choices", "usage"]);
        let mut patches = USAGE.join(usage, joined);
        if let Some(blocks) = joined.blocks
            && let Some(message) = choices.elements().next().get("message")
        {
            patches.extend(join_message(message, blocks, joined.calls));
        }
        apply(body, patches)
    }

    fn error(&self, status: StatusCode, message: &str) -> Bytes {
        openai::error(status, message)
    }
}

/// The patches that make the last call's message hold these blocks.
fn join_message(message: Json, blocks: &[ContentBlock], model_calls: u32) -> Vec<Patch> {
    let assembled = assistant::assemble(blocks);
    let assembled = Json::known(&assembled);
    let mut changes = Vec::new();
    if model_calls > 1 {
        for ProseField { key, .. } in PROSE_FIELDS {
            // Text that only one of the calls wrote keeps its white space, which assembling trims.
            let texts = blocks.iter().filter(|block| block.kind.is_prose()).filter_map(|block| block.value().get(key));
            if let Some(text) = openai::only(texts).or(assembled.get(key)) {
                changes.push(set(key, copy(text)));
            }
        }
    }
    if let Some(calls) = assembled.get("tool_calls") {
        changes.push(set("tool_calls", copy(calls)));
    } else if message.get("tool_calls").elements().next().is_some() {
        changes.push(("tool_calls", None));
    }
    edit(message, changes)
}

/// Adds to `summary` whatever a completion, or a chunk of one, says about the call.
pub fn summarise(summary: &mut CallSummary, completion: Json) {
    let [id, model, reported, service_tier] = completion.pick(["id", "model", "usage", "service_tier"]);
    summary.identify(id, model);
    if let Some(usage) = USAGE.read(reported, service_tier) {
        summary.usage = Some(usage);
    }
}

/// Adds to `summary` what the choice with the finish reason says.
pub fn note_finish(summary: &mut CallSummary, choice: Option<Json>) {
    let reason = choice.get("finish_reason").word();
    summary.cut_short = !matches!(&*reason, "tool_calls" | "stop" | "function_call" | "");
    summary.is_filtered = matches!(&*reason, "content_filter" | "refusal");
    // Moonshot streams the usage inside the choice.
    if summary.usage.is_none() {
        summary.usage = USAGE.read(choice.get("usage"), None);
    }
}
