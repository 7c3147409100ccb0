//! Holds back a streamed turn from its first text on, under structured output.
//!
//! The client must get one JSON document, so it may have a turn's text only if no turn follows. What comes after the text
//! waits too, since blocks keep their order and their indexes depend on whether the text is shown.

use crate::base::splice::Rope;
use crate::wire::framing::{Frame, FrameQueue};
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{Stream, UpstreamIndex};
use crate::wire::request::Request;

/// What waits for the end of the turn. It is numbered as if the text will be shown.
#[derive(Default)]
pub struct HeldText {
    frames: FrameQueue,
    writes: Vec<Write>,
    /// The blocks of text, in the order of their indexes.
    texts: Vec<TextBlock>,
}

/// What becomes of a turn's text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Text {
    Shown,
    /// It is left out, and the other blocks close the gaps in the indexes.
    Hidden,
}

/// One or more writes to the client's stream.
enum Write {
    /// The next frames of the queue. If they belong to a block, `indexes` holds the upstream's index and the client's.
    Frames {
        count: usize,
        indexes: Option<(UpstreamIndex, u64)>,
    },
    /// The next frames of the queue, which the upstream took back.
    TakenBack {
        count: usize,
    },
    Call {
        call: ContentBlock,
        index: u64,
    },
}

struct TextBlock {
    client_index: u64,
    /// The position in `writes` before which it has no frame.
    first_write: usize,
}

impl HeldText {
    pub fn begin_text(&mut self, client_index: u64) {
        self.texts.push(TextBlock { client_index, first_write: self.writes.len() });
    }

    /// How many of the client's indexes the text takes.
    pub fn text_blocks(&self) -> u64 {
        self.texts.len() as u64
    }

    /// Holds a frame, and returns how many bytes that took.
    pub fn push_frame(&mut self, frame: &Frame, indexes: Option<(UpstreamIndex, u64)>) -> usize {
        match self.writes.last_mut() {
            Some(Write::Frames { count, indexes: last }) if *last == indexes => *count += 1,
            _ => self.writes.push(Write::Frames { count: 1, indexes }),
        }
        self.frames.push(frame)
    }

    pub fn push_call(&mut self, call: ContentBlock, index: u64) {
        self.writes.push(Write::Call { call, index });
    }

    /// Forgets a block of text that the upstream took back. The next block gets its index.
    pub fn take_back(&mut self, index: u64) {
        let Some(text) = self.texts.pop_if(|text| text.client_index == index) else { return };
        for write in &mut self.writes[text.first_write..] {
            if let Write::Frames { count, indexes: Some((_, own)) } = *write
                && own == index
            {
                *write = Write::TakenBack { count };
            }
        }
    }

    /// Writes what was held.
    pub fn release(self, text: Text, stream: &mut dyn Stream, request: &Request, out: &mut Rope) {
        let hidden = if text == Text::Hidden { &self.texts[..] } else { &[] };
        // The index under which the client gets a block, if it gets the block at all.
        let renumber = |index: u64| {
            let hidden_before = hidden.binary_search_by_key(&index, |text| text.client_index).err()?;
            Some(index - hidden_before as u64)
        };
        let mut frames = self.frames.frames();
        for write in &self.writes {
            match *write {
                Write::TakenBack { count } => frames.by_ref().take(count).for_each(drop),
                Write::Frames { count, indexes: Some((upstream_index, index)) } => {
                    for frame in frames.by_ref().take(count) {
                        if let Some(index) = renumber(index) {
                            stream.write(&frame, Some((upstream_index, index)), request, out);
                        }
                    }
                }
                Write::Frames { count, indexes: None } => {
                    for frame in frames.by_ref().take(count) {
                        if text == Text::Shown || !stream.has_text(&frame) {
                            stream.write(&frame, None, request, out);
                        } else if let Some(rest) = stream.without_text(&frame) {
                            stream.write(&rest, None, request, out);
                        }
                    }
                }
                Write::Call { ref call, index } => {
                    if let Some(index) = renumber(index) {
                        stream.write_call(call, index, request, out);
                    }
                }
            }
        }
    }
}
