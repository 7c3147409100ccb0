//! Hidden turns can hold user data, and definitions credentials. So the store has only a hash of a record's key, and
//! the record is encrypted under another value derived from it. Only someone who holds the conversation can read it.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::base::digest::Digest;
use crate::store::{Record, Write};

pub struct Seal {
    pub slot: Digest,
    secret: [u8; 32],
}

impl Seal {
    pub fn new(key: Digest) -> Self {
        let mut derived = [0; 48];
        blake3::Hasher::new().update(b"warmfront journal entry").update(&key.0).finalize_xof().fill(&mut derived);
        Self { slot: Digest(std::array::from_fn(|at| derived[32 + at])), secret: std::array::from_fn(|at| derived[at]) }
    }

    pub fn close(&self, plain: &[u8], write: Write) -> Option<Record> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut sealed = Vec::with_capacity(plain.len() + 32);
        sealed.extend_from_slice(plain);
        self.cipher()?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?;
        sealed.extend(nonce);
        Some(Record { key: self.slot, value: sealed.into(), write })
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
