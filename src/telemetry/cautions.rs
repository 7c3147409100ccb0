//! Remembers where we have lately held back for safety's sake, so that the status page can say where and why.
//!
//! The ledger holds none of this. Clients choose most of the names, so each list keeps only its latest entries.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;

use super::unpriced::is_unpriced;
use crate::base::label;
use crate::base::time::Time;
use crate::ledger::row::{Fallback, Outcome, Row};

const MAX_ENTRIES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// An entry that has not come up again for this long is no longer shown.
const SHOWN_FOR: Duration = Duration::from_hours(24);

/// Whose traffic a caution is about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub tenant: Arc<str>,
    pub upstream: Arc<str>,
    pub model: Arc<str>,
}

/// One thing that was seen in one scope.
#[derive(Clone)]
pub struct Sighting<T> {
    pub scope: Scope,
    pub what: T,
    /// In how many requests it was seen.
    pub requests: u64,
    /// When it was last seen. For a suspension, it is when that ends.
    pub at: Time,
}

/// The cautions that hold now. Each list begins with what was seen last.
#[derive(Default)]
pub struct Cautions {
    pub unknown_features: Vec<Sighting<Arc<str>>>,
    pub fallbacks: Vec<Sighting<Fallback>>,
    pub suspensions: Vec<Sighting<Fallback>>,
    /// Tools that are resident because they were called less when deferred.
    pub underused_tools: Vec<Sighting<Arc<str>>>,
    pub dropped_reasoning: Vec<Sighting<()>>,
    /// New models with no price, each with the known model that it is treated like.
    pub new_models: Vec<Sighting<Arc<str>>>,
    /// A sentence about each glob in the settings that has matched nothing.
    pub unmatched_globs: Vec<Arc<str>>,
}

/// Collects cautions from rows. A row that has none takes no lock.
#[derive(Default)]
pub struct CautionLog {
    unknown_features: Sightings<Arc<str>>,
    fallbacks: Sightings<Fallback>,
    suspensions: Sightings<Fallback>,
    underused_tools: Sightings<Arc<str>>,
    dropped_reasoning: Sightings<()>,
    new_models: Sightings<Arc<str>>,
    pub unmatched_globs: Mutex<Vec<Arc<str>>>,
}

/// The latest sightings of one kind.
struct Sightings<T>(Mutex<LruCache<(Scope, T), Sighting<T>>>);

impl CautionLog {
    pub fn record(&self, row: &Row) {
        if let Some((fallback, until)) = row.suspension {
            self.suspensions.add(row, fallback, until);
        }
        if !was_accepted(row) {
            return;
        }
        if let Some(feature) = &row.unknown_feature {
            self.unknown_features.add(row, label(feature).into(), row.at);
        }
        if let Some(fallback) = row.fallback {
            self.fallbacks.add(row, fallback, row.at);
        }
        for tool in &row.underused_when_deferred {
            self.underused_tools.add(row, label(tool).into(), row.at);
        }
        if let Some(forerunner) = &row.forerunner
            && is_unpriced(row)
        {
            self.new_models.add(row, forerunner.clone(), row.at);
        }
        if row.reasoning_dropped > 0 {
            self.dropped_reasoning.add(row, (), row.at);
        }
    }

    pub fn current(&self, now: Time) -> Cautions {
        let is_recent = |seen: Time| now.since(seen) < SHOWN_FOR;
        Cautions {
            unknown_features: self.unknown_features.list(is_recent),
            fallbacks: self.fallbacks.list(is_recent),
            suspensions: self.suspensions.list(|until| until > now),
            underused_tools: self.underused_tools.list(is_recent),
            dropped_reasoning: self.dropped_reasoning.list(is_recent),
            new_models: self.new_models.list(is_recent),
            unmatched_globs: self.unmatched_globs.lock().clone(),
        }
    }
}

/// Whether the model began a reply. Anyone can send a request that is refused, so the names in one count for nothing.
pub fn was_accepted(row: &Row) -> bool {
    row.outcome == Outcome::Ok || row.first_token.is_some()
}

impl<T: Hash + Eq> Default for Sightings<T> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_ENTRIES)))
    }
}

impl<T: Clone + Hash + Eq> Sightings<T> {
    fn add(&self, row: &Row, what: T, at: Time) {
        let scope = Scope { tenant: row.tenant.clone(), upstream: row.upstream.clone(), model: row.model.clone() };
        let mut sightings = self.0.lock();
        let sighting =
            sightings.get_or_insert_mut((scope.clone(), what.clone()), || Sighting { scope, what, requests: 0, at });
        sighting.requests += 1;
        sighting.at = sighting.at.max(at);
    }

    fn list(&self, is_current: impl Fn(Time) -> bool) -> Vec<Sighting<T>> {
        self.0.lock().iter().map(|(_, sighting)| sighting).filter(|sighting| is_current(sighting.at)).cloned().collect()
    }
}
