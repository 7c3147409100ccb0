//! The one table of `journal.db`, and the queries on it.
//!
//! Rows are numbered in the order of their last write, so the oldest are found with no second index to keep up. Where a
//! function takes `oldest`, that is the time of the oldest write that has not expired.

use anyhow::ensure;
use rusqlite::{Connection, OptionalExtension, params};

use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::store::Stored;
use crate::store::database::used_bytes;
use crate::store::write_buffer::PendingWrite;
use crate::store::writer::FoundRecord;

/// The format of the table. The records in it have versions of their own.
const FORMAT: u32 = 1;

/// How many rows are evicted between two looks at the file's size.
const EVICTED_AT_ONCE: u32 = 16;
/// How many rows one call of [`expire`] may delete. A `put` may be waiting for it to end.
const EXPIRED_AT_ONCE: u32 = 4096;

/// Sets up a connection for writing, and creates the table unless it exists. A file of a newer format is left alone.
pub fn prepare(connection: &Connection) -> anyhow::Result<()> {
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        format <= FORMAT,
        "a newer warmfront wrote it, in format {format}, and this one reads format {FORMAT}; \
         run the newer one, or name another folder with --state"
    );
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = NORMAL;
         PRAGMA wal_autocheckpoint = 8000;
         PRAGMA journal_size_limit = 33554432;
         CREATE TABLE IF NOT EXISTS records (
             position INTEGER PRIMARY KEY,
             key BLOB NOT NULL UNIQUE,
             written INTEGER NOT NULL,
             forever INTEGER NOT NULL,
             value BLOB NOT NULL
         );
         PRAGMA user_version = {FORMAT};"
    ))?;
    Ok(())
}

/// The record under `key`, unless it has expired.
pub fn select(connection: &Connection, key: &Digest, oldest: i64) -> rusqlite::Result<Option<FoundRecord>> {
    let query = "SELECT value, written, forever FROM records WHERE key = ?1 AND (forever OR written >= ?2)";
    connection.prepare_cached(query)?.query_row(params![key.0, oldest], found_record).optional()
}

fn found_record(row: &rusqlite::Row) -> rusqlite::Result<FoundRecord> {
    let value: Vec<u8> = row.get(0)?;
    let written: i64 = row.get(1)?;
    Ok(FoundRecord { stored: Stored { value: value.into(), written: Time(written as u64) }, forever: row.get(2)? })
}

/// Makes the writes. Each renews its row, but changes a value only if it replaces it or the old one has expired.
pub fn insert<'a>(
    connection: &Connection,
    writes: impl IntoIterator<Item = (&'a Digest, &'a PendingWrite)>,
    oldest: i64,
) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT INTO records (key, written, forever, value) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (key) DO UPDATE SET
             position = (SELECT max(position) + 1 FROM records),
             written = ?2,
             forever = forever OR ?3,
             value = iif(?5 OR (written < ?6 AND NOT forever), ?4, value)",
    )?;
    for (key, PendingWrite { value, written, replaces, forever }) in writes {
        insert.execute(params![key.0, written.0 as i64, forever, &value[..], replaces, oldest])?;
    }
    Ok(())
}

/// Deletes the oldest rows until the data fits in `max_size` bytes, or only rows that never expire are left.
pub fn evict(connection: &Connection, max_size: usize) -> rusqlite::Result<()> {
    while used_bytes(connection)? > max_size {
        let deleted = delete_oldest(connection, EVICTED_AT_ONCE, i64::MAX)?;
        if deleted == 0 {
            break;
        }
    }
    Ok(())
}

/// Deletes some of the rows that have expired. It looks before it deletes, so that an idle store takes no write lock.
pub fn expire(connection: &Connection, oldest: i64) -> rusqlite::Result<()> {
    let mut first =
        connection.prepare_cached("SELECT written FROM records WHERE NOT forever ORDER BY position LIMIT 1")?;
    let written: Option<i64> = first.query_row([], |row| row.get(0)).optional()?;
    if written.is_some_and(|written| written < oldest) {
        delete_oldest(connection, EXPIRED_AT_ONCE, oldest)?;
    }
    Ok(())
}

/// Of the oldest `count` rows that can expire, deletes those that were written before `before`.
fn delete_oldest(connection: &Connection, count: u32, before: i64) -> rusqlite::Result<usize> {
    let query = "DELETE FROM records WHERE written < ?2
                 AND position IN (SELECT position FROM records WHERE NOT forever ORDER BY position LIMIT ?1)";
    connection.prepare_cached(query)?.execute(params![count, before])
}
