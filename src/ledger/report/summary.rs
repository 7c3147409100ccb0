//! What happened in a span of time, in bounded space. Summaries merge, across time and across replicas.
//!
//! The totals, treatments and reasons are exact. The other tables keep their heaviest lines.

use std::collections::hash_map;
use std::hash::Hash;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::entry::{RequestRecord, ShortId};
use super::totals::{Loss, ToolUse, Totals};
use crate::base::time::Time;
use crate::cache::miss::Reason;
use crate::ledger::row::Treatment;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub totals: Totals,
    pub treatments: Table<Treatment, Totals>,
    pub reasons: Table<Reason, Loss>,
    pub models: Table<ShortId, Group>,
    pub tenants: Table<ShortId, Group>,
    pub workloads: Table<ShortId, Group>,
    pub prefixes: Table<ShortId, Group>,
    pub misses: Table<ShortId, Place>,
    /// By [`tool_key`].
    pub tools: Table<ShortId, ToolUse>,
}

/// Requests that have something in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// That of one of its requests.
    pub source: Source,
    pub totals: Totals,
    /// That of one of its requests.
    pub prefix: ShortId,
    pub prefix_tokens: u64,
    /// The tools that were last offered, preferring an offer that we planned.
    pub offer: Option<(bool, Time, ShortId)>,
}

/// Misses of one workload, for one reason, at one place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub source: Source,
    pub reason: Reason,
    pub place: String,
    pub volatile: bool,
    pub loss: Loss,
    /// The id of the newest such request. Ids sort by time.
    pub example: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub upstream: String,
    pub model: String,
    pub tenant: String,
    pub agent: ShortId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table<K: Eq + Hash, V>(pub HashMap<K, V>);

pub trait Line {
    fn merge(&mut self, other: Self);

    /// Heavier lines are kept, and listed first.
    fn weight(&self) -> f64;
}

pub fn tool_key(workload: ShortId, name: &str) -> ShortId {
    workload.and(ShortId::of(name))
}

impl Summary {
    pub fn add(&mut self, entry: &RequestRecord) {
        let totals = Totals::of(entry);
        self.totals += totals;
        if !entry.reached_model() && entry.model.is_empty() {
            return;
        }
        let model = ShortId::of(entry.upstream).and(ShortId::of(entry.model));
        let tenant = ShortId::of(entry.tenant);
        self.models.count(model, entry, totals);
        self.tenants.count(tenant, entry, totals);
        if !entry.reached_model() {
            return;
        }
        *self.treatments.0.entry(entry.treatment).or_default() += totals;
        let account = model.and(tenant);
        let workload = account.and(entry.agent);
        self.workloads.count(workload, entry, totals);
        if entry.prefix_tokens > 0 {
            self.prefixes.count(account.and(entry.prefix), entry, totals);
        }
        for call in &entry.calls {
            *self.tools.0.entry(tool_key(workload, call.tool)).or_default() += ToolUse::of(call);
        }
        self.add_miss(account, entry);
    }

    pub fn merge(&mut self, other: Self) {
        self.totals += other.totals;
        self.treatments.merge(other.treatments);
        self.reasons.merge(other.reasons);
        self.models.merge(other.models);
        self.tenants.merge(other.tenants);
        self.workloads.merge(other.workloads);
        self.prefixes.merge(other.prefixes);
        self.misses.merge(other.misses);
        self.tools.merge(other.tools);
    }

    /// Keeps `room` times the lines that a stored summary has room for.
    pub fn trim(&mut self, room: usize) {
        for groups in [&mut self.models, &mut self.tenants, &mut self.workloads, &mut self.prefixes] {
            groups.trim(room * STORED_LINES);
        }
        self.misses.trim(room * STORED_LINES);
        self.tools.trim(room * STORED_TOOLS);
    }

