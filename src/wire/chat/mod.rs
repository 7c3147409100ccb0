//! Chat Completions: requests.
//!
//! An assistant message has fields where the other APIs have blocks. So a piece is either one of its `tool_calls`,
//! or an object with some of its other fields.

mod deltas;
mod reply;

use std::collections::BTreeMap;

use bytes::Bytes;
use http::StatusCode;

use super::call::function;
use super::json::{Json, Maybe, Member, quote};
use super::outline::{Id, Kind, MOST_PARTS, Message, Outline, Part, Piece, Role, is_blank};
use super::prompt::{Fields, Prompt};
use super::reply::{Joined, Pieces, Stream, Summary};
use super::request::{Options, Request};
use super::splice::{Patch, Rope, apply, array, concat, copy, edited, set};
use super::tools::{Class, ToolFacts, Toolset};
use super::{Api, Dialect, Vocabulary, openai};
use crate::ledger::shape::Side;
use crate::ledger::tokens::Lifetime;

pub static WORDS: Vocabulary = Vocabulary {
    name: "chat",
    history: "messages",
    system: None,
    text_type: "text",
    marker: openai::MARKER,
    bare_marker: openai::BARE_MARKER,
    lifetimes: false,
    rich_tools: false,
    most_tools: 128,
    parameters: &["prompt_cache_key", "parallel_tool_calls", "response_format", "reasoning_effort", "verbosity"],
    parameters_first: true,
    references: &[],
    holds_tools: false,
    loads: false,
    merges_turns: true,
    secrets: openai::SECRETS,
    call_id: "id",
    function: Some("function"),
    arguments: "arguments",
};

/// The fields of a message that stream as text, in the order that they are written.
const PROSE: [(&str, Kind); 3] =
    [("reasoning_content", Kind::Thought), ("reasoning", Kind::Thought), ("content", Kind::Text)];

pub struct Chat;

