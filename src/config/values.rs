//! Readers for single values. Each refuses a bad one while the parser still knows its line.

use std::net::SocketAddr;
use std::time::Duration;

use globset::{Glob, GlobMatcher, GlobSet};
use http::HeaderName;
use jiff::{Span, SpanRelativeTo};
use redis::IntoConnectionInfo;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use crate::provider::credentials::is_credential_header;
use crate::provider::subject;

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    checked(input, "a duration in quotes, such as \"90s\", \"10m\" or \"30d\"", |value| {
        let span: Span = value.as_str()?.parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    })
}

pub fn positive_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let duration = duration(input)?;
    if duration.is_zero() { Err(D::Error::custom("expected a duration above zero")) } else { Ok(duration) }
}

/// Units are powers of 1024, so that "128MB" is never less than what a provider means by it.
pub fn size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    checked(input, "a size above zero, such as \"512KB\" or \"128MB\"", |value| {
        let bytes = match value {
            Value::Integer(bytes) => u64::try_from(*bytes).ok()?,
            _ => parse_size::Config::new().with_binary().parse_size(value.as_str()?).ok()?,
        };
        usize::try_from(bytes).ok().filter(|bytes| *bytes > 0)
    })
}

pub fn count<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    checked(input, "a whole number from 1 to 1000000000, without quotes", |value| {
        usize::try_from(value.as_integer()?).ok().filter(|count| (1..=1_000_000_000).contains(count))
    })
}

pub fn amount<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    checked(input, "a number that is 0 or more, without quotes", |value| {
        number(value).filter(|amount| amount.is_finite() && *amount >= 0.0)
    })
}

pub fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    checked(input, "a share from 0 to 1, such as 0.05 for 5%", |value| {
        number(value).filter(|share| (0.0..=1.0).contains(share))
    })
}

pub fn optional_share<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    share(input).map(Some)
}

pub fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    checked(input, ADDRESS, |value| parse_address(value.as_str()?).ok()).map(Some)
}

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    text.replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| format!("expected {ADDRESS}"))
}

pub fn header<'de, D: Deserializer<'de>>(input: D) -> Result<Option<HeaderName>, D::Error> {
    let name: HeaderName =
        checked(input, "a header's name, such as \"x-tenant\"", |value| value.as_str()?.parse().ok())?;
    if is_credential_header(&name) {
        return Err(D::Error::custom("a tenant's name is shown in reports, so it cannot be a credential"));
    }
    Ok(Some(name))
}

pub fn secret<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    checked(input, "text in quotes, not empty", |value| Some(value.as_str().filter(|text| !text.is_empty())?.into()))
        .map(Some)
}

pub fn redis<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    checked(input, REDIS, |value| Some(value.as_str().filter(|url| is_redis(url))?.into())).map(Some)
}

pub fn is_redis(url: &str) -> bool {
    url.into_connection_info().is_ok()
}

pub fn glob<'de, D: Deserializer<'de>>(input: D) -> Result<GlobMatcher, D::Error> {
    let glob = Glob::new(&String::deserialize(input)?).map_err(D::Error::custom)?;
    Ok(glob.compile_matcher())
}

/// The globs of a key that matches everything where the file leaves it out.
pub fn everything() -> GlobSet {
    glob_set(&["*"]).expect("a star is a glob")
}

pub fn globs<'de, D: Deserializer<'de>>(input: D) -> Result<GlobSet, D::Error> {
    glob_set(&patterns(input)?).map_err(D::Error::custom)
}

/// A subject's name, copied from a report, would match no request, and so leave that tenant with no policy.
pub fn tenant_globs<'de, D: Deserializer<'de>>(input: D) -> Result<GlobSet, D::Error> {
    let patterns = patterns(input)?;
    let mut hashes = patterns.iter().filter_map(|pattern| pattern.strip_prefix(subject::NAME_PREFIX));
    if hashes.any(|hash| hash.len() == 12 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        return Err(D::Error::custom("a policy cannot name a token's subject; use `tenant_header`, or \"key-*\""));
    }
    glob_set(&patterns).map_err(D::Error::custom)
}

pub fn patterns<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    checked(input, "a list of globs, such as [\"github__*\"]", |value| value.clone().try_into().ok())
}

pub fn glob_set(patterns: &[impl AsRef<str>]) -> Result<GlobSet, globset::Error> {
    GlobSet::new(patterns.iter().map(|pattern| Glob::new(pattern.as_ref())).collect::<Result<Vec<_>, _>>()?)
}

/// In the file's order, as the first match wins.
pub fn owners<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(GlobMatcher, String)>, D::Error> {
    in_order::<D, String>(input)?
        .into_iter()
        .map(|(glob, owner)| Ok((Glob::new(&glob).map_err(D::Error::custom)?.compile_matcher(), owner.into_inner())))
        .collect()
}

pub fn in_order<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Vec<(String, Spanned<T>)>, D::Error> {
    let mut entries = Vec::from_iter(std::collections::BTreeMap::<String, Spanned<T>>::deserialize(input)?);
    entries.sort_by_key(|(_, value)| value.span().start);
    Ok(entries)
}

/// The error never repeats the value, which may be a secret.
pub fn checked<'de, D: Deserializer<'de>, T>(
    input: D,
    expected: &str,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    read(&Value::deserialize(input)?).ok_or_else(|| D::Error::custom(format!("expected {expected}")))
}

fn number(value: &Value) -> Option<f64> {
    value.as_float().or(value.as_integer().map(|whole| whole as f64))
}

const ADDRESS: &str = "an IP address and a port, such as \"127.0.0.1:8787\" or \"0.0.0.0:8787\"";
pub const REDIS: &str = "a URL such as \"redis://HOST:6379\" or \"rediss://:PASSWORD@HOST:6379\", \
                         with any special character in the password percent-encoded";
