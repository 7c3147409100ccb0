//! The price of the usage that a provider reports.

use std::sync::Arc;

use super::tokens::{ByKind, Prices, Tokens};
use super::usage::Usage;
use super::{Model, Pricing};

/// What one model call cost.
#[derive(Clone, Debug)]
pub struct Charge {
    /// All the tokens that were billed, over every iteration of the call.
    pub tokens: Tokens,
    /// `None` if any part of the call has no price.
    pub dollars: Option<f64>,
    /// The model at whose prices the call was charged.
    pub model: Arc<Model>,
    pub usage: Usage,
}

impl Charge {
    /// Prices a call. `asked` is the model that the request named, `served_by` is the name in the reply, and `find`
    /// looks a model up by name.
    pub fn of(usage: Usage, served_by: &str, asked: &Arc<Model>, find: impl Fn(&str) -> Arc<Model>) -> Self {
        // The request may name a deployment that has no price, while the reply names the model behind it.
        let model = if asked.pricing.is_some() { asked.clone() } else { find(served_by) };

        let whole_call = [(None, usage.tokens)];
        let iterations = if usage.iterations.is_empty() { &whole_call[..] } else { &usage.iterations };
        let mut tokens = Tokens::default();
        let mut dollars = model.pricing.as_ref().map(|pricing| pricing.fees_for(&usage));
        for (name, used) in iterations {
            let price = match name.as_deref() {
                None => model.price(used, &usage),
                // The serving model may be priced only under the name that the request used.
                Some(name) if name == served_by => find(name).price(used, &usage).or_else(|| model.price(used, &usage)),
                Some(name) => find(name).price(used, &usage),
            };
            dollars = dollars.zip(price).map(|(sum, price)| sum + price);
            tokens += *used;
        }

        // A price that the upstream states is better than any that we work out.
        let stated = usage.dollars.filter(|stated| *stated >= 0.0 && stated.is_finite());
        Self { tokens, dollars: stated.or(dollars), model, usage }
    }

    /// What other tokens would have cost in this call.
    pub fn price(&self, tokens: &Tokens) -> Option<f64> {
        self.model.price(tokens, &self.usage)
    }
}

impl Model {
    /// The dollars for these tokens, under the conditions of the call that reported `usage`.
    fn price(&self, tokens: &Tokens, usage: &Usage) -> Option<f64> {
        let prices = self.pricing.as_ref()?.prices_for(tokens.prompt(), &usage.conditions);
        Some(tokens.dollars(&prices))
    }
}

impl Pricing {
    /// The prices in a call with a prompt of this size, under conditions such as `service_tier=priority`.
    pub fn prices_for(&self, prompt_tokens: u64, conditions: &[String]) -> Prices {
        let prices = match self.long_prompt {
            Some((threshold, prices)) if prompt_tokens > threshold => prices,
            _ => self.prices,
        };
        let mut factor = 1.0;
        for (condition, multiplier) in &self.multipliers {
            if conditions.contains(condition) {
                factor *= multiplier;
            }
        }
        ByKind(prices.0.map(|price| price * factor))
    }

    /// The dollars for a call's uses of server tools.
    fn fees_for(&self, usage: &Usage) -> f64 {
        let mut dollars = 0.0;
        for (counter, uses) in &usage.uses {
            if let Some((_, fee)) = self.fees.iter().find(|(name, _)| name == counter) {
                dollars += fee * *uses as f64;
            }
        }
        dollars
    }
}
