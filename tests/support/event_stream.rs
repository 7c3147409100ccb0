//! AWS event streams, written as Bedrock writes them and read as strictly as botocore reads them.

use bytes::{Buf, BufMut, Bytes};
use serde_json::{Value, json};

pub const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";

/// One frame, all of whose headers are strings.
#[derive(Clone, Debug)]
pub struct Frame {
    pub headers: Vec<(String, String)>,
    pub payload: Bytes,
}

impl Frame {
    pub fn event(kind: &str, payload: &Value) -> Frame {
        Frame::new([(":event-type", kind), (":content-type", "application/json"), (":message-type", "event")], payload)
    }

    pub fn exception(kind: &str, message: &str) -> Frame {
        let headers =
            [(":exception-type", kind), (":content-type", "application/json"), (":message-type", "exception")];
        Frame::new(headers, &json!({"message": message}))
    }

    fn new(headers: [(&str, &str); 3], payload: &Value) -> Frame {
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Frame { headers, payload: payload.to_string().into() }
    }

    /// The header's value, or an empty one.
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(found, _)| found == name).map_or("", |(_, value)| value)
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn encode(&self) -> Bytes {
        let mut headers = Vec::new();
        for (name, value) in &self.headers {
            headers.put_u8(name.len() as u8);
            headers.put(name.as_bytes());
            headers.put_u8(STRING);
            headers.put_u16(value.len() as u16);
            headers.put(value.as_bytes());
        }
        let mut frame = Vec::new();
        frame.put_u32((PRELUDE + headers.len() + self.payload.len() + CHECKSUM) as u32);
        frame.put_u32(headers.len() as u32);
        frame.put_u32(crc32fast::hash(&frame));
        frame.extend(headers);
        frame.extend(&self.payload);
        frame.put_u32(crc32fast::hash(&frame));
        frame.into()
    }
}

/// The complete frames at the start of these bytes. A wrong checksum is a panic.
pub fn frames(mut bytes: &[u8]) -> Vec<Frame> {
    let mut frames = Vec::new();
    while bytes.len() >= PRELUDE {
        let mut prelude = bytes;
        let length = prelude.get_u32() as usize;
        let headers_length = prelude.get_u32() as usize;
        assert_eq!(prelude.get_u32(), crc32fast::hash(&bytes[..8]), "not a frame: {}", bytes.escape_ascii());
        let Some((frame, rest)) = bytes.split_at_checked(length) else { break };
        let (covered, mut checksum) = frame.split_at(length - CHECKSUM);
        assert_eq!(checksum.get_u32(), crc32fast::hash(covered), "a frame's checksum is wrong");
        let (headers, payload) = covered[PRELUDE..].split_at(headers_length);
        frames.push(Frame { headers: read_headers(headers), payload: Bytes::copy_from_slice(payload) });
        bytes = rest;
    }
    frames
}

fn read_headers(mut bytes: &[u8]) -> Vec<(String, String)> {
    let mut headers = Vec::new();
    while !bytes.is_empty() {
        let length = bytes.get_u8().into();
        let name = String::from_utf8(bytes.copy_to_bytes(length).into()).expect("a name in UTF-8");
        assert_eq!(bytes.get_u8(), STRING, "Bedrock sends only strings, and {name} is none");
        let length = bytes.get_u16().into();
        headers.push((name, String::from_utf8(bytes.copy_to_bytes(length).into()).expect("a value in UTF-8")));
    }
    headers
}

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
const STRING: u8 = 7;
