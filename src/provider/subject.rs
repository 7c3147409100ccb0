//! Whom a short-lived token stands for. That stays the same when the token is renewed.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde::Deserialize;

use crate::base::digest::Digest;

/// The issuer and the subject that a JSON Web Token claims, or what stands for them in a cloud's token.
///
/// We do not check the signature, so anyone can claim any subject. Only the upstream's acceptance proves the claim.
#[derive(Deserialize)]
pub struct Subject {
    #[serde(rename = "iss")]
    issuer: String,
    #[serde(rename = "sub")]
    name: String,
}

impl Subject {
    pub(super) fn new(issuer: &str, name: &str) -> Self {
        Self { issuer: issuer.to_owned(), name: name.to_owned() }
    }

    /// A short-term key for Bedrock is a signed URL, and some clients make one for each request. All those that were
    /// signed with the same access key stand for the same caller.
    pub(super) fn of_bedrock_key(key: &str) -> Option<Self> {
        let url = STANDARD_NO_PAD.decode(key.strip_prefix("bedrock-api-key-")?.trim_end_matches('=')).ok()?;
        let query = url.splitn(2, |byte| *byte == b'?').nth(1)?;
        let mut scopes =
            form_urlencoded::parse(query).filter(|(name, _)| name.eq_ignore_ascii_case("x-amz-credential"));
        let (Some((_, scope)), None) = (scopes.next(), scopes.next()) else { return None };
        Some(Self::new("aws access key", scope.split_once('/')?.0))
    }

    /// Returns `None` unless the key is a signed token with both claims.
    pub fn of(key: &str) -> Option<Self> {
        let (header, rest) = key.split_once('.')?;
        let (claims, signature) = rest.split_once('.')?;
        if header.is_empty() || signature.is_empty() || signature.contains(['.', ',', ' ']) {
            return None;
        }
        let claims = URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?;
        let subject: Self = serde_json::from_slice(&claims).ok()?;
        (!subject.issuer.is_empty() && !subject.name.is_empty()).then_some(subject)
    }

    pub fn digest(&self) -> Digest {
        Digest::of_all([&self.issuer, &self.name])
    }
}

/// How a subject's name in reports begins.
pub const NAME_PREFIX: &str = "subject-";

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(claims: &str, signature: &str) -> Option<Digest> {
        Subject::of(&format!("e30.{}.{signature}", URL_SAFE_NO_PAD.encode(claims))).map(|subject| subject.digest())
    }

    #[test]
    fn only_the_issuer_and_the_subject_count() {
        let first = digest(r#"{"iss":"ab","sub":"c","exp":1}"#, "one").unwrap();
        assert_eq!(digest(r#"{"exp":2, "sub":"\u0063", "iss":"ab"}"#, "two"), Some(first));
        for other in [r#"{"iss":"ab","sub":"d"}"#, r#"{"iss":"x","sub":"c"}"#, r#"{"iss":"a","sub":"bc"}"#] {
            assert_ne!(digest(other, "one").unwrap(), first, "{other}");
        }
    }

    #[test]
    fn a_token_that_is_unsigned_or_unclear_has_no_subject() {
        let unclear = [
            r#"{"iss":"a"}"#,
            r#"{"sub":"b"}"#,
            r#"{"iss":"a","sub":""}"#,
            r#"{"iss":"a","sub":7}"#,
            r#"{"iss":"a","sub":"b","sub":"c"}"#,
            "not JSON",
        ];
        for claims in unclear {
            assert_eq!(digest(claims, "signed"), None, "{claims}");
        }
        for signature in ["", "more.parts", "signed, Bearer second"] {
            assert_eq!(digest(r#"{"iss":"a","sub":"b"}"#, signature), None, "{signature}");
        }
    }
}
