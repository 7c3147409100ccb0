//! Passes on the requests and replies that we do not read, as they arrive.

use bytes::Bytes;
use futures_util::stream;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::timeout;

use super::body::{Body, BoxError};
use super::compression::Encoding;
use super::failure::Failure;
use super::flow::Admitted;
use super::meter::Meter;
use super::tracker::Tracker;
use super::upstream::{Download, broke_off, silence};
use super::{headers, intake};
use crate::conversation::failure::outcome_of;
use crate::ledger::row::Outcome;
use crate::provider::Provider;
use crate::provider::endpoint::{self, Endpoint};
use crate::wire::sniff::may_offer_tools;

/// Sends a request that is not a prompt. If a policy applies, it must not bring any tools, as we could not check them.
pub async fn send(
    tracker: &mut Tracker,
    request: &Admitted,
    mut body: Incoming,
) -> Result<Response<Download>, Failure> {
    let Admitted { config, caller, outbound, .. } = request;
    if body.is_end_stream() {
        return outbound.send(Bytes::new().into()).await;
    }
    // Google takes a file's bytes as they are, under a path of its own.
    let is_file = headers::text(&outbound.headers, CONTENT_TYPE).starts_with("multipart/")
        || outbound.target.starts_with("/upload/");
    let is_upload = is_file && endpoint::takes_files(&outbound.target);
    // A signature covers the whole body.
    if (caller.policy.is_some() && !is_upload) || outbound.pool.signer.is_some() {
        let body = intake::read(&mut body, &config.limits, &mut tracker.buffered).await?;
        return send_whole(request, body).await;
    }
    let frames = stream::unfold((body, intake::PacedReader::new(&config.limits)), |(mut body, mut pace)| async move {
        let frame = pace.next(&mut body).await?;
        Some((frame.map_err(BoxError::from), (body, pace)))
    });
    outbound.send(Body::live(frames)).await
}

/// The same, for a body that has been read.
pub async fn send_whole(request: &Admitted, body: Bytes) -> Result<Response<Download>, Failure> {
    let Admitted { caller, endpoint, outbound, .. } = request;
    let has_stored_tools = match endpoint {
        Endpoint::Invoke(target) => outbound.provider().may_add_tools(target.model.as_deref().unwrap_or_default()),
        other => *other == Endpoint::Batch,
    };
    let is_unreadable = has_stored_tools || Encoding::of(&outbound.headers) != Encoding::Plain;
    if caller.policy.is_some() && (is_unreadable || may_offer_tools(&body)) {
        return Err(Failure::refused(StatusCode::FORBIDDEN, CANNOT_HOLD_POLICY));
    }
    outbound.send(body.into()).await
}

/// Gives the client the upstream's reply. The request keeps its place in the limits until the reply has ended.
pub fn relay(tracker: Tracker, provider: &dyn Provider, response: Response<Download>) -> Response<Body> {
    relay_through(None, tracker, provider, response)
}

/// The same, for a reply whose tokens a meter may count.
pub fn relay_through(
    meter: Option<Box<Meter>>,
    mut tracker: Tracker,
    provider: &dyn Provider,
    response: Response<Download>,
) -> Response<Body> {
    tracker.got_head(provider, &response);
    tracker.passed_request_answered(&response);
    let outcome = outcome_of(response.status());
    let mut ending = Ending { tracker, meter, outcome };
    if response.body().is_end_stream() {
        ending.finish(outcome);
        // A reply to HEAD states a length and has no body. hyper would drop that length if it knew the body to be empty.
        let states_length = response.headers().contains_key(CONTENT_LENGTH);
        return response.map(|_| if states_length { Body::live(stream::empty()) } else { Bytes::new().into() });
    }
    response.map(|download| {
        Body::live(stream::unfold(Relay { download, ending }, |mut relay| async move {
            let frame = relay.next_frame().await?;
            Some((frame.map_err(BoxError::from), relay))
        }))
    })
}

struct Relay {
    download: Download,
    ending: Ending,
}

/// What records the request's row.
struct Ending {
    tracker: Tracker,
    meter: Option<Box<Meter>>,
    /// The request's outcome if the reply comes to its end.
    outcome: Outcome,
}

impl Ending {
    fn finish(&mut self, outcome: Outcome) {
        match self.meter.take() {
            Some(meter) => meter.settle(&mut self.tracker, outcome),
            None => self.tracker.finish(outcome),
        }
    }
}

impl Drop for Ending {
    /// A client that leaves is billed too, for as much as the reply has stated.
    fn drop(&mut self) {
        if self.meter.is_some() && !std::thread::panicking() {
            self.finish(Outcome::Cancelled);
        }
    }
}

impl Relay {
    async fn next_frame(&mut self) -> Option<Result<Frame<Bytes>, Failure>> {
        let frame = match timeout(self.download.idle_timeout(), self.download.frame()).await {
            Ok(frame) => frame.map(|frame| frame.map_err(|error| broke_off(&error))),
            Err(_) => Some(Err(silence())),
        };
        if let (Some(meter), Some(Ok(frame))) = (&mut self.ending.meter, &frame)
            && let Some(chunk) = frame.data_ref()
        {
            meter.read(chunk);
        }
        match &frame {
            Some(Err(failure)) => {
                self.ending.tracker.failed(failure);
                self.ending.finish(failure.outcome);
            }
            Some(Ok(_)) if !self.download.is_end_stream() => {}
            // The row is recorded before the last bytes go out, so that whoever has the reply finds it counted.
            _ => self.ending.finish(self.ending.outcome),
        }
        frame
    }
}

const CANNOT_HOLD_POLICY: &str = "a tool policy applies to this tenant, and cannot be held on this path";
