//! The `[[agents]]` entries, which give some agents settings of their own.

use globset::{GlobMatcher, GlobSet};
use serde::Deserialize;

use super::values;
use crate::conversation::settings::Settings;

/// One entry. What it leaves out stays as it is for all agents.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentSection {
    #[serde(rename = "match", deserialize_with = "values::glob")]
    pub name: GlobMatcher,
    #[serde(default = "values::everything", deserialize_with = "values::tenant_globs")]
    pub tenants: GlobSet,
    #[serde(default)]
    pub pin_system: bool,
}

impl AgentSection {
    /// An agent with no name is matched as one whose name is empty.
    pub fn matches(&self, agent: &str, tenant: &str) -> bool {
        self.name.is_match(agent) && self.tenants.is_match(tenant)
    }

    /// The settings for this entry's agents, given those for all.
    pub fn over(&self, common: &Settings) -> Settings {
        Settings { pin_system: self.pin_system, ..common.clone() }
    }
}
