//! Every metric. No other module names the `prometheus` crate.
//!
//! The metrics about the process are defined here. Those about requests are listed in `families`, fed by `measure`,
//! and kept within a budget by `series`.

mod agents;
mod families;
mod features;
mod measure;
mod series;
mod vector;

use std::hash::BuildHasher;

use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::{self, MetricFamily, MetricType};
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use self::features::UnknownFeatures;
use self::series::RequestSeries;
use crate::ledger::report::catalog::ToolInventory;
use crate::ledger::row::Row;

/// The content type of Prometheus's text format.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// All the metrics of one process.
pub struct Metrics {
    registry: Registry,
    requests: Mutex<RequestSeries>,
    unknown_features: UnknownFeatures,
    /// Hashes of the series that a scraper has been shown.
    scraped_series: Mutex<HashSet<u64>>,
    in_flight: IntGauge,
    pub ready: IntGauge,
    pub store_up: IntGauge,
    pub journal_evictions: IntCounterVec,
    pub ledger_up: IntGauge,
    pub ledger_spooled_rows: IntGauge,
    pub config_ok: IntGauge,
    pub workloads_left_alone: IntGauge,
    pub dependent_conversations: IntGaugeVec,
    pub reloads: IntCounterVec,
    tool_versions: IntGauge,
    incompatible_versions: IntGauge,
    lint_findings: IntGaugeVec,
    ledger_rows: IntCounterVec,
    pub audit_lines: WriteCounter,
    pub access_lines: WriteCounter,
    pub spans: WriteCounter,
}

/// Who is reading the metrics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// Prometheus, which is shown each counter at zero once, and its true value from the next scrape on.
    ///
    /// A series first appears with its first request, and `increase()` counts nothing up to a series' first sample. It
    /// also misses a restart unless a sample falls. Without the zero, it would lose those requests and their dollars.
    Scraper,
    /// Anyone else, who is shown the true values at once.
    Person,
}

/// What became of a row for the ledger, a line for a log, or a span.
#[derive(Clone, Copy)]
pub enum WriteResult {
    Written,
    Lost,
}

/// Counts lines or spans by their [`WriteResult`].
#[derive(Clone)]
pub struct WriteCounter(IntCounterVec);

