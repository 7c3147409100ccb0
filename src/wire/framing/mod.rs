//! A framing is the way in which events sit in a stream of bytes.
//!
//! Dialects see only [`Frame`]s, each of which holds one event's JSON. So any dialect can travel in any framing.

mod event_stream;
mod json_array;
mod queue;
pub mod sse;

use std::ops::Range;

use bytes::Bytes;
use http::StatusCode;

pub use self::queue::FrameQueue;
use crate::base::json::Json;
use crate::base::splice::{Patch, Rope};

/// The framings that we can read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    ServerSentEvents,
    /// Amazon's binary frames, each with one event.
    EventStream,
    /// The same frames, each with one of a model's own events in base64.
    InvokeChunks,
    /// The elements of one array.
    JsonArray,
}

/// One unit of a stream: an event, or something that has no data, such as a keep-alive.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The frame as it stands in the stream, and after that its data, if the framing encodes that.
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
    fn next_frame(&mut self) -> Result<Option<Frame>, Undecodable>;

    /// Returns the frame that was still open when the stream ended, if the framing allows one.
    fn finish(&mut self) -> Option<Frame>;

    /// Whether the bytes so far are known to end with a whole frame.
    fn is_between_frames(&self) -> bool {
        false
    }
}

/// Why a stream cannot be cut into frames.
#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    #[error("an event from the upstream is larger than limits.event")]
    TooLarge,
    #[error("the upstream's stream is damaged")]
    Damaged,
}

impl Framing {
    /// The framing of a reply with this `Content-Type`, to a request whose streams come in `expected`. Returns `None` for a
    /// reply that does not say that it is a stream.
    pub fn of_content_type(content_type: &str, expected: Option<Self>) -> Option<Self> {
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        if media_type.eq_ignore_ascii_case("application/vnd.amazon.eventstream") {
            return expected.filter(|expected| expected.is_binary());
        }
        media_type.eq_ignore_ascii_case("text/event-stream").then_some(Self::ServerSentEvents)
    }

    /// Whether it is one of Amazon's, which have their own keep-alives and errors, whatever the dialect.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::EventStream | Self::InvokeChunks)
    }

    /// A decoder for frames of at most `limit` bytes.
    pub fn decoder(self, limit: usize) -> Box<dyn FrameDecoder> {
        match self {
            Self::ServerSentEvents => Box::new(sse::Framer::new(limit)),
            Self::EventStream | Self::InvokeChunks => Box::new(event_stream::Decoder::new(self, limit)),
            Self::JsonArray => Box::new(json_array::Decoder::new(limit)),
        }
    }

    /// Frames an event of our own. `name` is the event's type, for an API that states it outside the JSON too.
    pub fn frame(self, name: Option<&str>, json: &[u8]) -> Frame {
        match self {
            Self::ServerSentEvents => sse::encode(name, json),
            Self::EventStream => event_stream::event(name.unwrap_or_default(), json),
            Self::InvokeChunks => event_stream::chunk(json),
            Self::JsonArray => json_array::element(Bytes::copy_from_slice(json)),
        }
    }

    /// Respells JSON that somebody else wrote so that it can be patched into a frame. Its meaning does not change.
    pub fn embeddable(self, json: Bytes) -> Bytes {
        if self == Self::ServerSentEvents { sse::one_line(json) } else { json }
    }

    /// Writes what stands before a frame, in the one framing where anything does. The white space is Google's own, so
    /// that a stream in which we change nothing keeps its bytes.
    pub fn separate(self, is_first: bool, out: &mut Rope) {
        if self == Self::JsonArray {
            out.push(if is_first { "[" } else { "\n,\r\n" });
        }
    }

    /// Writes what follows the last frame.
    pub fn end(self, out: &mut Rope) {
        if self == Self::JsonArray {
            out.push("\n]");
        }
    }

    /// Writes bytes that keep a connection alive and are no event.
    pub fn keep_alive(self, out: &mut Rope) {
        match self {
            Self::ServerSentEvents => out.push(sse::KEEP_ALIVE),
            // SDKs skip an event of a type that they do not know.
            Self::EventStream | Self::InvokeChunks => out.push(event_stream::event("ping", b"{}").raw),
            Self::JsonArray => out.push("\n"),
        }
    }

    /// The frame for an error. Returns `None` where an error is one of the dialect's own events.
    pub fn exception(self, status: StatusCode, message: &str) -> Option<Bytes> {
        self.is_binary().then(|| event_stream::exception(status, message))
    }
}

