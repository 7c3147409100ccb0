//! Finds rows by the ids that others gave them: the provider's, and that of the client's trace.
//!
//! The ids are filed when their rows are rolled up, thousands at a time and in order, which costs far less than filing
//! each as it comes. The rows beyond the mark are few enough to look through.

use super::database::{Database, values};
use super::{Error, format, rollup};
use crate::ledger::report::entry::{RequestRecord, ShortId};
use crate::ledger::report::matches::MOST_MATCHES;

/// How many sequence numbers make a block of the `request_ids` table. A search looks once into each block.
const BLOCK: i64 = 8192;
/// One more than are listed, which shows whether a trace has more.
const MOST_FOUND: i64 = MOST_MATCHES as i64 + 1;

/// The rows of `request_ids` that a roll-up will add.
#[derive(Default)]
pub(super) struct IdBatch(Vec<[i64; 3]>);

impl IdBatch {
    pub fn add(&mut self, sequence: i64, request: &RequestRecord) {
        for id in request.other_ids() {
            self.0.push([sequence / BLOCK, key(&id), sequence]);
        }
    }

    pub fn store(mut self, transaction: &Database) -> Result<(), Error> {
        self.0.sort_unstable();
        self.0.dedup();
        let rows: Vec<_> = self.0.into_iter().map(|row| row.map(Into::into)).collect();
        transaction.insert("request_ids", &rows)?;
        Ok(())
    }
}

/// The `entry` column of each row that has `id` among its other ids.
pub(super) fn find(database: &Database, id: &str) -> Result<Vec<Vec<u8>>, Error> {
    const FILED: &str = "
        WITH RECURSIVE blocks (block) AS (
            SELECT min(block) FROM request_ids UNION ALL SELECT block + 1 FROM blocks WHERE block < ?2
        )
        SELECT entry FROM requests WHERE sequence IN (
            SELECT sequence FROM blocks CROSS JOIN request_ids AS ids
            WHERE ids.block = blocks.block AND key = ?1 LIMIT ?3
        )";

    if let Database::Sqlite(sqlite) = database
        && !sqlite.has_table("request_ids")?
    {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    // Two ids can have the same key, so each row is checked.
    let mut keep_if_it_has_id = |bytes: &[u8]| -> Result<(), Error> {
        if format::decode_request(bytes)?.other_ids().into_iter().any(|other| *other == *id) {
            found.push(bytes.to_vec());
        }
        Ok(())
    };
    let mark = rollup::mark(database)?;
    database.each(FILED, &values![key(id), mark / BLOCK, MOST_FOUND], |row| keep_if_it_has_id(row.blob(0)?))?;
    let waiting = "SELECT entry FROM requests WHERE sequence > ?1";
    database.each(waiting, &values![mark], |row| keep_if_it_has_id(row.blob(0)?))?;
    Ok(found)
}

/// Deletes the ids of the blocks that end before this sequence number.
pub(super) fn delete_before(transaction: &Database, sequence: i64) -> Result<(), Error> {
    transaction.execute("DELETE FROM request_ids WHERE block < ?1", &values![sequence / BLOCK])?;
    Ok(())
}

fn key(id: &str) -> i64 {
    ShortId::of(id).0.cast_signed()
}