impl Dialect for Chat {
    fn options(&self, request: &Request) -> Options {
        let several = request.field("n").count().is_some_and(|choices| choices > 1);
        let functions = request.field("functions").is_some();
        let unseen_tools = functions || request.field("web_search_options").is_some();
        Options { single_call: several || functions, unseen_tools, ..openai::options(request) }
    }

    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a> {
        let [kind, function, custom, deferred] = definition.pick(["type", "function", "custom", "defer_loading"]);
        let inner = function.or(custom).unwrap_or(definition);
        let [name, description, schema, strict] = inner.pick(["name", "description", "parameters", "strict"]);
        let class = match function.and(name) {
            _ if deferred.is_true() => Class::Deferred,
            _ if kind.word().ends_with("tool_search") => Class::Search,
            Some(_) => Class::Function,
            None => Class::Fixed,
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, message: Json) -> Outline {
        let [role, content, answers, tools] = message.pick(["role", "content", "tool_call_id", "tools"]);
        let (role, kind) = match &*role.word() {
            "assistant" => return outline_assistant(message),
            "system" | "developer" => (Role::System, Kind::Text),
            "tool" | "function" => (Role::Tool, Kind::Result),
            _ => (Role::User, Kind::Text),
        };
        let parts =
            openai::client_parts(kind, content, message, &WORDS).into_iter().map(|part| part.identified(answers));
        let declares = tools.elements().take(MOST_PARTS).map(|tool| self.tool(tool).name.string().unwrap_or_default());
        Outline { role, parts: parts.collect(), declares: declares.collect() }
    }

    fn outline_system(&self, system: Json) -> Outline {
        self.outline(system)
    }

    fn pieces(&self, message: &Message) -> Vec<Piece> {
        pieces(message.json())
    }

    fn ids(&self, piece: &Piece) -> Vec<Id> {
        Vec::from_iter(Id::of(piece.value().get("id").filter(|_| piece.kind.is_client_call())))
    }

    fn text<'a>(&self, piece: &'a Piece) -> Option<Json<'a>> {
        piece.kind.is_prose().then(|| openai::lone_text(Some(piece.value().members().next()?.value)))?
    }

    fn define(&self, name: &str, description: &str, schema: &str) -> Bytes {
        let (name, description) = (quote(name), quote(description));
        format!(
            r#"{{"type":"function","function":{{"name":{name},"description":{description},"parameters":{schema}}}}}"#
        )
        .into()
    }

    /// Many chat templates take one system message, and only first. So the text joins the client's.
    fn preface(&self, prompt: &mut Prompt, escaped: &[u8], side: Side) -> Option<Bytes> {
        let first = side == Side::First;
        let at = if first { 0 } else { prompt.leading_instructions().saturating_sub(1) };
        let theirs = prompt.messages.get(at).filter(|message| message.role() == Role::System);
        let part =
            |before: &[u8], after: &[u8]| concat([before, br#"{"type":"text","text":""#, escaped, b"\"}", after]);
        let patch = theirs.and_then(|message| match message.json().get("content")? {
            text if text.is_string() && first => Some(Patch::prepend(text, concat([escaped, br"\n\n"]))),
            text if text.is_string() => Some(Patch::extend(text, concat([br"\n\n", escaped]))),
            _ if message.parts().is_empty() => None,
            parts if first => Some(Patch::prepend(parts, part(b"", b","))),
            parts => Some(Patch::extend(parts, part(b",", b""))),
        });
        match theirs.zip(patch) {
            Some((message, patch)) => {
                prompt.messages[at] = Message::new(Api::Chat, apply(&message.raw, vec![patch]).into_bytes())
            }
            None => prompt
                .messages
                .insert(0, Message::new(Api::Chat, concat([br#"{"role":"system","content":""#, escaped, b"\"}"]))),
        }
        None
    }

    fn notice(&self, text: &str) -> Bytes {
        format!(r#"{{"role":"user","content":{}}}"#, quote(text)).into()
    }

    fn call(&self, id: &str, name: &str, arguments: &str) -> Piece {
        let (name, arguments) = (quote(name), quote(arguments));
        let json =
            format!(r#"{{"id":"call_{id}","type":"function","function":{{"name":{name},"arguments":{arguments}}}}}"#);
        Piece { kind: Kind::Call, json: json.into() }
    }

    fn result(&self, call_id: &str, text: &str, _is_error: bool) -> Bytes {
        format!(r#"{{"role":"tool","tool_call_id":{},"content":{}}}"#, quote(call_id), quote(text)).into()
    }

    fn assistant(&self, pieces: &[Piece]) -> Vec<Bytes> {
        Vec::from_iter((!pieces.is_empty()).then(|| assemble(pieces)))
    }

    fn ask_for_usage(&self, request: &Request, fields: &mut Fields) -> bool {
        let lacks = request.stream && !reply::wants_usage(request);
        lacks.then(|| fields.set(request, &["stream_options", "include_usage"], "true")).is_some()
    }

    fn set_automatic(&self, request: &Request, fields: &mut Fields, lifetime: Option<Lifetime>) {
        lifetime.is_none().then(|| openai::turn_off_automatic(request, fields));
    }

    fn stream(&self, request: &Request) -> Box<dyn Stream> {
        Box::new(reply::Chunks::new(request))
    }

    fn read_reply(&self, body: &Bytes, _toolset: &Toolset) -> Option<(Summary, Vec<Piece>)> {
        reply::read(body)
    }

    fn join_reply(&self, body: &Bytes, joined: &Joined, _request: &Request) -> Rope {
        reply::join(body, joined)
    }

    fn error(&self, status: StatusCode, message: &str) -> Bytes {
        openai::error(status, message)
    }
}

/// An assistant message's prose, its other fields, and its calls. The other fields stand as the whole message.
fn split(message: Json<'_>) -> Vec<(Kind, &'static str, Json<'_>)> {
    let members: Vec<Member> = message.members().filter(|member| !member.value.is_null()).collect();
    let field = |key: &str| members.iter().rfind(|member| member.key.is(key)).map(|member| member.value);
    let prose = PROSE.into_iter().filter_map(|(key, kind)| Some((kind, key, field(key)?)));
    let prose = prose.filter(|(kind, _, value)| !value.is_string() || *kind == Kind::Thought || !is_blank(*value));
    let other = members.iter().any(is_other).then_some((Kind::Other, "", message));
    let calls = field("tool_calls").elements().take(MOST_PARTS).map(|call| (call_kind(call), "", call));
    prose.chain(other).chain(calls).collect()
}

fn is_other(member: &Member) -> bool {
    let known = ["role", "tool_calls"].into_iter().chain(PROSE.map(|(key, _)| key)).any(|key| member.key.is(key));
    !known && !member.value.is_null() && member.value.bytes() != b"[]"
}

fn call_kind(call: Json) -> Kind {
    if call.get("custom").is_some() { Kind::TypedCall } else { Kind::Call }
}

fn outline_assistant(message: Json) -> Outline {
    let part = |(kind, _, value): (Kind, &str, Json)| match kind {
        Kind::Other => Part::new(kind, Json::known(&message.bytes()[..0]), message, &WORDS),
        _ if kind.is_prose() => Part::new(kind, value, message, &WORDS).prose(openai::lone_text(Some(value))),
        _ => Part::new(kind, value, message, &WORDS)
            .identified(value.get("id"))
            .calling(function(Api::Chat, value).get("name")),
    };
    Outline { role: Role::Assistant, parts: split(message).into_iter().map(part).collect(), declares: Vec::new() }
}

fn pieces(message: Json) -> Vec<Piece> {
    let piece = |(kind, key, value): (Kind, &str, Json)| {
        let json = match kind {
            Kind::Other => object(value.members().filter(is_other)),
            _ if kind.is_prose() => concat([b"{\"", key.as_bytes(), b"\":", value.bytes(), b"}"]),
            _ => copy(value),
        };
        Piece { kind, json }
    };
    split(message).into_iter().map(piece).collect()
}

/// One assistant message. Prose is trimmed, and that of several model calls is joined.
fn assemble(pieces: &[Piece]) -> Bytes {
    let mut changes = Vec::new();
    let fields =
        || pieces.iter().filter(|piece| !piece.kind.is_client_call()).flat_map(|piece| piece.value().members());
    for (key, _) in PROSE {
        let values: Vec<Json> = fields().filter(|member| member.key.is(key)).map(|member| member.value).collect();
        let mut text = Pieces::default();
        for value in values.iter().filter(|value| !is_blank(**value)) {
            text.push(Some(Json::known(reply::SEPARATOR.as_bytes())).filter(|_| !text.is_empty()));
            let trimmed = value.text().map(|text| quote(text.trim()));
            text.push(Some(trimmed.as_ref().map_or(*value, |trimmed| Json::known(trimmed.as_bytes()))));
        }
        changes.extend(values.last().map(|last| set(key, if last.is_string() { text.quoted() } else { copy(*last) })));
    }
    let calls: Vec<_> = pieces.iter().filter(|piece| piece.kind.is_client_call()).map(|piece| &piece.json).collect();
    changes.extend((!calls.is_empty()).then(|| set("tool_calls", array(calls))));
    let message = edited(&r#"{"role":"assistant","content":null}"#.into(), changes);
    let others: BTreeMap<_, _> = fields().filter(is_other).map(|member| (member.key.bytes(), member)).collect();
    object(Json::known(&message).members().chain(others.into_values()))
}

fn object<'a>(members: impl Iterator<Item = Member<'a>>) -> Bytes {
    let members: Vec<_> = members.map(|Member { key, value }| concat([key.bytes(), b":", value.bytes()])).collect();
    concat([b"{", &members.join(&b','), b"}"])
}
