//! The few settings that a conversation needs. `config/warmfront.toml` says what each one means.

use std::sync::Arc;

use globset::GlobSet;

use crate::model::Model;
use crate::planner::placement::{Pin, PlacementReason};

/// The operator's choices that bear on a conversation.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether new conversations are only measured.
    pub observe: bool,
    /// The share of new conversations that are sent as they came, for comparison.
    pub holdout: f64,
    pub deferral: DeferralSettings,
    pub add_breakpoints: bool,
    pub choose_lifetimes: bool,
    /// Whether a conversation keeps its first system prompt, and gets the lines that change at its end.
    pub pin_system: bool,
    /// Whether a reply's usage counts the input of all its model calls, and not only of the last.
    pub reports_total_input: bool,
    /// How often a call with invalid arguments is sent back to the model. `None` passes such calls to the client.
    pub repairs: Option<usize>,
    pub max_hidden_calls: usize,
    /// The largest event of a stream that we read, in bytes.
    pub max_event: usize,
    /// The most bytes of a streamed call that we hold back.
    pub max_held: usize,
    /// Whether the store is shared, so that a conversation's next request may go to another process.
    pub has_replicas: bool,
}

/// The operator's say in which tools are deferred.
#[derive(Clone, Debug)]
pub struct DeferralSettings {
    /// Whether the agent's own settings turn deferral on or off.
    pub is_wanted: Option<bool>,
    /// The agent's own come first, and then those for all agents.
    pub pinned: Vec<PinnedTools>,
    /// For each known harness, the tools that its prompt takes for granted.
    pub always_on: Vec<Vec<String>>,
    /// What it is worth, in dollars, to spare the user the wait for one more model call.
    pub wait_price: f64,
    pub preload: bool,
}

/// The tools whose place is not the planner's to choose.
#[derive(Clone, Debug)]
pub struct PinnedTools {
    /// It wins over `deferred`.
    pub resident: GlobSet,
    pub deferred: GlobSet,
    /// Which of the settings these come from.
    pub reason: PlacementReason,
}

impl DeferralSettings {
    /// Where the operator has pinned this tool, if anywhere.
    pub fn pin(&self, tool: &str) -> Option<Pin> {
        let pinned =
            self.pinned.iter().find(|pinned| pinned.resident.is_match(tool) || pinned.deferred.is_match(tool))?;
        Some(Pin { resident: pinned.resident.is_match(tool), reason: pinned.reason })
    }
}

/// Which tools a tenant's conversations may use, and how often.
#[derive(Clone, Debug)]
pub struct ToolPolicy {
    pub allow: GlobSet,
    pub deny: GlobSet,
    pub max_calls: Option<u32>,
}

impl ToolPolicy {
    pub fn allows(&self, tool: &str) -> bool {
        self.allow.is_match(tool) && !self.deny.is_match(tool)
    }
}

/// What a conversation needs to know of the upstream that serves it.
pub trait UpstreamFacts: Send + Sync {
    fn name(&self) -> &str;

    /// The model of this name. One that is not known has no price and no features.
    fn model(&self, name: &str) -> Arc<Model>;

    /// Whether the operator lets us defer tools here, given what the agent's own settings say.
    fn allows_deferral(&self, is_wanted: Option<bool>) -> bool;

    /// Whether this is the maker's own API, and not a server that imitates it.
    fn is_vendor(&self) -> bool;

    /// Whether the operator has declared that hidden turns are safe beside a feature, such as `field:foo`.
    fn is_harmless(&self, _feature: &str) -> bool {
        false
    }

    fn beta_place(&self) -> BetaPlace {
        BetaPlace::Header
    }

    /// Whether a request must ask for a beta before it may defer tools, as on the clouds.
    fn has_deferral_in_beta(&self) -> bool {
        false
    }
}

/// Where a request names the beta features that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BetaPlace {
    Header,
    Body,
}
