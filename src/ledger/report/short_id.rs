//! The short hashes by which reports group requests.

use std::fmt;

use serde::{Serialize, Serializer};
use twox_hash::XxHash3_128;

use crate::base::digest::Digest;

/// 64 bits of a hash, which tell the lines of a report apart. It is shown as the same digits as [`Digest::short`].
///
/// The ledger stores these as keys, so the hash function must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShortId(pub u64);

impl ShortId {
    /// The id of a name.
    pub fn of(text: &str) -> Self {
        Self(XxHash3_128::oneshot(text.as_bytes()) as u64)
    }

    /// The id of the pair of `self` and `other`, in that order.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let pair = [self.0.to_le_bytes(), other.0.to_le_bytes()];
        Self(XxHash3_128::oneshot(pair.as_flattened()) as u64)
    }

    /// The id of a model at one upstream.
    pub fn of_model(upstream: &str, model: &str) -> Self {
        Self::of(upstream).and(Self::of(model))
    }
}

impl From<Digest> for ShortId {
    fn from(digest: Digest) -> Self {
        Self((u128::from_be_bytes(digest.0) >> 64) as u64)
    }
}

impl fmt::Display for ShortId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:012x}", self.0 >> 16)
    }
}

impl Serialize for ShortId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
