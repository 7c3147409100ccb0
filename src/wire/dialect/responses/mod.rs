//! OpenAI's Responses API: requests.

mod reply;
pub mod stored;

use bytes::Bytes;
use http::StatusCode;

use super::{
    Adjustment, Api, Dialect, FieldNames, Loading, NativeLoading, ParameterScope, PromptWriter, ReplyReader,
    RequestReader, Reveal, Rules, ServerHistory, ToolChange, ToolChangeKind, TurnLayout, openai,
};
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, Rope, array, concat, edit, edited, set};
use crate::model::Features;
use crate::wire::dialect::openai::lone_text;
use crate::wire::framing::Framing;
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId, MOST_PARTS, Message, Outline, Part, Role};
use crate::wire::prompt::ListPosition;
use crate::wire::prompt::{Fields, Prompt};
use crate::wire::reply::{CallSummary, JoinedReply, Stream};
use crate::wire::request::{Options, Request};
use crate::wire::tools::{ToolClass, ToolFacts, Toolset};

pub static RULES: Rules = Rules {
    name: "responses",
    max_tools: usize::MAX,
    loading: Loading::ByDefinition,
    server_history: ServerHistory::StoredResponses,
    turn_layout: TurnLayout::Blocks,
    parameter_scope: ParameterScope::WholePrompt,
    marker_lifetimes: true,
    markers_on_tools: false,
    long_descriptions: false,
    reasoning_binds_tools: false,
    fields: FieldNames {
        history: "input",
        system: Some("instructions"),
        text_type: "input_text",
        marker: openai::MARKER,
        bare_marker: openai::BARE_MARKER,
        parameters: &["prompt_cache_key", "parallel_tool_calls", "text", "reasoning", "service_tier"],
        references: &[&["previous_response_id"], &["prompt_cache_options", "comparison_response_id"]],
        secrets: openai::SECRETS,
        call_id: "call_id",
        function: None,
        arguments: "arguments",
    },
};

pub struct Responses;

impl Dialect for Responses {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        Some(self)
    }
}

impl RequestReader for Responses {
    fn options(&self, request: &Request) -> Options {
        // A stored prompt may bring tools and messages that we cannot see.
        let elsewhere = request.field("conversation").or(request.field("prompt")).is_some();
        let single_call = elsewhere || request.field("background").is_true();
        Options {
            single_call,
            can_prewarm: !single_call,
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
            _ if deferred.is_true() => ToolClass::Deferred,
            "tool_search" | "namespace" => ToolClass::Search,
            "function" if name.is_some() && callers.elements().all(|caller| caller.is("direct")) => ToolClass::Function,
            _ => ToolClass::Fixed,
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
                let part = Part::new(kind, item, item, &RULES.fields).identified(id);
                vec![
                    part.prose(lone_text(content).filter(|_| kind == BlockKind::Text))
                        .calling(item.get("name").filter(|_| kind == BlockKind::Call)),
                ]
            }
            Role::Tool if kind.is("function_call_output") => {
                openai::client_parts(BlockKind::Result, output, item, &RULES.fields)
            }
            _ => openai::client_parts(BlockKind::Text, content, item, &RULES.fields),
        };
        if parts.is_empty() {
            parts.push(Part::new(
                if answers { BlockKind::Result } else { BlockKind::Other },
                item,
                item,
                &RULES.fields,
            ));
        }
        parts.iter_mut().filter(|_| answers).for_each(|part| part.id = IssuedId::of(call_id));
        let declared = tools.filter(|_| role != Role::Assistant).elements();
        let members = declared.flat_map(|tool| std::iter::once(tool).chain(tool.get("tools").elements()));
        Outline {
            role,
            parts,
            declares: members.take(MOST_PARTS).map(|tool| tool.get("name").string().unwrap_or_default()).collect(),
        }
    }

    fn outline_system(&self, system: Json) -> Outline {
        Outline {
            role: Role::System,
            parts: vec![Part::new(BlockKind::Text, system, system, &RULES.fields)],
            declares: Vec::new(),
        }
    }

    fn blocks(&self, message: &Message) -> Vec<ContentBlock> {
        message.parts().iter().take(1).map(|part| ContentBlock { kind: part.kind, json: message.raw.clone() }).collect()
    }

    fn ids(&self, piece: &ContentBlock) -> Vec<IssuedId> {
        piece.value().pick(["id", "call_id", "encrypted_content"]).into_iter().filter_map(IssuedId::of).collect()
    }

    fn text<'a>(&self, piece: &'a ContentBlock) -> Option<Json<'a>> {
        piece.kind.is_prose().then(|| lone_text(piece.value().get("content")))?
    }
}

impl PromptWriter for Responses {
    fn define(&self, name: &str, description: &str, schema: &str) -> Bytes {
        let (name, description) = (quote(name), quote(description));
        format!(
            r#"{{"type":"function","name":{name},"description":{description},"parameters":{schema},"strict":false}}"#
        )
        .into()
    }

    fn preface(&self, prompt: &mut Prompt, escaped: &[u8], side: ListPosition) -> Option<Bytes> {
        let first = side == ListPosition::First;
        let at = if first { 0 } else { prompt.leading_instructions() };
        let message = developer(&concat([b"\"", escaped, b"\""]));
        prompt.messages.insert(at, Message::new(Api::Responses, message.clone()));
        Some(message)
    }

    fn notice(&self, text: &str) -> Bytes {
        developer(quote(text).as_bytes())
    }

