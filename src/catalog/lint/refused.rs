//! Valid JSON Schema that a vendor refuses in any tool, strict or not. One such tool fails the whole request.

use serde_json::Value;

use super::Rule;
use super::schema::{Nesting, fields, has, has_type};
use crate::wire::tool_file::ToolFormat;

/// The keywords that neither vendor takes at the top of a schema.
pub const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

const REFUSED_AT_TOP_BY_OPENAI: [&str; 2] = ["enum", "not"];
const LONGEST_FIELD_NAME: usize = 64;

/// Who refuses something.
#[derive(Clone, Copy, PartialEq)]
enum RefusedBy {
    Both,
    Anthropic,
    OpenAi,
}

impl RefusedBy {
    /// Whether a tool in this format is meant for such a vendor. An MCP server's tools are meant for any.
    fn concerns(self, format: ToolFormat) -> bool {
        match self {
            Self::Both => true,
            Self::Anthropic => format != ToolFormat::OpenAi,
            Self::OpenAi => format != ToolFormat::Anthropic,
        }
    }

    fn clause(self) -> &'static str {
        match self {
            Self::Both => "which Anthropic and OpenAI refuse",
            Self::Anthropic => "which Anthropic refuses",
            Self::OpenAi => "which OpenAI refuses",
        }
    }
}

/// What the vendors refuse in one schema, not counting the schemas inside it. Each fault comes with its message.
///
/// What only the other vendor refuses is a warning, because a gateway may still send the tool there.
pub fn faults(format: ToolFormat, schema: &Value, nesting: Nesting) -> Vec<(Rule, String)> {
    let mut faults = Vec::new();
    let mut add = |rule: Rule, by: RefusedBy, fault: String| {
        let rule = if by.concerns(format) { rule } else { Rule::Unportable };
        faults.push((rule, format!("{fault}, {}", by.clause())));
    };
    if nesting == Nesting::Root {
        for keyword in COMBINATORS.iter().chain(&REFUSED_AT_TOP_BY_OPENAI).filter(|keyword| has(schema, keyword)) {
            let by = if COMBINATORS.contains(keyword) { RefusedBy::Both } else { RefusedBy::OpenAi };
            add(Rule::TopLevelKeyword, by, format!("has `{keyword}` at the top"));
        }
        // Every report of this refusal that we found is about the arguments' own fields, and none about deeper ones.
        for name in fields(schema).filter(|name| !is_legal_field_name(name)) {
            add(Rule::IllegalFieldName, RefusedBy::Anthropic, format!("has a field named `{name}`"));
        }
    }
    // An array at the top is no valid schema of a tool, with `items` or without.
    if nesting == Nesting::Nested && has_type(schema, "array") && !has(schema, "items") {
        add(Rule::MissingItems, RefusedBy::OpenAi, "is an array with no `items`".into());
    }
    faults
}

fn is_legal_field_name(name: &str) -> bool {
    (1..=LONGEST_FIELD_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
}
