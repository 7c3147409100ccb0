//! The prices that the planner weighs.

use crate::base::time::Time;
use crate::model::tokens::{ByKind, Lifetime, Prices, TokenKind, Tokens};
use crate::model::{CacheStyle, Caching, Model};
use crate::wire::Api;

/// The dollars for one token of input that are assumed for a model with no price.
const TYPICAL_INPUT_PRICE: f64 = 2e-6;

/// One model's prices, in dollars for one token.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// Input that is neither read from the cache nor written to it.
    pub input: f64,
    pub read: f64,
    pub output: f64,
    /// A write with the default lifetime.
    pub short: WritePrice,
    /// A write with the longer lifetime, if we can ask for one.
    pub long: Option<WritePrice>,
    /// The dollars that it is worth to spare the user the wait for one more model call.
    pub wait: f64,
    /// The tokens below which a prefix is not cached, where the provider caches by itself. Otherwise zero.
    pub automatic_minimum: f64,
}

/// The price of writing one token to the cache, and the lifetime that it buys.
#[derive(Clone, Copy, Debug)]
pub struct WritePrice {
    pub lifetime: Lifetime,
    pub price: f64,
}

impl Rates {
    /// A model with no price is planned for at typical prices. Those only weigh choices, and are never reported.
    pub fn new(model: &Model, api: Api, wait: f64, now: Time) -> Self {
        let caching = model.caching;
        let prices = match &model.pricing {
            Some(pricing) if pricing.charges_for_input(now) => pricing.usual_prices(now),
            _ => typical_prices(caching),
        };
        let write = |lifetime| WritePrice { lifetime, price: prices[TokenKind::Write(lifetime)] };
        let has_lifetimes = api.rules().marker_lifetimes || model.takes_cache_control;
        let can_choose_lifetime = caching.style != CacheStyle::Automatic && has_lifetimes;
        Self {
            input: prices[TokenKind::Input],
            read: prices[TokenKind::Read],
            output: prices[TokenKind::Output],
            short: write(caching.short),
            long: if can_choose_lifetime { caching.long.map(write) } else { None },
            wait,
            automatic_minimum: if caching.style == CacheStyle::Automatic { caching.minimum.into() } else { 0.0 },
        }
    }

    /// These rates with the long lifetime made dearer, so that it is chosen only if it should pay so many times over.
    #[must_use]
    pub fn with_premium_times(mut self, odds: f64) -> Self {
        if let Some(long) = &mut self.long {
            long.price += (long.price - self.short.price) * (odds - 1.0);
        }
        self
    }

    /// The dollars for a prompt's tokens.
    pub fn price_of_prompt(&self, tokens: &Tokens) -> f64 {
        let write = |lifetime| tokens[TokenKind::Write(lifetime)] as f64 * self.write(Some(lifetime)).price;
        let writes: f64 = Lifetime::ALL.into_iter().map(write).sum();
        tokens[TokenKind::Input] as f64 * self.input + tokens[TokenKind::Read] as f64 * self.read + writes
    }

    /// The price of a write with this lifetime. Anything but the long lifetime is priced as the short one.
    pub fn write(&self, lifetime: Option<Lifetime>) -> WritePrice {
        match self.long {
            Some(long) if Some(long.lifetime) == lifetime => long,
            _ => self.short,
        }
    }
}

fn typical_prices(caching: Caching) -> Prices {
    let mut prices: Prices = ByKind::default();
    prices[TokenKind::Input] = TYPICAL_INPUT_PRICE;
    prices[TokenKind::Read] = TYPICAL_INPUT_PRICE * 0.1;
    prices[TokenKind::Output] = TYPICAL_INPUT_PRICE * 5.0;
    if let Some(long) = caching.long {
        prices[TokenKind::Write(long)] = TYPICAL_INPUT_PRICE * 2.0;
    }
    // A provider that caches by itself charges nothing extra for a write.
    let short_premium = if caching.style == CacheStyle::Automatic { 1.0 } else { 1.25 };
    prices[TokenKind::Write(caching.short)] = TYPICAL_INPUT_PRICE * short_premium;
    prices
}
