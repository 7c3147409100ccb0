//! The periodic work on the ledger, which the writer does between batches of rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::metrics::Metrics;
use super::recent::{RecentIds, sharing_interval};
use crate::base::time::Time;
use crate::config::Config;
use crate::store::clock::{Present, RetentionClock};
use crate::store::ledger::{Error, Ledger, Owners};

const ROLL_UP_INTERVAL: Duration = Duration::from_secs(60);
/// The name under which the ledger keeps the dependent conversations.
const DEPENDENTS_NOTE: &str = "dependents";

/// When to do the periodic work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    WhenDue,
    Now,
}

/// Remembers when each periodic task is next due.
pub struct Upkeep {
    retention: Duration,
    clock: RetentionClock,
    /// Whether the clock has been set from the ledger, which happens when that first opens.
    has_resumed_clock: bool,
    max_size: usize,
    /// The owners that the ledger's catalog was last given.
    assigned_owners: Arc<Owners>,
    last_roll_up: Time,
    /// Rows are deleted a portion at a time, and this says that more may remain.
    is_expiring: bool,
    has_warned_of_size: bool,
    catalog_changed: bool,
    next_catalog_count: Instant,
    next_sharing: Instant,
    /// The dependent conversations, as this process last stored them.
    stored_dependents: Vec<u8>,
}

impl Upkeep {
    pub fn new(config: &Config) -> Self {
        Self {
            retention: config.ledger.retention,
            clock: RetentionClock::new(config.ledger.retention),
            has_resumed_clock: false,
            max_size: config.ledger.max_size,
            assigned_owners: Arc::new([]),
            last_roll_up: Time::default(),
            is_expiring: false,
            has_warned_of_size: false,
            catalog_changed: true,
            next_catalog_count: Instant::now(),
            next_sharing: Instant::now(),
            stored_dependents: Vec::new(),
        }
    }

    /// Takes up a ledger that has just been opened, and deletes some of its expired rows.
    pub fn begin(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        if !self.has_resumed_clock
            && let Some(saved) = ledger.saved_clock()?
        {
            self.clock.resume(saved);
        }
        self.has_resumed_clock = true;
        let now = self.clock.now();
        ledger.expire(self.retention_cutoff(now), now)?;
        Ok(())
    }

    /// The time before which rows are too old to keep.
    fn retention_cutoff(&self, now: Present) -> Time {
        Time(now.earliest.0.saturating_sub(self.retention.as_millis() as u64))
    }

    /// Updates the owners of the tools in the catalog, if the config has been loaded since the last time.
    pub fn assign_owners(&mut self, ledger: &mut Ledger, owners: Arc<Owners>) -> Result<(), Error> {
        if !Arc::ptr_eq(&owners, &self.assigned_owners) {
            ledger.assign_owners(&owners)?;
            self.assigned_owners = owners;
        }
        Ok(())
    }

    /// Sums new rows into the summaries, and deletes what is too old or does not fit.
    pub fn roll_up_and_expire(&mut self, ledger: &mut Ledger, schedule: Schedule) -> Result<(), Error> {
        let now = self.clock.now();
        let is_due = schedule == Schedule::Now || self.is_roll_up_due(now.earliest);
        if is_due {
            self.last_roll_up = now.earliest;
            self.catalog_changed = true;
            ledger.roll_up()?;
            ledger.prune_catalog(self.retention_cutoff(now))?;
            ledger.save_clock(self.clock.save())?;
        }
        if is_due || self.is_expiring {
            self.expire(ledger, now)?;
        }
        Ok(())
    }

    /// This goes by the retention clock, and must allow for that to step back.
    fn is_roll_up_due(&self, now: Time) -> bool {
        now < self.last_roll_up || now.since(self.last_roll_up) >= ROLL_UP_INTERVAL.min(self.retention)
    }

    fn expire(&mut self, ledger: &mut Ledger, now: Present) -> Result<(), Error> {
        let more_remain = ledger.expire(self.retention_cutoff(now), now)?;
        let was_trimmed = ledger.is_larger_than(self.max_size)? && ledger.trim()?;
        if was_trimmed && !self.has_warned_of_size {
            self.has_warned_of_size = true;
            warn!("the ledger has reached ledger.max_size, so its oldest rows go before their time");
        }
        self.is_expiring = more_remain || was_trimmed;
        Ok(())
    }

    /// Stores the dependent conversations in the ledger. Otherwise their gauge would fall to zero at a restart, which
    /// would say that it is safe to remove the proxy.
    ///
    /// In a fleet or a rolling restart several processes store them, so each first merges in what the others have stored.
    pub fn share_dependents(
        &mut self,
        ledger: &Ledger,
        dependents: &RecentIds,
        schedule: Schedule,
    ) -> Result<(), Error> {
        if schedule == Schedule::WhenDue && Instant::now() < self.next_sharing {
            return Ok(());
        }
        self.next_sharing = Instant::now() + sharing_interval(self.stored_dependents.len());
        let in_ledger = ledger.note(DEPENDENTS_NOTE)?.unwrap_or_default();
        if !in_ledger.is_empty() && in_ledger != self.stored_dependents {
            dependents.merge(&in_ledger)?;
        }
        self.stored_dependents = dependents.save(self.clock.now().earliest)?;
        if self.stored_dependents != in_ledger {
            ledger.set_note(DEPENDENTS_NOTE, &self.stored_dependents)?;
        }
        Ok(())
    }

    /// Lints and compares new tools, and updates the catalog's gauges. The ledger reviews only a few tools at a time,
    /// so that a flood of new ones holds up no row.
    pub fn review_catalog(&mut self, ledger: &mut Ledger, metrics: &Metrics) -> Result<(), Error> {
        if ledger.review()? > 0 {
            self.catalog_changed = true;
        }
        let start = Instant::now();
        if self.catalog_changed && start >= self.next_catalog_count {
            metrics.set_catalog(&ledger.read_catalog()?);
            self.catalog_changed = false;
            // However large the catalog grows, counting it takes at most a hundredth of the writer's time.
            self.next_catalog_count = start + start.elapsed() * 100;
        }
        Ok(())
    }
}
