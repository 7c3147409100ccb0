//! Reads a client's request.

use bytes::Bytes;

use super::item::{classify, is_from_client, is_hosted_output, is_reference};
use super::known::KNOWN;
use super::{RULES, Responses};
use crate::base::json::{Json, Maybe};
use crate::base::splice::concat;
use crate::wire::dialect::vocabulary::FeatureKind;
use crate::wire::dialect::{Boundary, RequestReader, openai};
use crate::wire::outline::{
    BlockKind, ContentBlock, Declaration, IssuedId, MAX_PARTS, Message, Outline, Part, ProviderRole, Role,
};
use crate::wire::request::{Options, Request};
use crate::wire::tools::{ToolClass, ToolFacts, name_by_type};

/// A function that we load stands in a namespace of its own name, and the provider keeps these for its own tools.
pub(super) const RESERVED_NAMESPACES: &[&str] = &[
    "api_tool",
    "browser",
    "computer",
    "container",
    "file_search",
    "functions",
    "image_gen",
    "multi_tool_use",
    "python",
    "python_user_visible",
    "terminal",
    "tool_search",
    "web",
];

/// The feature of an update that asks for structured output, which a hidden turn could split in two.
const FORMAT_UPDATE: &str = "item:configuration_update.text";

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
        let is_function = kind.is("function")
            && name.is_some()
            && !RESERVED_NAMESPACES.contains(&&*name.word())
            && callers.elements().all(|caller| caller.is("direct"));
        let class = if deferred.is_true() {
            ToolClass::Deferred
        } else if kind.is("tool_search") || kind.is("namespace") {
            ToolClass::Search
        } else if is_function {
            ToolClass::Function
        } else {
            ToolClass::Fixed
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, item: Json) -> Outline {
        let [kind, role, content, output, tools, call_id] =
            item.pick(["type", "role", "content", "output", "tools", "call_id"]);
        let type_name = kind.word();
        let is_result = if type_name.ends_with("_output") {
            !is_hosted_output(&type_name, item)
        } else {
            kind.is("mcp_approval_response")
        };
        let role = match &*role.word() {
            "developer" | "system" => Role::System,
            "user" => Role::User,
            _ if is_result => Role::Tool,
            _ if is_from_client(&type_name, item) => Role::User,
            _ => Role::Assistant,
        };
        let mut parts = match role {
            Role::Assistant => vec![outline_model_item(item, content)],
            Role::Tool if kind.is("function_call_output") => {
                openai::client_parts(BlockKind::Result, output, item, &RULES.fields)
            }
            _ => openai::client_parts(BlockKind::Text, content, item, &RULES.fields),
        };
        if role != Role::Assistant {
            KNOWN.restrict_blocks(&mut parts, item);
        }
        // An item whose content we do not know is one part as a whole.
        if parts.is_empty() {
            let kind = if is_result { BlockKind::Result } else { BlockKind::Other };
            parts.push(Part::new(kind, item, item, &RULES.fields));
        }
        for part in &mut parts {
            if is_result {
                part.id = IssuedId::of(call_id);
            }
            KNOWN.restrict(part, FeatureKind::Item, kind);
            if kind.is("configuration_update") && openai::is_json_format(item.at(&["text", "format"])) {
                part.add_unsafe_feature(FORMAT_UPDATE.into());
            }
        }
        // Of the model's items only the result of a hosted search gives tools. A list of an MCP server's does not.
        let gives_tools = role != Role::Assistant || kind.is("tool_search_output");
        let declares = if gives_tools { declarations(tools) } else { Vec::new() };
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

    fn is_reference(&self, block: &ContentBlock) -> bool {
        is_reference(block.value())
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
        // Some clients drop the id by which we would know the output for the provider's own.
        BlockKind::ServerCall => part.provider_role = Some(ProviderRole::Runner),
        _ => {}
    }
    part
}

/// The changes in an item's `tools`, which is a list of definitions, or an update with lists of its own.
fn declarations(tools: Option<Json>) -> Vec<Declaration> {
    let Some(tools) = tools else { return Vec::new() };
    let [added, removed, replacement] = tools.pick(["add", "remove", "replace"]);
    let mut declarations = Vec::new();
    if replacement.is_some() {
        declarations.push(Declaration::ReplaceAll);
    }
    let entries = [Some(tools), added, removed, replacement].into_iter().flat_map(Maybe::elements);
    let named = entries.map(|entry| entry.get("definition").or(entry.get("reference")).unwrap_or(entry));
    let with_members = named.flat_map(|tool| std::iter::once(tool).chain(tool.get("tools").elements()));
    for tool in with_members.take(MAX_PARTS) {
        declarations.push(Declaration::Tool(tool.get("name").string().unwrap_or_else(|| name_by_type(tool))));
    }
    declarations
}