impl Frame {
    /// The event's JSON, which is empty if the frame holds no event.
    pub fn data(&self) -> Json<'_> {
        Json::known(&self.raw[self.data.clone()])
    }

    /// The frame as it stands in the stream.
    pub fn bytes(&self) -> &[u8] {
        if self.framing == Framing::InvokeChunks { event_stream::on_the_wire(&self.raw) } else { &self.raw }
    }

    /// The event's type, in a framing where only the frame states it.
    pub fn name(&self) -> Option<&str> {
        if self.framing == Framing::EventStream { event_stream::header(&self.raw, ":event-type") } else { None }
    }

    /// Whether the framing itself says that the frame holds an error, and no event.
    pub fn is_failure(&self) -> bool {
        self.framing.is_binary()
            && matches!(event_stream::header(&self.raw, ":message-type"), Some("exception" | "error"))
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
            out.share(&self.raw, self.bytes());
        } else if self.framing.is_binary() {
            out.push(self.patched(patches).bytes());
        } else {
            // The frame has no length and no checksum, so the bytes around its data stay as they are.
            out.patched(&self.raw, &self.raw, patches);
        }
    }

    /// Writes the frame with a span of its data left out. Unlike a patch, this need not allocate.
    pub fn write_without(&self, span: Range<usize>, out: &mut Rope) {
        if self.framing.is_binary() {
            self.write(vec![Patch::replace(Json::known(&self.data().bytes()[span]), "")], out);
        } else {
            out.share(&self.raw, &self.raw[..self.data.start + span.start]);
            out.share(&self.raw, &self.raw[self.data.start + span.end..]);
        }
    }

    /// A new frame that holds this one's data with patches applied. It has a name only if [`Self::name`] gives one.
    #[must_use]
    pub fn patched(&self, patches: Vec<Patch>) -> Self {
        let mut data = Rope::default();
        data.patched(&self.raw, self.data().bytes(), patches);
        self.framing.frame(self.name(), &data.into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frames of a stream that arrives in these chunks.
    pub fn decode_all(framing: Framing, chunks: &[&[u8]]) -> Result<Vec<Frame>, Undecodable> {
        let mut decoder = framing.decoder(1000);
        let mut frames = Vec::new();
        for chunk in chunks {
            decoder.feed(Bytes::copy_from_slice(chunk));
            while let Some(frame) = decoder.next_frame()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    #[test]
    fn a_patched_frame_can_be_read_again_and_a_large_one_is_refused() {
        for framing in [Framing::ServerSentEvents, Framing::EventStream, Framing::InvokeChunks, Framing::JsonArray] {
            let frame = framing.frame(Some("delta"), br#"{"index":7}"#);
            let mut out = Rope::default();
            frame.write(vec![Patch::replace(frame.data().get("index").unwrap(), "10")], &mut out);
            let frames = decode_all(framing, &[&out.into_bytes()]).unwrap();
            assert_eq!((frames[0].data().bytes(), frames[0].name()), (&br#"{"index":10}"#[..], frame.name()));

            let large = framing.frame(None, format!(r#"{{"text":"{}"}}"#, "a".repeat(1000)).as_bytes());
            assert!(matches!(decode_all(framing, &[large.bytes()]), Err(Undecodable::TooLarge)), "{framing:?}");
        }
    }
}
