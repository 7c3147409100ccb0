//! Reads and joins replies that are not streamed.

use bytes::Bytes;
use http::StatusCode;

use super::Responses;
use super::echo::Echo;
use super::item::read_item;
use super::stream::ResponsesStream;
use crate::base::json::{Json, Maybe};
use crate::base::splice::{Rope, apply};
use crate::wire::dialect::ReplyReader;
use crate::wire::dialect::openai;
use crate::wire::dialect::usage::UsageFields;
use crate::wire::framing::Framing;
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{CallSummary, JoinedReply, Stream};
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

pub const USAGE: UsageFields = UsageFields {
    input: "input_tokens",
    output: "output_tokens",
    input_details: "input_tokens_details",
    output_details: "output_tokens_details",
};

impl ReplyReader for Responses {
    fn stream(&self, request: &Request, framing: Framing) -> Box<dyn Stream> {
        Box::new(ResponsesStream::new(request.toolset.clone(), framing))
    }

    fn read_reply(&self, body: &Bytes, toolset: &Toolset) -> Option<(CallSummary, Vec<ContentBlock>)> {
        let response = Json::parse_reply(body).ok()?;
        let blocks = response.get("output")?.elements().map(|item| read_item(body.slice_ref(item.bytes()), toolset));
        Some((summarise(response), blocks.collect()))
    }

    fn join_reply(&self, body: &Bytes, joined: &JoinedReply, request: &Request) -> Rope {
        join(body, joined, &Echo::of(request))
    }

    fn error(&self, status: StatusCode, message: &str) -> Bytes {
        openai::error(status, message)
    }
}

/// Turns the response to the last model call into the one that the client gets.
pub fn join(body: &Bytes, joined: &JoinedReply, echo: &Echo) -> Rope {
    apply(body, echo.patches(Json::known_reply(body), Some(joined)))
}

pub fn summarise(response: Json) -> CallSummary {
    let [id, model, status, reported, service_tier, output, transformations] =
        response.pick(["id", "model", "status", "usage", "service_tier", "output", "input_transformations"]);
    let mut usage = USAGE.read(reported, service_tier);
    if let Some(usage) = &mut usage
        && usage.uses.is_empty()
    {
        // Searches are billed, but OpenAI's usage does not count them.
        for counter in output.elements().filter_map(billed_search) {
            match usage.uses.iter_mut().find(|(name, _)| name == counter) {
                Some((_, count)) => *count += 1,
                None => usage.uses.push((counter.to_owned(), 1)),
            }
        }
    }
    CallSummary {
        id: id.string().unwrap_or_default(),
        model: model.string().unwrap_or_default(),
        usage,
        is_filtered: status.is("incomplete") && response.get("incomplete_details").get("reason").is("content_filter"),
        cut_short: matches!(&*status.word(), "incomplete" | "failed" | "cancelled"),
        reasoning_dropped: transformations.elements().filter(|change| drops_reasoning(*change)).count() as u32,
        ..CallSummary::default()
    }
}

/// The name of the fee for an item, if it is a search. To open a page or look within it is part of an earlier search.
fn billed_search(item: Json) -> Option<&'static str> {
    match &*item.get("type").word() {
        "web_search_call" => match &*item.get("action").get("type").word() {
            "open_page" | "find_in_page" | "find" => None,
            _ => Some("web_search_requests"),
        },
        "file_search_call" => Some("file_search_requests"),
        _ => None,
    }
}

/// Reasoning that is removed only because its turn is over is no loss, since that happens in every conversation.
fn drops_reasoning(transformation: Json) -> bool {
    let [kind, action, reason] = transformation.pick(["type", "action", "reason"]);
    kind.word().starts_with("reasoning")
        && action.is_none_or(|action| action.is("removed"))
        && !reason.is("turn_boundary")
}
