//! The one loop that runs an exchange, whether its reply is streamed or whole.
//!
//! It knows the outside world only as a [`Host`]. The server's host has sockets and a store. A test's has a script.

use std::sync::Arc;
use std::time::Duration;

use super::{Action, Exchange, Input, ModelCall, Output, Settlement};
use crate::base::time::Time;
use crate::conversation::journal::JournalBatch;
use crate::conversation::prompt::plan::Plan;

/// Carries out an exchange's actions. [`Action`] says what each of them means.
pub trait Host: Send {
    fn now(&self) -> Time;

    fn send(&mut self, call: ModelCall);

    /// A host that cannot wait for the upstream, and is handed what that sends, says here whether it has any left.
    fn has_input(&self) -> bool {
        true
    }

    fn await_head(&mut self, patience: Option<Duration>) -> impl Future<Output = Input> + Send;

    fn read_body(&mut self) -> impl Future<Output = Input> + Send;

    fn read_chunk(&mut self) -> impl Future<Output = Input> + Send;

    /// As `read_chunk`, but returns `None` at once if nothing has arrived.
    fn read_arrived_chunk(&mut self) -> impl Future<Output = Option<Input>> + Send;

    fn release_connection(&mut self) -> impl Future<Output = ()> + Send;

    /// A host with no limit on its memory need not count.
    fn count_buffered(&mut self, _bytes: usize) {}

    fn accepted(&mut self, plan: Option<Arc<Plan>>);

    fn persist(&mut self, batch: JournalBatch) -> impl Future<Output = ()> + Send;

    fn settle(&mut self, settlement: Settlement);
}

/// An exchange and its host. Dropping it cancels the exchange, and settles it if that is still to be done.
pub struct Driver<H: Host> {
    pub exchange: Exchange,
    pub host: H,
}

impl<H: Host> Driver<H> {
    /// Runs the exchange until it has something for the client. Returns `None` when it has no more, or
    /// when it must wait and the host has no input.
    pub async fn next_output(&mut self) -> Option<Output> {
        loop {
            match self.exchange.next_action()? {
                Action::Output(output) => return Some(output),
                Action::Send(call) => self.host.send(*call),
                Action::AwaitHead { .. } | Action::ReadBody | Action::ReadChunk if !self.host.has_input() => {
                    return None;
                }
                Action::AwaitHead { patience } => {
                    let input = self.host.await_head(patience).await;
                    self.exchange.handle(input, self.host.now());
                }
                Action::ReadBody => {
                    let input = self.host.read_body().await;
                    self.exchange.handle(input, self.host.now());
                }
                Action::ReadChunk => self.read_burst().await,
                Action::ReleaseConnection => self.host.release_connection().await,
                Action::CountBuffered(bytes) => self.host.count_buffered(bytes),
                Action::Accepted { plan } => self.host.accepted(plan),
                Action::Persist(batch) => self.host.persist(batch).await,
                Action::Settle(settlement) => self.host.settle(*settlement),
            }
        }
    }

    /// Reads the next chunk, and those that have already arrived behind it, so that the client gets them in one write.
    async fn read_burst(&mut self) {
        let mut input = self.host.read_chunk().await;
        let now = self.host.now();
        let mut bytes_read = 0;
        loop {
            if let Input::Chunk(chunk) = &input {
                bytes_read += chunk.len();
            }
            self.exchange.handle(input, now);
            if bytes_read >= MAX_BURST || !self.exchange.wants_chunk() {
                return;
            }
            match self.host.read_arrived_chunk().await {
                Some(next) => input = next,
                None => return,
            }
        }
    }
}

impl<H: Host> Drop for Driver<H> {
    fn drop(&mut self) {
        // After a panic the exchange may be in any state, and a second panic would end the process.
        if !std::thread::panicking()
            && let Some(settlement) = self.exchange.cancel()
        {
            self.host.settle(*settlement);
        }
    }
}

const MAX_BURST: usize = 64 << 10;
