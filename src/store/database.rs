//! What the two SQLite files have in common.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rusqlite::Connection;

/// SQLite goes on writing to a file that was deleted, so we watch the names ourselves.
#[derive(PartialEq)]
pub struct Inodes {
    pub database: Option<u64>,
    log: Option<u64>,
}

impl Inodes {
    pub fn of(path: &Path) -> Self {
        let inode = |path: &Path| fs::metadata(path).ok().map(|file| file.ino());
        Self { database: inode(path), log: inode(&path.with_extension("db-wal")) }
    }
}

/// Creates the file unless it exists. The log of one that was deleted would corrupt it.
pub fn create_database(path: &Path) -> io::Result<()> {
    if super::create_private_file(path)? {
        for stale in ["db-wal", "db-shm"] {
            let _ = fs::remove_file(path.with_extension(stale));
        }
    }
    Ok(())
}

pub fn used_bytes(connection: &Connection) -> rusqlite::Result<usize> {
    let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    connection.prepare_cached(query)?.query_row([], |row| Ok(row.get::<_, i64>(0)? as usize))
}
