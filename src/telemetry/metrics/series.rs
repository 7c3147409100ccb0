//! Keeps the series about requests within a budget of bytes, whatever names clients make up.
//!
//! When there is no room for a new tenant, its requests are counted under the tenant `other`. When there is none for a
//! new model, they are counted under the model `other` too. Nothing is dropped, so sums stay exact.

use std::sync::Arc;

use foldhash::HashMap;
use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, Opts};

use super::Registrar;
use super::families::{Family, MetricKind};
use super::measure::{NO_LABEL, SampleSink, measure};
use crate::ledger::report::entry::ShortId;
use crate::ledger::row::Row;

pub(super) const OTHER: &str = "other";
const MAX_LABEL_BYTES: usize = 80;
const MAX_MODELS: usize = 48;
/// What a line of output takes besides its name and its labels' values: the namespace, the labels' names, punctuation
/// and a long number.
const LINE_OVERHEAD: usize = 76;

// These are sizes of the output, in bytes. New tenants are turned away first, to leave room for new models. New models
// are turned away next, to leave room for more series of the tenants and models that are already known.
const ROOM_FOR_TENANTS: usize = 550_000;
const ROOM_FOR_MODELS: usize = 700_000;
const ROOM_FOR_SERIES: usize = 850_000;

/// All the series of the families about requests.
pub struct RequestSeries {
    /// One for each `Family`, in its order.
    vectors: Vec<FamilyVector>,
    scopes: Vec<SeriesScope>,
    scopes_by_key: HashMap<ScopeKey, ScopeIndex>,
    model_count: usize,
    /// An estimate of the size of the series' text.
    output_bytes: usize,
}

/// A position in `RequestSeries::scopes`.
type ScopeIndex = usize;

#[derive(PartialEq, Eq, Hash)]
struct ScopeKey {
    upstream: Arc<str>,
    model: Arc<str>,
    tenant: Arc<str>,
}

/// The series of one upstream, model and tenant.
struct SeriesScope {
    upstream_label: String,
    model_label: String,
    tenant_label: String,
    /// The scope of this model and the tenant `other`. It also holds the model's histograms.
    model_scope: ScopeIndex,
    /// The scope of this upstream and the model `other`, in which there is always room.
    upstream_scope: ScopeIndex,
    /// By family and the value of its extra label.
    series: HashMap<(Family, &'static str), Series>,
}

enum FamilyVector {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

enum Series {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

/// Sends one request's measurements to the series of its scope.
struct ScopeSink<'a> {
    all: &'a mut RequestSeries,
    scope: ScopeIndex,
}

impl RequestSeries {
    pub(super) fn register(registrar: &Registrar) -> prometheus::Result<Self> {
        let mut vectors = Vec::new();
        for family in Family::ALL {
            vectors.push(FamilyVector::register(*family, registrar)?);
        }
        Ok(Self { vectors, scopes: Vec::new(), scopes_by_key: HashMap::default(), model_count: 0, output_bytes: 0 })
    }

    /// Creates the counters and histograms of an upstream's `other` model. Gauges are left out, because a rate limit of
    /// zero would be wrong.
    pub fn declare_upstream(&mut self, upstream: &str) {
        let scope = self.upstream_scope(&upstream.into());
        for family in Family::ALL {
            let definition = family.definition();
            if matches!(definition.kind, MetricKind::Gauge) {
                continue;
            }
            let labels = match definition.extra_label {
                Some(label) => (label.values)(),
                None => vec![NO_LABEL],
            };
            for label in labels {
                self.find_or_create(scope, *family, label);
            }
        }
    }

    pub fn record(&mut self, row: &Row) {
        let scope = self.scope_of(row);
        measure(row, &mut ScopeSink { all: self, scope });
    }

    /// The narrowest scope for a request that exists, or that there is room to add.
    fn scope_of(&mut self, row: &Row) -> ScopeIndex {
        let key = ScopeKey { upstream: row.upstream.clone(), model: row.model.clone(), tenant: row.tenant.clone() };
        if let Some(scope) = self.scopes_by_key.get(&key) {
            return *scope;
        }
        let upstream_scope = self.upstream_scope(&row.upstream);
        let Some(model_scope) = self.model_scope(row, upstream_scope) else { return upstream_scope };
        if self.output_bytes >= ROOM_FOR_TENANTS || &*row.tenant == OTHER {
            return model_scope;
        }
        self.add_scope(key, model_scope, upstream_scope)
    }

