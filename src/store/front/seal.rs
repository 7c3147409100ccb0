//! Encrypts records, because hidden turns can hold user data and definitions can hold credentials.
//!
//! The store has only a hash of a record's key, and the record is encrypted under another value that is derived from
//! the key. So only someone who holds the conversation can read what we keep of it.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::base::digest::Digest;
use crate::store::records::Versioned;
use crate::store::{Owner, Record, Stored, Write};

/// The place and the secret of the record with one key.
pub struct Seal {
    /// What the store knows the record by.
    pub slot: Digest,
    secret: [u8; 32],
}

impl Seal {
    pub fn new(key: Digest) -> Self {
        let mut derived = blake3::Hasher::new().update(b"warmfront journal entry").update(&key.0).finalize_xof();
        let mut seal = Self { slot: Digest::default(), secret: [0; 32] };
        derived.fill(&mut seal.secret);
        derived.fill(&mut seal.slot.0);
        seal
    }

    /// Encrypts an encoded value. The record holds the ciphertext, the tag, and then the nonce.
    pub fn close(&self, plain: &[u8], write: Write, owner: Owner) -> Option<Record> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut sealed = Vec::with_capacity(plain.len() + 32);
        sealed.extend_from_slice(plain);
        self.cipher()?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?;
        sealed.extend(nonce);
        Some(Record { key: self.slot, value: sealed.into(), write, owner })
    }

    /// Decrypts and decodes a stored value. Returns `None` if it is damaged.
    pub fn open<T: Versioned>(&self, stored: &Stored) -> Option<T> {
        let (sealed, nonce) = stored.value.split_last_chunk()?;
        let mut buffer = sealed.to_vec();
        let plain =
            self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut buffer).ok()?;
        T::decode(plain)
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &self.secret).ok().map(LessSafeKey::new)
    }
}
