//! Valid JSON Schema that a vendor refuses in any tool, strict or not. One such tool fails the whole request.

use serde_json::Value;

use super::Rule;
use super::schema::{Nesting, fields, has, has_type};
use crate::catalog::contract::Contract;
use crate::wire::tool_file::ToolFormat;

/// The keywords that neither Anthropic nor OpenAI takes at the top of a schema.
pub const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

const REFUSED_AT_TOP_BY_OPENAI: [&str; 2] = ["enum", "not"];
const LONGEST_FIELD_NAME: usize = 64;

/// Who refuses something.
#[derive(Clone, Copy, PartialEq)]
enum RefusedBy {
    AnthropicAndOpenAi,
    Anthropic,
    OpenAi,
    Gemini,
}

impl RefusedBy {
    /// Whether a tool in this format is meant for such a vendor. An MCP server's tools are meant for Anthropic and
    /// OpenAI. A tool for Converse does not name its model, and most are for Claude.
    fn concerns(self, format: ToolFormat) -> bool {
        match self {
            Self::AnthropicAndOpenAi => format != ToolFormat::Gemini,
            Self::Anthropic => matches!(format, ToolFormat::Anthropic | ToolFormat::Converse | ToolFormat::Mcp),
            Self::OpenAi => matches!(format, ToolFormat::OpenAi | ToolFormat::Mcp),
            Self::Gemini => format == ToolFormat::Gemini,
        }
    }

    fn clause(self) -> &'static str {
        match self {
            Self::AnthropicAndOpenAi => "which Anthropic and OpenAI refuse",
            Self::Anthropic => "which Anthropic refuses",
            Self::OpenAi => "which OpenAI refuses",
            Self::Gemini => "which Gemini refuses in `parameters`",
        }
    }
}

/// What the vendors refuse in one schema, not counting the schemas inside it. Each fault comes with its message.
///
/// What only another vendor refuses is a warning, because a gateway may still send the tool there.
pub fn faults(contract: &Contract, schema: &Value, nesting: Nesting) -> Vec<(Rule, String)> {
    let is_openapi = contract.openapi.is_some();
    let mut faults = Vec::new();
    let mut add = |rule: Rule, by: RefusedBy, fault: String| {
        let rule = if by.concerns(contract.format) { rule } else { Rule::Unportable };
        faults.push((rule, format!("{fault}, {}", by.clause())));
    };
    if nesting == Nesting::Root {
        for keyword in COMBINATORS.iter().chain(&REFUSED_AT_TOP_BY_OPENAI).filter(|keyword| has(schema, keyword)) {
            let by = if COMBINATORS.contains(keyword) { RefusedBy::AnthropicAndOpenAi } else { RefusedBy::OpenAi };
            add(Rule::TopLevelKeyword, by, format!("has `{keyword}` at the top"));
        }
        // Every report of this refusal that we found is about the arguments' own fields, and none about deeper ones.
        for name in fields(schema) {
            if is_openapi && !is_identifier(name) {
                add(Rule::IllegalFieldName, RefusedBy::Gemini, format!("has a field named `{name}`"));
            } else if !is_legal_field_name(name) {
                add(Rule::IllegalFieldName, RefusedBy::Anthropic, format!("has a field named `{name}`"));
            }
        }
    }
    // An array at the top is no valid schema of a tool, with `items` or without.
    if nesting == Nesting::Nested && has_type(schema, "array") && !has(schema, "items") {
        let by = if is_openapi { RefusedBy::Gemini } else { RefusedBy::OpenAi };
        add(Rule::MissingItems, by, "is an array with no `items`".into());
    }
    faults
}

pub fn begins_like_identifier(name: &str) -> bool {
    name.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_')
}

fn is_identifier(name: &str) -> bool {
    is_legal_field_name(name) && begins_like_identifier(name) && !name.contains(['.', '-'])
}

fn is_legal_field_name(name: &str) -> bool {
    (1..=LONGEST_FIELD_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
}
