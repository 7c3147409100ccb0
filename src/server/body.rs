//! The bodies that we send, to upstreams and to clients.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use hyper::body::{Frame, SizeHint};

use super::intake::LARGE_BODY;
use crate::base::splice::Rope;

/// A large body is sent in portions of this many bytes. Between them, the worker serves its other requests.
const PORTION: usize = 256 << 10;

/// Any error, in the form that hyper takes.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The body of a request or a response.
pub enum Body {
    /// A body that is all in memory, and so goes with a `Content-Length`. An empty span marks the end of a portion.
    Whole(std::vec::IntoIter<Bytes>),
    /// A body that is sent as it is produced.
    Live(BoxStream<'static, Result<Frame<Bytes>, BoxError>>),
}

impl Body {
    pub fn live(frames: impl Stream<Item = Result<Frame<Bytes>, BoxError>> + Send + 'static) -> Self {
        Self::Live(frames.boxed())
    }

    /// Returns `None` for a body that can be sent only once.
    pub fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Whole(spans) => Some(Self::Whole(spans.clone())),
            Self::Live(_) => None,
        }
    }
}

impl From<Rope> for Body {
    fn from(mut rope: Rope) -> Self {
        if rope.len() <= LARGE_BODY {
            return Self::Whole(rope.into_spans().into_iter());
        }
        let mut spans = Vec::new();
        while !rope.is_empty() {
            if !spans.is_empty() {
                spans.push(Bytes::new());
            }
            spans.extend(rope.split_to(PORTION));
        }
        Self::Whole(spans.into_iter())
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Rope::from(bytes).into()
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Whole(spans) => match spans.next() {
                Some(span) if span.is_empty() => {
                    wake_after_other_tasks(context);
                    Poll::Pending
                }
                Some(span) => Poll::Ready(Some(Ok(Frame::data(span)))),
                None => Poll::Ready(None),
            },
            Self::Live(frames) => frames.poll_next_unpin(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(spans) if spans.as_slice().is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(spans) => SizeHint::with_exact(spans.as_slice().iter().map(|span| span.len() as u64).sum()),
            Self::Live(_) => SizeHint::default(),
        }
    }
}

/// Polling `yield_now` once has tokio wake the task after it has next checked its sockets. Waking the task directly
/// would run it again before the requests that are waiting for those sockets.
fn wake_after_other_tasks(context: &mut Context<'_>) {
    let _ = pin!(tokio::task::yield_now()).poll(context);
}
