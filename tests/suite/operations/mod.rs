//! What operators see. Most of these hand rows to the admin side directly, as weeks of traffic cannot be sent in a
//! test, and read the result with the real binary.

mod admin;
mod capacity;
mod ledger;
mod traffic;

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use warmfront::base::time::Time;
use warmfront::config::{Config, Source};
use warmfront::ledger::row::Row;
use warmfront::telemetry::Telemetry;

use crate::support::Metrics;

struct Desk {
    admin: Arc<Telemetry>,
    config: Config,
    folder: TempDir,
}

impl Desk {
    fn new() -> Self {
        Self::with("", |_| {})
    }

    fn with(settings: &str, prepare: impl FnOnce(&mut Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("warmfront.toml");
        std::fs::write(&path, settings).unwrap();
        let mut config = Source { config: Some(path), ..Source::default() }.load().unwrap();
        config.state = folder.path().into();
        config.ledger.retention = Duration::from_hours(24 * 365);
        prepare(&mut config);
        Self { admin: Telemetry::open(&config).unwrap(), config, folder }
    }

    /// Records the rows, and rolls them up.
    fn file(&self, rows: impl IntoIterator<Item = Row>) -> &Self {
        for (count, row) in rows.into_iter().enumerate() {
            self.admin.record(row);
            if count % 10_000 == 9999 {
                self.admin.flush();
            }
        }
        self.admin.flush();
        self
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request =
            headers.iter().fold(http::Request::get(path), |request, (name, value)| request.header(*name, *value));
        let response = self.admin.respond(request.body(()).unwrap()).await;
        (response.status().as_u16(), String::from_utf8(response.body().to_vec()).unwrap())
    }

    async fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path, &[]).await.1).unwrap()
    }

    async fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics", &[]).await.1)
    }

    fn state(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    fn run(&self, arguments: &[&str]) -> Output {
        Command::new(env!("CARGO_BIN_EXE_warmfront")).args(arguments).args(["--state", self.state()]).output().unwrap()
    }

    fn text(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["--json"]].concat())).unwrap()
    }
}

/// Midnight in UTC, so many days ago.
fn days_ago(days: u64) -> u64 {
    (Time::now().0 / traffic::DAY - days) * traffic::DAY
}

#[track_caller]
fn assert_near(actual: &Value, expected: f64, tolerance: f64) {
    let near = actual.as_f64().is_some_and(|actual| (actual - expected).abs() <= tolerance * expected.abs());
    assert!(near, "{actual} is not within {tolerance} of {expected}");
}
