//! What a request's path asks for. Only the path's end counts, as platforms put their own prefixes before it.

use http::Method;

use crate::base::json::Json;
use crate::wire::Api;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Prompt(Api, Purpose),
    /// A response that the server holds.
    Stored {
        id: String,
        action: Action,
    },
    /// Model calls that we do not read, and so cannot hold to a policy.
    Batch,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Generate,
    CountTokens,
    Compact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Fetch,
    ListInput,
    Delete,
}

impl Endpoint {
    pub fn of(method: &Method, path: &str) -> Self {
        let mut backwards = path.rsplit('/').filter(|segment| !segment.is_empty());
        let [last, second, third] = std::array::from_fn(|_| backwards.next().unwrap_or_default());
        let stored = |id: &str, action| Self::Stored { id: id.to_owned(), action };
        match (method, third, second, last) {
            // The Assistants API has `/threads/ID/messages`.
            (&Method::POST, "threads" | "conversations", _, "messages") => Self::Other,
            (&Method::POST, _, _, "messages") => Self::Prompt(Api::Messages, Purpose::Generate),
            (&Method::POST, _, "messages", "count_tokens") => Self::Prompt(Api::Messages, Purpose::CountTokens),
            (&Method::POST, _, "chat", "completions") => Self::Prompt(Api::Chat, Purpose::Generate),
            (&Method::POST, _, _, "responses") => Self::Prompt(Api::Responses, Purpose::Generate),
            (&Method::POST, _, "responses", "input_tokens") => Self::Prompt(Api::Responses, Purpose::CountTokens),
            (&Method::POST, _, "responses", "compact") => Self::Prompt(Api::Responses, Purpose::Compact),
            (&Method::POST, _, _, "batches") => Self::Batch,
            (&Method::GET, _, "responses", id) => stored(id, Action::Fetch),
            (&Method::DELETE, _, "responses", id) => stored(id, Action::Delete),
            (&Method::GET, "responses", id, "input_items") => stored(id, Action::ListInput),
            _ => Self::Other,
        }
    }

    pub fn api(&self) -> Option<Api> {
        match self {
            Self::Prompt(api, _) => Some(*api),
            Self::Stored { .. } => Some(Api::Responses),
            Self::Batch | Self::Other => None,
        }
    }
}

/// Whether a path is one to which clients upload files.
pub fn takes_files(target: &str) -> bool {
    ["/files", "/uploads", "/audio/", "/images/", "/videos", "/skills"]
        .iter()
        .any(|part| target.split('?').next().is_some_and(|path| path.contains(part)))
}

/// Whether a body for a path that we do not know might give a model tools, in any API's names.
pub fn may_offer_tools(body: &[u8]) -> bool {
    fn holds_tools(value: Json, levels: u8) -> bool {
        let is_tools = |key: Json| ["tools", "functions", "toolConfig", "mcp_servers"].iter().any(|word| key.is(word));
        let within = |inner: Json| levels > 0 && holds_tools(inner, levels - 1);
        value.members().any(|member| is_tools(member.key) || within(member.value)) || value.elements().any(within)
    }
    Json::parse(body).map_or(!body.trim_ascii().is_empty(), |value| holds_tools(value, 3))
}
