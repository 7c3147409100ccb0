//! What the two SQLite files have in common.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rusqlite::{Connection, ErrorCode};

/// Which files the names of a database and of its write-ahead log point to. SQLite goes on writing to a file that was
/// deleted or moved, so we watch for that ourselves.
#[derive(PartialEq)]
pub struct Inodes {
    pub database: Option<u64>,
    log: Option<u64>,
}

impl Inodes {
    /// The files that `path` and its log's name point to at this moment.
    pub fn of(path: &Path) -> Self {
        Self { database: inode(path), log: inode(&path.with_extension("db-wal")) }
    }
}

fn inode(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|file| file.ino())
}

/// Creates the file unless it exists. A log that a deleted database left behind would corrupt the new one, so it is
/// removed.
pub fn create_database(path: &Path) -> io::Result<()> {
    let is_new = super::create_private_file(path)?;
    if is_new {
        for stale in ["db-wal", "db-shm"] {
            let _ = fs::remove_file(path.with_extension(stale));
        }
    }
    Ok(())
}

/// Whether the error says that the file is damaged, or is not a database at all.
pub fn is_corrupt(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// The size of the pages that hold data. The file itself never shrinks, because SQLite keeps freed pages for reuse.
pub fn used_bytes(connection: &Connection) -> rusqlite::Result<usize> {
    let query = "SELECT (page_count - freelist_count) * page_size
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let bytes: i64 = connection.prepare_cached(query)?.query_row([], |row| row.get(0))?;
    Ok(bytes as usize)
}
