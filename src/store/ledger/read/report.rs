//! Makes a report from the ledgers' summaries, and from the rows that are not in them yet.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Ledgers, each_waiting_in};
use crate::base::time::Time;
use crate::ledger::report::breakdown::{Breakdown, Dimensions};
use crate::ledger::report::catalog::ToolInventory;
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::misses::Place;
use crate::ledger::report::period::{DAY, Minute, cover, start_of};
use crate::ledger::report::sum_table::SumTable;
use crate::ledger::report::summary::Summary;
use crate::ledger::report::totals::Totals;
use crate::ledger::report::{Offered, Report, Timeline};
use crate::store::ledger::database::{Database, values};
use crate::store::ledger::rollup::period_summary;
use crate::store::ledger::{Error, catalog, format};

/// A range within both of these bounds is charted by the second.
const BRIEF_MINUTES: usize = 30;
const BRIEF_REQUESTS: u64 = 50_000;

/// Trimming sorts every table of a summary, which costs more than several merges.
const MERGES_PER_TRIM: usize = 8;

/// A summary can have a megabyte, so only this many are asked for at once.
const PERIODS_PER_PAGE: u32 = 32;

impl Ledgers {
    /// Adds up the requests in `range`.
    pub fn report(&self, range: Range<Minute>) -> anyhow::Result<Report> {
        let range = self.extent_with_old_days(range)?;
        let mut summary = Summary::default();
        let mut inventory = ToolInventory::default();
        self.each(|database| {
            add_summaries(database, &range, &mut summary)?;
            each_waiting_in(database, &range, |request| summary.add(request))?;
            catalog::add_tools(database, &mut inventory)
        })?;
        self.backdate(&mut summary.misses, range.start)?;
        let is_brief = range.len() <= BRIEF_MINUTES && summary.totals.requests <= BRIEF_REQUESTS;
        let timeline = if is_brief { self.timeline_by_seconds(&range)? } else { self.timeline_by_minutes(&range)? };
        Report::new(&range, summary, timeline, inventory, |id| self.offer(id))
    }

    /// Breaks the bill for `range` down.
    pub fn breakdown(&self, range: Range<Minute>, by: Dimensions) -> anyhow::Result<Breakdown> {
        let range = self.extent_with_old_days(range)?;
        let mut breakdown = Breakdown::new(&range, by);
        self.each(|database| {
            each_period(database, "summary", &range, DAY, |start, bytes| {
                breakdown.add_period(start, &period_summary(database, start, bytes)?.workloads);
                Ok(())
            })?;
            each_waiting_in(database, &range, |request| breakdown.add_request(request))
        })?;
        Ok(breakdown)
    }

    /// Moves the beginning of each line back to the first such miss before the minute `until`, if there was one. It
    /// looks no further than the rows go, because 13 months of summaries would take longer to read than the report.
    pub(super) fn backdate(&self, misses: &mut SumTable<ShortId, Place>, until: Minute) -> anyhow::Result<()> {
        if misses.0.is_empty() {
            return Ok(());
        }
        let mut note = |key: ShortId, earlier: Place| {
            if let Some(place) = misses.0.get_mut(&key) {
                place.backdate(&earlier);
            }
        };
        let horizon = self.horizon()?.min(until);
        let range = horizon - horizon % DAY..until;
        self.each(|database| {
            each_period(database, "summary", &range, DAY, |start, bytes| {
                for (key, place) in period_summary(database, start, bytes)?.misses.0 {
                    note(key, place);
                }
                Ok(())
            })?;
            each_waiting_in(database, &range, |request| {
                if let Some(miss) = &request.miss {
                    note(Place::key(request, miss), Place::of(request, miss));
                }
            })
        })?;
        Ok(())
    }

    fn timeline_by_minutes(&self, range: &Range<Minute>) -> anyhow::Result<Timeline> {
        let finest_minutes = if range.start < self.horizon()? { DAY } else { 1 };
        let mut timeline = Timeline::new(start_of(range.start)..start_of(range.end), u64::from(finest_minutes) * 60);
        let step_minutes = (timeline.step_seconds / 60) as Minute;
        self.each(|database| {
            each_period(database, "totals", range, step_minutes, |start, bytes| {
                timeline.add(start_of(start), format::decode_totals(bytes.unwrap_or_default())?);
                Ok(())
            })?;
            each_waiting_in(database, range, |request| timeline.add(request.at, Totals::of(request)))
        })?;
        Ok(timeline)
    }

    /// Reads the rows themselves, so that someone's first few minutes with the proxy show as more than one bar.
    fn timeline_by_seconds(&self, range: &Range<Minute>) -> anyhow::Result<Timeline> {
        let mut seconds = BTreeMap::<Time, Totals>::new();
        self.each(|database| {
            let select = "SELECT entry FROM requests WHERE at >= ?1 AND at < ?2";
            database.each(select, &values![start_of(range.start), start_of(range.end)], |row| {
                let request = format::decode_request(row.blob(0)?)?;
                let second = Time(request.at.0 - request.at.0 % 1000);
                *seconds.entry(second).or_default() += Totals::of(&request);
                Ok(())
            })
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
        Ok(self.find(|database| catalog::read_offer(database, id))?.unwrap_or_default())
    }
}

/// Merges the stored summaries of `range` into `summary`.
fn add_summaries(database: &Database, range: &Range<Minute>, summary: &mut Summary) -> Result<(), Error> {
    let mut merges = 0;
    each_period(database, "summary", range, DAY, |start, bytes| {
        summary.merge(period_summary(database, start, bytes)?);
        merges += 1;
        if merges % MERGES_PER_TRIM == 0 {
            summary.trim_for_merging();
        }
        Ok(())
    })
}

/// Visits the start and one column of the fewest stored periods that make up `range`, none longer than `longest`.
fn each_period(
    database: &Database,
    column: &str,
    range: &Range<Minute>,
    longest: Minute,
    mut visit: impl FnMut(Minute, Option<&[u8]>) -> Result<(), Error>,
) -> Result<(), Error> {
    let select = format!(
        "SELECT start, {column} FROM summaries WHERE span = ?1 AND start >= ?2 AND start < ?3 ORDER BY start LIMIT ?4"
    );
    for periods in cover(range.clone(), longest) {
        let mut rest = periods.minutes;
        while !rest.is_empty() {
            let starts =
                database.all(&select, &values![periods.span, rest.start, rest.end, PERIODS_PER_PAGE], |row| {
                    let start = row.minute(0)?;
                    visit(start, row.blob_or_null(1)?)?;
                    Ok(start)
                })?;
            let Some(last_of_full_page) = starts.get(PERIODS_PER_PAGE as usize - 1) else { break };
            rest.start = last_of_full_page + periods.span;
        }
    }
    Ok(())
}
