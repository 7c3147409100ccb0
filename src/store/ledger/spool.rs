//! The spool, where rows wait in the state folder while PostgreSQL cannot be written.
//!
//! It is a SQLite ledger that is never rolled up. Its mark follows the rows that have been delivered, and those are
//! deleted. A crash between the two only sends some again, and PostgreSQL passes over a row that it has.

use std::path::{Path, PathBuf};

use tracing::warn;

use super::database::values;
use super::import::read_rows;
use super::notes::set_number;
use super::{Error, FILE_NAME, Ledger, Owners, Sequences, format, rollup};
use crate::base::time::Time;
use crate::ledger::row::Row;

/// The spool's folder in the state folder.
const FOLDER_NAME: &str = "spool";

/// The rows that have yet to reach PostgreSQL. Its file is created at the first outage.
pub struct Spool {
    folder: PathBuf,
    max_size: usize,
    /// `None` until it is needed, and after a failure.
    file: Option<Ledger>,
}

impl Spool {
    pub fn new(state: &Path, max_size: usize) -> Self {
        Self { folder: state.join(FOLDER_NAME), max_size, file: None }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Keeps all of the rows or none.
    pub fn add(&mut self, rows: &[Row], owners: &Owners) -> Result<(), Error> {
        let max_size = self.max_size;
        self.with_file(|file| if file.is_larger_than(max_size)? { Err(Error::Full) } else { file.append(rows) })?;
        // The rows are safe, and the catalog can learn these tools from their next conversation.
        let _ = self.with_file(|file| file.catalog(rows, owners));
        Ok(())
    }

    /// How many rows wait, those of an earlier process included.
    pub fn waiting(&mut self) -> Result<usize, Error> {
        if self.file.is_none() && !self.folder.join(FILE_NAME).exists() {
            return Ok(0);
        }
        let Sequences { mark, last } = self.with_file(|file| Sequences::read(&file.database))?;
        Ok((last - mark) as usize)
    }

    /// Moves the oldest few thousand rows to `ledger`. The tools that were offered meanwhile go with the last of them.
    /// Returns about how many rows now wait there to be rolled up.
    pub fn deliver_some(&mut self, ledger: &mut Ledger) -> Result<usize, Error> {
        self.with_file(|file| {
            let rows = read_rows(&file.database, 0)?;
            let Some(last) = rows.last() else { return Ok(0) };
            let appended = ledger.append_copies(&rows)?;
            if Sequences::read(&file.database)?.last == last.sequence {
                ledger.copy_catalog(&file.database)?;
                file.prune_catalog(Time::now())?;
            }
            let transaction = file.database.begin()?;
            transaction.execute("DELETE FROM requests WHERE sequence <= ?1", &values![last.sequence])?;
            set_number(&transaction, format::ROLLED_UP, rollup::mark(&transaction)?.max(last.sequence))?;
            transaction.commit()?;
            Ok(appended.waiting)
        })
    }

    /// An error leaves the file closed, and a damaged one is moved aside, so that the next use begins afresh.
    fn with_file<T>(&mut self, work: impl FnOnce(&mut Ledger) -> Result<T, Error>) -> Result<T, Error> {
        let file = match self.file.take() {
            Some(file) if !file.has_left() => Ok(file),
            _ => Ledger::open(&self.folder),
        };
        let outcome = file.and_then(|mut file| {
            let result = work(&mut file)?;
            self.file = Some(file);
            Ok(result)
        });
        if let Err(error) = &outcome
            && error.is_permanent()
        {
            let kept = Ledger::set_aside(&self.folder, Time::now())?;
            warn!(%error, kept = %kept.display(), "the spool is unusable; starting a new one");
        }
        outcome
    }
}
