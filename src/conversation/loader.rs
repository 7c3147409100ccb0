//! Answers the model's calls to the loader and the search.

use super::context::Context;
use super::entry::{Answer, Showing};
use super::plan::{Loader, Plan};
use super::view::{Change, Presence, View};
use super::wording;
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::catalog::names;
use crate::wire::Api;
use crate::wire::call::Call;
use crate::wire::dialect::Reveal;
use crate::wire::tools::{Tool, ToolClass};

pub struct Loading<'a> {
    pub context: &'a Context,
    pub plan: &'a Plan,
    pub loader: &'a Loader,
    pub view: &'a View,
    pub agent: Digest,
}

impl Loading<'_> {
    pub fn load(&self, call: &Call) -> Answer {
        let catalog = &self.context.catalog;
        let asked = Json::parse(&call.arguments).ok().get("names");
        let asked: Vec<String> = asked.into_iter().chain(asked.elements()).filter_map(Json::string).collect();
        if asked.is_empty() {
            return error(catalog.api, &call.id, &wording::malformed(wording::LOAD_SCHEMA));
        }
        let (mut found, mut unknown) = (Vec::new(), Vec::new());
        for name in asked.iter().take(MOST_LOADED) {
            match self.resolve(name.trim()) {
                Some(at) => found.extend(Some(at).filter(|at| !found.contains(at))),
                None if unknown.len() < MOST_UNKNOWN => {
                    unknown.push(wording::no_such_tool(name, &catalog.nearest(name)))
                }
                None => {}
            }
        }
        if !unknown.is_empty() {
            // A reference cannot share a result with text, and the model needs another call for the rest anyway.
            return error(catalog.api, &call.id, &wording::nothing_loaded(&unknown.join(" ")));
        }
        if self.context.caller.config.tools.preload {
            let statistics = self.context.statistics.read();
            found.extend(self.context.planner(&statistics, self.agent).companions(&found, |at| self.is_unseen(at)));
        }
        self.show(&call.id, &found)
    }

    pub fn search(&self, call: &Call) -> Answer {
        let catalog = &self.context.catalog;
        let Some(query) = Json::parse(&call.arguments).ok().get("query").string() else {
            return error(catalog.api, &call.id, &wording::malformed(wording::SEARCH_SCHEMA));
        };
        match catalog.search(&query, FOUND).into_iter().map(|(at, _)| at).take(MOST_LOADED).collect::<Vec<_>>() {
            found if found.is_empty() => error(catalog.api, &call.id, wording::NO_MATCH),
            found => self.show(&call.id, &found),
        }
    }

    /// The answer that gives the model these tools.
    pub fn show(&self, call_id: &str, tools: &[usize]) -> Answer {
        let (api, catalog) = (self.context.request.api, &self.context.catalog);
        let dialect = api.dialect();
        let loadable: Vec<&Tool> =
            tools.iter().filter(|at| self.is_loadable(**at)).map(|at| &catalog.tools[*at]).collect();
        if loadable.is_empty() {
            let names: Vec<&str> = tools.iter().map(|at| &*catalog.tools[*at].name).collect();
            return Answer {
                plain: dialect.result(call_id, &wording::call_directly(&names.join(", ")), false),
                showing: None,
            };
        }
        let named: Vec<_> = loadable.iter().map(|tool| (&*tool.name, &tool.json)).collect();
        let reveal = match &self.loader.dispatcher {
            Some(dispatcher) => Some(Reveal::Result(dialect.result(
                call_id,
                &wording::definitions(dispatcher, &definitions(api, &loadable)),
                false,
            ))),
            None => dialect.native_loading().map(|native| native.reveal(call_id, &named)),
        };
        let by_reference = self.loader.dispatcher.is_none() && matches!(reveal, Some(Reveal::Result(_)));
        let (result, message) = match reveal {
            Some(Reveal::Result(result)) => (Some(result), None),
            Some(Reveal::Message(message)) => (None, Some(message)),
            None => (None, None),
        };
        let loaded = |tool: &&Tool| Change::Loaded {
            name: tool.name.clone(),
            identity: tool.identity,
            declared: by_reference.then(|| tool.json.to_vec().into()),
        };
        let expansion = loadable.iter().filter(|_| by_reference).map(|tool| tool.weight).sum();
        let showing = Showing { result, message, expansion, changes: loadable.iter().map(loaded).collect() };
        Answer { plain: dialect.result(call_id, wording::loaded(), false), showing: Some(showing) }
    }

    pub fn is_unseen(&self, at: usize) -> bool {
        self.is_loadable(at) && self.view.shown(&self.context.catalog.tools[at].name).is_none()
    }

    /// A tool may be loaded twice, as the server may have cleared the first load. But a reference would bring back
    /// an older definition than one that was given by value, and would not undo a removal.
    fn is_loadable(&self, at: usize) -> bool {
        let tool = &self.context.catalog.tools[at];
        let overruled =
            self.view.get(&tool.name).is_some_and(|known| known.inline || known.presence == Presence::Removed);
        tool.class == ToolClass::Function
            && self.plan.resident(&tool.name).is_none()
            && (self.loader.dispatcher.is_some() || !overruled)
    }

    /// Models copy a name from the list without its server, which will do where only one tool has it.
    fn resolve(&self, name: &str) -> Option<usize> {
        let catalog = &self.context.catalog;
        catalog.position(name).or_else(|| {
            let joined = name.replace(": ", "").replace(':', "");
            let mut matches = (0..catalog.tools.len()).filter(|at| names::split(&catalog.tools[*at].name).1 == name);
            catalog.position(&joined).or_else(|| matches.next().filter(|_| matches.next().is_none()))
        })
    }
}

pub fn error(api: Api, call_id: &str, text: &str) -> Answer {
    Answer { plain: api.dialect().result(call_id, text, true), showing: None }
}

/// Definitions as text, one after another.
pub fn definitions(api: Api, tools: &[&Tool]) -> String {
    let text = |tool: &&Tool| {
        let schema = String::from_utf8_lossy(tool.schema(api).map_or(b"{}", Json::bytes));
        format!("{}: {}\n{schema}", tool.name, tool.description(api).trim())
    };
    tools.iter().map(text).collect::<Vec<_>>().join("\n\n")
}

const FOUND: usize = 5;
const MOST_LOADED: usize = 128;
const MOST_UNKNOWN: usize = 5;
