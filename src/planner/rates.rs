//! The prices that the planner weighs.

use crate::model::tokens::{Lifetime, TokenKind};
use crate::model::{CacheStyle, Model};
use crate::wire::Api;

/// Dollars for one token.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub input: f64,
    pub read: f64,
    pub output: f64,
    pub short: WritePrice,
    pub long: Option<WritePrice>,
    /// Dollars that it is worth to spare the user one more model call.
    pub wait: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct WritePrice {
    pub lifetime: Lifetime,
    pub price: f64,
}

impl Rates {
    /// A model with no price is planned at typical ones. They weigh choices, and are never reported.
    pub fn new(model: &Model, api: Api, wait: f64) -> Self {
        let caching = model.caching;
        let prices =
            model.pricing.as_ref().map(|pricing| pricing.prices).filter(|prices| prices[TokenKind::Input] > 0.0);
        let price = |kind, times_input: f64| prices.map_or(TYPICAL_INPUT * times_input, |prices| prices[kind]);
        let write =
            |lifetime, times_input| WritePrice { lifetime, price: price(TokenKind::Write(lifetime), times_input) };
        let automatic = caching.style == CacheStyle::Automatic;
        Self {
            input: price(TokenKind::Input, 1.0),
            read: price(TokenKind::Read, 0.1),
            output: price(TokenKind::Output, 5.0),
            short: write(caching.short, if automatic { 1.0 } else { 1.25 }),
            long: caching
                .long
                .filter(|_| !automatic && api.rules().marker_lifetimes)
                .map(|lifetime| write(lifetime, 2.0)),
            wait,
        }
    }

    /// The long lifetime is a bet on later requests. At these rates it is made only if it should pay several times over.
    #[must_use]
    pub fn wary(self) -> Self {
        let dearer =
            |long: WritePrice| WritePrice { price: long.price + (long.price - self.short.price) * WARINESS, ..long };
        Self { long: self.long.map(dearer), ..self }
    }

    pub fn write(&self, lifetime: Option<Lifetime>) -> WritePrice {
        self.long.filter(|long| Some(long.lifetime) == lifetime).unwrap_or(self.short)
    }
}

const TYPICAL_INPUT: f64 = 2e-6;
const WARINESS: f64 = 3.0;
