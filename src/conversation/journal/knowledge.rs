//! What the model has been told about its tools since the plan was made.
//!
//! It is worked out from the loads and notices that a prompt holds. So a history that was trimmed or forked gets the
//! knowledge that fits it, and needs no case of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::base::digest::Digest;

/// What the model knows of each tool that it has been told about, by name.
#[derive(Clone, Debug, Default)]
pub struct ToolKnowledge(pub BTreeMap<Arc<str>, KnownTool>);

/// What the model knows of one tool.
#[derive(Clone, Debug, Default)]
pub struct KnownTool {
    /// The identity of the latest definition that it was given.
    pub shown: Option<Digest>,
    /// The identity of a definition that was only quoted to it, in an error.
    pub quoted: Option<Digest>,
    /// The definition that a reference in the history points to. `tools` must go on holding exactly that.
    pub referenced: Option<Bytes>,
    /// Whether the latest definition stands in a message. A later reference would bring back an older one.
    pub is_inline: bool,
    pub availability: Availability,
    /// Whether a compaction has taken all that the model was told of it, so that only `referenced` still counts.
    pub is_forgotten: bool,
}

/// Whether the model takes a tool to be there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Availability {
    #[default]
    Available,
    /// We told the model in words that the tool is gone.
    Withdrawn,
    /// We took the tool away in the API's own way.
    Removed,
}

/// What a notice or a load tells the model about one tool.
#[derive(Clone, Debug)]
pub enum ToolUpdate {
    Availability {
        name: Arc<str>,
        availability: Availability,
    },
    /// The loader gave the definition. `referenced` is set if it did so by a reference into `tools`.
    Loaded {
        name: Arc<str>,
        identity: Digest,
        referenced: Option<Bytes>,
    },
    /// A notice gave the definition.
    Defined {
        name: Arc<str>,
        identity: Digest,
    },
    /// An error or a notice quoted the definition as text, which does not load the tool.
    Quoted {
        name: Arc<str>,
        identity: Digest,
    },
}

impl ToolKnowledge {
    pub fn get(&self, name: &str) -> Option<&KnownTool> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &KnownTool)> {
        self.0.iter()
    }

    /// The identity of the latest definition of this tool that the model was given.
    pub fn shown(&self, name: &str) -> Option<Digest> {
        self.get(name)?.shown
    }

    pub fn availability(&self, name: &str) -> Option<Availability> {
        self.get(name).filter(|known| !known.is_forgotten).map(|known| known.availability)
    }

    /// What still holds under a new plan, where the provider keeps the history and so the definitions in it.
    #[must_use]
    pub fn only_definitions(&self) -> Self {
        let mut kept = Self::default();
        for (name, known) in self.iter().filter(|(_, known)| known.shown.is_some()) {
            kept.0.insert(name.clone(), KnownTool { shown: known.shown, ..KnownTool::default() });
        }
        kept
    }

    /// What the API's own tool changes have told the model. A compaction block records those, and nothing else.
    #[must_use]
    pub fn only_native_changes(&self) -> Self {
        let changed = self.iter().filter(|(_, known)| known.is_inline || known.availability == Availability::Removed);
        Self(changed.map(|(name, known)| (name.clone(), known.clone())).collect())
    }

    /// The model's context has been replaced by a summary. It has lost every definition and notice, but for `recorded`.
    /// The references may still stand in the request, so `tools` must go on holding what they point to.
    pub fn compact(&mut self, recorded: &Self) {
        self.0.retain(|_, known| {
            *known = KnownTool { referenced: known.referenced.take(), is_forgotten: true, ..KnownTool::default() };
            known.referenced.is_some()
        });
        self.0.extend(recorded.0.clone());
    }

    pub fn apply(&mut self, updates: &[ToolUpdate]) {
        for update in updates {
            let known = self.0.entry(update.name().clone()).or_default();
            known.is_forgotten = false;
            match update {
                ToolUpdate::Availability { availability, .. } => known.availability = *availability,
                ToolUpdate::Quoted { identity, .. } => known.quoted = Some(*identity),
                ToolUpdate::Loaded { identity, referenced, .. } => {
                    let referenced = known.referenced.take().or_else(|| referenced.clone());
                    *known = KnownTool { shown: Some(*identity), referenced, ..KnownTool::default() };
                }
                ToolUpdate::Defined { identity, .. } => {
                    let referenced = known.referenced.take();
                    *known = KnownTool { shown: Some(*identity), referenced, is_inline: true, ..KnownTool::default() };
                }
            }
        }
    }
}

impl ToolUpdate {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Availability { name, .. }
            | Self::Loaded { name, .. }
            | Self::Defined { name, .. }
            | Self::Quoted { name, .. } => name,
        }
    }
}
