//! A ledger in PostgreSQL.
//!
//! No state is kept in the session: statements are unnamed, and settings and locks last for one transaction. So a pooler
//! may stand in between.

use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::try_join_all;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::session::Session;
use super::{Columns, Error, Value};
use crate::config::PostgresUrl;
use crate::store::ledger::format;
use crate::store::ledger::migrate::FORMATS;

/// How long a writer waits for an answer. Rows queue up in memory meanwhile.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How many statements are sent together. They share one time limit.
const STATEMENTS_AT_ONCE: usize = 200;

/// Our queries are written for their indexes. A table that has just grown has statistics that would say otherwise.
/// To start parallel workers takes several times as long as such a statement does without them.
const PLANNER_SETTINGS: &str =
    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0";
/// The server gives up a little before we do, and soon takes the lock from a replica that has frozen or been cut off.
const WRITER_SETTINGS: &str =
    "SET LOCAL statement_timeout = '4500ms'; SET LOCAL idle_in_transaction_session_timeout = '10s'";
/// The key of the advisory lock that writers take. It spells "warmfron".
const WRITE_LOCK: i64 = 0x7761_726d_6672_6f6e;

/// A parameter and its type, as the client takes them.
type Typed<'a> = (&'a (dyn ToSql + Sync), Type);

/// A connection to a ledger's database.
pub struct Postgres(Session);

impl Postgres {
    /// Creates the tables if there are none.
    pub fn open_to_write(url: &PostgresUrl) -> Result<Self, Error> {
        let postgres = Self(Session::connect(url, WRITE_TIMEOUT)?);
        postgres.begin_writing()?;
        if !postgres.has_ledger()? {
            postgres.require_unicode()?;
            postgres.run(format::POSTGRES_SCHEMA)?;
            postgres.run(&format!("INSERT INTO warmfront_format VALUES ({})", FORMATS.newest()))?;
        }
        postgres.require_format()?;
        postgres.run("COMMIT")?;
        Ok(postgres)
    }

    /// Begins the transaction that keeps what we see of the ledger from changing.
    pub fn open_to_read(url: &PostgresUrl) -> Result<Self, Error> {
        let postgres = Self(Session::connect(url, READ_TIMEOUT)?);
        postgres.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {PLANNER_SETTINGS}"))?;
        if !postgres.has_ledger()? {
            let advice = "the database holds no ledger; `warmfront serve` or `warmfront import` creates one";
            return Err(Error::Postgres(advice.into()));
        }
        postgres.require_format()?;
        Ok(postgres)
    }

    fn has_ledger(&self) -> Result<bool, Error> {
        Ok(self.only_row("SELECT to_regclass('warmfront_format') IS NOT NULL")?.try_get(0)?)
    }

    fn require_format(&self) -> Result<(), Error> {
        let found = self.only_row("SELECT format FROM warmfront_format")?.try_get(0)?;
        if found != FORMATS.newest() {
            return Err(Error::Format { found, newest: FORMATS.newest() });
        }
        Ok(())
    }

    /// In another encoding, one client's name for a tool or a model could make a batch of rows fail for ever.
    fn require_unicode(&self) -> Result<(), Error> {
        let encoding: String = self.only_row("SHOW server_encoding")?.try_get(0)?;
        if encoding != "UTF8" && encoding != "SQL_ASCII" {
            return Err(Error::Postgres(format!("the database's encoding is {encoding}; create one with UTF8")));
        }
        Ok(())
    }

    fn only_row(&self, sql: &str) -> Result<tokio_postgres::Row, Error> {
        self.0.wait(self.0.client().query_typed_one(sql, &[]))
    }

    /// Each statement after the lock must see what the last writer committed, whatever the database's default level.
    pub(super) fn begin_writing(&self) -> Result<(), Error> {
        self.run(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {PLANNER_SETTINGS}; {WRITER_SETTINGS};
             SELECT pg_advisory_xact_lock({WRITE_LOCK})"
        ))
    }

    pub(super) fn run(&self, sql: &str) -> Result<(), Error> {
        self.0.wait(self.0.client().batch_execute(sql))
    }

    /// The statements are sent one after another, without waiting for their answers.
    pub(super) fn execute_each<'a>(&self, sql: &str, lists: &[impl AsRef<[Value<'a>]>]) -> Result<usize, Error> {
        let sql = with_dollar_signs(sql);
        let mut changed = 0;
        for lists in lists.chunks(STATEMENTS_AT_ONCE) {
            let lists: Vec<_> = lists.iter().map(|parameters| typed(parameters.as_ref())).collect();
            let statements = lists.iter().map(|parameters| self.0.client().execute_typed(&sql, parameters));
            changed += self.0.wait(try_join_all(statements))?.iter().sum::<u64>();
        }
        Ok(changed as usize)
    }

    /// Runs one statement whose parameters are arrays, one for each column of `rows`, which must not be empty.
    pub(super) fn execute_with_arrays<const WIDTH: usize>(
        &self,
        sql: &str,
        rows: &[[Value; WIDTH]],
    ) -> Result<usize, Error> {
        let columns: [Vec<Value>; WIDTH] = std::array::from_fn(|column| rows.iter().map(|row| row[column]).collect());
        let arrays: Vec<Typed> = columns.iter().map(|column| (column as _, column[0].array_type())).collect();
        Ok(self.0.wait(self.0.client().execute_typed(&with_dollar_signs(sql), &arrays))? as usize)
    }

    pub(super) fn each(
        &self,
        sql: &str,
        parameters: &[Value],
        visit: &mut dyn FnMut(Columns) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for row in self.0.wait(self.0.client().query_typed(&with_dollar_signs(sql), &typed(parameters)))? {
            visit(Columns::Postgres(&row))?;
        }
        Ok(())
    }
}

/// PostgreSQL writes `$1` for `?1`. Our SQL has no other question mark, since all text goes in as parameters.
fn with_dollar_signs(sql: &str) -> String {
    sql.replace('?', "$")
}

fn typed<'a>(parameters: &'a [Value]) -> Vec<Typed<'a>> {
    parameters.iter().map(|value| (value as _, value.scalar_type())).collect()
}

impl Value<'_> {
    fn scalar_type(&self) -> Type {
        match self {
            Self::Integer(_) => Type::INT8,
            Self::Real(_) => Type::FLOAT8,
            Self::Text(_) => Type::TEXT,
            Self::Blob(_) => Type::BYTEA,
        }
    }

    fn array_type(&self) -> Type {
        match self {
            Self::Integer(_) => Type::INT8_ARRAY,
            Self::Real(_) => Type::FLOAT8_ARRAY,
            Self::Text(_) => Type::TEXT_ARRAY,
            Self::Blob(_) => Type::BYTEA_ARRAY,
        }
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Integer(integer) => integer.to_sql(kind, out),
            Self::Real(real) => real.to_sql(kind, out),
            // PostgreSQL refuses this character in text, and a client can put it in a name.
            Self::Text(Some(text)) if text.contains('\0') => text.replace('\0', "\u{fffd}").to_sql(kind, out),
            Self::Text(text) => text.to_sql(kind, out),
            Self::Blob(bytes) => bytes.to_sql(kind, out),
        }
    }

    /// Each value declares its own type.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
