//! Gemini's `generateContent`, on AI Studio and on Vertex.
//!
//! A block is called a part here. A request may spell each field in camel case or in snake case. A call may have no id, so
//! that only its name and its order tie it to its result. There are no cache markers.

mod known;
mod pairing;
mod part;
mod prompt;
mod reply;
mod request;
mod schema;
mod signature;
mod stream;
mod usage;

use super::{
    ArgumentsForm, BlockKeys, Dialect, FieldNames, Loading, MarkerForm, MarkerStyle, NativeLoading, Pairing,
    ParameterScope, Rules, ServerHistory, ToolsPlace, TurnLayout,
};

pub static RULES: Rules = Rules {
    name: "gemini",
    max_tools: 512,
    loading: Loading::Dispatcher,
    server_history: ServerHistory::None,
    turn_layout: TurnLayout::Blocks,
    parameter_scope: ParameterScope::MessagesOnly,
    pairing: Pairing::ByNameAndOrder,
    marker_lifetimes: false,
    markers_on_tools: false,
    long_descriptions: false,
    reasoning_binds_tools: false,
    reasoning_needs_follower: false,
    roles_alternate: false,
    keeps_fragments: true,
    looks_back_by_call: false,
    known: &known::KNOWN,
    fields: FieldNames {
        history: "contents",
        system: Some("systemInstruction"),
        tools: ToolsPlace::InGroups("functionDeclarations"),
        has_two_spellings: true,
        text_type: "text",
        marker: "",
        bare_marker: "",
        marker_form: MarkerForm::Field,
        claude_markers: MarkerStyle::Unknown,
        parameters: &["toolConfig"],
        references: &[],
        secrets: &[],
        call_id: "id",
        function: &["functionCall", "function_call"],
        arguments: "args",
        arguments_form: ArgumentsForm::Object,
        blocks: BlockKeys {
            containers: &[
                "functionCall",
                "function_call",
                "functionResponse",
                "function_response",
                "inlineData",
                "inline_data",
                "parts",
            ],
            media: &[],
            signatures: &["thoughtSignature", "thought_signature"],
        },
    },
};

/// The dialect. Each of its traits is implemented in a file of its own.
pub struct Gemini;

impl Dialect for Gemini {
    fn native_loading(&self) -> Option<&dyn NativeLoading> {
        None
    }
}
