//! The array of tools that we send.

use std::ops::Range;

use bytes::Bytes;

use super::{TOOL_MARKER, Tool, ToolClass};
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::base::splice::array;
use crate::model::tokens::Lifetime;
use crate::wire::Api;
use crate::wire::dialect::vocabulary::FeatureKind;
use crate::wire::outline::lifetime_of;

/// A `tools` array, with no credentials, and no markers on the tools themselves.
#[derive(Debug, Default)]
pub struct ToolList {
    pub json: Bytes,
    /// One for each tool that the model sees.
    pub ends: Vec<ToolEnd>,
    /// The tools that are not plain functions, and so may need their credentials put back.
    pub(in crate::wire) typed: Vec<TypedTool>,
    /// How many of the first tools are our own.
    pub ours: usize,
    /// How many of the tools are deferred, by us or by the client.
    pub deferred: usize,
    /// The markers that stand inside a tool's `function`, where LiteLLM takes them too: each tool's index in `ends`, and
    /// the lifetime. They are part of the tool's identity, so they stay where they are.
    pub inner_markers: Vec<(usize, Option<Lifetime>)>,
}

/// A tool's place in a [`ToolList`], and the prefix of the prompt that ends with it.
#[derive(Clone, Debug)]
pub struct ToolEnd {
    pub span: Range<usize>,
    /// The hash of the prefix.
    pub key: Digest,
    /// The weight of the prefix.
    pub weight: u64,
    /// Whether the tool can carry a marker. One that only code may call cannot, nor a set that defers its members.
    pub markable: bool,
}

/// The place in a [`ToolList`] of a tool that is not a plain function.
#[derive(Debug)]
pub(in crate::wire) struct TypedTool {
    pub identity: Digest,
    pub span: Range<usize>,
}

impl ToolList {
    /// Lists `tools`, of which the first `ours` are our own, and then the definitions that we defer.
    pub fn new<'a>(tools: impl IntoIterator<Item = &'a Tool>, ours: usize, deferred: &[Bytes]) -> Self {
        let tools: Vec<&Tool> = tools.into_iter().collect();
        let mut list = Self {
            json: array(tools.iter().map(|tool| &tool.json).chain(deferred)),
            ends: Vec::new(),
            typed: Vec::new(),
            ours,
            inner_markers: Vec::new(),
            deferred: deferred.len() + tools.iter().filter(|tool| tool.class == ToolClass::Deferred).count(),
        };
        // When any tool is deferred, the provider adds a preamble of its own, so every prefix differs.
        let mut key = Digest::default().tagged([u8::from(list.deferred > 0)]);
        let mut weight = 0;
        let mut start = "[".len();
        for tool in tools {
            let span = start..start + tool.json.len();
            start = span.end + ",".len();
            if tool.class != ToolClass::Function {
                list.typed.push(TypedTool { identity: tool.identity, span: span.clone() });
            }
            if tool.class != ToolClass::Deferred {
                if let Some(marker) = inner_marker(tool) {
                    list.inner_markers.push((list.ends.len(), lifetime_of(marker)));
                }
                key = key.then(tool.spelling);
                weight += u64::from(tool.weight);
                list.ends.push(ToolEnd { span, key, weight, markable: is_markable(tool) });
            }
        }
        list
    }

    /// The definition at one of this list's spans.
    pub(in crate::wire) fn definition(&self, span: &Range<usize>) -> Json<'_> {
        Json::known(&self.json[span.clone()])
    }
}

fn inner_marker(tool: &Tool) -> Option<Json<'_>> {
    // Hardly any tool has one, and a search is much faster than parsing.
    memchr::memmem::find(&tool.json, TOOL_MARKER.as_bytes())?;
    Json::known(&tool.json).at(&["function", TOOL_MARKER])
}

/// Only Claude takes markers on tools, so the rules of Messages are the ones that count.
fn is_markable(tool: &Tool) -> bool {
    if tool.class == ToolClass::Function {
        return true;
    }
    let [kind, callers] = Json::known(&tool.json).pick(["type", "allowed_callers"]);
    let is_known = kind.is_none() || Api::Messages.known().safety(FeatureKind::Tool, &kind.word()).markers;
    let model_may_call = callers.is_none() || callers.elements().any(|caller| caller.is("direct"));
    is_known && model_may_call && memchr::memmem::find(&tool.json, b"defer_loading").is_none()
}
