//! Counts the features that we do not know, by name. Clients choose those names, so only the first few get a series.

use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, Opts};

use super::Registrar;
use super::series::{OTHER, label_value};
use crate::ledger::row::Row;
use crate::telemetry::cautions::was_accepted;

const MAX_NAMES: usize = 32;

/// The series of `unknown_feature_requests_total`.
pub struct UnknownFeatures {
    requests: IntCounterVec,
    /// The labels that have a series.
    names: Mutex<HashSet<String>>,
}

impl UnknownFeatures {
    pub(super) fn register(registrar: &Registrar) -> prometheus::Result<Self> {
        let help = "Accepted requests that got no loader, because of a feature that we do not know.";
        let options = Opts::new("unknown_feature_requests_total", help);
        let requests = registrar.register(IntCounterVec::new(options, &["upstream", "feature"])?)?;
        Ok(Self { requests, names: Mutex::default() })
    }

    pub fn declare_upstream(&self, upstream: &str) {
        self.requests.with_label_values(&[&label_value(upstream), OTHER]).inc_by(0);
    }

    pub fn record(&self, row: &Row) {
        let Some(feature) = &row.unknown_feature else { return };
        if !was_accepted(row) {
            return;
        }
        let feature = label_value(feature);
        let mut names = self.names.lock();
        if names.len() < MAX_NAMES {
            names.insert(feature.clone());
        }
        let label = if names.contains(&feature) { &feature } else { OTHER };
        self.requests.with_label_values(&[&label_value(&row.upstream), label]).inc();
    }
}
