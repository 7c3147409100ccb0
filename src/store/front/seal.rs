//! Hidden turns can hold user data. So the store has only a hash of an entry's key, and the entry is encrypted
//! under another value derived from it. Only someone who holds the conversation can read it.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;

use crate::conversation::entry::Key;
use crate::digest::Digest;

pub struct Seal {
    pub slot: Digest,
    secret: [u8; 32],
}

impl Seal {
    pub fn new(key: Key) -> Self {
        let mut derived = [0; 48];
        blake3::Hasher::new()
            .update(b"warmfront journal entry")
            .update(&key.material.0)
            .finalize_xof()
            .fill(&mut derived);
        Self { slot: Digest(std::array::from_fn(|at| derived[32 + at])), secret: std::array::from_fn(|at| derived[at]) }
    }

    pub fn close(&self, plain: &[u8]) -> Option<Bytes> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut sealed = Vec::with_capacity(plain.len() + 32);
        sealed.extend_from_slice(plain);
        self.cipher()?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?;
        sealed.extend(nonce);
        Some(sealed.into())
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (sealed, nonce) = sealed.split_last_chunk()?;
        let mut plain = sealed.to_vec();
        let length =
            self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut plain).ok()?.len();
        plain.truncate(length);
        Some(plain)
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &self.secret).ok().map(LessSafeKey::new)
    }
}
