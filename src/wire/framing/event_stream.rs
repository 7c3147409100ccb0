//! Amazon's binary event stream, in which Bedrock sends its streamed replies.
//!
//! ```text
//! frame  = total length u32 | length of the headers u32 | CRC of those two u32 | headers | payload | CRC of all u32
//! header = length of the name u8 | name | type u8 | value
//! ```
//!
//! Converse puts an event's JSON in the payload, and its type in a header. InvokeModel wraps the model's own events, in
//! base64, in events of the type `chunk`. The [`Frame`] of such a chunk holds the decoded JSON after the frame's own bytes.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::StatusCode;

use super::{Frame, FrameDecoder, Framing, Undecodable};
use crate::base::json::{Json, quote};

/// The two lengths and their checksum.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// The type of a header whose value is a string.
const STRING: u8 = 7;

/// The decoder for an event stream.
pub struct Decoder {
    framing: Framing,
    /// What is left of the latest chunk. A frame that lies wholly in it is not copied.
    chunk: Bytes,
    /// The start of a frame that earlier chunks left open.
    open: BytesMut,
    limit: usize,
}

impl Decoder {
    /// A decoder for frames of at most `limit` bytes.
    pub fn new(framing: Framing, limit: usize) -> Self {
        Self { framing, chunk: Bytes::new(), open: BytesMut::new(), limit }
    }

    /// Moves bytes from the chunk to the open frame, and says whether that now has `length` of them.
    fn fill_to(&mut self, length: usize) -> bool {
        let count = length.saturating_sub(self.open.len()).min(self.chunk.len());
        self.open.extend_from_slice(&self.chunk[..count]);
        self.chunk.advance(count);
        self.open.len() >= length
    }

    /// The total length of the frame that begins with this prelude.
    fn checked_length(&self, start: &[u8]) -> Result<usize, Undecodable> {
        let [total, headers] = [0, 4].map(|at| number_at(start, at) as usize);
        if crc32fast::hash(&start[..8]) != number_at(start, 8) || total < PRELUDE_BYTES + headers + CHECKSUM_BYTES {
            return Err(Undecodable::Damaged);
        }
        if total > self.limit { Err(Undecodable::TooLarge) } else { Ok(total) }
    }

    /// A damaged frame must not be read, because we might pass it on under a new checksum.
    fn decode(&self, raw: Bytes) -> Result<Frame, Undecodable> {
        let data = payload(&raw);
        if crc32fast::hash(&raw[..data.end]) != number_at(&raw, data.end) {
            return Err(Undecodable::Damaged);
        }
        if self.framing == Framing::InvokeChunks
            && let Some(encoded) = Json::known(&raw[data.clone()]).get("bytes").and_then(Json::text)
        {
            let mut both = Vec::with_capacity(raw.len() + encoded.len());
            both.extend_from_slice(&raw);
            STANDARD.decode_vec(&*encoded, &mut both).map_err(|_| Undecodable::Damaged)?;
            return Ok(Frame { data: raw.len()..both.len(), raw: both.into(), framing: self.framing });
        }
        Ok(Frame { raw, data, framing: self.framing })
    }
}

impl FrameDecoder for Decoder {
    fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    fn next_frame(&mut self) -> Result<Option<Frame>, Undecodable> {
        if self.open.is_empty() && self.chunk.len() >= PRELUDE_BYTES {
            let length = self.checked_length(&self.chunk)?;
            if length <= self.chunk.len() {
                let raw = self.chunk.split_to(length);
                return self.decode(raw).map(Some);
            }
        }
        if !self.fill_to(PRELUDE_BYTES) {
            return Ok(None);
        }
        let length = self.checked_length(&self.open)?;
        if !self.fill_to(length) {
            return Ok(None);
        }
        let raw = std::mem::take(&mut self.open).freeze();
        self.decode(raw).map(Some)
    }

    /// Half a frame is no frame.
    fn finish(&mut self) -> Option<Frame> {
        None
    }

    fn is_between_frames(&self) -> bool {
        self.open.is_empty() && self.chunk.is_empty()
    }
}

/// The frame of an event of this type.
pub(super) fn event(name: &str, json: &[u8]) -> Frame {
    let raw = encode(&[(":event-type", name), JSON_CONTENT, (":message-type", "event")], json);
    Frame { data: payload(&raw), raw: raw.into(), framing: Framing::EventStream }
}

