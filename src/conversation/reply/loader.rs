//! Answers the model's calls to our loader and to our search tool.
//!
//! Tools are given here by their index in the request's catalog.

use std::sync::Arc;

use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::catalog::names;
use crate::conversation::context::Context;
use crate::conversation::journal::knowledge::{Availability, ToolKnowledge, ToolUpdate};
use crate::conversation::journal::{Disclosure, HiddenResult};
use crate::conversation::prompt::plan::{Loader, Plan};
use crate::conversation::prompt::wording;
use crate::wire::Api;
use crate::wire::call::Call;
use crate::wire::dialect::Reveal;
use crate::wire::tools::{Tool, ToolClass};

/// A plan's loader, at one point of a conversation.
pub struct ToolLoader<'a> {
    context: &'a Context,
    plan: &'a Plan,
    pub names: &'a Loader,
    knowledge: &'a ToolKnowledge,
}

impl<'a> ToolLoader<'a> {
    /// Returns `None` for a plan that defers nothing.
    pub fn new(context: &'a Context, plan: &'a Plan, knowledge: &'a ToolKnowledge) -> Option<Self> {
        Some(Self { context, plan, names: plan.loader.as_ref()?, knowledge })
    }

    /// Answers a call that asks for tools by name. Tools that `agent` often uses with those are loaded too.
    pub fn load(&self, call: &Call, agent: Digest) -> HiddenResult {
        let context = self.context;
        let asked = names_asked_for(call);
        if asked.is_empty() {
            return error_result(context.api(), &call.id, &wording::malformed(wording::LOAD_SCHEMA));
        }
        let mut found = Vec::new();
        let mut errors = Vec::new();
        for name in asked.iter().take(MAX_LOADED) {
            match self.resolve(name.trim()) {
                Some(tool) if !found.contains(&tool) => found.push(tool),
                None if errors.len() < MAX_ERRORS => {
                    errors.push(wording::no_such_tool(name, &context.catalog.nearest(name)));
                }
                _ => {}
            }
        }
        if !errors.is_empty() {
            // A reference cannot share a result with text, and the model needs another call for the rest anyway.
            return error_result(context.api(), &call.id, &wording::nothing_loaded(&errors.join(" ")));
        }
        if context.settings().deferral.preload {
            let statistics = context.statistics.read();
            found.extend(context.planner(&statistics, agent).companions(&found, |tool| self.is_unseen(tool)));
        }
        self.disclose(&call.id, &found)
    }

    /// Answers a call that asks for tools by keyword.
    pub fn search(&self, call: &Call) -> HiddenResult {
        let api = self.context.api();
        let Some(query) = Json::parse(&call.arguments).ok().get("query").string() else {
            return error_result(api, &call.id, &wording::malformed(wording::SEARCH_SCHEMA));
        };
        let matches = self.context.catalog.search(&query, SEARCH_RESULTS);
        let found: Vec<usize> = matches.into_iter().map(|(tool, _)| tool).take(MAX_LOADED).collect();
        if found.is_empty() {
            return error_result(api, &call.id, wording::NO_MATCH);
        }
        self.disclose(&call.id, &found)
    }

    /// The result that gives the model these tools.
    pub fn disclose(&self, call_id: &str, tools: &[usize]) -> HiddenResult {
        let dialect = self.context.api().dialect();
        let tools = tools.iter().map(|tool| &self.context.catalog.tools[*tool]);
        let loadable: Vec<&Tool> = tools.clone().filter(|tool| self.is_loadable(tool)).collect();
        if loadable.is_empty() {
            let names: Vec<&str> = tools.map(|tool| &*tool.name).collect();
            let plain = dialect.result(call_id, &wording::call_directly(&names.join(", ")), false);
            return HiddenResult { plain, disclosure: None };
        }
        let plain = dialect.result(call_id, wording::LOADED, false);
        HiddenResult { plain, disclosure: Some(self.disclosure(call_id, &loadable)) }
    }

