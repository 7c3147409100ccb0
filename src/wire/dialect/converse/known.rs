//! The features of the Converse API that we know. `tests/checks/features.py` compares them with botocore's model.

use crate::wire::dialect::vocabulary::{Group, Vocabulary};

pub static KNOWN: Vocabulary = Vocabulary { fields: FIELDS, tools: TOOLS, blocks: BLOCKS, items: ITEMS };

#[rustfmt::skip]
const FIELDS: &[Group] = &[
    Group::safe(&[
        "modelId", "messages", "system", "toolConfig", "inferenceConfig", "additionalModelRequestFields",
        "additionalModelResponseFieldPaths", "outputConfig", "performanceConfig", "projectIdentifier", "requestMetadata",
        "serviceTier",
    ]),
    // A guardrail would judge, and bill, each of our own turns.
    Group::without_hidden_turns(&["guardrailConfig"]),
    Group::without_either(&["promptVariables"]),
];

const TOOLS: &[Group] = &[Group::safe(&["toolSpec", "cachePoint"]), Group::without_hidden_turns(&["systemTool"])];

#[rustfmt::skip]
const BLOCKS: &[Group] = &[
    Group::safe(&["text", "toolUse", "toolResult", "image"]),
    Group::without_markers(&[
        "reasoningContent", "document", "video", "audio", "guardContent", "citationsContent", "searchResult", "json",
    ]),
    // A `cachePoint` counts as a block only where it has nothing to follow.
    Group::without_either(&["toolAddition", "toolRemoval", "cachePoint"]),
];

/// A history in this API holds only messages.
const ITEMS: &[Group] = &[];
