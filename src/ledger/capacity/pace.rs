//! Scales a range's spend to 30 days, idle hours included.

use std::ops::Range;

use serde::Serialize;

use super::sweep::MinuteSample;
use crate::ledger::report::period::{DAY, HOUR, Minute};
use crate::ledger::report::totals::ratio;

const DAYS_IN_MONTH: f64 = 30.0;

/// The times that bound a plan.
pub struct PlanRange {
    /// The range that the reader asked for. It starts at zero if it has no start.
    pub asked: Range<Minute>,
    /// The part of it from its first request to its last.
    pub traffic: Range<Minute>,
    /// The minute of the ledger's first request. Nothing is known of the time before it.
    pub ledger_began: Minute,
    pub now: Minute,
}

/// The time from which a month's spend is drawn.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct MonthlyBasis {
    #[serde(skip)]
    start: Minute,
    /// Its length, with the idle time before, between and after the requests.
    pub minutes: u32,
    /// How many of those came before the ledger's first request, and were taken for idle.
    pub unrecorded_minutes: u32,
}

impl MonthlyBasis {
    /// Returns `None` if the range shows less than an hour.
    pub(super) fn of(range: &PlanRange) -> Option<Self> {
        let PlanRange { asked, traffic, ledger_began, now } = range;
        let is_whole_ledger = asked.start == 0 && asked.end > *now;
        // The whole ledger may be an old copy, so the silence after it counts only as far as it completes a first day.
        let latest_end = if is_whole_ledger { traffic.start + DAY } else { asked.end };
        let end = latest_end.min(now + 1).max(traffic.end);
        let recorded_start = asked.start.max(*ledger_began);
        let recorded = if is_whole_ledger { traffic.clone() } else { recorded_start..end };
        if traffic.is_empty() || recorded.len() < HOUR as usize {
            return None;
        }
        // A range may begin long before the ledger. That time counts as idle, but again only to complete a first day.
        let mut start = recorded_start;
        if asked.start > 0 {
            start = start.min(end.saturating_sub(DAY)).max(asked.start);
        }
        Some(Self { start, minutes: end - start, unrecorded_minutes: recorded_start - start })
    }

    /// What 30 days cost, for each dollar that the samples' traffic cost.
    ///
    /// Each time of day is averaged over the days on which the basis holds it. So two working days and the night
    /// between them count as two days, and steady traffic of any length keeps its pace.
    pub(super) fn month_per_dollar(self, samples: &[MinuteSample]) -> f64 {
        if self.minutes < DAY {
            return DAYS_IN_MONTH * f64::from(DAY) / f64::from(self.minutes);
        }
        let mut dollars = 0.0;
        let mut dollars_a_day = 0.0;
        for sample in samples {
            let is_in_last_part_day = (sample.minute - self.start) % DAY < self.minutes % DAY;
            let days = self.minutes / DAY + u32::from(is_in_last_part_day);
            dollars += f64::from(sample.dollars);
            dollars_a_day += f64::from(sample.dollars) / f64::from(days);
        }
        DAYS_IN_MONTH * ratio(dollars_a_day, dollars).unwrap_or_default()
    }
}
