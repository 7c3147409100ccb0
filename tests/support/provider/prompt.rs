//! A request as the provider renders it, in one form for all APIs.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::{
    super::json::{Json, hash, meaning},
    prices::{Model, tokens_in},
};

#[derive(Clone, Debug)]
pub struct Prompt {
    pub model_name: String,
    pub model: Model,
    /// The pieces of the prompt in the provider's order, as the cache sees them.
    pub segments: Vec<Segment>,
    /// The conversation as the model reads it.
    pub entries: Vec<Entry>,
    /// The tools that the model can see and call, each in its latest definition.
    pub tools: BTreeMap<String, Seen>,
    /// The tools at the head of the prompt, in the order sent.
    pub resident: Vec<String>,
    pub forced: Option<String>,
    /// `tool_choice` is `none`.
    pub calls_forbidden: bool,
    /// Only the cache is wanted, and no output.
    pub prewarm: bool,
    /// No entry is written or sought, except at markers.
    pub explicit_only: bool,
    /// Signed reasoning that was dropped because its prefix had changed.
    pub dropped_reasoning: usize,
    /// Each text that the model writes must be one JSON document.
    pub structured: bool,
    /// The last block is a result that holds only `tool_reference`s.
    pub ends_in_reference: bool,
    /// The tokens that Gemini reads from the explicit cache that the request names.
    pub explicitly_cached: Option<u64>,
    /// It is for Claude, through a gateway's Chat Completions.
    pub(super) is_behind_gateway: bool,
    /// The lifetime of each marker that the gateway passes on.
    pub(super) gateway_markers: Vec<Lifetime>,
    /// What follows the segments, and is never cached.
    pub(super) trailer: String,
    /// The ids of the Responses items that `dropped_reasoning` counts.
    pub(super) dropped_items: Vec<String>,
    /// The tool of `pending_server_call` is code execution, and not a search.
    pub(super) runs_code: bool,
    /// A hash of what a thinking block's signature covers.
    pub(super) bound: u64,
    pub(super) last_signature: Option<u64>,
    pub(super) pending_server_call: Option<String>,
    pub(super) default_lifetime: Lifetime,
    unanswered: Vec<String>,
    call_ids: HashSet<String>,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub kind: &'static str,
    pub text: String,
    /// A hash of the prompt up to here.
    pub key: u64,
    /// Tokens up to here.
    pub total: u64,
    /// For the lookback, in which a run of calls or of results counts once.
    pub position: usize,
    pub marker: Option<Lifetime>,
    pub ends_message: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    FiveMinutes,
    HalfHour,
    Hour,
    HalfDay,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Text { role: &'static str, text: String },
    Call { id: String, name: String, arguments: Value },
    Result { id: String, text: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub description: String,
    /// The schema, in the order in which it was written.
    pub schema: String,
    pub namespace: Option<String>,
}

/// Why the provider refuses a request.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: u16,
    pub message: String,
    pub code: Option<&'static str>,
}

pub type Checked<T = ()> = Result<T, Refusal>;

/// Refuses the request with a 400 unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::support::provider::prompt::Refusal::new(400, None, format!($($message)+)));
        }
    };
}
pub(super) use require;

impl Refusal {
    pub fn new(status: u16, code: Option<&'static str>, message: impl Into<String>) -> Refusal {
        Refusal { status, message: message.into(), code }
    }
}

