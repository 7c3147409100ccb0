//! Amazon Bedrock, on its runtime and on its Mantle endpoint.

mod model_id;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use percent_encoding::percent_decode_str;

pub use self::model_id::ModelId;
use super::cloud::{Site, Zone};
use super::credentials::{Credentials, KeyHeader};
use super::endpoint::{Endpoint, path_of};
use super::subject::Subject;
use super::vendor::Vendor;
use super::{Affinity, Provider, Traits};
use crate::conversation::context::Purpose;
use crate::model::tokens::{Lifetime, TokenKind, Tokens};
use crate::model::{CacheStyle, Caching};
use crate::wire::Api;
use crate::wire::framing::Framing;
use crate::wire::request::Target;

/// The provider of the kind `bedrock`.
pub struct Bedrock;

static TRAITS: Traits = Traits {
    name: "bedrock",
    name_in_traces: Some("aws.bedrock"),
    default_url: None,
    main_api: Api::Converse,
    is_vendor: true,
    is_cloud: true,
    limits_count_reads: false,
    default_caching: Caching { style: CacheStyle::Automatic, minimum: 1024, short: Lifetime::FiveMinutes, long: None },
    default_tool_preamble: 0,
    base_url_variable: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    base_url_suffix: "",
};

impl Provider for Bedrock {
    fn traits(&self) -> &'static Traits {
        &TRAITS
    }

    /// Foundry and Azure have Bedrock's paths for Messages and for OpenAI's APIs too, so there the key must tell.
    fn affinity(&self, request: &Parts) -> Affinity {
        let path = request.uri.path();
        let issuer = Vendor::of_keys(request).next();
        if issuer.is_some_and(|issuer| issuer != Vendor::Aws) || !KeyHeader::ApiKey.read(&request.headers).is_empty() {
            return Affinity::Foreign;
        }
        match Vendor::of_path(request) {
            Some(Vendor::Google) => Affinity::Foreign,
            Some(Vendor::Aws) => Affinity::Certain,
            _ if issuer.is_some() || path.starts_with("/anthropic/v1/") => Affinity::Exclusive,
            _ if self.credentials(request).key.starts_with("sk-") => Affinity::Foreign,
            Some(Vendor::OpenAi) if path.starts_with("/openai/v1/") || is_only_on_mantle(path) => Affinity::Possible,
            _ => Affinity::to_stranger(request),
        }
    }

    fn credentials<'a>(&self, request: &'a Parts) -> Credentials<'a> {
        let order = [KeyHeader::Authorization, KeyHeader::XApiKey, KeyHeader::ApiKey, KeyHeader::Google];
        Credentials::read(&request.headers, order)
    }

    fn subject(&self, _target: &str, key: &str) -> Option<Subject> {
        Subject::of_bedrock_key(key)
    }

    fn endpoint(&self, method: &Method, target: &str) -> Endpoint {
        let path = path_of(target);
        let Some((id, operation)) = model_path(path).filter(|_| method == Method::POST) else {
            let starts_job = method == Method::POST && JOB_PATHS.contains(&path.trim_end_matches('/'));
            return if starts_job { Endpoint::Batch } else { Endpoint::of(method, path) };
        };
        let (api, framing, stream) = match operation {
            "converse" => (Api::Converse, Framing::EventStream, false),
            "converse-stream" => (Api::Converse, Framing::EventStream, true),
            "invoke" => (Api::Messages, Framing::InvokeChunks, false),
            "invoke-with-response-stream" => (Api::Messages, Framing::InvokeChunks, true),
            "count-tokens" => return Endpoint::Other,
            _ => return Endpoint::Batch,
        };
        let model = percent_decode_str(id).decode_utf8_lossy().into_owned();
        let is_readable = api == Api::Converse || ModelId::parse(&model).is_some_and(|id| id.is_claude());
        let target = Target { api, model: Some(model), stream: Some(stream), framing };
        if is_readable { Endpoint::Prompt(target, Purpose::Generate) } else { Endpoint::Invoke(target) }
    }

    /// A prompt from Prompt Management has its tools stored with it.
    fn may_add_tools(&self, model: &str) -> bool {
        model.starts_with("arn:") && model.contains(":prompt/")
    }

    fn error_form(&self, method: &Method, target: &str) -> Api {
        Endpoint::of(method, path_of(target)).api().unwrap_or(Api::Converse)
    }

    /// Without this header, boto3 cannot raise the exception that its callers catch.
    fn label_error(&self, status: StatusCode, headers: &mut HeaderMap) {
        let kind = match status.as_u16() {
            401 | 403 => "AccessDeniedException",
            404 => "ResourceNotFoundException",
            429 => "ThrottlingException",
            400..500 => "ValidationException",
            503 => "ServiceUnavailableException",
            _ => "InternalServerException",
        };
        headers.insert("x-amzn-errortype", HeaderValue::from_static(kind));
    }

    fn is_region(&self, name: &str) -> bool {
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
        let (words, number) = name.rsplit_once('-').unwrap_or_default();
        words.contains('-') && words.split('-').all(is_word) && matches!(number.as_bytes(), [b'1'..=b'9'])
    }

    fn site_of(&self, url: &Uri) -> Site {
        let labels = || url.host().unwrap_or_default().split('.');
        Site {
            region: labels().find(|label| self.is_region(label)).map(str::to_owned),
            is_mantle: labels().any(|label| label.starts_with(MANTLE)),
        }
    }

    fn host(&self, site: &Site, target: &str) -> Result<String, &'static str> {
        let region = site.region.as_deref().ok_or("give a `region`, such as \"us-east-1\", or a `url`")?;
        Ok(if is_for_mantle(site, target) {
            format!("{MANTLE}.{region}.api.aws")
        } else {
            format!("bedrock-runtime.{region}.amazonaws.com")
        })
    }

    fn burns_down(&self, site: &Site, target: &str) -> bool {
        !is_for_mantle(site, target)
    }

    fn zone(&self, site: &Site, _target: &str, model: &str) -> Zone {
        if site.region.as_deref().is_some_and(|region| region.starts_with("us-gov-")) {
            return Zone::Government;
        }
        ModelId::parse(model).map_or(Zone::Global, |id| id.zone())
    }
}

