//! Runs an exchange against a script in place of an upstream. The tests and the fuzzer use it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;

use super::driver::{Driver, Host};
use super::{CallKind, Exchange, Input, ModelCall, Output, Settlement};
use crate::base::splice::Rope;
use crate::base::time::Time;
use crate::conversation::failure::Failure;
use crate::conversation::journal::JournalBatch;
use crate::conversation::prompt::plan::Plan;

/// One thing that an exchange did to the outside world.
pub enum Step {
    /// The body is `None` if the client's own was sent.
    Sent {
        kind: CallKind,
        body: Option<Bytes>,
    },
    Accepted(Option<Arc<Plan>>),
    Persisted(JournalBatch),
    Settled(Box<Settlement>),
    Output(Output),
}

/// Runs an exchange to its end, and returns what it did, in order.
///
/// Each time that it waits for the upstream, it gets the next of `inputs`. When those run out, the upstream fails.
pub fn run(exchange: Exchange, inputs: impl IntoIterator<Item = Input>) -> Vec<Step> {
    let host =
        ScriptedHost { now: exchange.context().caller.now, inputs: inputs.into_iter().collect(), steps: Vec::new() };
    let mut driver = Driver { exchange, host };
    while let Some(output) = driver.next_output().now_or_never().flatten() {
        driver.host.steps.push(Step::Output(output));
    }
    std::mem::take(&mut driver.host.steps)
}

struct ScriptedHost {
    now: Time,
    inputs: VecDeque<Input>,
    steps: Vec<Step>,
}

impl ScriptedHost {
    fn next_input(&mut self) -> Input {
        let script_ended = || Input::Failed(Failure::upstream(StatusCode::BAD_GATEWAY, "the script has ended"));
        self.inputs.pop_front().unwrap_or_else(script_ended)
    }
}

impl Host for ScriptedHost {
    fn now(&self) -> Time {
        self.now
    }

    fn send(&mut self, call: ModelCall) {
        self.steps.push(Step::Sent { kind: call.kind, body: call.body.write().map(Rope::into_bytes) });
    }

    async fn await_head(&mut self, _patience: Option<Duration>) -> Input {
        // What is left of the last call's stream is not a reply to this one.
        while matches!(self.inputs.front(), Some(Input::Chunk(_) | Input::EndOfStream)) {
            self.inputs.pop_front();
        }
        self.next_input()
    }

    async fn read_body(&mut self) -> Input {
        self.next_input()
    }

    async fn read_chunk(&mut self) -> Input {
        self.next_input()
    }

    async fn read_arrived_chunk(&mut self) -> Option<Input> {
        None
    }

    async fn release_connection(&mut self) {}

    fn accepted(&mut self, plan: Option<Arc<Plan>>) {
        self.steps.push(Step::Accepted(plan));
    }

    async fn persist(&mut self, batch: JournalBatch) {
        self.steps.push(Step::Persisted(batch));
    }

    fn settle(&mut self, settlement: Settlement) {
        self.steps.push(Step::Settled(Box::new(settlement)));
    }
}
