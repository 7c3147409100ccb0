//! Reads a client's request.

use super::block::{classify, text_block};
use super::known::KNOWN;
use super::{Messages, RULES};
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::wire::dialect::vocabulary::FeatureKind;
use crate::wire::dialect::{Boundary, RequestReader};
use crate::wire::outline::{
    BlockKind, ContentBlock, Declaration, IssuedId, MAX_PARTS, Message, Outline, Part, ProviderRole, Role, is_blank,
    lifetime_of,
};
use crate::wire::request::{Options, Request};
use crate::wire::tools::{ToolClass, ToolFacts};

/// How the block starts that Claude Code puts first in its system prompt. The rest of it varies between requests.
const ATTRIBUTION: &str = "x-anthropic-billing-header:";

impl RequestReader for Messages {
    fn options(&self, request: &Request) -> Options {
        let credit = request.field("fallback_credit_token");
        let has_thread = request.field("thread").is_some();
        let thinking = request.at(&["thinking", "type"]);
        let has_fixed_budget = thinking.is("enabled");
        let forces_a_call = matches!(&*request.at(&["tool_choice", "type"]).word(), "any" | "tool");
        let has_format = request.at(&["output_config", "format"]).is_some();
        let compacts = request.field("compaction").is_some();
        let has_global_marker = request.has_global_marker();
        Options {
            has_global_marker,
            explicit_only: has_global_marker,
            structured_output: has_format || request.field("output_format").is_some(),
            has_fallbacks: request.field("fallbacks").is_some(),
            compacts,
            forced: request.at(&["tool_choice", "name"]).string().map_or_else(Vec::new, |name| vec![name]),
            unseen_tools: request.field("mcp_servers").elements().any(|server| !has_toolset(request, server)),
            only_warms: request.field("max_tokens").count() == Some(0),
            // With a fixed budget, a turn that calls a tool must open with the model's own thinking.
            own_turns_only: has_fixed_budget,
            stores: has_thread,
            markers_bind: has_thread,
            retry_token: IssuedId::of(request.at(&["resumption", "token"]).or(credit.get("token")).or(credit)),
            automatic: request.field("cache_control").map(lifetime_of),
            chose_binding: request.at(&["thinking", "block_binding"]).is_some(),
            can_drop_reasoning: matches!(&*thinking.word(), "" | "adaptive" | "enabled"),
            can_prewarm: !(forces_a_call || has_fixed_budget || has_thread || has_format || compacts),
            ..Options::default()
        }
    }

    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a> {
        let [kind, name, description, schema, deferred, callers, strict, member_defaults] = definition.pick([
            "type",
            "name",
            "description",
            "input_schema",
            "defer_loading",
            "allowed_callers",
            "strict",
            "default_config",
        ]);
        let finds_tools = kind.word().starts_with("tool_search")
            || name.is("ToolSearch")
            || member_defaults.get("defer_loading").is_true();
        let is_function = kind.is_none_or(|kind| kind.is("custom"))
            && name.is_some()
            && callers.elements().all(|caller| caller.is("direct"));
        let class = if deferred.is_true() {
            ToolClass::Deferred
        } else if finds_tools {
            ToolClass::Search
        } else if is_function {
            ToolClass::Function
        } else {
            ToolClass::Fixed
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, message: Json) -> Outline {
        let [role, content, clear_at] = message.pick(["role", "content", "clear_at"]);
        let role = match &*role.word() {
            "assistant" => Role::Assistant,
            "system" => Role::System,
            _ => Role::User,
        };
        let mut outline = outline_content(role, content, message);
        // A message that the provider will clear is no place for a breakpoint.
        if clear_at.is_some() {
            for part in &mut outline.parts {
                part.markable = None;
            }
        }
        outline
    }

    fn outline_system(&self, system: Json) -> Outline {
        let mut outline = outline_content(Role::System, Some(system), system);
        if system.elements().next().get("text").word().starts_with(ATTRIBUTION)
            && let Some(part) = outline.parts.first_mut()
        {
            part.kind = BlockKind::Attribution;
            part.digest = Digest::default();
            part.weight = 0;
            part.markable = None;
        }
        outline
    }

    fn blocks(&self, message: &Message) -> Vec<ContentBlock> {
        let mut blocks = Vec::with_capacity(message.parts().len());
        for part in message.parts() {
            let value = message.span(&part.span);
            let json = if value.is_string() { text_block(value.bytes()) } else { message.raw.slice(part.span.clone()) };
            blocks.push(ContentBlock { kind: part.kind, json });
        }
        blocks
    }

    fn ids(&self, block: &ContentBlock) -> Vec<IssuedId> {
        let (_, id) = classify(block.value());
        IssuedId::of(id).map_or_else(Vec::new, |id| vec![id])
    }

    fn boundary(&self, block: Json) -> Option<Boundary> {
        match &*block.get("type").word() {
            // A compaction that failed has no content, and replaces nothing.
            "compaction" if block.pick(["content", "encrypted_content"]) != [None, None] => Some(Boundary::Compaction),
            "fallback" => Some(Boundary::Fallback),
            _ => None,
        }
    }

    fn is_passing_reminder(&self, message: &Message) -> bool {
        message.role() == Role::System && message.json().get("clear_at").is("next_user_message")
    }

    fn text<'a>(&self, block: &'a ContentBlock) -> Option<Json<'a>> {
        if !block.kind.is_prose() {
            return None;
        }
        let [text, thinking] = block.value().pick(["text", "thinking"]);
        text.or(thinking)
    }
}

