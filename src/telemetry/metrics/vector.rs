//! The `prometheus` crate's three kinds of metric, behind one type.

use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, Opts};

use super::Registrar;
use super::families::{Family, MetricKind};

/// All the series of one family.
pub enum FamilyVector {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

/// One combination of a family's labels.
pub enum Series {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

impl FamilyVector {
    pub(super) fn register(family: Family, registrar: &Registrar) -> prometheus::Result<Self> {
        let definition = family.definition();
        let mut labels = vec!["upstream", "model"];
        if family.has_tenant_label() {
            labels.push("tenant");
        }
        if family.has_agent_label() {
            labels.push("agent");
        }
        if let Some(extra) = definition.extra_label {
            labels.push(extra.name);
        }
        let options = Opts::new(definition.name, definition.help);
        Ok(match definition.kind {
            MetricKind::Counter => Self::Counter(registrar.register(CounterVec::new(options, &labels)?)?),
            MetricKind::Gauge => Self::Gauge(registrar.register(GaugeVec::new(options, &labels)?)?),
            MetricKind::Histogram(buckets) => {
                let options = HistogramOpts::from(options).buckets(buckets.into());
                Self::Histogram(registrar.register(HistogramVec::new(options, &labels)?)?)
            }
        })
    }

    pub(super) fn series(&self, label_values: &[&str]) -> Series {
        match self {
            Self::Counter(vector) => Series::Counter(vector.with_label_values(label_values)),
            Self::Gauge(vector) => Series::Gauge(vector.with_label_values(label_values)),
            Self::Histogram(vector) => Series::Histogram(vector.with_label_values(label_values)),
        }
    }
}

impl Series {
    pub(super) fn sample(&self, value: f64) {
        match self {
            Self::Counter(counter) => counter.inc_by(value),
            Self::Gauge(gauge) => gauge.set(value),
            Self::Histogram(histogram) => histogram.observe(value),
        }
    }
}
