//! A client's request, indexed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::base::digest::Digest;
use crate::base::json::{self, Cursor, Json, Maybe, Member};
use crate::model::tokens::Lifetime;
use crate::wire::Api;
use crate::wire::outline::{IssuedId, MOST_PARTS, Message, Role};
use crate::wire::parse_cache::{ParseCache, lone_message};
use crate::wire::tools::Toolset;

pub struct Request {
    pub api: Api,
    pub body: Bytes,
    /// The spans of each top-level key and value.
    members: Vec<(Range<usize>, Range<usize>)>,
    pub model: String,
    pub stream: bool,
    pub toolset: Arc<Toolset>,
    pub system: Option<Message>,
    pub messages: Vec<Message>,
    pub options: Options,
}

/// What a request's settings mean to us.
#[derive(Debug, Default)]
pub struct Options {
    /// Tools that `tool_choice` names.
    pub forced: Vec<String>,
    /// Whether no hidden turn is possible: several choices, a background job, or a server-side conversation.
    pub single_call: bool,
    /// Whether it may bring tools that are not in `tools`.
    pub unseen_tools: bool,
    /// Whether the server puts messages before those in the request.
    pub unseen_history: bool,
    /// Whether it asks for no output, only for the cache to be written.
    pub only_warms: bool,
    /// Whether the model may not be handed a turn that it did not write.
    pub own_turns_only: bool,
    /// Whether the server will hold this reply, for a later request to continue.
    pub stores: bool,
    /// Whether a marker added here could make a later request invalid.
    pub markers_bind: bool,
    /// A token that demands the same body as the request that it came from.
    pub token: Option<IssuedId>,
    /// The breakpoint that the client has the provider set at the end of the prompt, and its lifetime.
    pub automatic: Option<Option<Lifetime>>,
    /// The lifetime that the client named for all its breakpoints.
    pub lifetime: Option<Lifetime>,
    /// Whether the client said that only its own markers are to be cached.
    pub explicit_only: bool,
    /// Whether the client chose what becomes of reasoning that no longer fits.
    pub chose_binding: bool,
    /// Whether the upstream can be asked to drop reasoning that no longer fits.
    pub can_drop_reasoning: bool,
    /// Whether the request can be turned into one that only renews the cache.
    pub can_prewarm: bool,
    /// Whether the reply is a stream that reports no usage unless we ask for it.
    pub lacks_usage: bool,
}

/// What a request's path says about it. Some providers name the model or ask for a stream there, and not in the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub api: Api,
    pub model: Option<String>,
    pub stream: Option<bool>,
}

impl From<Api> for Target {
    /// The target of a path that leaves the model and the choice of a stream to the body.
    fn from(api: Api) -> Self {
        Self { api, model: None, stream: None }
    }
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub nesting: usize,
    pub tools: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// The upstream will have its own words for this.
    #[error("the body is not a request that warmfront can read")]
    Malformed,
    #[error("the body is nested more deeply than limits.nesting allows")]
    TooDeep,
    #[error("the request has more tools than limits.tools allows")]
    TooManyTools,
    #[error("the request has more than {MOST_PARTS} messages and blocks")]
    TooManyMessages,
}

impl From<json::Error> for Unreadable {
    fn from(error: json::Error) -> Self {
        if error == json::Error::TooDeep { Self::TooDeep } else { Self::Malformed }
    }
}

