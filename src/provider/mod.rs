//! A provider is a kind of upstream: a vendor's own API, a cloud, or a server that imitates one of them.
//!
//! It knows which paths it serves and in which dialect, how its callers identify themselves, what its errors look like,
//! and which of them are worth another try. Each provider has one file here, and one variant in [`UpstreamKind`].

mod anthropic;
pub mod bedrock;
pub mod cloud;
mod compatible;
pub mod credentials;
pub mod endpoint;
mod gemini;
pub mod headers;
mod openai;
mod rate_limits;
pub mod subject;
pub mod vendor;
mod vertex;

use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, Method, StatusCode, Uri};
use serde::Deserialize;

use self::cloud::{Site, Zone};
use self::credentials::Credentials;
use self::endpoint::{Endpoint, path_of};
use self::subject::Subject;
use self::vendor::Vendor;
use crate::ledger::row::RateLimits;
use crate::model::Caching;
use crate::wire::Api;

/// The `kind` of an upstream in the settings. Only [`UpstreamKind::provider`] tells the kinds apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UpstreamKind {
    Anthropic,
    OpenAi,
    Compatible,
    Bedrock,
    Vertex,
    Gemini,
}

impl UpstreamKind {
    pub const ALL: [Self; 6] =
        [Self::Anthropic, Self::OpenAi, Self::Compatible, Self::Bedrock, Self::Vertex, Self::Gemini];

    pub fn provider(self) -> &'static dyn Provider {
        match self {
            Self::Anthropic => &anthropic::Anthropic,
            Self::OpenAi => &openai::OpenAi,
            Self::Compatible => &compatible::Compatible,
            Self::Bedrock => &bedrock::Bedrock,
            Self::Vertex => &vertex::Vertex,
            Self::Gemini => &gemini::Gemini,
        }
    }

    pub fn name(self) -> &'static str {
        self.provider().traits().name
    }
}

/// What one kind of upstream does in its own way. The provided methods are what most providers do.
///
/// A `target` is a request's path and query, without the upstream's prefix.
pub trait Provider: Sync {
    fn traits(&self) -> &'static Traits;

    /// How sure we can be that a request with no upstream's prefix is meant for this provider.
    fn affinity(&self, request: &Parts) -> Affinity;

    /// Who the caller is.
    fn credentials<'a>(&self, request: &'a Parts) -> Credentials<'a>;

    /// Whom a short-lived key stands for, if the upstream's acceptance of the request would prove that.
    fn subject(&self, _target: &str, key: &str) -> Option<Subject> {
        Subject::of(key)
    }

    /// What a request asks for, and in which dialect.
    fn endpoint(&self, method: &Method, target: &str) -> Endpoint {
        Endpoint::of(method, path_of(target))
    }

    /// Whether the name of the model may stand for tools too, which are then not in the request.
    fn may_add_tools(&self, _model: &str) -> bool {
        false
    }

    /// The API in whose form we give an error of our own.
    fn error_form(&self, method: &Method, target: &str) -> Api {
        self.endpoint(method, target).api().unwrap_or(self.traits().main_api)
    }

    /// Adds the headers by which the provider's SDKs tell one kind of error from another.
    fn label_error(&self, _status: StatusCode, _headers: &mut HeaderMap) {}

    /// Asks for the beta features that our changes to a request need.
    fn enable_betas(&self, headers: &mut HeaderMap, betas: &[&str]) {
        headers::add_betas(headers, betas);
    }

    /// The limits that a reply's headers state.
    fn rate_limits(&self, headers: &HeaderMap) -> RateLimits {
        rate_limits::read(headers)
    }

    /// Whether a hidden call that got this reply should be sent again. These are the official SDKs' rules.
    fn should_retry(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        match headers::text(headers, "x-should-retry") {
            "true" => !status.is_success(),
            "false" => false,
            _ => matches!(status.as_u16(), 408 | 409 | 429 | 500..),
        }
    }

    /// How long the reply asks us to wait before that.
    fn retry_after(&self, headers: &HeaderMap) -> Option<Duration> {
        headers::retry_after(headers)
    }

    /// The same, for a provider that says it in the body of a 429.
    fn retry_delay(&self, _body: &[u8]) -> Option<Duration> {
        None
    }

    /// Whether this has the form of a name of one of the provider's regions. No other may enter a host's name.
    fn is_region(&self, _name: &str) -> bool {
        false
    }

    /// What an upstream's URL shows of where it is.
    fn site_of(&self, _url: &Uri) -> Site {
        Site::default()
    }

    /// The provider's own host for a request, for an upstream with no `url`. The error says why there is none.
    fn host(&self, _site: &Site, _target: &str) -> Result<String, &'static str> {
        Err("missing field `url`")
    }

    /// The target that goes under the upstream's URL.
    fn complete_target(&self, _url: &Uri, target: String) -> String {
        target
    }

    /// Where a request lets its model run.
    fn zone(&self, _site: &Site, _target: &str, _model: &str) -> Zone {
        Zone::Global
    }

    /// Whether a request reserves tokens of one quota while it runs, and then pays for its output at a burndown rate.
    fn burns_down(&self, _site: &Site, _target: &str) -> bool {
        false
    }

    /// The parts of a path that choose among a caller's separate caches.
    fn cache_place<'a>(&self, _target: &'a str) -> Option<[&'a str; 2]> {
        None
    }
}

