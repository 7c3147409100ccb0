//! Takes rows from the queue to the ledger.
//!
//! Trouble with it never fails a request. Rows that PostgreSQL cannot take wait in the spool, and any others that the
//! trouble costs are counted as lost.

use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::Telemetry;
use super::metrics::WriteResult;
use super::spool::SpoolWriter;
use super::upkeep::{Schedule, Upkeep};
use crate::base::time::Time;
use crate::config::Config;
use crate::ledger::row::Row;
use crate::store::ledger::{Error, Ledger, Location};

/// How long PostgreSQL is left alone after a failure. An attempt can take seconds, in which no row reaches the spool.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Writes batches of rows, and opens the ledger again when it has failed.
pub struct RowWriter {
    location: Location,
    /// `None` after a failure, until the ledger opens again.
    ledger: Option<Ledger>,
    /// A failure is logged when it begins and when it ends, and not for every batch.
    is_failing: bool,
    /// Only a ledger in PostgreSQL has one.
    spool: Option<SpoolWriter>,
    next_attempt: Instant,
    upkeep: Upkeep,
}

/// The rows of one write.
struct RowBatch {
    rows: Vec<Row>,
    /// A later step can fail after the rows are safe, and then they must not be written again or counted as lost.
    is_appended: bool,
}

impl RowWriter {
    pub fn new(config: &Config) -> Self {
        Self {
            location: Location::of(config),
            ledger: None,
            is_failing: false,
            spool: SpoolWriter::new(config),
            next_attempt: Instant::now(),
            upkeep: Upkeep::new(config),
        }
    }

    /// Writes the rows that are waiting in `telemetry`, and then does the ledger's upkeep.
    pub fn write_queued(&mut self, telemetry: &Telemetry, schedule: Schedule) {
        let metrics = &telemetry.metrics;
        let mut batch = RowBatch { rows: telemetry.queue.take(), is_appended: false };
        if self.is_worth_trying(&batch, schedule) {
            let outcome = self.write_or_start_anew(telemetry, &mut batch, schedule);
            self.note_outcome(outcome);
        }
        if let Some(spool) = &mut self.spool {
            if !batch.is_appended && !batch.rows.is_empty() {
                batch.is_appended = spool.add(&batch.rows, &telemetry.tool_owners());
            }
            metrics.ledger_spooled_rows.set(spool.waiting() as i64);
        }
        let result = if batch.is_appended { WriteResult::Written } else { WriteResult::Lost };
        metrics.count_ledger_rows(result, batch.rows.len());
        metrics.ledger_up.set((!self.is_failing).into());
    }

    /// Gives PostgreSQL a little time to take the spool's rows, since the state folder may not outlive the process.
    pub fn empty_spool(&mut self, telemetry: &Telemetry, patience: Duration) {
        let deadline = Instant::now() + patience;
        while let Some(spool) = &mut self.spool
            && spool.waiting() > 0
        {
            if Instant::now() >= deadline {
                return spool.say_what_is_left();
            }
            std::thread::sleep(super::LEDGER_DELAY);
            self.write_queued(telemetry, Schedule::WhenDue);
        }
    }

    fn is_worth_trying(&self, batch: &RowBatch, schedule: Schedule) -> bool {
        if !self.is_failing {
            return true;
        }
        match self.location {
            // Only new rows can show that a full disk has room again.
            Location::Folder(_) => !batch.rows.is_empty(),
            Location::Postgres(_) => schedule == Schedule::Now || Instant::now() >= self.next_attempt,
        }
    }

    fn note_outcome(&mut self, outcome: Result<(), Error>) {
        match &outcome {
            Err(error) if !self.is_failing && self.spool.is_some() => {
                warn!(%error, ledger = %self.location, "cannot write the ledger; its rows wait in the state folder");
            }
            Err(error) if !self.is_failing => {
                warn!(%error, "cannot write the ledger; its rows are lost until it recovers");
            }
            Ok(()) if self.is_failing => info!("the ledger can be written again"),
            _ => {}
        }
        self.is_failing = outcome.is_err();
        self.next_attempt = Instant::now() + RETRY_INTERVAL;
    }

    /// A file that can never be written again is moved aside, and a new one takes its place.
    fn write_or_start_anew(
        &mut self,
        telemetry: &Telemetry,
        batch: &mut RowBatch,
        schedule: Schedule,
    ) -> Result<(), Error> {
        match (self.write(telemetry, batch, schedule), &self.location) {
            (Err(error), Location::Folder(folder)) if error.is_permanent() => {
                // A newer process may have upgraded the file meanwhile, and its records only look damaged.
                Ledger::check_format(folder)?;
                let kept = Ledger::set_aside(folder, Time::now())?;
                warn!(%error, kept = %kept.display(), "the ledger is unusable; starting a new one");
                self.write(telemetry, batch, schedule)
            }
            (outcome, _) => outcome,
        }
    }

    /// Any error leaves the ledger closed, so that the next write opens it afresh.
    fn write(&mut self, telemetry: &Telemetry, batch: &mut RowBatch, schedule: Schedule) -> Result<(), Error> {
        if self.ledger.as_ref().is_some_and(Ledger::has_left) {
            self.ledger = None;
            warn!("the ledger was deleted or moved, so it is opened anew");
        }
        let mut ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            None => self.open()?,
        };
        let owners = telemetry.tool_owners();
        let mut not_rolled_up = 0;
        if let Some(spool) = &mut self.spool {
            not_rolled_up = spool.deliver_some(&mut ledger)?;
        }
        if !batch.rows.is_empty() && !batch.is_appended {
            not_rolled_up = ledger.append(&batch.rows)?.waiting;
            batch.is_appended = true;
            ledger.catalog(&batch.rows, &owners)?;
        }
        if not_rolled_up >= Ledger::ROLL_UP_AT {
            ledger.roll_up()?;
        }
        self.upkeep.assign_owners(&mut ledger, owners)?;
        self.upkeep.roll_up_and_expire(&mut ledger, schedule)?;
        self.upkeep.share_dependents(&ledger, &telemetry.dependent_conversations, schedule)?;
        self.upkeep.review_catalog(&mut ledger, &telemetry.metrics)?;
        self.ledger = Some(ledger);
        Ok(())
    }

    fn open(&mut self) -> Result<Ledger, Error> {
        let mut ledger = self.location.open_to_write()?;
        // Old rows are deleted first, because nothing else can make room on a full disk.
        self.upkeep.begin(&mut ledger)?;
        Ok(ledger)
    }
}
