//! Reads a client's request.

use bytes::Bytes;

use super::item::classify;
use super::{RULES, Responses};
use crate::base::json::{Json, Maybe};
use crate::base::splice::concat;
use crate::wire::dialect::{Boundary, RequestReader, openai};
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId, MAX_PARTS, Message, Outline, Part, Role};
use crate::wire::request::{Options, Request};
use crate::wire::tools::{ToolClass, ToolFacts};

impl RequestReader for Responses {
    fn options(&self, request: &Request) -> Options {
        // A stored prompt may bring both tools and messages that we cannot see.
        let has_stored_prompt = request.field("prompt").is_some();
        let unseen_history = has_stored_prompt || request.field("conversation").is_some();
        let single_call = unseen_history || request.field("background").is_true();
        Options {
            single_call,
            structured_output: openai::is_json_format(request.at(&["text", "format"])),
            can_prewarm: !single_call,
            unseen_history,
            unseen_tools: has_stored_prompt,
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
        let class = if deferred.is_true() {
            ToolClass::Deferred
        } else if kind.is("tool_search") || kind.is("namespace") {
            ToolClass::Search
        } else if kind.is("function") && name.is_some() && callers.elements().all(|caller| caller.is("direct")) {
            ToolClass::Function
        } else {
            ToolClass::Fixed
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, item: Json) -> Outline {
        let [kind, role, content, output, tools, call_id] =
            item.pick(["type", "role", "content", "output", "tools", "call_id"]);
        let is_result = kind.word().ends_with("_output") || kind.is("mcp_approval_response");
        let role = match &*role.word() {
            "developer" | "system" => Role::System,
            "user" => Role::User,
            _ if is_result => Role::Tool,
            _ if kind.is("compaction") => Role::User,
            _ => Role::Assistant,
        };
        let mut parts = match role {
            Role::Assistant => vec![outline_model_item(item, content)],
            Role::Tool if kind.is("function_call_output") => {
                openai::client_parts(BlockKind::Result, output, item, &RULES.fields)
            }
            _ => openai::client_parts(BlockKind::Text, content, item, &RULES.fields),
        };
        // An item whose content we do not know is one part as a whole.
        if parts.is_empty() {
            let kind = if is_result { BlockKind::Result } else { BlockKind::Other };
            parts.push(Part::new(kind, item, item, &RULES.fields));
        }
        if is_result {
            for part in &mut parts {
                part.id = IssuedId::of(call_id);
            }
        }
        let declares = if role == Role::Assistant { Vec::new() } else { declared_names(tools) };
        Outline { role, parts, declares }
    }

    fn outline_system(&self, system: Json) -> Outline {
        let parts = vec![Part::new(BlockKind::Text, system, system, &RULES.fields)];
        Outline { role: Role::System, parts, declares: Vec::new() }
    }

    fn lone_message(&self, text: Json) -> Option<Bytes> {
        Some(concat([br#"{"role":"user","content":"#, text.bytes(), b"}"]))
    }

    fn blocks(&self, message: &Message) -> Vec<ContentBlock> {
        match message.parts().first() {
            Some(part) => vec![ContentBlock { kind: part.kind, json: message.raw.clone() }],
            None => Vec::new(),
        }
    }

    fn ids(&self, block: &ContentBlock) -> Vec<IssuedId> {
        block.value().pick(["id", "call_id", "encrypted_content"]).into_iter().filter_map(IssuedId::of).collect()
    }

    fn boundary(&self, item: Json) -> Option<Boundary> {
        item.get("type").is("compaction").then_some(Boundary::Compaction)
    }

    fn text<'a>(&self, block: &'a ContentBlock) -> Option<Json<'a>> {
        if !block.kind.is_prose() {
            return None;
        }
        openai::lone_text(block.value().get("content")?)
    }
}

/// The one part of an item that the model wrote.
fn outline_model_item(item: Json, content: Option<Json>) -> Part {
    let (kind, id) = classify(item);
    let mut part = Part::new(kind, item, item, &RULES.fields);
    part.id = IssuedId::of(id);
    match kind {
        BlockKind::Text => part.set_prose(content.and_then(openai::lone_text)),
        BlockKind::Call => part.set_tool(item.get("name")),
        _ => {}
    }
    part
}

/// The names of the tools that an item adds, and of the members of any namespaces among them.
fn declared_names(tools: Option<Json>) -> Vec<String> {
    let with_members = tools.elements().flat_map(|tool| std::iter::once(tool).chain(tool.get("tools").elements()));
    with_members.take(MAX_PARTS).map(|tool| tool.get("name").string().unwrap_or_default()).collect()
}
