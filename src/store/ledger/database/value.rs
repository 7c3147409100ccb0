//! The values that go into a statement, and those that come out of a query.

use super::Error;
use crate::base::time::Time;

/// A parameter. A null has a type too, because PostgreSQL is told the type of each.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Integer(Option<i64>),
    Real(Option<f64>),
    Text(Option<&'a str>),
    Blob(Option<&'a [u8]>),
}

/// An array of [`Value`]s, made from expressions of any types that convert to one.
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        [$($crate::store::ledger::database::Value::from($value)),*]
    };
}
pub(in crate::store::ledger) use values;

/// Lets a type, and an option of it, be a parameter.
macro_rules! parameter {
    ($type:ty, $variant:ident, $convert:expr) => {
        impl<'a> From<Option<$type>> for Value<'a> {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map($convert))
            }
        }

        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }
    };
}
parameter!(i64, Integer, i64::from);
parameter!(u32, Integer, i64::from);
parameter!(Time, Integer, |time| i64::try_from(time.0).unwrap_or(i64::MAX));
parameter!(f64, Real, f64::from);
parameter!(&'a str, Text, std::convert::identity);
parameter!(&'a String, Text, String::as_str);
parameter!(&'a [u8], Blob, std::convert::identity);
parameter!(&'a Vec<u8>, Blob, Vec::as_slice);

/// One row of a query's answer.
#[derive(Clone, Copy)]
pub enum Columns<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl<'a> Columns<'a> {
    /// A column as an `i64`, a `String` or a `Vec<u8>`, or as an option of one.
    pub fn get<T>(self, column: usize) -> Result<T, Error>
    where
        T: rusqlite::types::FromSql + tokio_postgres::types::FromSql<'a>,
    {
        match self {
            Self::Sqlite(row) => Ok(row.get(column)?),
            Self::Postgres(row) => Ok(row.try_get(column)?),
        }
    }

    /// A column's bytes, without a copy.
    pub fn blob_or_null(self, column: usize) -> Result<Option<&'a [u8]>, Error> {
        match self {
            Self::Sqlite(row) => Ok(row.get_ref(column)?.as_blob_or_null().map_err(rusqlite::Error::from)?),
            Self::Postgres(row) => Ok(row.try_get(column)?),
        }
    }

    /// The bytes of a column that is never null.
    pub fn blob(self, column: usize) -> Result<&'a [u8], Error> {
        Ok(self.blob_or_null(column)?.unwrap_or_default())
    }

    pub fn minute(self, column: usize) -> Result<u32, Error> {
        Ok(self.get::<i64>(column)? as u32)
    }

    pub fn time(self, column: usize) -> Result<Time, Error> {
        Ok(self.time_or_null(column)?.unwrap_or_default())
    }

    pub fn time_or_null(self, column: usize) -> Result<Option<Time>, Error> {
        Ok(self.get::<Option<i64>>(column)?.map(|millis| Time(millis as u64)))
    }
}
