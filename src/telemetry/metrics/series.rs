//! Keeps the series about requests within a budget of bytes, whatever names clients make up.
//!
//! When there is no room for a new agent, its requests are counted under the agent `other`. When there is none for a
//! new tenant, they are counted under the tenant `other` too, and likewise for a model. Nothing is dropped, so sums stay
//! exact.

use std::sync::Arc;

use foldhash::HashMap;

use super::Registrar;
use super::agents::{AgentRoom, WaitingAgents};
use super::families::{Family, MetricKind};
use super::measure::{NO_LABEL, SampleSink, measure};
use super::vector::{FamilyVector, Series};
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
// Agents' series do not count against the first two, so that no number of agents turns a tenant away.
const ROOM_FOR_TENANTS: usize = 550_000;
const ROOM_FOR_MODELS: usize = 700_000;
const ROOM_FOR_SERIES: usize = 850_000;
/// The part of that which agents' series may take.
const ROOM_FOR_AGENT_SERIES: usize = 300_000;

/// All the series of the families about requests.
pub struct RequestSeries {
    /// One for each `Family`, in its order.
    vectors: Vec<FamilyVector>,
    scopes: Vec<SeriesScope>,
    scopes_by_key: HashMap<ScopeKey, ScopeIndex>,
    model_count: usize,
    /// An estimate of the size of the series' text.
    output_bytes: usize,
    /// The part of that which is for agents with a label of their own.
    agent_bytes: usize,
    waiting_agents: WaitingAgents,
}

/// A position in `RequestSeries::scopes`.
type ScopeIndex = usize;

#[derive(PartialEq, Eq, Hash)]
struct ScopeKey {
    upstream: Arc<str>,
    model: Arc<str>,
    tenant: Arc<str>,
}

/// The series of one upstream, model and tenant, or those of one named agent there.
struct SeriesScope {
    upstream_label: String,
    model_label: String,
    tenant_label: String,
    agent_label: String,
    /// In a tenant's scope, those of its named agents. Its own series are for the agents with no name.
    agents: HashMap<Arc<str>, ScopeIndex>,
    /// In an agent's scope, that of its tenant.
    tenant_scope: Option<ScopeIndex>,
    /// The scope of this model and the tenant `other`. It also holds the model's histograms.
    model_scope: ScopeIndex,
    /// The scope of this upstream and the model `other`, in which there is always room.
    upstream_scope: ScopeIndex,
    /// By family and the value of its extra label.
    series: HashMap<(Family, &'static str), Series>,
}

/// Sends one request's measurements to the series of its scope.
struct ScopeSink<'a> {
    all: &'a mut RequestSeries,
    scope: ScopeIndex,
    /// For the families that have an agent label.
    agent_scope: ScopeIndex,
}

impl RequestSeries {
    pub(super) fn register(registrar: &Registrar) -> prometheus::Result<Self> {
        let mut vectors = Vec::new();
        for family in Family::ALL {
            vectors.push(FamilyVector::register(*family, registrar)?);
        }
        Ok(Self {
            vectors,
            scopes: Vec::new(),
            scopes_by_key: HashMap::default(),
            model_count: 0,
            output_bytes: 0,
            agent_bytes: 0,
            waiting_agents: WaitingAgents::default(),
        })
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
        let agent_scope = self.agent_scope(row, scope);
        measure(row, &mut ScopeSink { all: self, scope, agent_scope });
    }

    /// The scope within its tenant's that takes a request's tokens and dollars.
    fn agent_scope(&mut self, row: &Row, tenant_scope: ScopeIndex) -> ScopeIndex {
        // Anyone can send a request that is refused. It has no tokens, and its name takes no room.
        let is_tenant_folded = self.scopes[tenant_scope].model_scope == tenant_scope;
        if row.agent_name.is_empty() || row.tokens.is_none() || is_tenant_folded {
            return tenant_scope;
        }
        let agents = &self.scopes[tenant_scope].agents;
        if let Some(scope) = agents.get(&row.agent_name) {
            return *scope;
        }
        let taken = AgentRoom { neighbours: agents.len(), output_bytes: self.agent_bytes };
        let has_room = self.output_bytes < ROOM_FOR_SERIES && self.waiting_agents.admit(row, taken);
        self.find_or_add_agent(tenant_scope, if has_room { &row.agent_name } else { OTHER })
    }

