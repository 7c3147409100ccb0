//! Thought signatures. Of a turn's calls only the first has one, and the API refuses the turn if that comes back without.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bytes::Bytes;

use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{edited, set};
use crate::wire::outline::IssuedId;
use crate::wire::spelling;

const KEY: &str = "thoughtSignature";

/// What the API takes in place of a signature, as text or in base64. These are the same for everyone.
const PLACEHOLDERS: [&str; 2] = ["skip_thought_signature_validator", "context_engineering_is_the_way_to_go"];

/// A real signature has more characters than this. A shorter one was made up by a client.
const MIN_LENGTH: usize = 40;

/// The id of a part's signature. Returns `None` if it has none, or a placeholder.
pub fn id(part: Json) -> Option<IssuedId> {
    let written = spelling::get(part, KEY)?.text()?;
    // Python's SDK sends a signature back in the URL-safe alphabet.
    let standard = written.trim_end_matches('=').replace('-', "+").replace('_', "/");
    let is_placeholder = |text: &&str| *text == written || STANDARD_NO_PAD.encode(text) == standard;
    if standard.is_empty() || PLACEHOLDERS.iter().any(is_placeholder) {
        return None;
    }
    Some(IssuedId { digest: Digest::of(&standard), long: standard.len() >= MIN_LENGTH })
}

/// The call with a placeholder, unless it has a signature.
///
/// When a turn's first call is hidden, its signature is hidden with it. The client's first call then gets a placeholder, so
/// that the API takes the client's history even without what we would restore.
pub fn or_placeholder(call: &Bytes) -> Bytes {
    if spelling::get(Json::known(call), KEY).is_some() {
        return call.clone();
    }
    edited(call, vec![set(KEY, quote(&STANDARD.encode(PLACEHOLDERS[0])))])
}

/// The call without any placeholder, for when it follows the signed call again.
pub fn without_placeholder(call: &Bytes) -> Bytes {
    let part = Json::known(call);
    match part.members().find(|member| spelling::is_field(member.key, KEY)) {
        Some(member) if id(part).is_none() => edited(call, vec![(&Some(member.key).word(), None)]),
        _ => call.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id_of(key: &str, signature: &str) -> Option<IssuedId> {
        id(Json::known(format!(r#"{{"{key}":"{signature}"}}"#).as_bytes()))
    }

    #[test]
    fn a_signature_is_the_same_in_either_spelling_and_alphabet() {
        let standard = id_of("thoughtSignature", &("a+b/".repeat(12) + "cQ==")).unwrap();
        assert!(standard.long);
        assert_eq!(id_of("thought_signature", &("a-b_".repeat(12) + "cQ")), Some(standard));
    }

    #[test]
    fn a_placeholder_is_no_id() {
        for text in PLACEHOLDERS {
            assert_eq!([id_of(KEY, text), id_of(KEY, &STANDARD.encode(text))], [None, None], "{text}");
        }
    }
}
