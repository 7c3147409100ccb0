//! Turns the rows beyond the mark into summaries.

use std::collections::BTreeMap;

use postcard::{from_bytes, to_stdvec};
use rusqlite::{Connection, OptionalExtension, params};

use super::{Error, Ledger, blob, millis, note, set_note};
use crate::ledger::capacity::load::Loads;
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::period::{Minute, SPANS, minute_of, start_of};
use crate::ledger::report::summary::Summary;

impl Ledger {
    /// How many rows may wait. It bounds what a reader must add up itself, and the memory of a roll-up.
    pub const ROLL_UP_AT: usize = 5000;

    pub fn roll_up(&mut self) -> Result<(), Error> {
        while self.roll_up_some()? {}
        Ok(())
    }

    /// Says whether more may be left.
    fn roll_up_some(&mut self) -> Result<bool, Error> {
        let transaction = self.begin()?;
        let mut minutes = BTreeMap::<Minute, (Summary, Loads)>::new();
        let mut count = 0;
        let last = each_waiting(&transaction, Self::ROLL_UP_AT as i64, |entry| {
            let (summary, loads) = minutes.entry(minute_of(entry.at)).or_default();
            summary.add(entry);
            loads.add(entry);
            count += 1;
        })?;
        let Some(last) = last else { return Ok(false) };

        let mut periods = BTreeMap::new();
        for (minute, (summary, loads)) in minutes {
            let loads = to_stdvec(&loads.finish())?;
            transaction.prepare_cached("INSERT INTO loads VALUES (?, ?)")?.execute(params![minute, loads])?;
            periods.insert(minute, summary);
        }
        for span in SPANS {
            let mut longer = BTreeMap::<Minute, Summary>::new();
            for (start, summary) in periods {
                longer.entry(start - start % span).or_default().merge(summary);
            }
            for (start, summary) in &mut longer {
                summary.trim(4);
                add_to_stored(&transaction, span, *start, summary)?;
            }
            periods = longer;
        }
        set_note(&transaction, MARK, last)?;
        transaction.commit()?;
        Ok(count == Self::ROLL_UP_AT)
    }
}

/// The sequence number of the last row that the summaries hold.
pub(super) fn mark(connection: &Connection) -> Result<i64, Error> {
    Ok(note(connection, MARK)?.unwrap_or_default())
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
    let mut last = None;
    while let Some(row) = rows.next()? {
        visit(&from_bytes(blob(row, 1)?)?);
        last = Some(row.get(0)?);
    }
    Ok(last)
}

/// The summary of a stored period, which for a quiet minute is made from the rows that have been rolled up.
pub(super) fn stored_summary(connection: &Connection, start: Minute, stored: Option<&[u8]>) -> Result<Summary, Error> {
    if let Some(bytes) = stored {
        return Ok(from_bytes(bytes)?);
    }
    let mut select =
        connection.prepare_cached("SELECT entry FROM requests WHERE at >= ? AND at < ? AND +sequence <= ?")?;
    let mut rows = select.query([millis(start_of(start)), millis(start_of(start + 1)), mark(connection)?])?;
    let mut summary = Summary::default();
    while let Some(row) = rows.next()? {
        summary.add(&from_bytes(blob(row, 0)?)?);
    }
    Ok(summary)
}

fn add_to_stored(connection: &Connection, span: Minute, start: Minute, more: &Summary) -> Result<(), Error> {
    let mut select = connection.prepare_cached("SELECT totals, summary FROM summaries WHERE span = ? AND start = ?")?;
    let stored: Option<(Vec<u8>, Option<Vec<u8>>)> =
        select.query_row([span, start], |row| row.try_into()).optional()?;
    let mut totals = more.totals;
    if let Some((stored, _)) = &stored {
        totals += from_bytes(stored)?;
    }
    let mut whole = None;
    if span > 1 || totals.requests >= QUIET_REQUESTS {
        let mut summary = more.clone();
        if let Some((_, stored)) = &stored {
            summary.merge(stored_summary(connection, start, stored.as_deref())?);
        }
        summary.trim(1);
        whole = Some(to_stdvec(&summary)?);
    }
    let mut replace = connection.prepare_cached("REPLACE INTO summaries VALUES (?, ?, ?, ?)")?;
    replace.execute(params![span, start, to_stdvec(&totals)?, whole])?;
    Ok(())
}

const QUIET_REQUESTS: u64 = 500;
const MARK: &str = "rolled_up";
