//! The file's sections, and their defaults.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use globset::{GlobMatcher, GlobSet};
use serde::Deserialize;

use super::{Globs, values};
use crate::conversation::settings::ToolPolicy;

/// The `[tools]` section: which tools are deferred.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolsSection {
    pub resident: Globs,
    pub deferred: Globs,
    #[serde(deserialize_with = "values::amount")]
    pub wait_price: f64,
    #[serde(deserialize_with = "values::count")]
    pub max_hidden_calls: usize,
    pub preload: bool,
    /// Features, such as `field:foo`, that do not stop deferral though we do not know them to be safe.
    #[serde(deserialize_with = "values::globs")]
    pub harmless: GlobSet,
    /// The first match names the owner.
    #[serde(deserialize_with = "values::owners")]
    pub owners: Vec<(GlobMatcher, String)>,
    /// For each known harness, the tools that its prompt takes for granted.
    #[serde(skip)]
    pub always_on: Vec<Vec<String>>,
}

impl Default for ToolsSection {
    fn default() -> Self {
        let harnesses: std::collections::BTreeMap<String, Vec<String>> =
            toml::from_str(include_str!("../../config/harnesses.toml")).expect("the built-in harnesses are valid");
        Self {
            resident: Globs::default(),
            deferred: Globs::default(),
            wait_price: 0.001,
            max_hidden_calls: 8,
            preload: true,
            harmless: GlobSet::empty(),
            owners: Vec::new(),
            always_on: harnesses.into_values().collect(),
        }
    }
}

/// The `[cache]` section: breakpoints and lifetimes.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSection {
    pub breakpoints: bool,
    pub lifetimes: bool,
    #[serde(deserialize_with = "values::duration")]
    pub cold_start_wait: Duration,
    #[serde(deserialize_with = "values::share")]
    pub holdout: f64,
}

impl Default for CacheSection {
    fn default() -> Self {
        Self { breakpoints: true, lifetimes: true, cold_start_wait: Duration::from_secs(5), holdout: 0.0 }
    }
}

/// The `[keep_warm]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeepWarmSection {
    pub enabled: bool,
    #[serde(deserialize_with = "values::amount")]
    pub daily_budget: f64,
    #[serde(deserialize_with = "values::size")]
    pub memory: usize,
}

impl Default for KeepWarmSection {
    fn default() -> Self {
        Self { enabled: false, daily_budget: 1.0, memory: 64 * MB }
    }
}

/// The `[gate]` section: what becomes of the model's tool calls.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSection {
    pub mode: GateMode,
    pub repairs: usize,
    pub audit_log: Option<PathBuf>,
}

impl Default for GateSection {
    fn default() -> Self {
        Self { mode: GateMode::Count, repairs: 2, audit_log: None }
    }
}

/// Whether a call with invalid arguments is only counted, or is sent back to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateMode {
    Count,
    Repair,
}

/// One `[[policies]]` entry.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "PolicyKeys")]
pub struct Policy {
    pub tenants: GlobSet,
    pub tools: Arc<ToolPolicy>,
}

/// `tenants` and `allow` match everything where the file leaves them out, and nothing where it gives `[]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PolicyKeys {
    #[serde(deserialize_with = "values::tenant_globs")]
    tenants: GlobSet,
    #[serde(deserialize_with = "values::globs")]
    allow: GlobSet,
    #[serde(deserialize_with = "values::globs")]
    deny: GlobSet,
    max_calls: Option<u32>,
}

impl Default for PolicyKeys {
    fn default() -> Self {
        Self { tenants: values::everything(), allow: values::everything(), deny: GlobSet::empty(), max_calls: None }
    }
}

impl From<PolicyKeys> for Policy {
    fn from(PolicyKeys { tenants, allow, deny, max_calls }: PolicyKeys) -> Self {
        Self { tenants, tools: Arc::new(ToolPolicy { allow, deny, max_calls }) }
    }
}

