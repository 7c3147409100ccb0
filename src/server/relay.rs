//! A streamed reply. The client's connection drives it, so a client that leaves drops the upstream call with it.

use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{StreamExt, unfold};
use http::{Response, StatusCode};
use hyper::body::Frame;
use tokio::time::timeout;

use super::body::{Body, BoxError};
use super::compression::Chunks;
use super::failure::Failure;
use super::headers;
use super::job::Job;
use super::tally::outcome_of;
use super::upstream::{Download, broke_off, collect, silence};
use crate::base::json::Json;
use crate::base::splice::Rope;
use crate::base::time::Time;
use crate::conversation::exchange::Next;
use crate::conversation::joiner::{Joiner, Progress};
use crate::ledger::row::Outcome;

pub fn begin(mut job: Box<Job>, response: Response<Download>) -> Response<Body> {
    let (mut head, download) = response.into_parts();
    let source = Source::Reading(download.decoded(super::compression::Encoding::of(&head.headers)));
    headers::forget_body(&mut head.headers);
    job.joiner = Some(Joiner::new(&job.exchange));
    let relay = Box::new(Relay {
        job,
        source,
        out: Rope::default(),
        ready: Vec::new().into_iter(),
        unfiled: false,
        fresh: true,
        whole: false,
        quiet_since: None,
    });
    let frames = unfold(relay, |mut relay| async move { Some((relay.next().await?.map(Frame::data), relay)) });
    Response::from_parts(head, Body::live(frames))
}

struct Relay {
    job: Box<Job>,
    source: Source,
    out: Rope,
    ready: std::vec::IntoIter<Bytes>,
    /// Whether `out` may hold bytes that depend on what is not stored yet.
    unfiled: bool,
    /// Whether the present call has sent nothing yet.
    fresh: bool,
    /// Whether the reply has come to its end, whatever bytes follow.
    whole: bool,
    /// Since when the upstream has been sending only what we hold back.
    quiet_since: Option<Instant>,
}

enum Source {
    Reading(Chunks),
    /// A call has ended, and what follows from that is still to be stored.
    Ending(Progress, Chunks),
    Calling(BoxFuture<'static, Result<Response<Download>, Failure>>),
    /// The connection must end in an error, so that a cut stream never looks whole.
    Broken(Failure),
    Over,
}

impl Relay {
    async fn next(&mut self) -> Option<Result<Bytes, BoxError>> {
        loop {
            if let Some(span) = self.ready.next() {
                return Some(Ok(span));
            }
            match std::mem::replace(&mut self.source, Source::Over) {
                Source::Ending(progress, chunks) => Box::pin(self.end_call(progress, chunks)).await,
                source if self.unfiled => self.source = source,
                Source::Reading(chunks) => {
                    self.read(chunks).await;
                    // Text that came in one burst with a call does not wait for the store with it.
                    let ahead = self.job.ahead_of_store();
                    if ahead > 0 || matches!(self.source, Source::Ending(..)) {
                        self.unfiled = true;
                        self.ready = if ahead > 0 { self.out.split_to(ahead) } else { Vec::new() }.into_iter();
                        continue;
                    }
                }
                Source::Calling(call) => Box::pin(self.call(call)).await,
                Source::Broken(failure) => {
                    // hyper drops what it has not flushed when a body fails.
                    tokio::time::sleep(FLUSH).await;
                    return Some(Err(failure.into()));
                }
                Source::Over => return None,
            }
            self.job.file_due().await;
            self.unfiled = false;
            self.keep_alive();
            self.ready = std::mem::take(&mut self.out).into_spans().into_iter();
        }
    }

    /// Takes the next chunk, and all that have already arrived behind it, so that a burst goes out in one write.
    async fn read(&mut self, mut chunks: Chunks) {
        let patience = self.job.exchange.context.caller.config.limits.idle_timeout;
        let Ok(mut next) = timeout(patience, chunks.next()).await else { return self.cut(silence()) };
        let (now, mut taken) = (Time::now(), 0);
        let progress = loop {
            if next.as_ref().is_some_and(Result::is_ok) && std::mem::take(&mut self.fresh) {
                self.job.accepted();
            }
            let Job { joiner: Some(joiner), exchange, .. } = &mut *self.job else { return };
            match next {
                None if self.whole => return,
                None => match joiner.closed(exchange, now, &mut self.out) {
                    Progress::More => {
                        return self.fail(Failure::upstream(
                            StatusCode::BAD_GATEWAY,
                            "the upstream's stream ended before its reply did",
                        ));
                    }
                    progress => break progress,
                },
                Some(Err(error)) => return self.cut(broke_off(&error)),
                Some(Ok(chunk)) => {
                    taken += chunk.len();
                    if let progress @ (Progress::Ended(_) | Progress::Failed) =
                        joiner.feed(exchange, chunk, now, &mut self.out)
                    {
                        break progress;
                    }
                }
            }
            match if taken < BURST { arrived(&mut chunks).await } else { Poll::Pending } {
                Poll::Ready(more) => next = more,
                Poll::Pending => return self.source = Source::Reading(chunks),
            }
        };
        self.source = Source::Ending(progress, chunks);
    }

