//! Reads one or more ledgers, while their proxies go on writing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use postcard::{from_bytes, to_stdvec};
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};

use super::catalog::{self, StoredOffer};
use super::rollup::{each_waiting, stored_summary};
use super::{BUSY_TIMEOUT, Error, FILE_NAME, FORMAT, blob, format_of, millis};
use crate::base::time::Time;
use crate::ledger::capacity::load::{Load, Loads};
use crate::ledger::capacity::{CapacityPlan, Growth, Sweep};
use crate::ledger::report::catalog::ToolInventory;
use crate::ledger::report::entry::{RequestRecord, ShortId};
use crate::ledger::report::period::{DAY, Minute, cover, minute_of, start_of};
use crate::ledger::report::summary::Summary;
use crate::ledger::report::totals::Totals;
use crate::ledger::report::{Explanation, Offered, Report, Timeline};

/// Each is read as it stood when it was opened.
pub struct Ledgers(Vec<(PathBuf, Connection)>);

impl Ledgers {
    /// A folder that is named twice counts once.
    pub fn open(folders: &[PathBuf]) -> anyhow::Result<Self> {
        let mut paths = BTreeSet::new();
        for folder in folders {
            let path = if folder.is_file() { folder.clone() } else { folder.join(FILE_NAME) };
            if !path.try_exists().with_context(|| unreadable(&path))? {
                bail!("there is no ledger at {}; pass the proxy's state folder with --state", path.display());
            }
            paths.insert(path.canonicalize().with_context(|| unreadable(&path))?);
        }
        let open = |path: PathBuf| Ok((path.clone(), snapshot(&path).with_context(|| unreadable(&path))?));
        let ledgers = Self(paths.into_iter().map(open).collect::<anyhow::Result<_>>()?);
        ledgers.refuse_copies()?;
        Ok(ledgers)
    }

    /// Of two copies of a ledger, the later holds the earlier one's last row.
    fn refuse_copies(&self) -> anyhow::Result<()> {
        let last = |connection: &Connection| Ok(connection.query_row(LAST, [], |row| row.try_into()).optional()?);
        let rows: Vec<Option<(i64, String)>> = self.each(last)?;
        for ((one, _), (sequence, id)) in self.0.iter().zip(rows).filter_map(|(ledger, row)| Some((ledger, row?))) {
            for (other, connection) in self.0.iter().filter(|(other, _)| other != one) {
                if connection.prepare_cached(HOLDS)?.exists(params![sequence, id])? {
                    bail!("{} is a copy of {}, and would count twice; name only one", one.display(), other.display());
                }
            }
        }
        Ok(())
    }

    pub fn report(&self, range: Range<Minute>) -> anyhow::Result<Report> {
        let range = self.extent(range)?;
        let (mut summary, mut tools) = (Summary::default(), ToolInventory::default());
        self.each(|connection| {
            add_summaries(connection, &range, &mut summary)?;
            each_waiting_in(connection, &range, |entry| summary.add(entry))?;
            catalog::read(connection, &mut tools)
        })?;
        let is_brief = range.len() <= BRIEF_MINUTES && summary.totals.requests <= BRIEF_REQUESTS;
        let timeline = if is_brief { self.timeline_by_seconds(&range) } else { self.timeline(&range) }?;
        Report::new(&range, summary, timeline, tools, |id| self.offer(id))
    }

