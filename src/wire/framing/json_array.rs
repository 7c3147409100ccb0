//! One JSON array that is written an element at a time, which is how Gemini streams unless it is asked for SSE.
//!
//! A frame is one element. The brackets and commas between the elements belong to no frame.

use std::mem::take;

use bytes::{Buf, Bytes, BytesMut};

use super::{Frame, FrameDecoder, Framing, Undecodable};
use crate::base::json::BYTE_ORDER_MARK;

/// The decoder for an array of objects.
#[derive(Default)]
pub struct Decoder {
    /// What is left of the latest chunk. A frame that lies wholly in it is not copied.
    chunk: Bytes,
    /// The start of an element that earlier chunks left open.
    open: BytesMut,
    /// How many objects are open at the end of the bytes that have been scanned.
    depth: usize,
    position: Position,
    limit: usize,
}

/// Where the scan stands with regard to strings, in which a brace is only text.
#[derive(Clone, Copy, Default)]
enum Position {
    #[default]
    Outside,
    InString,
    AfterBackslash,
}

impl Decoder {
    /// A decoder for elements of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Scans the chunk up to the end of the current element, if that is in it.
    fn find_element_end(&mut self) -> Option<usize> {
        for (at, byte) in self.chunk.iter().enumerate() {
            match (self.position, byte) {
                (Position::AfterBackslash, _) | (Position::Outside, b'"') => self.position = Position::InString,
                (Position::InString, b'\\') => self.position = Position::AfterBackslash,
                (Position::InString, b'"') => self.position = Position::Outside,
                (Position::Outside, b'{') => self.depth += 1,
                (Position::Outside, b'}') => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        return Some(at + 1);
                    }
                }
                _ => {}
            }
        }
        None
    }
}

impl FrameDecoder for Decoder {
    fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    fn next_frame(&mut self) -> Result<Option<Frame>, Undecodable> {
        if self.depth == 0 {
            let is_between = |byte: &&u8| b"[,] \t\r\n".contains(byte) || BYTE_ORDER_MARK.contains(byte);
            self.chunk.advance(self.chunk.iter().take_while(is_between).count());
            if self.chunk.first().is_some_and(|byte| *byte != b'{') {
                return Err(Undecodable::Damaged);
            }
        }
        let end = self.find_element_end();
        if self.open.len() + end.unwrap_or(self.chunk.len()) > self.limit {
            return Err(Undecodable::TooLarge);
        }
        let Some(end) = end else {
            self.open.extend_from_slice(&take(&mut self.chunk));
            return Ok(None);
        };
        let rest_of_element = self.chunk.split_to(end);
        if self.open.is_empty() {
            return Ok(Some(element(rest_of_element)));
        }
        self.open.extend_from_slice(&rest_of_element);
        Ok(Some(element(take(&mut self.open).freeze())))
    }

    /// Half an element is no frame.
    fn finish(&mut self) -> Option<Frame> {
        None
    }
}

pub(super) fn element(json: Bytes) -> Frame {
    Frame { data: 0..json.len(), raw: json, framing: Framing::JsonArray }
}

#[cfg(test)]
mod tests {
    use super::super::tests::decode_all;
    use super::*;

    #[test]
    fn any_cut_gives_the_same_elements() {
        let elements = [r#"{"a":{"text":"}\\"}}"#, "{\n \"b\": [\"\\\"{\"]\n}"];
        let text = format!("[{}\n,\r\n{}\n]", elements[0], elements[1]);
        for cut in 0..text.len() {
            let (head, tail) = text.as_bytes().split_at(cut);
            let frames = decode_all(Framing::JsonArray, &[head, tail]).unwrap();
            assert!(frames.iter().map(|frame| frame.data().bytes()).eq(elements.map(str::as_bytes)), "{cut}");
        }
    }

    #[test]
    fn anything_but_an_object_is_damage() {
        assert!(matches!(decode_all(Framing::JsonArray, &[b"[{},}"]), Err(Undecodable::Damaged)));
    }
}
