//! A reply as the core sees it, streamed or not.

use bytes::Bytes;

use crate::base::splice::Rope;
use crate::model::tokens::{TokenKind, Tokens};
use crate::model::usage::Usage;
use crate::wire::framing::sse::Frame;
use crate::wire::outline::{ContentBlock, IssuedId};
use crate::wire::request::Request;

/// What a frame means. A lane is the upstream's number for a block in one call.
#[derive(Debug)]
pub enum Event {
    /// The piece is as far as it is known, which for a call includes its id and name.
    Open { lane: UpstreamIndex, piece: ContentBlock },
    /// A frame of an open block.
    Part { lane: UpstreamIndex, frame: Frame },
    /// `None` for a block that the upstream takes back. The frames finish the block, and may identify it.
    Close { lane: UpstreamIndex, piece: Option<ContentBlock>, frames: Vec<Frame> },
    /// A frame of no block.
    Pass(Frame),
    /// The call is over, and its last frames are kept for `finish`.
    End,
    /// The upstream's own error.
    Failed(Frame),
}

pub type UpstreamIndex = u64;

/// Reads the streams of a request's model calls, and writes them as one.
pub trait Stream: Send {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>);

    /// The upstream closed the connection in good order.
    fn closed(&mut self, _events: &mut Vec<Event>) {}

    /// What is known of the current call.
    fn summary(&self) -> &CallSummary;

    /// Whether the blocks of this kind are numbered. The others take no index from the client's count.
    fn is_indexed(&self, _piece: &ContentBlock) -> bool {
        true
    }

    /// Writes a frame, with its block's lane and the client's index for it.
    fn write(&mut self, frame: &Frame, index: Option<(UpstreamIndex, u64)>, request: &Request, out: &mut Rope);

    /// Writes a whole call that the upstream did not send in this form.
    fn write_call(&mut self, call: &ContentBlock, index: u64, request: &Request, out: &mut Rope);

    fn next_call(&mut self);

    fn finish(&mut self, joined: &JoinedReply, request: &Request, out: &mut Rope);

    /// Writes our own error, from its JSON.
    fn fail(&mut self, error: &Bytes, out: &mut Rope);

    /// Bytes that keep a connection alive and mean nothing.
    fn ping(&self, out: &mut Rope) {
        out.push(": ping\n\n");
    }
}

#[derive(Clone, Debug, Default)]
pub struct CallSummary {
    pub id: String,
    pub model: String,
    pub usage: Option<Usage>,
    /// Whether the model was stopped, by a limit or a refusal, rather than done.
    pub cut_short: bool,
    /// The sandbox that server tools ran in, which the next call must use too.
    pub container: Option<String>,
    /// Tokens that let the client send this request again.
    pub tokens: Vec<IssuedId>,
}

/// The model calls of one request, as one reply.
pub struct JoinedReply<'a> {
    /// The blocks that the client gets. `None` if they are those of the only call, unchanged.
    pub pieces: Option<&'a [ContentBlock]>,
    pub calls: u32,
    pub total: Tokens,
}

impl JoinedReply<'_> {
    /// The value of `usage.warmfront`.
    pub(super) fn totals(&self) -> String {
        let kinds = TokenKind::ALL.map(|kind| format!(r#","{}_tokens":{}"#, kind.name(), self.total[kind]));
        format!(r#"{{"model_calls":{}{}}}"#, self.calls, kinds.concat())
    }
}

/// A string that arrives in pieces. Escaped pieces join into an escaped whole, even inside a surrogate pair.
#[derive(Debug, Default)]
pub(super) struct StringParts(Vec<u8>);

impl StringParts {
    pub fn push(&mut self, piece: Option<crate::base::json::Json>) {
        self.0.extend_from_slice(piece.and_then(crate::base::json::Json::escaped).unwrap_or_default());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn quoted(&self) -> Bytes {
        crate::base::splice::concat([b"\"", &self.0, b"\""])
    }
}
