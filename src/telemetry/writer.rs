//! Takes rows from the queue to the ledger.
//!
//! Trouble with it never fails a request. The rows that it costs are counted as lost.

use std::path::PathBuf;

use tracing::{info, warn};

use super::Telemetry;
use super::metrics::WriteResult;
use super::upkeep::{Schedule, Upkeep};
use crate::base::time::Time;
use crate::config::Config;
use crate::ledger::row::Row;
use crate::store::ledger::{Error, Ledger};

/// Writes batches of rows, and opens the ledger again when it has failed.
pub struct RowWriter {
    folder: PathBuf,
    /// `None` after a failure, until the ledger opens again.
    ledger: Option<Ledger>,
    /// A failure is logged when it begins and when it ends, and not for every batch.
    is_failing: bool,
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
        Self { folder: config.state.clone(), ledger: None, is_failing: false, upkeep: Upkeep::new(config) }
    }

    /// Writes the rows that are waiting in `telemetry`, and then does the ledger's upkeep.
    pub fn write_queued(&mut self, telemetry: &Telemetry, schedule: Schedule) {
        let metrics = &telemetry.metrics;
        let mut batch = RowBatch { rows: telemetry.queue.take(), is_appended: false };
        let outcome = self.write_or_start_anew(telemetry, &mut batch, schedule);
        let result = if batch.is_appended { WriteResult::Written } else { WriteResult::Lost };
        metrics.count_ledger_rows(result, batch.rows.len());
        match outcome {
            Err(error) if !self.is_failing => {
                warn!(%error, "cannot write the ledger; its rows are lost until it recovers");
                self.is_failing = true;
            }
            Ok(()) if self.is_failing && !batch.rows.is_empty() => {
                info!("the ledger can be written again");
                self.is_failing = false;
            }
            _ => {}
        }
        metrics.ledger_up.set((!self.is_failing).into());
    }

    /// A ledger that can never be written again is moved aside, and a new one takes its place.
    fn write_or_start_anew(
        &mut self,
        telemetry: &Telemetry,
        batch: &mut RowBatch,
        schedule: Schedule,
    ) -> Result<(), Error> {
        match self.write(telemetry, batch, schedule) {
            Err(error) if error.is_permanent() => {
                // A newer process may have upgraded the file meanwhile, and its records only look damaged.
                Ledger::check_format(&self.folder)?;
                let kept = Ledger::set_aside(&self.folder, Time::now())?;
                warn!(%error, kept = %kept.display(), "the ledger is unusable; starting a new one");
                self.write(telemetry, batch, schedule)
            }
            outcome => outcome,
        }
    }

    /// Any error leaves the ledger closed, so that the next write opens it afresh.
    fn write(&mut self, telemetry: &Telemetry, batch: &mut RowBatch, schedule: Schedule) -> Result<(), Error> {
        if self.ledger.as_ref().is_some_and(Ledger::has_left) {
            self.ledger = None;
            warn!("the ledger was deleted or moved, so it is opened anew");
        }
        let has_rows = !batch.rows.is_empty() && !batch.is_appended;
        let mut ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            None if self.is_failing && !has_rows => return Ok(()),
            None => self.open()?,
        };
        let owners = telemetry.tool_owners.lock().clone();
        if has_rows {
            let not_rolled_up = ledger.append(&batch.rows)?;
            batch.is_appended = true;
            ledger.catalog(&batch.rows, &owners)?;
            if not_rolled_up >= Ledger::ROLL_UP_AT {
                ledger.roll_up()?;
            }
        }
        self.upkeep.assign_owners(&mut ledger, owners)?;
        self.upkeep.roll_up_and_expire(&mut ledger, schedule)?;
        self.upkeep.share_dependents(&ledger, &telemetry.dependent_conversations, schedule)?;
        self.upkeep.review_catalog(&mut ledger, &telemetry.metrics)?;
        self.ledger = Some(ledger);
        Ok(())
    }

    fn open(&mut self) -> Result<Ledger, Error> {
        let mut ledger = Ledger::open(&self.folder)?;
        // Old rows are deleted first, because nothing else can make room on a full disk.
        self.upkeep.begin(&mut ledger)?;
        Ok(ledger)
    }
}
