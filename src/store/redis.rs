//! The store's back end for Redis or Valkey.
//!
//! A value begins with a header: one byte that is 1 if the record never expires, and the time of its last write in
//! eight big-endian bytes. The record follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, RedisError};

use super::write_buffer::{Batch, PendingWrite};
use super::writer::{Backend, Continuity, FoundRecord};
use super::{Down, Stored};
use crate::base::digest::Digest;
use crate::base::time::Time;

const HEADER_BYTES: usize = 9;
const TIMEOUT: Duration = Duration::from_secs(1);
/// The backlog of an outage is sent in pipelines of about this size, so that each is answered within the timeout.
const PIPELINE_BYTES: usize = 512 << 10;

/// Writes a value, or only renews the header of a record that it must not replace. A record that never expires stays so.
/// Its arguments are the value, the retention in milliseconds, and 1 if the value replaces one that is there.
const WRITE: &str = r"local key, new = KEYS[1], ARGV[1]
local old = redis.call('GETRANGE', key, 0, 0)
if old == '' or ARGV[3] == '1' then redis.call('SET', key, new) else redis.call('SETRANGE', key, 0, new:sub(1, 9)) end
if old == '\1' or new:byte() == 1 then redis.call('SETRANGE', key, 0, '\1') return redis.call('PERSIST', key) end
return redis.call('PEXPIRE', key, ARGV[2])";

/// Writes a value only if the key holds the expected record, and returns 1 if it did. Its arguments are the value, the
/// retention in milliseconds, and the expected record, which is left out if the key is expected to be absent.
const SWAP: &str = r"local key, new = KEYS[1], ARGV[1]
local old = redis.call('GET', key)
if (old and old:sub(10) or nil) ~= ARGV[3] then return 0 end
if old and old:byte() == 1 then redis.call('SET', key, '\1' .. new:sub(2))
else redis.call('SET', key, new, 'PX', ARGV[2]) end
return 1";

/// One connection to a Redis server, which all workers share.
pub struct Redis {
    client: Client,
    /// `None` while the server does not answer, which makes reads fail at once.
    connection: ArcSwapOption<MultiplexedConnection>,
    /// Set by any error, because a failover leaves the old connection working, but on a read-only replica.
    must_reconnect: AtomicBool,
    retention_millis: u64,
}

impl Redis {
    /// Only checks the URL. The first connection is made by the writer's thread.
    pub fn new(url: &str, retention: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::open(url)?,
            connection: ArcSwapOption::empty(),
            must_reconnect: true.into(),
            retention_millis: retention.as_millis().max(1) as u64,
        })
    }

    async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Down> {
        let Some(connection) = self.connection.load_full() else {
            return Err(Down("Redis does not answer".into()));
        };
        let error = match commands.query_async(&mut MultiplexedConnection::clone(&connection)).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        self.must_reconnect.store(true, Ordering::Relaxed);
        // After other errors the connection stays, because a server that is out of memory or read-only can be read.
        if error.is_io_error() || error.is_unrecoverable_error() {
            self.connection.compare_and_swap(&Some(connection), None);
        }
        Err(down(error))
    }

    async fn connect(&self) -> Result<MultiplexedConnection, RedisError> {
        let timeouts =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        let mut connection = self.client.get_multiplexed_async_connection_with_config(&timeouts).await?;
        redis::cmd("PING").exec_async(&mut connection).await?;
        Ok(connection)
    }

    async fn answers_ping(&self) -> bool {
        self.query::<()>(redis::pipe().cmd("PING").ignore()).await.is_ok()
    }

    /// A call of [`WRITE`] or [`SWAP`] with the two arguments that they have in common.
    fn script(&self, source: &str, key: Digest, write: &PendingWrite) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(source).arg(1).arg(redis_key(key)).arg(encode(write)).arg(self.retention_millis);
        command
    }
}

impl Backend for Redis {
    const IS_SHARED: bool = true;

    async fn read(&self, keys: &[Digest]) -> Result<Vec<Option<FoundRecord>>, Down> {
        let redis_keys: Vec<_> = keys.iter().copied().map(redis_key).collect();
        let (values,): (Vec<Option<Vec<u8>>>,) = self.query(redis::pipe().cmd("MGET").arg(redis_keys)).await?;
        Ok(values.into_iter().map(|value| value.and_then(decode)).collect())
    }

    async fn write(&self, batch: &Batch) -> Result<(), Down> {
        let mut commands = redis::pipe();
        let mut bytes = 0;
        for (index, (key, write)) in batch.iter().enumerate() {
            commands.add_command(self.script(WRITE, *key, write)).arg(u8::from(write.replaces)).ignore();
            bytes += WRITE.len() + write.value.len();
            let is_last = index + 1 == batch.len();
            if bytes > PIPELINE_BYTES || is_last {
                self.query::<()>(&commands).await?;
                commands.clear();
                bytes = 0;
            }
        }
        Ok(())
    }

    async fn swap(&self, key: Digest, expected: Option<&[u8]>, new: &PendingWrite) -> Result<bool, Down> {
        let (swapped,) = self.query(redis::pipe().add_command(self.script(SWAP, key, new)).arg(expected)).await?;
        Ok(swapped)
    }

    async fn maintain(&self) -> Result<Continuity, Down> {
        if !self.must_reconnect.load(Ordering::Relaxed) && self.answers_ping().await {
            return Ok(Continuity::Unbroken);
        }
        let connection = self.connect().await.map_err(down)?;
        self.connection.store(Some(Arc::new(connection)));
        self.must_reconnect.store(false, Ordering::Relaxed);
        Ok(Continuity::MayHaveLostRecords)
    }
}

fn redis_key(key: Digest) -> String {
    format!("warmfront:1:{:032x}", u128::from_be_bytes(key.0))
}

fn encode(write: &PendingWrite) -> Vec<u8> {
    let mut value = Vec::with_capacity(HEADER_BYTES + write.value.len());
    value.push(u8::from(write.forever));
    value.extend_from_slice(&write.written.0.to_be_bytes());
    value.extend_from_slice(&write.value);
    value
}

/// `None` for a value that is too short to be one of ours.
fn decode(value: Vec<u8>) -> Option<FoundRecord> {
    let [forever, written @ ..] = *value.first_chunk::<HEADER_BYTES>()?;
    let stored = Stored { value: Bytes::from(value).slice(HEADER_BYTES..), written: Time(u64::from_be_bytes(written)) };
    Some(FoundRecord { stored, forever: forever == 1 })
}

/// A pipeline's error repeats itself for each command, so only its start is kept.
fn down(error: RedisError) -> Down {
    Down(format!("Redis: {:.200}", error.to_string()))
}
