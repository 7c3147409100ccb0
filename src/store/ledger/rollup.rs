//! Turns the rows beyond the mark into summaries of minutes, hours and days, and into each minute's loads.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, params};

use super::{Error, Ledger, blob, format, millis, read_note, write_note};
use crate::ledger::capacity::load::LoadCollector;
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::period::{Minute, SPANS, minute_of, start_of};
use crate::ledger::report::summary::Summary;

/// A minute with fewer requests than this is quiet. Only its totals are stored, because its summary would be larger
/// than its rows.
const QUIET_REQUESTS: u64 = 500;

impl Ledger {
    /// How many rows may wait. It bounds what a reader must add up itself, and the memory of a roll-up.
    pub const ROLL_UP_AT: usize = 5000;

    /// Adds all waiting rows to the summaries and the loads.
    pub fn roll_up(&mut self) -> Result<(), Error> {
        loop {
            let count = self.roll_up_batch()?;
            if count < Self::ROLL_UP_AT {
                return Ok(());
            }
        }
    }

    /// Rolls up as many as [`Self::ROLL_UP_AT`] rows in one transaction, and returns how many.
    fn roll_up_batch(&mut self) -> Result<usize, Error> {
        let transaction = self.begin()?;
        let mut summaries = BTreeMap::<Minute, Summary>::new();
        let mut loads = BTreeMap::<Minute, LoadCollector>::new();
        let mut count = 0;
        let last_sequence = each_waiting(&transaction, Self::ROLL_UP_AT as i64, |request| {
            let minute = minute_of(request.at);
            summaries.entry(minute).or_default().add(request);
            loads.entry(minute).or_default().add(request);
            count += 1;
        })?;
        let Some(last_sequence) = last_sequence else { return Ok(0) };

        for (minute, collector) in loads {
            let bytes = format::encode_loads(&collector.finish())?;
            transaction.prepare_cached("INSERT INTO loads VALUES (?, ?)")?.execute(params![minute, bytes])?;
        }
        for span in SPANS {
            summaries = merge_into_periods(summaries, span);
            for (start, summary) in &summaries {
                add_to_stored(&transaction, span, *start, summary)?;
            }
        }
        write_note(&transaction, format::ROLLED_UP, last_sequence)?;
        transaction.commit()?;
        Ok(count)
    }
}

/// The sequence number of the last row that the summaries hold.
pub(super) fn mark(connection: &Connection) -> Result<i64, Error> {
    Ok(read_note(connection, format::ROLLED_UP)?.unwrap_or_default())
}

/// Visits up to `limit` rows beyond the mark, and returns the sequence number of the last.
pub(super) fn each_waiting(
    connection: &Connection,
    limit: i64,
    mut visit: impl FnMut(&RequestRecord),
) -> Result<Option<i64>, Error> {
    let mut select = connection
        .prepare_cached("SELECT sequence, entry FROM requests WHERE sequence > ? ORDER BY sequence LIMIT ?")?;
    let mut rows = select.query([mark(connection)?, limit])?;
    let mut last_sequence = None;
    while let Some(row) = rows.next()? {
        visit(&format::decode_request(blob(row, 1)?)?);
        last_sequence = Some(row.get(0)?);
    }
    Ok(last_sequence)
}

/// The summary of the stored period that begins at `start`, given its `summary` column. That is null for a quiet
/// minute, whose summary is made from those of its rows that have been rolled up.
pub(super) fn period_summary(connection: &Connection, start: Minute, column: Option<&[u8]>) -> Result<Summary, Error> {
    if let Some(bytes) = column {
        return Ok(format::decode_summary(bytes)?);
    }
    // The unary plus makes SQLite search by time, and not by sequence.
    let mut select =
        connection.prepare_cached("SELECT entry FROM requests WHERE at >= ? AND at < ? AND +sequence <= ?")?;
    let mut rows = select.query([millis(start_of(start)), millis(start_of(start + 1)), mark(connection)?])?;
    let mut summary = Summary::default();
    while let Some(row) = rows.next()? {
        summary.add(&format::decode_request(blob(row, 0)?)?);
    }
    Ok(summary)
}

/// Merges summaries, which are keyed by their first minute, into periods of `span` minutes.
fn merge_into_periods(summaries: BTreeMap<Minute, Summary>, span: Minute) -> BTreeMap<Minute, Summary> {
    let mut periods = BTreeMap::<Minute, Summary>::new();
    for (start, summary) in summaries {
        periods.entry(start - start % span).or_default().merge(summary);
    }
    for summary in periods.values_mut() {
        summary.trim_for_merging();
    }
    periods
}

/// A row of the `summaries` table, still encoded.
struct EncodedPeriod {
    totals: Vec<u8>,
    summary: Option<Vec<u8>>,
}

/// Adds `more` to what is stored for the period of `span` minutes that begins at `start`.
fn add_to_stored(connection: &Connection, span: Minute, start: Minute, more: &Summary) -> Result<(), Error> {
    let mut select = connection.prepare_cached("SELECT totals, summary FROM summaries WHERE span = ? AND start = ?")?;
    let earlier = select
        .query_row([span, start], |row| Ok(EncodedPeriod { totals: row.get(0)?, summary: row.get(1)? }))
        .optional()?;

    let mut totals = more.totals;
    if let Some(earlier) = &earlier {
        totals += format::decode_totals(&earlier.totals)?;
    }
    let is_quiet_minute = span == 1 && totals.requests < QUIET_REQUESTS;
    let mut encoded_summary = None;
    if !is_quiet_minute {
        let mut summary = more.clone();
        if let Some(earlier) = &earlier {
            summary.merge(period_summary(connection, start, earlier.summary.as_deref())?);
        }
        summary.trim_for_storing();
        encoded_summary = Some(format::encode_summary(&summary)?);
    }
    let mut replace = connection.prepare_cached("REPLACE INTO summaries VALUES (?, ?, ?, ?)")?;
    replace.execute(params![span, start, format::encode_totals(&totals)?, encoded_summary])?;
    Ok(())
}
