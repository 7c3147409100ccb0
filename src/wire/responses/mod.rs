//! OpenAI's Responses API: requests.

mod reply;
pub mod stored;

use bytes::Bytes;
use http::StatusCode;

use super::json::{Json, Maybe, quote};
use super::openai::lone_text;
use super::outline::{Id, Kind, MOST_PARTS, Message, Outline, Part, Piece, Role};
use super::prompt::{Fields, Prompt};
use super::reply::{Joined, Stream, Summary};
use super::request::{Options, Request};
use super::splice::{Patch, Rope, array, concat, edit, edited, set};
use super::tools::{Class, ToolFacts, Toolset};
use super::{Api, Dialect, Reveal, ToolChange, Vocabulary, openai};
use crate::ledger::model::Features;
use crate::ledger::shape::Side;
use crate::ledger::tokens::Lifetime;

pub static WORDS: Vocabulary = Vocabulary {
    name: "responses",
    history: "input",
    system: Some("instructions"),
    text_type: "input_text",
    marker: openai::MARKER,
    bare_marker: openai::BARE_MARKER,
    lifetimes: true,
    rich_tools: false,
    most_tools: usize::MAX,
    parameters: &["prompt_cache_key", "parallel_tool_calls", "text", "reasoning", "service_tier"],
    parameters_first: true,
    references: &[&["previous_response_id"], &["prompt_cache_options", "comparison_response_id"]],
    holds_tools: false,
    loads: true,
    merges_turns: false,
    secrets: openai::SECRETS,
    call_id: "call_id",
    function: None,
    arguments: "arguments",
};

pub struct Responses;

