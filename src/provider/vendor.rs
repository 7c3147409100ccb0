//! Works out whose API a request is meant for, so that no key is sent to a company that did not issue it.

use http::Uri;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::request::Parts;

use super::credentials::{self, KeyHeader};
use super::endpoint::Endpoint;
use super::headers::text;
use crate::wire::Api;

/// A company that issues keys. We recognise more of them than we have providers for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Anthropic,
    OpenAi,
    Google,
    Aws,
    /// One whose server imitates those APIs, such as OpenRouter or Groq.
    Other,
}

impl Vendor {
    /// The vendor that a request seems to be meant for.
    pub fn of(request: &Parts) -> Option<Self> {
        Self::of_path(request).or_else(|| Self::of_caller(request))
    }

    /// Returns `None` for a path that we do not know, and for one that several vendors have, such as `/v1/models`.
    pub(super) fn of_path(request: &Parts) -> Option<Self> {
        let path = request.uri.path();
        // Google has OpenAI's endpoints too, under paths of its own, so it is asked first.
        if is_googles_path(path) {
            return Some(Self::Google);
        }
        match Endpoint::of(&request.method, path).api() {
            Some(Api::Messages) => Some(Self::Anthropic),
            Some(Api::Responses | Api::Chat) => Some(Self::OpenAi),
            Some(Api::Converse) => Some(Self::Aws),
            Some(Api::Gemini) => Some(Self::Google),
            None if is_under_any(path, &ANTHROPIC_PATHS) => Some(Self::Anthropic),
            None if is_under_any(path, &OPENAI_PATHS) => Some(Self::OpenAi),
            None if is_under_any(path, &BEDROCK_PATHS) => Some(Self::Aws),
            None => None,
        }
    }

    /// What the headers and the key say. The surest signs come first.
    pub(super) fn of_caller(request: &Parts) -> Option<Self> {
        let headers = &request.headers;
        if !KeyHeader::Google.read(headers).is_empty() {
            return Some(Self::Google);
        }
        if headers.contains_key("anthropic-version") {
            return Some(Self::Anthropic);
        }
        if let Some(issuer) = Self::of_keys(request).next() {
            return Some(issuer);
        }
        // Gateways in front of other APIs use `x-api-key` too, but beside the API's own `Authorization`.
        let has_anthropics_header =
            !KeyHeader::XApiKey.read(headers).is_empty() && !headers.contains_key(AUTHORIZATION);
        // Claude Code makes a few calls outside the versioned API.
        let is_claude_code =
            request.uri.path().starts_with("/api/") && text(headers, USER_AGENT).starts_with("claude-");
        if has_anthropics_header || is_claude_code {
            return Some(Self::Anthropic);
        }
        credentials::in_query(request).any(|(name, _)| name == "key").then_some(Self::Google)
    }

    /// The issuer of a key, if the way it begins gives that away.
    pub fn of_key(key: &str) -> Option<Self> {
        let (_, issuer) = KEY_PREFIXES.iter().find(|(prefix, _)| key.starts_with(prefix))?;
        Some(*issuer)
    }

    /// The vendor that runs the server at this URL. Returns `None` for a gateway, or any other host that we do not know.
    pub fn of_host(url: &Uri) -> Option<Self> {
        match url.host()? {
            "api.anthropic.com" => Some(Self::Anthropic),
            "api.openai.com" => Some(Self::OpenAi),
            host if host.ends_with(".googleapis.com") => Some(Self::Google),
            host if host.starts_with("bedrock") && (host.ends_with(".amazonaws.com") || host.ends_with(".api.aws")) => {
                Some(Self::Aws)
            }
            _ => None,
        }
    }

    /// Whether sending the request to this vendor's own host would hand it a key that is not its own.
    pub fn would_get_foreign_key(self, request: &Parts) -> bool {
        if Self::of_keys(request).any(|issuer| issuer != self) {
            return true;
        }
        // These two have no other paths. So the first segment is another upstream's prefix, misspelled or not set up.
        let first_segment = request.uri.path().split('/').nth(1).unwrap_or_default();
        let is_stray = first_segment != "api" && !is_version(first_segment);
        matches!(self, Self::Anthropic | Self::OpenAi) && is_stray && credentials::has_any(request)
    }

    /// The issuers of those of the request's keys that name one.
    pub(super) fn of_keys(request: &Parts) -> impl Iterator<Item = Self> {
        credentials::all_keys(request).filter_map(Self::of_key)
    }
}

fn is_googles_path(path: &str) -> bool {
    let method = path.rsplit_once(':').map(|(_, method)| method);
    is_under_any(path, &GOOGLE_PATHS)
        || super::vertex::has_path(path)
        || method.is_some_and(|method| GOOGLE_METHODS.contains(&method))
}

fn is_under_any(path: &str, roots: &[&str]) -> bool {
    roots.iter().filter_map(|root| path.strip_prefix(root)).any(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok())
}

const ANTHROPIC_PATHS: [&str; 3] = ["/v1/messages", "/v1/complete", "/api/hello"];
const OPENAI_PATHS: [&str; 16] = [
    "/openai",
    "/v1/assistants",
    "/v1/audio",
    "/v1/batches",
    "/v1/chat",
    "/v1/completions",
    "/v1/conversations",
    "/v1/embeddings",
    "/v1/fine_tuning",
    "/v1/images",
    "/v1/moderations",
    "/v1/realtime",
    "/v1/responses",
    "/v1/threads",
    "/v1/uploads",
    "/v1/vector_stores",
];
const BEDROCK_PATHS: [&str; 4] = ["/model", "/guardrail", "/async-invoke", "/inference-profiles"];
const GOOGLE_PATHS: [&str; 7] =
    ["/v1beta", "/v1beta1", "/v1alpha", "/upload/v1beta", "/v1/publishers", "/v1/cachedContents", "/v1/interactions"];
/// These follow a colon at the end of a path. A colon alone is no sign, as OpenAI's fine-tuned models have some too.
const GOOGLE_METHODS: [&str; 8] = [
    "generateContent",
    "streamGenerateContent",
    "countTokens",
    "embedContent",
    "batchEmbedContents",
    "predict",
    "rawPredict",
    "streamRawPredict",
];

/// A bare `sk-` is missing because many gateways issue such keys too.
const KEY_PREFIXES: [(&str, Vendor); 13] = [
    ("sk-ant-", Vendor::Anthropic),
    ("sk-proj-", Vendor::OpenAi),
    ("sk-svcacct-", Vendor::OpenAi),
    ("sk-admin-", Vendor::OpenAi),
    ("AIza", Vendor::Google),
    ("ya29.", Vendor::Google),
    ("ABSK", Vendor::Aws),
    ("bedrock-api-key-", Vendor::Aws),
    // This is how the stable part of a SigV4 signature begins.
    ("Credential=", Vendor::Aws),
    ("sk-or-", Vendor::Other),
    ("gsk_", Vendor::Other),
    ("xai-", Vendor::Other),
    ("hf_", Vendor::Other),
];
