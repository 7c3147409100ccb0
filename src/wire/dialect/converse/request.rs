//! Reads a client's request.

use super::block::{classify, text_of, variant};
use super::known::KNOWN;
use super::{Converse, RULES};
use crate::base::json::{Json, Maybe};
use crate::wire::dialect::vocabulary::FeatureKind;
use crate::wire::dialect::{RequestReader, turns};
use crate::wire::outline::{
    BlockKind, ContentBlock, Declaration, IssuedId, MAX_PARTS, Marker, Message, Outline, Part, Role, is_blank,
};
use crate::wire::request::{Options, Request};
use crate::wire::tools::{ToolClass, ToolFacts};

/// The fields that a request may pass to its model beside which a hidden turn is known to be safe.
#[rustfmt::skip]
const PLAIN_MODEL_FIELDS: [&str; 13] = [
    "thinking", "anthropic_beta", "anthropic_version", "output_config", "top_k", "top_p", "temperature", "max_tokens",
    "metadata", "inferenceConfig", "reasoningConfig", "reasoning_config", "reasoning_effort",
];

impl RequestReader for Converse {
    fn options(&self, request: &Request) -> Options {
        let model_fields = request.field("additionalModelRequestFields");
        let thinking = model_fields.get("thinking");
        // A stored prompt brings messages and tools that we do not see, and so does a model's own `tools` or `mcp_servers`.
        let has_unseen_tools = request.field("promptVariables").is_some()
            || model_fields.get("tools").or(model_fields.get("mcp_servers")).is_some();
        let has_format =
            request.at(&["outputConfig", "textFormat"]).or(model_fields.get("output_config").get("format"));
        let mut names = model_fields.into_iter().flat_map(Json::members).map(|member| Some(member.key).word());
        Options {
            forced: request.at(&["toolChoice", "tool", "name"]).string().into_iter().collect(),
            unseen_tools: has_unseen_tools,
            single_call: has_unseen_tools,
            stands_alone: has_unseen_tools,
            structured_output: has_format.is_some(),
            // With a fixed budget, a turn that calls a tool must open with the model's own thinking.
            own_turns_only: thinking.get("type").is("enabled"),
            chose_binding: thinking.get("block_binding").is_some(),
            unsafe_setting: names
                .find(|name| !PLAIN_MODEL_FIELDS.contains(&&**name))
                .map(|name| FeatureKind::Field.qualify(&name)),
            ..Options::default()
        }
    }

    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a> {
        let [function, system_tool] = definition.pick(["toolSpec", "systemTool"]);
        let [name, description, schema, strict] = function
            .or(system_tool)
            .map_or([None; 4], |tool| tool.pick(["name", "description", "inputSchema", "strict"]));
        let class = if function.is_some() && name.is_some() { ToolClass::Function } else { ToolClass::Fixed };
        ToolFacts { name, description, schema: schema.get("json"), class, strict: strict.is_true() }
    }

    fn tool_type<'a>(&self, definition: Json<'a>) -> Option<Json<'a>> {
        Some(variant(definition)?.key)
    }

    fn outline(&self, message: Json) -> Outline {
        let [role, content] = message.pick(["role", "content"]);
        let role = match &*role.word() {
            "assistant" => Role::Assistant,
            "system" => Role::System,
            _ => Role::User,
        };
        outline_content(role, content, message)
    }

    fn outline_system(&self, system: Json) -> Outline {
        outline_content(Role::System, Some(system), system)
    }

    fn blocks(&self, message: &Message) -> Vec<ContentBlock> {
        turns::blocks(message)
    }

    fn ids(&self, block: &ContentBlock) -> Vec<IssuedId> {
        classify(block.value()).1.into_iter().collect()
    }

    fn text<'a>(&self, block: &'a ContentBlock) -> Option<Json<'a>> {
        if block.kind.is_prose() { text_of(block.value()) } else { None }
    }
}

/// Outlines the list `content`, which lies in `message`.
fn outline_content(role: Role, content: Option<Json>, message: Json) -> Outline {
    let mut outline = Outline { role, parts: Vec::new(), declares: Vec::new() };
    for block in content.elements().take(MAX_PARTS) {
        let [marker, addition, removal] = block.pick([RULES.fields.marker, "toolAddition", "toolRemoval"]);
        if let Some(marker) = marker
            && let Some(marked) = outline.parts.last_mut()
        {
            marked.markers.push(Marker::new(marker, block, message));
            continue;
        }
        if let Some(change) = addition.or(removal) {
            outline.declares.push(Declaration::Tool(change.at(&["tool", "name"]).string().unwrap_or_default()));
        }
        outline.parts.push(outline_block(role, block, message));
    }
    outline
}

fn outline_block(role: Role, block: Json, message: Json) -> Part {
    let (mut kind, id) = classify(block);
    if kind == BlockKind::Result && role == Role::Assistant {
        kind = BlockKind::ServerResult;
    }
    let mut part = Part::new(kind, block, message, &RULES.fields);
    part.id = id;
    if kind.is_prose() && role == Role::Assistant {
        part.set_prose(text_of(block));
    }
    let Some(variant) = variant(block) else { return part };
    if kind == BlockKind::Call {
        part.set_tool(variant.value.get("name"));
    }
    if kind != BlockKind::Text || !is_blank(variant.value) {
        part.allow_marker(block);
    }
    KNOWN.restrict(&mut part, FeatureKind::Block, Some(variant.key));
    part
}