    async fn end_call(&mut self, progress: Progress, mut chunks: Chunks) {
        match progress {
            Progress::Ended(Next::Again) => {
                self.job.file_reply(false, true).await;
                self.job.joiner.iter_mut().for_each(|joiner| joiner.next_call(&self.job.exchange));
                (self.source, self.fresh) = (Source::Calling(self.job.call(true).boxed()), true);
            }
            Progress::Ended(Next::Fail(reason)) => return self.fail(Failure::failed(StatusCode::BAD_GATEWAY, reason)),
            Progress::Ended(Next::Done) => {
                self.job.file_reply(true, true).await;
                self.job.joiner.iter_mut().for_each(|joiner| joiner.finish(&self.job.exchange, &mut self.out));
                self.settle(Outcome::Ok);
            }
            Progress::Failed | Progress::More => self.settle(Outcome::UpstreamError),
        }
        if self.whole && self.job.exchange.is_transparent() {
            self.source = Source::Reading(chunks);
        } else {
            // A connection goes back to the pool only once its reply has been read to the end.
            if let Poll::Ready(None) = arrived(&mut chunks).await {
                return;
            }
            tokio::spawn(timeout(DRAIN, async move { while let Some(Ok(_)) = chunks.next().await {} }));
        }
    }

    async fn call(&mut self, mut call: BoxFuture<'static, Result<Response<Download>, Failure>>) {
        let response = match timeout(PING, &mut call).await {
            Err(_) => {
                self.out.push(self.job.joiner.as_ref().map(Joiner::ping).unwrap_or_default());
                return self.source = Source::Calling(call);
            }
            Ok(Err(failure)) => return self.fail(failure),
            Ok(Ok(response)) => response,
        };
        let (status, encoding) = (response.status(), super::compression::Encoding::of(response.headers()));
        if status.is_success() && headers::is_event_stream(response.headers()) {
            return self.source = Source::Reading(response.into_body().decoded(encoding));
        }
        let config = self.job.exchange.context.caller.config.clone();
        let body = collect(response, &config.limits, &mut self.job.tally.buffered).await.map(Response::into_body);
        // The provider's own words go to the client, which may know what to do about them.
        match body
            .ok()
            .filter(|body| Json::parse(body).is_ok_and(|json| json.get("error").is_some_and(Json::is_object)))
        {
            Some(error) if !status.is_success() => self.end_with(&error, outcome_of(status)),
            _ => self.fail(Failure::upstream(
                StatusCode::BAD_GATEWAY,
                format!("the upstream answered a follow-up call with {status}, and no stream"),
            )),
        }
    }

    fn keep_alive(&mut self) {
        if !self.out.is_empty() {
            self.quiet_since = None;
        } else if self.quiet_since.get_or_insert_with(Instant::now).elapsed() >= PING
            && matches!(self.source, Source::Reading(_))
        {
            self.out.push(self.job.joiner.as_ref().map(Joiner::ping).unwrap_or_default());
            self.quiet_since = None;
        }
    }

    /// Ends the stream with an error event.
    fn fail(&mut self, failure: Failure) {
        self.job.tally.fail(&failure);
        self.end_with(&failure.json(self.job.exchange.context.request.api), failure.outcome);
    }

    /// Ends the stream as the upstream's did: broken.
    fn cut(&mut self, failure: Failure) {
        if !self.whole {
            self.job.tally.fail(&failure);
            self.settle(failure.outcome);
        }
        self.source = Source::Broken(failure);
    }

    fn end_with(&mut self, error: &Bytes, outcome: Outcome) {
        self.job.joiner.iter_mut().for_each(|joiner| joiner.fail(error, &mut self.out));
        self.settle(outcome);
    }

    fn settle(&mut self, outcome: Outcome) {
        (self.job.tally.row.outcome, self.whole) = (outcome, true);
        self.job.settle();
    }
}

/// The next chunk if it has already arrived.
async fn arrived(chunks: &mut Chunks) -> Poll<Option<std::io::Result<Bytes>>> {
    std::future::poll_fn(|context| Poll::Ready(chunks.poll_next_unpin(context))).await
}

const BURST: usize = 64 << 10;
const PING: Duration = Duration::from_secs(1);
const DRAIN: Duration = Duration::from_secs(5);
const FLUSH: Duration = Duration::from_millis(2);
