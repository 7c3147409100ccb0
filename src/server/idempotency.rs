//! Gives each call of our own its own idempotency key.
//!
//! A gateway that honours such keys answers a repeated one with the earlier reply, or refuses it if the body differs.
//! So only a request's first call may carry the client's key.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::base::digest::Digest;
use crate::base::splice::Rope;

/// Replaces each of the client's keys with one derived from it, or adds a random key if the client sent none.
///
/// `serial` tells apart calls that have the same body. If the client repeats its request and that leads to the same
/// call, the call has the same key, and so is not paid for twice.
pub fn give_own_key(headers: &mut HeaderMap, serial: u64, body: &Rope) {
    let mut has_key = false;
    for (name, value) in headers.iter_mut() {
        if is_key(name) {
            *value = derive(value.as_bytes(), serial, body);
            has_key = true;
        }
    }
    if !has_key {
        headers.insert(USUAL_NAME, as_uuid(rand::random()));
    }
}

/// Gateways spell it in many ways, such as `X-Idempotency-Key`, `Idempotency-Token` and `Idempotence-Key`.
fn is_key(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.contains("idempoten") && ["key", "token", "id"].iter().any(|ending| name.ends_with(ending))
}

fn derive(clients_key: &[u8], serial: u64, body: &Rope) -> HeaderValue {
    let mut hasher = blake3::Hasher::new_keyed(blake3::hash(clients_key).as_bytes());
    hasher.update(&serial.to_le_bytes());
    for span in body.clone().into_spans() {
        hasher.update(&span);
    }
    as_uuid(Digest::from(hasher.finalize()).0)
}

/// Some gateways take only a version 4 UUID.
fn as_uuid(mut bytes: [u8; 16]) -> HeaderValue {
    bytes[6] = 0x40 | (bytes[6] & 0x0f);
    bytes[8] = 0x80 | (bytes[8] & 0x3f);
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    HeaderValue::try_from(uuid).unwrap_or(HeaderValue::from_static(""))
}

const USUAL_NAME: HeaderName = HeaderName::from_static("idempotency-key");

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn a_derived_key_changes_with_the_clients_key_the_serial_and_the_body_and_nothing_else() {
        let key =
            |client: &str, serial, body: &'static str| derive(client.as_bytes(), serial, &Bytes::from(body).into());
        assert_eq!(key("a", 1, "{}"), key("a", 1, "{}"));
        for other in [key("b", 1, "{}"), key("a", 2, "{}"), key("a", 1, "[]")] {
            assert_ne!(other, key("a", 1, "{}"));
        }
    }
}
