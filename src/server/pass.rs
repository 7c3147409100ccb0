//! Requests and replies that we do not read, streamed through as they are.

use bytes::Bytes;
use futures_util::stream::{empty, unfold};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::timeout;

use super::body::Body;
use super::compression::Encoding;
use super::failure::Failure;
use super::headers;
use super::intake;
use super::tally::{Tally, outcome_of};
use super::upstream::{Download, Outbound, broke_off, silence};
use crate::conversation::context::Caller;
use crate::wire::endpoint::{self, Endpoint};

/// Sends a request that is no model call of ours. Under a policy it must bring no tools.
pub async fn send(
    tally: &mut Tally,
    caller: &Caller,
    endpoint: &Endpoint,
    outbound: &Outbound,
    mut body: Incoming,
) -> Result<Response<Download>, Failure> {
    let limits = &caller.config.limits;
    let is_upload = headers::text(&outbound.headers, http::header::CONTENT_TYPE).starts_with("multipart/")
        && endpoint::takes_files(&outbound.target);
    if body.is_end_stream() {
        return outbound.send(Bytes::new().into()).await;
    }
    if caller.policy().is_some() && !is_upload {
        let body = intake::read(&mut body, limits, &mut tally.buffered).await?;
        if *endpoint == Endpoint::Batch
            || super::compression::Encoding::of(&outbound.headers) != Encoding::Plain
            || endpoint::may_offer_tools(&body)
        {
            return Err(Failure::refused(
                StatusCode::FORBIDDEN,
                "a tool policy applies to this tenant, and cannot be held on this path",
            ));
        }
        return outbound.send(body.into()).await;
    }
    let frames = unfold((body, intake::Pace::new(limits)), |(mut body, mut pace)| async move {
        Some((pace.next(&mut body).await?.map_err(Into::into), (body, pace)))
    });
    outbound.send(Body::live(frames)).await
}

/// The request keeps its slot until the reply has ended.
pub fn relay(mut tally: Tally, response: Response<Download>) -> Response<Body> {
    tally.heard(&response);
    let outcome = outcome_of(response.status());
    if response.body().is_end_stream() {
        tally.row.outcome = outcome;
        // hyper leaves out the length of a reply to HEAD if it knows that the body is empty.
        let states_length = response.headers().contains_key(http::header::CONTENT_LENGTH);
        return response.map(|_| if states_length { Body::live(empty()) } else { Bytes::new().into() });
    }
    response.map(|download| {
        Body::live(unfold((download, tally), move |(mut download, mut tally)| async move {
            let frame = match timeout(download.idle_timeout(), download.frame()).await {
                Ok(frame) => frame.map(|frame| frame.map_err(|error| broke_off(&error))),
                Err(_) => Some(Err(silence())),
            };
            match &frame {
                Some(Err(failure)) => tally.fail(failure),
                Some(Ok(_)) if !download.is_end_stream() => {}
                _ => {
                    tally.row.outcome = outcome;
                    tally.record();
                }
            }
            Some((frame?.map_err(Into::into), (download, tally)))
        }))
    })
}
