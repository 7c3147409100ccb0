//! What operators see: metrics, the status page and the reports.
//!
//! Weeks of traffic cannot be sent in a test, so most of these tests hand rows straight to `Telemetry`. They read the
//! result through the admin port's routes, or with the real binary.

mod admin;
mod agent_labels;
mod back_ends;
mod capacity;
mod cautions;
mod export;
mod holdout_report;
mod ledger;
mod page;
mod team_plans;
mod traffic;
mod workloads;

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use warmfront::admin::AdminPort;
use warmfront::base::time::Time;
use warmfront::config::{Config, Source};
use warmfront::ledger::row::Row;
use warmfront::telemetry::Telemetry;

use crate::support::Metrics;

/// The telemetry, admin port and state folder of one replica, without the proxy itself.
struct Replica {
    telemetry: Arc<Telemetry>,
    config: Config,
    folder: TempDir,
}

struct AdminReply {
    status: u16,
    body: String,
}

impl Replica {
    fn new() -> Self {
        Self::with_settings("")
    }

    fn with_settings(settings: &str) -> Self {
        Self::prepared(settings, |_| {})
    }

    /// `prepare` can change the config, or the state folder, before the ledger is first opened.
    fn prepared(settings: &str, prepare: impl FnOnce(&mut Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("warmfront.toml");
        std::fs::write(&path, settings).unwrap();
        let mut config = Source { config: Some(path), ..Source::default() }.load().unwrap();
        config.state = folder.path().into();
        config.ledger.retention = Duration::from_hours(24 * 365);
        prepare(&mut config);
        Self { telemetry: Telemetry::open(&config).unwrap(), config, folder }
    }

    /// Records the rows and rolls them up. It flushes as it goes, so that the queue never overflows.
    fn store(&self, rows: impl IntoIterator<Item = Row>) -> &Self {
        for (count, row) in rows.into_iter().enumerate() {
            self.telemetry.record(row);
            if count % 10_000 == 9999 {
                self.telemetry.flush();
            }
        }
        self.telemetry.flush();
        self
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> AdminReply {
        let mut request = http::Request::get(path);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let port = AdminPort::new(&self.config, self.telemetry.clone());
        let response = port.respond(request.body(()).unwrap()).await;
        AdminReply { status: response.status().as_u16(), body: String::from_utf8(response.body().to_vec()).unwrap() }
    }

    async fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path, &[]).await.body).unwrap()
    }

    async fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics", &[]).await.body)
    }

    fn state(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    /// Runs the binary on this state folder.
    fn run(&self, arguments: &[&str]) -> Output {
        Command::new(env!("CARGO_BIN_EXE_warmfront")).args(arguments).args(["--state", self.state()]).output().unwrap()
    }

    /// What a command prints. It must succeed.
    fn text(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a command prints with `--json`.
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["--json"]].concat())).unwrap()
    }
}

/// Midnight in UTC so many days ago, in milliseconds since the epoch.
fn days_ago(days: u64) -> u64 {
    (Time::now().0 / traffic::DAY - days) * traffic::DAY
}

/// `tolerance` is a share of the expected value.
#[track_caller]
fn assert_near(actual: &Value, expected: f64, tolerance: f64) {
    let near = actual.as_f64().is_some_and(|actual| (actual - expected).abs() <= tolerance * expected.abs());
    assert!(near, "{actual} is not within {tolerance} of {expected}");
}