/// Whether an MCP server's tools are listed in `tools`. A thread's continuation listed them when the thread began.
fn has_toolset(request: &Request, server: Json) -> bool {
    if request.continues().is_some() {
        return true;
    }
    let Some(name) = server.get("name").string() else { return false };
    request.toolset.tools.iter().any(|tool| tool.name.strip_prefix("mcp_toolset:") == Some(&name))
}

/// Outlines `content`, which lies in `message` and is a string or a list of blocks.
fn outline_content(role: Role, content: Option<Json>, message: Json) -> Outline {
    let mut declares = Vec::new();
    let mut outline = |block: Json| outline_block(role, block, message, &mut declares);
    let parts = match content {
        Some(text) if text.is_string() => vec![outline(text)],
        _ => content.elements().take(MAX_PARTS).map(outline).collect(),
    };
    Outline { role, parts, declares }
}

/// Outlines one block. If the block adds or removes a tool, that is appended to `declares`.
fn outline_block(role: Role, block: Json, message: Json, declares: &mut Vec<Declaration>) -> Part {
    let (kind, id) = if block.is_string() { (BlockKind::Text, None) } else { classify(block) };
    let [block_type, text, name, caller, content, tool] =
        block.pick(["type", "text", "name", "caller", "content", "tool"]);
    let mut part = Part::new(kind, block, message, &RULES.fields);
    part.id = IssuedId::of(id);
    let takes_marker = match kind {
        BlockKind::Text => {
            let text = text.unwrap_or(block);
            if role == Role::Assistant {
                part.set_prose(Some(text));
            }
            !is_blank(text)
        }
        BlockKind::Call | BlockKind::TypedCall => {
            if kind == BlockKind::Call {
                part.set_tool(name);
            }
            if caller.get("type").is_some_and(|caller| !caller.is("direct")) {
                part.provider_role = Some(ProviderRole::Caller);
            }
            kind == BlockKind::Call && part.provider_role.is_none()
        }
        BlockKind::Result => {
            for inner in content.elements() {
                if let Some(feature) = KNOWN.unsafe_feature(FeatureKind::Block, &inner.get("type").word()) {
                    part.add_unsafe_feature(feature);
                }
            }
            true
        }
        _ => {
            if let Some(tool) = tool {
                let name = tool.get("definition").unwrap_or(tool).get("name");
                declares.push(Declaration::Tool(name.string().unwrap_or_default()));
            }
            block_type.is_some()
        }
    };
    if takes_marker {
        part.allow_marker(block);
    }
    KNOWN.restrict(&mut part, FeatureKind::Block, block_type);
    part
}
