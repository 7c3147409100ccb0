//! Reads one or more ledgers, while their proxies go on writing.

mod capacity;
mod report;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};

use super::rollup::each_waiting;
use super::{BUSY_TIMEOUT, Error, FILE_NAME, FORMATS, format};
use crate::ledger::report::Explanation;
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::misses::{Began, Place};
use crate::ledger::report::period::{Minute, minute_of};
use crate::ledger::report::sum_table::SumTable;

/// The ledgers of one or more replicas, which are read as one. Each is read as it stood when it was opened.
pub struct Ledgers(Vec<LedgerSnapshot>);

/// A ledger inside a read transaction.
struct LedgerSnapshot {
    path: PathBuf,
    connection: Connection,
}

impl Ledgers {
    /// Opens the ledgers in state folders, or ledger files themselves. One that is named twice counts once.
    pub fn open(folders: &[PathBuf]) -> anyhow::Result<Self> {
        let mut paths = BTreeSet::new();
        for folder in folders {
            let path = if folder.is_file() { folder.clone() } else { folder.join(FILE_NAME) };
            if !path.try_exists().with_context(|| unreadable(&path))? {
                bail!("there is no ledger at {}; pass the proxy's state folder with --state", path.display());
            }
            paths.insert(path.canonicalize().with_context(|| unreadable(&path))?);
        }
        let mut snapshots = Vec::new();
        for path in paths {
            let connection = begin_reading(&path).with_context(|| unreadable(&path))?;
            snapshots.push(LedgerSnapshot { path, connection });
        }
        let ledgers = Self(snapshots);
        ledgers.refuse_copies()?;
        Ok(ledgers)
    }

    /// Hands `show` the request with this id, if a ledger holds it.
    pub fn explain<T>(&self, id: &str, show: impl FnOnce(Explanation) -> T) -> anyhow::Result<Option<T>> {
        // An id begins with its request's time, and the table is indexed by that.
        let at = id.get(..12).and_then(|digits| i64::from_str_radix(digits, 16).ok());
        let found: Option<Vec<u8>> = self.find(|connection| {
            let query = "SELECT entry FROM requests WHERE at = ? AND id = ?";
            Ok(connection.query_row(query, params![at, id], |row| row.get(0)).optional()?)
        })?;
        let Some(bytes) = found else { return Ok(None) };
        let request = format::decode_request(&bytes).map_err(Error::from)?;
        let mut began = Began(None);
        if let Some(miss) = &request.miss {
            let key = Place::key(&request, miss);
            let mut misses = SumTable::default();
            misses.0.insert(key, Place::of(&request, miss));
            self.backdate(&mut misses, minute_of(request.at) + 1)?;
            began = misses.0[&key].began;
        }
        Ok(Some(show(Explanation::of(request, began))))
    }

    /// Two copies of a ledger are known by the later one holding the earlier one's last row.
    fn refuse_copies(&self) -> anyhow::Result<()> {
        for one in &self.0 {
            let Some(last) = last_row(&one.connection).with_context(|| unreadable(&one.path))? else { continue };
            for other in &self.0 {
                if other.path != one.path && holds_row(&other.connection, &last)? {
                    bail!(
                        "{} is a copy of {}, and would count twice; name only one",
                        one.path.display(),
                        other.path.display()
                    );
                }
            }
        }
        Ok(())
    }

    /// The part of `range` from its first request to its last.
    fn extent(&self, range: Range<Minute>) -> anyhow::Result<Range<Minute>> {
        const FIRST_AND_LAST_MINUTE: &str = "
            SELECT (SELECT min(start) FROM summaries WHERE span = 1 AND start >= ?1 AND start < ?2),
                   (SELECT max(start) FROM summaries WHERE span = 1 AND start >= ?1 AND start < ?2)";

        let mut minutes = BTreeSet::<Minute>::new();
        self.each(|connection| {
            let ends: [Option<Minute>; 2] =
                connection
                    .query_row(FIRST_AND_LAST_MINUTE, [range.start, range.end], |row| Ok([row.get(0)?, row.get(1)?]))?;
            minutes.extend(ends.into_iter().flatten());
            each_waiting_in(connection, &range, |request| {
                minutes.insert(minute_of(request.at));
            })
        })?;
        match (minutes.first(), minutes.last()) {
            (Some(&first), Some(&last)) => Ok(first..last + 1),
            _ => Ok(0..0),
        }
    }

    /// Runs `read` on each ledger, and names the ledger in any error.
    fn each<'a, T>(&'a self, mut read: impl FnMut(&'a Connection) -> Result<T, Error>) -> anyhow::Result<Vec<T>> {
        let mut results = Vec::new();
        for ledger in &self.0 {
            results.push(read(&ledger.connection).with_context(|| unreadable(&ledger.path))?);
        }
        Ok(results)
    }

    /// The first thing that `look_up` finds in any ledger.
    fn find<T>(&self, look_up: impl FnMut(&Connection) -> Result<Option<T>, Error>) -> anyhow::Result<Option<T>> {
        Ok(self.each(look_up)?.into_iter().flatten().next())
    }
}

/// Opens a ledger, and begins the transaction that keeps what we see of it from changing.
fn begin_reading(path: &Path) -> Result<Connection, Error> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA cache_size = -512; BEGIN")?;
    FORMATS.require_readable(&connection)?;
    Ok(connection)
}

/// What identifies a row across copies of a ledger.
struct RowIdentity {
    sequence: i64,
    id: String,
}

fn last_row(connection: &Connection) -> rusqlite::Result<Option<RowIdentity>> {
    let query = "SELECT sequence, id FROM requests ORDER BY sequence DESC LIMIT 1";
    connection.query_row(query, [], |row| Ok(RowIdentity { sequence: row.get(0)?, id: row.get(1)? })).optional()
}

fn holds_row(connection: &Connection, row: &RowIdentity) -> rusqlite::Result<bool> {
    let mut select = connection.prepare_cached("SELECT 1 FROM requests WHERE sequence = ? AND id = ?")?;
    select.exists(params![row.sequence, row.id])
}

/// Visits the rows in `range` that have not been rolled up.
fn each_waiting_in(
    connection: &Connection,
    range: &Range<Minute>,
    mut visit: impl FnMut(&RequestRecord),
) -> Result<(), Error> {
    each_waiting(connection, i64::MAX, |request| {
        if range.contains(&minute_of(request.at)) {
            visit(request);
        }
    })?;
    Ok(())
}

fn unreadable(path: &Path) -> String {
    format!("cannot read the ledger {}", path.display())
}
