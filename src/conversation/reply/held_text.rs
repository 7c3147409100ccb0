//! Holds back a streamed turn from its first text on, under structured output.
//!
//! The client must get one JSON document, so it may have a turn's text only if no turn follows. What comes after the text
//! waits too, since blocks keep their order and their indexes depend on whether the text is shown.

use crate::base::splice::Rope;
use crate::wire::framing::Frame;
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{Stream, UpstreamIndex};
use crate::wire::request::Request;

/// One write to the client's stream.
pub enum Write {
    /// For a frame of a block, `indexes` holds the upstream's index and the client's.
    Frame {
        frame: Frame,
        indexes: Option<(UpstreamIndex, u64)>,
    },
    Call {
        call: ContentBlock,
        index: u64,
    },
}

/// The writes that wait for the end of the turn. They are numbered as if the text will be shown.
#[derive(Default)]
pub struct HeldText {
    pub writes: Vec<Write>,
    /// The client's indexes for the blocks of text.
    pub text_indexes: Vec<u64>,
}

impl HeldText {
    /// Forgets a block of text that the upstream took back. The next block gets its index.
    pub fn take_back(&mut self, index: u64) {
        if self.text_indexes.pop_if(|text| *text == index).is_some() {
            self.writes.retain(|write| !matches!(write, Write::Frame { indexes: Some((_, own)), .. } if *own == index));
        }
    }

    /// Writes all that was held.
    pub fn release(self, stream: &mut dyn Stream, request: &Request, out: &mut Rope) {
        for write in self.writes {
            match write {
                Write::Frame { frame, indexes } => stream.write(&frame, indexes, request, out),
                Write::Call { call, index } => stream.write_call(&call, index, request, out),
            }
        }
    }

    /// Leaves the text out, and closes the gaps in the indexes of the other blocks.
    pub fn without_text(self, stream: &dyn Stream) -> Self {
        let renumber = |index: u64| index - self.text_indexes.iter().filter(|text| **text < index).count() as u64;
        let mut writes = Vec::new();
        for write in self.writes {
            match write {
                Write::Frame { indexes: Some((_, index)), .. } if self.text_indexes.contains(&index) => {}
                Write::Frame { frame, indexes: None } if stream.has_text(&frame) => {
                    writes.extend(stream.without_text(&frame).map(|frame| Write::Frame { frame, indexes: None }));
                }
                Write::Frame { frame, indexes } => {
                    let indexes = indexes.map(|(upstream_index, index)| (upstream_index, renumber(index)));
                    writes.push(Write::Frame { frame, indexes });
                }
                Write::Call { call, index } => writes.push(Write::Call { call, index: renumber(index) }),
            }
        }
        Self { writes, text_indexes: Vec::new() }
    }
}
