//! What a provider reports that a model call used.

use super::tokens::Tokens;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub tokens: Tokens,
    pub cache_reported: bool,
    /// The whole bill by model, where the provider gives one that `tokens` does not cover.
    pub iterations: Vec<(Option<String>, Tokens)>,
    /// What changes the price, such as `service_tier=priority`.
    pub conditions: Vec<String>,
    /// Uses of server tools, by their counters' names.
    pub uses: Vec<(String, u64)>,
    /// Whether server tools ran, so that the counts cover several passes over the prompt.
    pub looped: bool,
    /// The price, where the upstream states it.
    pub dollars: Option<f64>,
}
