//! Which requests get our signature, and which cannot be served without it.

use http::StatusCode;
use http::header::ORIGIN;
use http::request::Parts;

use crate::admin::{addressed_to, is_addressed_locally};
use crate::config::Upstream;
use crate::provider::vendor::Vendor;
use crate::provider::{UpstreamKind, bedrock, credentials};
use crate::server::failure::Failure;

/// Refuses a request that we must not sign, or whose own signature cannot work. `is_on_loopback` is about our listener.
pub fn check(upstream: &Upstream, request: &Parts, target: &str, is_on_loopback: bool) -> Result<(), Failure> {
    let forbidden = |message| Err(Failure::refused(StatusCode::FORBIDDEN, message));
    let Some(signing) = &upstream.signing else {
        return if is_signed_for_us(upstream, request) { forbidden(SIGNED_FOR_US) } else { Ok(()) };
    };
    // Any page in the user's browser can post to loopback. By DNS rebinding it can read the reply too.
    if is_on_loopback && (request.headers.contains_key(ORIGIN) || !is_addressed_locally(&request.uri, &request.headers))
    {
        return forbidden(FROM_WEB_PAGE);
    }
    let key = upstream.kind.provider().credentials(request).key;
    let is_open = is_on_loopback && signing.caller_tokens.is_empty();
    if !is_open && signing.tenant_of(key).is_none() {
        return forbidden(UNKNOWN_CALLER);
    }
    if !bedrock::is_inference(&request.method, target) {
        return forbidden(NOT_INFERENCE);
    }
    Ok(())
}

/// A client that reaches us under AWS's own name has made a signature that holds there too.
fn is_signed_for_us(upstream: &Upstream, request: &Parts) -> bool {
    credentials::is_signed_for_aws(&request.headers)
        && (upstream.kind == UpstreamKind::Bedrock || Vendor::of_host(&upstream.url) == Some(Vendor::Aws))
        && addressed_to(&request.uri, &request.headers).as_ref() != upstream.url.authority()
}

const SIGNED_FOR_US: &str = "the request is signed for the proxy's host, so Bedrock would refuse it. Set `sign = true` on \
                             an upstream of kind `bedrock`, to have the proxy sign with its own AWS credentials, or \
                             give the client a Bedrock API key in AWS_BEARER_TOKEN_BEDROCK";
const FROM_WEB_PAGE: &str = "this upstream has `sign = true`, so it serves no web page: the request must have no \
                             `Origin`, and its `Host` must be localhost or an IP address";
const UNKNOWN_CALLER: &str = "this upstream has `sign = true`, and the request has none of its `caller_tokens`. Send one \
                              as a bearer token, or as the AWS access key id";
const NOT_INFERENCE: &str =
    "this upstream has `sign = true`, and signs only requests that run a model or count its tokens";
