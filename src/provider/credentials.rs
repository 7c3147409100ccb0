//! What a request's headers say about its caller.

use http::header::{AUTHORIZATION, HeaderMap, HeaderName};

use super::headers::{self, text};

/// A header in which clients send their key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyHeader {
    Authorization,
    /// Azure's.
    ApiKey,
    /// Anthropic's.
    XApiKey,
    Google,
}

/// A caller's keys, and what they allow us to do. None of it may be stored or logged.
pub struct Credentials<'a> {
    /// The key that the provider goes by. It is empty if the request has none.
    pub key: &'a str,
    /// Whether another header holds a different key.
    pub has_second_key: bool,
    /// The headers that choose among the key's accounts. The provider keeps a separate cache for each.
    pub account: [&'a str; 2],
    /// Whether the key is a consumer's login, which is paid for by the month and not by the token.
    pub is_subscription: bool,
    /// Whether a signature or a checksum covers the body, so that no byte of it can change.
    pub signs_body: bool,
}

impl<'a> Credentials<'a> {
    /// `order` gives the headers in the order in which the provider looks for a key.
    pub(super) fn read(headers: &'a HeaderMap, order: [KeyHeader; 4]) -> Self {
        let keys = order.map(|header| header.read(headers));
        let key = keys.into_iter().find(|key| !key.is_empty()).unwrap_or_default();
        Self {
            key,
            has_second_key: keys.iter().any(|other| !other.is_empty() && *other != key),
            account: [text(headers, &WORKSPACE), text(headers, &ORGANIZATION)],
            is_subscription: KeyHeader::Authorization.read(headers).starts_with("sk-ant-oat")
                || headers::has_beta(headers, "oauth-")
                || headers.contains_key(&CHATGPT_ACCOUNT),
            signs_body: is_aws_signature(text(headers, AUTHORIZATION))
                || BODY_DIGESTS.iter().any(|name| headers.contains_key(name)),
        }
    }
}

impl KeyHeader {
    fn read(self, headers: &HeaderMap) -> &str {
        match self {
            Self::Authorization => authorization_key(text(headers, AUTHORIZATION)),
            Self::ApiKey => text(headers, &API_KEY),
            Self::XApiKey => text(headers, &X_API_KEY),
            Self::Google => text(headers, &GOOGLE_API_KEY),
        }
    }
}

/// The part of an `Authorization` header that stays the same from one request to the next.
fn authorization_key(authorization: &str) -> &str {
    let Some((_scheme, token)) = authorization.split_once(' ') else { return authorization };
    if is_aws_signature(authorization) {
        // The access key's id comes first, and the date and the signature follow the first slash.
        return token.split('/').next().unwrap_or(token);
    }
    token
}

fn is_aws_signature(authorization: &str) -> bool {
    authorization.starts_with("AWS4") && authorization.contains(' ')
}

static API_KEY: HeaderName = HeaderName::from_static("api-key");
static X_API_KEY: HeaderName = HeaderName::from_static("x-api-key");
static GOOGLE_API_KEY: HeaderName = HeaderName::from_static("x-goog-api-key");
static WORKSPACE: HeaderName = HeaderName::from_static("anthropic-workspace-id");
static ORGANIZATION: HeaderName = HeaderName::from_static("openai-organization");
static CHATGPT_ACCOUNT: HeaderName = HeaderName::from_static("chatgpt-account-id");
static BODY_DIGESTS: [HeaderName; 4] = [
    HeaderName::from_static("content-md5"),
    HeaderName::from_static("content-digest"),
    HeaderName::from_static("repr-digest"),
    HeaderName::from_static("digest"),
];
