//! The features of the Messages API that we know. `tests/checks/features.py` compares them with the SDK's types.

use crate::wire::dialect::vocabulary::{Group, Vocabulary};

pub static KNOWN: Vocabulary = Vocabulary { fields: FIELDS, tools: TOOLS, blocks: BLOCKS, items: ITEMS };

#[rustfmt::skip]
const FIELDS: &[Group] = &[
    Group::safe(&[
        "model", "messages", "system", "tools", "max_tokens", "stream", "betas", "billing_policy", "container",
        "context_management", "diagnostics", "inference_geo", "metadata", "server_timeout_minutes", "service_tier",
        "speed", "stop_sequences", "user_profile_id", "workspace_id",
    ]),
    // What is safe beside these depends on their values, which `options` reads.
    Group::safe(&[
        "cache_control", "compaction", "fallback_credit_token", "fallbacks", "mcp_servers", "output_config",
        "output_format", "resumption", "thinking", "thread", "tool_choice",
    ]),
    // The SDK lacks these. Older clients, Claude Code and the clouds' clients send them.
    Group::safe(&["temperature", "top_k", "top_p", "safeguards", "anthropic_beta", "anthropic_version"]),
];

#[rustfmt::skip]
const TOOLS: &[Group] = &[
    // The client runs these.
    Group::safe(&[
        "custom", "bash_20241022", "bash_20250124", "browser_toolset_20260801", "computer_20241022",
        "computer_20250124", "computer_20251124", "computer_toolset_20260801", "memory_20250818",
        "text_editor_20241022", "text_editor_20250124", "text_editor_20250429", "text_editor_20250728", "wait_20261101",
    ]),
    // The provider runs these.
    Group::safe(&[
        "advisor_20260301", "code_execution_20250522", "code_execution_20250825", "code_execution_20260120",
        "code_execution_20260521", "mcp_toolset", "tool_search_tool_bm25", "tool_search_tool_bm25_20251119",
        "tool_search_tool_regex", "tool_search_tool_regex_20251119", "web_fetch_20250910", "web_fetch_20260209",
        "web_fetch_20260309", "web_fetch_20260318", "web_search_20250305", "web_search_20260209", "web_search_20260318",
    ]),
];

#[rustfmt::skip]
const BLOCKS: &[Group] = &[
    Group::safe(&["text", "tool_use", "tool_result", "image", "document", "search_result"]),
    Group::without_markers(&[
        "thinking", "redacted_thinking", "connector_text", "compaction", "fallback", "container_upload",
        "tool_addition", "tool_removal",
    ]),
    // These are the calls that the provider runs, and their results.
    Group::without_markers(&[
        "server_tool_use", "mcp_tool_use", "mcp_tool_listing", "mcp_tool_result", "advisor_tool_result",
        "bash_code_execution_tool_result", "code_execution_tool_result", "text_editor_code_execution_tool_result",
        "tool_search_tool_result", "web_fetch_tool_result", "web_search_tool_result",
    ]),
    // These stand only inside a result.
    Group::without_markers(&[
        "tool_reference", "browser_state", "advisor_redacted_result", "advisor_result", "advisor_tool_result_error",
        "bash_code_execution_result", "bash_code_execution_tool_result_error", "code_execution_result",
        "code_execution_tool_result_error", "encrypted_code_execution_result",
        "text_editor_code_execution_create_result", "text_editor_code_execution_str_replace_result",
        "text_editor_code_execution_tool_result_error", "text_editor_code_execution_view_result",
        "tool_search_tool_result_error", "tool_search_tool_search_result", "web_fetch_result",
        "web_fetch_tool_result_error", "web_search_result", "web_search_tool_result_error",
    ]),
];

/// A history in this API holds only messages.
const ITEMS: &[Group] = &[];
