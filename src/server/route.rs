//! Chooses the upstream that serves a request. Only the settings name hosts and clouds, and a request can only choose
//! among them.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode};

use super::failure::Failure;
use super::pool::Pool;
use crate::config::Upstream;
use crate::provider::vendor::Vendor;
use crate::provider::{Affinity, credentials};

/// Where a request goes.
pub struct Route {
    pub pool: Arc<Pool>,
    /// The path and query, without the upstream's prefix.
    pub target: String,
}

/// An upstream's prefix decides if the path has one. Otherwise the upstream that fits the request best does, and a
/// request that fits none is not sent at all, because it carries another vendor's key.
pub fn find(pools: &[Arc<Pool>], request: &Parts) -> Result<Route, Failure> {
    let target = request.uri.path_and_query().map_or("", |target| target.as_str());
    refuse_unservable(request, target)?;
    let mut token_holders = pools.iter().filter(|pool| has_caller_token(&pool.upstream, request)).peekable();
    let Route { pool, target } = match by_prefix(pools, target) {
        // A caller token lends our AWS role to whoever has it, so no other upstream may get to see one.
        route if token_holders.peek().is_some() => {
            let prefix = route.as_ref().and_then(|route| route.pool.upstream.prefix.as_ref());
            let pool = token_holders.find(|pool| pool.upstream.prefix.as_ref() == prefix);
            let pool = pool.ok_or_else(|| Failure::refused(StatusCode::FORBIDDEN, STRAY_CALLER_TOKEN))?.clone();
            route.unwrap_or_else(|| Route { pool, target: target.to_owned() })
        }
        Some(route) => route,
        None => by_affinity(pools, request, target)?,
    };
    let pool = pool.for_target(&target).map_err(|cause| Failure::refused(StatusCode::BAD_REQUEST, cause))?;
    Ok(Route { target: pool.upstream.kind.provider().complete_target(&pool.url, target), pool })
}

/// A key that a vendor has issued may be listed as a caller token too, and still goes to that vendor.
fn has_caller_token(upstream: &Upstream, request: &Parts) -> bool {
    let Some(signing) = &upstream.signing else { return false };
    let mut keys = credentials::all_keys(request).map(credentials::without_label);
    keys.any(|key| signing.tenant_of(key).is_some() && Vendor::of_key(key).is_none())
}

fn by_affinity(pools: &[Arc<Pool>], request: &Parts, target: &str) -> Result<Route, Failure> {
    let unprefixed = pools.iter().filter(|pool| pool.upstream.prefix.is_none());
    let rated = unprefixed.map(|pool| (affinity(&pool.upstream, request), pool));
    match rated.max_by_key(|(affinity, _)| *affinity) {
        Some((Affinity::Foreign, _)) | None => Err(no_upstream(request)),
        Some((_, pool)) => Ok(Route { pool: pool.clone(), target: target.to_owned() }),
    }
}

/// The upstream whose prefix the target begins with.
pub fn by_prefix(pools: &[Arc<Pool>], target: &str) -> Option<Route> {
    pools.iter().find_map(|pool| {
        let target = without_prefix(target, pool.upstream.prefix.as_deref()?)?;
        Some(Route { pool: pool.clone(), target })
    })
}

/// An upstream's kind says which API it speaks. Where we also know who runs its host, that tells us more.
fn affinity(upstream: &Upstream, request: &Parts) -> Affinity {
    let by_kind = upstream.kind.provider().affinity(request);
    match Vendor::of_host(&upstream.url) {
        Some(host) if host.would_get_foreign_key(request) => Affinity::Foreign,
        Some(_) if upstream.kind.provider().traits().is_cloud => by_kind,
        // A cloud's own paths pass through to that cloud, whichever kind it was given.
        Some(cloud @ (Vendor::Google | Vendor::Aws)) if Vendor::of(request) == Some(cloud) => {
            by_kind.max(Affinity::Likely)
        }
        _ => by_kind,
    }
}

