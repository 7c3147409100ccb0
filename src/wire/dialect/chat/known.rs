//! The features of Chat Completions that we know. `tests/checks/features.py` compares them with the SDK's types.

use crate::wire::dialect::vocabulary::{Group, Vocabulary};

pub static KNOWN: Vocabulary = Vocabulary { fields: FIELDS, tools: TOOLS, blocks: BLOCKS, items: ITEMS };

#[rustfmt::skip]
const FIELDS: &[Group] = &[
    Group::safe(&[
        "model", "messages", "tools", "stream", "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens",
        "max_tokens", "metadata", "modalities", "parallel_tool_calls", "prediction", "presence_penalty",
        "prompt_cache_key", "prompt_cache_retention", "reasoning_effort", "safety_identifier", "seed", "service_tier",
        "stop", "store", "temperature", "top_logprobs", "top_p", "user", "verbosity",
    ]),
    // What is safe beside these depends on their values, which `options` reads.
    Group::safe(&[
        "n", "prompt_cache_options", "response_format", "stream_options", "tool_choice", "web_search_options",
    ]),
    // This is no field of OpenAI's. Gateways take it for Claude, as Messages does.
    Group::safe(&["cache_control"]),
    // The speech of two model calls cannot be joined, and neither can the verdicts on them.
    Group::without_hidden_turns(&["audio", "moderation"]),
    // The model's calls then have an older form, which we do not read.
    Group::without_hidden_turns(&["functions", "function_call"]),
];

/// No tool carries one of OpenAI's markers. Those for a gateway follow the rules of Messages.
#[rustfmt::skip]
const TOOLS: &[Group] = &[
    Group::without_markers(&["function", "custom"]),
];

#[rustfmt::skip]
const BLOCKS: &[Group] = &[
    Group::safe(&["text", "image_url", "input_audio", "file"]),
    Group::without_markers(&["refusal"]),
];

/// These are the types of an assistant message's `tool_calls`.
#[rustfmt::skip]
const ITEMS: &[Group] = &[
    Group::without_markers(&["function", "custom"]),
];