impl Prompt {
    pub fn tokens(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.total) + tokens_in(&self.trailer)
    }

    pub fn key(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.key)
    }

    pub fn text(&self) -> String {
        self.segments.iter().flat_map(|segment| [segment.text.as_str(), "\n"]).chain([&*self.trailer]).collect()
    }

    pub fn contains(&self, text: &str) -> bool {
        self.segments.iter().any(|segment| segment.text.contains(text)) || self.trailer.contains(text)
    }

    /// Whether the model still reads this in a message. A cleared reminder or a compacted turn is only contained.
    pub fn reads(&self, wanted: &str) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Entry::Text { text, .. } if text.contains(wanted)))
    }

    pub fn markers(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.marker.is_some())
    }

    /// Where this prompt stops being a continuation of `earlier`, if it does.
    pub fn divergence_from(&self, earlier: &Prompt) -> Option<String> {
        let differs = |(index, old): &(usize, &Segment)| self.segments.get(*index).is_none_or(|new| new.key != old.key);
        let (index, old) = earlier.segments.iter().enumerate().find(differs)?;
        let opening = |segment: &Segment| format!("{}: {:.120}", segment.kind, segment.text);
        Some(format!("segment {index} was {} and is now {:?}", opening(old), self.segments.get(index).map(opening)))
    }

    pub(super) fn new(body: &Value) -> Checked<Prompt> {
        let name = body["model"].text();
        require!(!name.is_empty(), "model: Field required");
        let formats = [&body["output_config"]["format"], &body["text"]["format"], &body["response_format"]];
        Ok(Prompt {
            model_name: name.into(),
            model: Model::named(name),
            segments: Vec::new(),
            entries: Vec::new(),
            tools: BTreeMap::new(),
            resident: Vec::new(),
            forced: None,
            calls_forbidden: body["tool_choice"] == "none" || body["tool_choice"]["type"] == "none",
            prewarm: false,
            explicit_only: false,
            dropped_reasoning: 0,
            structured: formats.iter().any(|format| format["type"].text().starts_with("json")),
            ends_in_reference: false,
            explicitly_cached: None,
            is_behind_gateway: false,
            gateway_markers: Vec::new(),
            trailer: String::new(),
            dropped_items: Vec::new(),
            runs_code: false,
            bound: 0,
            last_signature: None,
            pending_server_call: None,
            default_lifetime: Lifetime::HalfHour,
            unanswered: Vec::new(),
            call_ids: HashSet::new(),
        })
    }

    pub(super) fn push(&mut self, kind: &'static str, text: String) -> &mut Segment {
        let tokens = tokens_in(&text) + 3;
        self.push_sized(kind, text, tokens)
    }

    /// A piece of no size, such as a role or a setting, takes no position in the lookback.
    pub(super) fn push_sized(&mut self, kind: &'static str, text: String, tokens: u64) -> &mut Segment {
        let last = self.segments.last();
        let in_run = matches!(kind, "call" | "result") && last.is_some_and(|last| last.kind == kind);
        let position = last.map_or(0, |last| last.position) + usize::from(tokens > 0 && !in_run);
        let (key, total) = (hash((self.key(), kind, &text)), self.tokens() + tokens);
        self.segments.push_mut(Segment { kind, text, key, total, position, marker: None, ends_message: false })
    }

    pub(super) fn mark(&mut self, lifetime: Option<Lifetime>) {
        if let Some(last) = self.segments.last_mut() {
            last.marker = lifetime.or(last.marker);
        }
    }

    pub(super) fn end_message(&mut self) {
        if let Some(last) = self.segments.last_mut() {
            last.ends_message = true;
        }
    }

    pub(super) fn bind(&mut self, content: impl std::hash::Hash) {
        self.bound = hash((self.bound, content));
    }

    /// Makes a tool callable. Returns its text, and a hash of its meaning.
    pub(super) fn show(&mut self, tool: &Value, namespace: Option<&str>) -> (String, u64) {
        let (name, description) = (tool["name"].as_str().unwrap_or(tool["type"].text()), tool["description"].text());
        let schema = tool.get("input_schema").unwrap_or(&tool["parameters"]);
        let seen =
            Seen { description: description.into(), schema: schema.to_string(), namespace: namespace.map(Into::into) };
        let text = format!("{name}: {description} {}", seen.schema);
        self.tools.insert(name.into(), seen);
        (text, hash((name, description, meaning(schema))))
    }

    /// Puts a tool at the head of the prompt. Signatures cover these tools as a set.
    pub(super) fn add_resident(&mut self, tool: &Value, namespace: Option<&str>) {
        let (text, meaning) = self.show(tool, namespace);
        self.resident.push(tool["name"].text().into());
        self.bound = self.bound.wrapping_add(meaning);
        self.push("tool", text);
    }

    pub(super) fn add_text(&mut self, role: &'static str, text: &str) {
        self.bind(text.trim());
        self.entries.push(Entry::Text { role, text: text.into() });
        self.push(role, text.into());
    }

    /// Returns whether the id is new.
    pub(super) fn add_call(&mut self, id: &str, name: &str, written: &str) -> bool {
        let arguments = serde_json::from_str(written).unwrap_or_default();
        self.bind((id, name, meaning(&arguments)));
        self.push("call", format!("{name} {written}"));
        self.entries.push(Entry::Call { id: id.into(), name: name.into(), arguments });
        self.unanswered.push(id.into());
        self.call_ids.insert(id.into())
    }

    /// Returns whether a call was waiting for this result.
    pub(super) fn add_result(&mut self, id: &str, text: String, shown: String) -> bool {
        self.bind((id, text.trim()));
        self.push("result", format!("{text}{shown}"));
        self.entries.push(Entry::Result { id: id.into(), text });
        let waiting = self.unanswered.iter().position(|call| call == id);
        waiting.map(|index| self.unanswered.remove(index)).is_some()
    }

    /// Content that the simulation does not interpret, such as an image.
    pub(super) fn add_opaque(&mut self, block: &Value) {
        let mut block = block.clone();
        for marker in ["cache_control", "prompt_cache_breakpoint"] {
            super::super::json::remove(&mut block, marker);
        }
        self.bind(meaning(&block));
        self.push("other", block.to_string());
    }

    pub(super) fn unanswered(&self) -> &[String] {
        &self.unanswered
    }
}