    pub fn plan(&self, range: Range<Minute>, growth: Growth) -> anyhow::Result<CapacityPlan> {
        let range = self.extent(range)?;
        let mut waiting = BTreeMap::<Minute, Loads>::new();
        self.each(|connection| {
            each_waiting_in(connection, &range, |entry| waiting.entry(minute_of(entry.at)).or_default().add(entry))
        })?;
        let waiting = waiting.into_iter().map(|(minute, loads)| Ok((minute, to_stdvec(&loads.finish())?)));

        // Replicas share a provider's limits, so their minutes must be added up before any peak is taken.
        let mut selects = self.each(|connection| Ok(connection.prepare(LOADS)?))?;
        let mut sources: Vec<Minutes> = vec![Box::new(waiting)];
        for select in &mut selects {
            let rows = select.query_map([range.start, range.end], |row| row.try_into())?;
            sources.push(Box::new(rows.map(|row| Ok(row?))));
        }
        let mut heads = sources.iter_mut().map(|source| source.next().transpose()).collect::<Result<Vec<_>, _>>()?;
        let mut sweep = Sweep::default();
        while let Some((source, (minute, bytes))) = (heads.iter().enumerate())
            .filter_map(|(at, head)| Some((at, head.as_ref()?)))
            .min_by_key(|(_, head)| head.0)
        {
            from_bytes::<Vec<Load>>(bytes).map_err(Error::from)?.iter().for_each(|load| sweep.add(*minute, load));
            heads[source] = sources[source].next().transpose()?;
        }
        Ok(CapacityPlan::new(&range, sweep, growth))
    }

    /// Hands `show` the request with this id, if a ledger holds it.
    pub fn explain<T>(&self, id: &str, show: impl FnOnce(Explanation) -> T) -> anyhow::Result<Option<T>> {
        let at = id.get(..12).and_then(|digits| i64::from_str_radix(digits, 16).ok());
        let found: Vec<Option<Vec<u8>>> =
            self.each(|connection| Ok(connection.query_row(REQUEST, params![at, id], |row| row.get(0)).optional()?))?;
        let Some(bytes) = found.into_iter().flatten().next() else { return Ok(None) };
        Ok(Some(show(Explanation::of(from_bytes(&bytes).map_err(Error::from)?))))
    }

    fn timeline(&self, range: &Range<Minute>) -> anyhow::Result<Timeline> {
        let mut timeline = Timeline::new(start_of(range.start)..start_of(range.end), 60);
        self.each(|connection| {
            each_period(connection, "totals", range, (timeline.step_seconds / 60) as Minute, |start, bytes| {
                timeline.add(start_of(start), from_bytes(bytes.unwrap_or_default())?);
                Ok(())
            })?;
            each_waiting_in(connection, range, |entry| timeline.add(entry.at, Totals::of(entry)))
        })?;
        Ok(timeline)
    }

    /// From the rows themselves, so that a first try of the proxy shows more than one bar.
    fn timeline_by_seconds(&self, range: &Range<Minute>) -> anyhow::Result<Timeline> {
        let mut seconds = BTreeMap::<Time, Totals>::new();
        self.each(|connection| {
            let mut select = connection.prepare("SELECT entry FROM requests WHERE at >= ? AND at < ?")?;
            let mut rows = select.query([range.start, range.end].map(|minute| millis(start_of(minute))))?;
            while let Some(row) = rows.next()? {
                let entry: RequestRecord = from_bytes(blob(row, 0)?)?;
                *seconds.entry(Time(entry.at.0 - entry.at.0 % 1000)).or_default() += Totals::of(&entry);
            }
            Ok(())
        })?;
        let ends = seconds.keys().next().zip(seconds.keys().next_back());
        let mut timeline = Timeline::new(ends.map_or(Time(0)..Time(0), |(first, last)| *first..Time(last.0 + 1)), 1);
        seconds.into_iter().for_each(|(second, totals)| timeline.add(second, totals));
        Ok(timeline)
    }

    /// The part of `range` from its first request to its last.
    fn extent(&self, range: Range<Minute>) -> anyhow::Result<Range<Minute>> {
        let mut minutes = BTreeSet::new();
        self.each(|connection| {
            let (first, last): (Option<Minute>, Option<Minute>) =
                connection.query_row(EXTENT, [range.start, range.end], |row| row.try_into())?;
            minutes.extend(first.into_iter().chain(last));
            each_waiting_in(connection, &range, |entry| minutes.extend([minute_of(entry.at)]))
        })?;
        Ok(minutes.first().zip(minutes.last()).map_or(0..0, |(first, last)| *first..last + 1))
    }

