//! The features of `generateContent` that we know, in camel case. `tests/checks/features.py` compares them with the SDK's types.

use crate::wire::dialect::vocabulary::{Group, Vocabulary};

pub static KNOWN: Vocabulary = Vocabulary { fields: FIELDS, tools: TOOLS, blocks: BLOCKS, items: ITEMS };

#[rustfmt::skip]
const FIELDS: &[Group] = &[
    Group::safe(&[
        "model", "contents", "systemInstruction", "tools", "safetySettings", "labels", "serviceTier", "store",
        "cacheControl",
    ]),
    // What is safe beside these depends on their values, which `options` reads.
    Group::safe(&["cachedContent", "continuationToken", "generationConfig", "toolConfig"]),
    // Model Armor would judge, and bill, each of our own turns.
    Group::without_hidden_turns(&["modelArmorConfig", "outputConfig"]),
];

#[rustfmt::skip]
const TOOLS: &[Group] = &[
    Group::safe(&["functionDeclarations"]),
    // What these find is reported beside the parts, by offsets into one call's text. Two calls' reports cannot be joined.
    Group::without_hidden_turns(&[
        "codeExecution", "computerUse", "enterpriseWebSearch", "exaAiSearch", "fileSearch", "googleMaps", "googleSearch",
        "googleSearchRetrieval", "mcpServers", "parallelAiSearch", "retrieval", "urlContext",
    ]),
];

/// A part has no type, so each of its fields counts as a feature.
#[rustfmt::skip]
const BLOCKS: &[Group] = &[
    Group::without_markers(&[
        "text", "thought", "thoughtSignature", "functionCall", "functionResponse", "inlineData", "fileData",
        "executableCode", "codeExecutionResult",
    ]),
    Group::without_markers(&[
        "audioMetadata", "audioTranscription", "documentMetadata", "imageMetadata", "mediaProcessing", "mediaResolution",
        "partMetadata", "speechMetadata", "spreadsheetMetadata", "videoMetadata",
    ]),
    Group::without_either(&["toolCall", "toolResponse"]),
];

/// A history in this API holds only messages.
const ITEMS: &[Group] = &[];
