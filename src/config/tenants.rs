//! The `[tenants]` section, which names each team by the hashes of its keys.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::values;
use crate::base::label;
use crate::provider::subject;

/// How the name of a tenant that is only a key begins.
pub const KEY_PREFIX: &str = "key-";

/// The name of the tenant that each listed key belongs to.
#[derive(Clone, Default)]
pub struct Tenants(HashMap<KeyHash, Arc<str>>);

/// The SHA-256 of a key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct KeyHash([u8; 32]);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TenantName(Arc<str>);

impl fmt::Debug for Tenants {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} keys", self.0.len())
    }
}

impl Tenants {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name_of(&self, key: &str) -> Option<&Arc<str>> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&KeyHash::of(key))
    }
}

impl KeyHash {
    fn of(key: &str) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, key.as_bytes()).as_ref());
        Self(hash)
    }

    fn parse(text: &str) -> Option<Self> {
        let digits = text.trim().strip_prefix("sha256:")?;
        let mut hash = [0; 32];
        const_hex::decode_to_slice(digits, &mut hash).ok()?;
        Some(Self(hash))
    }
}

impl<'de> Deserialize<'de> for Tenants {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut names = HashMap::new();
        for (TenantName(name), KeyHashes(hashes)) in BTreeMap::deserialize(input)? {
            for hash in hashes {
                if let Some(other) = names.insert(hash, name.clone()).filter(|other| *other != name) {
                    return Err(D::Error::custom(format!("the tenants `{other}` and `{name}` list the same key")));
                }
            }
        }
        Ok(Self(names))
    }
}

impl<'de> Deserialize<'de> for TenantName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = String::deserialize(input)?;
        if name.trim().is_empty() || label(&name) != name {
            return Err(D::Error::custom("a tenant's name must have from 1 to 128 bytes"));
        }
        let has_our_prefix = [KEY_PREFIX, subject::NAME_PREFIX].iter().any(|prefix| {
            name.strip_prefix(prefix).is_some_and(|rest| rest.len() == 12 && u64::from_str_radix(rest, 16).is_ok())
        });
        if has_our_prefix || name == "none" || name == "other" {
            return Err(D::Error::custom(format!("reports and metrics have their own use for the name `{name}`")));
        }
        Ok(Self(name.into()))
    }
}

/// One tenant's list.
struct KeyHashes(Vec<KeyHash>);

impl<'de> Deserialize<'de> for KeyHashes {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let hashes: Vec<KeyHash> = values::checked(input, HASHES, |list| {
            list.as_array()?.iter().map(|hash| KeyHash::parse(hash.as_str()?)).collect()
        })?;
        // This is what the command prints when its variable is not set, and it would name every request with no key.
        if hashes.contains(&KeyHash::of("")) {
            return Err(D::Error::custom("one of these is the hash of an empty key"));
        }
        Ok(Self(hashes))
    }
}

const HASHES: &str = "a list of hashes of keys, each \"sha256:\" and the 64 digits that \
                      `printf %s \"$KEY\" | sha256sum` prints";