    fn call(&self, id: &str, name: &str, arguments: &str) -> ContentBlock {
        let (name, arguments) = (quote(name), quote(arguments));
        let json = format!(r#"{{"type":"function_call","call_id":"call_{id}","name":{name},"arguments":{arguments}}}"#);
        ContentBlock { kind: BlockKind::Call, json: json.into() }
    }

    fn result(&self, call_id: &str, text: &str, _is_error: bool) -> Bytes {
        format!(r#"{{"type":"function_call_output","call_id":{},"output":{}}}"#, quote(call_id), quote(text)).into()
    }

    /// Pairing is checked by id, both ways. So a call has its id only behind reasoning that has one, and reasoning
    /// that nothing follows is left out.
    fn assistant(&self, pieces: &[ContentBlock]) -> Vec<Bytes> {
        let followed = pieces.iter().rposition(|piece| piece.kind != BlockKind::Reasoning).map_or(0, |last| last + 1);
        let mut paired = false;
        let item = |piece: &ContentBlock| {
            let [id, name, content] = piece.value().pick(["id", "name", "content"]);
            paired |= piece.kind == BlockKind::Reasoning && id.is_some();
            let stands_alone =
                id.is_some() && name.or(content).is_some() && matches!(piece.kind, BlockKind::Call | BlockKind::Text);
            if stands_alone && !paired { edited(&piece.json, vec![("id", None)]) } else { piece.json.clone() }
        };
        pieces[..followed].iter().map(item).collect()
    }

    fn results(&self, results: Vec<Bytes>, _next: &mut Option<Message>) -> Vec<Bytes> {
        results
    }

    fn adjust(&self, request: &Request, fields: &mut Fields, adjustment: Adjustment) {
        match adjustment {
            Adjustment::AutomaticBreakpoint(None) => openai::turn_off_automatic(request, fields),
            Adjustment::ForceAnyTool => fields.set_text(request, &["tool_choice"], "required"),
            Adjustment::Prewarm => prewarm(request, fields),
            _ => {}
        }
    }
}

impl ReplyReader for Responses {
    fn stream(&self, request: &Request, _framing: Framing) -> Box<dyn Stream> {
        Box::new(reply::Events::new(request.toolset.clone()))
    }

    fn read_reply(&self, body: &Bytes, toolset: &Toolset) -> Option<(CallSummary, Vec<ContentBlock>)> {
        reply::read(body, toolset)
    }

    fn join_reply(&self, body: &Bytes, joined: &JoinedReply, request: &Request) -> Rope {
        reply::join(body, joined, &reply::Echo::of(request))
    }

    fn error(&self, status: StatusCode, message: &str) -> Bytes {
        openai::error(status, message)
    }
}

impl NativeLoading for Responses {
    fn defer(&self, _definition: &Bytes) -> Option<Bytes> {
        None
    }

    fn reveal(&self, _call_id: &str, tools: &[(&str, &Bytes)]) -> Reveal {
        Reveal::Message(additional(tools.iter().map(|(_, json)| *json)))
    }

    fn call_to_loaded(&self, call: Json, name: &str) -> Vec<Patch> {
        if call.get("namespace").is_some() { Vec::new() } else { edit(call, vec![set("namespace", quote(name))]) }
    }

    fn features_for(&self, kind: ToolChangeKind) -> Option<Features> {
        match kind {
            ToolChangeKind::ByName => None,
            ToolChangeKind::ByDefinition => Some(Features::DEFERRAL),
        }
    }

    fn change_tools(&self, change: ToolChange) -> Bytes {
        match change {
            ToolChange::Define(tools) => additional(tools.iter().copied()),
            ToolChange::Remove(_) | ToolChange::Return(_) => additional(std::iter::empty()),
        }
    }
}

fn prewarm(request: &Request, fields: &mut Fields) {
    fields.set(request, &["prompt_cache_options", "prewarm"], "true");
    fields.set(request, &["store"], "false");
    ["stream", "stream_options"].into_iter().for_each(|key| fields.remove(key));
}

/// The kind of an item that the model wrote, and the id that clients are surest to keep.
fn classify(item: Json<'_>) -> (BlockKind, Option<Json<'_>>) {
    let [kind, role, id, call_id, sealed, name, namespace] =
        item.pick(["type", "role", "id", "call_id", "encrypted_content", "name", "namespace"]);
    match &*kind.word() {
        _ if role.is_some() => (BlockKind::Text, None),
        "reasoning" => (BlockKind::Reasoning, sealed.or(id)),
        // A loaded tool's namespace is its own name. Any other is one that the client declared.
        "function_call" if namespace.is_none() || namespace == name => (BlockKind::Call, call_id),
        "item_reference" | "" => match id.word().split('_').next() {
            Some("rs") => (BlockKind::Reasoning, id),
            Some("msg") => (BlockKind::Text, id),
            Some("fc") => (BlockKind::Call, id),
            _ => (BlockKind::Other, id),
        },
        "mcp_approval_request" => (BlockKind::TypedCall, id),
        _ if call_id.is_some() => (BlockKind::TypedCall, call_id),
        _ => (BlockKind::Other, id),
    }
}

fn developer(quoted: &[u8]) -> Bytes {
    concat([br#"{"type":"message","role":"developer","content":[{"type":"input_text","text":"#, quoted, b"}]}"])
}

fn additional<'a>(tools: impl Iterator<Item = &'a Bytes>) -> Bytes {
    concat([br#"{"type":"additional_tools","role":"developer","tools":"#, &array(tools), b"}"])
}
