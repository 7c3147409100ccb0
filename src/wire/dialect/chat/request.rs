//! Reads a client's request.

use super::known::KNOWN;
use super::{Chat, RULES, assistant};
use crate::base::json::{Json, Maybe};
use crate::wire::dialect::vocabulary::FeatureKind;
use crate::wire::dialect::{ANTHROPIC_MARKER, RequestReader, openai};
use crate::wire::outline::{
    BlockKind, ContentBlock, Declaration, IssuedId, MAX_PARTS, Marker, Message, Outline, Part, Role,
};
use crate::wire::request::{Options, Request};
use crate::wire::spelling;
use crate::wire::tools::{ToolClass, ToolFacts};

impl RequestReader for Chat {
    fn options(&self, request: &Request) -> Options {
        let has_several_choices = request.field("n").count().is_some_and(|choices| choices > 1);
        let has_legacy_functions = request.field("functions").is_some();
        // On Google's servers a request may name an explicit cache, which can hold tools.
        let google = request.at(&["extra_body", "google"]).or(request.field("google"));
        let names_cache = google.and_then(|settings| spelling::get(settings, "cachedContent")).is_some();
        Options {
            single_call: has_several_choices || has_legacy_functions,
            unseen_tools: has_legacy_functions || names_cache || request.field("web_search_options").is_some(),
            structured_output: openai::is_json_format(request.field("response_format")),
            lacks_usage: request.stream && !asks_for_usage(request),
            ..openai::options(request)
        }
    }

    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a> {
        let [kind, function, custom, deferred] = definition.pick(["type", "function", "custom", "defer_loading"]);
        let inner = function.or(custom).unwrap_or(definition);
        let [name, description, schema, strict] = inner.pick(["name", "description", "parameters", "strict"]);
        let class = if deferred.is_true() {
            ToolClass::Deferred
        } else if kind.word().ends_with("tool_search") {
            ToolClass::Search
        } else if function.is_some() && name.is_some() {
            ToolClass::Function
        } else {
            ToolClass::Fixed
        };
        ToolFacts { name, description, schema, class, strict: strict.is_true() }
    }

    fn outline(&self, message: Json) -> Outline {
        let [role, content, call_id, tools, marker] =
            message.pick(["role", "content", "tool_call_id", "tools", ANTHROPIC_MARKER.key]);
        let role = match &*role.word() {
            "assistant" => return outline_assistant(message, marker),
            "system" | "developer" => Role::System,
            "tool" | "function" => Role::Tool,
            _ => Role::User,
        };
        let kind = if role == Role::Tool { BlockKind::Result } else { BlockKind::Text };
        let mut parts = openai::client_parts(kind, content, message, &RULES.fields);
        for part in &mut parts {
            part.id = IssuedId::of(call_id);
        }
        KNOWN.restrict_blocks(&mut parts, message);
        if let Some(marker) = marker {
            add_message_marker(&mut parts, marker, message);
        }
        let names = tools.elements().take(MAX_PARTS).map(|tool| self.tool(tool).name.string().unwrap_or_default());
        Outline { role, parts, declares: names.map(Declaration::Tool).collect() }
    }

    /// This API has no top-level system prompt. Its system prompt is a message like any other.
    fn outline_system(&self, system: Json) -> Outline {
        self.outline(system)
    }

    fn blocks(&self, message: &Message) -> Vec<ContentBlock> {
        assistant::blocks(message.json())
    }

    fn ids(&self, block: &ContentBlock) -> Vec<IssuedId> {
        if !block.kind.is_client_call() {
            return Vec::new();
        }
        IssuedId::of(block.value().get("id")).map_or_else(Vec::new, |id| vec![id])
    }

    fn text<'a>(&self, block: &'a ContentBlock) -> Option<Json<'a>> {
        if !block.kind.is_prose() {
            return None;
        }
        let field = block.value().members().next()?;
        openai::lone_text(field.value)
    }
}

fn outline_assistant(message: Json, marker: Option<Json>) -> Outline {
    let mut outline = assistant::outline(message);
    for part in &mut outline.parts {
        let value = Json::known(&message.bytes()[part.span.clone()]);
        if part.kind.is_client_call() {
            KNOWN.restrict(part, FeatureKind::Item, value.get("type"));
        } else if part.kind == BlockKind::Text {
            for block in value.elements() {
                KNOWN.restrict(part, FeatureKind::Block, block.get("type"));
            }
        }
    }
    if let Some(marker) = marker {
        add_message_marker(&mut outline.parts, marker, message);
    }
    outline
}

/// Notes a marker that stands on a message itself. A gateway moves it to the message's last block.
fn add_message_marker(parts: &mut [Part], marker: Json, message: Json) {
    let last_block = parts.iter().rposition(|part| !part.is_only_marker);
    if let Some(part) = parts.get_mut(last_block.unwrap_or(0)) {
        part.markers.push(Marker::for_gateway(marker, message, message));
    }
}

/// Whether the client asks for its stream to report usage.
pub fn asks_for_usage(request: &Request) -> bool {
    request.at(&["stream_options", "include_usage"]).is_true()
}
