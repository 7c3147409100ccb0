//! A provider is a kind of upstream: a vendor's own API, a cloud, or a server that imitates one of them.
//!
//! It knows which paths it serves and in which dialect, how its callers identify themselves, what its errors look like,
//! and which of them are worth another try. Each provider has one file here, and one variant in [`UpstreamKind`].

mod anthropic;
mod compatible;
pub mod credentials;
pub mod endpoint;
pub mod headers;
mod openai;
mod rate_limits;
pub mod subject;
pub mod vendor;

use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;

use self::credentials::Credentials;
use self::endpoint::Endpoint;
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
}

impl UpstreamKind {
    pub const ALL: [Self; 3] = [Self::Anthropic, Self::OpenAi, Self::Compatible];

    pub fn provider(self) -> &'static dyn Provider {
        match self {
            Self::Anthropic => &anthropic::Anthropic,
            Self::OpenAi => &openai::OpenAi,
            Self::Compatible => &compatible::Compatible,
        }
    }

    pub fn name(self) -> &'static str {
        self.provider().traits().name
    }
}

/// What one kind of upstream does in its own way. The provided methods are what most providers do.
pub trait Provider: Sync {
    fn traits(&self) -> &'static Traits;

    /// How sure we can be that a request with no upstream's prefix is meant for this provider.
    fn affinity(&self, request: &Parts) -> Affinity;

    /// Who the caller is.
    fn credentials<'a>(&self, headers: &'a HeaderMap) -> Credentials<'a>;

    /// What a request asks for, and in which dialect.
    fn endpoint(&self, request: &Parts) -> Endpoint {
        Endpoint::of(&request.method, request.uri.path())
    }

    /// The body of an error of our own.
    fn error(&self, api: Api, status: StatusCode, message: &str) -> Bytes {
        api.dialect().error(status, message)
    }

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
}

/// The fixed facts about a provider.
pub struct Traits {
    /// The provider's `kind` in the settings.
    pub name: &'static str,
    /// The upstream that serves when the settings name none.
    pub default_url: Option<&'static str>,
    /// The API whose paths the provider takes when it has no prefix, and in whose form we refuse an unknown path. Two
    /// upstreams with the same one cannot both go without a prefix.
    pub main_api: Api,
    /// Whether this is the maker's own API. Its ids are then unguessable, and its models have the features and the
    /// cache that their maker documents.
    pub is_vendor: bool,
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
}

impl Affinity {
    /// How well a request fits a vendor's own API. Returns `None` if nothing in it points to any vendor.
    fn to(vendor: Vendor, request: &Parts) -> Option<Self> {
        if let Some(owner) = Vendor::of_path(request) {
            return Some(if owner == vendor { Self::Certain } else { Self::Foreign });
        }
        Some(if Vendor::of_caller(request)? == vendor { Self::Likely } else { Self::Foreign })
    }
}

/// The provider that a request seems to be meant for, whether or not an upstream of that kind is configured.
pub fn likeliest(request: &Parts) -> &'static dyn Provider {
    let mut best = UpstreamKind::ALL[0].provider();
    for provider in UpstreamKind::ALL.map(UpstreamKind::provider) {
        if provider.affinity(request) > best.affinity(request) {
            best = provider;
        }
    }
    best
}
