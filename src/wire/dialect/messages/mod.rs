//! Anthropic's Messages API: requests.

mod reply;
mod usage;

use bytes::Bytes;
use http::StatusCode;

use super::{
    Adjustment, Api, Dialect, FieldNames, Loading, NativeLoading, ParameterScope, PromptWriter, ReplyReader,
    RequestReader, Reveal, Rules, ServerHistory, ToolChange, ToolChangeKind, TurnLayout,
};
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, Rope, apply, array, concat, copy, edited, set};
use crate::model::Features;
use crate::wire::framing::Framing;
use crate::wire::outline::{
    BlockKind, ContentBlock, IssuedId, MOST_PARTS, Message, Outline, Part, Role, is_blank, lifetime_of,
};
use crate::wire::prompt::ListPosition;
use crate::wire::prompt::{Fields, Prompt};
use crate::wire::reply::{CallSummary, JoinedReply, Stream};
use crate::wire::request::{Options, Request};
use crate::wire::tools::{ToolClass, ToolFacts, Toolset};

pub static RULES: Rules = Rules {
    name: "messages",
    max_tools: usize::MAX,
    loading: Loading::ByReference,
    server_history: ServerHistory::Threads,
    turn_layout: TurnLayout::Blocks,
    parameter_scope: ParameterScope::MessagesOnly,
    marker_lifetimes: true,
    markers_on_tools: true,
    long_descriptions: true,
    reasoning_binds_tools: true,
    fields: FieldNames {
        history: "messages",
        system: Some("system"),
        text_type: "text",
        marker: "cache_control",
        bare_marker: r#"{"type":"ephemeral"}"#,
        parameters: &["tool_choice", "thinking", "output_config", "speed"],
        references: &[&["thread", "previous_message_id"], &["diagnostics", "previous_message_id"]],
        secrets: &[],
        call_id: "id",
        function: None,
        arguments: "input",
    },
};

pub struct Messages;

impl Dialect for Messages {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        Some(self)
    }
}

impl RequestReader for Messages {
    fn options(&self, request: &Request) -> Options {
        let credit = request.field("fallback_credit_token");
        let thread = request.field("thread").is_some();
        let is_named = |name: String| {
            request.toolset.tools.iter().any(|tool| tool.name.strip_prefix("mcp_toolset:") == Some(&name))
        };
        let has_toolset =
            |server: Json| request.continues().is_some() || server.get("name").string().is_some_and(is_named);
        let thinking = request.at(&["thinking", "type"]);
        let forces_a_call = matches!(&*request.at(&["tool_choice", "type"]).word(), "any" | "tool");
        let has_format = request.at(&["output_config", "format"]).is_some();
        Options {
            can_prewarm: !(forces_a_call || thinking.is("enabled") || thread || has_format),
            can_drop_reasoning: matches!(&*thinking.word(), "" | "adaptive" | "enabled"),
            forced: Vec::from_iter(request.at(&["tool_choice", "name"]).string()),
            // With a fixed budget, a turn that calls a tool must open with the model's own thinking.
            own_turns_only: request.at(&["thinking", "type"]).is("enabled"),
            only_warms: request.field("max_tokens").count() == Some(0),
            unseen_tools: request.field("mcp_servers").elements().any(|server| !has_toolset(server)),
            stores: thread,
            markers_bind: thread,
            token: IssuedId::of(request.at(&["resumption", "token"]).or(credit.get("token")).or(credit)),
            automatic: request.field("cache_control").map(lifetime_of),
            chose_binding: request.at(&["thinking", "block_binding"]).is_some(),
            ..Options::default()
        }
    }

    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a> {
        let [kind, name, description, schema, deferred, callers, strict, toolset] = definition.pick([
            "type",
            "name",
            "description",
            "input_schema",
            "defer_loading",
            "allowed_callers",
            "strict",
            "default_config",
        ]);
        let class = if deferred.is_true() {
            ToolClass::Deferred
        } else if kind.word().starts_with("tool_search")
            || name.is("ToolSearch")
            || toolset.get("defer_loading").is_true()
        {
            ToolClass::Search
        } else if kind.is_some_and(|kind| !kind.is("custom"))
            || name.is_none()
            || callers.elements().any(|caller| !caller.is("direct"))
        {
            ToolClass::Fixed
        } else {
            ToolClass::Function
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, message: Json) -> Outline {
        let [role, content, cleared] = message.pick(["role", "content", "clear_at"]);
        let role = match &*role.word() {
            "assistant" => Role::Assistant,
            "system" => Role::System,
            _ => Role::User,
        };
        let mut outline = outline_content(role, content, message);
        outline.parts.iter_mut().filter(|_| cleared.is_some()).for_each(|part| part.markable = None);
        outline
    }

    fn outline_system(&self, system: Json) -> Outline {
        let mut outline = outline_content(Role::System, Some(system), system);
        let first = if system.is_array() { system.elements().next().get("text") } else { None };
        if let Some(part) =
            outline.parts.first_mut().filter(|_| first.word().starts_with("x-anthropic-billing-header:"))
        {
            (part.kind, part.digest, part.weight, part.markable) =
                (BlockKind::Attribution, Default::default(), 0, None);
        }
        outline
    }

    fn blocks(&self, message: &Message) -> Vec<ContentBlock> {
        let piece = |part: &Part| {
            let block = message.span(&part.span);
            let json = if block.is_string() { text_block(block.bytes()) } else { message.raw.slice(part.span.clone()) };
            ContentBlock { kind: part.kind, json }
        };
        message.parts().iter().map(piece).collect()
    }

    fn ids(&self, piece: &ContentBlock) -> Vec<IssuedId> {
        Vec::from_iter(IssuedId::of(classify(piece.value()).1))
    }

    fn text<'a>(&self, piece: &'a ContentBlock) -> Option<Json<'a>> {
        piece
            .kind
            .is_prose()
            .then(|| piece.value().pick(["text", "thinking"]))
            .and_then(|[text, thought]| text.or(thought))
    }
}

