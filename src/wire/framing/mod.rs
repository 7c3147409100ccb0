//! A framing is the way in which events sit in a stream of bytes.
//!
//! Dialects see only [`Frame`]s, each of which holds one event's JSON. So any dialect can travel in any framing.

pub mod sse;

use bytes::Bytes;

pub use self::sse::Frame;

/// The framings that we can read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    ServerSentEvents,
}

/// Cuts a stream of bytes into frames.
pub trait FrameDecoder: Send {
    /// Takes the stream's next chunk. Call this only once `next_frame` has returned `None`.
    fn feed(&mut self, chunk: Bytes);

    /// Returns the next whole frame, or `None` if that needs another chunk.
    fn next_frame(&mut self) -> Result<Option<Frame>, TooLarge>;

    /// Returns the frame that was still open when the stream ended, if the framing allows one.
    fn finish(&mut self) -> Option<Frame>;
}

/// A frame has grown past the decoder's limit.
#[derive(Debug, thiserror::Error)]
#[error("an event from the upstream is larger than limits.event")]
pub struct TooLarge;

impl Framing {
    /// The framing of a reply with this `Content-Type`. Returns `None` for a reply that is not a stream.
    pub fn of_content_type(content_type: &str) -> Option<Self> {
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        media_type.eq_ignore_ascii_case("text/event-stream").then_some(Self::ServerSentEvents)
    }

    /// A decoder for frames of at most `limit` bytes.
    pub fn decoder(self, limit: usize) -> Box<dyn FrameDecoder> {
        match self {
            Self::ServerSentEvents => Box::new(sse::Framer::new(limit)),
        }
    }
}
