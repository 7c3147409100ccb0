//! The store in Redis or Valkey. A value is a byte that says whether it lasts for ever, the time of its last write
//! in eight more, and then the record.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, RedisError};

use super::write_buffer::{Batch, Pending};
use super::writer::{Backend, Held};
use super::{Down, Stored};
use crate::base::digest::Digest;
use crate::base::time::Time;

pub struct Redis {
    client: Client,
    /// `None` while the server does not answer, which makes reads fail at once.
    connection: ArcSwapOption<MultiplexedConnection>,
    /// After any error we connect anew, as a failover leaves the old connection on a read-only replica.
    is_suspect: AtomicBool,
    retention_millis: u64,
}

impl Redis {
    pub fn new(url: &str, retention: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::open(url)?,
            connection: ArcSwapOption::empty(),
            is_suspect: true.into(),
            retention_millis: retention.as_millis().max(1) as u64,
        })
    }

    async fn ask<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Down> {
        let connection = self.connection.load_full().ok_or_else(|| Down("Redis does not answer".into()))?;
        commands.query_async(&mut MultiplexedConnection::clone(&connection)).await.map_err(|error| {
            self.is_suspect.store(true, Ordering::Relaxed);
            // A server that is out of memory, or read-only, can still be read.
            if error.is_io_error() || error.is_unrecoverable_error() {
                self.connection.compare_and_swap(&Some(connection), None);
            }
            down(&error)
        })
    }

    fn script(&self, source: &str, key: Digest, pending: &Pending) -> Cmd {
        let value = [&[u8::from(pending.forever)][..], &pending.written.0.to_be_bytes(), &pending.value].concat();
        let mut command = redis::cmd("EVAL");
        command.arg(source).arg(1).arg(name(key)).arg(value).arg(self.retention_millis);
        command
    }
}

impl Backend for Redis {
    const IS_SHARED: bool = true;

    async fn read(&self, keys: &[Digest]) -> Result<Vec<Option<Held>>, Down> {
        let names: Vec<_> = keys.iter().copied().map(name).collect();
        let (values,): (Vec<Option<Vec<u8>>>,) = self.ask(redis::pipe().cmd("MGET").arg(names)).await?;
        Ok(values.into_iter().map(|value| decode(value?.into())).collect())
    }

    async fn write(&self, batch: &Batch) -> Result<(), Down> {
        // The backlog of an outage goes in pieces, so that each can be answered within the timeout.
        let (mut commands, mut bytes) = (redis::pipe(), 0);
        for (index, (key, pending)) in batch.iter().enumerate() {
            commands.add_command(self.script(WRITE, *key, pending)).arg(u8::from(pending.replaces)).ignore();
            bytes += WRITE.len() + pending.value.len();
            if bytes > PIPELINE_BYTES || index + 1 == batch.len() {
                self.ask::<()>(&commands).await?;
                commands.clear();
                bytes = 0;
            }
        }
        Ok(())
    }

    async fn swap(&self, key: Digest, expected: Option<&[u8]>, new: &Pending) -> Result<bool, Down> {
        let (swapped,) = self.ask(redis::pipe().add_command(self.script(SWAP, key, new)).arg(expected)).await?;
        Ok(swapped)
    }

    async fn tend(&self) -> Result<bool, Down> {
        if !self.is_suspect.load(Ordering::Relaxed) && self.ask::<()>(redis::pipe().cmd("PING").ignore()).await.is_ok()
        {
            return Ok(false);
        }
        let limits =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        let connected = self.client.get_multiplexed_async_connection_with_config(&limits).await;
        let mut connection = connected.map_err(|error| down(&error))?;
        redis::cmd("PING").exec_async(&mut connection).await.map_err(|error| down(&error))?;
        self.connection.store(Some(Arc::new(connection)));
        self.is_suspect.store(false, Ordering::Relaxed);
        Ok(true)
    }
}

fn name(key: Digest) -> String {
    format!("warmfront:1:{:032x}", u128::from_be_bytes(key.0))
}

fn decode(value: Bytes) -> Option<Held> {
    let [forever, written @ ..] = *value.first_chunk::<9>()?;
    let stored = Stored { value: value.slice(9..), written: Time(u64::from_be_bytes(written)) };
    Some(Held { stored, forever: forever == 1 })
}

/// A pipeline's error repeats itself for each command, so only its start is kept.
fn down(error: &RedisError) -> Down {
    Down(format!("Redis: {:.200}", error.to_string()))
}

/// Arguments: the value, the retention, and whether it replaces one that is there.
const WRITE: &str = r"local key, new = KEYS[1], ARGV[1]
local old = redis.call('GETRANGE', key, 0, 0)
if old == '' or ARGV[3] == '1' then redis.call('SET', key, new) else redis.call('SETRANGE', key, 0, new:sub(1, 9)) end
if old == '\1' or new:byte() == 1 then redis.call('SETRANGE', key, 0, '\1') return redis.call('PERSIST', key) end
return redis.call('PEXPIRE', key, ARGV[2])";

/// Arguments: the value, the retention, and the expected record unless none is expected.
const SWAP: &str = r"local key, new = KEYS[1], ARGV[1]
local old = redis.call('GET', key)
if (old and old:sub(10) or nil) ~= ARGV[3] then return 0 end
if old and old:byte() == 1 then redis.call('SET', key, '\1' .. new:sub(2))
else redis.call('SET', key, new, 'PX', ARGV[2]) end
return 1";

const TIMEOUT: Duration = Duration::from_secs(1);
const PIPELINE_BYTES: usize = 512 << 10;