    /// Returns `None` for a new model that there is no room for.
    fn model_scope(&mut self, row: &Row, upstream_scope: ScopeIndex) -> Option<ScopeIndex> {
        let key = ScopeKey { upstream: row.upstream.clone(), model: row.model.clone(), tenant: OTHER.into() };
        if let Some(scope) = self.scopes_by_key.get(&key) {
            return Some(*scope);
        }
        if self.model_count >= MAX_MODELS || self.output_bytes >= ROOM_FOR_MODELS {
            return None;
        }
        self.model_count += 1;
        let itself = self.scopes.len();
        Some(self.add_scope(key, itself, upstream_scope))
    }

    fn upstream_scope(&mut self, upstream: &Arc<str>) -> ScopeIndex {
        let key = ScopeKey { upstream: upstream.clone(), model: OTHER.into(), tenant: OTHER.into() };
        if let Some(scope) = self.scopes_by_key.get(&key) {
            return *scope;
        }
        let itself = self.scopes.len();
        self.add_scope(key, itself, itself)
    }

    fn add_scope(&mut self, key: ScopeKey, model_scope: ScopeIndex, upstream_scope: ScopeIndex) -> ScopeIndex {
        let index = self.scopes.len();
        self.scopes.push(SeriesScope {
            upstream_label: label_value(&key.upstream),
            model_label: label_value(&key.model),
            tenant_label: label_value(&key.tenant),
            model_scope,
            upstream_scope,
            series: HashMap::default(),
        });
        self.scopes_by_key.insert(key, index);
        index
    }

    /// The series that takes a scope's measurements of one family. It may belong to a wider scope.
    fn find_or_create(&mut self, mut scope: ScopeIndex, family: Family, label: &'static str) -> &Series {
        if !has_tenant_label(family) {
            scope = self.scopes[scope].model_scope;
        }
        if self.output_bytes >= ROOM_FOR_SERIES && !self.scopes[scope].series.contains_key(&(family, label)) {
            scope = self.scopes[scope].upstream_scope;
        }
        let scope = &mut self.scopes[scope];
        scope.series.entry((family, label)).or_insert_with(|| {
            let mut values = vec![scope.upstream_label.as_str(), scope.model_label.as_str()];
            if has_tenant_label(family) {
                values.push(&scope.tenant_label);
            }
            if family.definition().extra_label.is_some() {
                values.push(label);
            }
            self.output_bytes += output_size(family, &values);
            self.vectors[family as usize].series(&values)
        })
    }
}

impl SampleSink for ScopeSink<'_> {
    fn sample(&mut self, family: Family, label: &'static str, value: f64) {
        match self.all.scopes[self.scope].series.get(&(family, label)) {
            Some(series) => series.sample(value),
            None => self.all.find_or_create(self.scope, family, label).sample(value),
        }
    }
}

impl FamilyVector {
    fn register(family: Family, registrar: &Registrar) -> prometheus::Result<Self> {
        let definition = family.definition();
        let mut labels = vec!["upstream", "model"];
        if has_tenant_label(family) {
            labels.push("tenant");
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

    fn series(&self, label_values: &[&str]) -> Series {
        match self {
            Self::Counter(vector) => Series::Counter(vector.with_label_values(label_values)),
            Self::Gauge(vector) => Series::Gauge(vector.with_label_values(label_values)),
            Self::Histogram(vector) => Series::Histogram(vector.with_label_values(label_values)),
        }
    }
}

impl Series {
    fn sample(&self, value: f64) {
        match self {
            Self::Counter(counter) => counter.inc_by(value),
            Self::Gauge(gauge) => gauge.set(value),
            Self::Histogram(histogram) => histogram.observe(value),
        }
    }
}

fn has_tenant_label(family: Family) -> bool {
    !matches!(family.definition().kind, MetricKind::Histogram(_))
}

/// About how many bytes a series adds to the output.
fn output_size(family: Family, label_values: &[&str]) -> usize {
    let definition = family.definition();
    let lines = match definition.kind {
        // Besides its buckets, a histogram has lines for `+Inf`, the sum and the count.
        MetricKind::Histogram(buckets) => buckets.len() + 3,
        MetricKind::Counter | MetricKind::Gauge => 1,
    };
    let escaped: usize = label_values.iter().map(|value| value.len() + value.matches(['"', '\\']).count()).sum();
    lines * (definition.name.len() + escaped + LINE_OVERHEAD)
}

/// Makes a name fit for a label. A long one is cut and ends in its hash, so that names that begin alike stay apart.
pub(super) fn label_value(name: &str) -> String {
    const HASH_SUFFIX_BYTES: usize = 13;
    let fitted = match name.len() {
        0 => "none".to_owned(),
        1..=MAX_LABEL_BYTES => name.to_owned(),
        _ => {
            let start = &name[..name.floor_char_boundary(MAX_LABEL_BYTES - HASH_SUFFIX_BYTES)];
            format!("{start}~{}", ShortId::of(name))
        }
    };
    fitted.replace(char::is_control, "?")
}
