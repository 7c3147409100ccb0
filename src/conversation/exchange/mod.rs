//! The state machine that runs one request, from its first model call to its row in the ledger.
//!
//! An [`Exchange`] has no socket, clock or store. Its owner asks [`Exchange::next_action`] what to do, does that, and
//! reports what happened to [`Exchange::handle`]. The [`driver`] is that loop, and the only one.
//!
//! Each model call goes through these phases. A hidden turn or a refusal leads back to `AwaitingHead`.
//!
//! ```text
//! Ready --> AwaitingHead --+--> ReadingBody ------------------------------------------------+--> Over
//!                          +--> AwaitingFirstChunk --> ReadingStream --> (PassingRest) -----+
//! ```

mod account;
mod action;
mod bill;
pub mod driver;
mod observation;
mod recovery;
pub mod scripted;
mod settlement;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

pub use self::action::{Action, CallBody, CallKind, Input, ModelCall, Output, ReplyHead};
use self::bill::Bill;
use self::recovery::Remedy;
pub use self::settlement::{Aftermath, Renewal, Settlement};
use super::Caches;
use super::context::{Context, Purpose};
use super::failure::{Failure, outcome_of};
use super::journal::{JournalBatch, JournalEntry, Recovery};
use super::prompt::{Attempt, Draft};
use super::reply::joiner::{Progress, StreamJoiner};
use super::reply::{AfterCall, ReplyBuilder, Stage};
use crate::base::time::Time;
use crate::cache::miss::Reason;
use crate::ledger::account::Account;
use crate::ledger::row::{Fallback, Outcome};
use crate::model::Features;
use crate::wire::outline::ContentBlock;
use crate::wire::refusal::{Refusal, with_clients_indexes};
use crate::wire::reply::{CallSummary, JoinedReply};
use crate::wire::sniff::is_error_body;

/// While we wait for a hidden call or hold a call back, the client's stream gets a keep-alive this often.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// One request on its way through its model calls.
pub struct Exchange {
    context: Arc<Context>,
    caches: Arc<Caches>,
    reply: ReplyBuilder,
    account: Account,
    bill: Bill,
    phase: Phase,
    call: CallKind,
    /// Whether the current call's stream has begun and is not on the bill yet.
    is_call_unbilled: bool,
    /// How the last hidden turn ended.
    last_hidden_call: Option<Box<CallSummary>>,
    /// The refusal that the current call tries to get past.
    refusal: Option<Refusal>,
    /// The fallback with which the upstream accepted a call that it had refused.
    recovered_by: Option<Fallback>,
    /// The client's stream, once it has begun.
    stream: Option<StreamJoiner>,
    /// Since when the upstream has sent only what we hold back.
    quiet_since: Option<Time>,
    /// What must be done before anything more is read.
    actions: VecDeque<Action>,
}

/// What the exchange is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Nothing has been sent yet.
    Ready,
    AwaitingHead,
    /// The current call's reply is not a stream, and has this status.
    ReadingBody(StatusCode),
    /// The current call's reply is a stream. A 200 alone does not show that the model ran, but its first chunk does.
    AwaitingFirstChunk,
    ReadingStream,
    /// The reply is whole and settled. The client gets the upstream's own bytes, so it gets any that follow too.
    PassingRest,
    /// The request is settled.
    Over,
}

