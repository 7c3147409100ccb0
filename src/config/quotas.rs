//! An upstream's `quotas`. The clouds' replies do not name their limits, so the operator may.

use std::collections::HashMap;
use std::num::NonZeroU64;

use serde::Deserialize;

/// The limits for one minute, by the model's name in reports.
#[derive(Debug, Default, Deserialize)]
pub struct Quotas(HashMap<String, QuotaKeys>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct QuotaKeys {
    requests: Option<NonZeroU64>,
    input_tokens: Option<NonZeroU64>,
    output_tokens: Option<NonZeroU64>,
    tokens: Option<NonZeroU64>,
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A model's limits on requests, input tokens, output tokens, and those two together.
    pub fn of(&self, model: &str) -> [Option<u64>; 4] {
        let Some(keys) = self.0.get(model) else { return [None; 4] };
        [keys.requests, keys.input_tokens, keys.output_tokens, keys.tokens].map(|limit| limit.map(NonZeroU64::get))
    }
}