impl Dialect for Responses {
    fn options(&self, request: &Request) -> Options {
        // A stored prompt may bring tools and messages that we cannot see.
        let elsewhere = request.field("conversation").or(request.field("prompt")).is_some();
        Options {
            single_call: elsewhere || request.field("background").is_true(),
            unseen_history: elsewhere,
            unseen_tools: request.field("prompt").is_some(),
            stores: request.field("store").is_none_or(Json::is_true),
            ..openai::options(request)
        }
    }

    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a> {
        let [kind, name, description, schema, deferred, callers, strict] = definition.pick([
            "type",
            "name",
            "description",
            "parameters",
            "defer_loading",
            "allowed_callers",
            "strict",
        ]);
        let class = match &*kind.word() {
            _ if deferred.is_true() => Class::Deferred,
            "tool_search" | "namespace" => Class::Search,
            "function" if name.is_some() && callers.elements().all(|caller| caller.is("direct")) => Class::Function,
            _ => Class::Fixed,
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, item: Json) -> Outline {
        let [kind, role, content, output, tools, call_id] =
            item.pick(["type", "role", "content", "output", "tools", "call_id"]);
        let answers = kind.word().ends_with("_output") || kind.is("mcp_approval_response");
        let role = match &*role.word() {
            "developer" | "system" => Role::System,
            "user" => Role::User,
            _ if answers => Role::Tool,
            _ if kind.is("compaction") => Role::User,
            _ => Role::Assistant,
        };
        let mut parts = match role {
            Role::Assistant => {
                let (kind, id) = classify(item);
                let part = Part::new(kind, item, item, &WORDS).identified(id);
                vec![
                    part.prose(lone_text(content).filter(|_| kind == Kind::Text))
                        .calling(item.get("name").filter(|_| kind == Kind::Call)),
                ]
            }
            Role::Tool if kind.is("function_call_output") => openai::client_parts(Kind::Result, output, item, &WORDS),
            _ => openai::client_parts(Kind::Text, content, item, &WORDS),
        };
        if parts.is_empty() {
            parts.push(Part::new(if answers { Kind::Result } else { Kind::Other }, item, item, &WORDS));
        }
        parts.iter_mut().filter(|_| answers).for_each(|part| part.id = Id::of(call_id));
        let declared = tools.filter(|_| role != Role::Assistant).elements();
        let members = declared.flat_map(|tool| std::iter::once(tool).chain(tool.get("tools").elements()));
        Outline {
            role,
            parts,
            declares: members.take(MOST_PARTS).map(|tool| tool.get("name").string().unwrap_or_default()).collect(),
        }
    }

    fn outline_system(&self, system: Json) -> Outline {
        Outline { role: Role::System, parts: vec![Part::new(Kind::Text, system, system, &WORDS)], declares: Vec::new() }
    }

    fn pieces(&self, message: &Message) -> Vec<Piece> {
        message.parts().iter().take(1).map(|part| Piece { kind: part.kind, json: message.raw.clone() }).collect()
    }

    fn ids(&self, piece: &Piece) -> Vec<Id> {
        piece.value().pick(["id", "call_id", "encrypted_content"]).into_iter().filter_map(Id::of).collect()
    }

    fn text<'a>(&self, piece: &'a Piece) -> Option<Json<'a>> {
        piece.kind.is_prose().then(|| lone_text(piece.value().get("content")))?
    }

    fn define(&self, name: &str, description: &str, schema: &str) -> Bytes {
        let (name, description) = (quote(name), quote(description));
        format!(
            r#"{{"type":"function","name":{name},"description":{description},"parameters":{schema},"strict":false}}"#
        )
        .into()
    }

    fn preface(&self, prompt: &mut Prompt, escaped: &[u8], side: Side) -> Option<Bytes> {
        let first = side == Side::First;
        let at = if first { 0 } else { prompt.leading_instructions() };
        let message = developer(&concat([b"\"", escaped, b"\""]));
        prompt.messages.insert(at, Message::new(Api::Responses, message.clone()));
        Some(message)
    }

    fn notice(&self, text: &str) -> Bytes {
        developer(quote(text).as_bytes())
    }

    fn change_tools(&self, change: ToolChange, features: Features) -> Option<(Bytes, Features)> {
        let ToolChange::Define(tools) = change else { return None };
        features.has(Features::DEFERRAL).then(|| (additional(tools.iter().copied()), Features::DEFERRAL))
    }

    fn call(&self, id: &str, name: &str, arguments: &str) -> Piece {
        let (name, arguments) = (quote(name), quote(arguments));
        let json = format!(r#"{{"type":"function_call","call_id":"call_{id}","name":{name},"arguments":{arguments}}}"#);
        Piece { kind: Kind::Call, json: json.into() }
    }

    fn result(&self, call_id: &str, text: &str, _is_error: bool) -> Bytes {
        format!(r#"{{"type":"function_call_output","call_id":{},"output":{}}}"#, quote(call_id), quote(text)).into()
    }

    fn reveal(&self, _call_id: &str, tools: &[(&str, &Bytes)]) -> Option<Reveal> {
        Some(Reveal::Message(additional(tools.iter().map(|(_, json)| *json))))
    }

    /// Pairing is checked by id, both ways. So a call has its id only behind reasoning that has one, and reasoning
    /// that nothing follows is left out.
    fn assistant(&self, pieces: &[Piece]) -> Vec<Bytes> {
        let followed = pieces.iter().rposition(|piece| piece.kind != Kind::Reasoning).map_or(0, |last| last + 1);
        let mut paired = false;
        let item = |piece: &Piece| {
            let [id, name, content] = piece.value().pick(["id", "name", "content"]);
            paired |= piece.kind == Kind::Reasoning && id.is_some();
            let stands_alone =
                id.is_some() && name.or(content).is_some() && matches!(piece.kind, Kind::Call | Kind::Text);
            if stands_alone && !paired { edited(&piece.json, vec![("id", None)]) } else { piece.json.clone() }
        };
        pieces[..followed].iter().map(item).collect()
    }

    fn call_to_loaded(&self, call: Json, name: &str) -> Vec<Patch> {
        if call.get("namespace").is_some() { Vec::new() } else { edit(call, vec![set("namespace", quote(name))]) }
    }

    fn set_automatic(&self, request: &Request, fields: &mut Fields, lifetime: Option<Lifetime>) {
        lifetime.is_none().then(|| openai::turn_off_automatic(request, fields));
    }

    fn force_any_tool(&self, request: &Request, fields: &mut Fields) {
        fields.set_text(request, &["tool_choice"], "required");
    }

    fn prewarm(&self, request: &Request, fields: &mut Fields) -> bool {
        fields.set(request, &["prompt_cache_options", "prewarm"], "true");
        fields.set(request, &["store"], "false");
        ["stream", "stream_options"].into_iter().for_each(|key| fields.remove(key));
        !request.options.single_call
    }

    fn stream(&self, request: &Request) -> Box<dyn Stream> {
        Box::new(reply::Events::new(request.toolset.clone()))
    }

    fn read_reply(&self, body: &Bytes, toolset: &Toolset) -> Option<(Summary, Vec<Piece>)> {
        reply::read(body, toolset)
    }

    fn join_reply(&self, body: &Bytes, joined: &Joined, request: &Request) -> Rope {
        reply::join(body, joined, &reply::Echo::of(request))
    }

    fn error(&self, status: StatusCode, message: &str) -> Bytes {
        openai::error(status, message)
    }
}

/// The kind of an item that the model wrote, and the id that clients are surest to keep.
fn classify(item: Json<'_>) -> (Kind, Option<Json<'_>>) {
    let [kind, role, id, call_id, sealed, name, namespace] =
        item.pick(["type", "role", "id", "call_id", "encrypted_content", "name", "namespace"]);
    match &*kind.word() {
        _ if role.is_some() => (Kind::Text, None),
        "reasoning" => (Kind::Reasoning, sealed.or(id)),
        // A loaded tool's namespace is its own name. Any other is one that the client declared.
        "function_call" if namespace.is_none() || namespace == name => (Kind::Call, call_id),
        "item_reference" | "" => match id.word().split('_').next() {
            Some("rs") => (Kind::Reasoning, id),
            Some("msg") => (Kind::Text, id),
            Some("fc") => (Kind::Call, id),
            _ => (Kind::Other, id),
        },
        "mcp_approval_request" => (Kind::TypedCall, id),
        _ if call_id.is_some() => (Kind::TypedCall, call_id),
        _ => (Kind::Other, id),
    }
}

fn developer(quoted: &[u8]) -> Bytes {
    concat([br#"{"type":"message","role":"developer","content":[{"type":"input_text","text":"#, quoted, b"}]}"])
}

fn additional<'a>(tools: impl Iterator<Item = &'a Bytes>) -> Bytes {
    concat([br#"{"type":"additional_tools","role":"developer","tools":"#, &array(tools), b"}"])
}
