//! `ledger.db`: a row for each request, summaries of them, and the catalog of live tools.
//!
//! Rows are appended as they come. Now and then they are rolled up, and a mark moves past them in the same
//! transaction. A reader takes the summaries and the few rows beyond the mark, so it is both quick and up to date, and
//! neither a crash nor a second process on the same folder can count a row twice.

mod catalog;
mod read;
mod rollup;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OptionalExtension, ToSql, Transaction, TransactionBehavior, params};

pub use self::catalog::Owners;
pub use self::read::Ledgers;
use super::database::{Inodes, create_database, used_bytes};
use crate::base::time::Time;
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::period::{SPANS, minute_of};
use crate::ledger::row::Row;

pub const FILE_NAME: &str = "ledger.db";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("a record is damaged ({0})")]
    Damaged(#[from] postcard::Error),
    #[error("a tool's review is damaged ({0})")]
    DamagedReview(#[from] serde_json::Error),
    #[error("it has format {0}, and this version of warmfront reads format {FORMAT}")]
    Format(i64),
}

impl Error {
    /// Whether the file itself is at fault, so that trying again cannot help.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Sql(error) => {
                matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
            }
            Self::Io(_) => false,
            Self::Damaged(_) | Self::DamagedReview(_) | Self::Format(_) => true,
        }
    }
}

/// The writing end.
pub struct Ledger {
    connection: Connection,
    path: PathBuf,
    inodes: Inodes,
    /// The day on which each offer and tool was last written to the catalog.
    noted: foldhash::HashMap<i64, u32>,
}

impl Ledger {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        super::create_private_folder(folder)?;
        create_database(&path)?;
        let connection = Connection::open(&path)?;
        let mut ledger = Self { connection, inodes: Inodes::of(&path), path, noted: Default::default() };
        ledger.connection.busy_timeout(BUSY_TIMEOUT)?;
        ledger.connection.execute_batch(PRAGMAS)?;
        let transaction = ledger.begin()?;
        match format_of(&transaction)? {
            0 => {
                transaction.execute_batch(include_str!("schema.sql"))?;
                transaction.pragma_update(None, "user_version", FORMAT)?;
            }
            FORMAT => {}
            other => return Err(Error::Format(other)),
        }
        transaction.commit()?;
        ledger.inodes = Inodes::of(&ledger.path);
        Ok(ledger)
    }

    /// Whether its files have been deleted or moved. A moved file is then given all its rows, as its log stays behind.
    pub fn has_left(&self) -> bool {
        let has_left = self.inodes != Inodes::of(&self.path);
        if has_left {
            let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
        has_left
    }

    /// For a file past `max_size`, a time before which its oldest rows lie. The newest stay, whatever fills it.
    pub fn surplus(&self, max_size: usize) -> Result<Option<Time>, Error> {
        if used_bytes(&self.connection)? <= max_size {
            return Ok(None);
        }
        let query = "SELECT max(at) + 1 FROM (SELECT at FROM requests ORDER BY at LIMIT 1000)
                     WHERE at < (SELECT at FROM requests ORDER BY at DESC LIMIT 1 OFFSET 999)";
        Ok(self.connection.query_row(query, [], |row| row.get::<_, Option<i64>>(0))?.map(|at| Time(at as u64)))
    }

    /// Moves an unusable ledger out of the way, and says where to.
    pub fn set_aside(folder: &Path, now: Time) -> std::io::Result<PathBuf> {
        let name = format!("{FILE_NAME}.unusable-{}", now.0);
        for suffix in ["-wal", "-shm", ""] {
            let old = folder.join(format!("{FILE_NAME}{suffix}"));
            if old.exists() {
                fs::rename(old, folder.join(format!("{name}{suffix}")))?;
            }
        }
        Ok(folder.join(name))
    }

    /// Writes all of the rows or none. Returns how many now wait to be rolled up.
    pub fn append(&mut self, rows: &[Row]) -> Result<usize, Error> {
        let transaction = self.begin()?;
        let mark = rollup::mark(&transaction)?;
        // SQLite would number from 1 again once retention has emptied the table, which is behind the mark.
        let last: Option<i64> = transaction.query_row("SELECT max(sequence) FROM requests", [], |row| row.get(0))?;
        let mut sequence = last.unwrap_or_default().max(mark);
        let mut insert = transaction.prepare_cached("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut bytes = Vec::new();
        for row in rows {
            let entry = RequestRecord::from(row);
            bytes.clear();
            bytes = postcard::to_extend(&entry, bytes)?;
            sequence += 1;
            let RequestRecord { id, upstream, model, tenant, dollars, direct_dollars, .. } = entry;
            let at = millis(row.at);
            insert.execute(params![sequence, at, id, upstream, model, tenant, dollars, direct_dollars, bytes])?;
        }
        drop(insert);
        transaction.commit()?;
        Ok((sequence - mark) as usize)
    }

    /// Deletes some of what is older than `cutoff`, and says whether more is left. Each call is short.
    pub fn expire(&mut self, cutoff: Time) -> Result<bool, Error> {
        let transaction = self.begin()?;
        let deleted = transaction.execute(
            "DELETE FROM requests WHERE sequence IN (SELECT sequence FROM requests WHERE at < ? LIMIT ?)",
            params![millis(cutoff), EXPIRED_AT_ONCE as i64],
        )?;
        let minute = minute_of(cutoff);
        for span in SPANS {
            transaction.execute("DELETE FROM summaries WHERE span = ?1 AND start <= ?2 - ?1", [span, minute])?;
        }
        transaction.execute("DELETE FROM loads WHERE minute < ?", [minute])?;
        transaction.commit()?;
        Ok(deleted == EXPIRED_AT_ONCE)
    }

    /// A value that outlives the process.
    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        note(&self.connection, name)
    }

    pub fn set_note(&self, name: &str, value: &[u8]) -> Result<(), Error> {
        set_note(&self.connection, name, value)
    }

    fn begin(&mut self) -> rusqlite::Result<Transaction<'_>> {
        self.connection.transaction_with_behavior(TransactionBehavior::Immediate)
    }
}

fn format_of(connection: &Connection) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn note<T: FromSql>(connection: &Connection, name: &str) -> Result<Option<T>, Error> {
    let mut select = connection.prepare_cached("SELECT value FROM notes WHERE name = ?")?;
    Ok(select.query_row([name], |row| row.get(0)).optional()?)
}

fn set_note(connection: &Connection, name: &str, value: impl ToSql) -> Result<(), Error> {
    connection.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?.execute(params![name, value])?;
    Ok(())
}

fn blob<'a>(row: &'a rusqlite::Row, column: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_blob()?)
}

fn millis(time: Time) -> i64 {
    i64::try_from(time.0).unwrap_or(i64::MAX)
}

/// Covers the schema and every stored struct.
const FORMAT: i64 = 1;
const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;
                       PRAGMA journal_size_limit = 16777216;";
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
const EXPIRED_AT_ONCE: usize = 20_000;
