//! The keys of a `[[model]]` entry that say what the model charges.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::schedule::{Moment, PeakKeys};
use crate::config::values;
use crate::model::media::MediaKind;
use crate::model::pricing::{PriceList, Pricing};
use crate::model::tokens::{ByKind, Lifetime, Prices, TokenKind};

/// Amounts by the name of a condition or a counter.
pub(super) type Amounts = BTreeMap<String, Amount>;

/// One element of `changes`. What it leaves out stays as it was.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ChangeKeys {
    from: Moment,
    prices: Option<PriceKeys>,
    long_prompt: Option<LongPrompt>,
    multipliers: Option<Amounts>,
    fees: Option<Amounts>,
    peak: Option<PeakKeys>,
}

/// The keys that make one price list.
#[derive(Clone, Copy)]
pub(super) struct ListKeys<'a> {
    pub prices: PriceKeys,
    pub long_prompt: Option<LongPrompt>,
    pub multipliers: Option<&'a Amounts>,
    pub fees: Option<&'a Amounts>,
    pub peak: Option<&'a PeakKeys>,
}

impl<'a> ListKeys<'a> {
    /// This list, followed by those that the changes make of it.
    pub fn pricing(mut self, changes: &'a [ChangeKeys], scale: f64) -> Pricing {
        let mut pricing = Pricing { first: self.list(scale), changes: Vec::new() };
        let mut changes: Vec<&ChangeKeys> = changes.iter().collect();
        changes.sort_by_key(|change| change.from.0);
        for change in changes {
            self = Self {
                prices: change.prices.unwrap_or(self.prices),
                long_prompt: change.long_prompt.or(self.long_prompt),
                multipliers: change.multipliers.as_ref().or(self.multipliers),
                fees: change.fees.as_ref().or(self.fees),
                peak: change.peak.as_ref().or(self.peak),
            };
            pricing.changes.push((change.from.0, self.list(scale)));
        }
        pricing
    }

    fn list(self, scale: f64) -> PriceList {
        let long_prices = |long: LongPrompt| self.prices.per_token(scale * long.input.0, scale * long.output.0);
        let mut multipliers = listed(self.multipliers);
        // OpenAI's later models report the priority tier under another name.
        if let Some(stated) = self.multipliers
            && let Some(priority) = stated.get("service_tier=priority")
            && !stated.contains_key(FAST_TIER)
        {
            multipliers.push((FAST_TIER.to_owned(), priority.0));
        }
        PriceList {
            prices: self.prices.per_token(scale, scale),
            media: self.prices.media_per_token(scale),
            long_prompt: self.long_prompt.map(|long| (long.above, long_prices(long))),
            multipliers,
            fees: listed(self.fees),
            peak: self.peak.map(PeakKeys::peak),
        }
    }
}

const FAST_TIER: &str = "service_tier=fast";

fn listed(amounts: Option<&Amounts>) -> Vec<(String, f64)> {
    amounts.into_iter().flatten().map(|(name, amount)| (name.clone(), amount.0)).collect()
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PriceKeys {
    input: Amount,
    cache_read: Option<Amount>,
    cache_write_5m: Option<Amount>,
    cache_write_30m: Option<Amount>,
    cache_write_1h: Option<Amount>,
    cache_write_12h: Option<Amount>,
    output: Amount,
    input_audio: Option<Amount>,
    cache_read_audio: Option<Amount>,
    output_audio: Option<Amount>,
    output_image: Option<Amount>,
}

impl PriceKeys {
    fn media_per_token(&self, scale: f64) -> Vec<(MediaKind, f64)> {
        let prices = [
            (MediaKind::AudioInput, self.input_audio),
            (MediaKind::AudioRead, self.cache_read_audio.or(self.input_audio)),
            (MediaKind::AudioOutput, self.output_audio),
            (MediaKind::ImageOutput, self.output_image),
        ];
        prices.into_iter().filter_map(|(kind, price)| Some((kind, price?.0 * scale / 1e6))).collect()
    }

    fn per_token(&self, input_factor: f64, output_factor: f64) -> Prices {
        let input_side = |price: Option<Amount>| price.unwrap_or(self.input).0 * input_factor;
        ByKind(TokenKind::ALL.map(|kind| {
            let per_million = match kind {
                TokenKind::Input => input_side(None),
                TokenKind::Read => input_side(self.cache_read),
                TokenKind::Write(Lifetime::FiveMinutes) => input_side(self.cache_write_5m),
                TokenKind::Write(Lifetime::HalfHour) => input_side(self.cache_write_30m),
                TokenKind::Write(Lifetime::Hour) => input_side(self.cache_write_1h),
                TokenKind::Write(Lifetime::HalfDay) => input_side(self.cache_write_12h),
                TokenKind::Output => self.output.0 * output_factor,
            };
            per_million / 1e6
        }))
    }
}

/// Factors rather than prices, so that an entry that overrides the prices keeps the tier.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LongPrompt {
    above: u64,
    input: Amount,
    output: Amount,
}

/// A price or a factor.
#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub(super) struct Amount(#[serde(deserialize_with = "values::amount")] pub f64);
