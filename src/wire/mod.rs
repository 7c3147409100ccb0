//! The three APIs' formats. Nothing outside this module knows a field's name.

pub mod call;
mod chat;
pub mod endpoint;
pub mod json;
pub mod limits;
pub mod memo;
mod messages;
mod mould;
mod openai;
pub mod outline;
pub mod prompt;
pub mod reply;
pub mod request;
mod responses;
pub mod splice;
pub mod sse;
pub mod tools;

use bytes::Bytes;
use http::StatusCode;

use self::json::Json;
use self::outline::{Id, Message, Outline, Piece};
use self::prompt::{Fields, Prompt};
use self::reply::{Joined, Stream, Summary};
use self::request::{Options, Request};
pub use self::responses::stored;
use self::splice::Rope;
use self::tools::{ToolFacts, Toolset};
use crate::ledger::model::Features;
use crate::ledger::shape::Side;
use crate::ledger::tokens::Lifetime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Messages,
    Responses,
    Chat,
}

impl Api {
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Messages => &messages::Messages,
            Self::Responses => &responses::Responses,
            Self::Chat => &chat::Chat,
        }
    }

    pub fn words(self) -> &'static Vocabulary {
        match self {
            Self::Messages => &messages::WORDS,
            Self::Responses => &responses::WORDS,
            Self::Chat => &chat::WORDS,
        }
    }
}

/// Where the APIs differ only in names and numbers.
pub struct Vocabulary {
    pub name: &'static str,
    pub history: &'static str,
    /// The top-level field of the system prompt, where there is one.
    pub system: Option<&'static str>,
    /// The type of a text block that a client writes.
    text_type: &'static str,
    marker: &'static str,
    /// A marker's JSON, with no lifetime.
    bare_marker: &'static str,
    /// Whether a marker can name a lifetime.
    pub lifetimes: bool,
    /// Whether a tool can carry a marker, and its description a long text.
    pub rich_tools: bool,
    pub most_tools: usize,
    /// Fields that are part of the cached prefix.
    parameters: &'static [&'static str],
    /// Whether a change to them loses the tools and the system prompt too.
    pub parameters_first: bool,
    /// Paths to the ids of earlier replies. The first is that of the reply which a request continues.
    references: &'static [&'static [&'static str]],
    /// Whether the server holds the tools too, so that a continuation has none.
    pub holds_tools: bool,
    /// Whether the API has a way of its own to load a tool.
    pub loads: bool,
    /// Whether a reply is one message of fields, in which the blocks of several model calls run together.
    pub merges_turns: bool,
    /// Fields of a tool that hold credentials.
    secrets: &'static [&'static str],
    call_id: &'static str,
    /// The field of a tool or a call that holds its name, if it does not hold the name itself.
    function: Option<&'static str>,
    /// `input` is an object. `arguments` is a string of JSON.
    arguments: &'static str,
}

