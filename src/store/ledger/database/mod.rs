//! The seam between the ledger's logic and its two back ends.
//!
//! The logic is written once, in SQL that both SQLite and PostgreSQL understand, with parameters numbered `?1`, `?2` and
//! so on. Both let one writer in at a time, so rows are committed in the order of their sequence numbers.

mod postgres;
mod session;
mod sqlite;
mod tls;
mod value;

use std::ops::Deref;

pub use self::postgres::Postgres;
pub use self::sqlite::Sqlite;
pub(super) use self::value::values;
pub use self::value::{Columns, Value};
use super::Error;

/// An open connection to a ledger.
pub enum Database {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

/// The few names in which the SQL of the back ends differs.
pub struct SqlNames {
    /// The function that gives the larger of two values.
    pub greatest: &'static str,
    pub least: &'static str,
    /// The table of the notes whose values are integers.
    pub numbers: &'static str,
}

/// Holds the write lock. It is rolled back if it is dropped without a commit.
pub struct Transaction<'a> {
    database: &'a Database,
    is_committed: bool,
}

impl Database {
    pub fn names(&self) -> SqlNames {
        match self {
            Self::Sqlite(_) => SqlNames { greatest: "max", least: "min", numbers: "notes" },
            Self::Postgres(_) => SqlNames { greatest: "greatest", least: "least", numbers: "numbers" },
        }
    }

    /// Takes the write lock at once. A transaction that read first could not wait for another process's write.
    pub fn begin(&self) -> Result<Transaction<'_>, Error> {
        match self {
            Self::Sqlite(sqlite) => sqlite.run("BEGIN IMMEDIATE")?,
            Self::Postgres(postgres) => postgres.begin_writing()?,
        }
        Ok(Transaction { database: self, is_committed: false })
    }

    /// Runs a statement, and returns how many rows it changed.
    pub fn execute(&self, sql: &str, parameters: &[Value]) -> Result<usize, Error> {
        self.execute_each(sql, &[parameters])
    }

    /// Runs a statement once for each list of parameters, in few round trips. Returns how many rows it changed in all.
    pub fn execute_each<'a>(&self, sql: &str, lists: &[impl AsRef<[Value<'a>]>]) -> Result<usize, Error> {
        match self {
            Self::Sqlite(sqlite) => sqlite.execute_each(sql, lists),
            Self::Postgres(postgres) => postgres.execute_each(sql, lists),
        }
    }

    /// Adds whole rows to a table in the quickest way, except those whose keys it has. Returns how many were new.
    pub fn insert<const WIDTH: usize>(&self, table: &str, rows: &[[Value; WIDTH]]) -> Result<usize, Error> {
        if rows.is_empty() {
            return Ok(0);
        }
        let parameters = (1..=WIDTH).map(|number| format!("?{number}")).collect::<Vec<_>>().join(", ");
        match self {
            Self::Sqlite(sqlite) => {
                sqlite.execute_each(&format!("INSERT INTO {table} VALUES ({parameters}) ON CONFLICT DO NOTHING"), rows)
            }
            Self::Postgres(postgres) => {
                let sql = format!("INSERT INTO {table} SELECT * FROM unnest({parameters}) ON CONFLICT DO NOTHING");
                postgres.execute_with_arrays(&sql, rows)
            }
        }
    }

    /// Visits the rows of a query, and may run others meanwhile. All the rows may be in memory at once, so a query
    /// that could have many must be asked a page at a time.
    pub fn each(
        &self,
        sql: &str,
        parameters: &[Value],
        mut visit: impl FnMut(Columns) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self {
            Self::Sqlite(sqlite) => sqlite.each(sql, parameters, &mut visit),
            Self::Postgres(postgres) => postgres.each(sql, parameters, &mut visit),
        }
    }

    /// What `read` makes of each row of a query.
    pub fn all<T>(
        &self,
        sql: &str,
        parameters: &[Value],
        mut read: impl FnMut(Columns) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.each(sql, parameters, |row| {
            all.push(read(row)?);
            Ok(())
        })?;
        Ok(all)
    }

    /// The answer to a query for one integer, or `None` if that is null or there is no row.
    pub fn integer(&self, sql: &str, parameters: &[Value]) -> Result<Option<i64>, Error> {
        Ok(self.all(sql, parameters, |row| row.get(0))?.pop().flatten())
    }

    fn run(&self, sql: &str) -> Result<(), Error> {
        match self {
            Self::Sqlite(sqlite) => sqlite.run(sql),
            Self::Postgres(postgres) => postgres.run(sql),
        }
    }
}

impl Transaction<'_> {
    /// After an error from PostgreSQL, the transaction may have been committed all the same.
    pub fn commit(mut self) -> Result<(), Error> {
        self.database.run("COMMIT")?;
        self.is_committed = true;
        Ok(())
    }
}

impl Deref for Transaction<'_> {
    type Target = Database;

    fn deref(&self) -> &Database {
        self.database
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.is_committed {
            // This fails only where the transaction has ended already, or ends with its connection.
            let _ = self.database.run("ROLLBACK");
        }
    }
}
