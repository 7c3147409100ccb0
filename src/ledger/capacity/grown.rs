//! One model's minutes as they would be with more conversations, which share their prefixes better.

use std::ops::Range;

use super::Resource;
use super::series::{Peaks, Swings, scale};
use super::sharing::Sharing;
use super::sweep::{MinuteSample, ModelHistory};
use crate::ledger::report::period::Minute;

/// One model's traffic at `growth` times the conversations. Each series that it gives has a value for each sample.
pub struct GrownTraffic<'a> {
    /// The minutes with traffic, as they were observed.
    pub samples: Vec<MinuteSample>,
    pub sharing: Sharing,
    limits_count_reads: bool,
    range: &'a Range<Minute>,
    growth: f64,
}

/// The input tokens of one minute that were writes of shared prefixes.
struct SharedWrites {
    rewrites: f64,
    first_writes: f64,
    first_writes_after_growth: f64,
}

impl<'a> GrownTraffic<'a> {
    pub fn new(history: &ModelHistory, range: &'a Range<Minute>, growth: f64) -> Self {
        Self {
            samples: history.samples(),
            sharing: history.cache.prefixes.sharing(growth),
            limits_count_reads: history.limits_count_reads,
            range,
            growth,
        }
    }

    /// The use of a resource in each minute.
    pub fn usage(&self, resource: Resource) -> Vec<f64> {
        self.usage_plus(resource, |_| 0.0)
    }

    /// The use of a resource over the whole range.
    pub fn total(&self, resource: Resource) -> f64 {
        let observed: f64 = self.samples.iter().map(|sample| sample.wanted.of(resource)).sum();
        let spared = if self.is_spared_by_reads(resource) { self.sharing.spared_tokens } else { 0.0 };
        self.growth * observed - spared
    }

    /// The most that a minute would use if every cache went cold at its start.
    pub fn surge(&self, resource: Resource) -> f64 {
        if !self.is_spared_by_reads(resource) {
            return Peaks::of(self.usage(resource)).peak;
        }
        let mut values = self.usage_plus(resource, |sample| sample.at_risk.own);
        self.add_shared(&mut values, |sample| sample.at_risk.shared, self.sharing.read_factor);
        Peaks::of(values).peak
    }

    /// How many tokens the cache holds at once.
    pub fn live_tokens(&self) -> Peaks {
        let mut values = self.grow(|sample| sample.live.own.into());
        self.add_shared(&mut values, |sample| sample.live.shared, self.sharing.live_factor);
        Peaks::of(values)
    }

    /// The use of a resource in each minute, if `extra` had been used on top of what was observed.
    fn usage_plus(&self, resource: Resource, extra: fn(&MinuteSample) -> f32) -> Vec<f64> {
        if self.growth == 1.0 || !self.is_spared_by_reads(resource) {
            return self.grow(|sample| sample.wanted.of(resource) + f64::from(extra(sample)));
        }
        // Writes of shared prefixes do not grow with the rest: a first write is made once, and rewrites become rarer.
        // So they are taken out, scaled by factors of their own, and put back.
        let mut values = self.grow(|sample| {
            let writes = self.shared_writes(sample);
            sample.wanted.of(resource) - writes.rewrites - writes.first_writes + f64::from(extra(sample))
        });
        let rewrites = scale(&self.samples, self.range, self.sharing.rewrite_factor, Swings::ByChanceOnly, |sample| {
            self.shared_writes(sample).rewrites
        });
        for (index, sample) in self.samples.iter().enumerate() {
            values[index] += rewrites[index] + self.shared_writes(sample).first_writes_after_growth;
        }
        values
    }

    /// The writes are estimates, so together they are held to the input that the minute really had.
    fn shared_writes(&self, sample: &MinuteSample) -> SharedWrites {
        let input = f64::from(sample.wanted.input_tokens);
        let rewrites = f64::from(sample.rewritten).min(input);
        let first = self.sharing.first_writes.get(&sample.minute).copied().unwrap_or_default();
        let first_writes = first.observed.min(input - rewrites);
        let first_writes_after_growth =
            if first.observed > 0.0 { first.after_growth * first_writes / first.observed } else { 0.0 };
        SharedWrites { rewrites, first_writes, first_writes_after_growth }
    }

    /// Adds each minute's `shared` tokens to `values`. There are only so many shared tokens, so their mean grows by
    /// `factor` while their swings stay as they are.
    fn add_shared(&self, values: &mut [f64], shared: fn(&MinuteSample) -> f32, factor: f64) {
        let observed: f64 = self.samples.iter().map(|sample| f64::from(shared(sample))).sum();
        let rise = (factor - 1.0) * observed / values.len() as f64;
        for (value, sample) in values.iter_mut().zip(&self.samples) {
            *value += (f64::from(shared(sample)) + rise).max(0.0);
        }
    }

    /// Whether a token that is read from the cache, rather than written, takes less of this resource.
    fn is_spared_by_reads(&self, resource: Resource) -> bool {
        !self.limits_count_reads && !matches!(resource, Resource::Requests | Resource::OutputTokens)
    }

    fn grow(&self, value: impl Fn(&MinuteSample) -> f64) -> Vec<f64> {
        scale(&self.samples, self.range, self.growth, Swings::WithBursts, value)
    }
}
