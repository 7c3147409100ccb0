//! What OpenAI's two APIs share.

use bytes::Bytes;
use http::StatusCode;

use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, edit, set};
use crate::model::tokens::{Lifetime, TokenKind};
use crate::model::usage::Usage;
use crate::wire::dialect::FieldNames;
use crate::wire::outline::{BlockKind, MOST_PARTS, Part, lifetime_of};
use crate::wire::prompt::Fields;
use crate::wire::reply::JoinedReply;
use crate::wire::request::{Options, Request};

pub const MARKER: &str = "prompt_cache_breakpoint";
pub const SECRETS: &[&str] = &["authorization", "headers", "server_url"];
pub const BARE_MARKER: &str = r#"{"mode":"explicit"}"#;

/// The names of a usage's input count, output count, and details of the input.
pub type Sides = [&'static str; 3];

pub fn options(request: &Request) -> Options {
    let cache = request.field("prompt_cache_options");
    let choice = request.field("tool_choice");
    let allowed = choice.get("allowed_tools").or(choice).get("tools").elements();
    let name = |choice: Json| choice.get("function").unwrap_or(choice).get("name").string();
    Options {
        forced: choice.into_iter().chain(allowed).filter_map(name).collect(),
        lifetime: cache.and_then(lifetime_of),
        only_warms: cache.get("prewarm").is_true(),
        explicit_only: cache.get("mode").is("explicit"),
        ..Options::default()
    }
}

/// The parts of a message that the client wrote.
pub fn client_parts(kind: BlockKind, content: Option<Json>, message: Json, names: &FieldNames) -> Vec<Part> {
    let part = |block: Json| Part::new(kind, block, message, names).markable(Some(block), message);
    match content {
        Some(text) if text.is_string() => vec![part(text)],
        _ => content.elements().take(MOST_PARTS).map(part).collect(),
    }
}

/// The text of a message that has only one.
pub fn lone_text(content: Option<Json<'_>>) -> Option<Json<'_>> {
    let mut parts = content.elements();
    content
        .filter(|content| content.is_string())
        .or_else(|| parts.next().filter(|_| parts.next().is_none()).get("text"))
}

pub fn turn_off_automatic(request: &Request, fields: &mut Fields) {
    fields.set_text(request, &["prompt_cache_options", "mode"], "explicit");
}

/// The input total includes reads and writes, which are taken out of it here.
pub fn usage(reported: Option<Json>, tier: Option<Json>, [input, output, details]: Sides) -> Option<Usage> {
    let [prompt, written_out, details, hits, cost] =
        reported?.pick([input, output, details, "prompt_cache_hit_tokens", "cost"]);
    let prompt = prompt.count()?;
    let read = details.get("cached_tokens").or(hits).count();
    let written = details.get("cache_write_tokens").count();
    let mut usage =
        Usage { cache_reported: read.or(written).is_some(), dollars: cost.and_then(Json::number), ..Usage::default() };
    let read = read.unwrap_or(0).min(prompt);
    let written = written.unwrap_or(0).min(prompt - read);
    let long = details.get("cache_write_tokens_details").get("ttl_12h_tokens").count().unwrap_or(0).min(written);
    usage.tokens[TokenKind::Input] = prompt - read - written;
    usage.tokens[TokenKind::Read] = read;
    usage.tokens[TokenKind::Write(Lifetime::HalfHour)] = written - long;
    usage.tokens[TokenKind::Write(Lifetime::HalfDay)] = long;
    usage.tokens[TokenKind::Output] = written_out.count().unwrap_or(0);
    usage.conditions.extend(tier.string().map(|tier| format!("service_tier={tier}")));
    Some(usage)
}

/// Makes the last call's usage that of the whole reply.
pub fn join_usage(reported: Option<Json>, joined: &JoinedReply, [input, output, _]: Sides) -> Vec<Patch> {
    let Some(reported) = reported.filter(|_| joined.calls > 1) else { return Vec::new() };
    let written = joined.total[TokenKind::Output];
    let total = reported.get(input).count().unwrap_or(0).saturating_add(written);
    edit(
        reported,
        vec![
            set(output, written.to_string()),
            set("total_tokens", total.to_string()),
            set("warmfront", joined.totals()),
        ],
    )
}

pub fn error(status: StatusCode, message: &str) -> Bytes {
    let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
    format!(r#"{{"error":{{"message":{},"type":"{kind}","param":null,"code":null}}}}"#, quote(message)).into()
}