impl PromptWriter for Messages {
    fn define(&self, name: &str, description: &str, schema: &str) -> Bytes {
        format!(r#"{{"name":{},"description":{},"input_schema":{schema}}}"#, quote(name), quote(description)).into()
    }

    fn preface(&self, prompt: &mut Prompt, escaped: &[u8], side: ListPosition) -> Option<Bytes> {
        let first = side == ListPosition::First;
        let theirs = prompt.system.as_ref().filter(|system| system.json().is_array() || !is_blank(system.json()));
        let mut blocks = theirs.map(|system| self.blocks(system)).unwrap_or_default();
        let attribution = blocks.iter().take_while(|block| block.kind == BlockKind::Attribution).count();
        let ours = ContentBlock { kind: BlockKind::Text, json: text_block(&concat([b"\"", escaped, b"\""])) };
        blocks.insert(if first { attribution } else { blocks.len() }, ours);
        prompt.system = Some(Message::system(Api::Messages, array(blocks.iter().map(|block| &block.json))));
        None
    }

    fn notice(&self, text: &str) -> Bytes {
        message("user", [text_block(quote(text).as_bytes())])
    }

    fn call(&self, id: &str, name: &str, arguments: &str) -> ContentBlock {
        let json = format!(r#"{{"type":"tool_use","id":"toolu_{id}","name":{},"input":{arguments}}}"#, quote(name));
        ContentBlock { kind: BlockKind::Call, json: json.into() }
    }

    fn result(&self, call_id: &str, text: &str, is_error: bool) -> Bytes {
        let flag = if is_error { r#","is_error":true"# } else { "" };
        format!(r#"{{"type":"tool_result","tool_use_id":{},"content":{}{flag}}}"#, quote(call_id), quote(text)).into()
    }

    fn assistant(&self, pieces: &[ContentBlock]) -> Vec<Bytes> {
        // The model writes blank text, and the API takes it back only where it keeps two thinking blocks apart.
        let reasons = |at: usize| pieces.get(at).is_some_and(|piece| piece.kind == BlockKind::Reasoning);
        let blank = |piece: &ContentBlock| piece.kind == BlockKind::Text && self.text(piece).is_none_or(is_blank);
        let kept = pieces
            .iter()
            .enumerate()
            .filter(|(at, piece)| !blank(piece) || (reasons(at.wrapping_sub(1)) && reasons(at + 1)));
        let blocks: Vec<_> = kept.map(|(_, piece)| &piece.json).collect();
        Vec::from_iter((!blocks.is_empty()).then(|| message("assistant", blocks)))
    }

    fn results(&self, mut results: Vec<Bytes>, next: &mut Option<Message>) -> Vec<Bytes> {
        let answers = |next: &mut Message| next.parts().first().is_some_and(|part| part.kind == BlockKind::Result);
        let Some(theirs) = next.take_if(answers) else { return vec![message("user", results)] };
        results.push(Bytes::new());
        let ours = Bytes::from(results.join(&b','));
        vec![apply(&theirs.raw, vec![Patch::before(theirs.span(&theirs.parts()[0].span), ours)]).into_bytes()]
    }

    fn adjust(&self, request: &Request, fields: &mut Fields, adjustment: Adjustment) {
        match adjustment {
            Adjustment::AutomaticBreakpoint(Some(lifetime)) => {
                fields.set_text(request, &["cache_control", "ttl"], lifetime.name())
            }
            Adjustment::ContinueFrom(reply) => continue_from(request, fields, reply),
            Adjustment::DropUnboundReasoning if request.options.can_drop_reasoning => {
                drop_unbound_reasoning(request, fields)
            }
            Adjustment::Prewarm => prewarm(request, fields),
            _ => {}
        }
    }

    fn betas(&self, used: Features) -> Vec<&'static str> {
        let betas = [
            (used.has(Features::TOOL_CHANGES), "mid-conversation-tool-changes-2026-07-01"),
            (used.has(Features::INLINE_TOOLS), "inline-tools-2026-09-15"),
            (used.has(Features::REASONING_CONTROLS), "thinking-binding-controls-2026-08-01"),
        ];
        betas.into_iter().filter_map(|(needed, beta)| needed.then_some(beta)).collect()
    }
}

impl ReplyReader for Messages {
    fn stream(&self, _request: &Request, _framing: Framing) -> Box<dyn Stream> {
        Box::<reply::Events>::default()
    }

    fn read_reply(&self, body: &Bytes, _toolset: &Toolset) -> Option<(CallSummary, Vec<ContentBlock>)> {
        reply::read(body)
    }

    fn join_reply(&self, body: &Bytes, joined: &JoinedReply, _request: &Request) -> Rope {
        reply::join(body, joined)
    }

    fn error(&self, status: StatusCode, message: &str) -> Bytes {
        let kind = match status.as_u16() {
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            408 | 504 => "timeout_error",
            503 | 529 => "overloaded_error",
            400..500 => "invalid_request_error",
            _ => "api_error",
        };
        format!(r#"{{"type":"error","error":{{"type":"{kind}","message":{}}}}}"#, quote(message)).into()
    }
}

impl NativeLoading for Messages {
    fn defer(&self, definition: &Bytes) -> Option<Bytes> {
        Some(edited(definition, vec![set("defer_loading", "true")]))
    }

    fn reveal(&self, call_id: &str, tools: &[(&str, &Bytes)]) -> Reveal {
        let references =
            array(tools.iter().map(|(name, _)| format!(r#"{{"type":"tool_reference","tool_name":{}}}"#, quote(name))));
        let opening = format!(r#"{{"type":"tool_result","tool_use_id":{},"content":"#, quote(call_id));
        Reveal::Result(concat([opening.as_bytes(), &references, b"}"]))
    }

    fn call_to_loaded(&self, _call: Json, _name: &str) -> Vec<Patch> {
        Vec::new()
    }

    fn features_for(&self, kind: ToolChangeKind) -> Option<Features> {
        Some(match kind {
            ToolChangeKind::ByName => Features::TOOL_CHANGES,
            ToolChangeKind::ByDefinition => Features::INLINE_TOOLS,
        })
    }

    fn change_tools(&self, change: ToolChange) -> Bytes {
        let by_name = |kind: &str, names: &[&str]| {
            let block = |name: &&str| {
                format!(r#"{{"type":"{kind}","tool":{{"type":"tool_reference","name":{}}}}}"#, quote(name))
            };
            message("system", names.iter().map(block))
        };
        match change {
            ToolChange::Remove(names) => by_name("tool_removal", names),
            ToolChange::Return(names) => by_name("tool_addition", names),
            ToolChange::Define(tools) => {
                let opening = br#"{"type":"tool_addition","tool":{"type":"tool_definition","definition":"#;
                message("system", tools.iter().map(|tool| concat([opening, tool, b"}}"])))
            }
        }
    }
}

fn continue_from(request: &Request, fields: &mut Fields, reply: &CallSummary) {
    if let Some(container) = &reply.container {
        let has_settings = request.field("container").is_some_and(Json::is_object);
        fields.set_text(request, if has_settings { &["container", "id"] } else { &["container"] }, container);
    }
    // A token is good for one body alone.
    fields.remove("fallback_credit_token");
    if let Some(resumption) = request.field("resumption") {
        fields.set(request, &["resumption"], edited(&copy(resumption), vec![("token", None)]));
    }
    if request.options.stores {
        fields.set_text(request, &["thread", "type"], "continue");
        fields.set_text(request, &["thread", "previous_message_id"], &reply.id);
        fields.remove("system");
        fields.remove("tools");
    }
}

fn drop_unbound_reasoning(request: &Request, fields: &mut Fields) {
    let mode = request.at(&["thinking", "type"]);
    if !request.options.chose_binding {
        mode.is_none().then(|| fields.set_text(request, &["thinking", "type"], "adaptive"));
        fields.set(request, &["thinking", "block_binding"], r#"{"prefix_mismatch_behavior":"drop_block"}"#);
    }
}

fn prewarm(request: &Request, fields: &mut Fields) {
    fields.set(request, &["max_tokens"], "0");
    ["stream", "diagnostics", "resumption", "fallback_credit_token"].into_iter().for_each(|key| fields.remove(key));
}

fn outline_content(role: Role, content: Option<Json>, message: Json) -> Outline {
    let mut declares = Vec::new();
    let mut part = |block: Json| {
        let (kind, id) = if block.is_string() { (BlockKind::Text, None) } else { classify(block) };
        let mut part = Part::new(kind, block, message, &RULES.fields).identified(id);
        match kind {
            BlockKind::Text => {
                let text = block.get("text").unwrap_or(block);
                part = part.prose((role == Role::Assistant).then_some(text));
                part.markable((!is_blank(text)).then_some(block), message)
            }
            BlockKind::Call => part.calling(block.get("name")).markable(Some(block), message),
            BlockKind::Result => part.markable(Some(block), message),
            _ => {
                let [kind, tool] = block.pick(["type", "tool"]);
                declares.extend(
                    tool.map(|tool| tool.get("definition").unwrap_or(tool).get("name").string().unwrap_or_default()),
                );
                part.markable(matches!(&*kind.word(), "image" | "document" | "search_result").then_some(block), message)
            }
        }
    };
    let parts = match content {
        Some(text) if text.is_string() => vec![part(text)],
        _ => content.elements().take(MOST_PARTS).map(part).collect(),
    };
    Outline { role, parts, declares }
}

/// A block's kind, and the id that ties it to the upstream.
fn classify(block: Json<'_>) -> (BlockKind, Option<Json<'_>>) {
    let [kind, id, answers, signature, data, toolset] =
        block.pick(["type", "id", "tool_use_id", "signature", "data", "toolset_name"]);
    match &*kind.word() {
        "text" => (BlockKind::Text, None),
        "thinking" if signature.is_none_or(is_blank) => (BlockKind::Thought, None),
        "thinking" => (BlockKind::Reasoning, signature),
        "redacted_thinking" => (BlockKind::Reasoning, data),
        "tool_use" if toolset.is_some() => (BlockKind::TypedCall, id),
        "tool_use" => (BlockKind::Call, id),
        "tool_result" => (BlockKind::Result, answers),
        "server_tool_use" | "mcp_tool_use" => (BlockKind::ServerCall, id),
        _ if answers.is_some() => (BlockKind::ServerResult, answers),
        _ => (BlockKind::Other, signature),
    }
}

fn text_block(quoted: &[u8]) -> Bytes {
    concat([br#"{"type":"text","text":"#, quoted, b"}"])
}

fn message<T: AsRef<[u8]>>(role: &str, blocks: impl IntoIterator<Item = T>) -> Bytes {
    concat([br#"{"role":""#, role.as_bytes(), br#"","content":"#, &array(blocks), b"}"])
}
