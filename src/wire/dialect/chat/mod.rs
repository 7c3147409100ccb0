//! Chat Completions: requests.
//!
//! An assistant message has fields where the other APIs have blocks. So a piece is either one of its `tool_calls`,
//! or an object with some of its other fields.

mod deltas;
mod reply;

use std::collections::BTreeMap;

use bytes::Bytes;
use http::StatusCode;

use super::{
    Adjustment, Api, Dialect, FieldNames, Loading, NativeLoading, ParameterScope, PromptWriter, ReplyReader,
    RequestReader, Rules, ServerHistory, TurnLayout, openai,
};
use crate::base::json::{Json, Maybe, Member, quote};
use crate::base::splice::{Patch, Rope, apply, array, concat, copy, edited, set};
use crate::wire::call::function;
use crate::wire::framing::Framing;
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId, MOST_PARTS, Message, Outline, Part, Role, is_blank};
use crate::wire::prompt::ListPosition;
use crate::wire::prompt::{Fields, Prompt};
use crate::wire::reply::{CallSummary, JoinedReply, Stream, StringParts};
use crate::wire::request::{Options, Request};
use crate::wire::tools::{ToolClass, ToolFacts, Toolset};

pub static RULES: Rules = Rules {
    name: "chat",
    max_tools: 128,
    loading: Loading::Dispatcher,
    server_history: ServerHistory::None,
    turn_layout: TurnLayout::Fields,
    parameter_scope: ParameterScope::WholePrompt,
    marker_lifetimes: false,
    markers_on_tools: false,
    long_descriptions: false,
    reasoning_binds_tools: false,
    fields: FieldNames {
        history: "messages",
        system: None,
        text_type: "text",
        marker: openai::MARKER,
        bare_marker: openai::BARE_MARKER,
        parameters: &["prompt_cache_key", "parallel_tool_calls", "response_format", "reasoning_effort", "verbosity"],
        references: &[],
        secrets: openai::SECRETS,
        call_id: "id",
        function: Some("function"),
        arguments: "arguments",
    },
};

/// The fields of a message that stream as text, in the order that they are written.
const PROSE: [(&str, BlockKind); 3] =
    [("reasoning_content", BlockKind::Thought), ("reasoning", BlockKind::Thought), ("content", BlockKind::Text)];

pub struct Chat;

impl Dialect for Chat {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        None
    }
}

impl RequestReader for Chat {
    fn options(&self, request: &Request) -> Options {
        let several = request.field("n").count().is_some_and(|choices| choices > 1);
        let functions = request.field("functions").is_some();
        let unseen_tools = functions || request.field("web_search_options").is_some();
        let lacks_usage = request.stream && !reply::wants_usage(request);
        Options { lacks_usage, single_call: several || functions, unseen_tools, ..openai::options(request) }
    }

    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a> {
        let [kind, function, custom, deferred] = definition.pick(["type", "function", "custom", "defer_loading"]);
        let inner = function.or(custom).unwrap_or(definition);
        let [name, description, schema, strict] = inner.pick(["name", "description", "parameters", "strict"]);
        let class = match function.and(name) {
            _ if deferred.is_true() => ToolClass::Deferred,
            _ if kind.word().ends_with("tool_search") => ToolClass::Search,
            Some(_) => ToolClass::Function,
            None => ToolClass::Fixed,
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, message: Json) -> Outline {
        let [role, content, answers, tools] = message.pick(["role", "content", "tool_call_id", "tools"]);
        let (role, kind) = match &*role.word() {
            "assistant" => return outline_assistant(message),
            "system" | "developer" => (Role::System, BlockKind::Text),
            "tool" | "function" => (Role::Tool, BlockKind::Result),
            _ => (Role::User, BlockKind::Text),
        };
        let parts = openai::client_parts(kind, content, message, &RULES.fields)
            .into_iter()
            .map(|part| part.identified(answers));
        let declares = tools.elements().take(MOST_PARTS).map(|tool| self.tool(tool).name.string().unwrap_or_default());
        Outline { role, parts: parts.collect(), declares: declares.collect() }
    }

    fn outline_system(&self, system: Json) -> Outline {
        self.outline(system)
    }

    fn blocks(&self, message: &Message) -> Vec<ContentBlock> {
        pieces(message.json())
    }

    fn ids(&self, piece: &ContentBlock) -> Vec<IssuedId> {
        Vec::from_iter(IssuedId::of(piece.value().get("id").filter(|_| piece.kind.is_client_call())))
    }

    fn text<'a>(&self, piece: &'a ContentBlock) -> Option<Json<'a>> {
        piece.kind.is_prose().then(|| openai::lone_text(Some(piece.value().members().next()?.value)))?
    }
}

impl PromptWriter for Chat {
    fn define(&self, name: &str, description: &str, schema: &str) -> Bytes {
        let (name, description) = (quote(name), quote(description));
        format!(
            r#"{{"type":"function","function":{{"name":{name},"description":{description},"parameters":{schema}}}}}"#
        )
        .into()
    }

