//! A cloud's upstream as one request sees it. What a cloud can do and charges depends on the API, the model and the place.

use std::sync::Arc;

use super::Upstream;
use crate::conversation::settings::{BetaPlace, UpstreamFacts};
use crate::model::{Features, Model};
use crate::provider::bedrock::ModelId;
use crate::provider::cloud::{CloudApi, Zone};
use crate::wire::request::Target;

/// The way by which a cloud serves one request.
pub struct CloudRoute {
    upstream: Arc<Upstream>,
    api: CloudApi,
    zone: Zone,
    is_vendor: bool,
    defers_by_default: bool,
}

impl CloudRoute {
    /// `path` is the request's, without the upstream's prefix.
    pub fn new(upstream: Arc<Upstream>, target: &Target, path: &str, model_name: &str) -> Self {
        let api = CloudApi::of(target);
        let zone = upstream.kind.provider().zone(&upstream.site, path, model_name);
        let model = upstream.model_on_cloud(api, zone, model_name);
        // In OpenAI's formats a cloud also serves open models, as any compatible server would. Some count their ids.
        let is_vendor = api != CloudApi::OpenAi || model.features.has(Features::DEFERRAL);
        // The dispatcher is trusted unasked only with Claude.
        let defers_by_default = match api {
            CloudApi::Messages | CloudApi::Invoke | CloudApi::OpenAi => is_vendor,
            CloudApi::Converse => model.is_claude || ModelId::parse(model_name).is_some_and(|id| id.is_claude()),
            CloudApi::Gemini => false,
        };
        Self { upstream, api, zone, is_vendor, defers_by_default }
    }
}

impl UpstreamFacts for CloudRoute {
    fn name(&self) -> &str {
        &self.upstream.name
    }

    fn model(&self, name: &str) -> Arc<Model> {
        self.upstream.model_on_cloud(self.api, self.zone, name)
    }

    fn allows_deferral(&self, is_wanted: Option<bool>) -> bool {
        self.upstream.chosen_deferral(is_wanted).unwrap_or(self.defers_by_default)
    }

    fn is_vendor(&self) -> bool {
        self.is_vendor
    }

    fn is_harmless(&self, feature: &str) -> bool {
        self.upstream.is_harmless(feature)
    }

    fn beta_place(&self) -> BetaPlace {
        if self.api == CloudApi::Invoke { BetaPlace::Body } else { BetaPlace::Header }
    }

    fn has_deferral_in_beta(&self) -> bool {
        true
    }
}