/// Says what to configure. It quotes nothing of the request, whose query may hold a key.
fn no_upstream(request: &Parts) -> Failure {
    let (api, kinds) = match Vendor::of(request) {
        Some(Vendor::Anthropic) => ("Anthropic's API", "`anthropic` or `compatible`"),
        Some(Vendor::OpenAi) => ("OpenAI's API", "`openai` or `compatible`"),
        Some(Vendor::Google) => ("Gemini or Vertex", "`gemini` or `vertex`"),
        Some(Vendor::Aws) => ("Bedrock", "`bedrock`"),
        Some(Vendor::Other) | None => ("another API", "`openai` or `compatible`"),
    };
    let message = format!(
        "no upstream serves this path with this key, so nothing was sent. The request seems to be for {api}: add an \
         upstream of kind {kinds} with `--upstream KIND=URL` or under `[upstreams]`, or put an upstream's prefix in the \
         client's base URL"
    );
    Failure::refused(StatusCode::NOT_FOUND, message)
}

fn refuse_unservable(request: &Parts, target: &str) -> Result<(), Failure> {
    if request.method == Method::CONNECT || !target.starts_with('/') {
        return Err(Failure::refused(StatusCode::METHOD_NOT_ALLOWED, NOT_A_FORWARD_PROXY));
    }
    if request.uri.path().split(['/', '\\']).any(is_dot_segment) {
        return Err(Failure::refused(StatusCode::BAD_REQUEST, "the path has a `.` or `..` segment"));
    }
    Ok(())
}

/// Returns `None` unless the prefix is one or more whole segments at the start of the target.
fn without_prefix(target: &str, prefix: &str) -> Option<String> {
    let rest = target.strip_prefix(prefix)?;
    match rest.chars().next() {
        Some('/') => Some(rest.to_owned()),
        Some('?') | None => Some(format!("/{rest}")),
        Some(_) => None,
    }
}

/// Such a segment could climb out of the upstream's base path.
pub fn is_dot_segment(segment: &str) -> bool {
    segment.starts_with(['.', '%']) && matches!(segment.to_ascii_lowercase().replace("%2e", ".").as_str(), "." | "..")
}

const STRAY_CALLER_TOKEN: &str = "the request has one of `caller_tokens`, but its path is not that of the upstream which \
                                  lists the token; put that upstream's prefix, if it has one, in the client's base URL";
const NOT_A_FORWARD_PROXY: &str = "this is a reverse proxy: set the client's base URL to it";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;

    /// Whether an upstream would be given a request. This only reads settings, and connects to nothing.
    fn takes(upstream: &str, path: &str, key: &str) -> bool {
        let config = Source { upstreams: vec![upstream.into()], ..Source::default() }.load().unwrap();
        let request = http::Request::post(path).header(http::header::AUTHORIZATION, format!("Bearer {key}"));
        affinity(&config.upstreams[0], &request.body(()).unwrap().into_parts().0) != Affinity::Foreign
    }

    #[test]
    fn a_vendors_own_host_gets_no_key_that_another_issued() {
        let (openai, anthropic) = ("openai=https://api.openai.com", "anthropic=https://api.anthropic.com");
        assert!(takes(openai, "/v1/responses", "sk-proj-1") && takes(openai, "/v2/future", "sk-1"));
        assert!(takes(anthropic, "/v1/messages", "sk-ant-1"));
        for key in ["sk-ant-1", "AIza1", "gsk_1", "sk-or-1"] {
            assert!(!takes(openai, "/v1/chat/completions", key), "{key}");
            assert!(takes("openai=https://gateway.example", "/v1/chat/completions", key), "{key}");
        }
        assert!(!takes(anthropic, "/v1/messages", "sk-proj-1"));
        assert!(!takes(openai, "/v1/responses?key=AIza1", "sk-1"));
    }

    #[test]
    fn a_misspelled_prefix_does_not_lead_to_a_vendors_own_host() {
        assert!(!takes("openai=https://api.openai.com", "/azrue/v1/responses", "0123abcd"));
        assert!(!takes("anthropic=https://api.anthropic.com", "/fuondry/v1/messages", "0123abcd"));
    }

    #[test]
    fn a_clouds_own_paths_pass_to_that_cloud_only() {
        let vertex = "anthropic=https://us-east5-aiplatform.googleapis.com";
        let bedrock = "anthropic=https://bedrock-runtime.us-east-1.amazonaws.com";
        let predict = "/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict";
        assert!(takes(vertex, predict, "ya29.1") && !takes(bedrock, predict, "ya29.1"));
        assert!(takes(bedrock, "/model/m/converse", "ABSK1") && !takes(vertex, "/model/m/converse", "ABSK1"));
    }
}
