//! Every metric. No other module knows the `prometheus` crate.

mod families;
mod series;

use std::hash::BuildHasher;

use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::{self, MetricFamily, MetricType};
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use self::series::Series;
use crate::ledger::report::catalog::ToolInventory;
use crate::ledger::row::Row;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Metrics {
    registry: Registry,
    series: Mutex<Series>,
    /// Hashes of the series that a scraper has been shown.
    introduced: Mutex<HashSet<u64>>,
    in_flight: IntGauge,
    pub ready: IntGauge,
    pub store_up: IntGauge,
    pub ledger_up: IntGauge,
    pub config_ok: IntGauge,
    pub left_alone: IntGauge,
    catalog_versions: IntGauge,
    incompatible_versions: IntGauge,
    lint_findings: IntGaugeVec,
    pub dependents: IntGaugeVec,
    pub reloads: IntCounterVec,
    pub ledger_rows: IntCounterVec,
    pub audit_lines: IntCounterVec,
}

/// Counts a request as open until it is dropped.
pub struct InFlight(IntGauge);

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("warmfront".to_owned()), None)?;
        let gauge = |name: &str, help: &str| registered(&registry, IntGauge::new(name, help));
        let gauges = |name: &str, labels: &[&str], help: &str| {
            registered(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let results = |name: &str, results: [&str; 2], help: &str| {
            let counters = registered(&registry, IntCounterVec::new(Opts::new(name, help), &["result"]))?;
            results.iter().for_each(|result| counters.with_label_values(&[result]).reset());
            prometheus::Result::Ok(counters)
        };
        gauges("build_info", &["version"], "Always 1.")?.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        Ok(Self {
            series: Mutex::new(Series::register(&registry)?),
            introduced: Mutex::default(),
            in_flight: gauge("in_flight_requests", "Open requests. A stream counts until it ends.")?,
            ready: gauge("ready", "1 while /readyz answers 200.")?,
            store_up: gauge("store_up", "1 while the journal's store answers.")?,
            ledger_up: gauge("ledger_up", "1 while the ledger can be written.")?,
            config_ok: gauge("config_last_reload_successful", "0 while the last reload was refused.")?,
            left_alone: gauge(
                "workloads_left_alone",
                "Workloads left alone in the last hour, as we made them dearer.",
            )?,
            catalog_versions: gauge("tool_versions", "Versions of tools in the catalog.")?,
            incompatible_versions: gauge("tool_incompatible_versions", "Versions that break calls to the one before.")?,
            lint_findings: gauges(
                "tool_lint_findings",
                &["code", "severity"],
                "Tools whose newest version has a finding.",
            )?,
            dependents: gauges("dependent_conversations", &["window"], "Active conversations that need this proxy.")?,
            reloads: results("config_reloads_total", ["applied", "refused"], "Reloads of the config.")?,
            ledger_rows: results("ledger_rows_total", ["written", "lost"], "Rows for the ledger.")?,
            audit_lines: results("audit_lines_total", ["written", "lost"], "Lines for the audit log.")?,
            registry,
        })
    }

    pub fn declare_upstream(&self, name: &str) {
        self.series.lock().declare(name);
    }

    pub fn record(&self, row: &Row) {
        self.series.lock().record(row);
    }

    pub fn set_catalog(&self, catalog: &ToolInventory) {
        let versions = || catalog.tools().flat_map(|tool| &tool.versions);
        self.catalog_versions.set(versions().count() as i64);
        self.incompatible_versions.set(versions().filter(|version| !version.breaks.is_empty()).count() as i64);
        self.lint_findings.reset();
        for rule in catalog.rules() {
            let finding = &rule.example;
            self.lint_findings.with_label_values(&[&finding.code, &finding.severity]).set(rule.tools as i64);
        }
    }

    pub fn in_flight(&self) -> InFlight {
        self.in_flight.inc();
        InFlight(self.in_flight.clone())
    }

    /// `increase()` counts nothing up to a series' first sample, and a series is born with its first request. It also
    /// misses a restart unless a sample falls. So a scraper is shown each counter at zero once, and its value from the
    /// next scrape on. Anyone else gets the true value at once.
    pub fn render(&self, for_scraper: bool) -> prometheus::Result<String> {
        let mut families = self.registry.gather();
        if for_scraper {
            families.iter_mut().for_each(|family| self.introduce(family));
        }
        TextEncoder::new().encode_to_string(&families)
    }

    fn introduce(&self, family: &mut MetricFamily) {
        let mut introduced = self.introduced.lock();
        let (name, shape) = (family.name().to_owned(), family.get_field_type());
        for metric in family.mut_metric() {
            let labels: Vec<_> = metric.get_label().iter().map(|label| label.value()).collect();
            let series = introduced.hasher().hash_one((&name, labels));
            match (introduced.insert(series), shape) {
                (true, MetricType::COUNTER) => metric.set_counter(proto::Counter::default()),
                (true, MetricType::HISTOGRAM) => {
                    let mut buckets = metric.get_histogram().get_bucket().to_vec();
                    buckets.iter_mut().for_each(|bucket| bucket.set_cumulative_count(0));
                    let mut empty = proto::Histogram::default();
                    empty.set_bucket(buckets);
                    metric.set_histogram(empty);
                }
                _ => {}
            }
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    made: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = made?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
