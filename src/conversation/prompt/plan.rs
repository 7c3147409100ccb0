//! A plan says which of a conversation's tools are resident, and how the model gets the others.
//!
//! A *resident* tool's definition stands in the prompt. A *deferred* tool is only named there, and the model gets its
//! definition by calling our *loader*. A plan is stored and never changes, since it is the start of the cached prefix.

use std::sync::Arc;

use bytes::Bytes;

use super::wording;
use crate::base::digest::Digest;
use crate::base::json::{Json, quote};
use crate::base::splice::Patch;
use crate::catalog::{Catalog, names};
use crate::conversation::journal::knowledge::ToolKnowledge;
use crate::model::Features;
use crate::planner::layout::Layout;
use crate::wire::prompt::ListPosition;
use crate::wire::tools::{Tool, ToolClass};
use crate::wire::{Api, call};

/// The usual names of our tools. If a client has a tool of the same name, ours gets a number.
pub const LOAD: &str = "tools__load";
pub const SEARCH: &str = "tools__search";
pub const CALL: &str = "tools__call";

/// The layout of one set of tools.
#[derive(Debug)]
pub struct Plan {
    pub id: Digest,
    /// The id of the set of tools that it was made for.
    pub catalog: Digest,
    /// In the order of their names.
    pub resident: Vec<Tool>,
    /// In order.
    pub deferred: Vec<Arc<str>>,
    /// `None` if all tools are resident.
    pub loader: Option<Loader>,
    /// Whether changes to the client's tools go upstream as they come, with no attempt to keep the prefix.
    pub follows_client: bool,
}

/// Our own tools, through which the model gets the deferred ones.
#[derive(Debug)]
pub struct Loader {
    /// The name of the tool that loads others by name.
    pub load: String,
    /// The name of the tool that finds others by keyword, if there are too many to list.
    pub search: Option<String>,
    /// The name of the tool through which loaded ones are called, if the API cannot load them itself.
    pub dispatcher: Option<String>,
    /// The definitions of those tools.
    pub tools: Vec<Tool>,
    pub preface: Option<Preface>,
}

/// Text for the system prompt, with the deferred tools' names that the loader's description does not hold.
#[derive(Debug)]
pub struct Preface {
    /// The inside of a JSON string.
    pub escaped: Bytes,
    pub position: ListPosition,
}

/// How the model gets a deferred tool's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadMethod {
    /// It reads the definition as text, and calls the tool through our dispatcher.
    Dispatcher,
    /// The API loads the tool, and the model then calls it like any other.
    Native,
}

impl Plan {
    /// A plan that only puts the tools in canonical order, and follows each change to them.
    pub fn flat(catalog: &Catalog) -> Self {
        Self { follows_client: true, ..Self::all_resident(catalog) }.with_id(catalog)
    }

    pub fn new(catalog: &Catalog, layout: &Layout, method: LoadMethod) -> Self {
        if !layout.resident.contains(&false) {
            return Self::all_resident(catalog).with_id(catalog);
        }
        let mut resident = Vec::new();
        let mut deferred = Vec::new();
        for (tool, is_resident) in catalog.tools.iter().zip(&layout.resident) {
            if !is_resident {
                deferred.push(tool.name.clone());
            } else if tool.class != ToolClass::Deferred {
                resident.push(tool.detached());
            }
        }
        let loader = Some(Loader::new(catalog, layout, method));
        Self { id: Digest::default(), catalog: catalog.id, resident, deferred, loader, follows_client: false }
            .with_id(catalog)
    }

    pub fn resident(&self, name: &str) -> Option<&Tool> {
        let index = self.resident.binary_search_by(|tool| (*tool.name).cmp(name)).ok()?;
        Some(&self.resident[index])
    }

    pub fn defers(&self, name: &str) -> bool {
        self.deferred.binary_search_by(|deferred| (**deferred).cmp(name)).is_ok()
    }

    /// Whether the tool is resident or deferred.
    pub fn has(&self, name: &str) -> bool {
        self.resident(name).is_some() || self.defers(name)
    }

    /// Whether `tools` will hold this tool, whatever the client now offers.
    pub fn declares(&self, name: &str, knowledge: &ToolKnowledge) -> bool {
        self.resident(name).is_some() || knowledge.get(name).is_some_and(|known| known.referenced.is_some())
    }

    pub fn our_tools(&self) -> &[Tool] {
        self.loader.as_ref().map_or(&[], |loader| &loader.tools)
    }

    pub fn is_our_tool(&self, name: &str) -> bool {
        self.our_tools().iter().any(|tool| *tool.name == *name)
    }

    pub fn dispatcher(&self) -> Option<&str> {
        self.loader.as_ref()?.dispatcher.as_deref()
    }

    pub fn loads_natively(&self) -> bool {
        self.loader.as_ref().is_some_and(|loader| loader.dispatcher.is_none())
    }

    pub fn preface(&self) -> Option<&Preface> {
        self.loader.as_ref()?.preface.as_ref()
    }

    /// Whether this text stands in the plan's list of deferred tools.
    pub fn lists(&self, text: &str) -> bool {
        let escaped = escape(text);
        let descriptions = self.our_tools().iter().map(|tool| &tool.json[..]);
        let mut lists = descriptions.chain(self.preface().map(|preface| &preface.escaped[..]));
        lists.any(|list| memchr::memmem::find(list, &escaped).is_some())
    }

    /// What a model must support to be used under this plan.
    pub fn needs(&self) -> Features {
        if self.loads_natively() { Features::DEFERRAL } else { Features::NONE }
    }

    /// Whether the upstream must take a call to this tool for one to a tool that was loaded.
    pub fn is_called_as_loaded(&self, tool: &str) -> bool {
        !self.follows_client && self.resident(tool).is_none() && !self.is_our_tool(tool)
    }

