//! Who a request is from. The credential itself goes no further than its hash.

use std::sync::Arc;

use http::StatusCode;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName};

use super::failure::Failure;
use super::headers::{self, text};
use crate::base::digest::Digest;
use crate::base::label;
use crate::base::time::Time;
use crate::config::{Config, Upstream, UpstreamKind};
use crate::conversation::context::Caller;
use crate::store::front::secret::Secret;

pub fn identify(
    headers: &HeaderMap,
    config: Arc<Config>,
    upstream: Arc<Upstream>,
    secret: &Secret,
    now: Time,
) -> Result<Caller, Failure> {
    let authorization = text(headers, AUTHORIZATION);
    let (scheme, token) = authorization.split_once(' ').unwrap_or(("", authorization));
    let aws = scheme.starts_with("AWS4");
    // Of an AWS signature, only the key's id stays the same from one request to the next.
    let token = if aws { token.split('/').next().unwrap_or(token) } else { token };
    let mut credentials = [token, text(headers, &KEYS[0]), text(headers, &KEYS[1]), text(headers, &KEYS[2])];
    if upstream.kind == UpstreamKind::Anthropic {
        credentials.swap(0, 2);
    }
    let credential = credentials.into_iter().find(|key| !key.is_empty());
    let named = config
        .tenant_header
        .as_ref()
        .and_then(|name| headers.get(name))
        .map(|name| name.as_bytes().trim_ascii())
        .filter(|name| !name.is_empty());
    let (tenant, tenant_name) = match named {
        Some(name) => (secret.hash(name).tagged("header"), label(&String::from_utf8_lossy(name)).into()),
        None => {
            let tenant = secret.hash(credential.unwrap_or_default().as_bytes());
            (tenant, ["key-", &Digest::of(tenant.0).short()].concat().into())
        }
    };
    let covers_body = DIGESTS.iter().any(|name| headers.contains_key(name));
    let caller = Caller {
        tenant,
        tenant_name,
        account: ACCOUNTS.iter().fold(tenant, |account, name| account.tagged(text(headers, name))),
        observes: text(headers, headers::MODE).eq_ignore_ascii_case("observe"),
        allows_markers: !text(headers, headers::BREAKPOINTS).eq_ignore_ascii_case("off"),
        subscription: token.starts_with("sk-ant-oat")
            || headers::has_beta(headers, "oauth-")
            || headers.contains_key(&LOGIN),
        signed: aws || covers_body,
        now,
        random: Digest(rand::random()),
        config,
        upstream,
    };
    // A policy that names a tenant by its key must not be escaped by a second key, or by a hash under another secret.
    if named.is_none() && !caller.config.policies.is_empty() {
        if credentials.iter().any(|other| !other.is_empty() && Some(*other) != credential) {
            return Err(Failure::refused(
                StatusCode::BAD_REQUEST,
                "the request has two different keys, so its tool policy is not known",
            ));
        }
        if !secret.is_agreed() && caller.policy().is_none() {
            return Err(Failure::store_is_down());
        }
    }
    Ok(caller)
}

const fn name(text: &'static str) -> HeaderName {
    HeaderName::from_static(text)
}

static KEYS: [HeaderName; 3] = [name("api-key"), name("x-api-key"), name("x-goog-api-key")];
static DIGESTS: [HeaderName; 4] = [name("content-md5"), name("content-digest"), name("repr-digest"), name("digest")];
static ACCOUNTS: [HeaderName; 2] = [name("anthropic-workspace-id"), name("openai-organization")];
static LOGIN: HeaderName = name("chatgpt-account-id");
