//! The features of the Responses API that we know. `tests/checks/features.py` compares them with the SDK's types.

use crate::wire::dialect::vocabulary::{Group, Vocabulary};

pub static KNOWN: Vocabulary = Vocabulary { fields: FIELDS, tools: TOOLS, blocks: BLOCKS, items: ITEMS };

#[rustfmt::skip]
const FIELDS: &[Group] = &[
    Group::safe(&[
        "model", "input", "instructions", "tools", "stream", "access_programs", "background_options", "betas",
        "context_management", "image", "include", "max_output_tokens", "metadata", "parallel_tool_calls",
        "prompt_cache_key", "prompt_cache_retention", "reasoning", "safety_identifier", "service_tier",
        "storage_routing", "stream_options", "temperature", "top_logprobs", "top_p", "truncation", "user",
    ]),
    // What is safe beside these depends on their values, which `options` reads.
    Group::safe(&["background", "previous_response_id", "prompt_cache_options", "store", "text", "tool_choice"]),
    // The SDK lacks this one. Codex sends it.
    Group::safe(&["client_metadata"]),
    // A hidden turn would get the limit afresh, and the client would get the verdict on the last turn alone.
    Group::without_hidden_turns(&["max_tool_calls", "moderation"]),
    // The provider runs several agents, and any of them might call our loader.
    Group::without_hidden_turns(&["multi_agent"]),
    // The provider adds messages that we cannot see, and these may have markers.
    Group::without_either(&["conversation", "prompt"]),
];

/// No tool carries a marker in this API.
#[rustfmt::skip]
const TOOLS: &[Group] = &[
    Group::without_markers(&[
        "function", "custom", "namespace", "apply_patch", "clock", "code_interpreter", "computer",
        "computer_use_preview", "file_search", "image_generation", "local_shell", "mcp", "programmatic_tool_calling",
        "shell", "tool_search", "video_read", "web_search", "web_search_2025_08_26", "web_search_preview",
        "web_search_preview_2025_03_11",
    ]),
];

#[rustfmt::skip]
const BLOCKS: &[Group] = &[
    Group::safe(&["input_text", "input_image", "input_file", "input_video_reference"]),
    Group::without_markers(&[
        "output_text", "reasoning_text", "refusal", "input_audio", "computer_screenshot", "encrypted_content",
    ]),
];

#[rustfmt::skip]
const ITEMS: &[Group] = &[
    Group::safe(&["message", "function_call_output"]),
    Group::without_markers(&[
        "function_call", "reasoning", "item_reference", "additional_tools", "compaction", "configuration_update",
        "current_time_reminder", "reasoning_deadline",
    ]),
    // The client answers these calls.
    Group::without_markers(&[
        "apply_patch_call", "apply_patch_call_output", "computer_call", "computer_call_output", "custom_tool_call",
        "custom_tool_call_output", "local_shell_call", "local_shell_call_output", "mcp_approval_request",
        "mcp_approval_response",
    ]),
    // The provider answers these.
    Group::without_markers(&[
        "clock_call", "clock_call_output", "code_interpreter_call", "file_search_call", "image_generation_call",
        "mcp_call", "mcp_list_tools", "program", "program_output", "web_search_call",
    ]),
    // Either may answer these.
    Group::without_markers(&[
        "shell_call", "shell_call_output", "tool_search_call", "tool_search_output", "video_metadata_call",
        "video_metadata_call_output", "video_read_call", "video_read_call_output",
    ]),
    // Nothing may follow this item.
    Group::without_either(&["compaction_trigger"]),
    // These come from a run of several agents.
    Group::without_either(&["agent_message", "multi_agent_call", "multi_agent_call_output"]),
];
