//! What the model has been told about its tools, beyond the plan. It follows from what the prompt holds, so a
//! history that was trimmed or forked gets the view that fits it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::base::digest::Digest;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View(BTreeMap<Arc<str>, Known>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Known {
    /// The identity of the latest definition that was given after the plan.
    pub shown: Option<Digest>,
    /// The identity of one that was only quoted to it, in an error.
    pub quoted: Option<Digest>,
    /// The definition that a reference in the history points to, which `tools` must go on holding.
    pub declared: Option<Bytes>,
    /// Whether the definition was given by value, which a reference would undo.
    pub inline: bool,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    #[default]
    Available,
    /// The model was told in words that it is gone.
    Withdrawn,
    /// The API took it away.
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Presence(Arc<str>, Presence),
    Loaded { name: Arc<str>, identity: Digest, declared: Option<Bytes> },
    Defined { name: Arc<str>, identity: Digest },
    Quoted { name: Arc<str>, identity: Digest },
}

impl View {
    pub fn get(&self, name: &str) -> Option<&Known> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Known)> {
        self.0.iter()
    }

    pub fn shown(&self, name: &str) -> Option<Digest> {
        self.get(name)?.shown
    }

    /// Whether `tools` holds the tool, whatever the client now offers.
    pub fn declares(&self, plan: &Plan, name: &str) -> bool {
        plan.resident(name).is_some() || self.get(name).is_some_and(|known| known.declared.is_some())
    }

    /// What still holds of it under a new plan, where the server keeps the definitions that were given.
    #[must_use]
    pub fn definitions(&self) -> Self {
        let given = self.0.iter().filter(|(_, known)| known.shown.is_some());
        Self(given.map(|(name, known)| (name.clone(), Known { shown: known.shown, ..Known::default() })).collect())
    }

    pub fn apply(&mut self, changes: &[Change]) {
        for change in changes {
            let (Change::Presence(name, _)
            | Change::Loaded { name, .. }
            | Change::Defined { name, .. }
            | Change::Quoted { name, .. }) = change;
            let known = self.0.entry(name.clone()).or_default();
            match change {
                Change::Presence(_, presence) => known.presence = *presence,
                Change::Quoted { identity, .. } => known.quoted = Some(*identity),
                Change::Loaded { identity, declared, .. } => {
                    *known = Known {
                        shown: Some(*identity),
                        declared: known.declared.take().or(declared.clone()),
                        ..Known::default()
                    };
                }
                Change::Defined { identity, .. } => {
                    *known = Known {
                        shown: Some(*identity),
                        declared: known.declared.take(),
                        inline: true,
                        ..Known::default()
                    };
                }
            }
        }
    }
}
