//! `ledger.db`: a row for each request, summaries of them, and the catalog of the tools that clients offer.
//!
//! Rows are appended as they come. Now and then they are rolled up into summaries, and a mark moves past them in the
//! same transaction. A reader takes the summaries and the few rows beyond the mark, so it is both quick and up to date,
//! and neither a crash nor a second process on the same folder can count a row twice.

mod catalog;
mod format2;
mod migrate;
mod read;
mod rollup;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, OptionalExtension, ToSql, Transaction, TransactionBehavior, params};

use self::catalog::NotedDays;
pub use self::catalog::Owners;
pub use self::format::{Dependent, decode_dependents, encode_dependents};
// The rest of this module reads and writes only the newest format, and knows it by this name.
use self::format2 as format;
use self::migrate::FORMATS;
pub use self::read::Ledgers;
use super::clock::SavedClock;
use super::database::{Inodes, create_database, is_corrupt, used_bytes};
use crate::base::time::Time;
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::period::{SPANS, minute_of};
use crate::ledger::row::Row;

/// The ledger's name in the state folder.
pub const FILE_NAME: &str = "ledger.db";

const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;
                       PRAGMA journal_size_limit = 16777216;";
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
/// How many rows one call of [`Ledger::expire`] deletes.
const EXPIRED_AT_ONCE: usize = 20_000;
/// The name of the note that holds the retention clock.
const CLOCK_NOTE: &str = "clock";

/// Why a ledger could not be read or written.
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
    /// The file has a format that this version does not know.
    #[error("it has format {found}, and this version of warmfront reads format {newest}")]
    Format { found: i64, newest: i64 },
    /// A reader met an older format, which only the proxy upgrades.
    #[error(
        "it has format {found}, and this version of warmfront reads format {newest}; run this version's \
         `warmfront serve` on its folder to upgrade it, or read it with the version that wrote it"
    )]
    NotUpgraded { found: i64, newest: i64 },
}

impl Error {
    /// Whether the file is damaged, so that trying again cannot help. A file of another format is not damaged.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Sql(error) => is_corrupt(error),
            Self::Io(_) | Self::Format { .. } | Self::NotUpgraded { .. } => false,
            Self::Damaged(_) | Self::DamagedReview(_) => true,
        }
    }
}

/// A ledger that is open for writing. [`Ledgers`] reads them.
pub struct Ledger {
    connection: Connection,
    path: PathBuf,
    inodes: Inodes,
    noted: NotedDays,
}

impl Ledger {
    /// Opens the ledger in a state folder. It creates one if there is none, and upgrades one of an older format.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        Self::check_format(folder)?;
        super::create_private_folder(folder)?;
        create_database(&path)?;
        let mut connection = Connection::open(&path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.execute_batch(PRAGMAS)?;
        FORMATS.upgrade(&mut connection)?;
        Ok(Self { connection, inodes: Inodes::of(&path), path, noted: NotedDays::default() })
    }

