//! Exact replies and faults, for tests that need more than the default model.

use std::{io::Write, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::watch;

/// What the provider does with one model call that passed validation.
#[derive(Clone, Default)]
pub struct Reply {
    pub(super) blocks: Option<Vec<Block>>,
    pub(super) opening: Vec<Block>,
    pub(super) fallback: Option<&'static str>,
    pub(super) unstored: bool,
    pub(super) bypasses_dispatcher: bool,
    pub(super) stop: Option<Stop>,
    pub(super) error: Option<u16>,
    pub(super) raw: Option<(u16, &'static str, Bytes)>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) encoding: Option<Encoding>,
    pub(super) chunk_size: Option<usize>,
    pub(super) faults: Vec<(At, Fault)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    /// Signed reasoning. It is left out where the model or the API has none.
    Thinking,
    Text(String),
    /// A call with its arguments as written. It goes through the dispatcher if the tool is unseen and there is one.
    Call(String, String),
    /// A web search that the provider runs. An unanswered one gets its result at the start of the next reply.
    ServerTool {
        answered: bool,
    },
    /// Responses only: a `shell_call`, `program` or `clock_call`, and the output with which the server answers it.
    Hosted(&'static str),
    /// Messages only: code that calls this tool with these arguments. The code's result opens the next reply.
    Programmatic(String, String),
    /// Messages only: this model takes over. The thinking and the calls before it are void.
    Fallback(&'static str),
    /// Messages only: a summary. It is signed if the request has `compaction`, and is otherwise one made at a
    /// threshold, after which the model knows nothing of the messages before it.
    Compaction,
    /// A content block or an output item, as it is.
    Raw(Value),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    End,
    ToolUse,
    MaxTokens,
    PauseTurn,
    /// Messages only: `refusal`, with a fallback token for a retry whose body must match.
    Refusal,
    /// Messages only: `server_timeout`, with a resumption token if the request enabled that.
    Timeout,
    /// Converse and Gemini only: the model wrote a call that could not be parsed.
    MalformedCall,
}

/// A moment in a reply. A reply that is not streamed counts as two events, its halves.
#[derive(Clone, Debug, PartialEq)]
pub enum At {
    /// Before the headers, while the request's cache entries are not yet readable.
    Head,
    /// After this many events.
    Event(usize),
    /// After the first event that contains this text.
    After(String),
    /// Before the last event.
    End,
}

#[derive(Clone)]
pub enum Fault {
    /// Drops the connection, or resets the HTTP/2 stream.
    Cut,
    /// Ends the body properly, with events missing.
    EndEarly,
    /// Sends the API's own event for an overloaded server, and ends the body.
    ErrorEvent,
    /// Goes on once the gate opens. One that never opens is a stall.
    Wait(Gate),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Gzip,
    Zstd,
}

/// Holds replies until a test lets them go.
#[derive(Clone, Default)]
pub struct Gate(Arc<watch::Sender<(usize, bool)>>);

impl Reply {
    /// Whatever the default model would answer.
    pub fn model() -> Reply {
        Reply::default()
    }

    pub fn blocks(blocks: impl Into<Vec<Block>>) -> Reply {
        Reply { blocks: Some(blocks.into()), ..Reply::default() }
    }

    pub fn text(text: &str) -> Reply {
        Reply::blocks([Block::Thinking, Block::text(text)])
    }

    /// An error in the provider's shape, which bills nothing.
    pub fn error(status: u16) -> Reply {
        Reply { error: Some(status), ..Reply::default() }
    }

    /// These bytes, which bill nothing.
    pub fn raw(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
        Reply { raw: Some((status, content_type, body.into())), ..Reply::default() }
    }

    /// Puts these blocks before whatever the model writes.
    pub fn opening_with(self, blocks: impl Into<Vec<Block>>) -> Reply {
        Reply { opening: blocks.into(), ..self }
    }

    /// Messages only: this fallback model takes over at the end, and writes the same blocks again.
    pub fn repeated_by(self, model: &'static str) -> Reply {
        Reply { fallback: Some(model), ..self }
    }

    /// Serves a thread's turn without storing it, so that a `continue` gets `thread_not_found`.
    pub fn unstored(self) -> Reply {
        Reply { unstored: true, ..self }
    }

    /// Calls each tool by its own name, though it is not declared. Gemini makes `UNEXPECTED_TOOL_CALL` of that.
    pub fn bypassing_dispatcher(self) -> Reply {
        Reply { bypasses_dispatcher: true, ..self }
    }

    pub fn stop(self, stop: Stop) -> Reply {
        Reply { stop: Some(stop), ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Reply {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Compresses the body whatever the request accepts, flushing after each event.
    pub fn encoded(self, encoding: Encoding) -> Reply {
        Reply { encoding: Some(encoding), ..self }
    }

    /// Writes the body in pieces of at most this many bytes.
    pub fn in_chunks_of(self, size: usize) -> Reply {
        Reply { chunk_size: Some(size), ..self }
    }

    pub fn fault(mut self, at: At, fault: Fault) -> Reply {
        self.faults.push((at, fault));
        self
    }

    pub fn wait(self, at: At, gate: &Gate) -> Reply {
        self.fault(at, Fault::Wait(gate.clone()))
    }
}

impl Block {
    pub fn text(text: &str) -> Block {
        Block::Text(text.into())
    }

    pub fn call(name: &str, arguments: impl ToString) -> Block {
        Block::Call(name.into(), arguments.to_string())
    }

    pub fn load(names: &[&str]) -> Block {
        Block::call("tools__load", json!({"names": names}))
    }
}

impl Gate {
    pub fn new() -> Gate {
        Gate::default()
    }

    pub fn open(&self) {
        self.0.send_modify(|(_, open)| *open = true);
    }

    /// Waits until this many replies have come to the gate.
    pub async fn reached_by(&self, count: usize) {
        super::super::eventually("replies to reach the gate", async || (self.0.borrow().0 >= count).then_some(()))
            .await;
    }

    pub(super) async fn pass(&self) {
        self.0.send_modify(|(arrived, _)| *arrived += 1);
        let _ = self.0.subscribe().wait_for(|(_, open)| *open).await;
    }
}

impl Encoding {
    pub fn name(self) -> &'static str {
        ["gzip", "zstd"][self as usize]
    }

    pub fn encode(self, bytes: &[u8]) -> Vec<u8> {
        self.encode_each(&[Bytes::copy_from_slice(bytes)]).concat()
    }

    /// One compressed piece for each plain one, each of which can be decoded as it arrives.
    pub(super) fn encode_each(self, pieces: &[Bytes]) -> Vec<Bytes> {
        let output = tempfile::tempfile().expect("a temporary file");
        let mut encoder: Box<dyn Write> = match self {
            Encoding::Gzip => Box::new(flate2::write::GzEncoder::new(&output, flate2::Compression::fast())),
            Encoding::Zstd => Box::new(zstd::Encoder::new(&output, 1).expect("an encoder").auto_finish()),
        };
        let length = || output.metadata().expect("the file's size").len() as usize;
        let mut starts = Vec::new();
        for piece in pieces {
            starts.push(length());
            encoder.write_all(piece).and_then(|()| encoder.flush()).expect("a writable file");
        }
        drop(encoder);
        starts.push(length());
        let mut whole = vec![0; length()];
        std::os::unix::fs::FileExt::read_exact_at(&output, &mut whole, 0).expect("a readable file");
        starts.windows(2).map(|range| Bytes::copy_from_slice(&whole[range[0]..range[1]])).collect()
    }
}
