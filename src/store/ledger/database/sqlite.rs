//! A ledger in a SQLite file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::Assign;
use rusqlite::{Connection, OpenFlags, ToSql, params_from_iter};

use super::{Columns, Error, Value};
use crate::store::database::{Inodes, create_database, used_bytes};
use crate::store::ledger::migrate::FORMATS;

const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;
                       PRAGMA journal_size_limit = 16777216;";
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
/// There is room for every statement that the ledger has.
const CACHED_STATEMENTS: usize = 64;

/// A connection to a ledger's file.
pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
    inodes: Inodes,
}

impl Sqlite {
    /// Creates the file if there is none, and upgrades one of an older format.
    pub fn open_to_write(path: &Path) -> Result<Self, Error> {
        create_database(path)?;
        let mut connection = connect(path, OpenFlags::default())?;
        connection.execute_batch(PRAGMAS)?;
        FORMATS.upgrade(&mut connection)?;
        Ok(Self { connection, path: path.into(), inodes: Inodes::of(path) })
    }

    /// Begins the transaction that keeps what we see of the file from changing.
    pub fn open_to_read(path: &Path) -> Result<Self, Error> {
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.execute_batch("PRAGMA cache_size = -512; BEGIN")?;
        FORMATS.require_readable(&connection)?;
        Ok(Self { connection, path: path.into(), inodes: Inodes::of(path) })
    }

    /// Fails unless the file has a format that this version knows, and changes nothing in it.
    pub fn check_format(path: &Path) -> Result<(), Error> {
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // Closing the last connection would copy the write-ahead log into the file.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        FORMATS.require_known(&connection)
    }

    /// Whether its files have been deleted or moved. If so, the write-ahead log is copied into the database file,
    /// because the log stays behind when an operator moves `ledger.db`.
    pub fn has_left(&self) -> bool {
        if self.inodes == Inodes::of(&self.path) {
            return false;
        }
        let _ = self.run("PRAGMA wal_checkpoint(TRUNCATE)");
        true
    }

    pub fn used_bytes(&self) -> Result<usize, Error> {
        Ok(used_bytes(&self.connection)?)
    }

    /// A file of an older format, which is read as it is, may lack a table.
    pub fn has_table(&self, name: &str) -> Result<bool, Error> {
        Ok(self.connection.table_exists(None, name)?)
    }

    pub(super) fn run(&self, sql: &str) -> Result<(), Error> {
        Ok(self.connection.execute_batch(sql)?)
    }

    pub(super) fn execute_each<'a>(&self, sql: &str, lists: &[impl AsRef<[Value<'a>]>]) -> Result<usize, Error> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut changed = 0;
        for parameters in lists {
            changed += statement.execute(params_from_iter(parameters.as_ref()))?;
        }
        Ok(changed)
    }

    pub(super) fn each(
        &self,
        sql: &str,
        parameters: &[Value],
        visit: &mut dyn FnMut(Columns) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params_from_iter(parameters))?;
        while let Some(row) = rows.next()? {
            visit(Columns::Sqlite(row))?;
        }
        Ok(())
    }
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(connection)
}

impl ToSql for Value<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(integer) => integer.to_sql(assign),
            Self::Real(real) => real.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
            Self::Blob(bytes) => bytes.to_sql(assign),
        }
    }
}
