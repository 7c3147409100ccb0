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
    ArgumentsForm, Dialect, FieldNames, Loading, MarkerStyle, NativeLoading, ParameterScope, Rules, ServerHistory,
    TurnLayout, openai,
};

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
    reasoning_needs_follower: true,
    known: &known::KNOWN,
    fields: FieldNames {
        history: "input",
        system: Some("instructions"),
        text_type: "input_text",
        marker: openai::MARKER,
        bare_marker: openai::BARE_MARKER,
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
        function: None,
        arguments: "arguments",
        arguments_form: ArgumentsForm::String,
    },
};

/// The dialect. Each of its traits is implemented in a file of its own.
pub struct Responses;

impl Dialect for Responses {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        Some(self)
    }
}
