//! The price of the usage that a provider reports.

use std::sync::Arc;

use super::usage::Usage;
use crate::model::tokens::{ByKind, Prices, Tokens};
use crate::model::{Model, Pricing};

/// One model call.
#[derive(Clone, Debug)]
pub struct Charge {
    pub tokens: Tokens,
    /// `None` if any of it has no price.
    pub dollars: Option<f64>,
    pub model: Arc<Model>,
    pub usage: Usage,
}

impl Charge {
    /// A deployment's name may be unpriced where its model's is not.
    pub fn of(usage: Usage, served_by: &str, asked: &Arc<Model>, find: impl Fn(&str) -> Arc<Model>) -> Self {
        let model = if asked.pricing.is_some() { asked.clone() } else { find(served_by) };
        let whole = [(None, usage.tokens)];
        let (mut tokens, mut dollars) =
            (Tokens::default(), model.pricing.as_ref().map(|pricing| pricing.fees_for(&usage)));
        for (name, used) in if usage.iterations.is_empty() { &whole[..] } else { &usage.iterations } {
            let other = name
                .as_deref()
                .map(&find)
                .filter(|other| other.pricing.is_some() || name.as_deref() != Some(served_by));
            let price = other.as_ref().unwrap_or(&model).pricing.as_ref().map(|pricing| pricing.dollars(used, &usage));
            dollars = dollars.zip(price).map(|(sum, price)| sum + price);
            tokens += *used;
        }
        Self {
            tokens,
            dollars: usage.dollars.filter(|stated| *stated >= 0.0 && stated.is_finite()).or(dollars),
            model,
            usage,
        }
    }

    /// What other tokens would have cost in this call.
    pub fn price(&self, tokens: &Tokens) -> Option<f64> {
        self.model.pricing.as_ref().map(|pricing| pricing.dollars(tokens, &self.usage))
    }
}

impl Pricing {
    pub fn prices_for(&self, prompt_tokens: u64, conditions: &[String]) -> Prices {
        let long = self.long_prompt.filter(|(above, _)| prompt_tokens > *above);
        let met = self.multipliers.iter().filter(|(condition, _)| conditions.contains(condition));
        let factor: f64 = met.map(|(_, factor)| factor).product();
        ByKind(long.map_or(self.prices, |(_, prices)| prices).0.map(|price| price * factor))
    }

    fn dollars(&self, tokens: &Tokens, usage: &Usage) -> f64 {
        tokens.dollars(&self.prices_for(tokens.prompt(), &usage.conditions))
    }

    fn fees_for(&self, usage: &Usage) -> f64 {
        let fee = |name: &String| self.fees.iter().find(|(counter, _)| counter == name).map_or(0.0, |(_, fee)| *fee);
        usage.uses.iter().map(|(name, count)| fee(name) * *count as f64).fold(0.0, |sum, fee| sum + fee)
    }
}
