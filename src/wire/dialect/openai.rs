//! What OpenAI's two APIs share.

use bytes::Bytes;
use http::StatusCode;

use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, edit, set};
use crate::model::tokens::{Lifetime, TokenKind};
use crate::model::usage::Usage;
use crate::wire::dialect::{FieldNames, amounts};
use crate::wire::outline::{BlockKind, MAX_PARTS, Part, lifetime_of};
use crate::wire::prompt::Fields;
use crate::wire::reply::JoinedReply;
use crate::wire::request::{Options, Request};

pub const MARKER: &str = "prompt_cache_breakpoint";
pub const BARE_MARKER: &str = r#"{"mode":"explicit"}"#;
pub const SECRETS: &[&str] = &["authorization", "headers", "server_url"];

/// The options that both APIs state in the same way.
pub fn options(request: &Request) -> Options {
    let cache = request.field("prompt_cache_options");
    Options {
        forced: request.field("tool_choice").map(chosen_tools).unwrap_or_default(),
        lifetime: cache.and_then(lifetime_of),
        only_warms: cache.get("prewarm").is_true(),
        explicit_only: cache.get("mode").is("explicit"),
        ..Options::default()
    }
}

/// Whether a request's output format is any but plain text.
pub fn is_json_format(format: Option<Json>) -> bool {
    format.get("type").is_some_and(|kind| !kind.is("text"))
}

/// The names in a `tool_choice`, which may force one tool or list those that are allowed.
fn chosen_tools(choice: Json) -> Vec<String> {
    let allowed = choice.get("allowed_tools").unwrap_or(choice).get("tools").elements();
    let tools = std::iter::once(choice).chain(allowed);
    tools.filter_map(|tool| tool.get("function").unwrap_or(tool).get("name").string()).collect()
}

/// The parts of content that the client wrote, which is a string or a list of blocks.
pub fn client_parts(kind: BlockKind, content: Option<Json>, message: Json, names: &FieldNames) -> Vec<Part> {
    let outline_block = |block: Json| {
        let mut part = Part::new(kind, block, message, names);
        part.allow_marker(block);
        part
    };
    match content {
        Some(text) if text.is_string() => vec![outline_block(text)],
        _ => content.elements().take(MAX_PARTS).map(outline_block).collect(),
    }
}

/// The text of content that is a string or a list of exactly one block.
pub fn lone_text(content: Json<'_>) -> Option<Json<'_>> {
    if content.is_string() {
        return Some(content);
    }
    only(content.elements()).get("text")
}

/// The item of an iterator that has exactly one.
pub fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    match items.next() {
        None => Some(first),
        Some(_) => None,
    }
}

/// Stops the provider from setting a breakpoint of its own at the end of the prompt.
pub fn turn_off_automatic(request: &Request, fields: &mut Fields) {
    fields.set_text(request, &["prompt_cache_options", "mode"], "explicit");
}

pub fn error(status: StatusCode, message: &str) -> Bytes {
    let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
    format!(r#"{{"error":{{"message":{},"type":"{kind}","param":null,"code":null}}}}"#, quote(message)).into()
}

/// The fields of a `usage` that the two APIs name differently.
pub struct UsageFields {
    pub input: &'static str,
    pub output: &'static str,
    pub input_details: &'static str,
}

impl UsageFields {
    /// Reads a `usage`. Its input count includes cache reads and writes, which we count apart from it.
    pub fn read(&self, reported: Option<Json>, service_tier: Option<Json>) -> Option<Usage> {
        let [input, output, details, hits, cost] =
            reported?.pick([self.input, self.output, self.input_details, "prompt_cache_hit_tokens", "cost"]);
        let input = input.count()?;
        let read = details.get("cached_tokens").or(hits).count();
        let written = details.get("cache_write_tokens").count();
        let mut usage = Usage {
            cache_reported: read.is_some() || written.is_some(),
            dollars: cost.and_then(Json::number),
            ..Usage::default()
        };
        amounts::update(&mut usage.amounts, reported?);
        // Each count is capped by the one that includes it, since a compatible server's may not add up.
        let read = read.unwrap_or(0).min(input);
        let written = written.unwrap_or(0).min(input - read);
        let long = details.get("cache_write_tokens_details").get("ttl_12h_tokens").count().unwrap_or(0).min(written);
        usage.tokens[TokenKind::Input] = input - read - written;
        usage.tokens[TokenKind::Read] = read;
        usage.tokens[TokenKind::Write(Lifetime::HalfHour)] = written - long;
        usage.tokens[TokenKind::Write(Lifetime::HalfDay)] = long;
        usage.tokens[TokenKind::Output] = output.count().unwrap_or(0);
        if let Some(tier) = service_tier.string() {
            usage.conditions.push(format!("service_tier={tier}"));
        }
        Some(usage)
    }

    /// The patches that make the last call's `usage` that of the whole reply. The input count stays the last call's,
    /// because clients take it for the size of the context.
    pub fn join(&self, reported: Option<Json>, joined: &JoinedReply) -> Vec<Patch> {
        let Some(reported) = reported else { return Vec::new() };
        if joined.calls <= 1 {
            return Vec::new();
        }
        let output = joined.total[TokenKind::Output];
        let total = reported.get(self.input).count().unwrap_or(0).saturating_add(output);
        let mut changes = vec![
            set(self.output, output.to_string()),
            set("total_tokens", total.to_string()),
            set("warmfront", joined.totals()),
        ];
        changes.extend(amounts::changes(reported, &joined.amounts));
        edit(reported, changes)
    }
}
