//! A server that imitates the vendors' APIs, such as vLLM, llama.cpp or a gateway.

use http::request::Parts;

use super::credentials::Credentials;
use super::openai::OpenAi;
use super::{Affinity, Provider, Traits};
use crate::model::tokens::Lifetime;
use crate::model::{CacheStyle, Caching};
use crate::wire::Api;

/// The provider of the kind `compatible`.
pub struct Compatible;

static TRAITS: Traits = Traits {
    name: "compatible",
    name_in_traces: None,
    default_url: None,
    main_api: Api::Chat,
    is_vendor: false,
    is_cloud: false,
    limits_count_reads: true,
    default_caching: Caching { style: CacheStyle::Automatic, minimum: 0, short: Lifetime::Hour, long: None },
    default_tool_preamble: 0,
    base_url_variable: "OPENAI_BASE_URL",
    base_url_suffix: "/v1",
};

impl Provider for Compatible {
    fn traits(&self) -> &'static Traits {
        &TRAITS
    }

    /// Many of these servers speak Messages or Gemini's API as well as OpenAI's, so no request is foreign to them.
    fn affinity(&self, request: &Parts) -> Affinity {
        OpenAi.affinity(request).max(Affinity::Possible)
    }

    fn credentials<'a>(&self, request: &'a Parts) -> Credentials<'a> {
        OpenAi.credentials(request)
    }
}
