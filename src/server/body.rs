//! The bodies that we send, either way.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use hyper::body::{Frame, SizeHint};

use super::intake::LARGE;
use crate::base::splice::Rope;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub enum Body {
    /// Its length is known, so it goes with a `Content-Length`.
    Whole(std::vec::IntoIter<Bytes>),
    Live(BoxStream<'static, Result<Frame<Bytes>, BoxError>>),
}

impl Body {
    pub fn live(frames: impl Stream<Item = Result<Frame<Bytes>, BoxError>> + Send + 'static) -> Self {
        Self::Live(frames.boxed())
    }

    /// `None` for a body that can be sent only once.
    pub fn try_clone(&self) -> Option<Self> {
        if let Self::Whole(spans) = self { Some(Self::Whole(spans.clone())) } else { None }
    }
}

impl From<Rope> for Body {
    fn from(rope: Rope) -> Self {
        if rope.len() <= LARGE {
            return Self::Whole(rope.into_spans().into_iter());
        }
        let (mut rope, mut spans) = (rope, Vec::new());
        while !rope.is_empty() {
            spans.extend((!spans.is_empty()).then(Bytes::new));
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
            Self::Whole(spans) => Poll::Ready(match spans.as_mut_slice() {
                // An empty span stands for a pause, in which the worker serves its other requests.
                [pause, ..] if pause.is_empty() => {
                    spans.next();
                    let _ = std::pin::pin!(tokio::task::yield_now()).poll(context);
                    return Poll::Pending;
                }
                _ => spans.next().map(|span| Ok(Frame::data(span))),
            }),
            Self::Live(frames) => frames.poll_next_unpin(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(spans) if spans.len() == 0)
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(spans) => SizeHint::with_exact(spans.as_slice().iter().map(|span| span.len() as u64).sum()),
            Self::Live(_) => SizeHint::default(),
        }
    }
}

const PORTION: usize = 256 << 10;
