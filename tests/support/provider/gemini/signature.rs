//! Thought signatures. They bind nothing of the prompt, and only the platform that issued one takes it back.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};

use super::super::{
    super::{Route, json::hash},
    prompt::{Checked, require},
};

const PLACEHOLDER: &str = "skip_thought_signature_validator";
/// In base64 these bytes are `+/+/`, so that the two alphabets spell every signature differently.
const OPENING: [u8; 3] = [0xfb, 0xff, 0xbf];

pub fn issue(route: Route, nonce: &str) -> String {
    let seal = hash((route, nonce.as_bytes())).to_be_bytes();
    BASE64_STANDARD.encode([&OPENING[..], &seal, nonce.as_bytes()].concat())
}

/// What tells this signature from all others, however it is spelled. The placeholder has nothing.
pub fn check(route: Route, signature: &str) -> Checked<Option<String>> {
    let standard = signature.trim_end_matches('=').replace('-', "+").replace('_', "/");
    let bytes = BASE64_STANDARD_NO_PAD.decode(standard).unwrap_or_default();
    if signature == PLACEHOLDER || bytes == PLACEHOLDER.as_bytes() {
        return Ok(None);
    }
    let (seal, nonce) = bytes.strip_prefix(&OPENING).and_then(|rest| rest.split_at_checked(8)).unwrap_or_default();
    require!(seal == hash((route, nonce)).to_be_bytes(), "Corrupted thought signature.");
    Ok(Some(String::from_utf8_lossy(nonce).into_owned()))
}
