//! Keeps frames that must wait, in little memory.
//!
//! A frame is a slice of a read buffer and would keep all of that alive. Even a copy is some fifty times the size of the
//! token that it brings. So each frame is stored as its difference from the frame before it, and comes back byte for byte.

use bytes::Bytes;
use memchr::{memchr2_iter, memmem};

use super::{Frame, Framing};

/// A longer frame is mostly content, and is stored whole. This also bounds the search for what two frames share.
const MAX_COMPARED_BYTES: usize = 1024;
/// A shorter run of shared bytes is smaller than a reference to it.
const MIN_SHARED_BYTES: usize = 4;

/// Frames of one stream, in their order.
#[derive(Default)]
pub struct FrameQueue {
    /// For each frame, the lengths of what stands before and after its data, and then steps. A step is a number of new
    /// bytes, those bytes, and the length and start of a run to copy from the frame before. An empty run ends the frame.
    packed: Vec<u8>,
    previous: Vec<u8>,
    framing: Option<Framing>,
}

impl FrameQueue {
    /// Appends a frame, and returns how many bytes that took.
    pub fn push(&mut self, frame: &Frame) -> usize {
        let size_before = self.packed.len();
        self.framing = Some(frame.framing);
        self.push_number(frame.data.start);
        self.push_number(frame.raw.len() - frame.data.end);
        let is_compared = frame.raw.len() <= MAX_COMPARED_BYTES;
        let mut rest = &frame.raw[..];
        let mut from = 0;
        while is_compared && let Some(run) = SharedRun::find(rest, &self.previous[from..]) {
            self.push_new_bytes(&rest[..run.start]);
            self.push_number(run.length);
            self.push_number(from + run.start_in_previous);
            rest = &rest[run.start + run.length..];
            from += run.start_in_previous + run.length;
        }
        self.push_new_bytes(rest);
        self.push_number(0);
        self.previous.clear();
        if is_compared {
            self.previous.extend_from_slice(&frame.raw);
        }
        self.packed.len() - size_before
    }

    /// Unpacks the frames, one at a time.
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        let mut packed = &self.packed[..];
        let mut previous = Bytes::new();
        std::iter::from_fn(move || {
            let before_data = take_number(&mut packed)?;
            let after_data = take_number(&mut packed)?;
            let mut raw = Vec::with_capacity(previous.len().min(MAX_COMPARED_BYTES));
            loop {
                let new_bytes = take_number(&mut packed)?;
                raw.extend_from_slice(packed.split_off(..new_bytes)?);
                let length = take_number(&mut packed)?;
                if length == 0 {
                    break;
                }
                let start = take_number(&mut packed)?;
                raw.extend_from_slice(&previous[start..start + length]);
            }
            previous = raw.into();
            Some(Frame {
                raw: previous.clone(),
                data: before_data..previous.len() - after_data,
                framing: self.framing?,
            })
        })
    }

    fn push_new_bytes(&mut self, bytes: &[u8]) {
        self.push_number(bytes.len());
        self.packed.extend_from_slice(bytes);
    }

    /// Writes seven bits to a byte, lowest first. The top bit says that more follow.
    fn push_number(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.packed.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.packed.push(number as u8);
    }
}

fn take_number(packed: &mut &[u8]) -> Option<usize> {
    let last = packed.iter().position(|byte| *byte < 0x80)?;
    let bytes = packed.split_off(..=last)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

/// Bytes that a frame has in common with the one before it.
struct SharedRun {
    start: usize,
    start_in_previous: usize,
    length: usize,
}

impl SharedRun {
    /// Two events differ in a few values, so they agree from their start, and again from a quote or a comma.
    fn find(bytes: &[u8], previous: &[u8]) -> Option<Self> {
        for start in std::iter::once(0).chain(memchr2_iter(b'"', b',', bytes)) {
            if let Some(start_in_previous) = memmem::find(previous, bytes.get(start..start + MIN_SHARED_BYTES)?) {
                let pairs = bytes[start..].iter().zip(&previous[start_in_previous..]);
                let length = pairs.take_while(|(one, other)| one == other).count();
                return Some(Self { start, start_in_previous, length });
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_frames_come_back_byte_for_byte(events in prop::collection::vec("[ab\",]{0,40}|[ab\",]{990,1050}", 0..8)) {
            let frames: Vec<_> =
                events.iter().map(|json| Framing::ServerSentEvents.frame(Some("a"), json.as_bytes())).collect();
            let mut queue = FrameQueue::default();
            for frame in &frames {
                queue.push(frame);
            }
            let parts = |frame: Frame| (frame.raw, frame.data);
            prop_assert!(queue.frames().map(parts).eq(frames.into_iter().map(parts)));
        }
    }

    #[test]
    fn a_token_takes_a_small_multiple_of_its_own_size() {
        for tokens in [8_000, 80_000] {
            let mut queue = FrameQueue::default();
            let mut size = 0;
            for number in 0..tokens {
                let token = ["some", " tex", r#"t\",\""#, "more"][number % 4];
                let json = format!(
                    r#"{{"type":"delta","sequence_number":{number},"item_id":"fc_0123456789abcdef0123456789abcdef","delta":"{token}"}}"#
                );
                size += queue.push(&Framing::ServerSentEvents.frame(Some("delta"), json.as_bytes()));
            }
            assert!(size < 6 * 4 * tokens, "{size}");
        }
    }
}
