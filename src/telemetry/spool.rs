//! The writer's use of the spool. Trouble with the spool is logged here, and never keeps a row from PostgreSQL.

use tracing::warn;

use crate::config::Config;
use crate::ledger::row::Row;
use crate::store::ledger::{Error, Ledger, Owners, Spool};

/// Keeps the rows that PostgreSQL could not take, and delivers them when it can.
pub struct SpoolWriter {
    spool: Spool,
    /// A failure is logged when it begins, and not for every batch.
    is_failing: bool,
}

impl SpoolWriter {
    /// `None` unless the ledger is in PostgreSQL.
    pub fn new(config: &Config) -> Option<Self> {
        config.ledger.url.as_ref()?;
        Some(Self { spool: Spool::new(&config.state, config.ledger.max_size), is_failing: false })
    }

    /// Says whether the rows are safe.
    pub fn add(&mut self, rows: &[Row], owners: &Owners) -> bool {
        match self.spool.add(rows, owners) {
            Ok(()) => self.is_failing = false,
            Err(error) => self.note_failure(&error),
        }
        !self.is_failing
    }

    /// Returns about how many rows now wait in `ledger` to be rolled up. It fails only if PostgreSQL does.
    pub fn deliver_some(&mut self, ledger: &mut Ledger) -> Result<usize, Error> {
        if self.waiting() == 0 {
            return Ok(0);
        }
        match self.spool.deliver_some(ledger) {
            Err(error) if !matches!(error, Error::Postgres(_)) => {
                self.note_failure(&error);
                Ok(0)
            }
            outcome => outcome,
        }
    }

    pub fn waiting(&mut self) -> usize {
        self.spool.waiting().inspect_err(|error| self.note_failure(error)).unwrap_or_default()
    }

    pub fn say_what_is_left(&mut self) {
        let rows = self.waiting();
        warn!(
            rows,
            spool = %self.spool.folder().display(),
            "rows have not reached PostgreSQL; the next start on this state folder sends them, as does `warmfront import`"
        );
    }

    fn note_failure(&mut self, error: &Error) {
        if !self.is_failing {
            let spool = self.spool.folder().display();
            warn!(%error, %spool, "cannot use the spool; rows are lost while PostgreSQL cannot be written");
        }
        self.is_failing = true;
    }
}