    fn offer(&self, id: ShortId) -> anyhow::Result<Vec<Offered>> {
        let found = self.each(|connection| {
            let mut select = connection.prepare_cached("SELECT tools FROM offers WHERE id = ?")?;
            let bytes: Option<Vec<u8>> = select.query_row([id.0.cast_signed()], |row| row.get(0)).optional()?;
            let tools: Option<StoredOffer> = bytes.as_deref().map(from_bytes).transpose()?;
            let offered = |(name, tokens, resident): (&str, u32, bool)| Offered { name: name.into(), tokens, resident };
            Ok(tools.map(|tools| tools.into_iter().map(offered).collect()))
        })?;
        Ok(found.into_iter().flatten().next().unwrap_or_default())
    }

    fn each<'a, T>(&'a self, mut read: impl FnMut(&'a Connection) -> Result<T, Error>) -> anyhow::Result<Vec<T>> {
        self.0.iter().map(|(path, connection)| read(connection).with_context(|| unreadable(path))).collect()
    }
}

/// Encoded loads, in the order of their minutes.
type Minutes<'a> = Box<dyn Iterator<Item = Result<(Minute, Vec<u8>), Error>> + 'a>;

fn snapshot(path: &Path) -> Result<Connection, Error> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA cache_size = -512; BEGIN")?;
    match format_of(&connection)? {
        FORMAT => Ok(connection),
        other => Err(Error::Format(other)),
    }
}

fn add_summaries(connection: &Connection, range: &Range<Minute>, summary: &mut Summary) -> Result<(), Error> {
    let mut merged = 0;
    each_period(connection, "summary", range, DAY, |start, bytes| {
        summary.merge(stored_summary(connection, start, bytes)?);
        merged += 1;
        // Trimming sorts every table, which costs more than several merges.
        if merged % 8 == 0 {
            summary.trim(4);
        }
        Ok(())
    })
}

/// Visits one column of the fewest summaries that make up `range`, none of them longer than `longest`.
fn each_period(
    connection: &Connection,
    column: &str,
    range: &Range<Minute>,
    longest: Minute,
    mut visit: impl FnMut(Minute, Option<&[u8]>) -> Result<(), Error>,
) -> Result<(), Error> {
    let query = format!("SELECT start, {column} FROM summaries WHERE span = ? AND start >= ? AND start < ?");
    let mut select = connection.prepare(&query)?;
    for (span, piece) in cover(range.clone(), longest) {
        let mut rows = select.query([span, piece.start, piece.end])?;
        while let Some(row) = rows.next()? {
            visit(row.get(0)?, row.get_ref(1)?.as_blob_or_null().map_err(rusqlite::Error::from)?)?;
        }
    }
    Ok(())
}

fn each_waiting_in(
    connection: &Connection,
    range: &Range<Minute>,
    mut visit: impl FnMut(&RequestRecord),
) -> Result<(), Error> {
    let in_range = |entry: &RequestRecord| {
        if range.contains(&minute_of(entry.at)) {
            visit(entry);
        }
    };
    each_waiting(connection, i64::MAX, in_range).map(drop)
}

fn unreadable(path: &Path) -> String {
    format!("cannot read the ledger {}", path.display())
}

const BRIEF_MINUTES: usize = 30;
const BRIEF_REQUESTS: u64 = 50_000;

const LOADS: &str = "SELECT minute, loads FROM loads WHERE minute >= ? AND minute < ? ORDER BY minute";
const LAST: &str = "SELECT sequence, id FROM requests ORDER BY sequence DESC LIMIT 1";
const HOLDS: &str = "SELECT 1 FROM requests WHERE sequence = ? AND id = ?";
const REQUEST: &str = "SELECT entry FROM requests WHERE at = ? AND id = ?";
const EXTENT: &str = "
    SELECT (SELECT min(start) FROM summaries WHERE span = 1 AND start >= ?1 AND start < ?2),
           (SELECT max(start) FROM summaries WHERE span = 1 AND start >= ?1 AND start < ?2)";
