//! Lists of tools: the one that a client sent, and the one that we send.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::base::splice::{array, copy, edited};
use crate::model::tokens::Lifetime;
use crate::wire::Api;
use crate::wire::identity::identity_of;
use crate::wire::outline::lifetime_of;

pub const TOOL_MARKER: &str = "cache_control";

/// What a dialect reads from a definition.
pub struct ToolFacts<'a> {
    pub name: Option<Json<'a>>,
    pub description: Option<Json<'a>>,
    pub schema: Option<Json<'a>>,
    pub class: ToolClass,
    pub strict: bool,
}

/// The journal stores these: new classes go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToolClass {
    Function,
    /// A server tool, a typed tool, or one that code calls. It is never deferred.
    Fixed,
    /// The client's own way to find tools.
    Search,
    /// Deferred by the client.
    Deferred,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub name: Arc<str>,
    pub identity: Digest,
    /// The hash of `json`.
    pub spelling: Digest,
    /// Without its marker and its credentials.
    pub json: Bytes,
    pub weight: u32,
    pub class: ToolClass,
    pub strict: bool,
}

impl Tool {
    pub fn new(api: Api, json: Bytes) -> Self {
        let value = Json::known(&json);
        let facts = api.dialect().tool(value);
        let texts = [facts.name, facts.description, facts.schema];
        let weight = if facts.schema.is_some() {
            texts.iter().flatten().map(|text| text.bytes().len() + 1).sum()
        } else {
            json.len()
        };
        let nameless = || {
            let [kind, server, label] = value.pick(["type", "mcp_server_name", "server_label"]);
            format!("{}:{}", kind.word(), server.or(label).word()).trim_end_matches(':').to_owned()
        };
        Self {
            name: facts.name.string().unwrap_or_else(nameless).into(),
            identity: identity_of(value),
            spelling: Digest::of(&json),
            weight: weight as u32,
            class: facts.class,
            strict: facts.strict,
            json: json.clone(),
        }
    }

    /// A copy that does not keep the whole of its list in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { json: Bytes::copy_from_slice(&self.json), ..self.clone() }
    }

    pub fn description(&self, api: Api) -> String {
        api.dialect().tool(Json::known(&self.json)).description.string().unwrap_or_default()
    }

    pub fn schema(&self, api: Api) -> Option<Json<'_>> {
        api.dialect().tool(Json::known(&self.json)).schema
    }

    /// The names of the tools that this one holds, as a namespace does.
    pub fn members(&self) -> impl Iterator<Item = String> {
        let holder = (self.class == ToolClass::Search).then(|| Json::known(&self.json));
        holder.get("tools").elements().filter_map(|member| member.get("name").string())
    }
}

/// The tools of one request, in the client's order.
#[derive(Debug, Default)]
pub struct Toolset {
    pub tools: Vec<Tool>,
    /// The same for any order and spelling of the same tools.
    pub id: Digest,
    /// The same for any order of the same spellings.
    pub spelling: Digest,
    /// Each marker's index among the visible tools, and its lifetime.
    pub markers: Vec<(usize, Option<Lifetime>)>,
    /// Anthropic's marker, which gateways take on a tool in OpenAI's formats too. It goes on the last tool.
    pub(super) gateway_marker: Option<Bytes>,
    /// The credentials that tools hold, by the tool's identity. They are never stored.
    pub(super) secrets: Vec<(Digest, &'static str, Bytes)>,
    pub list: Arc<ToolList>,
    /// Whether the client defers tools by itself.
    pub self_managed: bool,
    pub repeats_a_name: bool,
    content: OnceLock<Digest>,
}

impl Toolset {
    /// Copies the definitions, so that remembering them does not keep a prompt in memory.
    pub fn read(api: Api, list: Json) -> Self {
        let owner = Bytes::copy_from_slice(list.bytes());
        let (mut tools, mut markers, mut visible) = (Vec::new(), Vec::new(), 0);
        let (mut secrets, mut gateway_marker) = (Vec::new(), None);
        for element in Json::known(&owner).elements() {
            let mut json = owner.slice_ref(element.bytes());
            if let Some(marker) = element.get(TOOL_MARKER) {
                if api.rules().markers_on_tools {
                    markers.push((visible, lifetime_of(marker)));
                } else {
                    gateway_marker.get_or_insert(copy(marker));
                }
                json = edited(&json, vec![(TOOL_MARKER, None)]);
            }
            let held = api.fields().secrets.iter().filter_map(|key| Some((*key, element.get(key)?)));
            let held: Vec<_> = held.filter(|_| api.dialect().tool(element).class != ToolClass::Function).collect();
            if !held.is_empty() {
                json = edited(&json, held.iter().map(|(key, _)| (*key, None)).collect());
            }
            let tool = Tool::new(api, json);
            secrets.extend(held.into_iter().map(|(key, value)| (tool.identity, key, copy(value))));
            visible += usize::from(tool.class != ToolClass::Deferred);
            tools.push(tool);
        }
        Self { secrets, gateway_marker, ..Self::new(tools, markers) }
    }