/// Whether a request is served by Mantle, which has its own name in signatures and its own quotas.
fn is_for_mantle(site: &Site, target: &str) -> bool {
    let path = path_of(target);
    (site.is_mantle && !path.starts_with("/model/")) || is_only_on_mantle(path)
}

/// The name under which a signature for this request is made.
pub fn signing_name(site: &Site, target: &str) -> &'static str {
    if is_for_mantle(site, target) { MANTLE } else { "bedrock" }
}

/// Whether a request does nothing but run a model or count its tokens. No other is signed with our credentials.
pub fn is_inference(method: &Method, target: &str) -> bool {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    // Anthropic's SDKs add this one. Any other parameter could name an action, or a signature of its own.
    if method != Method::POST || !matches!(query, "" | "beta=true") {
        return false;
    }
    match model_path(path) {
        Some((id, operation)) => is_plain_id(id) && MODEL_OPERATIONS.contains(&operation),
        None => {
            let unprefixed = path.strip_prefix("/anthropic").or_else(|| path.strip_prefix("/openai")).unwrap_or(path);
            MAKERS_PATHS.contains(&unprefixed)
        }
    }
}

/// The tokens that the headers of a reply to InvokeModel state, if they do.
pub fn tokens_in(headers: &HeaderMap) -> Option<Tokens> {
    let mut tokens = None;
    for (name, kind) in TOKEN_HEADERS {
        if let Ok(count) = super::headers::text(headers, name).parse::<u32>() {
            tokens.get_or_insert_with(Tokens::default)[kind] = count.into();
        }
    }
    tokens
}

/// Makes those headers agree with a body whose usage we have changed.
pub fn restate_tokens(headers: &mut HeaderMap, tokens: &Tokens) {
    for (name, kind) in TOKEN_HEADERS {
        let count = if matches!(kind, TokenKind::Write(_)) { tokens.written() } else { tokens[kind] };
        if count > 0 || headers.contains_key(name) {
            headers.insert(name, count.into());
        }
    }
}

/// The model's id, still escaped, and the operation. Some clients leave the slash in an ARN as it is.
fn model_path(path: &str) -> Option<(&str, &str)> {
    path.strip_prefix("/model/")?.trim_end_matches('/').rsplit_once('/')
}

/// Whether an id is one segment, which no server's decoding could turn into another path.
fn is_plain_id(escaped: &str) -> bool {
    let id = percent_decode_str(escaped).decode_utf8_lossy();
    let is_plain = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
    };
    let most_parts = if id.starts_with("arn:") { 3 } else { 1 };
    !escaped.contains('/') && id.split('/').count() <= most_parts && id.split('/').all(is_plain)
}

fn is_only_on_mantle(path: &str) -> bool {
    ["/v1/responses", "/v1/chat/", "/anthropic/v1/messages/count_tokens"].iter().any(|start| path.starts_with(start))
}

const MANTLE: &str = "bedrock-mantle";
const MODEL_OPERATIONS: [&str; 5] =
    ["converse", "converse-stream", "invoke", "invoke-with-response-stream", "count-tokens"];
const MAKERS_PATHS: [&str; 6] = [
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/responses/compact",
    "/v1/responses/input_tokens",
];
const JOB_PATHS: [&str; 2] = ["/async-invoke", "/model-invocation-job"];
const TOKEN_HEADERS: [(&str, TokenKind); 4] = [
    ("x-amzn-bedrock-input-token-count", TokenKind::Input),
    ("x-amzn-bedrock-output-token-count", TokenKind::Output),
    ("x-amzn-bedrock-cache-read-input-token-count", TokenKind::Read),
    ("x-amzn-bedrock-cache-write-input-token-count", TokenKind::Write(Lifetime::FiveMinutes)),
];
