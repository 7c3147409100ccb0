//! Cuts one direction of a WebSocket into messages that keep their bytes, and writes messages of our own (RFC 6455).
//!
//! A library would hand us decoded messages, and answer pings and closes by itself. A relay must leave those to the two
//! ends, and is far cheaper if what it has read is what it writes.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};

const FINAL: u8 = 0x80;
/// An extension sets these bits, such as for a compressed message.
const RESERVED: u8 = 0x70;
const OPCODE: u8 = 0x0f;
/// This bit is set in the opcode of a ping, a pong or a close.
const CONTROL: u8 = 0x08;
const TEXT: u8 = 0x01;
const CLOSE: u8 = 0x08;
const MASKED: u8 = 0x80;
const MAX_HEADER_BYTES: usize = 14;
const MAX_REASON_BYTES: usize = 123;

/// What a client's frames are scrambled with. A server's have none.
pub type Mask = [u8; 4];

/// A whole message, or a control frame.
pub struct Message {
    /// Its frames, as they came.
    pub raw: BytesMut,
}

/// What a message is, to a relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Text,
    /// Data that we cannot read, because it is binary or an extension has changed it.
    Opaque,
    PingOrPong,
    Close,
}

/// The codes with which we close a socket ourselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseCode {
    GoingAway = 1001,
    PolicyViolation = 1008,
    TooLarge = 1009,
    InternalError = 1011,
    TryAgainLater = 1013,
}

/// A message would be larger than the reader's limit.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

/// The bytes that one peer has sent, less the messages that have been taken out.
#[derive(Default)]
pub struct MessageReader {
    /// The owner appends to this.
    pub unread: BytesMut,
    /// The frames so far of a message that comes in several.
    fragments: BytesMut,
}

/// The start of a frame.
struct Header {
    length: usize,
    payload_length: usize,
    mask: Option<Mask>,
}

impl MessageReader {
    /// Returns the next message, or `None` if that needs more bytes. A control frame that stands between the frames of
    /// a message comes before that message.
    pub fn next_message(&mut self, limit: usize) -> Result<Option<Message>, TooLarge> {
        while let Some(header) = Header::read(&self.unread) {
            let first_byte = self.unread[0];
            let earlier = if first_byte & CONTROL == 0 { self.fragments.len() } else { 0 };
            if header.payload_length.saturating_add(earlier) > limit {
                return Err(TooLarge);
            }
            let frame_length = header.length + header.payload_length;
            if self.unread.len() < frame_length {
                break;
            }
            let frame = self.unread.split_to(frame_length);
            if first_byte & CONTROL != 0 || (first_byte & FINAL != 0 && earlier == 0) {
                return Ok(Some(Message { raw: frame }));
            }
            self.fragments.extend_from_slice(&frame);
            if first_byte & FINAL != 0 {
                return Ok(Some(Message { raw: std::mem::take(&mut self.fragments) }));
            }
        }
        Ok(None)
    }

    /// How many bytes it holds of a message that is not whole yet.
    pub fn held_bytes(&self) -> usize {
        self.unread.len() + self.fragments.len()
    }
}

impl Message {
    pub fn kind(&self) -> MessageKind {
        match self.raw[0] & (RESERVED | OPCODE) {
            TEXT => MessageKind::Text,
            CLOSE => MessageKind::Close,
            other if other & CONTROL != 0 => MessageKind::PingOrPong,
            _ => MessageKind::Opaque,
        }
    }

    /// The message's content. It is borrowed if it came in one frame with no mask, as a server's events do.
    pub fn payload(&self) -> Cow<'_, [u8]> {
        let mut joined = Vec::new();
        let mut rest = &self.raw[..];
        while let Some(header) = Header::read(rest) {
            let (frame, later) = rest.split_at(header.length + header.payload_length);
            if header.mask.is_none() && frame.len() == self.raw.len() {
                return Cow::Borrowed(&frame[header.length..]);
            }
            let start = joined.len();
            joined.extend_from_slice(&frame[header.length..]);
            if let Some(mask) = header.mask {
                apply_mask(&mut joined[start..], mask);
            }
            rest = later;
        }
        Cow::Owned(joined)
    }
}

impl Header {
    /// Returns `None` until all of the header is there.
    fn read(bytes: &[u8]) -> Option<Self> {
        let second_byte = *bytes.get(1)?;
        let (mut length, payload_length) = match second_byte & !MASKED {
            126 => (4, u64::from(u16::from_be_bytes(*bytes[2..].first_chunk()?))),
            127 => (10, u64::from_be_bytes(*bytes[2..].first_chunk()?)),
            short => (2, u64::from(short)),
        };
        let mut mask = None;
        if second_byte & MASKED != 0 {
            mask = Some(*bytes[length..].first_chunk()?);
            length += size_of::<Mask>();
        }
        let payload_length = usize::try_from(payload_length).unwrap_or(usize::MAX).min(usize::MAX - MAX_HEADER_BYTES);
        Some(Self { length, payload_length, mask })
    }
}

