//! Makes a capacity plan from the ledgers' loads, and from the rows that are not in them yet.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Ledgers, each_waiting_in};
use crate::base::time::Time;
use crate::ledger::capacity::load::LoadCollector;
use crate::ledger::capacity::{CapacityPlan, Growth, PlanRange, Sweep};
use crate::ledger::report::period::{Minute, minute_of};
use crate::store::ledger::{Error, format};

const LOADS: &str = "SELECT minute, loads FROM loads WHERE minute >= ? AND minute < ? ORDER BY minute";

impl Ledgers {
    /// Plans for `growth` times the traffic in `range`.
    pub fn plan(&self, range: Range<Minute>, growth: Growth) -> anyhow::Result<CapacityPlan> {
        let plan_range = PlanRange {
            traffic: self.extent(range.clone())?,
            ledger_began: self.extent(0..range.end)?.start,
            asked: range,
            now: minute_of(Time::now()),
        };
        let range = &plan_range.traffic;
        let mut selects = self.each(|connection| Ok(connection.prepare(LOADS)?))?;
        let mut cursors = vec![LoadCursor::new(self.waiting_loads(range)?)?];
        for select in &mut selects {
            let rows = select.query([range.start, range.end])?;
            cursors.push(LoadCursor::new(rows.and_then(EncodedLoads::from_row))?);
        }

        // Replicas share a provider's limits, so their minutes must be added up before any peak is taken. The ledgers
        // are read side by side, because a month of loads may not fit in memory.
        let mut sweep = Sweep::default();
        while let Some(next) = take_earliest(&mut cursors)? {
            for load in format::decode_loads(&next.bytes).map_err(Error::from)? {
                sweep.add(next.minute, &load);
            }
        }
        Ok(CapacityPlan::new(&plan_range, sweep, growth))
    }

    /// The loads of the rows in `range` that no ledger has rolled up, in the same form as those that are stored.
    fn waiting_loads(
        &self,
        range: &Range<Minute>,
    ) -> anyhow::Result<impl Iterator<Item = Result<EncodedLoads, Error>> + use<>> {
        let mut minutes = BTreeMap::<Minute, LoadCollector>::new();
        self.each(|connection| {
            each_waiting_in(connection, range, |request| minutes.entry(minute_of(request.at)).or_default().add(request))
        })?;
        Ok(minutes.into_iter().map(|(minute, collector)| {
            let bytes = format::encode_loads(&collector.finish())?;
            Ok(EncodedLoads { minute, bytes })
        }))
    }
}

/// A row of the `loads` table.
struct EncodedLoads {
    minute: Minute,
    bytes: Vec<u8>,
}

impl EncodedLoads {
    fn from_row(row: &rusqlite::Row) -> Result<Self, Error> {
        Ok(Self { minute: row.get(0)?, bytes: row.get(1)? })
    }
}

/// Loads in the order of their minutes, of which the next has been read ahead.
struct LoadCursor<'a> {
    next: Option<EncodedLoads>,
    rest: Box<dyn Iterator<Item = Result<EncodedLoads, Error>> + 'a>,
}

impl<'a> LoadCursor<'a> {
    fn new(mut loads: impl Iterator<Item = Result<EncodedLoads, Error>> + 'a) -> Result<Self, Error> {
        Ok(Self { next: loads.next().transpose()?, rest: Box::new(loads) })
    }

    fn next_minute(&self) -> Option<Minute> {
        self.next.as_ref().map(|next| next.minute)
    }

    fn advance(&mut self) -> Result<Option<EncodedLoads>, Error> {
        let following = self.rest.next().transpose()?;
        Ok(std::mem::replace(&mut self.next, following))
    }
}

/// Takes the next loads from whichever cursor has the earliest minute.
fn take_earliest(cursors: &mut [LoadCursor]) -> Result<Option<EncodedLoads>, Error> {
    let unfinished = cursors.iter_mut().filter(|cursor| cursor.next.is_some());
    match unfinished.min_by_key(|cursor| cursor.next_minute()) {
        Some(cursor) => cursor.advance(),
        None => Ok(None),
    }
}
