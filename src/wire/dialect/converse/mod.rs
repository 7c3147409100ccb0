//! Amazon Bedrock's Converse API.
//!
//! A block is an object with one key, which says what it is. A cache marker is an element of its own, a `cachePoint`, that
//! follows the block or the tool which it marks.

mod block;
mod known;
mod prompt;
mod reply;
mod request;
mod stream;
mod usage;

use super::{
    ArgumentsForm, BlockKeys, Dialect, FieldNames, Loading, MarkerForm, MarkerStyle, NativeLoading, Pairing,
    ParameterScope, Rules, ServerHistory, ToolsPlace, TurnLayout,
};

pub static RULES: Rules = Rules {
    name: "converse",
    max_tools: usize::MAX,
    loading: Loading::Dispatcher,
    server_history: ServerHistory::None,
    turn_layout: TurnLayout::Blocks,
    parameter_scope: ParameterScope::MessagesOnly,
    pairing: Pairing::ById,
    marker_lifetimes: true,
    markers_on_tools: true,
    long_descriptions: true,
    reasoning_binds_tools: true,
    reasoning_needs_follower: false,
    roles_alternate: true,
    keeps_fragments: false,
    looks_back_by_call: true,
    known: &known::KNOWN,
    fields: FieldNames {
        history: "messages",
        system: Some("system"),
        tools: ToolsPlace::InObject("toolConfig"),
        has_two_spellings: false,
        text_type: "text",
        marker: "cachePoint",
        bare_marker: r#"{"type":"default"}"#,
        marker_form: MarkerForm::Element,
        claude_markers: MarkerStyle::Native,
        parameters: &["toolChoice", "additionalModelRequestFields", "outputConfig"],
        references: &[],
        secrets: &[],
        call_id: "toolUseId",
        function: &["toolUse"],
        arguments: "input",
        arguments_form: ArgumentsForm::Object,
        blocks: BlockKeys {
            containers: &[
                "toolUse",
                "toolResult",
                "reasoningContent",
                "reasoningText",
                "image",
                "document",
                "video",
                "audio",
            ],
            media: &["bytes"],
            signatures: &["redactedContent"],
        },
    },
};

/// The dialect. Each of its traits is implemented in a file of its own.
pub struct Converse;

impl Dialect for Converse {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        None
    }
}
