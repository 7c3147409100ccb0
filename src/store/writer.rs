//! What both stores share: one thread that writes in batches, and that finds out when a failed store is back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::write_buffer::{Batch, Pending, WriteBuffer};
use super::{Down, Record, Store, Stored, Write};
use crate::base::digest::Digest;
use crate::base::time::Time;

/// Only `read` runs on the proxy's workers. The rest run on the writer's thread, one at a time, and may block.
pub trait Backend: Send + Sync + 'static {
    const IS_SHARED: bool;

    fn read(&self, keys: &[Digest]) -> impl Future<Output = Result<Vec<Option<Held>>, Down>> + Send;

    async fn write(&self, batch: &Batch) -> Result<(), Down>;

    async fn swap(&self, key: Digest, expected: Option<&[u8]>, new: &Pending) -> Result<bool, Down>;

    /// Connects if need be, and tidies up. Returns true if the store may have lost its records since the last call.
    async fn tend(&self) -> Result<bool, Down>;
}

pub struct Held {
    pub stored: Stored,
    pub forever: bool,
}

pub async fn start<B: Backend>(backend: B, retention: Duration) -> anyhow::Result<Arc<dyn Store>> {
    let shared = Arc::new(Shared { backend, state: Mutex::default(), wake: Notify::new(), is_up: true.into() });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let writer = shared.clone();
    std::thread::Builder::new().name("journal".into()).spawn(move || runtime.block_on(writer.run()))?;
    let store = Batched { shared, retention };
    store.flush().await;
    Ok(Arc::new(store))
}

struct Batched<B> {
    shared: Arc<Shared<B>>,
    retention: Duration,
}

impl<B: Backend> Store for Batched<B> {
    fn get<'a>(&'a self, keys: &'a [Digest]) -> BoxFuture<'a, Result<Vec<Option<Stored>>, Down>> {
        Box::pin(async move {
            // The queue comes first: a write that leaves it later is in the store by then.
            let pending: Vec<_> = {
                let state = self.shared.state.lock();
                keys.iter().map(|key| state.behind.get(key)).collect()
            };
            if pending.iter().all(|pending| pending.as_ref().is_some_and(|pending| pending.replaces)) {
                return Ok(pending.into_iter().map(|pending| Some(pending?.over(None))).collect());
            }
            let held = self.shared.backend.read(keys).await.inspect_err(|down| self.shared.fall(down))?;
            let values = keys.iter().zip(held).zip(pending).map(|((key, held), pending)| {
                let held = held.map(|held| self.shared.remember(*key, held));
                if let Some(pending) = pending { Some(pending.over(held)) } else { held }
            });
            Ok(values.collect())
        })
    }

    fn put(&self, records: Vec<Record>) -> BoxFuture<'_, Result<(), Down>> {
        let mut state = self.shared.state.lock();
        if !state.add(records) {
            return ready(Err(Down("too many writes are waiting".into()))).boxed();
        }
        match &state.down {
            Some(down) => ready(Err(down.clone())).boxed(),
            None => self.ask(|reply| state.waiters.push(reply)),
        }
    }

    fn put_behind(&self, records: Vec<Record>) {
        let mut state = self.shared.state.lock();
        if state.add(records) && state.batch_due.is_none() {
            state.batch_due = Some(Instant::now() + BATCH_DELAY);
            self.shared.wake.notify_one();
        }
    }

    fn swap(&self, key: Digest, expected: Option<Bytes>, value: Bytes) -> BoxFuture<'_, Result<bool, Down>> {
        let mut state = self.shared.state.lock();
        match &state.down {
            Some(down) => ready(Err(down.clone())).boxed(),
            None => self.ask(|reply| state.swaps.push(Swap { key, expected, value, reply })),
        }
    }

    fn flush(&self) -> BoxFuture<'_, ()> {
        self.ask(|reply| self.shared.state.lock().waiters.push(reply)).map(drop).boxed()
    }

    fn is_up(&self) -> bool {
        self.shared.is_up.load(Ordering::Relaxed)
    }

    fn is_shared(&self) -> bool {
        B::IS_SHARED
    }

    fn retention(&self) -> Duration {
        self.retention
    }
}

impl<B> Batched<B> {
    fn ask<T: Send + 'static>(&self, enqueue: impl FnOnce(Reply<T>)) -> BoxFuture<'static, Result<T, Down>> {
        let (reply, answer) = oneshot::channel();
        enqueue(reply);
        self.shared.wake.notify_one();
        answer.map(|answer| answer.unwrap_or_else(|_| Err(Down("its writer has stopped".into())))).boxed()
    }
}

impl<B> Drop for Batched<B> {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.wake.notify_one();
    }
}

struct Shared<B> {
    backend: B,
    state: Mutex<State>,
    wake: Notify,
    /// A copy of `state.down.is_none()` that needs no lock.
    is_up: AtomicBool,
}

