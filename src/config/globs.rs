//! A list of globs that can say which of them a name matches.

use globset::GlobSet;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::values;

/// Globs of tools' names. The patterns are kept, so that a warning can quote one that matches nothing.
#[derive(Clone, Debug, Default)]
pub struct Globs {
    pub patterns: Vec<String>,
    pub set: GlobSet,
}

impl Globs {
    pub fn new(patterns: Vec<String>) -> Result<Self, globset::Error> {
        Ok(Self { set: values::glob_set(&patterns)?, patterns })
    }
}

impl<'de> Deserialize<'de> for Globs {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::new(values::patterns(input)?).map_err(D::Error::custom)
    }
}
