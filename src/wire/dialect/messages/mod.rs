//! Anthropic's Messages API.

mod attempts;
mod block;
mod known;
mod loading;
mod prompt;
mod reply;
mod request;
mod stream;
mod usage;

use super::{
    ANTHROPIC_MARKER, ArgumentsForm, Dialect, FieldNames, Loading, MarkerStyle, NativeLoading, ParameterScope, Rules,
    ServerHistory, TurnLayout,
};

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
    reasoning_needs_follower: false,
    known: &known::KNOWN,
    fields: FieldNames {
        history: "messages",
        system: Some("system"),
        text_type: "text",
        marker: ANTHROPIC_MARKER.key,
        bare_marker: ANTHROPIC_MARKER.bare,
        claude_markers: MarkerStyle::Native,
        parameters: &["tool_choice", "thinking", "output_config", "speed", "chat_template_kwargs", "cache_salt"],
        references: &[&["thread", "previous_message_id"], &["diagnostics", "previous_message_id"]],
        secrets: &[],
        call_id: "id",
        function: None,
        arguments: "input",
        arguments_form: ArgumentsForm::Object,
    },
};

/// The dialect. Each of its traits is implemented in a file of its own.
pub struct Messages;

impl Dialect for Messages {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        Some(self)
    }
}
