//! Anthropic's own API.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;

use super::credentials::{Credentials, KeyHeader};
use super::{Affinity, Provider, Traits, headers};
use crate::model::tokens::Lifetime;
use crate::model::{CacheStyle, Caching};
use crate::wire::Api;

/// The provider of the kind `anthropic`.
pub struct Anthropic;

static TRAITS: Traits = Traits {
    name: "anthropic",
    default_url: Some("https://api.anthropic.com"),
    main_api: Api::Messages,
    is_vendor: true,
    limits_count_reads: false,
    default_caching: Caching {
        style: CacheStyle::Explicit,
        minimum: 1024,
        short: Lifetime::FiveMinutes,
        long: Some(Lifetime::Hour),
    },
    default_tool_preamble: 500,
    base_url_variable: "ANTHROPIC_BASE_URL",
    base_url_suffix: "",
};

impl Provider for Anthropic {
    fn traits(&self) -> &'static Traits {
        &TRAITS
    }

    fn affinity(&self, request: &Parts) -> Affinity {
        match self.endpoint(request).api() {
            Some(Api::Messages) => Affinity::Certain,
            None if looks_like_anthropic(request) => Affinity::Likely,
            _ => Affinity::Foreign,
        }
    }

    fn credentials<'a>(&self, headers: &'a HeaderMap) -> Credentials<'a> {
        Credentials::read(headers, [KeyHeader::XApiKey, KeyHeader::ApiKey, KeyHeader::Authorization, KeyHeader::Google])
    }
}

/// Paths such as `/v1/models` exist at several vendors, so only the headers can tell whose is meant.
fn looks_like_anthropic(request: &Parts) -> bool {
    let path = request.uri.path();
    request.headers.contains_key("anthropic-version")
        || request.headers.contains_key("x-api-key")
        || headers::text(&request.headers, AUTHORIZATION).contains("sk-ant-")
        || path.starts_with("/v1/messages")
        || path.starts_with("/api/")
}
