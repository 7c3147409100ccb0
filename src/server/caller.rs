//! Works out who a request is from. The credential itself goes no further than its hash.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::failure::Failure;
use super::headers::{self, text};
use super::{Proxy, Settings};
use crate::base::digest::Digest;
use crate::base::label;
use crate::base::time::Time;
use crate::config::{Config, Upstream};
use crate::conversation::context::Caller;

pub fn identify(
    proxy: &Proxy,
    settings: &Settings,
    upstream: Arc<Upstream>,
    headers: &HeaderMap,
    now: Time,
) -> Result<Caller, Failure> {
    let config = &settings.config;
    let credentials = upstream.kind.provider().credentials(headers);
    let named_tenant = tenant_from_header(config, headers);
    let (tenant, tenant_name): (Digest, Arc<str>) = match named_tenant {
        Some(name) => (proxy.secret.hash(name).tagged("header"), label(&String::from_utf8_lossy(name)).into()),
        None => {
            let tenant = proxy.secret.hash(credentials.key.as_bytes());
            (tenant, format!("key-{}", Digest::of(tenant.0).short()).into())
        }
    };
    let policy = config.policy_for(&tenant_name);
    if named_tenant.is_none() && !config.policies.is_empty() {
        // A policy that names a tenant by its key must not be escaped by sending a second key.
        if credentials.has_second_key {
            return Err(Failure::refused(StatusCode::BAD_REQUEST, TWO_KEYS));
        }
        // Until we have the store's secret, the key's hash is not the one that a policy would name.
        if !proxy.secret.is_agreed() && policy.is_none() {
            return Err(Failure::store_is_down());
        }
    }
    Ok(Caller {
        upstream,
        settings: settings.conversation.clone(),
        policy,
        tenant,
        tenant_name,
        is_named: named_tenant.is_some(),
        account: credentials.account.into_iter().fold(tenant, Digest::tagged),
        asks_to_observe: text(headers, headers::MODE).eq_ignore_ascii_case("observe"),
        allows_markers: !text(headers, headers::BREAKPOINTS).eq_ignore_ascii_case("off"),
        is_subscription: credentials.is_subscription,
        body_is_fixed: credentials.signs_body,
        can_keep_warm: config.keep_warm.enabled && proxy.warmer.has_budget(now),
        now,
        random: Digest(rand::random()),
    })
}

/// The value of `tenant_header`, if that is set and the request has it.
fn tenant_from_header<'a>(config: &Config, headers: &'a HeaderMap) -> Option<&'a [u8]> {
    let name = headers.get(config.tenant_header.as_ref()?)?.as_bytes().trim_ascii();
    (!name.is_empty()).then_some(name)
}

const TWO_KEYS: &str = "the request has two different keys, so its tool policy is not known";