    /// An answer to the same load that leaves some tools out. Returns `None` if `result` gives none of them.
    pub fn without(&self, call_id: &str, result: &HiddenResult, left_out: &[Arc<str>]) -> Option<HiddenResult> {
        let given: Vec<&Arc<str>> = result.loaded_tools().collect();
        if !given.iter().any(|name| left_out.contains(name)) {
            return None;
        }
        let kept = given.into_iter().filter(|name| !left_out.contains(name));
        let kept: Vec<&Tool> = kept.filter_map(|name| self.context.catalog.get(name)).collect();
        let disclosure = (!kept.is_empty()).then(|| self.disclosure(call_id, &kept));
        Some(HiddenResult { plain: result.plain.clone(), disclosure })
    }

    /// Whether the tool is deferred, and the model has not been given its definition.
    pub fn is_unseen(&self, tool: usize) -> bool {
        let tool = &self.context.catalog.tools[tool];
        self.is_loadable(tool) && self.knowledge.shown(&tool.name).is_none()
    }

    fn disclosure(&self, call_id: &str, tools: &[&Tool]) -> Disclosure {
        let api = self.context.api();
        let mut disclosure = Disclosure { result: None, message: None, expansion: 0, updates: Vec::new() };
        let mut is_by_reference = false;
        if let Some(dispatcher) = &self.names.dispatcher {
            let text = wording::definitions(dispatcher, &wording::definitions_as_text(api, tools));
            disclosure.result = Some(api.dialect().result(call_id, &text, false));
        } else if let Some(native) = api.dialect().native_loading() {
            let definitions: Vec<_> = tools.iter().map(|tool| (&*tool.name, &tool.json)).collect();
            match native.reveal(call_id, &definitions) {
                Reveal::Message(message) => disclosure.message = Some(message),
                Reveal::Result(references) => {
                    disclosure.result = Some(references);
                    disclosure.expansion = tools.iter().map(|tool| tool.weight).sum();
                    is_by_reference = true;
                }
            }
        }
        for tool in tools {
            // The definition is copied, so that the entry does not keep the whole array of tools in memory.
            let referenced = is_by_reference.then(|| tool.json.to_vec().into());
            disclosure.updates.push(ToolUpdate::Loaded {
                name: tool.name.clone(),
                identity: tool.identity,
                referenced,
            });
        }
        disclosure
    }

    /// A tool may be loaded twice, because the provider may have cleared the first load from the context.
    fn is_loadable(&self, tool: &Tool) -> bool {
        if tool.class != ToolClass::Function || self.plan.resident(&tool.name).is_some() {
            return false;
        }
        // A native load would bring back an older definition than one that a notice gave, and would not undo a removal.
        let known = self.knowledge.get(&tool.name);
        self.names.dispatcher.is_some()
            || known.is_none_or(|known| !known.is_inline && known.availability != Availability::Removed)
    }

    /// Finds the tool that the model means. The list writes `server__: tool`, and models sometimes copy that as it
    /// stands, or give the last part alone. The last part will do if only one server has such a tool.
    fn resolve(&self, name: &str) -> Option<usize> {
        let catalog = &self.context.catalog;
        let without_colon = || catalog.position(&name.replace(": ", "").replace(':', ""));
        if let Some(tool) = catalog.position(name).or_else(without_colon) {
            return Some(tool);
        }
        let mut matches = (0..catalog.tools.len()).filter(|tool| names::split(&catalog.tools[*tool].name).1 == name);
        match (matches.next(), matches.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }
}

/// Our result for a call that we refuse.
pub fn error_result(api: Api, call_id: &str, text: &str) -> HiddenResult {
    HiddenResult { plain: api.dialect().result(call_id, text, true), disclosure: None }
}

/// Models sometimes give one name as a string, in place of a list.
fn names_asked_for(call: &Call) -> Vec<String> {
    let names = Json::parse(&call.arguments).ok().get("names");
    match names.string() {
        Some(only) => vec![only],
        None => names.elements().filter_map(Json::string).collect(),
    }
}

const SEARCH_RESULTS: usize = 5;
const MAX_LOADED: usize = 128;
const MAX_ERRORS: usize = 5;
