//! A call to an upstream, and its reply.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{StreamExt, TryStreamExt};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use tokio::time::timeout;

use super::body::Body;
use super::compression::{self, Chunks, Encoding};
use super::failure::{Failure, causes, root_cause};
use super::headers;
use super::intake::{Buffer, Claim};
use super::pool::{Link, Pool};
use crate::config::Limits;

/// A request's way upstream, for each of its calls.
#[derive(Clone)]
pub struct Outbound {
    pub pool: Arc<Pool>,
    pub method: Method,
    pub target: String,
    pub headers: HeaderMap,
}

/// A reply's body, as it comes. Dropping it before its end cancels the call.
pub struct Download {
    incoming: Incoming,
    link: Option<Link>,
    pool: Arc<Pool>,
    has_ended: bool,
}

impl Outbound {
    /// A request is sent again only where it is known not to have run.
    pub async fn send(&self, body: Body) -> Result<Response<Download>, Failure> {
        let pool = &self.pool;
        let failure = |what: &str, error: &(dyn std::error::Error + 'static)| {
            Failure::upstream(
                StatusCode::BAD_GATEWAY,
                format!("{what} upstream `{}`: {}", pool.upstream.name, root_cause(error)),
            )
        };
        let (mut body, mut tries) = (body, 0);
        loop {
            let mut link = pool.link().await.map_err(|error| failure("cannot connect to", &*error).unsent(true))?;
            let (spare, mut request) = (body.try_clone(), Request::new(body));
            (*request.method_mut(), *request.headers_mut()) = (self.method.clone(), self.headers.clone());
            pool.address(&link, &mut request, &self.target)
                .map_err(|_| Failure::refused(StatusCode::URI_TOO_LONG, "the path is too long"))?;
            let mut refusal = match timeout(pool.idle_timeout, link.send(request)).await.map_err(|_| silence())? {
                Ok(mut response) => {
                    headers::strip_hop_by_hop(response.headers_mut());
                    *response.version_mut() = http::Version::default();
                    return Ok(response.map(|incoming| Download {
                        incoming,
                        link: Some(link),
                        pool: pool.clone(),
                        has_ended: false,
                    }));
                }
                Err(refusal) => refusal,
            };
            let (unsent, error) = (refusal.take_message().map(Request::into_body), refusal.into_error());
            // The client's body failed, which is no fault of the upstream's.
            if let Some(failure) = causes(&error).find_map(|cause| cause.downcast_ref::<Failure>()) {
                return Err(failure.clone());
            }
            let unprocessed =
                unsent.is_some() || causes(&error).filter_map(|cause| cause.downcast_ref()).any(says_unprocessed);
            unprocessed.then(|| pool.retire(&link));
            tries += 1;
            let again = unsent.or(spare).filter(|_| unprocessed && tries < TRIES);
            body = again.ok_or_else(|| failure("got no reply from", &error).unsent(unprocessed))?;
        }
    }
}

fn says_unprocessed(error: &h2::Error) -> bool {
    let leaves_in_peace = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
    error.is_remote() && (leaves_in_peace || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}

impl hyper::body::Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let this = self.get_mut();
        let mut polled = Pin::new(&mut this.incoming).poll_frame(context);
        if polled.is_pending() && this.link.as_mut().is_some_and(|link| link.drive(context)) {
            polled = Pin::new(&mut this.incoming).poll_frame(context);
        }
        this.has_ended = matches!(polled, Poll::Ready(None));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.has_ended || hyper::body::Body::is_end_stream(self) {
            self.link.take().into_iter().for_each(|link| self.pool.give_back(link));
        }
    }
}

impl Download {
    pub fn idle_timeout(&self) -> Duration {
        self.pool.idle_timeout
    }

    /// `encoding` must be one that we know.
    pub fn decoded(self, encoding: Encoding) -> Chunks {
        compression::decode(self.into_data_stream().map_err(std::io::Error::other), encoding)
    }
}

/// Reads a whole reply. Its body is decoded, and its headers then say so.
pub async fn collect(
    response: Response<Download>,
    limits: &Limits,
    claim: &mut Claim,
) -> Result<Response<Bytes>, Failure> {
    let (mut head, download) = response.into_parts();
    let encoding = Encoding::of(&head.headers);
    if encoding != Encoding::Unknown {
        headers::forget_body(&mut head.headers);
    }
    let (mut chunks, mut buffer) = (download.decoded(encoding), Buffer::default());
    while let Some(chunk) = timeout(limits.idle_timeout, chunks.next()).await.map_err(|_| silence())? {
        buffer.push(chunk.map_err(|error| broke_off(&error))?, claim)?;
        if buffer.len() > limits.body {
            return Err(Failure::upstream(StatusCode::BAD_GATEWAY, "the upstream's reply is larger than limits.body"));
        }
    }
    Ok(Response::from_parts(head, buffer.finish()))
}

pub fn silence() -> Failure {
    Failure::upstream(StatusCode::GATEWAY_TIMEOUT, "the upstream was silent for longer than limits.idle_timeout")
}

pub fn broke_off(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::upstream(StatusCode::BAD_GATEWAY, format!("the upstream's reply broke off: {}", root_cause(error)))
}

const TRIES: usize = 3;
