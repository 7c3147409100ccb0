//! The statistics of a series of minutes: how it scales, and how high it goes.

use std::ops::Range;

use super::sweep::MinuteSample;
use crate::ledger::report::period::Minute;

/// How many minutes on each side of a minute make up the level around it.
const NEARBY: Minute = 15;

/// Chance is taken to explain a swing of up to this many standard deviations.
const CHANCE_DEVIATIONS: f64 = 4.0;

/// What makes a series swing around its level.
#[derive(Clone, Copy)]
pub(super) enum Swings {
    ByChanceOnly,
    /// Chance, and also bursts, such as a job that starts on the hour.
    WithBursts,
}

/// Each minute's `value` at `growth` times the conversations.
///
/// The level around a minute grows in proportion. Of the minute's distance from that level, the part that the chance
/// overlap of independent conversations can explain grows only with the square root. The rest is a burst, and grows in
/// proportion too.
pub(super) fn scale(
    samples: &[MinuteSample],
    range: &Range<Minute>,
    growth: f64,
    swings: Swings,
    value: impl Fn(&MinuteSample) -> f64,
) -> Vec<f64> {
    let is_too_short_for_a_level = range.len() <= 2 * NEARBY as usize;
    if growth == 1.0 || is_too_short_for_a_level {
        return samples.iter().map(|sample| growth * value(sample)).collect();
    }
    let values: Vec<_> = samples.iter().map(value).collect();
    let mut window = SlidingWindow::default();
    let mut scaled = Vec::with_capacity(samples.len());
    for (sample, value) in samples.iter().zip(&values) {
        let nearby = range.start.max(sample.minute.saturating_sub(NEARBY))..range.end.min(sample.minute + NEARBY + 1);
        window.slide_to(&nearby, samples, &values);
        let minutes = nearby.len() as f64;
        let level = window.sum.max(0.0) / minutes;
        let most_by_chance = match swings {
            Swings::ByChanceOnly => f64::INFINITY,
            Swings::WithBursts if window.conversations >= 1.0 => {
                CHANCE_DEVIATIONS * level / (window.conversations / minutes).sqrt()
            }
            Swings::WithBursts => 0.0,
        };
        let chance = (value - level).clamp(-most_by_chance, most_by_chance);
        scaled.push((growth * (value - chance) + growth.sqrt() * chance).max(0.0));
    }
    scaled
}

/// Sums over the samples `first..end`.
#[derive(Default)]
struct SlidingWindow {
    first: usize,
    end: usize,
    sum: f64,
    conversations: f64,
}

impl SlidingWindow {
    /// Moves forward until it holds just the samples that lie in `minutes`.
    fn slide_to(&mut self, minutes: &Range<Minute>, samples: &[MinuteSample], values: &[f64]) {
        while let Some(entering) = samples.get(self.end)
            && entering.minute < minutes.end
        {
            self.sum += values[self.end];
            self.conversations += f64::from(entering.conversations);
            self.end += 1;
        }
        while let Some(leaving) = samples.get(self.first)
            && leaving.minute < minutes.start
        {
            self.sum -= values[self.first];
            self.conversations -= f64::from(leaving.conversations);
            self.first += 1;
        }
    }
}

/// The 95th percentile of a series and its highest value, both rounded.
pub(super) struct Peaks {
    pub p95: f64,
    pub peak: f64,
}

impl Peaks {
    pub fn of(mut values: Vec<f64>) -> Self {
        if values.is_empty() {
            return Self { p95: 0.0, peak: 0.0 };
        }
        let rank = (values.len() * 95).div_ceil(100) - 1;
        let (_, p95, above) = values.select_nth_unstable_by(rank, f64::total_cmp);
        let peak = above.iter().copied().fold(*p95, f64::max);
        Self { p95: p95.round(), peak: peak.round() }
    }
}
