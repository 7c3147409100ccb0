//! The forms in which Bedrock names a model.

use crate::provider::cloud::Zone;

/// A base id, an inference profile, or the ARN of either.
#[derive(Debug, PartialEq, Eq)]
pub struct ModelId<'a> {
    /// Where a profile may run the model, such as `global` or `eu`. It is empty for a base id.
    geography: &'a str,
    /// Such as `anthropic.claude-haiku-4-5-20251001-v1:0`.
    pub base: &'a str,
}

impl<'a> ModelId<'a> {
    /// Returns `None` for an id that does not name its model, such as an application inference profile's.
    pub fn parse(id: &'a str) -> Option<Self> {
        let id = if id.starts_with("arn:") {
            id.split_once(":foundation-model/").or_else(|| id.split_once(":inference-profile/"))?.1
        } else {
            id
        };
        let (first, rest) = id.split_once('.')?;
        // A model's own name may have dots too, but it has a digit or a hyphen before the first of them.
        let is_maker = |word: &str| word.bytes().all(|byte| byte.is_ascii_lowercase());
        match rest.split_once('.') {
            Some((second, _)) if is_maker(second) => Some(Self { geography: first, base: rest }),
            _ if is_maker(first) => Some(Self { geography: "", base: id }),
            _ => None,
        }
    }

    pub fn is_claude(&self) -> bool {
        self.base.starts_with("anthropic.")
    }

    /// The name in our table of models. Returns `None` for the makers whose own prices do not hold on Bedrock.
    pub fn makers_name(&self) -> Option<&'a str> {
        let (maker, name) = self.base.split_once('.')?;
        if !["anthropic", "openai", "amazon"].contains(&maker) {
            return None;
        }
        let name = name.split(':').next()?;
        match name.rsplit_once("-v") {
            Some((stem, version)) if version.parse::<u8>().is_ok() => Some(stem),
            _ => Some(name),
        }
    }

    pub(super) fn zone(&self) -> Zone {
        match self.geography {
            "global" => Zone::Global,
            "us-gov" => Zone::Government,
            _ => Zone::Regional,
        }
    }
}