impl<B: Backend> Shared<B> {
    async fn run(&self) {
        let mut tend_due = Instant::now();
        loop {
            let (is_asked, is_closed, batch_due) = {
                let state = self.state.lock();
                let is_asked = state.is_closed || !state.waiters.is_empty() || !state.swaps.is_empty();
                (is_asked, state.is_closed, state.batch_due.filter(|_| state.down.is_none()))
            };
            let (now, due) = (Instant::now(), batch_due.map_or(tend_due, |due| due.min(tend_due)));
            if !is_asked && now < due {
                let _ = timeout_at(due, self.wake.notified()).await;
                continue;
            }
            let must_tend = now >= tend_due || !self.is_up.load(Ordering::Relaxed);
            self.turn(must_tend).await;
            if must_tend {
                tend_due = Instant::now() + TEND_INTERVAL;
            }
            if is_closed {
                return;
            }
        }
    }

    /// Writes all that waits, and answers all who asked.
    async fn turn(&self, must_tend: bool) {
        let was_down = !self.is_up.load(Ordering::Relaxed);
        let tended = if must_tend { self.backend.tend().await } else { Ok(false) };
        let (batch, waiters, swaps) = {
            let mut state = self.state.lock();
            if matches!(tended, Ok(true)) {
                let lasting = state.lasting.iter().map(|(key, value)| (*key, value.clone()));
                let lasting = lasting.map(|(key, value)| Record { key, value, write: Write::Forever }).collect();
                state.add(lasting);
            }
            // A store that reads may still refuse writes, so only a write shows that it is back.
            if was_down && state.behind.is_empty() {
                state.add(vec![Record { key: Digest::of("probe"), value: Bytes::new(), write: Write::Replace }]);
            }
            state.batch_due = None;
            (state.behind.take(), std::mem::take(&mut state.waiters), std::mem::take(&mut state.swaps))
        };
        let mut outcome = tended.map(drop);
        if outcome.is_ok() && !batch.is_empty() {
            outcome = self.backend.write(&batch).await;
        }
        drop(batch);
        self.state.lock().behind.settle(outcome.is_ok());
        match &outcome {
            Ok(()) if was_down => self.rise(),
            Ok(()) => {}
            Err(down) => self.fall(down),
        }
        for waiter in waiters {
            let _ = waiter.send(outcome.clone());
        }
        for Swap { key, expected, value, reply } in swaps {
            let new = Pending::new(value, Write::Replace, Time::now());
            let swapped = match outcome {
                Ok(()) => self.backend.swap(key, expected.as_deref(), &new).await.inspect_err(|down| self.fall(down)),
                Err(down) => Err(down),
            };
            outcome = swapped.clone().map(drop);
            let _ = reply.send(swapped);
        }
    }

    fn fall(&self, down: &Down) {
        let mut state = self.state.lock();
        self.is_up.store(false, Ordering::Relaxed);
        let was_up = state.down.replace(down.clone()).is_none();
        drop(state);
        if was_up {
            tracing::error!("{down}");
        }
    }

    fn rise(&self) {
        let mut state = self.state.lock();
        self.is_up.store(true, Ordering::Relaxed);
        state.down = None;
        drop(state);
        tracing::info!("the store is up again");
    }

    fn remember(&self, key: Digest, held: Held) -> Stored {
        if held.forever {
            let lasting = &mut self.state.lock().lasting;
            if lasting.len() < MAX_LASTING {
                lasting.insert(key, held.stored.value.clone());
            }
        }
        held.stored
    }
}

#[derive(Default)]
struct State {
    behind: WriteBuffer,
    batch_due: Option<Instant>,
    waiters: Vec<Reply<()>>,
    swaps: Vec<Swap>,
    /// `Forever` records that were read. They go back into a store that lost them, so that a process that starts
    /// later agrees with this one, on the key of the tenants' hashes for one.
    lasting: HashMap<Digest, Bytes>,
    down: Option<Down>,
    is_overflowing: bool,
    is_closed: bool,
}

impl State {
    fn add(&mut self, records: Vec<Record>) -> bool {
        let has_room = self.behind.add(records, Time::now());
        if !has_room && !self.is_overflowing {
            tracing::error!("too many writes are waiting for the store, so new ones are lost");
        }
        self.is_overflowing = !has_room;
        has_room
    }
}

struct Swap {
    key: Digest,
    expected: Option<Bytes>,
    value: Bytes,
    reply: Reply<bool>,
}

type Reply<T> = oneshot::Sender<Result<T, Down>>;

const BATCH_DELAY: Duration = Duration::from_millis(20);
const TEND_INTERVAL: Duration = Duration::from_millis(500);
const MAX_LASTING: usize = 64;