/// The fixed facts about a provider.
pub struct Traits {
    /// The provider's `kind` in the settings.
    pub name: &'static str,
    /// Its name in OpenTelemetry's conventions. `None` leaves that to the API of each request.
    pub name_in_traces: Option<&'static str>,
    /// The upstream that serves when the settings name none.
    pub default_url: Option<&'static str>,
    /// The API whose paths the provider takes when it has no prefix, and in whose form we refuse an unknown path. Two
    /// upstreams with the same one cannot both go without a prefix, unless they are different clouds.
    pub main_api: Api,
    /// Whether this is the maker's own API. Its ids are then unguessable, and its models have the features and the
    /// cache that their maker documents.
    pub is_vendor: bool,
    /// Whether it serves models through several APIs, with features that differ from one to the next.
    pub is_cloud: bool,
    /// Whether its limit on input tokens counts those that are read from the cache.
    pub limits_count_reads: bool,
    /// How a model caches if `models.toml` does not say.
    pub default_caching: Caching,
    /// The tokens that the provider adds to a prompt with tools, if `models.toml` does not say.
    pub default_tool_preamble: u32,
    /// The environment variable from which the provider's SDKs take their base URL.
    pub base_url_variable: &'static str,
    /// What those SDKs expect at the end of the base URL.
    pub base_url_suffix: &'static str,
}

/// How well a request fits a provider, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Affinity {
    /// The request may be for another vendor, and is never sent to this one.
    Foreign,
    /// Nothing speaks for it, but it has no credential that could go astray.
    Harmless,
    /// Nothing speaks against it.
    Possible,
    /// The request has the provider's own headers.
    Likely,
    /// The path is one of the provider's own.
    Certain,
    /// The path is another vendor's too, and yet the request can only be for this one.
    Exclusive,
}

impl Affinity {
    /// How well a request fits a vendor's own API. Returns `None` if nothing in it points to any vendor.
    fn to(vendor: Vendor, request: &Parts) -> Option<Self> {
        if let Some(owner) = Vendor::of_path(request) {
            return Some(if owner == vendor { Self::Certain } else { Self::Foreign });
        }
        Some(if Vendor::of_caller(request)? == vendor { Self::Likely } else { Self::Foreign })
    }

    /// How well a request fits a vendor to which nothing in it points.
    fn to_stranger(request: &Parts) -> Self {
        if credentials::has_any(request) || Vendor::of(request).is_some() { Self::Foreign } else { Self::Harmless }
    }
}

/// The provider that a request seems to be meant for, whether or not an upstream of that kind is configured.
pub fn likeliest(request: &Parts) -> &'static dyn Provider {
    match Vendor::of(request) {
        Some(Vendor::Anthropic) => &anthropic::Anthropic,
        Some(Vendor::Aws) => &bedrock::Bedrock,
        Some(Vendor::Google) => &gemini::Gemini,
        Some(Vendor::OpenAi | Vendor::Other) | None => &openai::OpenAi,
    }
}
