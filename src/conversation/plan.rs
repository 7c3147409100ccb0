//! A plan: the resident tools, the loader, and the list of names. It is stored, and never changes.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::wording;
use crate::base::digest::Digest;
use crate::base::json::quote;
use crate::catalog::{Catalog, names};
use crate::model::Features;
use crate::planner::layout::Layout;
use crate::wire::prompt::ListPosition;
use crate::wire::tools::{Tool, ToolClass};

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: Digest,
    /// The set of tools that it was made for.
    pub catalog: Digest,
    /// In name order.
    pub resident: Vec<Tool>,
    /// In name order.
    pub deferred: Vec<Arc<str>>,
    pub loader: Option<Loader>,
    /// Whether changes to the tools go upstream as they come, with no attempt to keep the prefix.
    pub follows: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Loader {
    pub load: String,
    pub search: Option<String>,
    /// The tool through which loaded ones are called, where the API cannot load them itself.
    pub dispatcher: Option<String>,
    pub tools: Vec<Tool>,
    /// The names that do not stand in the loader's description, as escaped text for the system prompt.
    pub preface: Option<(Bytes, ListPosition)>,
}

pub const LOAD: &str = "tools__load";
pub const SEARCH: &str = "tools__search";
pub const CALL: &str = "tools__call";

impl Plan {
    /// Every tool resident, in canonical order.
    pub fn flat(catalog: &Catalog, follows: bool) -> Self {
        let resident = catalog.tools.iter().filter(|tool| tool.class != ToolClass::Deferred).cloned().collect();
        Self { id: Digest::default(), catalog: catalog.id, resident, deferred: Vec::new(), loader: None, follows }
            .sealed(catalog)
    }

    pub fn new(catalog: &Catalog, layout: &Layout, native: bool) -> Self {
        if !layout.resident.contains(&false) {
            return Self::flat(catalog, false);
        }
        let tools = |resident: bool| {
            catalog.tools.iter().zip(&layout.resident).filter(move |(_, is)| **is == resident).map(|(tool, _)| tool)
        };
        Self {
            id: Digest::default(),
            catalog: catalog.id,
            resident: tools(true).filter(|tool| tool.class != ToolClass::Deferred).map(Tool::detached).collect(),
            deferred: tools(false).map(|tool| tool.name.clone()).collect(),
            loader: Some(Loader::new(catalog, layout, native)),
            follows: false,
        }
        .sealed(catalog)
    }

    pub fn resident(&self, name: &str) -> Option<&Tool> {
        self.resident.binary_search_by(|tool| (*tool.name).cmp(name)).ok().map(|at| &self.resident[at])
    }

    pub fn defers(&self, name: &str) -> bool {
        self.deferred.binary_search_by(|deferred| (**deferred).cmp(name)).is_ok()
    }

    pub fn dispatcher(&self) -> Option<&str> {
        self.loader.as_ref()?.dispatcher.as_deref()
    }

    pub fn loads_natively(&self) -> bool {
        self.loader.as_ref().is_some_and(|loader| loader.dispatcher.is_none())
    }

    pub fn needs(&self) -> Features {
        if self.loads_natively() { Features::DEFERRAL } else { Features::NONE }
    }

    pub fn side(&self) -> Option<ListPosition> {
        Some(self.loader.as_ref()?.preface.as_ref()?.1)
    }

    pub fn size(&self) -> usize {
        let ours = self.loader.iter().flat_map(|loader| &loader.tools);
        self.resident.iter().chain(ours).map(|tool| tool.json.len() + 120).sum::<usize>() + self.deferred.len() * 80
    }

    fn sealed(self, catalog: &Catalog) -> Self {
        let ours = self.loader.iter().flat_map(|loader| &loader.tools);
        let tools = self.resident.iter().chain(ours).fold(catalog.key, |id, tool| id.then(tool.spelling));
        let preface = self.loader.as_ref().and_then(|loader| loader.preface.as_ref());
        let flags = [catalog.api as u8, self.follows.into(), preface.map_or(0, |(_, side)| *side as u8)];
        Self { id: Digest::of_all([&tools.0[..], &flags, preface.map_or(&[], |(text, _)| text)]), ..self }
    }
}

impl Loader {
    pub fn is_ours(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| *tool.name == *name)
    }

    fn new(catalog: &Catalog, layout: &Layout, native: bool) -> Self {
        let load = free_name(catalog, LOAD);
        let search = layout.searches.then(|| free_name(catalog, SEARCH));
        let dispatcher = (!native).then(|| free_name(catalog, CALL));
        let deferring = || {
            catalog
                .groups
                .iter()
                .zip(&layout.common)
                .filter(|(group, _)| group.members.iter().any(|at| !layout.resident[*at]))
        };
        // A common server's line names its resident tools too, so that a new plan leaves that prefix as it is.
        let list = |common: bool| {
            let members = deferring().filter(|(_, is)| **is == common).flat_map(|(group, _)| &group.members);
            names::describe(
                catalog.api,
                members.filter(|at| common || !layout.resident[**at]).map(|at| &catalog.tools[*at]),
            )
        };
        let (shared, preface) = match &search {
            None => {
                (list(true), Some(list(false)).filter(|own| !own.is_empty()).map(|own| wording::preface(&load, &own)))
            }
            Some(search) => {
                let servers = deferring()
                    .map(|(group, _)| group.prefix.trim_end_matches('_'))
                    .filter(|server| !server.is_empty());
                let count = layout.resident.iter().filter(|resident| !**resident).count();
                (
                    String::new(),
                    Some(wording::servers(search, count, &servers.take(MOST_SERVERS).collect::<Vec<_>>().join(" "))),
                )
            }
        };
        let definitions = [
            dispatcher.as_ref().map(|name| (name, wording::call(&load), wording::CALL_SCHEMA)),
            Some((&load, wording::load(&shared), wording::LOAD_SCHEMA)),
            search.as_ref().map(|name| (name, wording::SEARCH.to_owned(), wording::SEARCH_SCHEMA)),
        ];
        let define = |(name, description, schema): (&String, String, &str)| {
            Tool::new(catalog.api, catalog.api.dialect().define(name, &description, schema))
        };
        let tools = definitions.into_iter().flatten().map(define).collect();
        let escaped = |text: String| {
            Bytes::from(quote(&text)).slice(1..).split_last().map(|(_, inner)| Bytes::copy_from_slice(inner))
        };
        Self { preface: preface.and_then(escaped).zip(Some(layout.side)), tools, load, search, dispatcher }
    }
}

/// A name that none of the client's tools has.
pub fn free_name(catalog: &Catalog, usual: &str) -> String {
    let mut names = std::iter::once(usual.to_owned()).chain((2..).map(|number| format!("{usual}_{number}")));
    names.find(|name| catalog.get(name).is_none()).unwrap_or_default()
}

const MOST_SERVERS: usize = 1500;