/// The frame that carries one of the model's own events.
pub(super) fn chunk(json: &[u8]) -> Frame {
    let wrapped = event("chunk", format!(r#"{{"bytes":"{}"}}"#, STANDARD.encode(json)).as_bytes()).raw;
    let data = wrapped.len()..wrapped.len() + json.len();
    Frame { raw: [&wrapped, json].concat().into(), data, framing: Framing::InvokeChunks }
}

/// The frame that ends a stream with an error. SDKs raise the exception that it names.
pub(super) fn exception(status: StatusCode, message: &str) -> Bytes {
    let kind = match status.as_u16() {
        429 => "throttlingException",
        503 | 529 => "serviceUnavailableException",
        408 | 424 => "modelStreamErrorException",
        400..500 => "validationException",
        _ => "internalServerException",
    };
    let json = format!(r#"{{"message":{}}}"#, quote(message));
    encode(&[(":exception-type", kind), JSON_CONTENT, (":message-type", "exception")], json.as_bytes()).into()
}

/// The frame at the start of `raw`, without any decoded JSON after it.
pub(super) fn on_the_wire(raw: &[u8]) -> &[u8] {
    &raw[..number_at(raw, 0) as usize]
}

/// The value of one of a whole frame's headers, if it is a string.
pub(super) fn header<'a>(raw: &'a [u8], wanted: &str) -> Option<&'a str> {
    let mut headers = &raw[PRELUDE_BYTES..payload(raw).start];
    loop {
        let name_length = usize::from(*headers.split_off_first()?);
        let name = headers.split_off(..name_length)?;
        let length = match *headers.split_off_first()? {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            9 => 16,
            _ => usize::from(headers.try_get_u16().ok()?),
        };
        let value = headers.split_off(..length)?;
        if name == wanted.as_bytes() {
            return std::str::from_utf8(value).ok();
        }
    }
}

const JSON_CONTENT: (&str, &str) = (":content-type", "application/json");

fn encode(headers: &[(&str, &str)], payload: &[u8]) -> Vec<u8> {
    let mut encoded_headers = Vec::new();
    for (name, value) in headers {
        encoded_headers.put_u8(name.len() as u8);
        encoded_headers.put_slice(name.as_bytes());
        encoded_headers.put_u8(STRING);
        encoded_headers.put_u16(value.len() as u16);
        encoded_headers.put_slice(value.as_bytes());
    }
    let total = PRELUDE_BYTES + encoded_headers.len() + payload.len() + CHECKSUM_BYTES;
    let mut frame = Vec::with_capacity(total);
    frame.put_u32(total as u32);
    frame.put_u32(encoded_headers.len() as u32);
    frame.put_u32(crc32fast::hash(&frame));
    frame.put_slice(&encoded_headers);
    frame.put_slice(payload);
    frame.put_u32(crc32fast::hash(&frame));
    frame
}

/// Where the payload lies in a frame whose prelude has been checked.
fn payload(raw: &[u8]) -> Range<usize> {
    PRELUDE_BYTES + number_at(raw, 4) as usize..number_at(raw, 0) as usize - CHECKSUM_BYTES
}

fn number_at(bytes: &[u8], at: usize) -> u32 {
    (&bytes[at..]).get_u32()
}

#[cfg(test)]
mod tests {
    use super::super::tests::decode_all;
    use super::*;

    #[test]
    fn any_cut_gives_the_same_events() {
        for framing in [Framing::EventStream, Framing::InvokeChunks] {
            let events = [r#"{"a":1}"#, r#"{"text":"é"}"#];
            let bytes = events.map(|json| framing.frame(Some("delta"), json.as_bytes()).bytes().to_vec()).concat();
            for cut in 0..bytes.len() {
                let frames = decode_all(framing, &[&bytes[..cut], &bytes[cut..]]).unwrap();
                assert!(frames.iter().map(|frame| frame.data().bytes()).eq(events.map(str::as_bytes)));
                assert_eq!(frames.iter().flat_map(Frame::bytes).copied().collect::<Vec<_>>(), bytes);
            }
        }
    }

    #[test]
    fn a_change_to_any_byte_is_noticed() {
        let frame = event("delta", b"{}").raw;
        for at in 0..frame.len() {
            let mut bytes = frame.to_vec();
            bytes[at] ^= 1;
            assert!(matches!(decode_all(Framing::EventStream, &[&bytes]), Err(Undecodable::Damaged)), "{at}");
        }
    }

    #[test]
    fn an_exception_is_a_failure_and_an_event_has_its_name() {
        let bytes = [event("metadata", b"{}").raw, exception(StatusCode::TOO_MANY_REQUESTS, "Wait.")].concat();
        let frames = decode_all(Framing::EventStream, &[&bytes]).unwrap();
        assert_eq!((frames[0].name(), frames[0].is_failure()), (Some("metadata"), false));
        assert_eq!((frames[1].name(), frames[1].is_failure()), (None, true));
    }
}