/// Counts a request as open until it is dropped.
pub struct InFlight(IntGauge);

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("warmfront".to_owned()), None)?;
        let add = Registrar(&registry);
        let build_info = add.gauges("build_info", &["version"], "Always 1.")?;
        build_info.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let write_results = [WriteResult::Written.label(), WriteResult::Lost.label()];
        Ok(Self {
            requests: Mutex::new(RequestSeries::register(&add)?),
            unknown_features: UnknownFeatures::register(&add)?,
            scraped_series: Mutex::default(),
            in_flight: add.gauge("in_flight_requests", "Open requests. A stream counts until it ends.")?,
            ready: add.gauge("ready", "1 while /readyz answers 200.")?,
            store_up: add.gauge("store_up", "1 while the journal's store answers.")?,
            journal_evictions: add.register(IntCounterVec::new(
                Opts::new("journal_evictions_total", "Records deleted from a full journal."),
                &["state"],
            )?)?,
            ledger_up: add.gauge("ledger_up", "1 while the ledger can be written.")?,
            ledger_spooled_rows: add
                .gauge("ledger_spooled_rows", "Rows that wait in the state folder for PostgreSQL.")?,
            config_ok: add.gauge("config_last_reload_successful", "0 while the last reload was refused.")?,
            workloads_left_alone: add
                .gauge("workloads_left_alone", "Workloads left alone in the last hour, as we made them dearer.")?,
            dependent_conversations: add.gauges(
                "dependent_conversations",
                &["window"],
                "Active conversations that need this proxy.",
            )?,
            reloads: add.results("config_reloads_total", ["applied", "refused"], "Reloads of the config.")?,
            tool_versions: add.gauge("tool_versions", "Versions of tools in the catalog.")?,
            incompatible_versions: add
                .gauge("tool_incompatible_versions", "Versions that break calls to the one before.")?,
            lint_findings: add.gauges(
                "tool_lint_findings",
                &["code", "severity"],
                "Tools whose newest version has a finding.",
            )?,
            ledger_rows: add.results("ledger_rows_total", write_results, "Rows for the ledger.")?,
            audit_lines: WriteCounter(add.results("audit_lines_total", write_results, "Lines for the audit log.")?),
            access_lines: WriteCounter(add.results(
                "access_lines_total",
                write_results,
                "Lines for the access log.",
            )?),
            spans: WriteCounter(add.results("spans_total", write_results, "Spans for the collector.")?),
            registry,
        })
    }

    /// Creates an upstream's series at zero, so that every query has an answer before the first request.
    pub fn declare_upstream(&self, name: &str) {
        self.requests.lock().declare_upstream(name);
        self.unknown_features.declare_upstream(name);
    }

    pub fn record(&self, row: &Row) {
        self.requests.lock().record(row);
        self.unknown_features.record(row);
    }

    pub fn in_flight(&self) -> InFlight {
        self.in_flight.inc();
        InFlight(self.in_flight.clone())
    }

    pub fn count_ledger_rows(&self, result: WriteResult, rows: usize) {
        self.ledger_rows.with_label_values(&[result.label()]).inc_by(rows as u64);
    }

    pub fn lost_ledger_rows(&self) -> u64 {
        self.ledger_rows.with_label_values(&[WriteResult::Lost.label()]).get()
    }

    /// Sets the gauges about tool versions and lint findings.
    pub fn set_catalog(&self, catalog: &ToolInventory) {
        let mut versions = 0;
        let mut incompatible = 0;
        for version in catalog.tools().flat_map(|tool| &tool.versions) {
            versions += 1;
            if !version.breaks.is_empty() {
                incompatible += 1;
            }
        }
        self.tool_versions.set(versions);
        self.incompatible_versions.set(incompatible);
        self.lint_findings.reset();
        for rule in catalog.rules() {
            let finding = &rule.example;
            self.lint_findings.with_label_values(&[&finding.code, &finding.severity]).set(rule.tools as i64);
        }
    }

    pub fn render(&self, audience: Audience) -> prometheus::Result<String> {
        let mut families = self.registry.gather();
        if audience == Audience::Scraper {
            for family in &mut families {
                self.zero_new_series(family);
            }
        }
        TextEncoder::new().encode_to_string(&families)
    }

    /// Shows as zero each counter and histogram that no scraper has seen before.
    fn zero_new_series(&self, family: &mut MetricFamily) {
        let mut scraped = self.scraped_series.lock();
        let name = family.name().to_owned();
        let metric_type = family.get_field_type();
        for metric in family.mut_metric() {
            let labels: Vec<_> = metric.get_label().iter().map(|label| label.value()).collect();
            let series = scraped.hasher().hash_one((&name, labels));
            let is_new = scraped.insert(series);
            if is_new && metric_type == MetricType::COUNTER {
                metric.set_counter(proto::Counter::default());
            } else if is_new && metric_type == MetricType::HISTOGRAM {
                zero_histogram(metric);
            }
        }
    }
}

fn zero_histogram(metric: &mut proto::Metric) {
    let mut buckets = metric.get_histogram().get_bucket().to_vec();
    for bucket in &mut buckets {
        bucket.set_cumulative_count(0);
    }
    let mut empty = proto::Histogram::default();
    empty.set_bucket(buckets);
    metric.set_histogram(empty);
}

impl WriteResult {
    fn label(self) -> &'static str {
        match self {
            Self::Written => "written",
            Self::Lost => "lost",
        }
    }
}

impl WriteCounter {
    pub fn add(&self, result: WriteResult, count: usize) {
        self.0.with_label_values(&[result.label()]).inc_by(count as u64);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Creates metrics and adds them to a registry.
struct Registrar<'a>(&'a Registry);

impl Registrar<'_> {
    fn register<C: Collector + Clone + 'static>(&self, collector: C) -> prometheus::Result<C> {
        self.0.register(Box::new(collector.clone()))?;
        Ok(collector)
    }

    fn gauge(&self, name: &str, help: &str) -> prometheus::Result<IntGauge> {
        self.register(IntGauge::new(name, help)?)
    }

    fn gauges(&self, name: &str, labels: &[&str], help: &str) -> prometheus::Result<IntGaugeVec> {
        self.register(IntGaugeVec::new(Opts::new(name, help), labels)?)
    }

    /// Counters with a `result` label, whose two series exist from the start.
    fn results(&self, name: &str, results: [&str; 2], help: &str) -> prometheus::Result<IntCounterVec> {
        let counters = self.register(IntCounterVec::new(Opts::new(name, help), &["result"])?)?;
        for result in results {
            counters.with_label_values(&[result]).reset();
        }
        Ok(counters)
    }
}
