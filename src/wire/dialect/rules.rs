//! The facts in which the APIs differ, as data.

use std::borrow::Cow;

use super::vocabulary::Vocabulary;
use crate::wire::spelling::camel_case;

/// How an API behaves, in the ways that matter outside `wire`.
pub struct Rules {
    pub name: &'static str,
    /// The most tools that one request may have.
    pub max_tools: usize,
    pub loading: Loading,
    pub server_history: ServerHistory,
    pub turn_layout: TurnLayout,
    pub parameter_scope: ParameterScope,
    pub pairing: Pairing,
    /// Whether a cache marker can name a lifetime.
    pub marker_lifetimes: bool,
    /// Whether a tool can carry a cache marker.
    pub markers_on_tools: bool,
    /// Whether a tool's description may be long enough to hold a list of other tools' names.
    pub long_descriptions: bool,
    /// Whether reasoning is signed against the tools, so that they cannot be left out of a later request.
    pub reasoning_binds_tools: bool,
    /// Whether reasoning is refused unless the block that first followed it follows it again.
    pub reasoning_needs_follower: bool,
    /// Whether the user and the model must take turns, so that our words go inside the user's last message.
    pub roles_alternate: bool,
    /// Whether clients may send a streamed text back in the many fragments in which it came.
    pub keeps_fragments: bool,
    /// Whether the cache, as it looks back from a breakpoint, counts each of a turn's calls and results.
    pub looks_back_by_call: bool,
    pub(in crate::wire) known: &'static Vocabulary,
    pub(in crate::wire) fields: FieldNames,
}

/// How the model is given a deferred tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    /// Deferred tools stay in `tools`, and a load refers to them by name. A later definition can replace any tool.
    ByReference,
    /// Deferred tools are left out of `tools`, and a load gives their definitions. It cannot replace a resident tool.
    ByDefinition,
    /// The API cannot load tools. We give definitions as text, and the model calls them through our dispatcher tool.
    Dispatcher,
}

/// What the provider can hold of a conversation, so that a request need only name the reply that it continues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerHistory {
    None,
    /// It holds the messages, and clients can fetch them. Each request still brings its own tools.
    StoredResponses,
    /// It holds the messages, the tools and the system prompt. A continuation brings only its new messages.
    Threads,
}

/// How one turn of the model is laid out in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnLayout {
    /// As a list of blocks, so the blocks of several model calls keep their order when they are joined.
    Blocks,
    /// As one message with a field for each kind of content, so the text of several model calls runs together.
    Fields,
}

/// What ties a result to its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    ById,
    /// The result names the tool, and a call need have no id. Any one thing that a call is known by may then be lost.
    ByNameAndOrder,
}

/// Where a request has its list of tools, which is always called `tools`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::wire) enum ToolsPlace {
    TopLevel,
    /// In the top-level object with this key.
    InObject(&'static str),
    /// At the top level, in groups that list their functions under this key.
    InGroups(&'static str),
}

/// Where a cache marker stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::wire) enum MarkerForm {
    /// It is a field of the block or the tool that it marks.
    Field,
    /// It is the next element of that block's or tool's list.
    Element,
}

/// The keys inside an API's blocks that are measured in a way of their own, beside those that all APIs share.
pub(in crate::wire) struct BlockKeys {
    /// Their values may hold further blocks.
    pub containers: &'static [&'static str],
    /// Their values are images and the like, in base64.
    pub media: &'static [&'static str],
    /// The length of their values says nothing about tokens.
    pub signatures: &'static [&'static str],
}

impl BlockKeys {
    pub const NONE: Self = Self { containers: &[], media: &[], signatures: &[] };
}

/// What the cache loses when a setting that is part of the prefix changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterScope {
    WholePrompt,
    /// The tools and the system prompt stay cached.
    MessagesOnly,
}

/// Which cache markers a request's model takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerStyle {
    /// The API's own.
    Native,
    /// Anthropic's, in another vendor's API. A gateway passes them on to Claude.
    Gateway,
    /// It is Claude behind a gateway, in an API where we do not know what the gateway passes on. We add no marker.
    Unknown,
}

/// How a marker is written.
#[derive(Clone, Copy)]
pub(in crate::wire) struct MarkerSpelling {
    pub key: &'static str,
    /// Its JSON, with no lifetime.
    pub bare: &'static str,
}

pub(in crate::wire) const ANTHROPIC_MARKER: MarkerSpelling =
    MarkerSpelling { key: "cache_control", bare: r#"{"type":"ephemeral"}"# };

/// The names of the fields that mean the same in every API.
pub(in crate::wire) struct FieldNames {
    /// The top-level list of messages.
    pub history: &'static str,
    /// The top-level system prompt, where there is one.
    pub system: Option<&'static str>,
    pub tools: ToolsPlace,
    /// Whether a request may write each field in snake case too.
    pub has_two_spellings: bool,
    /// The type of a text block that a client writes.
    pub text_type: &'static str,
    /// The field that sets a cache breakpoint.
    pub marker: &'static str,
    /// A marker's JSON, with no lifetime.
    pub bare_marker: &'static str,
    pub marker_form: MarkerForm,
    /// The markers that Claude takes in this API when it is behind a gateway.
    pub claude_markers: MarkerStyle,
    /// The top-level settings that are part of the cached prefix.
    pub parameters: &'static [&'static str],
    /// The paths to the ids of earlier replies. The first is that of the reply which a request continues.
    pub references: &'static [&'static [&'static str]],
    /// The fields of a tool that hold credentials.
    pub secrets: &'static [&'static str],
    /// The field of a call that its result refers to.
    pub call_id: &'static str,
    /// The field of a tool or a call that holds its name, in each spelling, if it does not hold the name itself.
    pub function: &'static [&'static str],
    /// The field of a call that holds its arguments.
    pub arguments: &'static str,
    pub arguments_form: ArgumentsForm,
    pub blocks: BlockKeys,
}

/// How a call holds its arguments.
#[derive(Clone, Copy)]
pub(in crate::wire) enum ArgumentsForm {
    Object,
    /// As a string that holds the object's JSON.
    String,
}

impl FieldNames {
    /// A field's name as we list it, whichever way the client has spelled it.
    pub fn usual_spelling<'a>(&self, name: Cow<'a, str>) -> Cow<'a, str> {
        if self.has_two_spellings && name.contains('_') { camel_case(&name).into_owned().into() } else { name }
    }
}

impl Rules {
    /// A message's place in the request as the client would write it, such as `messages.4`.
    pub fn message_place(&self, index: usize) -> String {
        format!("{}.{index}", self.fields.history)
    }

    pub fn has_top_level_system(&self) -> bool {
        self.fields.system.is_some()
    }

    /// The same for a block of the top-level system prompt, such as `system.0`.
    pub fn system_place(&self, index: usize) -> String {
        format!("{}.{index}", self.fields.system.unwrap_or_default())
    }
}