/// Where they differ in shape.
pub trait Dialect: Sync {
    // Reading a request.
    fn options(&self, request: &Request) -> Options;
    fn tool<'a>(&self, definition: Json<'a>) -> ToolFacts<'a>;
    fn outline(&self, message: Json) -> Outline;
    fn outline_system(&self, system: Json) -> Outline;
    /// An assistant message's parts, each standing alone.
    fn pieces(&self, message: &Message) -> Vec<Piece>;
    /// Every id that the upstream issued for this piece. The one that clients are surest to echo comes last.
    fn ids(&self, piece: &Piece) -> Vec<Id>;
    /// The string of a piece of text, or of reasoning that is plain text.
    fn text<'a>(&self, piece: &'a Piece) -> Option<Json<'a>>;

    // Writing one.
    fn define(&self, name: &str, description: &str, schema: &str) -> Bytes;
    /// A tool as it stands in `tools` while it is deferred, where the API wants it there.
    fn defer(&self, _definition: &Bytes) -> Option<Bytes> {
        None
    }
    /// Puts escaped text before or after the client's system prompt. Returns it where it is a message of its own.
    fn preface(&self, prompt: &mut Prompt, escaped: &[u8], side: Side) -> Option<Bytes>;
    fn notice(&self, text: &str) -> Bytes;
    /// A message that changes the model's tools from there on. `None` where these features allow none.
    fn change_tools(&self, _change: ToolChange, _features: Features) -> Option<(Bytes, Features)> {
        None
    }
    fn call(&self, id: &str, name: &str, arguments: &str) -> Piece;
    fn result(&self, call_id: &str, text: &str, is_error: bool) -> Bytes;
    /// The API's own way to answer a load.
    fn reveal(&self, _call_id: &str, _tools: &[(&str, &Bytes)]) -> Option<Reveal> {
        None
    }
    /// The messages of one model turn.
    fn assistant(&self, pieces: &[Piece]) -> Vec<Bytes>;
    /// Our results as messages. Where they must share one with the client's, they replace `next`.
    fn results(&self, results: Vec<Bytes>, _next: &mut Option<Message>) -> Vec<Bytes> {
        results
    }
    /// A call to a loaded tool, as the upstream wants it back.
    fn call_to_loaded(&self, _call: Json, _name: &str) -> Vec<splice::Patch> {
        Vec::new()
    }
    /// Asks for a stream's usage where the upstream would give none, and says whether it did.
    fn ask_for_usage(&self, _request: &Request, _fields: &mut Fields) -> bool {
        false
    }
    /// The values that a request needs in its beta header to use these features.
    fn betas(&self, _used: Features, _drops_reasoning: bool) -> Vec<&'static str> {
        Vec::new()
    }
    /// Gives the provider's own breakpoint at the end of the prompt a lifetime, or turns it off.
    fn set_automatic(&self, request: &Request, fields: &mut Fields, lifetime: Option<Lifetime>);
    /// Makes a request the one after a hidden turn. Says whether the server holds all the messages so far.
    fn continue_from(&self, _request: &Request, _fields: &mut Fields, _reply: &Summary) -> bool {
        false
    }
    /// Asks for some tool to be called, in place of one by name.
    fn force_any_tool(&self, _request: &Request, _fields: &mut Fields) {}
    /// Has the upstream drop reasoning that no longer fits, where it can.
    fn drop_unbound_reasoning(&self, _request: &Request, _fields: &mut Fields) -> bool {
        false
    }
    /// Turns a request into one that only renews the cache, where it can be.
    fn prewarm(&self, _request: &Request, _fields: &mut Fields) -> bool {
        false
    }

    // Replies.
    fn stream(&self, request: &Request) -> Box<dyn Stream>;
    fn read_reply(&self, body: &Bytes, toolset: &Toolset) -> Option<(Summary, Vec<Piece>)>;
    /// The last call's body, made the reply to the client's request.
    fn join_reply(&self, body: &Bytes, joined: &Joined, request: &Request) -> Rope;
    fn error(&self, status: StatusCode, message: &str) -> Bytes;
}

#[derive(Clone, Copy)]
pub enum ToolChange<'a> {
    Remove(&'a [&'a str]),
    /// Undoes a `Remove`.
    Return(&'a [&'a str]),
    Define(&'a [&'a Bytes]),
}

pub enum Reveal {
    /// The call's result itself.
    Result(Bytes),
    /// A message that follows the results.
    Message(Bytes),
}

/// What a 400 says went wrong, where we may have had a hand in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Complaint {
    /// Reasoning is signed against another prefix.
    Unbound,
    /// Reasoning has lost its neighbours.
    Unpaired,
    /// A field that only we would have added.
    Unsupported(&'static str),
    UsageUnsupported,
}

impl Complaint {
    pub fn read(body: &[u8]) -> Option<Self> {
        let says = |words: &str| memchr::memmem::find(body, words.as_bytes()).is_some();
        if says("bound to a different conversation") {
            return Some(Self::Unbound);
        }
        if ["latest assistant message cannot be modified", "was provided without its required"].into_iter().any(says) {
            return Some(Self::Unpaired);
        }
        if says("stream_options") || says("include_usage") {
            return Some(Self::UsageUnsupported);
        }
        [
            "defer_loading",
            "tool_reference",
            "additional_tools",
            "cache_control",
            "prompt_cache_breakpoint",
            "prompt_cache_options",
        ]
        .into_iter()
        .find(|field| says(field))
        .map(Self::Unsupported)
    }
}
