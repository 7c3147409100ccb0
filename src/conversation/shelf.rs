//! Plans and arrays of tools, built once for all the conversations that have the same.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::plan::{Plan, free_name};
use super::view::View;
use super::wording;
use crate::base::digest::Digest;
use crate::base::lru::{Lru, lru};
use crate::catalog::{self, Catalog};
use crate::ledger::row::{Offer, OfferedTool};
use crate::planner::layout::Layout;
use crate::wire::tools::{ToolClass, ToolList};

pub struct Shelf {
    plans: Lru<Digest, Arc<Plan>>,
    lists: Lru<Digest, Arc<ToolList>>,
    offers: Lru<Digest, Arc<Offer>>,
}

impl Default for Shelf {
    fn default() -> Self {
        Self {
            plans: lru(16 << 20, |plan: &Arc<Plan>| plan.size()),
            lists: lru(32 << 20, |list: &Arc<ToolList>| list.json.len() + list.ends.len() * 40),
            offers: lru(16 << 20, |offer: &Arc<Offer>| offer.tools.iter().map(|tool| tool.definition.len() + 80).sum()),
        }
    }
}

impl Shelf {
    pub fn flat(&self, catalog: &Catalog) -> Arc<Plan> {
        self.plans.get_with(catalog.key, || Arc::new(Plan::flat(catalog, true)))
    }

    pub fn plan(&self, catalog: &Catalog, layout: &Layout, native: bool) -> Arc<Plan> {
        let choices = layout
            .resident
            .iter()
            .chain(&layout.common)
            .chain([&layout.searches, &native])
            .map(|choice| u8::from(*choice));
        let key = catalog.key.named(choices.chain([layout.side as u8]).collect::<Vec<_>>());
        self.plans.get_with(key, || Arc::new(Plan::new(catalog, layout, native)))
    }

    /// Our tools, the resident ones, and then the deferred ones that the API wants declared.
    pub fn list(&self, plan: &Plan, catalog: &Catalog, view: &View) -> Arc<ToolList> {
        // Only a referenced definition that the catalog no longer has sets a conversation apart.
        let pinned = view.iter().filter_map(|(name, known)| Some((name, known.declared.as_ref()?)));
        let pinned: Vec<_> =
            pinned.filter(|(name, json)| catalog.get(name).is_none_or(|tool| tool.json != **json)).collect();
        let inline: Vec<_> =
            view.iter().filter(|(_, known)| known.inline && known.declared.is_none()).map(|(name, _)| name).collect();
        let key = pinned.iter().fold(catalog.key.then(plan.id), |key, (_, json)| key.named(json));
        self.lists.get_with(inline.iter().fold(key, |key, name| key.named(&***name)), || {
            let dialect = catalog.api.dialect();
            let unplanned = catalog.tools.iter().filter(|tool| plan.resident(&tool.name).is_none());
            let mut deferred = Vec::new();
            if plan.loads_natively() {
                let ours =
                    unplanned.clone().filter(|tool| tool.class == ToolClass::Function && !inline.contains(&&tool.name));
                let ours: BTreeMap<_, &Bytes> =
                    ours.map(|tool| (&tool.name, &tool.json)).chain(pinned.iter().copied()).collect();
                deferred.extend(ours.into_values().filter_map(|json| dialect.native_loading()?.defer(json)));
                // With no deferred tool at all, the provider would drop its preamble, and the prefix with it.
                let placeholder =
                    || dialect.define(&free_name(catalog, "tools__none"), wording::PLACEHOLDER, r#"{"type":"object"}"#);
                deferred.extend(
                    deferred.is_empty().then(placeholder).and_then(|json| dialect.native_loading()?.defer(&json)),
                );
            }
            let ours = plan.loader.as_ref().map_or(&[][..], |loader| &loader.tools);
            let theirs = unplanned
                .filter(|tool| tool.class == ToolClass::Deferred && pinned.iter().all(|(name, _)| **name != tool.name));
            Arc::new(ToolList::new(ours.iter().chain(&plan.resident).chain(theirs), ours.len(), &deferred))
        })
    }

    /// The tools as reports show them. With no plan, all are resident that the client did not defer.
    pub fn offer(&self, plan: Option<&Plan>, catalog: &Catalog) -> Arc<Offer> {
        let id = catalog.key.then(plan.map(|plan| plan.id).unwrap_or_default());
        self.offers.get_with(id, || {
            let tools = catalog.tools.iter().map(|tool| OfferedTool {
                name: tool.name.clone(),
                identity: tool.identity,
                definition: tool.json.clone(),
                tokens: catalog::tokens(tool.weight as usize),
                resident: plan.map_or(tool.class != ToolClass::Deferred, |plan| plan.resident(&tool.name).is_some()),
            });
            Arc::new(Offer { id, tools: tools.collect() })
        })
    }
}
