//! Chooses the records that go when `journal.db` is full.
//!
//! Records that nobody has used for long go first. After those, the owner that holds the most bytes loses the records
//! that it used least recently. So a tenant that floods the journal pushes out only its own conversations.

use std::collections::BinaryHeap;

use rusqlite::{Connection, Params, params};

use crate::store::Evictions;
use crate::store::database::used_bytes;

/// How many rows are evicted between two looks at the file's size.
const EVICTED_AT_ONCE: u32 = 16;

/// The dates by which a record's last use is judged.
#[derive(Clone, Copy)]
pub struct UseLimits {
    /// A record that was last written before this goes first, whoever owns it.
    pub abandoned_before: i64,
    /// A record that was written since then counts as live.
    pub live_since: i64,
}

/// Deletes rows until the data fits in `max_size` bytes, or only rows that never expire are left.
pub fn evict(connection: &Connection, max_size: usize, limits: UseLimits) -> rusqlite::Result<Evictions> {
    let mut evictions = Evictions::default();
    let abandoned = "DELETE FROM records WHERE written < ?2
                     AND position IN (SELECT position FROM records WHERE NOT forever ORDER BY position LIMIT ?1)
                     RETURNING written";
    loop {
        if used_bytes(connection)? <= max_size {
            return Ok(evictions);
        }
        let parameters = params![EVICTED_AT_ONCE, limits.abandoned_before];
        if delete(connection, abandoned, parameters, limits, &mut evictions)? == 0 {
            break;
        }
    }

    let least_recent = "DELETE FROM records WHERE position IN (
                            SELECT position FROM records WHERE owner = ?2 AND NOT forever ORDER BY position LIMIT ?1
                        ) RETURNING written";
    let mut shares = shares(connection)?;
    while used_bytes(connection)? > max_size
        && let Some(Share { owner, .. }) = shares.pop()
    {
        if delete(connection, least_recent, params![EVICTED_AT_ONCE, owner], limits, &mut evictions)? > 0 {
            let mut select = connection.prepare_cached("SELECT coalesce(sum(bytes), 0) FROM shares WHERE owner = ?")?;
            shares.push(Share { bytes: select.query_row([owner], |row| row.get(0))?, owner });
        }
    }
    Ok(evictions)
}

/// The bytes that one owner holds. Shares are ordered by size.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    bytes: i64,
    owner: i64,
}

fn shares(connection: &Connection) -> rusqlite::Result<BinaryHeap<Share>> {
    let mut select = connection.prepare_cached("SELECT bytes, owner FROM shares")?;
    select.query_map([], |row| Ok(Share { bytes: row.get(0)?, owner: row.get(1)? }))?.collect()
}

/// Runs a deletion that returns each row's date, adds the rows to `evictions`, and returns how many there were.
fn delete(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
    limits: UseLimits,
    evictions: &mut Evictions,
) -> rusqlite::Result<usize> {
    let mut statement = connection.prepare_cached(query)?;
    let mut deleted = 0;
    for written in statement.query_map(parameters, |row| row.get::<_, i64>(0))? {
        deleted += 1;
        if written? >= limits.live_since {
            evictions.live += 1;
        } else {
            evictions.idle += 1;
        }
    }
    Ok(deleted)
}
