//! Turns bytes into tokens, at rates learned from the usage that the provider reports.

use serde::{Deserialize, Serialize};

use crate::cache::chain::PrefixChain;

/// Tokens for one byte, before any are reported.
pub const USUAL_RATIO: f64 = 1.0 / 3.7;

#[derive(Clone, Copy, Debug)]
pub struct TokenEstimator {
    preamble: f64,
    pub tools: f64,
    pub text: f64,
}

/// The sums for a least-squares fit of two ratios: schemas and prose tokenise differently.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Calibration {
    pub count: f64,
    pub share: f64,
    pub share_squared: f64,
    pub ratio: f64,
    pub product: f64,
}

/// A prompt's share of tool bytes, and its tokens for each byte.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    share: f64,
    ratio: f64,
}

impl TokenEstimator {
    /// The tokens up to the end of a segment.
    pub fn tokens(&self, chain: &PrefixChain, at: usize) -> u64 {
        let weight = chain.segment(at).weight;
        let tools = weight.min(chain.tool_weight());
        (self.overhead(chain) + tools as f64 * self.tools + (weight - tools) as f64 * self.text).round() as u64
    }

    /// The tokens of the first `count` segments.
    pub fn first(&self, chain: &PrefixChain, count: usize) -> u64 {
        count.checked_sub(1).map_or(0, |last| self.tokens(chain, last))
    }

    pub fn total(&self, chain: &PrefixChain) -> u64 {
        self.first(chain, chain.len())
    }

    /// `None` for a count that bytes cannot explain, as when the provider adds documents or search results.
    pub fn sample(&self, chain: &PrefixChain, reported: u64) -> Option<Sample> {
        let weight = chain.segment(chain.len().checked_sub(1)?).weight as f64;
        let ratio = (reported as f64 - self.overhead(chain)) / weight;
        (weight > 1000.0 && (0.1..0.7).contains(&ratio))
            .then(|| Sample { share: chain.tool_weight() as f64 / weight, ratio })
    }

    /// This scale, corrected so that it gives the count that was reported for one prompt.
    #[must_use]
    pub fn fitted(self, chain: &PrefixChain, reported: u64) -> Self {
        let (total, tools) = (self.total(chain) as f64, self.first(chain, chain.tools.ends.len()) as f64);
        let text = self.text * (reported as f64 - tools) / (total - tools);
        if text >= self.text / 2.0 && text.is_finite() {
            return Self { text, ..self };
        }
        let factor = reported as f64 / total.max(1.0);
        Self { preamble: self.preamble * factor, tools: self.tools * factor, text: self.text * factor }
    }

    fn overhead(&self, chain: &PrefixChain) -> f64 {
        let deferral = if chain.tools.deferred > 0 { 1.0 + DEFERRAL_PREAMBLE } else { 1.0 };
        if chain.tools.ends.is_empty() { 0.0 } else { self.preamble * deferral }
    }
}

impl Calibration {
    pub fn add(&mut self, Sample { share, ratio }: Sample) {
        let sums = [&mut self.count, &mut self.share, &mut self.share_squared, &mut self.ratio, &mut self.product];
        for (sum, value) in sums.into_iter().zip([1.0, share, share * share, ratio, share * ratio]) {
            *sum = *sum * 0.999 + value;
        }
    }

    pub fn estimator(&self, tool_preamble: u32) -> TokenEstimator {
        let count = self.count.max(f64::MIN_POSITIVE);
        let (share, ratio) = (self.share / count, (self.ratio + USUAL_RATIO * 0.1) / (self.count + 0.1));
        // Until prompts differ in their share of tools, nothing tells the two ratios apart.
        let spread = self.share_squared - self.share * share + 0.5;
        let slope = ((self.product - self.ratio * share) / spread).clamp(-ratio / 2.0, ratio / 2.0);
        TokenEstimator {
            preamble: f64::from(tool_preamble),
            tools: ratio + slope * (1.0 - share),
            text: ratio - slope * share,
        }
    }
}

/// What the first deferred tool adds, as a share of the preamble for tools.
const DEFERRAL_PREAMBLE: f64 = 0.19;
