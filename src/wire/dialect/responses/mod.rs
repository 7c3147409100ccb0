//! OpenAI's Responses API.
//!
//! Its history and its output are flat lists of items. An item is both a message and that message's only block.

mod echo;
mod item;
mod known;
mod loading;
mod prompt;
mod replay;
mod reply;
mod request;
pub mod stored;
mod stream;

use super::{
    ArgumentsForm, BlockKeys, Dialect, FieldNames, Loading, MarkerForm, MarkerStyle, NativeLoading, Pairing,
    ParameterScope, Rules, ServerHistory, ToolsPlace, TurnLayout, openai,
};

pub static RULES: Rules = Rules {
    name: "responses",
    max_tools: usize::MAX,
    loading: Loading::ByDefinition,
    server_history: ServerHistory::StoredResponses,
    turn_layout: TurnLayout::Blocks,
    parameter_scope: ParameterScope::WholePrompt,
    pairing: Pairing::ById,
    marker_lifetimes: true,
    markers_on_tools: false,
    long_descriptions: false,
    reasoning_binds_tools: false,
    reasoning_needs_follower: true,
    roles_alternate: false,
    keeps_fragments: false,
    looks_back_by_call: false,
    known: &known::KNOWN,
    fields: FieldNames {
        history: "input",
        system: Some("instructions"),
        tools: ToolsPlace::TopLevel,
        has_two_spellings: false,
        text_type: "input_text",
        marker: openai::MARKER,
        bare_marker: openai::BARE_MARKER,
        marker_form: MarkerForm::Field,
        claude_markers: MarkerStyle::Unknown,
        parameters: &[
            "prompt_cache_key",
            "parallel_tool_calls",
            "text",
            "reasoning",
            "service_tier",
            "chat_template_kwargs",
            "cache_salt",
        ],
        references: &[&["previous_response_id"], &["prompt_cache_options", "comparison_response_id"]],
        secrets: openai::SECRETS,
        call_id: "call_id",
        function: &[],
        arguments: "arguments",
        arguments_form: ArgumentsForm::String,
        blocks: BlockKeys::NONE,
    },
};

/// The dialect. Each of its traits is implemented in a file of its own.
pub struct Responses;

impl Dialect for Responses {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        Some(self)
    }
}