impl Exchange {
    /// Drafts the request's prompt. Nothing is sent before the first call to `next_action`.
    pub fn new(context: Arc<Context>, caches: Arc<Caches>) -> Self {
        let (draft, entry, account) = draft(&context, &caches, Attempt::default());
        let reply = ReplyBuilder::new(context.clone(), caches.clone(), draft, entry);
        Self {
            context,
            caches,
            reply,
            account,
            bill: Bill::default(),
            phase: Phase::Ready,
            call: CallKind::First,
            is_call_unbilled: false,
            last_hidden_call: None,
            refusal: None,
            recovered_by: None,
            stream: None,
            quiet_since: None,
            actions: VecDeque::new(),
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// What the cache should do with the first call. The owner updates it if it waits for a cold prefix before sending.
    pub fn account_mut(&mut self) -> &mut Account {
        &mut self.account
    }

    pub fn is_optimized(&self) -> bool {
        self.reply.draft.plan.is_some()
    }

    /// Why the cache will miss, if it will.
    pub fn predicted_miss(&self) -> Option<Reason> {
        self.account.predicted()
    }

    pub fn recovery(&self) -> Option<Recovery> {
        self.reply.state().recovery
    }

    /// Whether the exchange can take another chunk of the upstream's stream at once.
    pub fn wants_chunk(&self) -> bool {
        self.phase == Phase::ReadingStream
    }

    /// What to do next. Returns `None` once the request is settled and the client has all of its reply.
    pub fn next_action(&mut self) -> Option<Action> {
        if self.actions.is_empty() {
            self.flush_stream();
        }
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        match self.phase {
            Phase::Ready => {
                self.send(CallKind::First);
                self.actions.pop_front()
            }
            Phase::AwaitingHead => {
                Some(Action::AwaitHead { patience: self.stream.as_ref().map(|_| KEEP_ALIVE_INTERVAL) })
            }
            Phase::ReadingBody(_) => Some(Action::ReadBody),
            Phase::AwaitingFirstChunk | Phase::ReadingStream | Phase::PassingRest => Some(Action::ReadChunk),
            Phase::Over => None,
        }
    }

    /// Takes the result of the last action that read from the upstream.
    pub fn handle(&mut self, input: Input, now: Time) {
        match (input, self.phase) {
            (Input::Head(head), Phase::AwaitingHead) => self.on_head(head),
            (Input::StillWaiting, Phase::AwaitingHead) => self.keep_alive(),
            (Input::Body(body), Phase::ReadingBody(status)) => self.on_body(status, body, now),
            (Input::Chunk(chunk), Phase::AwaitingFirstChunk | Phase::ReadingStream) => self.on_chunk(chunk, now),
            (Input::Chunk(chunk), Phase::PassingRest) => self.output(Output::Chunks(vec![chunk])),
            (Input::EndOfStream, Phase::AwaitingFirstChunk | Phase::ReadingStream) => self.on_end_of_stream(now),
            (Input::EndOfStream, Phase::PassingRest) => self.phase = Phase::Over,
            (Input::Failed(failure), _) => self.on_failure(failure),
            (_, Phase::PassingRest | Phase::Over) => {}
            // The owner has answered another action than the one that it was given.
            _ => self.fail(Failure::bug()),
        }
    }

    /// The client has left. Returns the request's settlement, unless `next_action` has handed that out already.
    pub fn cancel(&mut self) -> Option<Box<Settlement>> {
        self.settle(Outcome::Cancelled, None);
        self.phase = Phase::Over;
        self.stream = None;
        std::mem::take(&mut self.actions).into_iter().find_map(|action| match action {
            Action::Settle(settlement) => Some(settlement),
            _ => None,
        })
    }

    /// The beta features that our changes to the prompt need.
    fn betas(&self) -> Vec<&'static str> {
        let mut features = self.reply.draft.writer.features;
        if self.recovery() == Some(Recovery::DropUnbound) {
            features = features.with(Features::REASONING_CONTROLS);
        }
        self.context.api().dialect().betas(features)
    }

    fn send(&mut self, kind: CallKind) {
        let betas = self.betas();
        let body = CallBody::new(&self.context, self.reply.draft.prompt_to_send(&self.context));
        self.call = kind;
        self.phase = Phase::AwaitingHead;
        self.actions.push_back(Action::Send(Box::new(ModelCall { kind, betas, body })));
    }

    fn on_head(&mut self, head: ReplyHead) {
        // A client that is getting a body cannot be given a stream after a hidden turn.
        let can_stream = self.stream.is_some() || self.call != CallKind::Hidden;
        if let Some(framing) = head.framing
            && head.status.is_success()
            && can_stream
        {
            if self.stream.is_none() {
                self.stream = Some(StreamJoiner::new(&self.reply, framing));
                self.output(Output::BeginStream);
            }
            self.is_call_unbilled = true;
            self.phase = Phase::AwaitingFirstChunk;
            return;
        }
        if head.status.is_success() && self.stream.is_none() {
            self.accept();
        }
        self.phase = Phase::ReadingBody(head.status);
    }

    /// The model has begun a reply. Only from here on does the request teach us anything, or leave any state.
    fn accept(&mut self) {
        if let Some(refusal) = self.refusal.take() {
            self.note_recovery(refusal);
        }
        if self.context.purpose == Purpose::CountTokens {
            return;
        }
        let is_first = self.bill.open();
        if self.context.purpose == Purpose::Generate {
            self.account.accepted(&self.caches.provider);
            if is_first {
                self.actions.push_back(Action::Accepted { plan: self.reply.draft.pinned.clone() });
            }
        }
    }

    fn on_body(&mut self, status: StatusCode, body: Bytes, now: Time) {
        if !status.is_success() {
            self.on_error(status, body);
        } else if self.stream.is_some() {
            self.fail(no_stream(status));
        } else if self.context.purpose == Purpose::CountTokens {
            self.pass_body(status, body);
        } else {
            self.on_whole_reply(status, body, now);
        }
    }

    fn on_error(&mut self, status: StatusCode, mut body: Bytes) {
        if let Some(refusal) = Refusal::read(status, &body) {
            if let Some(remedy) = recovery::choose(&self.context, &self.reply, refusal) {
                // A prompt that was too long says nothing of what the upstream supports, whatever is refused next.
                if self.refusal != Some(Refusal::TooLong) {
                    self.refusal = Some(refusal);
                }
                self.apply(remedy);
                return;
            }
            body = with_clients_indexes(body, &self.reply.draft.prompt_to_send(&self.context), &self.context.request);
        }
        if self.stream.is_none() {
            self.pass_body(status, body);
        } else if is_error_body(&body) {
            // The provider's own words go to the client, which may know what to do about them.
            self.end_stream_with(&body, outcome_of(status), None);
        } else {
            self.fail(no_stream(status));
        }
    }

    /// Sends the refused call again, in the form that the remedy gives it.
    fn apply(&mut self, remedy: Remedy) {
        let (context, caches) = (&self.context, &self.caches);
        match remedy {
            Remedy::WaitForStore => {
                self.fail(Failure::store_is_down());
                return;
            }
            Remedy::SendWholeThread => {
                self.reply.draft.send_whole_thread();
                self.refusal = None;
            }
            Remedy::DropAdditions => {
                self.reply.draft.drop_optional_additions(context);
                let state = &mut self.reply.recorder.entry.state;
                state.fallback = Some(Fallback::WithoutAdditions);
                if self.last_hidden_call.is_none() {
                    self.account =
                        account::open(context, caches, &context.statistics.read(), &mut self.reply.draft, state);
                    state.footprint = self.account.footprint();
                }
            }
            Remedy::Redraft(attempt) => match &self.last_hidden_call {
                Some(last_call) if !recovery::can_start_again(&self.reply, self.stream.is_some()) => {
                    recovery::go_on_from_turns(context, caches, &mut self.reply, attempt, last_call);
                }
                last_hidden_call => {
                    let (draft, entry, account) = draft(context, caches, attempt);
                    self.reply.start_again(draft, entry);
                    // The account is that of the first call that is paid for.
                    if last_hidden_call.is_none() {
                        self.account = account;
                    }
                }
            },
        }
        self.send(if self.call == CallKind::Hidden { CallKind::Hidden } else { CallKind::Retry });
    }

    /// The upstream has accepted a call that it refused before, so what we left out was probably the cause.
    fn note_recovery(&mut self, refusal: Refusal) {
        let state = self.reply.state();
        let Some(fallback) = state.fallback else { return };
        self.recovered_by = Some(fallback);
        // If reasoning was dropped too, that may have been the cure.
        let dropped_reasoning = matches!(refusal, Refusal::UnboundReasoning | Refusal::UnpairedReasoning)
            || (fallback == Fallback::ClientsRequest && recovery::has_bound_reasoning(&self.context, &self.reply));
        if refusal != Refusal::TooLong && !dropped_reasoning {
            self.caches.suspensions.note_recovery(&self.context, state.conversation, fallback);
        }
    }

    fn on_whole_reply(&mut self, status: StatusCode, body: Bytes, now: Time) {
        let context = self.context.clone();
        let is_generation = context.purpose == Purpose::Generate;
        let Some((summary, blocks)) = context.api().dialect().read_reply(&body, &context.request.toolset) else {
            if is_generation && context.gate_enforces() {
                self.fail(Failure::upstream(StatusCode::BAD_GATEWAY, UNREADABLE));
            } else if self.reply.names_our_tool(&body) {
                self.fail(Failure::upstream(StatusCode::BAD_GATEWAY, super::reply::SHOWS_OUR_TOOL));
            } else {
                self.pass_body(status, body);
            }
            return;
        };
        let after_call = if is_generation {
            for block in blocks {
                self.reply.add_block(block);
            }
            self.end_call(&summary, now)
        } else {
            self.charge(&summary);
            AfterCall::ReplyIsWhole
        };
        match after_call {
            AfterCall::CallAgain => self.send(CallKind::Hidden),
            AfterCall::Fail(reason) => self.fail(Failure::failed(StatusCode::BAD_GATEWAY, reason)),
            AfterCall::ReplyIsWhole => {
                let batch = self.reply.journal_writes(Stage::WholeBody, &summary);
                self.persist(batch);
                let blocks = self.reply.joined_blocks();
                let joined = self.reply.join_body(body, &self.joined(blocks.as_deref()));
                self.settle(outcome_of(status), None);
                self.output(Output::Body(joined));
            }
        }
    }

    /// Gives the client the upstream's body as it came.
    fn pass_body(&mut self, status: StatusCode, body: Bytes) {
        self.settle(outcome_of(status), None);
        self.output(Output::Body(body.into()));
    }

    fn on_chunk(&mut self, chunk: Bytes, now: Time) {
        if self.phase == Phase::AwaitingFirstChunk {
            self.accept();
            self.phase = Phase::ReadingStream;
        }
        let Some(stream) = &mut self.stream else { return };
        let had_id = !stream.summary().id.is_empty();
        let progress = stream.feed(&mut self.reply, chunk);
        let has_output = stream.has_output();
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

    fn on_end_of_stream(&mut self, now: Time) {
        let Some(stream) = &mut self.stream else { return };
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
            Progress::TooLarge => self.fail(Failure::failed(StatusCode::BAD_GATEWAY, TOO_LARGE)),
        }
    }

    fn on_streamed_call_ended(&mut self, now: Time) {
        let Some(mut stream) = self.stream.take() else { return };
        let after_call = self.end_call(stream.summary(), now);
        let batch = match after_call {
            AfterCall::CallAgain => {
                let batch = self.reply.journal_writes(Stage::StreamSoFar, stream.summary());
                stream.next_call(&self.reply);
                batch
            }
            AfterCall::ReplyIsWhole => {
                let batch = self.reply.journal_writes(Stage::WholeStream, stream.summary());
                stream.finish(&self.reply, &self.joined(self.reply.joined_blocks().as_deref()));
                batch
            }
            AfterCall::Fail(_) => JournalBatch::default(),
        };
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
            AfterCall::Fail(reason) => self.fail(Failure::failed(StatusCode::BAD_GATEWAY, reason)),
        }
    }

