//! Hashes that stand for content.

use std::fmt;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

/// A hash of 128 bits. Content is hashed with BLAKE3, and digests are combined with a faster hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        blake3::hash(bytes.as_ref()).into()
    }

    /// The digest of several pieces, which no other way of cutting the same bytes shares.
    pub fn of_all<T: AsRef<[u8]>>(pieces: impl IntoIterator<Item = T>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for piece in pieces {
            hasher.update(piece.as_ref()).update(&(piece.as_ref().len() as u64).to_le_bytes());
        }
        hasher.finalize().into()
    }

    /// Extends a prefix's digest by one more piece. Both sides are BLAKE3 output already, so a fast mix will do.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        Self(XxHash3_128::oneshot([self.0, next.0].as_flattened()).to_le_bytes())
    }

    /// Ties a digest to a name. Nobody can find two names that give the same result, so a client may choose the name
    /// even where the result keys a cache that tenants share.
    #[must_use]
    pub fn named(self, name: impl AsRef<[u8]>) -> Self {
        self.then(Self::of(name))
    }

    /// As [`Self::named`], with a faster hash that does not resist chosen collisions.
    ///
    /// Use it only for our own fixed words, or in a key that already covers the tenant, where a client could confuse
    /// nobody but itself. The keys of stored records are made with it, so its results must never change.
    #[must_use]
    pub fn tagged(self, tag: impl AsRef<[u8]>) -> Self {
        self.then(Self(XxHash3_128::oneshot(tag.as_ref()).to_le_bytes()))
    }

    /// Adds a member to the digest of a set, in which order does not count.
    #[must_use]
    pub fn plus(self, member: Self) -> Self {
        Self(u128::from_le_bytes(self.0).wrapping_add(u128::from_le_bytes(member.0)).to_le_bytes())
    }

    /// Half of the digest, for a comparison in which a collision costs no more than a wrong explanation.
    pub fn low_bits(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }

    /// The first twelve hex digits, which is how logs and reports show a digest.
    pub fn short(self) -> String {
        format!("{:012x}", (u128::from_be_bytes(self.0) >> 80) as u64)
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(std::array::from_fn(|at| hash.as_bytes()[at]))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.short())
    }
}
