//! Reads one or more ledgers, while their proxies go on writing.

mod capacity;
mod report;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::database::{Database, Postgres, Sqlite, values};
use super::retention::horizon;
use super::rollup::each_waiting;
use super::{Error, FILE_NAME, format, other_ids};
use crate::config::PostgresUrl;
use crate::ledger::report::Explanation;
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::matches::{MOST_MATCHES, Matches, trace_id_in};
use crate::ledger::report::misses::{Began, Place};
use crate::ledger::report::period::{DAY, Minute, minute_of};
use crate::ledger::report::sum_table::SumTable;

/// The ledgers of one or more replicas, which are read as one. Each is read as it stood when it was opened.
pub struct Ledgers(Vec<LedgerSnapshot>);

/// A ledger inside a read transaction.
struct LedgerSnapshot {
    /// Its path or its address, for errors.
    name: String,
    database: Database,
}

impl Ledgers {
    /// Opens the ledgers in state folders, or ledger files themselves. One that is named twice counts once.
    pub fn open(folders: &[PathBuf]) -> anyhow::Result<Self> {
        let paths: BTreeSet<_> = folders.iter().map(|folder| find_file(folder)).collect::<Result<_, _>>()?;
        let mut snapshots = Vec::new();
        for path in paths {
            let name = path.display().to_string();
            let sqlite = Sqlite::open_to_read(&path).with_context(|| unreadable(&name))?;
            snapshots.push(LedgerSnapshot { name, database: Database::Sqlite(sqlite) });
        }
        let ledgers = Self(snapshots);
        ledgers.refuse_copies()?;
        Ok(ledgers)
    }

    /// Opens a fleet's ledger.
    pub fn connect(url: &PostgresUrl) -> anyhow::Result<Self> {
        let postgres = Postgres::open_to_read(url).with_context(|| unreadable(url))?;
        Ok(Self(vec![LedgerSnapshot { name: url.to_string(), database: Database::Postgres(postgres) }]))
    }

    /// Hands `show` the requests that have this id, if any has. The id is ours, one of a request's
    /// [`RequestRecord::other_ids`], or a `traceparent`.
    pub fn explain<T>(&self, id: &str, show: impl FnOnce(Matches) -> T) -> anyhow::Result<Option<T>> {
        let mut found = self.each(|database| find_by_our_id(database, id))?.concat();
        if found.is_empty() {
            found = self.each(|database| other_ids::find(database, id))?.concat();
        }
        // This comes last, because a provider's id can look like a trace id too.
        if found.is_empty()
            && let Some(trace_id) = trace_id_in(id).filter(|trace_id| trace_id != id)
        {
            found = self.each(|database| other_ids::find(database, &trace_id))?.concat();
        }
        let mut requests = Vec::new();
        let mut misses = SumTable::default();
        for bytes in &found {
            let request = format::decode_request(bytes).map_err(Error::from)?;
            if let Some(miss) = &request.miss {
                misses.add(Place::key(&request, miss), Place::of(&request, miss));
            }
            requests.push(request);
        }
        requests.sort_by_key(|request| (request.at, request.id));
        let more = requests.len() > MOST_MATCHES;
        requests.truncate(MOST_MATCHES);
        let Some(last) = requests.last() else { return Ok(None) };
        self.backdate(&mut misses, minute_of(last.at) + 1)?;
        let mut explanations = Vec::new();
        for request in requests {
            let began = match &request.miss {
                Some(miss) => misses.0[&Place::key(&request, miss)].began,
                None => Began(None),
            };
            explanations.push(Explanation::of(request, began));
        }
        Ok(Some(show(Matches { requests: explanations, more })))
    }

    /// Two copies of a ledger are known by the later one holding the earlier one's last row.
    fn refuse_copies(&self) -> anyhow::Result<()> {
        for one in &self.0 {
            let Some(last) = last_row(&one.database).with_context(|| unreadable(&one.name))? else { continue };
            for other in &self.0 {
                if other.name != one.name && holds_row(&other.database, &last)? {
                    bail!("{} is a copy of {}, and would count twice; name only one", one.name, other.name);
                }
            }
        }
        Ok(())
    }

    /// The part of `range` from its first request to its last, of those whose rows are still kept.
    fn extent(&self, range: Range<Minute>) -> anyhow::Result<Range<Minute>> {
        let mut minutes = BTreeSet::<Minute>::new();
        self.each(|database| {
            minutes.extend(first_and_last_minute(database, 1, &range)?);
            each_waiting_in(database, &range, |request| {
                minutes.insert(minute_of(request.at));
            })
        })?;
        Ok(spanning(&minutes))
    }