    /// Many chat templates take one system message, and only first. So the text joins the client's.
    fn preface(&self, prompt: &mut Prompt, escaped: &[u8], side: ListPosition) -> Option<Bytes> {
        let first = side == ListPosition::First;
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

    fn call(&self, id: &str, name: &str, arguments: &str) -> ContentBlock {
        let (name, arguments) = (quote(name), quote(arguments));
        let json =
            format!(r#"{{"id":"call_{id}","type":"function","function":{{"name":{name},"arguments":{arguments}}}}}"#);
        ContentBlock { kind: BlockKind::Call, json: json.into() }
    }

    fn result(&self, call_id: &str, text: &str, _is_error: bool) -> Bytes {
        format!(r#"{{"role":"tool","tool_call_id":{},"content":{}}}"#, quote(call_id), quote(text)).into()
    }

    fn assistant(&self, pieces: &[ContentBlock]) -> Vec<Bytes> {
        Vec::from_iter((!pieces.is_empty()).then(|| assemble(pieces)))
    }

    fn results(&self, results: Vec<Bytes>, _next: &mut Option<Message>) -> Vec<Bytes> {
        results
    }

    fn adjust(&self, request: &Request, fields: &mut Fields, adjustment: Adjustment) {
        match adjustment {
            Adjustment::AutomaticBreakpoint(None) => openai::turn_off_automatic(request, fields),
            Adjustment::AskForUsage if request.options.lacks_usage => {
                fields.set(request, &["stream_options", "include_usage"], "true")
            }
            _ => {}
        }
    }
}

impl ReplyReader for Chat {
    fn stream(&self, request: &Request, _framing: Framing) -> Box<dyn Stream> {
        Box::new(reply::Chunks::new(request))
    }

    fn read_reply(&self, body: &Bytes, _toolset: &Toolset) -> Option<(CallSummary, Vec<ContentBlock>)> {
        reply::read(body)
    }

    fn join_reply(&self, body: &Bytes, joined: &JoinedReply, _request: &Request) -> Rope {
        reply::join(body, joined)
    }

    fn error(&self, status: StatusCode, message: &str) -> Bytes {
        openai::error(status, message)
    }
}

/// An assistant message's prose, its other fields, and its calls. The other fields stand as the whole message.
fn split(message: Json<'_>) -> Vec<(BlockKind, &'static str, Json<'_>)> {
    let members: Vec<Member> = message.members().filter(|member| !member.value.is_null()).collect();
    let field = |key: &str| members.iter().rfind(|member| member.key.is(key)).map(|member| member.value);
    let prose = PROSE.into_iter().filter_map(|(key, kind)| Some((kind, key, field(key)?)));
    let prose = prose.filter(|(kind, _, value)| !value.is_string() || *kind == BlockKind::Thought || !is_blank(*value));
    let other = members.iter().any(is_other).then_some((BlockKind::Other, "", message));
    let calls = field("tool_calls").elements().take(MOST_PARTS).map(|call| (call_kind(call), "", call));
    prose.chain(other).chain(calls).collect()
}

fn is_other(member: &Member) -> bool {
    let known = ["role", "tool_calls"].into_iter().chain(PROSE.map(|(key, _)| key)).any(|key| member.key.is(key));
    !known && !member.value.is_null() && member.value.bytes() != b"[]"
}

fn call_kind(call: Json) -> BlockKind {
    if call.get("custom").is_some() { BlockKind::TypedCall } else { BlockKind::Call }
}

fn outline_assistant(message: Json) -> Outline {
    let part = |(kind, _, value): (BlockKind, &str, Json)| match kind {
        BlockKind::Other => Part::new(kind, Json::known(&message.bytes()[..0]), message, &RULES.fields),
        _ if kind.is_prose() => Part::new(kind, value, message, &RULES.fields).prose(openai::lone_text(Some(value))),
        _ => Part::new(kind, value, message, &RULES.fields)
            .identified(value.get("id"))
            .calling(function(Api::Chat, value).get("name")),
    };
    Outline { role: Role::Assistant, parts: split(message).into_iter().map(part).collect(), declares: Vec::new() }
}

fn pieces(message: Json) -> Vec<ContentBlock> {
    let piece = |(kind, key, value): (BlockKind, &str, Json)| {
        let json = match kind {
            BlockKind::Other => object(value.members().filter(is_other)),
            _ if kind.is_prose() => concat([b"{\"", key.as_bytes(), b"\":", value.bytes(), b"}"]),
            _ => copy(value),
        };
        ContentBlock { kind, json }
    };
    split(message).into_iter().map(piece).collect()
}

/// One assistant message. Prose is trimmed, and that of several model calls is joined.
fn assemble(pieces: &[ContentBlock]) -> Bytes {
    let mut changes = Vec::new();
    let fields =
        || pieces.iter().filter(|piece| !piece.kind.is_client_call()).flat_map(|piece| piece.value().members());
    for (key, _) in PROSE {
        let values: Vec<Json> = fields().filter(|member| member.key.is(key)).map(|member| member.value).collect();
        let mut text = StringParts::default();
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
