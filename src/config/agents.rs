//! The `[[agents]]` entries, which give some agents settings of their own.

use globset::{GlobMatcher, GlobSet};
use serde::Deserialize;

use super::{Globs, Mode, values};
use crate::conversation::settings::{PinnedTools, Settings};
use crate::planner::placement::PlacementReason;

/// One entry. What it leaves out stays as it is for all agents.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentSection {
    #[serde(rename = "match", deserialize_with = "values::glob")]
    pub name: GlobMatcher,
    #[serde(default = "values::everything", deserialize_with = "values::tenant_globs")]
    pub tenants: GlobSet,
    mode: Option<Mode>,
    defer: Option<bool>,
    #[serde(default)]
    pub resident: Globs,
    #[serde(default)]
    pub deferred: Globs,
    preload: Option<bool>,
    #[serde(default, deserialize_with = "values::optional_share")]
    holdout: Option<f64>,
    #[serde(default)]
    pin_system: bool,
    #[serde(default)]
    usage: ReportedInput,
}

/// Whose input the `usage` of a reply counts, when the reply took several model calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ReportedInput {
    /// The last call's, which agents take for the size of their context.
    #[default]
    Last,
    /// All calls', which is what a gateway needs to count the cost.
    Total,
}

impl AgentSection {
    /// An agent with no name is matched as one whose name is empty. A tenant may have several names.
    pub fn matches(&self, agent: &str, tenant_names: &[&str]) -> bool {
        self.name.is_match(agent) && tenant_names.iter().any(|name| self.tenants.is_match(name))
    }

    /// The settings for this entry's agents, given those for all.
    pub fn over(&self, common: &Settings) -> Settings {
        let mut settings = common.clone();
        settings.observe = self.mode.map_or(common.observe, |mode| mode == Mode::Observe);
        settings.holdout = self.holdout.unwrap_or(common.holdout);
        settings.pin_system = self.pin_system;
        settings.reports_total_input = self.usage == ReportedInput::Total;
        settings.deferral.is_wanted = self.defer;
        settings.deferral.preload = self.preload.unwrap_or(common.deferral.preload);
        let own = PinnedTools {
            resident: self.resident.set.clone(),
            deferred: self.deferred.set.clone(),
            reason: PlacementReason::PinnedForAgent,
        };
        settings.deferral.pinned.insert(0, own);
        settings
    }
}