    /// The tools that `keep` accepts, with no markers.
    #[must_use]
    pub fn only(&self, keep: impl Fn(&Tool) -> bool) -> Self {
        Self::new(self.tools.iter().filter(|tool| keep(tool)).cloned().collect(), Vec::new())
    }

    /// The same tools, each as `spelled` has it, with no markers.
    #[must_use]
    pub fn respelled<'a>(&'a self, spelled: impl Fn(&str) -> Option<&'a Tool>) -> Self {
        Self::new(self.tools.iter().map(|tool| spelled(&tool.name).unwrap_or(tool).clone()).collect(), Vec::new())
    }

    /// As an array, also for a request that had none.
    pub fn json(&self) -> Bytes {
        if self.tools.is_empty() { "[]".into() } else { self.list.json.clone() }
    }

    /// The hash of these definitions in this order.
    pub fn content(&self) -> Digest {
        *self.content.get_or_init(|| Digest::of(&self.list.json))
    }

    fn new(tools: Vec<Tool>, markers: Vec<(usize, Option<Lifetime>)>) -> Self {
        let mut names: Vec<&str> = tools.iter().map(|tool| &*tool.name).collect();
        names.sort_unstable();
        Self {
            id: tools.iter().fold(Digest::default(), |id, tool| id.plus(tool.identity)),
            spelling: tools.iter().fold(Digest::default(), |id, tool| id.plus(tool.spelling)),
            markers,
            gateway_marker: None,
            secrets: Vec::new(),
            content: OnceLock::new(),
            list: Arc::new(ToolList::new(&tools, 0, &[])),
            self_managed: tools.iter().any(|tool| matches!(tool.class, ToolClass::Search | ToolClass::Deferred)),
            repeats_a_name: names.windows(2).any(|pair| pair[0] == pair[1]),
            tools,
        }
    }
}

/// A `tools` array, with no markers.
#[derive(Debug, Default)]
pub struct ToolList {
    pub json: Bytes,
    /// One for each tool that the model sees.
    pub ends: Vec<ToolEnd>,
    /// The tools that are no plain functions, by identity.
    pub(super) typed: Vec<(Digest, Range<usize>)>,
    /// How many of the first tools are our own.
    pub ours: usize,
    pub deferred: usize,
}

/// The prefix up to the end of a tool.
#[derive(Clone, Debug)]
pub struct ToolEnd {
    pub span: Range<usize>,
    pub key: Digest,
    pub weight: u64,
    /// A set of tools that defers its members cannot carry a marker.
    pub markable: bool,
}

impl ToolList {
    pub fn new<'a>(tools: impl IntoIterator<Item = &'a Tool>, ours: usize, deferred: &[Bytes]) -> Self {
        let tools: Vec<&Tool> = tools.into_iter().collect();
        let flagged = deferred.len() + tools.iter().filter(|tool| tool.class == ToolClass::Deferred).count();
        // The first deferred tool adds a preamble of the provider's own.
        let (mut key, mut weight, mut at) = (Digest::default().tagged([u8::from(flagged > 0)]), 0, 1);
        let (mut ends, mut typed) = (Vec::new(), Vec::new());
        for tool in &tools {
            typed.extend((tool.class != ToolClass::Function).then(|| (tool.identity, at..at + tool.json.len())));
            if tool.class != ToolClass::Deferred {
                (key, weight) = (key.then(tool.spelling), weight + u64::from(tool.weight));
                let markable =
                    tool.class == ToolClass::Function || memchr::memmem::find(&tool.json, b"defer_loading").is_none();
                ends.push(ToolEnd { span: at..at + tool.json.len(), key, weight, markable });
            }
            at += tool.json.len() + 1;
        }
        Self { json: array(tools.iter().map(|tool| &tool.json).chain(deferred)), ends, typed, ours, deferred: flagged }
    }
}
