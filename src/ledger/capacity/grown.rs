//! One model's minutes as they would be with more conversations, which share their prefixes better.

use std::ops::Range;

use super::cache::Sharing;
use super::forecast::{Bursts, p95_and_peak, scale};
use super::sweep::{History, Sample};
use crate::ledger::report::period::Minute;

pub struct Grown<'a> {
    history: &'a History,
    pub samples: Vec<Sample>,
    range: &'a Range<Minute>,
    growth: f64,
    pub sharing: Sharing,
}

impl<'a> Grown<'a> {
    pub fn new(history: &'a History, range: &'a Range<Minute>, growth: f64) -> Self {
        Self { history, samples: history.samples(), range, growth, sharing: history.cache.sharing(growth) }
    }

    /// The use of one of `RESOURCES` in each minute with traffic.
    pub fn usage(&self, resource: usize) -> Vec<f64> {
        self.usage_with(resource, |_| 0.0)
    }

    pub fn total(&self, resource: usize) -> f64 {
        let spared = if self.gains_by_sharing(resource) { self.sharing.spared_tokens } else { 0.0 };
        self.growth * self.samples.iter().map(|sample| sample.used(resource)).sum::<f64>() - spared
    }

    /// The most that a minute would use if every cache went cold at its start.
    pub fn surge(&self, resource: usize) -> f64 {
        if !self.gains_by_sharing(resource) {
            return p95_and_peak(self.usage(resource)).1;
        }
        let own = self.usage_with(resource, |sample| sample.at_risk.own);
        self.with_shared(own, |sample| sample.at_risk.shared, self.sharing.read).1
    }

    /// The 95th percentile and the peak.
    pub fn live_tokens(&self) -> (f64, f64) {
        let own = self.scale(self.growth, Bursts::Possible, |sample| sample.live.own.into());
        self.with_shared(own, |sample| sample.live.shared, self.sharing.live)
    }

    /// Writes of shared prefixes do not grow with the rest: a first one is made once, and later ones become rarer.
    fn usage_with(&self, resource: usize, extra: fn(&Sample) -> f32) -> Vec<f64> {
        if self.growth == 1.0 || !self.gains_by_sharing(resource) {
            return self
                .scale(self.growth, Bursts::Possible, |sample| sample.used(resource) + f64::from(extra(sample)));
        }
        let first = |sample: &Sample| self.sharing.first_writes.get(&sample.minute).copied().unwrap_or_default();
        let shared = |sample: &Sample| {
            let input = f64::from(sample.input_tokens);
            let rewritten = f64::from(sample.rewritten).min(input);
            let (seen, grown) = first(sample);
            let written = seen.min(input - rewritten);
            (rewritten, written, if seen > 0.0 { grown * written / seen } else { 0.0 })
        };
        let mut values = self.scale(self.growth, Bursts::Possible, |sample| {
            let (rewritten, written, _) = shared(sample);
            sample.used(resource) - rewritten - written + f64::from(extra(sample))
        });
        let rewrites = self.scale(self.sharing.rewrites, Bursts::None, |sample| shared(sample).0);
        for ((value, rewritten), sample) in values.iter_mut().zip(rewrites).zip(&self.samples) {
            *value += rewritten + shared(sample).2;
        }
        values
    }

    /// Shared tokens have a ceiling, so their level rises by `gain` while their swings do not.
    fn with_shared(&self, mut own: Vec<f64>, shared: fn(&Sample) -> f32, gain: f64) -> (f64, f64) {
        let shared = self.samples.iter().map(|sample| f64::from(shared(sample)));
        let rise = (gain - 1.0) * shared.clone().sum::<f64>() / own.len() as f64;
        own.iter_mut().zip(shared).for_each(|(own, shared)| *own += (shared + rise).max(0.0));
        p95_and_peak(own)
    }

    fn gains_by_sharing(&self, resource: usize) -> bool {
        !self.history.limits_count_reads && matches!(resource, super::INPUT | super::INPUT_AND_OUTPUT)
    }

    fn scale(&self, times: f64, bursts: Bursts, value: impl Fn(&Sample) -> f64) -> Vec<f64> {
        scale(&self.samples, self.range, times, bursts, value)
    }
}
