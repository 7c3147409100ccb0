//! A reply as the core sees it, streamed or not.

use bytes::Bytes;

use super::outline::{Id, Piece};
use super::request::Request;
use super::splice::Rope;
use super::sse::Frame;
use crate::ledger::tokens::{Kind, Tokens};

/// What a frame means. A lane is the upstream's number for a block in one call.
#[derive(Debug)]
pub enum Event {
    /// The piece is as far as it is known, which for a call includes its id and name.
    Open { lane: Lane, piece: Piece },
    /// A frame of an open block.
    Part { lane: Lane, frame: Frame },
    /// `None` for a block that the upstream takes back. The frames finish the block, and may identify it.
    Close { lane: Lane, piece: Option<Piece>, frames: Vec<Frame> },
    /// A frame of no block.
    Pass(Frame),
    /// The call is over, and its last frames are kept for `finish`.
    End,
    /// The upstream's own error.
    Failed(Frame),
}

pub type Lane = u64;

/// Reads the streams of a request's model calls, and writes them as one.
pub trait Stream: Send {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>);

    /// The upstream closed the connection in good order.
    fn closed(&mut self, _events: &mut Vec<Event>) {}

    /// What is known of the current call.
    fn summary(&self) -> &Summary;

    /// Whether the blocks of this kind are numbered. The others take no index from the client's count.
    fn is_indexed(&self, _piece: &Piece) -> bool {
        true
    }

    /// Writes a frame, with its block's lane and the client's index for it.
    fn write(&mut self, frame: &Frame, index: Option<(Lane, u64)>, request: &Request, out: &mut Rope);

    /// Writes a whole call that the upstream did not send in this form.
    fn write_call(&mut self, call: &Piece, index: u64, request: &Request, out: &mut Rope);

    fn next_call(&mut self);

    fn finish(&mut self, joined: &Joined, request: &Request, out: &mut Rope);

    /// Writes our own error, from its JSON.
    fn fail(&mut self, error: &Bytes, out: &mut Rope);

    /// Bytes that keep a connection alive and mean nothing.
    fn ping(&self) -> &'static str {
        ": ping\n\n"
    }
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub id: String,
    pub model: String,
    pub usage: Option<Usage>,
    /// Whether the model was stopped, by a limit or a refusal, rather than done.
    pub cut_short: bool,
    /// The sandbox that server tools ran in, which the next call must use too.
    pub container: Option<String>,
    /// Tokens that let the client send this request again.
    pub tokens: Vec<Id>,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub tokens: Tokens,
    pub cache_reported: bool,
    /// The whole bill by model, where the provider gives one that `tokens` does not cover.
    pub iterations: Vec<(Option<String>, Tokens)>,
    /// What changes the price, such as `service_tier=priority`.
    pub conditions: Vec<String>,
    /// Uses of server tools, by their counters' names.
    pub uses: Vec<(String, u64)>,
    /// Whether server tools ran, so that the counts cover several passes over the prompt.
    pub looped: bool,
    /// The price, where the upstream states it.
    pub dollars: Option<f64>,
}

/// The model calls of one request, as one reply.
pub struct Joined<'a> {
    /// The blocks that the client gets. `None` if they are those of the only call, unchanged.
    pub pieces: Option<&'a [Piece]>,
    pub calls: u32,
    pub total: Tokens,
}

impl Joined<'_> {
    /// The value of `usage.warmfront`.
    pub(super) fn totals(&self) -> String {
        let kinds = Kind::ALL.map(|kind| format!(r#","{}_tokens":{}"#, kind.name(), self.total[kind]));
        format!(r#"{{"model_calls":{}{}}}"#, self.calls, kinds.concat())
    }
}

/// A string that arrives in pieces. Escaped pieces join into an escaped whole, even inside a surrogate pair.
#[derive(Debug, Default)]
pub(super) struct Pieces(Vec<u8>);

impl Pieces {
    pub fn push(&mut self, piece: Option<super::json::Json>) {
        self.0.extend_from_slice(piece.and_then(super::json::Json::escaped).unwrap_or_default());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn quoted(&self) -> Bytes {
        super::splice::concat([b"\"", &self.0, b"\""])
    }
}
