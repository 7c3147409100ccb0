//! Cuts a byte stream into server-sent events, keeping each one's bytes.

use std::ops::Range;

use super::{FrameDecoder, TooLarge};
use bytes::{Buf, Bytes, BytesMut};
use memchr::memchr2;

use crate::base::json::Json;
use crate::base::splice::{Patch, Rope};

/// One event or comment, with the blank line that ends it.
#[derive(Clone, Debug)]
pub struct Frame {
    pub raw: Bytes,
    data: Range<usize>,
}

impl Frame {
    pub fn new(name: Option<&str>, data: &[u8]) -> Self {
        let head = name.map_or_else(|| "data: ".to_owned(), |name| format!("event: {name}\ndata: "));
        let raw = [head.as_bytes(), &one_line(Bytes::copy_from_slice(data)), b"\n\n"].concat();
        Self { data: head.len()..raw.len() - 2, raw: raw.into() }
    }

    pub fn data(&self) -> Json<'_> {
        Json::known(&self.raw[self.data.clone()])
    }

    pub fn write(&self, patches: Vec<Patch>, out: &mut Rope) {
        if patches.is_empty() { out.share(&self.raw, &self.raw) } else { out.patched(&self.raw, &self.raw, patches) }
    }
}

/// In JSON a line break can only be white space, and in a frame it would end the field.
pub fn one_line(json: Bytes) -> Bytes {
    match memchr2(b'\n', b'\r', &json) {
        None => json,
        Some(_) => json.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect(),
    }
}

pub struct Framer {
    /// The latest chunk. A frame that lies wholly in it is not copied.
    chunk: Bytes,
    /// The start of a frame that earlier chunks left open.
    open: BytesMut,
    /// Whether the line that is being read has anything on it.
    in_line: bool,
    /// Whether the last byte was a carriage return, whose line feed may be still to come.
    after_return: bool,
    /// Whether lines have ended in both, so that a frame is not whole before its last line feed.
    uses_both: bool,
    /// Whether only that line feed is missing.
    is_closing: bool,
    limit: usize,
}

impl Framer {
    pub fn new(limit: usize) -> Self {
        Self {
            chunk: Bytes::new(),
            open: BytesMut::new(),
            in_line: false,
            after_return: false,
            uses_both: false,
            is_closing: false,
            limit,
        }
    }
}

impl FrameDecoder for Framer {
    fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    fn next_frame(&mut self) -> Result<Option<Frame>, TooLarge> {
        let end = self.find_end();
        if self.open.len() + end.unwrap_or(self.chunk.len()) > self.limit {
            return Err(TooLarge);
        }
        let Some(end) = end else {
            self.open.extend_from_slice(&std::mem::take(&mut self.chunk));
            return Ok(None);
        };
        if self.open.is_empty() {
            return Ok(Some(index(self.chunk.split_to(end))));
        }
        self.open.extend_from_slice(&self.chunk[..end]);
        self.chunk.advance(end);
        Ok(Some(index(std::mem::take(&mut self.open).freeze())))
    }

    /// What is left at the end of the stream, which some servers close without a blank line.
    fn finish(&mut self) -> Option<Frame> {
        (!self.open.is_empty()).then(|| index(std::mem::take(&mut self.open).freeze()))
    }
}

impl Framer {
    fn find_end(&mut self) -> Option<usize> {
        let bytes = &self.chunk[..];
        let ends_line = (*bytes.first()? == b'\n') & std::mem::take(&mut self.after_return);
        let mut at = usize::from(ends_line);
        self.uses_both |= ends_line;
        if std::mem::take(&mut self.is_closing) {
            return Some(at);
        }
        while let Some(length) = memchr2(b'\n', b'\r', &bytes[at..]) {
            let blank = length == 0 && !self.in_line;
            self.in_line = false;
            at += length + 1;
            if bytes[at - 1] == b'\r' {
                self.after_return = at == bytes.len();
                let both = bytes.get(at) == Some(&b'\n');
                (at, self.uses_both) = (at + usize::from(both), self.uses_both | both);
                self.is_closing = blank && self.after_return && self.uses_both;
            }
            if blank && !self.is_closing {
                return Some(at);
            }
        }
        self.in_line |= at < bytes.len();
        None
    }
}

/// Finds a frame's data. Data on several lines is joined on one, which means the same to any JSON reader.
fn index(raw: Bytes) -> Frame {
    let fields = || lines(&raw).filter_map(|line| line.strip_prefix(b"data:")).map(<[u8]>::trim_ascii);
    let (count, last) = fields().fold((0, &raw[..0]), |(count, _), field| (count + 1, field));
    if count <= 1 {
        return Frame { data: Json::known(last).span_in(&raw), raw };
    }
    let name = lines(&raw).find_map(|line| line.strip_prefix(b"event:")).map(String::from_utf8_lossy);
    Frame::new(name.as_deref().map(str::trim), fields().collect::<Vec<_>>().join(&b' ').trim_ascii())
}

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
    fn an_endless_event_is_refused() {
        let mut framer = Framer::new(100);
        framer.feed(vec![b'x'; 101].into());
        assert!(framer.next_frame().is_err());
    }
}