    /// The patches that turn a call, as the client has it, into the call that the upstream expects in the history.
    ///
    /// A call that came before its tool was loaded is patched too, because the upstream asks for that from the load on.
    pub fn upstream_call(&self, api: Api, call: Json, tool: &str) -> Vec<Patch> {
        if !self.is_called_as_loaded(tool) {
            return Vec::new();
        }
        if let Some(dispatcher) = self.dispatcher() {
            return call::wrap(api, call, dispatcher);
        }
        api.dialect().native_loading().map(|native| native.call_to_loaded(call, tool)).unwrap_or_default()
    }

    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        let definitions: usize = self.resident.iter().chain(self.our_tools()).map(|tool| tool.json.len() + 120).sum();
        definitions + self.deferred.len() * 80
    }

    fn all_resident(catalog: &Catalog) -> Self {
        Self {
            id: Digest::default(),
            catalog: catalog.id,
            resident: catalog.tools.iter().filter(|tool| tool.class != ToolClass::Deferred).cloned().collect(),
            deferred: Vec::new(),
            loader: None,
            follows_client: false,
        }
    }

    /// Sets the id to a hash of all that the plan puts in a prompt.
    fn with_id(self, catalog: &Catalog) -> Self {
        let tools = self.resident.iter().chain(self.our_tools()).fold(catalog.key, |id, tool| id.then(tool.spelling));
        let position = self.preface().map_or(0, |preface| preface.position as u8);
        let flags = [catalog.api as u8, self.follows_client.into(), position];
        let preface = self.preface().map_or(&[][..], |preface| &preface.escaped);
        Self { id: Digest::of_all([&tools.0[..], &flags, preface]), ..self }
    }
}

impl Loader {
    fn new(catalog: &Catalog, layout: &Layout, method: LoadMethod) -> Self {
        let load = free_name(catalog, LOAD);
        let search = layout.searches.then(|| free_name(catalog, SEARCH));
        let dispatcher = (method == LoadMethod::Dispatcher).then(|| free_name(catalog, CALL));

        let (in_description, in_preface) = match &search {
            Some(search) => (String::new(), Some(search_preface(catalog, layout, search, &load))),
            None => {
                let lists = NameLists::new(catalog, layout);
                (lists.common, (!lists.own.is_empty()).then(|| wording::preface(&load, &lists.own)))
            }
        };

        let define = |name: &str, description: &str, schema: &str| {
            Tool::new(catalog.api, catalog.api.dialect().define(name, description, schema))
        };
        let mut tools = Vec::new();
        if let Some(name) = &dispatcher {
            tools.push(define(name, &wording::call(&load), wording::CALL_SCHEMA));
        }
        tools.push(define(&load, &wording::load(&in_description), wording::LOAD_SCHEMA));
        if let Some(name) = &search {
            tools.push(define(name, wording::SEARCH, wording::SEARCH_SCHEMA));
        }
        let preface = in_preface.map(|text| Preface { escaped: escape(&text), position: layout.list_position });
        Self { load, search, dispatcher, tools, preface }
    }
}

/// The names of the deferred tools, as the model reads them.
struct NameLists {
    /// Those of the servers that nearly all of the tenant's agents have. They stand in the loader's description, at the
    /// very start of the prompt, where those agents share one cache entry.
    common: String,
    /// Those of the other servers.
    own: String,
}

impl NameLists {
    fn new(catalog: &Catalog, layout: &Layout) -> Self {
        let mut common = Vec::new();
        let mut own = Vec::new();
        for (group, is_common) in catalog.groups.iter().zip(&layout.common) {
            let members = group.members.iter().copied();
            let mut deferred = members.clone().filter(|tool| !layout.resident[*tool]);
            if !is_common {
                own.extend(deferred);
            } else if deferred.next().is_some() {
                // Its resident tools are named too, so that a new plan leaves this part of the prefix as it is.
                common.extend(members);
            }
        }
        Self { common: names::describe_in(catalog, common), own: names::describe_in(catalog, own) }
    }
}

/// The preface for a plan with too many deferred tools to list. It names their servers, and only those tools that have
/// standing orders, as the model would never think of searching for them.
fn search_preface(catalog: &Catalog, layout: &Layout, search: &str, load: &str) -> String {
    let groups = catalog.groups.iter().filter(|group| group.members.iter().any(|tool| !layout.resident[*tool]));
    let servers = groups.map(|group| group.prefix.trim_end_matches('_')).filter(|server| !server.is_empty());
    let servers: Vec<&str> = servers.take(MAX_SERVERS_NAMED).collect();
    let count = layout.resident.iter().filter(|is_resident| !**is_resident).count();
    let text = wording::servers(search, count, &servers.join(" "));
    let has_orders = |tool: &usize| !layout.resident[*tool] && !catalog.standing_orders(*tool).is_empty();
    let list = names::describe_in(catalog, catalog.deferrable().filter(has_orders));
    if list.is_empty() { text } else { format!("{text}\n{}", wording::among_them(load, &list)) }
}

/// The inside of the JSON string for `text`.
fn escape(text: &str) -> Bytes {
    let quoted = Bytes::from(quote(text));
    quoted.slice(1..quoted.len() - 1)
}

/// A name for one of our tools that none of the client's tools has.
pub fn free_name(catalog: &Catalog, usual: &str) -> String {
    let mut name = usual.to_owned();
    let mut number = 2;
    while catalog.get(&name).is_some() {
        name = format!("{usual}_{number}");
        number += 1;
    }
    name
}

const MAX_SERVERS_NAMED: usize = 1500;