    /// Fails if the folder has a ledger of a format that this version does not know, and changes nothing in it. Any other
    /// trouble is left for [`Self::open`] to find.
    pub fn check_format(folder: &Path) -> Result<(), Error> {
        let look = || {
            let connection = Connection::open_with_flags(folder.join(FILE_NAME), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // Closing the last connection would copy the write-ahead log into the file.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            FORMATS.require_known(&connection)
        };
        match look() {
            Err(error @ Error::Format { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether its files have been deleted or moved. If so, the write-ahead log is copied into the database file,
    /// because the log stays behind when an operator moves `ledger.db`.
    pub fn has_left(&self) -> bool {
        if self.inodes == Inodes::of(&self.path) {
            return false;
        }
        let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        true
    }

    /// If the file is larger than `max_size`, a cutoff for [`Self::trim`] that deletes its oldest thousand rows. The
    /// newest thousand are always spared, because something other than rows may be what fills the file.
    pub fn surplus(&self, max_size: usize) -> Result<Option<Time>, Error> {
        if used_bytes(&self.connection)? <= max_size {
            return Ok(None);
        }
        let query = "SELECT max(at) + 1 FROM (SELECT at FROM requests ORDER BY at LIMIT 1000)
                     WHERE at < (SELECT at FROM requests ORDER BY at DESC LIMIT 1 OFFSET 999)";
        let cutoff: Option<i64> = self.connection.query_row(query, [], |row| row.get(0))?;
        Ok(cutoff.map(|at| Time(at as u64)))
    }

    /// Moves an unusable ledger out of the way, and returns its new path.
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

    /// Writes all of the rows or none. Returns how many rows now wait to be rolled up.
    pub fn append(&mut self, rows: &[Row]) -> Result<usize, Error> {
        let transaction = self.begin()?;
        let mark = rollup::mark(&transaction)?;
        // We number the rows ourselves. Once retention had emptied the table, SQLite would start again from 1, which is
        // behind the mark.
        let last: Option<i64> = transaction.query_row("SELECT max(sequence) FROM requests", [], |row| row.get(0))?;
        let mut sequence = last.unwrap_or_default().max(mark);
        let mut insert = transaction.prepare_cached("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut bytes = Vec::new();
        for row in rows {
            let request = RequestRecord::from(row);
            bytes = format::encode_request(&request, bytes)?;
            sequence += 1;
            let RequestRecord { at, id, upstream, model, tenant, dollars, direct_dollars, .. } = request;
            insert.execute(params![
                sequence,
                millis(at),
                id,
                upstream,
                model,
                tenant,
                dollars,
                direct_dollars,
                bytes
            ])?;
        }
        drop(insert);
        transaction.commit()?;
        Ok((sequence - mark) as usize)
    }

    /// Deletes some of what is older than `cutoff`, and says whether more may be left. Each call is short.
    ///
    /// Rows go in the order in which they came. So one that was written while the clock was behind stays as long as its
    /// neighbours. One that is dated after `now` holds up no other.
    pub fn expire(&mut self, cutoff: Time, now: Time) -> Result<bool, Error> {
        let transaction = self.begin()?;
        // The unary plus makes SQLite search by sequence, and not by time.
        let mut select = transaction.prepare("SELECT sequence, at FROM requests WHERE +at <= ? ORDER BY sequence")?;
        let mut rows = select.query([millis(now)])?;
        let mut expired = 0;
        let mut last_expired = 0;
        while expired < EXPIRED_AT_ONCE
            && let Some(row) = rows.next()?
            && row.get::<_, i64>(1)? < millis(cutoff)
        {
            expired += 1;
            last_expired = row.get(0)?;
        }
        drop(rows);
        drop(select);
        transaction.execute("DELETE FROM requests WHERE sequence <= ? AND +at < ?", [last_expired, millis(cutoff)])?;
        delete_empty_periods(&transaction, cutoff)?;
        transaction.commit()?;
        Ok(expired == EXPIRED_AT_ONCE)
    }

    /// Deletes the rows before a cutoff that [`Self::surplus`] gave.
    pub fn trim(&mut self, cutoff: Time) -> Result<(), Error> {
        let transaction = self.begin()?;
        transaction.execute(
            "DELETE FROM requests WHERE sequence IN (SELECT sequence FROM requests WHERE at < ? LIMIT ?)",
            params![millis(cutoff), EXPIRED_AT_ONCE as i64],
        )?;
        delete_empty_periods(&transaction, cutoff)?;
        Ok(transaction.commit()?)
    }

    /// The retention clock as the last process left it. An older ledger has only the date of its last row.
    pub fn saved_clock(&self) -> Result<Option<SavedClock>, Error> {
        if let Some(saved) = self.note(CLOCK_NOTE)?.as_deref().and_then(SavedClock::decode) {
            return Ok(Some(saved));
        }
        let query = "SELECT at FROM requests ORDER BY sequence DESC LIMIT 1";
        let at: Option<i64> = self.connection.query_row(query, [], |row| row.get(0)).optional()?;
        Ok(at.map(|at| SavedClock::at(Time(at as u64))))
    }

    pub fn save_clock(&self, clock: SavedClock) -> Result<(), Error> {
        self.set_note(CLOCK_NOTE, &clock.encode())
    }

    /// Reads a note, which is a named value that outlives the process.
    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        read_note(&self.connection, name)
    }

    /// Writes a note, in place of any of the same name.
    pub fn set_note(&self, name: &str, value: &[u8]) -> Result<(), Error> {
        write_note(&self.connection, name, value)
    }

    /// Takes the write lock at once. A transaction that read first could not wait for another process's write.
    fn begin(&mut self) -> rusqlite::Result<Transaction<'_>> {
        self.connection.transaction_with_behavior(TransactionBehavior::Immediate)
    }
}

/// Deletes the summaries and loads of the periods before `cutoff` that have no rows left.
fn delete_empty_periods(connection: &Connection, cutoff: Time) -> rusqlite::Result<()> {
    let minute = minute_of(cutoff);
    for span in SPANS {
        connection.execute(
            "DELETE FROM summaries WHERE span = ?1 AND start <= ?2 - ?1
             AND NOT EXISTS (SELECT 1 FROM requests WHERE at >= start * 60000 AND at < (start + ?1) * 60000)",
            [span, minute],
        )?;
    }
    connection.execute(
        "DELETE FROM loads WHERE minute < ?
         AND NOT EXISTS (SELECT 1 FROM requests WHERE at >= minute * 60000 AND at < (minute + 1) * 60000)",
        [minute],
    )?;
    Ok(())
}

fn read_note<T: FromSql>(connection: &Connection, name: &str) -> Result<Option<T>, Error> {
    let mut select = connection.prepare_cached("SELECT value FROM notes WHERE name = ?")?;
    Ok(select.query_row([name], |row| row.get(0)).optional()?)
}

fn write_note(connection: &Connection, name: &str, value: impl ToSql) -> Result<(), Error> {
    connection.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?.execute(params![name, value])?;
    Ok(())
}

/// A column's bytes, without a copy.
fn blob<'a>(row: &'a rusqlite::Row, column: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_blob()?)
}

/// A time as SQLite holds it.
fn millis(time: Time) -> i64 {
    i64::try_from(time.0).unwrap_or(i64::MAX)
}
