//! Makes a [`Store`] of a back end. Writes are queued, and one thread sends them in batches. The same thread finds out
//! when a back end that failed is up again.

mod thread;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::thread::{Responder, Swap, WriterThread};
use super::write_buffer::{Batch, PendingWrite};
use super::{Down, Pressure, Record, Store, Stored};
use crate::base::digest::Digest;

/// How long a write that nobody waits for may wait for others to join its batch.
const BATCH_DELAY: Duration = Duration::from_millis(20);

/// Where the records are kept: SQLite or Redis.
///
/// Only `read` and `pressure` run on the proxy's workers. The rest run on the writer's thread, one at a time, and may block.
pub trait Backend: Send + Sync + 'static {
    /// Whether other replicas write to it too.
    const IS_SHARED: bool;

    /// The records of `keys`, in order.
    fn read(&self, keys: &[Digest]) -> impl Future<Output = Result<Vec<Option<FoundRecord>>, Down>> + Send;

    async fn write(&self, batch: &Batch) -> Result<(), Down>;

    /// Writes `new` only if the key still holds `expected`, and says whether it did.
    async fn swap(&self, key: Digest, expected: Option<&[u8]>, new: &PendingWrite) -> Result<bool, Down>;

    /// Connects if need be, and deletes what has expired if the back end does not do so itself.
    async fn maintain(&self) -> Result<Continuity, Down>;

    /// What its size limit has done so far.
    fn pressure(&self) -> Pressure {
        Pressure::default()
    }
}

/// A record that a back end holds.
pub struct FoundRecord {
    pub stored: Stored,
    /// Whether it never expires.
    pub forever: bool,
}

/// Whether a back end still has the records that it had when it was last maintained.
#[derive(Clone, Copy, PartialEq)]
pub enum Continuity {
    Unbroken,
    /// It was opened or connected anew, so it may be empty.
    MayHaveLostRecords,
}

/// Starts the writer's thread, and returns once that has tried the back end for the first time.
pub async fn start<B: Backend>(backend: B, retention: Duration) -> anyhow::Result<Arc<dyn Store>> {
    let store = BatchingStore { writer: WriterThread::spawn(backend)?, retention };
    store.flush().await;
    Ok(Arc::new(store))
}

/// The side of the store that the proxy's workers call.
struct BatchingStore<B> {
    writer: Arc<WriterThread<B>>,
    retention: Duration,
}

impl<B: Backend> BatchingStore<B> {
    async fn read(&self, keys: &[Digest]) -> Result<Vec<Option<Stored>>, Down> {
        // The buffer is read first. A write that has left it by then is in the back end, so none can be missed.
        let buffered = self.buffered_writes(keys);
        let buffer_decides_all = buffered.iter().all(|write| write.as_ref().is_some_and(|write| write.replaces));
        if buffer_decides_all {
            return Ok(buffered.into_iter().map(|write| with_write(None, write)).collect());
        }
        let found = match self.writer.backend.read(keys).await {
            Ok(found) => found,
            Err(down) => {
                self.writer.mark_down(&down);
                return Err(down);
            }
        };
        let mut values = Vec::with_capacity(keys.len());
        for ((key, record), write) in keys.iter().zip(found).zip(buffered) {
            if let Some(record) = &record
                && record.forever
            {
                self.writer.queue.lock().remember_permanent(*key, &record.stored.value);
            }
            values.push(with_write(record.map(|record| record.stored), write));
        }
        Ok(values)
    }

    fn buffered_writes(&self, keys: &[Digest]) -> Vec<Option<PendingWrite>> {
        let queue = self.writer.queue.lock();
        keys.iter().map(|key| queue.buffer.get(key)).collect()
    }

    /// Has `enqueue` put a responder into the queue, wakes the writer, and returns the answer that it will send.
    fn ask<T: Send + 'static>(&self, enqueue: impl FnOnce(Responder<T>)) -> BoxFuture<'static, Result<T, Down>> {
        let (responder, answer) = oneshot::channel();
        enqueue(responder);
        self.writer.wake.notify_one();
        answer.map(|answer| answer.unwrap_or_else(|_| Err(Down("its writer has stopped".into())))).boxed()
    }
}

/// What a key holds once its buffered write, if it has one, has been made.
fn with_write(current: Option<Stored>, write: Option<PendingWrite>) -> Option<Stored> {
    match write {
        Some(write) => Some(write.applied_to(current)),
        None => current,
    }
}

impl<B: Backend> Store for BatchingStore<B> {
    fn get<'a>(&'a self, keys: &'a [Digest]) -> BoxFuture<'a, Result<Vec<Option<Stored>>, Down>> {
        Box::pin(self.read(keys))
    }

    fn put(&self, records: Vec<Record>) -> BoxFuture<'_, Result<(), Down>> {
        let mut queue = self.writer.queue.lock();
        if !queue.add(records) {
            return ready(Err(Down("too many writes are waiting".into()))).boxed();
        }
        // The records stay in the buffer, and are written once the back end is up again.
        if let Some(down) = &queue.down {
            return ready(Err(down.clone())).boxed();
        }
        self.ask(|responder| queue.waiters.push(responder))
    }

    fn put_behind(&self, records: Vec<Record>) {
        let mut queue = self.writer.queue.lock();
        let was_added = queue.add(records);
        if was_added && queue.batch_due.is_none() {
            queue.batch_due = Some(Instant::now() + BATCH_DELAY);
            self.writer.wake.notify_one();
        }
    }

    fn swap(&self, key: Digest, expected: Option<Bytes>, value: Bytes) -> BoxFuture<'_, Result<bool, Down>> {
        let mut queue = self.writer.queue.lock();
        if let Some(down) = &queue.down {
            return ready(Err(down.clone())).boxed();
        }
        self.ask(|responder| queue.swaps.push(Swap { key, expected, value, responder }))
    }

    fn flush(&self) -> BoxFuture<'_, ()> {
        self.ask(|responder| self.writer.queue.lock().waiters.push(responder)).map(drop).boxed()
    }

    fn is_up(&self) -> bool {
        self.writer.is_up()
    }

    fn is_shared(&self) -> bool {
        B::IS_SHARED
    }

    fn retention(&self) -> Duration {
        self.retention
    }

    fn pressure(&self) -> Pressure {
        self.writer.backend.pressure()
    }
}

impl<B> Drop for BatchingStore<B> {
    fn drop(&mut self) {
        self.writer.queue.lock().is_closed = true;
        self.writer.wake.notify_one();
    }
}
