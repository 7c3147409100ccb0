//! Keeps the labelled series within a budget of bytes, whatever names clients make up.
//!
//! What finds no room is counted under `other`: first the tenant, then the model too. So sums stay exact.

use std::sync::Arc;

use foldhash::HashMap;
use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, Opts, Registry};

use super::families::{FAMILIES, Family, Shape, measure};
use crate::ledger::report::entry::ShortId;
use crate::ledger::row::Row;

pub struct Series {
    vectors: Vec<Vector>,
    scopes: Vec<Scope>,
    by_labels: HashMap<[Arc<str>; 3], usize>,
    models: usize,
    /// About the size of the series' text.
    bytes: usize,
}

/// One upstream, model and tenant.
struct Scope {
    labels: [String; 3],
    /// The scope of its model's other tenants, which also holds the model's histograms.
    model: usize,
    /// The scope of its upstream's other models, in which every series has room.
    upstream: usize,
    handles: HashMap<(Family, &'static str), Handle>,
}

enum Vector {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

enum Handle {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

impl Series {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let mut vectors = Vec::new();
        for (_, definition) in FAMILIES {
            let options = Opts::new(definition.name, definition.help);
            let mut names = vec!["upstream", "model"];
            names.extend((!matches!(definition.shape, Shape::Histogram(_))).then_some("tenant"));
            names.extend(definition.label.map(|label| label.name));
            vectors.push(match definition.shape {
                Shape::Counter => Vector::Counter(super::registered(registry, CounterVec::new(options, &names))?),
                Shape::Gauge => Vector::Gauge(super::registered(registry, GaugeVec::new(options, &names))?),
                Shape::Histogram(buckets) => {
                    let options = HistogramOpts::from(options).buckets(buckets.into());
                    Vector::Histogram(super::registered(registry, HistogramVec::new(options, &names))?)
                }
            });
        }
        Ok(Self { vectors, scopes: Vec::new(), by_labels: HashMap::default(), models: 0, bytes: 0 })
    }

    /// Creates an upstream's overflow series at zero, so that every query has an answer before the first request.
    pub fn declare(&mut self, upstream: &str) {
        let scope = self.upstream_scope(&upstream.into());
        for (family, definition) in FAMILIES.iter().filter(|(_, definition)| !matches!(definition.shape, Shape::Gauge))
        {
            for code in definition.label.map_or(vec![""], |label| (label.values)()) {
                self.handle(scope, *family, code);
            }
        }
    }

    pub fn record(&mut self, row: &Row) {
        let scope = self.scope(row);
        measure(row, |family, code, amount| match self.scopes[scope].handles.get(&(family, code)) {
            Some(handle) => handle.apply(amount),
            None => self.handle(scope, family, code).apply(amount),
        });
    }

    fn scope(&mut self, row: &Row) -> usize {
        let key = [row.upstream.clone(), row.model.clone(), row.tenant.clone()];
        if let Some(known) = self.by_labels.get(&key) {
            return *known;
        }
        let upstream = self.upstream_scope(&row.upstream);
        let model_key = [row.upstream.clone(), row.model.clone(), OTHER.into()];
        let model = match self.by_labels.get(&model_key) {
            Some(known) => *known,
            None if self.models < MOST_MODELS && self.bytes < ROOM_FOR_MODELS => {
                self.models += 1;
                self.add_scope(model_key, self.scopes.len(), upstream)
            }
            None => return upstream,
        };
        if self.bytes < ROOM_FOR_TENANTS && &*row.tenant != OTHER {
            self.add_scope(key, model, upstream)
        } else {
            model
        }
    }

    fn upstream_scope(&mut self, upstream: &Arc<str>) -> usize {
        let key = [upstream.clone(), OTHER.into(), OTHER.into()];
        let known = self.by_labels.get(&key).copied();
        known.unwrap_or_else(|| self.add_scope(key, self.scopes.len(), self.scopes.len()))
    }

    fn add_scope(&mut self, key: [Arc<str>; 3], model: usize, upstream: usize) -> usize {
        let labels = key.each_ref().map(|name| label(name));
        self.by_labels.insert(key, self.scopes.len());
        self.scopes.push(Scope { labels, model, upstream, handles: HashMap::default() });
        self.scopes.len() - 1
    }

    fn handle(&mut self, scope: usize, family: Family, code: &'static str) -> &Handle {
        let definition = &FAMILIES[family as usize].1;
        let (mut scope, labels, lines) = match definition.shape {
            Shape::Histogram(buckets) => (self.scopes[scope].model, 2, buckets.len() + 3),
            Shape::Counter | Shape::Gauge => (scope, 3, 1),
        };
        if self.bytes >= ROOM_FOR_SERIES && !self.scopes[scope].handles.contains_key(&(family, code)) {
            scope = self.scopes[scope].upstream;
        }
        let scope = &mut self.scopes[scope];
        scope.handles.entry((family, code)).or_insert_with(|| {
            let mut values: Vec<&str> = scope.labels[..labels].iter().map(String::as_str).collect();
            values.extend(definition.label.map(|_| code));
            let escaped = |value: &&str| value.len() + value.matches(['"', '\\']).count();
            self.bytes += lines * (definition.name.len() + values.iter().map(escaped).sum::<usize>() + LINE_OVERHEAD);
            match &self.vectors[family as usize] {
                Vector::Counter(vector) => Handle::Counter(vector.with_label_values(&values)),
                Vector::Gauge(vector) => Handle::Gauge(vector.with_label_values(&values)),
                Vector::Histogram(vector) => Handle::Histogram(vector.with_label_values(&values)),
            }
        })
    }
}

impl Handle {
    fn apply(&self, amount: f64) {
        match self {
            Self::Counter(counter) => counter.inc_by(amount),
            Self::Gauge(gauge) => gauge.set(amount),
            Self::Histogram(histogram) => histogram.observe(amount),
        }
    }
}

/// A long name is cut, and ends in its hash so that it stays apart from its like.
fn label(name: &str) -> String {
    match name.len() {
        0 => "none".to_owned(),
        1..=LONGEST_LABEL => name.to_owned(),
        _ => format!("{}~{}", &name[..name.floor_char_boundary(LONGEST_LABEL - 13)], ShortId::of(name)),
    }
    .replace(char::is_control, "?")
}

const OTHER: &str = "other";
const LONGEST_LABEL: usize = 80;
const MOST_MODELS: usize = 48;
/// The namespace, the labels' names, punctuation and a long value.
const LINE_OVERHEAD: usize = 76;
/// New tenants stop first, to leave room for new models, and both leave room for the series of those already known.
const ROOM_FOR_TENANTS: usize = 550_000;
const ROOM_FOR_MODELS: usize = 700_000;
const ROOM_FOR_SERIES: usize = 850_000;