    /// Like [`Self::extent`], but with the days whose rows have expired. A range that reaches into one gets all of it.
    fn extent_with_old_days(&self, mut range: Range<Minute>) -> anyhow::Result<Range<Minute>> {
        let horizon = self.horizon()?;
        if range.start >= horizon {
            return self.extent(range);
        }
        range.start -= range.start % DAY;
        if range.end < horizon.next_multiple_of(DAY) {
            range.end = range.end.next_multiple_of(DAY);
        }
        let old_days = range.start..range.end.min(horizon);
        let mut minutes =
            BTreeSet::from_iter(self.each(|database| first_and_last_minute(database, DAY, &old_days))?.concat());
        let recent = self.extent(range)?;
        if !recent.is_empty() {
            minutes.extend([recent.start, recent.end - 1]);
        }
        Ok(spanning(&minutes))
    }

    /// Before this minute, some ledger knows only whole days.
    fn horizon(&self) -> anyhow::Result<Minute> {
        Ok(self.each(horizon)?.into_iter().max().unwrap_or_default())
    }

    /// Runs `read` on each ledger, and names the ledger in any error.
    fn each<'a, T>(&'a self, mut read: impl FnMut(&'a Database) -> Result<T, Error>) -> anyhow::Result<Vec<T>> {
        let mut results = Vec::new();
        for ledger in &self.0 {
            results.push(read(&ledger.database).with_context(|| unreadable(&ledger.name))?);
        }
        Ok(results)
    }

    /// The first thing that `look_up` finds in any ledger.
    fn find<T>(&self, look_up: impl FnMut(&Database) -> Result<Option<T>, Error>) -> anyhow::Result<Option<T>> {
        Ok(self.each(look_up)?.into_iter().flatten().next())
    }
}

/// The real path of the ledger in a state folder, or of a ledger file itself.
pub(super) fn find_file(folder: &Path) -> anyhow::Result<PathBuf> {
    let path = if folder.is_file() { folder.to_owned() } else { folder.join(FILE_NAME) };
    if !path.try_exists().with_context(|| unreadable(path.display()))? {
        bail!(
            "there is no ledger at {}; pass the proxy's state folder with --state, or its PostgreSQL with --ledger",
            path.display()
        );
    }
    path.canonicalize().with_context(|| unreadable(path.display()))
}

/// The `entry` column of the row with this id. The id begins with its request's time, and the table is indexed by that.
fn find_by_our_id(database: &Database, id: &str) -> Result<Vec<Vec<u8>>, Error> {
    let at = id.get(..12).and_then(|digits| i64::from_str_radix(digits, 16).ok());
    database.all("SELECT entry FROM requests WHERE at = ?1 AND id = ?2", &values![at, id], |row| row.get(0))
}

/// Where the stored periods of `span` minutes that start in `range` begin and end. It is empty if there is none.
fn first_and_last_minute(database: &Database, span: Minute, range: &Range<Minute>) -> Result<Vec<Minute>, Error> {
    let mut minutes = Vec::new();
    for end in ["min(start)", "max(start) + ?1 - 1"] {
        let select = format!("SELECT {end} FROM summaries WHERE span = ?1 AND start >= ?2 AND start < ?3");
        let minute = database.integer(&select, &values![span, range.start, range.end])?;
        minutes.extend(minute.map(|minute| minute as Minute));
    }
    Ok(minutes)
}

/// The shortest range that holds these minutes.
fn spanning(minutes: &BTreeSet<Minute>) -> Range<Minute> {
    match (minutes.first(), minutes.last()) {
        (Some(&first), Some(&last)) => first..last + 1,
        _ => 0..0,
    }
}

/// What identifies a row across copies of a ledger.
struct RowIdentity {
    sequence: i64,
    id: String,
}

fn last_row(database: &Database) -> Result<Option<RowIdentity>, Error> {
    let select = "SELECT sequence, id FROM requests ORDER BY sequence DESC LIMIT 1";
    Ok(database.all(select, &[], |row| Ok(RowIdentity { sequence: row.get(0)?, id: row.get(1)? }))?.pop())
}

fn holds_row(database: &Database, row: &RowIdentity) -> Result<bool, Error> {
    let select = "SELECT sequence FROM requests WHERE sequence = ?1 AND id = ?2";
    Ok(database.integer(select, &values![row.sequence, &row.id])?.is_some())
}

/// Visits the rows in `range` that have not been rolled up.
fn each_waiting_in(
    database: &Database,
    range: &Range<Minute>,
    mut visit: impl FnMut(&RequestRecord),
) -> Result<(), Error> {
    each_waiting(database, |request| {
        if range.contains(&minute_of(request.at)) {
            visit(request);
        }
    })
}

pub(super) fn unreadable(name: impl Display) -> String {
    format!("cannot read the ledger {name}")
}
