//! A framing is the way in which events sit in a stream of bytes.
//!
//! Dialects see only [`Frame`]s, each of which holds one event's JSON. So any dialect can travel in any framing.

mod queue;
pub mod sse;

use std::ops::Range;

use bytes::Bytes;

pub use self::queue::FrameQueue;
use crate::base::json::Json;
use crate::base::splice::{Patch, Rope};

/// The framings that we can read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    ServerSentEvents,
}

/// One unit of a stream: an event, or something that has no data, such as a keep-alive.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The frame as it stands in the stream, with whatever its framing puts around the data.
    pub raw: Bytes,
    /// Where the event's JSON lies in `raw`.
    data: Range<usize>,
    framing: Framing,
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

    /// Frames an event of our own. `name` is the event's type, for an API that states it outside the JSON too.
    pub fn frame(self, name: Option<&str>, json: &[u8]) -> Frame {
        match self {
            Self::ServerSentEvents => sse::encode(name, json),
        }
    }

    /// Respells JSON that somebody else wrote so that it can be patched into a frame. Its meaning does not change.
    pub fn embeddable(self, json: Bytes) -> Bytes {
        match self {
            Self::ServerSentEvents => sse::one_line(json),
        }
    }

    /// Writes bytes that keep a connection alive and are no event.
    pub fn keep_alive(self, out: &mut Rope) {
        match self {
            Self::ServerSentEvents => out.push(sse::KEEP_ALIVE),
        }
    }
}

impl Frame {
    /// The event's JSON, which is empty if the frame holds no event.
    pub fn data(&self) -> Json<'_> {
        Json::known(&self.raw[self.data.clone()])
    }

    /// A copy that does not keep the buffer into which the frame was read in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { raw: Bytes::copy_from_slice(&self.raw), data: self.data.clone(), framing: self.framing }
    }

    /// Writes the frame with patches that lie in its data.
    ///
    /// JSON that a patch takes from outside the stream must have been through [`Framing::embeddable`].
    pub fn write(&self, patches: Vec<Patch>, out: &mut Rope) {
        if patches.is_empty() {
            out.share(&self.raw, &self.raw);
            return;
        }
        match self.framing {
            // An event has no length and no checksum, so the bytes around its data stay as they are.
            Framing::ServerSentEvents => out.patched(&self.raw, &self.raw, patches),
        }
    }

    /// Writes the frame with a span of its data left out. Unlike a patch, this need not allocate.
    pub fn write_without(&self, span: Range<usize>, out: &mut Rope) {
        match self.framing {
            Framing::ServerSentEvents => {
                out.share(&self.raw, &self.raw[..self.data.start + span.start]);
                out.share(&self.raw, &self.raw[self.data.start + span.end..]);
            }
        }
    }

    /// A new frame, with no name, that holds this one's data with patches applied.
    #[must_use]
    pub fn patched(&self, patches: Vec<Patch>) -> Self {
        let mut data = Rope::default();
        data.patched(&self.raw, self.data().bytes(), patches);
        self.framing.frame(None, &data.into_bytes())
    }
}
