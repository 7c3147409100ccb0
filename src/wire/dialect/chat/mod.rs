//! OpenAI's Chat Completions API, which many other servers speak too.
//!
//! An assistant message has fields where the other APIs have blocks. So a block here is either one of the message's
//! `tool_calls`, or an object with some of its other fields.

mod assistant;
mod deltas;
mod known;
mod prompt;
mod reply;
mod request;
mod stream;
mod tool_call;

use super::{
    ArgumentsForm, BlockKeys, Dialect, FieldNames, Loading, MarkerForm, MarkerStyle, NativeLoading, Pairing,
    ParameterScope, Rules, ServerHistory, ToolsPlace, TurnLayout, openai,
};

pub static RULES: Rules = Rules {
    name: "chat",
    max_tools: 128,
    loading: Loading::Dispatcher,
    server_history: ServerHistory::None,
    turn_layout: TurnLayout::Fields,
    parameter_scope: ParameterScope::WholePrompt,
    pairing: Pairing::ById,
    marker_lifetimes: false,
    markers_on_tools: false,
    long_descriptions: false,
    reasoning_binds_tools: false,
    reasoning_needs_follower: false,
    roles_alternate: false,
    keeps_fragments: false,
    looks_back_by_call: false,
    known: &known::KNOWN,
    fields: FieldNames {
        history: "messages",
        system: None,
        tools: ToolsPlace::TopLevel,
        has_two_spellings: false,
        text_type: "text",
        marker: openai::MARKER,
        bare_marker: openai::BARE_MARKER,
        marker_form: MarkerForm::Field,
        claude_markers: MarkerStyle::Gateway,
        // The last seven belong to self-hosted servers and gateways, where they shape or salt the rendered prompt.
        parameters: &[
            "prompt_cache_key",
            "parallel_tool_calls",
            "response_format",
            "reasoning_effort",
            "verbosity",
            "service_tier",
            "chat_template_kwargs",
            "chat_template",
            "cache_salt",
            "documents",
            "enable_thinking",
            "thinking",
            "reasoning",
        ],
        references: &[],
        secrets: openai::SECRETS,
        call_id: "id",
        function: &["function"],
        arguments: "arguments",
        arguments_form: ArgumentsForm::String,
        blocks: BlockKeys::NONE,
    },
};

/// The dialect. Each of its traits is implemented in a file of its own.
pub struct Chat;

impl Dialect for Chat {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        None
    }
}
