//! The thread that writes to the back end, and the queue through which the workers hand it work.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::{Backend, Continuity};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::store::write_buffer::{Batch, PendingWrite, WriteBuffer};
use crate::store::{Down, Owner, Record, Write};

/// How often the back end is maintained, and so how often one that is down is tried again.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);
const MOST_PERMANENT_RECORDS: usize = 64;

/// Carries the writer's answer to a worker that waits for it.
pub type Responder<T> = oneshot::Sender<Result<T, Down>>;

/// A compare-and-swap that waits for the writer.
pub struct Swap {
    pub key: Digest,
    pub expected: Option<Bytes>,
    pub value: Bytes,
    pub responder: Responder<bool>,
}

/// The work that waits for the writer.
#[derive(Default)]
pub struct WriteQueue {
    pub buffer: WriteBuffer,
    /// When the buffer must be written even though nobody waits for it.
    pub batch_due: Option<Instant>,
    /// Those who wait for the buffer to be written.
    pub waiters: Vec<Responder<()>>,
    pub swaps: Vec<Swap>,
    /// The latest failure, until the back end takes a write again.
    pub down: Option<Down>,
    /// Whether the store has been dropped, so that the writer's next round is its last.
    pub is_closed: bool,
    /// The records that never expire, as they were read. They are put back into a back end that has lost them, so that
    /// a process that starts later agrees with this one, for example on the secret with which tenants are hashed.
    permanent: HashMap<Digest, Bytes>,
    /// Whether the last write was refused, so that an overflow is logged only once.
    is_overflowing: bool,
}

impl WriteQueue {
    /// Adds the records to the buffer, or returns false if it is full.
    pub fn add(&mut self, records: Vec<Record>) -> bool {
        let was_added = self.buffer.add(records, Time::now());
        if !was_added && !self.is_overflowing {
            tracing::error!("too many writes are waiting for the store, so new ones are lost");
        }
        self.is_overflowing = !was_added;
        was_added
    }

    /// Keeps a copy of a record that never expires, in case the back end loses it.
    pub fn remember_permanent(&mut self, key: Digest, value: &Bytes) {
        if self.permanent.len() < MOST_PERMANENT_RECORDS {
            self.permanent.insert(key, value.clone());
        }
    }

    fn restore_permanent(&mut self) {
        let mut records = Vec::new();
        for (key, value) in &self.permanent {
            records.push(Record { key: *key, value: value.clone(), write: Write::Forever, owner: Owner::UNKNOWN });
        }
        self.add(records);
    }

    /// When the writer must next run a round. `None` means at once, because somebody is waiting for it.
    fn next_round(&self, maintenance_due: Instant) -> Option<Instant> {
        if self.is_closed || !self.waiters.is_empty() || !self.swaps.is_empty() {
            return None;
        }
        match self.batch_due {
            Some(batch_due) if self.down.is_none() => Some(batch_due.min(maintenance_due)),
            _ => Some(maintenance_due),
        }
    }

    fn take_round(&mut self) -> WriteRound {
        self.batch_due = None;
        WriteRound {
            batch: self.buffer.begin_batch(),
            waiters: std::mem::take(&mut self.waiters),
            swaps: std::mem::take(&mut self.swaps),
        }
    }
}

/// The work that the writer takes from the queue in one go.
struct WriteRound {
    batch: Arc<Batch>,
    waiters: Vec<Responder<()>>,
    swaps: Vec<Swap>,
}

/// What the writer's thread shares with the workers.
pub struct WriterThread<B> {
    pub backend: B,
    pub queue: Mutex<WriteQueue>,
    /// Tells the thread to look at the queue again.
    pub wake: Notify,
    /// A copy of `queue.down.is_none()` that needs no lock. It changes only while the queue is locked.
    is_up: AtomicBool,
}

