//! Who may read the admin port.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::Authority;
use http::{HeaderMap, Request, Uri, header};

/// The rule that a request must pass.
pub enum Access {
    /// It must present the token with this hash. Hashes are compared because that takes constant time.
    Token(blake3::Hash),
    /// It must address this machine by a local name. The port has no token and is bound to loopback, where a web page
    /// could still reach it through DNS rebinding, under the page's own name.
    LocalNames,
    Open,
}

/// Why a request was refused.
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
            Self::Token(expected) if presented_token(request) != Some(*expected) => Err(Denial::NeedsToken),
            Self::LocalNames if !is_addressed_locally(request.uri(), request.headers()) => Err(Denial::ForeignHost),
            _ => Ok(()),
        }
    }
}

/// The hash of a bearer token, or of the password that a browser asks its user for.
fn presented_token(request: &Request<()>) -> Option<blake3::Hash> {
    let authorization = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = authorization.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(blake3::hash(credentials.trim().as_bytes())),
        "basic" => {
            let user_and_password = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            let colon = user_and_password.iter().position(|byte| *byte == b':')?;
            Some(blake3::hash(&user_and_password[colon + 1..]))
        }
        _ => None,
    }
}

/// The host and the port that a request names. HTTP/2 has them in the URI.
pub fn addressed_to(uri: &Uri, headers: &HeaderMap) -> Option<Authority> {
    match uri.authority() {
        Some(authority) => Some(authority.clone()),
        None => Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok(),
    }
}

/// Whether a request names this machine in a way that no web page can make its own.
pub fn is_addressed_locally(uri: &Uri, headers: &HeaderMap) -> bool {
    match addressed_to(uri, headers) {
        Some(authority) => is_local_name(authority.host()),
        // A browser always names the host, so a request that names none is not from a web page.
        None => !headers.contains_key(header::HOST),
    }
}

/// Rebinding needs a name that the attacker's DNS server answers for, so any literal address is safe.
fn is_local_name(host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    host == "localhost" || host.ends_with(".localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
