//! Where the daily peaks are heading, and when they will reach a limit.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::sweep::MinuteSample;
use crate::ledger::report::period::{DAY, Minute, start_of, timestamp};

/// Fewer whole days than this show no trend.
pub const TREND_DAYS: usize = 7;

/// How many standard errors from zero a slope must be. A quiet weekend and then five equal working days come to 2.9,
/// and must not count as a trend.
const STANDARD_ERRORS: f64 = 3.5;

/// No date is given that lies further ahead than this.
const HORIZON_DAYS: f64 = 5.0 * 365.0;

/// A straight line through each day's busiest minute.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Trend {
    /// How much the peak changes in a day.
    pub per_day: f64,
    /// `None` where no limit is known, or the line does not reach it within five years.
    pub reaches_limit_on: Option<Date>,
}

/// The value of a day's busiest minute.
pub(super) struct DailyPeak {
    /// Days since the Unix epoch.
    day: f64,
    peak: f64,
}

/// The peak of each day that lies wholly inside the range and had traffic. `values` has one for each sample.
pub(super) fn daily_peaks(samples: &[MinuteSample], values: &[f64], range: &Range<Minute>) -> Vec<DailyPeak> {
    let whole_days = range.start.div_ceil(DAY)..range.end / DAY;
    let mut peaks: Vec<DailyPeak> = Vec::new();
    for (sample, &value) in samples.iter().zip(values) {
        let day = sample.minute / DAY;
        if !whole_days.contains(&day) {
            continue;
        }
        match peaks.last_mut() {
            Some(last) if last.day == f64::from(day) => last.peak = last.peak.max(value),
            _ => peaks.push(DailyPeak { day: f64::from(day), peak: value }),
        }
    }
    peaks
}

impl Trend {
    /// Fits a line by least squares. `None` unless there are enough days, and the slope stands clear of their scatter.
    pub(super) fn fit(peaks: &[DailyPeak], limit: Option<u64>) -> Option<Self> {
        if peaks.len() < TREND_DAYS {
            return None;
        }
        let last_day = peaks.last()?.day;
        let count = peaks.len() as f64;
        let mean_day = sum(peaks, |point| point.day) / count;
        let mean_peak = sum(peaks, |point| point.peak) / count;
        let day_spread = sum(peaks, |point| (point.day - mean_day).powi(2));
        let per_day = sum(peaks, |point| (point.day - mean_day) * (point.peak - mean_peak)) / day_spread;

        let residuals = sum(peaks, |point| (point.peak - mean_peak - per_day * (point.day - mean_day)).powi(2));
        let standard_error = (residuals / (count - 2.0) / day_spread).sqrt();
        // Equal peaks have no scatter at all, so that a rounding error alone would pass for a slope.
        let rounding_error = mean_peak * 1e-6;
        if per_day.abs() <= STANDARD_ERRORS * standard_error + rounding_error {
            return None;
        }

        let mut reaches_limit_on = None;
        if let Some(limit) = limit
            && per_day > 0.0
        {
            let day = mean_day + (limit as f64 - mean_peak) / per_day;
            if day < last_day + HORIZON_DAYS {
                reaches_limit_on = Some(date_of(day.round().max(last_day)));
            }
        }
        Some(Self { per_day, reaches_limit_on })
    }
}

fn sum(peaks: &[DailyPeak], term: impl Fn(&DailyPeak) -> f64) -> f64 {
    peaks.iter().map(term).sum()
}

fn date_of(day: f64) -> Date {
    let minute = (day as Minute).saturating_mul(DAY);
    TimeZone::UTC.to_datetime(timestamp(start_of(minute))).date()
}
