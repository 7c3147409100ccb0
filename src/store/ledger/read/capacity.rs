//! Makes a capacity plan from the ledgers' loads, and from the rows that are not in them yet.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Ledgers, each_waiting_in};
use crate::base::time::Time;
use crate::ledger::capacity::load::LoadCollector;
use crate::ledger::capacity::{CapacityPlan, Growth, PlanRange, Sweep};
use crate::ledger::report::period::{Minute, minute_of};
use crate::store::ledger::database::{Database, values};
use crate::store::ledger::{Error, format};

/// About how many rows of the `loads` table are asked for at once.
const LOADS_PER_PAGE: u32 = 128;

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
        let mut cursors = vec![LoadCursor::new(self.waiting_loads(range)?)?];
        cursors.extend(self.each(|database| LoadCursor::new(StoredLoads::new(database, range.clone())))?);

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
        self.each(|database| {
            each_waiting_in(database, range, |request| minutes.entry(minute_of(request.at)).or_default().add(request))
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

/// One ledger's loads in the order of their minutes, which are read a page at a time.
struct StoredLoads<'a> {
    database: &'a Database,
    page: std::vec::IntoIter<EncodedLoads>,
    unread: Range<Minute>,
}

impl<'a> StoredLoads<'a> {
    fn new(database: &'a Database, range: Range<Minute>) -> Self {
        Self { database, page: Vec::new().into_iter(), unread: range }
    }

    /// A page ends with a whole minute, since the rows of one minute have no order.
    fn read_page(&mut self) -> Result<(), Error> {
        let select = "
            SELECT minute, loads FROM loads WHERE minute >= ?1 AND minute <= coalesce(
                (SELECT minute FROM loads WHERE minute >= ?1 AND minute < ?2 ORDER BY minute LIMIT 1 OFFSET ?3), ?2 - 1
            )
            ORDER BY minute";
        let parameters = values![self.unread.start, self.unread.end, LOADS_PER_PAGE];
        let page = self
            .database
            .all(select, &parameters, |row| Ok(EncodedLoads { minute: row.minute(0)?, bytes: row.get(1)? }))?;
        self.unread.start = page.last().map_or(self.unread.end, |last| last.minute + 1);
        self.page = page.into_iter();
        Ok(())
    }
}

impl Iterator for StoredLoads<'_> {
    type Item = Result<EncodedLoads, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.as_slice().is_empty()
            && let Err(error) = self.read_page()
        {
            return Some(Err(error));
        }
        self.page.next().map(Ok)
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
