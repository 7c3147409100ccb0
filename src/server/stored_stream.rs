//! Fetches a stored response as a stream. The response may still be running, so its events are relayed as they come.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use hyper::body::Frame;
use tokio::time::timeout;

use super::body::{Body, BoxError};
use super::compression::{Chunks, Encoding};
use super::failure::Failure;
use super::flow::Admitted;
use super::headers;
use super::stored::{Served, call_about, hidden};
use super::tracker::Tracker;
use super::upstream::{Download, Outbound, broke_off, collect, silence};
use crate::conversation::failure::outcome_of;
use crate::conversation::journal::ServerState;
use crate::ledger::row::Outcome;
use crate::wire::framing::Framing;
use crate::wire::stored::Replay;
use crate::wire::tools::Toolset;

/// The upstream's streams for one of the client's responses, which are read one after another.
pub struct StoredStream {
    /// The call for each of the upstream's responses.
    calls: Vec<Outbound>,
    /// The position in `calls` of the one that is being read.
    current: usize,
    /// `None` once there is no more to read.
    chunks: Option<Chunks>,
    replay: Replay,
    state: Arc<ServerState>,
    toolset: Arc<Toolset>,
    idle_timeout: Duration,
}

impl StoredStream {
    /// Sends the first call. If the upstream answers with anything but a stream, the client gets a whole body.
    pub async fn open(
        tracker: &mut Tracker,
        request: &Admitted,
        id: &str,
        state: Arc<ServerState>,
        toolset: Arc<Toolset>,
    ) -> Result<Served, Failure> {
        let limits = &request.config.limits;
        let (path, query) = request.outbound.target.split_once('?').unwrap_or_default();
        let (query, starting_after) = Replay::split_query(query);
        let outbound = Outbound { target: format!("{path}?{query}"), ..request.outbound.clone() };
        let calls: Vec<Outbound> = state.reply_ids.iter().map(|each| call_about(&outbound, id, each)).collect();

        let response = calls.first().unwrap_or(&outbound).send(Bytes::new().into()).await?;
        tracker.got_head(outbound.provider(), &response);
        let hidden = hidden(&state, &toolset);
        if !is_stream(&response) {
            let response = collect(response, limits, &mut tracker.buffered).await?;
            tracker.finish(outcome_of(response.status()));
            return Ok(Served::Whole(response.map(|body| {
                let joined = hidden.join(std::slice::from_ref(&body), id, state.previous.clone(), state.explicit_only);
                joined.map_or(body.into(), Body::from)
            })));
        }
        let echo = hidden.echo(id, state.previous.clone(), state.explicit_only);
        let replay = Replay::new(toolset.clone(), echo, calls.len() as u32, starting_after, limits.event);
        let (mut head, download) = response.into_parts();
        let chunks = Some(download.decoded(Encoding::of(&head.headers)));
        headers::forget_body(&mut head.headers);
        let stream = Self { calls, current: 0, chunks, replay, state, toolset, idle_timeout: limits.idle_timeout };
        Ok(Served::Stream(Box::new(Response::from_parts(head, stream))))
    }

    pub fn into_body(self, tracker: Tracker) -> Body {
        Body::live(stream::unfold((self, tracker), |(mut stream, mut tracker)| async move {
            let frame = match stream.next_bytes().await {
                Ok(Some(bytes)) => Ok(Frame::data(bytes)),
                Ok(None) => {
                    tracker.finish(Outcome::Ok);
                    return None;
                }
                Err(failure) => {
                    tracker.failed(&failure);
                    Err(BoxError::from(failure))
                }
            };
            Some((frame, (stream, tracker)))
        }))
    }

    /// Reads on until there is something for the client. Returns `None` at the end.
    async fn next_bytes(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(mut chunks) = self.chunks.take() {
            let chunk = timeout(self.idle_timeout, chunks.next()).await.map_err(|_| silence())?;
            let chunk = chunk.transpose().map_err(|error| broke_off(&error))?;
            let has_ended = chunk.is_none();
            let bytes =
                self.replay.feed(&hidden(&self.state, &self.toolset), chunk).map_err(|error| broke_off(&error))?;
            self.chunks = if has_ended { self.open_next().await? } else { Some(chunks) };
            if !bytes.is_empty() {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// Returns `None` after the last response, and after one that did not come to its end.
    async fn open_next(&mut self) -> Result<Option<Chunks>, Failure> {
        self.current += 1;
        if self.current >= self.calls.len() || self.replay.calls_ended() < self.current {
            return Ok(None);
        }
        let response = self.calls[self.current].send(Bytes::new().into()).await?;
        if !is_stream(&response) {
            return Err(Failure::upstream(
                StatusCode::BAD_GATEWAY,
                "the upstream did not stream the rest of the response",
            ));
        }
        let encoding = Encoding::of(response.headers());
        Ok(Some(response.into_body().decoded(encoding)))
    }
}

fn is_stream(response: &Response<Download>) -> bool {
    response.status().is_success()
        && Framing::of_content_type(headers::text(response.headers(), CONTENT_TYPE), None).is_some()
}
