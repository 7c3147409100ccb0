//! Takes rows from the queue to the ledger and the audit log, and does the ledger's upkeep.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tracing::{info, warn};

use super::Telemetry;
use crate::base::time::Time;
use crate::config::Config;
use crate::ledger::row::Row;
use crate::store::audit::AuditLog;
use crate::store::ledger::{Error, Ledger, Owners};

/// Waking for each row would cost more than writing it.
pub const TICK: Duration = Duration::from_millis(100);

pub struct Writer {
    folder: PathBuf,
    retention: Duration,
    max_size: usize,
    audit: Option<AuditLog>,
    audit_failing: bool,
    /// `None` after a failure, until it opens again.
    ledger: Option<Ledger>,
    failing: bool,
    owners: Arc<Owners>,
    last_upkeep: Time,
    expiring: bool,
    was_full: bool,
    catalog_changed: bool,
    next_census: Instant,
    next_sharing: Instant,
    /// The dependent conversations, as this process last stored them.
    shared: Vec<u8>,
}

impl Writer {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let audit =
            config.gate.audit_log.as_deref().map(|path| {
                AuditLog::open(path).with_context(|| format!("cannot open the audit log {}", path.display()))
            });
        Ok(Self {
            folder: config.state.clone(),
            retention: config.ledger.retention,
            max_size: config.ledger.max_size,
            audit: audit.transpose()?,
            audit_failing: false,
            ledger: None,
            failing: false,
            owners: Arc::new([]),
            last_upkeep: Time::default(),
            expiring: false,
            was_full: false,
            catalog_changed: true,
            next_census: Instant::now(),
            next_sharing: Instant::now(),
            shared: Vec::new(),
        })
    }

    /// Trouble with the ledger costs rows, which are counted, and never a request.
    pub fn tick(&mut self, admin: &Telemetry, closing: bool) {
        let rows = admin.queue.take();
        self.audit(admin, &rows);
        let mut written = false;
        let mut outcome = self.write(admin, &rows, closing, &mut written);
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_permanent()) {
            outcome = Ledger::set_aside(&self.folder, Time::now()).map_err(Error::from).map(|path| {
                warn!(%error, kept = %path.display(), "the ledger is unusable; starting a new one");
            });
            outcome =
                outcome.and_then(|()| self.write(admin, if written { &[] } else { &rows }, closing, &mut written));
        }
        admin.metrics.ledger_rows.with_label_values(&[result(written)]).inc_by(rows.len() as u64);
        match outcome {
            Err(error) if !self.failing => {
                warn!(%error, "cannot write the ledger; its rows are lost until it recovers");
                self.failing = true;
            }
            Ok(()) if self.failing && !rows.is_empty() => {
                info!("the ledger can be written again");
                self.failing = false;
            }
            _ => {}
        }
        admin.metrics.ledger_up.set((!self.failing).into());
    }

    fn write(&mut self, admin: &Telemetry, rows: &[Row], closing: bool, written: &mut bool) -> Result<(), Error> {
        if self.ledger.take_if(|ledger| ledger.has_left()).is_some() {
            warn!("the ledger was deleted or moved, so it is opened anew");
        }
        let mut ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            None if self.failing && rows.is_empty() => return Ok(()),
            None => self.open()?,
        };
        let owners = admin.owners.lock().clone();
        if !rows.is_empty() {
            let waiting = ledger.append(rows)?;
            *written = true;
            ledger.catalog(rows, &owners)?;
            if waiting >= Ledger::ROLL_UP_AT {
                ledger.roll_up()?;
            }
        }
        if !Arc::ptr_eq(&owners, &self.owners) {
            ledger.assign_owners(&owners)?;
            self.owners = owners;
        }
        self.keep_up(&mut ledger, closing)?;
        self.share_dependents(admin, &ledger, closing)?;
        self.review(admin, &mut ledger)?;
        self.ledger = Some(ledger);
        Ok(())
    }

    fn open(&self) -> Result<Ledger, Error> {
        let mut ledger = Ledger::open(&self.folder)?;
        // Deleting is the one thing that can make room on a full disk.
        ledger.expire(self.cutoff(Time::now()))?;
        Ok(ledger)
    }

    /// By the wall clock, which may jump either way.
    fn keep_up(&mut self, ledger: &mut Ledger, closing: bool) -> Result<(), Error> {
        let now = Time::now();
        let due = closing || now < self.last_upkeep || now.since(self.last_upkeep) >= UPKEEP.min(self.retention);
        if due {
            self.last_upkeep = now;
            self.catalog_changed = true;
            ledger.roll_up()?;
            ledger.prune_catalog(self.cutoff(now))?;
        }
        if due || self.expiring {
            let surplus = ledger.surplus(self.max_size)?;
            if surplus.is_some() && !std::mem::replace(&mut self.was_full, true) {
                warn!("the ledger has reached ledger.max_size, so its oldest rows go before their time");
            }
            self.expiring = ledger.expire(self.cutoff(now).max(surplus.unwrap_or_default()))? || surplus.is_some();
        }
        Ok(())
    }

    /// They are kept across restarts, as a gauge that fell to zero would say that it is safe to remove the proxy.
    /// In a rolling restart two processes write them, so each first takes in the other's.
    fn share_dependents(&mut self, admin: &Telemetry, ledger: &Ledger, closing: bool) -> Result<(), Error> {
        if closing || Instant::now() >= self.next_sharing {
            self.next_sharing = Instant::now() + SHARING;
            let stored = ledger.note(DEPENDENTS)?.unwrap_or_default();
            if !stored.is_empty() && stored != self.shared {
                admin.dependents.merge(&stored)?;
            }
            self.shared = admin.dependents.save(Time::now())?;
            if self.shared != stored {
                ledger.set_note(DEPENDENTS, &self.shared)?;
            }
        }
        Ok(())
    }

    /// A few tools a tick, so that a flood of new ones holds up no row.
    fn review(&mut self, admin: &Telemetry, ledger: &mut Ledger) -> Result<(), Error> {
        self.catalog_changed |= ledger.review()? > 0;
        let start = Instant::now();
        if self.catalog_changed && start >= self.next_census {
            admin.metrics.set_catalog(&ledger.read_catalog()?);
            self.catalog_changed = false;
            // However large the catalog grows, counting it takes a hundredth of the time.
            self.next_census = start + start.elapsed() * 100;
        }
        Ok(())
    }

    fn cutoff(&self, now: Time) -> Time {
        Time(now.0.saturating_sub(self.retention.as_millis() as u64))
    }

    fn audit(&mut self, admin: &Telemetry, rows: &[Row]) {
        let lines: usize = rows.iter().map(|row| row.calls.len()).sum();
        let Some(log) = self.audit.as_ref().filter(|_| lines > 0) else { return };
        let outcome = log.append(rows);
        if let (Err(error), false) = (&outcome, self.audit_failing) {
            warn!(%error, "cannot write the audit log; its lines are lost until it recovers");
        }
        self.audit_failing = outcome.is_err();
        admin.metrics.audit_lines.with_label_values(&[result(outcome.is_ok())]).inc_by(lines as u64);
    }
}

pub fn result(written: bool) -> &'static str {
    if written { "written" } else { "lost" }
}

const UPKEEP: Duration = Duration::from_secs(60);
const SHARING: Duration = Duration::from_secs(2);
const DEPENDENTS: &str = "dependents";