    fn find_or_add_agent(&mut self, tenant_scope: ScopeIndex, name: &str) -> ScopeIndex {
        let index = self.scopes.len();
        let tenant = &mut self.scopes[tenant_scope];
        if let Some(scope) = tenant.agents.get(name) {
            return *scope;
        }
        tenant.agents.insert(name.into(), index);
        let agent = SeriesScope {
            upstream_label: tenant.upstream_label.clone(),
            model_label: tenant.model_label.clone(),
            tenant_label: tenant.tenant_label.clone(),
            agent_label: label_value(name),
            agents: HashMap::default(),
            tenant_scope: Some(tenant_scope),
            model_scope: tenant.model_scope,
            upstream_scope: tenant.upstream_scope,
            series: HashMap::default(),
        };
        self.scopes.push(agent);
        index
    }

    /// Whether a new tenant or model fits, given the `room` for those.
    fn has_room(&self, room: usize) -> bool {
        self.output_bytes - self.agent_bytes < room && self.output_bytes < ROOM_FOR_SERIES
    }

    /// The narrowest scope for a request that exists, or that there is room to add.
    fn scope_of(&mut self, row: &Row) -> ScopeIndex {
        let key = ScopeKey { upstream: row.upstream.clone(), model: row.model.clone(), tenant: row.tenant.clone() };
        if let Some(scope) = self.scopes_by_key.get(&key) {
            return *scope;
        }
        let upstream_scope = self.upstream_scope(&row.upstream);
        let Some(model_scope) = self.model_scope(row, upstream_scope) else { return upstream_scope };
        if !self.has_room(ROOM_FOR_TENANTS) || &*row.tenant == OTHER {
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
        if self.model_count >= MAX_MODELS || !self.has_room(ROOM_FOR_MODELS) {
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
            agent_label: label_value(if &*key.tenant == OTHER { OTHER } else { "" }),
            agents: HashMap::default(),
            tenant_scope: None,
            model_scope,
            upstream_scope,
            series: HashMap::default(),
        });
        self.scopes_by_key.insert(key, index);
        index
    }

    /// The series that takes a scope's measurements of one family. It may belong to a wider scope.
    fn find_or_create(&mut self, mut scope: ScopeIndex, family: Family, label: &'static str) -> &Series {
        if !family.has_tenant_label() {
            scope = self.scopes[scope].model_scope;
        }
        if let Some(tenant_scope) = self.scopes[scope].tenant_scope
            && self.agent_bytes >= ROOM_FOR_AGENT_SERIES
        {
            scope = self.find_or_add_agent(tenant_scope, OTHER);
        }
        if self.output_bytes >= ROOM_FOR_SERIES && !self.scopes[scope].series.contains_key(&(family, label)) {
            scope = self.scopes[scope].upstream_scope;
        }
        let scope = &mut self.scopes[scope];
        scope.series.entry((family, label)).or_insert_with(|| {
            let mut values = vec![scope.upstream_label.as_str(), scope.model_label.as_str()];
            if family.has_tenant_label() {
                values.push(&scope.tenant_label);
            }
            if family.has_agent_label() {
                values.push(&scope.agent_label);
            }
            if family.definition().extra_label.is_some() {
                values.push(label);
            }
            let size = output_size(family, &values);
            self.output_bytes += size;
            if scope.tenant_scope.is_some() && scope.agent_label != OTHER {
                self.agent_bytes += size;
            }
            self.vectors[family as usize].series(&values)
        })
    }
}

impl SampleSink for ScopeSink<'_> {
    fn sample(&mut self, family: Family, label: &'static str, value: f64) {
        let scope = if family.has_agent_label() { self.agent_scope } else { self.scope };
        match self.all.scopes[scope].series.get(&(family, label)) {
            Some(series) => series.sample(value),
            None => self.all.find_or_create(scope, family, label).sample(value),
        }
    }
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
    let agent_overhead = if family.has_agent_label() { r#"agent="","#.len() } else { 0 };
    lines * (definition.name.len() + escaped + agent_overhead + LINE_OVERHEAD)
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
