//! Who may read the admin port.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::Authority;
use http::{Request, header};

pub enum Access {
    /// The hash of the token, as hashes compare in constant time.
    Token(blake3::Hash),
    /// Bound to loopback with no token. A web page could still reach it under a name of its own, by DNS rebinding.
    LocalNames,
    Open,
}

pub enum Denial {
    NeedsToken,
    ForeignHost,
}

impl Access {
    pub fn new(token: Option<&str>, bound_to: IpAddr) -> Self {
        match token {
            Some(token) => Self::Token(blake3::hash(token.as_bytes())),
            None if bound_to.is_loopback() => Self::LocalNames,
            None => Self::Open,
        }
    }

    pub fn check(&self, request: &Request<()>) -> Result<(), Denial> {
        match self {
            Self::Token(token) if presented(request) != Some(*token) => Err(Denial::NeedsToken),
            Self::LocalNames if !is_local(request) => Err(Denial::ForeignHost),
            _ => Ok(()),
        }
    }
}

/// A bearer token, or the password that a browser asks its user for.
fn presented(request: &Request<()>) -> Option<blake3::Hash> {
    let (scheme, value) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(blake3::hash(value.trim().as_bytes())),
        "basic" => BASE64_STANDARD.decode(value.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(blake3::hash),
        _ => None,
    }
}

/// Rebinding needs a name that the attacker's DNS answers for, so any literal address is safe.
fn is_local(request: &Request<()>) -> bool {
    let named = request.headers().get(header::HOST).map(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(authority) = request.uri().authority().cloned().map(Some).or(named) else { return true };
    authority.is_some_and(|authority| {
        let host = authority.host().to_ascii_lowercase();
        host == "localhost" || host.ends_with(".localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
