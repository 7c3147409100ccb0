//! A stored plan.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{each, stored_enum};
use crate::base::digest::Digest;
use crate::conversation::prompt::plan::{Loader, Plan, Preface};
use crate::wire::prompt::ListPosition;
use crate::wire::tools::{Tool, ToolClass};

/// The stored form of [`Plan`].
#[derive(Serialize, Deserialize)]
pub struct PlanRecord {
    id: Digest,
    catalog: Digest,
    resident: Vec<ToolRecord>,
    deferred: Vec<Arc<str>>,
    loader: Option<LoaderRecord>,
    follows_client: bool,
}

#[derive(Serialize, Deserialize)]
struct LoaderRecord {
    load: String,
    search: Option<String>,
    dispatcher: Option<String>,
    tools: Vec<ToolRecord>,
    preface: Option<(Bytes, ListPositionRecord)>,
}

#[derive(Serialize, Deserialize)]
struct ToolRecord {
    name: Arc<str>,
    identity: Digest,
    spelling: Digest,
    json: Bytes,
    weight: u32,
    class: ToolClassRecord,
    strict: bool,
}

stored_enum!(ListPositionRecord for ListPosition { First, Last });
stored_enum!(ToolClassRecord for ToolClass { Function, Fixed, Search, Deferred });

impl PlanRecord {
    /// The definition of each tool, with its hash.
    pub fn definitions(&mut self) -> impl Iterator<Item = (Digest, &mut Bytes)> {
        let ours = self.loader.iter_mut().flat_map(|loader| &mut loader.tools);
        self.resident.iter_mut().chain(ours).map(|tool| (tool.spelling, &mut tool.json))
    }
}

impl From<&Plan> for PlanRecord {
    fn from(plan: &Plan) -> Self {
        Self {
            id: plan.id,
            catalog: plan.catalog,
            resident: each(&plan.resident),
            deferred: plan.deferred.clone(),
            loader: plan.loader.as_ref().map(Into::into),
            follows_client: plan.follows_client,
        }
    }
}

impl From<PlanRecord> for Plan {
    fn from(record: PlanRecord) -> Self {
        Self {
            id: record.id,
            catalog: record.catalog,
            resident: each(record.resident),
            deferred: record.deferred,
            loader: record.loader.map(Into::into),
            follows_client: record.follows_client,
        }
    }
}

impl From<&Loader> for LoaderRecord {
    fn from(loader: &Loader) -> Self {
        Self {
            load: loader.load.clone(),
            search: loader.search.clone(),
            dispatcher: loader.dispatcher.clone(),
            tools: each(&loader.tools),
            preface: loader.preface.as_ref().map(|preface| (preface.escaped.clone(), preface.position.into())),
        }
    }
}

impl From<LoaderRecord> for Loader {
    fn from(record: LoaderRecord) -> Self {
        Self {
            load: record.load,
            search: record.search,
            dispatcher: record.dispatcher,
            tools: each(record.tools),
            preface: record.preface.map(|(escaped, position)| Preface { escaped, position: position.into() }),
        }
    }
}

impl From<&Tool> for ToolRecord {
    fn from(tool: &Tool) -> Self {
        let Tool { name, identity, spelling, json, weight, class, strict } = tool.clone();
        Self { name, identity, spelling, json, weight, class: class.into(), strict }
    }
}

impl From<ToolRecord> for Tool {
    fn from(record: ToolRecord) -> Self {
        let ToolRecord { name, identity, spelling, json, weight, class, strict } = record;
        Self { name, identity, spelling, json, weight, class: class.into(), strict }
    }
}
