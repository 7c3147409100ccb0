//! Feeds rows to a log or to the exporter of spans.
//!
//! Each has a queue and a thread of its own. So a pipe that nobody reads, or a collector that does not answer, holds up
//! neither a request, nor the ledger, nor the others.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::metrics::{WriteCounter, WriteResult};
use super::queue::RowQueue;
use crate::ledger::row::Row;

/// How long a flush waits for sinks that are stalled, so that they cannot keep the process from exiting.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

/// Makes records, which are lines or spans, from rows, and writes them somewhere.
pub trait Sink: Send + 'static {
    /// The function that says how many records a row gives.
    fn record_count(&self) -> fn(&Row) -> usize;

    /// Where its records are counted as written or lost.
    fn counter(&self) -> WriteCounter;

    /// Writes the rows' records, and counts them. It may block.
    fn write(&mut self, rows: &[Row]);
}

/// The way to one [`Sink`]. Its thread ends when it is dropped.
pub struct Feed {
    name: &'static str,
    queue: Arc<RowQueue>,
    record_count: fn(&Row) -> usize,
    counter: WriteCounter,
    flushes: Sender<FlushRequest>,
}

/// The thread answers on this channel once it has written all rows that were queued before the request.
type FlushRequest = Sender<()>;

impl Feed {
    /// A row waits up to `delay`, because waking the thread for each row would cost more than writing it.
    pub fn start(name: &'static str, sink: impl Sink, delay: Duration) -> io::Result<Self> {
        let queue = Arc::new(RowQueue::default());
        let (flushes, requests) = mpsc::channel();
        let feed =
            Self { name, queue: queue.clone(), record_count: sink.record_count(), counter: sink.counter(), flushes };
        thread::Builder::new().name(name.to_owned()).spawn(move || run(sink, &queue, &requests, delay))?;
        Ok(feed)
    }

    /// Queues a copy of the row, or counts its records as lost. It never waits for the sink.
    pub fn push(&self, row: &Row) {
        let records = (self.record_count)(row);
        // No sink needs the tools' definitions, and a stalled one must not keep them in memory.
        if records > 0 && self.queue.push(Row { offer: None, ..row.clone() }).is_err() {
            self.counter.add(WriteResult::Lost, records);
        }
    }
}

/// Has all the feeds write what they have queued, and waits until they have, or have taken too long.
pub fn flush<'a>(feeds: impl Iterator<Item = &'a Feed>) {
    let deadline = Instant::now() + FLUSH_PATIENCE;
    let mut answers = Vec::new();
    for feed in feeds {
        let (request, answer) = mpsc::channel();
        // If the thread has died, the request is dropped, and the wait below ends at once.
        let _ = feed.flushes.send(request);
        answers.push((feed.name, answer));
    }
    for (name, answer) in answers {
        if answer.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_err() {
            tracing::warn!("gave up waiting for the {name} to be written");
        }
    }
}

fn run(mut sink: impl Sink, queue: &RowQueue, flushes: &Receiver<FlushRequest>, delay: Duration) {
    loop {
        let request = flushes.recv_timeout(delay);
        sink.write(&queue.take());
        match request {
            Ok(answer) => drop(answer.send(())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
