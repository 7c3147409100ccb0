//! Makes a report from the ledgers' summaries, and from the rows that are not in them yet.

use std::collections::BTreeMap;
use std::ops::Range;

use rusqlite::Connection;

use super::{Ledgers, each_waiting_in};
use crate::base::time::Time;
use crate::ledger::report::catalog::ToolInventory;
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::misses::{Began, Place};
use crate::ledger::report::period::{DAY, Minute, cover, start_of};
use crate::ledger::report::sum_table::SumTable;
use crate::ledger::report::summary::Summary;
use crate::ledger::report::totals::Totals;
use crate::ledger::report::{Offered, Report, Timeline};
use crate::store::ledger::rollup::period_summary;
use crate::store::ledger::{Error, blob, catalog, format, millis};

/// A range within both of these bounds is charted by the second.
const BRIEF_MINUTES: usize = 30;
const BRIEF_REQUESTS: u64 = 50_000;

/// Trimming sorts every table of a summary, which costs more than several merges.
const MERGES_PER_TRIM: usize = 8;

impl Ledgers {
    /// Adds up the requests in `range`.
    pub fn report(&self, range: Range<Minute>) -> anyhow::Result<Report> {
        let range = self.extent(range)?;
        let mut summary = Summary::default();
        let mut inventory = ToolInventory::default();
        self.each(|connection| {
            add_summaries(connection, &range, &mut summary)?;
            each_waiting_in(connection, &range, |request| summary.add(request))?;
            catalog::add_tools(connection, &mut inventory)
        })?;
        self.backdate(&mut summary.misses, range.start)?;
        let is_brief = range.len() <= BRIEF_MINUTES && summary.totals.requests <= BRIEF_REQUESTS;
        let timeline = if is_brief { self.timeline_by_seconds(&range)? } else { self.timeline_by_minutes(&range)? };
        Report::new(&range, summary, timeline, inventory, |id| self.offer(id))
    }

    /// Moves the beginning of each line back to the first such miss before the minute `until`, if there was one.
    pub(super) fn backdate(&self, misses: &mut SumTable<ShortId, Place>, until: Minute) -> anyhow::Result<()> {
        if misses.0.is_empty() {
            return Ok(());
        }
        let mut note = |key: ShortId, began: Began| {
            if let Some(place) = misses.0.get_mut(&key) {
                place.began = place.began.min(began);
            }
        };
        let range = 0..until;
        self.each(|connection| {
            each_period(connection, "summary", &range, DAY, |start, bytes| {
                for (key, place) in period_summary(connection, start, bytes)?.misses.0 {
                    note(key, place.began);
                }
                Ok(())
            })?;
            each_waiting_in(connection, &range, |request| {
                if let Some(miss) = &request.miss {
                    note(Place::key(request, miss), Began(Some(request.at)));
                }
            })
        })?;
        Ok(())
    }

    fn timeline_by_minutes(&self, range: &Range<Minute>) -> anyhow::Result<Timeline> {
        let mut timeline = Timeline::new(start_of(range.start)..start_of(range.end), 60);
        let step_minutes = (timeline.step_seconds / 60) as Minute;
        self.each(|connection| {
            each_period(connection, "totals", range, step_minutes, |start, bytes| {
                timeline.add(start_of(start), format::decode_totals(bytes.unwrap_or_default())?);
                Ok(())
            })?;
            each_waiting_in(connection, range, |request| timeline.add(request.at, Totals::of(request)))
        })?;
        Ok(timeline)
    }

    /// Reads the rows themselves, so that someone's first few minutes with the proxy show as more than one bar.
    fn timeline_by_seconds(&self, range: &Range<Minute>) -> anyhow::Result<Timeline> {
        let mut seconds = BTreeMap::<Time, Totals>::new();
        self.each(|connection| {
            let mut select = connection.prepare("SELECT entry FROM requests WHERE at >= ? AND at < ?")?;
            let mut rows = select.query([millis(start_of(range.start)), millis(start_of(range.end))])?;
            while let Some(row) = rows.next()? {
                let request = format::decode_request(blob(row, 0)?)?;
                let second = Time(request.at.0 - request.at.0 % 1000);
                *seconds.entry(second).or_default() += Totals::of(&request);
            }
            Ok(())
        })?;
        let extent = match (seconds.keys().next(), seconds.keys().next_back()) {
            (Some(first), Some(last)) => *first..Time(last.0 + 1),
            _ => Time(0)..Time(0),
        };
        let mut timeline = Timeline::new(extent, 1);
        for (second, totals) in seconds {
            timeline.add(second, totals);
        }
        Ok(timeline)
    }

    /// The tools of an offer, or none if every ledger has forgotten it.
    fn offer(&self, id: ShortId) -> anyhow::Result<Vec<Offered>> {
        Ok(self.find(|connection| catalog::read_offer(connection, id))?.unwrap_or_default())
    }
}

/// Merges the stored summaries of `range` into `summary`.
fn add_summaries(connection: &Connection, range: &Range<Minute>, summary: &mut Summary) -> Result<(), Error> {
    let mut merges = 0;
    each_period(connection, "summary", range, DAY, |start, bytes| {
        summary.merge(period_summary(connection, start, bytes)?);
        merges += 1;
        if merges % MERGES_PER_TRIM == 0 {
            summary.trim_for_merging();
        }
        Ok(())
    })
}

/// Visits the start and one column of the fewest stored periods that make up `range`, none longer than `longest`.
fn each_period(
    connection: &Connection,
    column: &str,
    range: &Range<Minute>,
    longest: Minute,
    mut visit: impl FnMut(Minute, Option<&[u8]>) -> Result<(), Error>,
) -> Result<(), Error> {
    let query = format!("SELECT start, {column} FROM summaries WHERE span = ? AND start >= ? AND start < ?");
    let mut select = connection.prepare(&query)?;
    for periods in cover(range.clone(), longest) {
        let mut rows = select.query([periods.span, periods.minutes.start, periods.minutes.end])?;
        while let Some(row) = rows.next()? {
            let bytes = row.get_ref(1)?.as_blob_or_null().map_err(rusqlite::Error::from)?;
            visit(row.get(0)?, bytes)?;
        }
    }
    Ok(())
}