/// The `[journal]` section: how long and how much is kept of conversations.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JournalSection {
    #[serde(deserialize_with = "values::positive_duration")]
    pub retention: Duration,
    #[serde(deserialize_with = "values::size")]
    pub max_size: usize,
}

impl Default for JournalSection {
    fn default() -> Self {
        Self { retention: MONTH, max_size: 1024 * MB }
    }
}

/// The `[ledger]` section: how long and how much is kept for reports.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerSection {
    /// Without it, the ledger is a file in the state folder.
    pub url: Option<super::PostgresUrl>,
    #[serde(deserialize_with = "values::positive_duration")]
    pub retention: Duration,
    #[serde(deserialize_with = "values::size")]
    pub max_size: usize,
}

impl Default for LedgerSection {
    fn default() -> Self {
        Self { url: None, retention: MONTH, max_size: 10 * 1024 * MB }
    }
}

/// The `[limits]` section. Sizes are in bytes.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "values::size")]
    pub body: usize,
    #[serde(deserialize_with = "values::size")]
    pub decompressed: usize,
    #[serde(deserialize_with = "values::count")]
    pub nesting: usize,
    #[serde(deserialize_with = "values::count")]
    pub tools: usize,
    #[serde(deserialize_with = "values::size")]
    pub event: usize,
    #[serde(deserialize_with = "values::size")]
    pub buffered: usize,
    #[serde(deserialize_with = "values::count")]
    pub connections: usize,
    #[serde(deserialize_with = "values::count")]
    pub requests: usize,
    #[serde(deserialize_with = "values::positive_duration")]
    pub header_timeout: Duration,
    #[serde(deserialize_with = "values::positive_duration")]
    pub body_timeout: Duration,
    #[serde(deserialize_with = "values::positive_duration")]
    pub connect_timeout: Duration,
    #[serde(deserialize_with = "values::positive_duration")]
    pub idle_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub shutdown_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: 128 * MB,
            decompressed: 128 * MB,
            nesting: 256,
            tools: 10_000,
            event: 32 * MB,
            buffered: 1024 * MB,
            connections: 10_000,
            requests: 10_000,
            header_timeout: Duration::from_secs(75),
            body_timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_mins(65),
            shutdown_timeout: Duration::from_mins(10),
        }
    }
}

/// The `[server]` section.
#[derive(Clone, Deserialize)]
#[serde(try_from = "ServerKeys")]
pub struct ServerSection {
    pub workers: usize,
    pub tls: Option<Tls>,
    pub admin_token: Option<String>,
    pub log_format: LogFormat,
}

impl Default for ServerSection {
    fn default() -> Self {
        Self { workers: cores(), tls: None, admin_token: None, log_format: LogFormat::Text }
    }
}

impl fmt::Debug for ServerSection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Server")
            .field("workers", &self.workers)
            .field("tls", &self.tls)
            .field("admin_token", &self.admin_token.is_some())
            .field("log_format", &self.log_format)
            .finish()
    }
}

/// A certificate and its key, both in PEM form.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// How the log is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServerKeys {
    #[serde(default = "cores", deserialize_with = "values::count")]
    workers: usize,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    #[serde(default, deserialize_with = "values::secret")]
    admin_token: Option<String>,
    #[serde(default)]
    log_format: LogFormat,
}

impl TryFrom<ServerKeys> for ServerSection {
    type Error = &'static str;

    fn try_from(keys: ServerKeys) -> Result<Self, Self::Error> {
        let tls = match (keys.tls_cert, keys.tls_key) {
            (Some(cert), Some(key)) => Some(Tls { cert, key }),
            (None, None) => None,
            _ => return Err("give both `tls_cert` and `tls_key`, or neither"),
        };
        Ok(Self { workers: keys.workers, tls, admin_token: keys.admin_token, log_format: keys.log_format })
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

const MB: usize = 1 << 20;
const MONTH: Duration = Duration::from_hours(30 * 24);
