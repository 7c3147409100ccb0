//! Server-sent events: cuts a stream of bytes into frames that keep their bytes, and frames events of our own.
//!
//! A frame is one event or comment, with the blank line that ends it. A line may end in CR, LF or CRLF.

use std::mem::take;

use bytes::{Buf, Bytes, BytesMut};
use memchr::memchr2;

use super::Frame;
use super::{FrameDecoder, Framing, Undecodable};
use crate::base::json::{BYTE_ORDER_MARK, Json};

/// A comment, which every client ignores.
pub(super) const KEEP_ALIVE: &str = ": ping\n\n";

/// The decoder for server-sent events.
pub struct Framer {
    /// What is left of the latest chunk. A frame that lies wholly in it is not copied.
    chunk: Bytes,
    /// The start of a frame that earlier chunks left open.
    open: BytesMut,
    scanner: LineScanner,
    limit: usize,
}

impl Framer {
    /// A decoder for frames of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { chunk: Bytes::new(), open: BytesMut::new(), scanner: LineScanner::default(), limit }
    }
}

impl FrameDecoder for Framer {
    fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    fn next_frame(&mut self) -> Result<Option<Frame>, Undecodable> {
        let end = self.scanner.find_frame_end(&self.chunk);
        if self.open.len() + end.unwrap_or(self.chunk.len()) > self.limit {
            return Err(Undecodable::TooLarge);
        }
        let Some(end) = end else {
            self.open.extend_from_slice(&take(&mut self.chunk));
            return Ok(None);
        };
        if self.open.is_empty() {
            return Ok(Some(decode(self.chunk.split_to(end))));
        }
        self.open.extend_from_slice(&self.chunk[..end]);
        self.chunk.advance(end);
        Ok(Some(decode(take(&mut self.open).freeze())))
    }

    /// Some servers close the stream without the last event's blank line.
    fn finish(&mut self) -> Option<Frame> {
        if self.open.is_empty() {
            return None;
        }
        Some(decode(take(&mut self.open).freeze()))
    }
}

/// Looks for blank lines in a stream that may be cut anywhere, even between a CR and its LF.
#[derive(Default)]
struct LineScanner {
    /// Whether the line that is being read has anything on it.
    in_line: bool,
    /// Whether the last chunk ended in a CR, whose LF may be still to come.
    after_cr: bool,
    /// Whether any line has ended in CRLF. If so, a frame is not whole before its last LF.
    uses_crlf: bool,
    /// Whether the frame lacks only that LF.
    awaits_last_lf: bool,
}

impl LineScanner {
    /// Returns the offset just past the first blank line in `bytes`, which follow the bytes that were scanned last.
    fn find_frame_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let first = *bytes.first()?;
        let mut at = 0;
        if take(&mut self.after_cr) && first == b'\n' {
            self.uses_crlf = true;
            at = 1;
        }
        if take(&mut self.awaits_last_lf) {
            return Some(at);
        }
        while let Some(length) = memchr2(b'\n', b'\r', &bytes[at..]) {
            let is_blank = length == 0 && !self.in_line;
            self.in_line = false;
            at += length + 1;
            if bytes[at - 1] == b'\r' {
                self.after_cr = at == bytes.len();
                if bytes.get(at) == Some(&b'\n') {
                    self.uses_crlf = true;
                    at += 1;
                }
                self.awaits_last_lf = is_blank && self.after_cr && self.uses_crlf;
            }
            if is_blank && !self.awaits_last_lf {
                return Some(at);
            }
        }
        self.in_line |= at < bytes.len();
        None
    }
}

pub(super) fn encode(name: Option<&str>, json: &[u8]) -> Frame {
    let head = match name {
        Some(name) => format!("event: {name}\ndata: "),
        None => "data: ".to_owned(),
    };
    let raw = [head.as_bytes(), &one_line(Bytes::copy_from_slice(json)), b"\n\n"].concat();
    Frame { raw: raw.into(), data: head.len()..head.len() + json.len(), framing: Framing::ServerSentEvents }
}

