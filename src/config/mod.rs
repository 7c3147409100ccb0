//! Settings, validated once at the edge. `config/warmfront.toml` says what each one means.

mod agents;
mod capture;
mod cloud_route;
mod error;
mod globs;
mod log_target;
mod models;
mod postgres;
mod quotas;
mod sections;
mod source;
mod tenants;
pub mod traces;
mod upstream;
mod values;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;
use serde::Deserialize;

pub use agents::AgentSection;
pub use capture::CaptureSection;
pub use cloud_route::CloudRoute;
pub use error::Error;
pub use globs::Globs;
pub use log_target::LogTarget;
pub use postgres::{CertificateCheck, LEDGER_VARIABLE, PostgresTls, PostgresUrl};
pub use sections::{
    CacheSection, GateMode, GateSection, JournalSection, KeepWarmSection, LedgerSection, Limits, LogFormat, Policy,
    ServerSection, Tls, ToolsSection,
};
pub use source::Source;
pub use tenants::{KEY_PREFIX, Tenants};
pub use upstream::Upstream;

use crate::conversation::settings::{DeferralSettings, PinnedTools, Settings, ToolPolicy};
use crate::planner::placement::PlacementReason;
pub use crate::provider::UpstreamKind;

/// All of the settings, from the flags, the environment and the file.
#[derive(Clone)]
pub struct Config {
    pub listen: std::net::SocketAddr,
    pub admin: std::net::SocketAddr,
    pub mode: Mode,
    pub state: PathBuf,
    pub access_log: Option<LogTarget>,
    /// It may hold a password: never print it.
    pub redis: Option<String>,
    pub tenant_header: Option<http::HeaderName>,
    pub tenants: Tenants,
    /// There is at least one, and no request could be meant for two of them.
    pub upstreams: Vec<Arc<Upstream>>,
    pub tools: ToolsSection,
    pub cache: CacheSection,
    pub keep_warm: KeepWarmSection,
    pub gate: GateSection,
    pub agents: Vec<AgentSection>,
    pub policies: Vec<Policy>,
    pub capture: Option<CaptureSection>,
    pub journal: JournalSection,
    pub ledger: LedgerSection,
    pub limits: Limits,
    pub server: ServerSection,
}

impl Config {
    /// Words about each setting that is valid, but is seldom what was meant.
    pub fn likely_mistakes(&self) -> Vec<String> {
        let mut mistakes = Vec::new();
        for upstream in self.upstreams.iter().filter(|upstream| upstream.url.path().ends_with("/v1")) {
            let name = &upstream.name;
            mistakes
                .push(format!("upstream `{name}`: the URL ends in /v1, and a client's /v1/... is added after that"));
        }
        if !self.admin.ip().is_loopback() && self.server.admin_token.is_none() {
            mistakes.push("the admin port is open to the network with no token; set WARMFRONT_ADMIN_TOKEN".into());
        }
        mistakes
    }

    /// The few settings that a conversation needs.
    pub fn for_conversations(&self) -> Settings {
        Settings {
            observe: self.mode == Mode::Observe,
            holdout: self.cache.holdout,
            has_replicas: self.redis.is_some(),
            deferral: DeferralSettings {
                is_wanted: None,
                pinned: vec![PinnedTools {
                    reason: PlacementReason::Pinned,
                    resident: self.tools.resident.set.clone(),
                    deferred: self.tools.deferred.set.clone(),
                }],
                always_on: self.tools.always_on.clone(),
                wait_price: self.tools.wait_price,
                preload: self.tools.preload,
            },
            add_breakpoints: self.cache.breakpoints,
            choose_lifetimes: self.cache.lifetimes,
            pin_system: false,
            reports_total_input: false,
            repairs: (self.gate.mode == GateMode::Repair).then_some(self.gate.repairs),
            max_hidden_calls: self.tools.max_hidden_calls,
            max_event: self.limits.event,
            max_held: self.limits.body,
        }
    }

    /// The first policy that has any of a tenant's names.
    pub fn policy_for(&self, tenant_names: &[&str]) -> Option<Arc<ToolPolicy>> {
        let policy =
            self.policies.iter().find(|policy| tenant_names.iter().any(|name| policy.tenants.is_match(name)))?;
        Some(policy.tools.clone())
    }

    /// Refuses a capture unless the admin port, which has the token of the settings `at_start`, asks for one.
    pub fn check_capture(&self, at_start: &Self) -> Result<(), Error> {
        if self.capture.is_some() && at_start.server.admin_token.is_none() {
            return Err(Error(capture::NEEDS_TOKEN.to_owned()));
        }
        Ok(())
    }

    /// Refuses to lend our AWS role to strangers, who could reach the address of the settings `at_start`.
    pub fn check_signing(&self, at_start: &Self) -> Result<(), Error> {
        for upstream in &self.upstreams {
            let is_open = upstream.signing.as_ref().is_some_and(|signing| signing.caller_tokens.is_empty());
            if is_open && !at_start.listen.ip().is_loopback() {
                return Err(Error(format!(
                    "upstream `{}` has `sign = true`, so anyone who can reach {} could spend the proxy's AWS role; give \
                     it `caller_tokens`, or listen on 127.0.0.1",
                    upstream.name, at_start.listen
                )));
            }
        }
        Ok(())
    }

    /// The settings that differ in `new`, of those that are read only at start.
    pub fn needing_restart(&self, new: &Self) -> Vec<&'static str> {
        let changes = [
            ("listen", self.listen != new.listen),
            ("admin", self.admin != new.admin),
            ("state", self.state != new.state),
            ("redis", self.redis != new.redis),
            ("access_log", self.access_log != new.access_log),
            ("gate.audit_log", self.gate.audit_log != new.gate.audit_log),
            ("journal", self.journal != new.journal),
            ("ledger", self.ledger != new.ledger),
            ("limits.buffered", self.limits.buffered != new.limits.buffered),
            ("limits.connections", self.limits.connections != new.limits.connections),
            ("limits.requests", self.limits.requests != new.limits.requests),
            ("server.workers", self.server.workers != new.server.workers),
            ("server.admin_token", self.server.admin_token != new.server.admin_token),
            ("server.log_format", self.server.log_format != new.server.log_format),
        ];
        changes.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }
}

impl Default for Config {
    fn default() -> Self {
        Source::default().load().expect("the built-in settings are valid")
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Config")
            .field("listen", &self.listen)
            .field("admin", &self.admin)
            .field("mode", &self.mode)
            .field("state", &self.state)
            .field("access_log", &self.access_log)
            .field("redis", &self.redis.is_some())
            .field("tenant_header", &self.tenant_header)
            .field("upstreams", &self.upstreams)
            .field("tools", &self.tools)
            .field("cache", &self.cache)
            .field("keep_warm", &self.keep_warm)
            .field("gate", &self.gate)
            .field("agents", &self.agents)
            .field("policies", &self.policies)
            .field("capture", &self.capture)
            .field("journal", &self.journal)
            .field("ledger", &self.ledger)
            .field("limits", &self.limits)
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}

/// What the proxy does with new conversations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Rewrite requests
    #[default]
    Optimize,
    /// Only measure, and estimate what optimize would save
    Observe,
}

/// The state folder when none is named.
pub fn default_state() -> PathBuf {
    directories::ProjectDirs::from("", "", "warmfront")
        .map_or_else(|| ".warmfront".into(), |folders| folders.data_local_dir().into())
}

#[cfg(test)]
mod cloud_tests;
#[cfg(test)]
mod tests;
