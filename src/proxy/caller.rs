//! Who a request is from. The credential itself goes no further than its hash.

use std::sync::Arc;

use http::header::{AUTHORIZATION, HeaderMap};

use super::headers::{self, text};
use crate::config::{Config, Upstream};
use crate::conversation::context::Caller;
use crate::digest::Digest;
use crate::ledger::account::label;
use crate::store::front::secret::Secret;
use crate::time::Time;

pub fn identify(
    headers: &HeaderMap,
    config: Arc<Config>,
    upstream: Arc<Upstream>,
    secret: &Secret,
    now: Time,
) -> Caller {
    let authorization = text(headers, AUTHORIZATION);
    let (scheme, token) = authorization.split_once(' ').unwrap_or(("", authorization));
    let aws = scheme.starts_with("AWS4");
    // Of an AWS signature, only the key's id stays the same from one request to the next.
    let token = if aws { token.split('/').next().unwrap_or(token) } else { token };
    let credential = [text(headers, "x-api-key"), text(headers, "api-key"), token, text(headers, "x-goog-api-key")]
        .into_iter()
        .find(|key| !key.is_empty());
    let named = config
        .tenant_header
        .as_ref()
        .and_then(|name| headers.get(name))
        .map(|name| name.as_bytes().trim_ascii())
        .filter(|name| !name.is_empty());
    let (tenant, tenant_name) = match named {
        Some(name) => (secret.hash(name).named("header"), label(&String::from_utf8_lossy(name)).into()),
        None => {
            let tenant = secret.hash(credential.unwrap_or_default().as_bytes());
            (tenant, format!("key-{}", Digest::of(tenant.0).short()).into())
        }
    };
    let covers_body =
        ["content-md5", "content-digest", "repr-digest", "digest"].into_iter().any(|name| headers.contains_key(name));
    Caller {
        tenant,
        tenant_name,
        account: tenant.named(text(headers, "anthropic-workspace-id")).named(text(headers, "openai-organization")),
        observes: text(headers, headers::MODE).eq_ignore_ascii_case("observe"),
        allows_markers: !text(headers, headers::BREAKPOINTS).eq_ignore_ascii_case("off"),
        subscription: token.starts_with("sk-ant-oat")
            || headers::has_beta(headers, "oauth-")
            || headers.contains_key("chatgpt-account-id"),
        signed: aws || covers_body,
        now,
        random: Digest(rand::random()),
        config,
        upstream,
    }
}