impl Request {
    pub fn read(
        target: Target,
        body: Bytes,
        tenant: Digest,
        bounds: Bounds,
        parse_cache: &ParseCache,
    ) -> Result<Self, Unreadable> {
        let api = target.api;
        let (names, depth) = (api.fields(), bounds.nesting.saturating_sub(1));
        let reader = parse_cache.reader(api, tenant, depth);
        let (mut toolset, mut messages, mut members) = (None, Vec::new(), Vec::<(Range<usize>, Range<usize>)>::new());
        let mut cursor = Cursor::new(&body);
        let mut more = cursor.enter(b'{', b'}')?;
        while more {
            let key = cursor.key()?;
            // With a repeated or escaped key, we and the upstream might each read a different request.
            let repeated = members.iter().any(|(earlier, _)| body[earlier.clone()] == *key.bytes());
            if repeated || key.bytes().contains(&b'\\') || members.len() >= MOST_FIELDS {
                return Err(Unreadable::Malformed);
            }
            let (is_array, start) = (cursor.peek() == Some(b'['), cursor.at);
            if is_array && key.is("tools") {
                toolset = Some(reader.tools(&body, &mut cursor, bounds.tools)?.ok_or(Unreadable::TooManyTools)?);
            } else if is_array && key.is(names.history) {
                let outlined = reader.history(&body, &mut cursor)?.ok_or(Unreadable::TooManyMessages)?;
                messages.extend(outlined.into_iter().enumerate().map(|(index, (span, outline))| {
                    let raw = body.slice(start + span.start..start + span.end);
                    Message { raw, outline, source: Some(index), expansion: 0 }
                }));
            } else {
                let value = cursor.value(depth)?;
                if key.is(names.history) && value.is_string() && api == Api::Responses {
                    messages.push(Message::new(api, lone_message(value)));
                } else if (key.is(names.history) || key.is("tools")) && !value.is_null() {
                    return Err(Unreadable::Malformed);
                }
            }
            members.push((key.span_in(&body), start..cursor.at));
            more = cursor.next(b'}')?;
        }
        cursor.finish()?;
        let mut request = Self {
            api,
            body,
            members,
            model: String::new(),
            stream: false,
            toolset: toolset.unwrap_or_default(),
            system: None,
            messages,
            options: Options::default(),
        };
        request.model = target.model.or_else(|| request.field("model").string()).unwrap_or_default();
        request.stream = target.stream.unwrap_or_else(|| request.field("stream").is_true());
        let system = names.system.and_then(|key| request.field(key));
        request.system = system.map(|system| Message::system(api, request.body.slice_ref(system.bytes())));
        if request.system.as_ref().is_some_and(|system| system.parts().len() >= MOST_PARTS) {
            return Err(Unreadable::TooManyMessages);
        }
        request.options = api.dialect().options(&request);
        Ok(request)
    }

    pub fn has_tools_field(&self) -> bool {
        self.field("tools").is_some()
    }

    /// The id of the reply that this request continues on the server.
    pub fn continues(&self) -> Option<String> {
        self.at(self.api.fields().references.first()?).string()
    }

    /// Every id of an earlier reply that the request names, with its path.
    pub fn references(&self) -> impl Iterator<Item = (&'static [&'static str], String)> {
        self.api.fields().references.iter().filter_map(|path| Some((*path, self.at(path).string()?)))
    }

    /// The settings that are part of the cached prefix, by name.
    pub fn parameters(&self) -> Vec<(&'static str, Digest)> {
        let hashed = |key: &&'static str| Some((*key, Digest::of(self.field(key)?.bytes())));
        self.api.fields().parameters.iter().filter_map(hashed).collect()
    }

    /// The system prompt, wherever the API puts it.
    pub fn instructions(&self) -> impl Iterator<Item = &Message> {
        self.system.iter().chain(self.messages.iter().take_while(|message| message.role() == Role::System))
    }

    pub fn has_markers(&self) -> bool {
        let mut parts = self.system.iter().chain(&self.messages).flat_map(Message::parts);
        self.options.automatic.is_some()
            || !self.toolset.markers.is_empty()
            || parts.any(|part| !part.markers.is_empty())
    }

    /// Whether the client adds or defers tools by itself.
    pub fn manages_tools(&self) -> bool {
        self.toolset.self_managed || self.messages.iter().any(|message| !message.outline.declares.is_empty())
    }

    pub(super) fn field(&self, key: &str) -> Option<Json<'_>> {
        let (_, value) = self
            .members
            .iter()
            .find(|(at, _)| at.len() == key.len() + 2 && self.body[at.start + 1..at.end - 1] == *key.as_bytes())?;
        Some(Json::known(&self.body[value.clone()])).filter(|value| !value.is_null())
    }

    pub(super) fn at(&self, path: &[&str]) -> Option<Json<'_>> {
        let (key, rest) = path.split_first()?;
        self.field(key)?.at(rest)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Member<'_>> {
        let json = |span: &Range<usize>| Json::known(&self.body[span.clone()]);
        self.members.iter().map(move |(key, value)| Member { key: json(key), value: json(value) })
    }
}

const MOST_FIELDS: usize = 256;
