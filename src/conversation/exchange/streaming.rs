//! What an exchange does with a streamed reply: it feeds the joiner, and orders the client's bytes after journal writes.

use bytes::Bytes;
use http::StatusCode;

use super::{Action, CallKind, Exchange, KEEP_ALIVE_INTERVAL, Output, Phase};
use crate::base::time::Time;
use crate::conversation::failure::Failure;
use crate::conversation::journal::JournalBatch;
use crate::conversation::reply::joiner::Progress;
use crate::conversation::reply::{AfterCall, BREAKS_POLICY, Stage};
use crate::ledger::row::Outcome;

/// A stream's memory is counted in steps of at least this many bytes, so that most streams never touch the shared count.
const COUNTING_STEP: usize = 16 << 10;

const CUT_SHORT: &str = "the upstream's stream ended before its reply did";
const TOO_LARGE: &str = "the upstream sent an event larger than limits.event, or a call larger than limits.body";

impl Exchange {
    pub(super) fn on_chunk(&mut self, chunk: Bytes, now: Time) {
        if self.phase == Phase::AwaitingFirstChunk {
            self.accept();
            self.phase = Phase::ReadingStream;
        }
        let Some(stream) = &mut self.stream else { return };
        let had_id = !stream.summary().id.is_empty();
        let progress = stream.feed(&mut self.reply, chunk);
        let has_output = stream.has_output();
        let uncounted = stream.buffered_bytes().saturating_sub(self.counted_bytes);
        if uncounted >= COUNTING_STEP {
            self.counted_bytes += uncounted;
            self.actions.push_back(Action::CountBuffered(uncounted));
        }
        if !had_id && !stream.summary().id.is_empty() {
            let batch = self.reply.journal_writes_at_start(&stream.summary().id);
            self.persist(batch);
        }
        match progress {
            Progress::Open if has_output => self.quiet_since = None,
            Progress::Open => {
                let quiet_since = *self.quiet_since.get_or_insert(now);
                if now.since(quiet_since) >= KEEP_ALIVE_INTERVAL {
                    self.keep_alive();
                }
            }
            progress => self.on_stream_progress(progress, now),
        }
    }

    pub(super) fn on_end_of_stream(&mut self, now: Time) {
        let Some(stream) = &mut self.stream else { return };
        if stream.is_unread() {
            self.settle(Outcome::Ok, None);
            return;
        }
        match stream.close(&mut self.reply) {
            Progress::Open => self.fail(Failure::upstream(StatusCode::BAD_GATEWAY, CUT_SHORT)),
            progress => self.on_stream_progress(progress, now),
        }
    }

    fn on_stream_progress(&mut self, progress: Progress, now: Time) {
        match progress {
            Progress::Ended => self.on_streamed_call_ended(now),
            Progress::UpstreamError => {
                self.settle(Outcome::UpstreamError, None);
                self.leave_stream();
            }
            Progress::Open => {}
            Progress::DeniedCall => self.fail(Failure::failed(StatusCode::BAD_GATEWAY, BREAKS_POLICY)),
            Progress::Damaged => {
                self.fail(Failure::upstream(StatusCode::BAD_GATEWAY, "the upstream's stream is damaged"))
            }
            Progress::TooLarge => self.fail(Failure::failed(StatusCode::BAD_GATEWAY, TOO_LARGE)),
        }
    }

    fn on_streamed_call_ended(&mut self, now: Time) {
        let Some(mut stream) = self.stream.take() else { return };
        let mut after_call = self.end_call(stream.summary(), now);
        let (batch, written) = match after_call {
            AfterCall::CallAgain => {
                let batch = self.reply.journal_writes(Stage::StreamSoFar, stream.summary());
                (batch, stream.next_call(&self.reply))
            }
            AfterCall::ReplyIsWhole => {
                let batch = self.reply.journal_writes(Stage::WholeStream, stream.summary());
                (batch, stream.finish(&self.reply, &self.joined(self.reply.joined_blocks().as_deref())))
            }
            AfterCall::Fail(_) => (JournalBatch::default(), Ok(())),
        };
        if written.is_err() {
            after_call = AfterCall::Fail(BREAKS_POLICY);
        }
        self.stream = Some(stream);
        match after_call {
            AfterCall::CallAgain => {
                self.actions.push_back(Action::ReleaseConnection);
                self.persist_ahead_of_stream(batch);
                self.flush_stream();
                self.send(CallKind::Hidden);
            }
            AfterCall::ReplyIsWhole => {
                self.persist_ahead_of_stream(batch);
                self.settle(Outcome::Ok, None);
                self.leave_stream();
            }
            AfterCall::Fail(reason) => {
                self.persist_ahead_of_stream(batch);
                self.fail(Failure::failed(StatusCode::BAD_GATEWAY, reason));
            }
        }
    }

    /// The settled request has no more use for the upstream's stream, unless the client gets that byte for byte.
    fn leave_stream(&mut self) {
        if self.reply.is_transparent() {
            self.phase = Phase::PassingRest;
        } else {
            self.actions.push_back(Action::ReleaseConnection);
        }
    }

    pub(super) fn keep_alive(&mut self) {
        if let Some(stream) = &mut self.stream {
            stream.keep_alive();
        }
        self.quiet_since = None;
    }

    pub(super) fn end_stream_with(
        &mut self,
        status: StatusCode,
        error: &Bytes,
        outcome: Outcome,
        failure: Option<Failure>,
    ) {
        self.settle(outcome, failure);
        if let Some(stream) = &mut self.stream {
            stream.fail(status, error);
        }
    }

    /// Hands the client's stream what is ready for it, after any journal write that those bytes depend on.
    pub(super) fn flush_stream(&mut self) {
        self.persist_ahead_of_stream(JournalBatch::default());
        if let Some(stream) = self.stream.as_mut().filter(|stream| stream.has_output()) {
            self.actions.push_back(Action::Output(Output::Chunks(stream.take_output())));
        }
    }

    /// Stores `batch` and any write that is due. The part of the stream that depends on neither goes out first.
    fn persist_ahead_of_stream(&mut self, mut batch: JournalBatch) {
        let Some(stream) = &mut self.stream else { return };
        batch.writes.extend(self.reply.recorder.take_due_write());
        if batch.writes.is_empty() {
            return;
        }
        let independent = stream.take_independent_output();
        if !independent.is_empty() {
            self.output(Output::Chunks(independent));
        }
        self.persist(batch);
    }
}