    /// Books a model call that has come to its end, and decides what follows it.
    fn end_call(&mut self, summary: &CallSummary, now: Time) -> AfterCall {
        self.charge(summary);
        let after_call = self.reply.end_call(summary);
        if matches!(after_call, AfterCall::CallAgain) {
            account::add_hidden_call(&self.context, &self.caches, &mut self.account, &mut self.reply, now);
            self.last_hidden_call = Some(Box::new(summary.clone()));
        }
        after_call
    }

    fn charge(&mut self, summary: &CallSummary) {
        self.bill.add(&self.context, summary, &self.reply);
        self.is_call_unbilled = false;
    }

    fn joined<'a>(&self, blocks: Option<&'a [ContentBlock]>) -> JoinedReply<'a> {
        JoinedReply {
            blocks,
            calls: self.bill.calls(),
            total: self.bill.total_tokens(),
            amounts: self.bill.total_amounts(),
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

    fn keep_alive(&mut self) {
        if let Some(stream) = &mut self.stream {
            stream.keep_alive();
        }
        self.quiet_since = None;
    }

    fn on_failure(&mut self, failure: Failure) {
        match self.phase {
            // The client's stream breaks as the upstream's did, so that half a reply never looks whole.
            Phase::AwaitingFirstChunk | Phase::ReadingStream | Phase::PassingRest => {
                self.settle(failure.outcome, Some(failure.clone()));
                self.flush_stream();
                self.output(Output::Break(failure));
                self.phase = Phase::Over;
            }
            Phase::Ready | Phase::AwaitingHead | Phase::ReadingBody(_) => self.fail(failure),
            Phase::Over => {}
        }
    }

    /// Ends the request with an error of our own: a response if the client has none yet, and else an error event.
    fn fail(&mut self, failure: Failure) {
        if self.stream.is_some() {
            let error = self.context.api().dialect().error(failure.status, &failure.to_string());
            self.end_stream_with(&error, failure.outcome, Some(failure));
        } else {
            self.settle(failure.outcome, Some(failure.clone()));
            self.output(Output::Error(failure));
        }
    }

    fn end_stream_with(&mut self, error: &Bytes, outcome: Outcome, failure: Option<Failure>) {
        self.settle(outcome, failure);
        if let Some(stream) = &mut self.stream {
            stream.fail(error);
        }
    }

    /// Accounts for the request, once. This comes before the client's last bytes, so that whoever has the reply finds
    /// it counted.
    fn settle(&mut self, outcome: Outcome, failure: Option<Failure>) {
        if matches!(self.phase, Phase::PassingRest | Phase::Over) {
            return;
        }
        // A call that did not come to its end is billed too, for as much as it has reported.
        if self.is_call_unbilled
            && let Some(stream) = &self.stream
        {
            self.bill.add(&self.context, stream.summary(), &self.reply);
        }
        self.phase = Phase::Over;
        let settlement = Settlement::new(self, outcome, failure);
        self.actions.push_back(Action::Settle(Box::new(settlement)));
    }

    /// Hands the client's stream what is ready for it, after any journal write that those bytes depend on.
    fn flush_stream(&mut self) {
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

    fn persist(&mut self, batch: JournalBatch) {
        if !batch.writes.is_empty() {
            self.actions.push_back(Action::Persist(batch));
        }
    }

    fn output(&mut self, output: Output) {
        self.actions.push_back(Action::Output(output));
    }
}

/// Drafts a request's prompt, places its markers, and opens its account.
fn draft(context: &Context, caches: &Caches, attempt: Attempt) -> (Draft, JournalEntry, Account) {
    let statistics = context.statistics.read();
    // This does nothing in a release build.
    context.panic_if_model_is("panic-in-request");
    let (mut draft, mut entry) =
        Draft::new(context, &statistics, &caches.plans, attempt, caches.suspensions.of(context));
    let account = account::open(context, caches, &statistics, &mut draft, &entry.state);
    entry.state.footprint = account.footprint();
    (draft, entry, account)
}

fn no_stream(status: StatusCode) -> Failure {
    Failure::upstream(
        StatusCode::BAD_GATEWAY,
        format!("the upstream answered a follow-up call with {status}, and no stream"),
    )
}

const UNREADABLE: &str = "the upstream's reply cannot be read, so its tool calls cannot be checked";
const CUT_SHORT: &str = "the upstream's stream ended before its reply did";
const TOO_LARGE: &str = "the upstream sent an event larger than limits.event, or a call larger than limits.body";
