//! Secrets: words of one length that can be found in any body, and that fit in a tool's name or in base64.

use std::collections::{BTreeMap, BTreeSet};

pub type Secrets = BTreeSet<String>;

/// The secrets of one user, with the place in which each was planted.
pub struct Planted {
    seed: u64,
    places: BTreeMap<String, String>,
}

impl Planted {
    pub fn new(seed: u64) -> Planted {
        Planted { seed, places: BTreeMap::new() }
    }

    /// A new secret, for this place.
    pub fn plant(&mut self, place: &str) -> String {
        let secret = format!("{PREFIX}{:07}{:03}", self.seed % 10_000_000, self.places.len());
        self.places.insert(secret.clone(), place.into());
        secret
    }

    pub fn all(&self) -> Secrets {
        self.places.keys().cloned().collect()
    }

    pub fn place_of(&self, secret: &str) -> &str {
        self.places.get(secret).map_or("another seed's secret", String::as_str)
    }
}

pub fn found_in(text: &str) -> Secrets {
    let words = text.match_indices(PREFIX).filter_map(|(start, _)| text.get(start..start + LENGTH));
    words.filter(|word| word[PREFIX.len()..].bytes().all(|byte| byte.is_ascii_digit())).map(str::to_owned).collect()
}

/// Puts a harmless word of the same length in place of each of these secrets.
pub fn redact(text: &str, secrets: &Secrets) -> String {
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, &secret.replace(PREFIX, "public")))
}

const PREFIX: &str = "canary";
const LENGTH: usize = 16;
