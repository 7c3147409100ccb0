//! The statistics of a plan: how a series of minutes scales, and where it is heading.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::sweep::Sample;
use crate::ledger::report::period::{DAY, Minute, start_of, timestamp};

/// Fewer whole days than this show no trend.
pub const TREND_DAYS: usize = 7;

/// A straight line through each day's busiest minute.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Trend {
    /// How much the peak changes in a day.
    pub per_day: f64,
    /// `None` where no limit is known, or the line does not reach it within five years.
    pub reaches_limit_on: Option<Date>,
}

/// Whether a series can swing by more than chance.
#[derive(Clone, Copy)]
pub(super) enum Bursts {
    Possible,
    None,
}

/// Each minute's `value` at `growth` times the conversations.
///
/// The level around a minute grows in proportion. Of its distance from that level, the part that the chance overlap of
/// independent conversations can explain grows only with the square root. The rest, such as a job that starts on the
/// hour, grows in proportion too.
pub(super) fn scale(
    samples: &[Sample],
    range: &Range<Minute>,
    growth: f64,
    bursts: Bursts,
    value: impl Fn(&Sample) -> f64,
) -> Vec<f64> {
    if growth == 1.0 || range.len() <= 2 * NEARBY as usize {
        return samples.iter().map(|sample| growth * value(sample)).collect();
    }
    let values: Vec<_> = samples.iter().map(value).collect();
    let (mut first, mut end, mut sum, mut conversations) = (0, 0, 0.0, 0.0);
    let scaled = |(sample, value): (&Sample, &f64)| {
        let window = range.start.max(sample.minute.saturating_sub(NEARBY))..range.end.min(sample.minute + NEARBY + 1);
        while let Some(next) = samples.get(end).filter(|next| next.minute < window.end) {
            (sum, conversations, end) = (sum + values[end], conversations + f64::from(next.conversations), end + 1);
        }
        while let Some(old) = samples.get(first).filter(|old| old.minute < window.start) {
            (sum, conversations, first) =
                (sum - values[first], conversations - f64::from(old.conversations), first + 1);
        }
        let minutes = window.len() as f64;
        let level = sum.max(0.0) / minutes;
        let reach = match bursts {
            Bursts::None => f64::INFINITY,
            Bursts::Possible if conversations >= 1.0 => 4.0 * level / (conversations / minutes).sqrt(),
            Bursts::Possible => 0.0,
        };
        let chance = (value - level).clamp(-reach, reach);
        (growth * (value - chance) + growth.sqrt() * chance).max(0.0)
    };
    samples.iter().zip(&values).map(scaled).collect()
}

/// The 95th percentile and the highest.
pub(super) fn p95_and_peak(mut values: Vec<f64>) -> (f64, f64) {
    let Some(rank) = (values.len() * 95).div_ceil(100).checked_sub(1) else { return (0.0, 0.0) };
    let (_, p95, above) = values.select_nth_unstable_by(rank, f64::total_cmp);
    (p95.round(), above.iter().copied().fold(*p95, f64::max).round())
}

/// The busiest minute of each day that lies wholly inside the range and had traffic.
pub(super) fn daily_peaks(samples: &[Sample], values: &[f64], range: &Range<Minute>) -> Vec<(f64, f64)> {
    let whole_days = range.start.div_ceil(DAY)..range.end / DAY;
    let mut peaks: Vec<(f64, f64)> = Vec::new();
    for (sample, value) in samples.iter().zip(values).filter(|(sample, _)| whole_days.contains(&(sample.minute / DAY)))
    {
        let day = f64::from(sample.minute / DAY);
        match peaks.last_mut() {
            Some((last, peak)) if *last == day => *peak = peak.max(*value),
            _ => peaks.push((day, *value)),
        }
    }
    peaks
}

impl Trend {
    /// `None` unless there are enough days, and their slope stands clear of their scatter.
    pub(super) fn fit(peaks: &[(f64, f64)], limit: Option<u64>) -> Option<Self> {
        let (last_day, _) = peaks.last().filter(|_| peaks.len() >= TREND_DAYS)?;
        let count = peaks.len() as f64;
        let sum = |term: &dyn Fn(f64, f64) -> f64| peaks.iter().map(|(day, peak)| term(*day, *peak)).sum::<f64>();
        let (mean_day, mean_peak) = (sum(&|day, _| day) / count, sum(&|_, peak| peak) / count);
        let spread = sum(&|day, _| (day - mean_day).powi(2));
        let per_day = sum(&|day, peak| (day - mean_day) * (peak - mean_peak)) / spread;
        let scatter = sum(&|day, peak| (peak - mean_peak - per_day * (day - mean_day)).powi(2)) / (count - 2.0);
        if per_day.abs() <= STANDARD_ERRORS * (scatter / spread).sqrt() + mean_peak * 1e-6 {
            return None;
        }
        let day = limit.filter(|_| per_day > 0.0).map(|limit| mean_day + (limit as f64 - mean_peak) / per_day);
        let reaches_limit_on = day.filter(|day| *day < last_day + 5.0 * 365.0).map(|day| {
            let minute = (day.round().max(*last_day) as Minute).saturating_mul(DAY);
            TimeZone::UTC.to_datetime(timestamp(start_of(minute))).date()
        });
        Some(Self { per_day, reaches_limit_on })
    }
}

/// Minutes on each side that make a minute's level.
const NEARBY: Minute = 15;
/// A quiet weekend and then five equal working days come to 2.9, and are no trend.
const STANDARD_ERRORS: f64 = 3.5;