/// Turns line breaks into spaces. In JSON a line break can only be white space, but in a frame it would end the field.
pub(super) fn one_line(json: Bytes) -> Bytes {
    if memchr2(b'\n', b'\r', &json).is_none() {
        return json;
    }
    json.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect()
}

/// Finds a frame's data. Data on several lines is joined on one, which means the same to any JSON reader.
fn decode(mut raw: Bytes) -> Frame {
    // The mark is left out, because clients skip it only at the start, and this frame may reach them in mid-stream.
    if raw.starts_with(BYTE_ORDER_MARK) {
        raw.advance(BYTE_ORDER_MARK.len());
    }
    let data = {
        let mut fields = data_fields(&raw);
        let first = fields.next().unwrap_or(&raw[..0]);
        if fields.next().is_some() {
            return join_data_fields(&raw);
        }
        Json::known(first).span_in(&raw)
    };
    Frame { raw, data, framing: Framing::ServerSentEvents }
}

fn join_data_fields(raw: &[u8]) -> Frame {
    let name = lines(raw).find_map(|line| line.strip_prefix(b"event:")).map(String::from_utf8_lossy);
    let data = data_fields(raw).collect::<Vec<_>>().join(&b' ');
    encode(name.as_deref().map(str::trim), data.trim_ascii())
}

fn data_fields(raw: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines(raw).filter_map(|line| line.strip_prefix(b"data:")).map(<[u8]>::trim_ascii)
}

/// Cuts at every CR and LF. The empty lines that CRLF leaves do no harm, since they match no field.
fn lines(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if matches!(bytes, [] | [b'\n']) {
            return None;
        }
        let (line, rest) = bytes.split_at(memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len()));
        bytes = rest.get(1..).unwrap_or_default();
        Some(line)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(chunks: &[&[u8]]) -> Vec<Frame> {
        let (mut framer, mut frames) = (Framer::new(100), Vec::new());
        for chunk in chunks {
            framer.feed(Bytes::copy_from_slice(chunk));
            frames.extend(std::iter::from_fn(|| framer.next_frame().unwrap()));
        }
        frames.extend(framer.finish());
        frames
    }

    #[test]
    fn any_cut_gives_the_same_events_and_bytes() {
        for ending in ["\n", "\r\n", "\r"] {
            let stream = "event: a\ndata: \"日本😀\"\n\n: comment\n\ndata:2\n\ndata: 3".replace('\n', ending);
            for cut in 0..=stream.len() {
                let (head, tail) = stream.as_bytes().split_at(cut);
                let frames = frames(&[head, &[], tail]);
                let data: Vec<_> = frames.iter().map(|frame| frame.data().bytes()).collect();
                assert_eq!(data, ["\"日本😀\"", "", "2", "3"].map(str::as_bytes));
                assert_eq!(frames.iter().flat_map(|frame| frame.raw.to_vec()).collect::<Vec<_>>(), stream.as_bytes());
            }
        }
    }

    #[test]
    fn data_on_several_lines_is_one_value() {
        assert_eq!(frames(&[b"event: a\ndata: [1,\ndata: 2]\n\n"])[0].raw, "event: a\ndata: [1, 2]\n\n");
    }

    #[test]
    fn an_event_of_our_own_stays_on_one_line() {
        let frame = Framing::ServerSentEvents.frame(Some("a"), b"[1,\r\n2]");
        assert_eq!(frame.raw, "event: a\ndata: [1,  2]\n\n");
        assert_eq!(frame.data().bytes(), b"[1,  2]");
    }

    #[test]
    fn leaving_out_data_keeps_the_bytes_around_it() {
        let mut out = crate::base::splice::Rope::default();
        frames(&[b"id: 7\r\ndata:[1,2]\r\n\r\n"])[0].write_without(2..4, &mut out);
        assert_eq!(out.into_bytes(), "id: 7\r\ndata:[1]\r\n\r\n");
    }

    #[test]
    fn an_endless_event_is_refused() {
        let mut framer = Framer::new(100);
        framer.feed(vec![b'x'; 101].into());
        assert!(framer.next_frame().is_err());
    }
}