impl<B: Backend> WriterThread<B> {
    /// Starts the thread, which runs until the queue is closed.
    pub fn spawn(backend: B) -> io::Result<Arc<Self>> {
        let writer = Arc::new(Self { backend, queue: Mutex::default(), wake: Notify::new(), is_up: true.into() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let own = writer.clone();
        std::thread::Builder::new().name("journal".into()).spawn(move || runtime.block_on(own.run()))?;
        Ok(writer)
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    /// Notes a failure, and logs it if it is the first of an outage.
    pub fn mark_down(&self, down: &Down) {
        let mut queue = self.queue.lock();
        let was_up = queue.down.is_none();
        queue.down = Some(down.clone());
        self.is_up.store(false, Ordering::Relaxed);
        drop(queue);
        if was_up {
            tracing::error!("{down}");
        }
    }

    fn mark_up(&self) {
        let mut queue = self.queue.lock();
        queue.down = None;
        self.is_up.store(true, Ordering::Relaxed);
        drop(queue);
        tracing::info!("the store is up again");
    }

    async fn run(&self) {
        let mut maintenance_due = Instant::now();
        loop {
            let is_last_round = self.queue.lock().is_closed;
            let next_round = self.queue.lock().next_round(maintenance_due);
            let now = Instant::now();
            if let Some(due) = next_round
                && now < due
            {
                let _ = timeout_at(due, self.wake.notified()).await;
                continue;
            }
            if now >= maintenance_due || !self.is_up() {
                self.run_round(Maintenance::Due).await;
                maintenance_due = Instant::now() + MAINTENANCE_INTERVAL;
            } else {
                self.run_round(Maintenance::NotDue).await;
            }
            if is_last_round {
                return;
            }
        }
    }

    /// Writes all that waits, and answers all who asked.
    async fn run_round(&self, maintenance: Maintenance) {
        let was_down = !self.is_up();
        let maintained = match maintenance {
            Maintenance::Due => self.backend.maintain().await,
            Maintenance::NotDue => Ok(Continuity::Unbroken),
        };
        let WriteRound { batch, waiters, swaps } = {
            let mut queue = self.queue.lock();
            if matches!(maintained, Ok(Continuity::MayHaveLostRecords)) {
                queue.restore_permanent();
            }
            // A back end that can be read may still refuse writes, so only a write shows that it is up again.
            if was_down && queue.buffer.is_empty() {
                let key = Digest::of("probe");
                queue.add(vec![Record { key, value: Bytes::new(), write: Write::Replace, owner: Owner::UNKNOWN }]);
            }
            queue.take_round()
        };
        let outcome = match maintained {
            Ok(_) if batch.is_empty() => Ok(()),
            Ok(_) => self.backend.write(&batch).await,
            Err(down) => Err(down),
        };
        // With our reference gone, the buffer can take a failed batch back without copying it.
        drop(batch);
        if let Err(down) = &outcome {
            self.queue.lock().buffer.batch_failed();
            self.mark_down(down);
        } else {
            self.queue.lock().buffer.batch_written();
            if was_down {
                self.mark_up();
            }
        }
        for waiter in waiters {
            let _ = waiter.send(outcome.clone());
        }
        self.run_swaps(swaps, outcome.err()).await;
    }

    /// Runs the swaps in order. After a failure, whether the batch's or a swap's, the rest fail without being tried.
    async fn run_swaps(&self, swaps: Vec<Swap>, mut failure: Option<Down>) {
        for Swap { key, expected, value, responder } in swaps {
            if let Some(down) = &failure {
                let _ = responder.send(Err(down.clone()));
                continue;
            }
            let new = PendingWrite::new(value, Write::Replace, Owner::UNKNOWN, Time::now());
            let swapped = self.backend.swap(key, expected.as_deref(), &new).await;
            if let Err(down) = &swapped {
                self.mark_down(down);
                failure = Some(down.clone());
            }
            let _ = responder.send(swapped);
        }
    }
}

/// Whether a round begins by maintaining the back end.
enum Maintenance {
    Due,
    NotDue,
}