/// Appends a text message. One that goes to a server needs a random mask.
pub fn write_text(out: &mut BytesMut, text: &[u8], mask: Option<Mask>) {
    write_frame(out, TEXT, text, mask);
}

/// Appends a close frame, with as much of the reason as that can hold.
pub fn write_close(out: &mut BytesMut, code: CloseCode, reason: &str, mask: Option<Mask>) {
    let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
    write_frame(out, CLOSE, &[&(code as u16).to_be_bytes(), reason.as_bytes()].concat(), mask);
}

fn write_frame(out: &mut BytesMut, opcode: u8, payload: &[u8], mask: Option<Mask>) {
    out.reserve(MAX_HEADER_BYTES + payload.len());
    out.put_u8(FINAL | opcode);
    let mask_bit = if mask.is_some() { MASKED } else { 0 };
    match u16::try_from(payload.len()) {
        Ok(short @ ..126) => out.put_u8(mask_bit | short as u8),
        Ok(length) => {
            out.put_u8(mask_bit | 126);
            out.put_u16(length);
        }
        Err(_) => {
            out.put_u8(mask_bit | 127);
            out.put_u64(payload.len() as u64);
        }
    }
    if let Some(mask) = mask {
        out.extend_from_slice(&mask);
    }
    let start = out.len();
    out.extend_from_slice(payload);
    if let Some(mask) = mask {
        apply_mask(&mut out[start..], mask);
    }
}

/// Puts a mask on, or takes it off. Whole words let the compiler use vector instructions.
fn apply_mask(bytes: &mut [u8], mask: Mask) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    for (byte, mask_byte) in rest.iter_mut().zip(mask) {
        *byte ^= mask_byte;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples of RFC 6455, section 5.7.
    const MASKED_HELLO: &[u8] = b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58";
    const FRAGMENTS: [&[u8]; 2] = [b"\x01\x03Hel", b"\x80\x02lo"];
    const PING: &[u8] = b"\x89\x05Hello";

    fn messages(chunks: &[&[u8]]) -> Vec<Message> {
        let (mut reader, mut messages) = (MessageReader::default(), Vec::new());
        for chunk in chunks {
            reader.unread.extend_from_slice(chunk);
            messages.extend(std::iter::from_fn(|| reader.next_message(1 << 20).unwrap()));
        }
        assert_eq!(reader.held_bytes(), 0);
        messages
    }

    #[test]
    fn any_cut_gives_the_same_messages_with_their_bytes() {
        let stream = [MASKED_HELLO, FRAGMENTS[0], PING, FRAGMENTS[1], b"\xc1\x05Hello"].concat();
        for cut in 0..=stream.len() {
            let messages = messages(&[&stream[..cut], &stream[cut..]]);
            let kinds: Vec<_> = messages.iter().map(Message::kind).collect();
            assert_eq!(kinds, [MessageKind::Text, MessageKind::PingOrPong, MessageKind::Text, MessageKind::Opaque]);
            assert!(messages.iter().all(|message| *message.payload() == *b"Hello"));
            assert_eq!(messages[0].raw, MASKED_HELLO);
            assert_eq!(messages[2].raw, FRAGMENTS.concat());
        }
    }

    #[test]
    fn a_message_of_any_length_is_written_in_the_shortest_form() {
        let mut out = BytesMut::new();
        write_text(&mut out, b"Hello", Some([0x37, 0xfa, 0x21, 0x3d]));
        assert_eq!(out, MASKED_HELLO);
        for (length, header) in [(0, 2), (125, 2), (126, 4), (65_535, 4), (65_536, 10)] {
            let (mut out, text) = (BytesMut::new(), vec![b'x'; length]);
            write_text(&mut out, &text, None);
            assert_eq!(out.len(), header + length);
            assert_eq!(messages(&[&out])[0].payload(), text);
        }
    }

    #[test]
    fn a_message_past_the_limit_is_refused_by_its_header_however_it_is_cut() {
        for start in [&b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff\xff"[..], b"\x81\x09", b"\x01\x05Hello\x80\x04"] {
            let mut reader = MessageReader { unread: start.into(), ..MessageReader::default() };
            assert_eq!(reader.next_message(8).err(), Some(TooLarge));
        }
    }

    #[test]
    fn a_long_reason_is_cut_between_characters() {
        let mut out = BytesMut::new();
        write_close(&mut out, CloseCode::GoingAway, &"é".repeat(100), None);
        assert_eq!(out, [b"\x88\x7c\x03\xe9", "é".repeat(61).as_bytes()].concat());
    }
}
