//! The bodies that we send, either way.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use hyper::body::{Frame, SizeHint};

use crate::wire::splice::Rope;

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
        Self::Whole(rope.into_spans().into_iter())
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
            Self::Whole(spans) => Poll::Ready(spans.next().map(|span| Ok(Frame::data(span)))),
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
