//! What a provider reports that a model call used.

use super::tokens::Tokens;

/// The usage in one reply, in the same form for every API.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub tokens: Tokens,
    /// Whether the provider said anything about its cache. If it did not, zero tokens read is no evidence of a miss.
    pub cache_reported: bool,
    /// The tokens of each step of the call, with the step's model if it is named. Where the provider lists steps, they
    /// are the whole bill, and `tokens` covers only part of it.
    pub iterations: Vec<(Option<String>, Tokens)>,
    /// The conditions that change the price, such as `service_tier=priority`.
    pub conditions: Vec<String>,
    /// Uses of server tools, by their counters' names.
    pub uses: Vec<(String, u64)>,
    /// Whether server tools ran, so that the counts cover several passes over the prompt.
    pub looped: bool,
    /// The price, where the upstream states it.
    pub dollars: Option<f64>,
}