    fn add_miss(&mut self, account: ShortId, entry: &RequestRecord) {
        let Some(miss) = &entry.miss else { return };
        let loss = Loss::of(miss);
        *self.reasons.0.entry(miss.reason).or_default() += loss;

        // A system prompt that changes makes each request a new agent, and one cause shows at any depth of a history.
        // Neither may scatter one dear fault over many cheap lines.
        let agent = if miss.reason == Reason::SystemChanged { ShortId::default() } else { entry.agent };
        let place = if miss.place.starts_with("messages.") && !miss.volatile { "messages" } else { miss.place };
        let key = account.and(agent).and(ShortId::of(miss.reason.code())).and(ShortId::of(place));
        let line = self.misses.0.entry(key).or_insert_with(|| Place {
            source: Source::of(entry),
            reason: miss.reason,
            place: place.to_owned(),
            volatile: false,
            loss: Loss::default(),
            example: String::new(),
        });
        line.volatile |= miss.volatile;
        line.loss += loss;
        entry.id.clone_into(&mut line.example);
    }
}

impl Source {
    fn of(entry: &RequestRecord) -> Self {
        let (upstream, model, tenant) = (entry.upstream.into(), entry.model.into(), entry.tenant.into());
        Self { upstream, model, tenant, agent: entry.agent }
    }
}

impl<K: Eq + Hash + Ord + Copy, V: Line> Table<K, V> {
    /// Heaviest first, and the same order every time.
    pub fn ranked(self) -> Vec<(K, V)> {
        let mut lines: Vec<_> = self.0.into_iter().collect();
        lines.sort_unstable_by(|left, right| right.1.weight().total_cmp(&left.1.weight()).then(left.0.cmp(&right.0)));
        lines
    }

    fn merge(&mut self, other: Self) {
        for (key, line) in other.0 {
            match self.0.entry(key) {
                hash_map::Entry::Occupied(mut known) => known.get_mut().merge(line),
                hash_map::Entry::Vacant(free) => drop(free.insert(line)),
            }
        }
    }

    fn trim(&mut self, most: usize) {
        if self.0.len() > most {
            self.0 = std::mem::take(self).ranked().into_iter().take(most).collect();
        }
    }
}

impl Table<ShortId, Group> {
    fn count(&mut self, key: ShortId, entry: &RequestRecord, totals: Totals) {
        let new = || Group {
            source: Source::of(entry),
            totals: Totals::default(),
            prefix: entry.prefix,
            prefix_tokens: 0,
            offer: None,
        };
        let group = self.0.entry(key).or_insert_with(new);
        group.totals += totals;
        group.prefix_tokens = group.prefix_tokens.max(entry.prefix_tokens);
        let planned = entry.treatment != Treatment::Holdout;
        group.offer = group.offer.max(entry.offer.map(|offer| (planned, entry.at, offer)));
    }
}

impl<K: Eq + Hash, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl Line for Totals {
    fn merge(&mut self, other: Self) {
        *self += other;
    }

    /// Tokens rather than dollars, so that an unpriced model is not the first to go.
    fn weight(&self) -> f64 {
        (self.tokens.0.prompt() + self.requests) as f64
    }
}

impl Line for Loss {
    fn merge(&mut self, other: Self) {
        *self += other;
    }

    /// Dollars, and among the unpriced, tokens.
    fn weight(&self) -> f64 {
        self.dollars + self.tokens as f64 * 1e-12
    }
}

impl Line for ToolUse {
    fn merge(&mut self, other: Self) {
        *self += other;
    }

    fn weight(&self) -> f64 {
        self.calls as f64
    }
}

impl Line for Group {
    fn merge(&mut self, other: Self) {
        self.totals += other.totals;
        self.prefix_tokens = self.prefix_tokens.max(other.prefix_tokens);
        self.offer = self.offer.max(other.offer);
    }

    fn weight(&self) -> f64 {
        self.totals.weight()
    }
}

impl Line for Place {
    fn merge(&mut self, other: Self) {
        self.volatile |= other.volatile;
        self.loss += other.loss;
        if other.example > self.example {
            self.example = other.example;
        }
    }

    fn weight(&self) -> f64 {
        self.loss.weight()
    }
}

const STORED_LINES: usize = 200;
const STORED_TOOLS: usize = 5000;
