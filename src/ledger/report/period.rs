//! Minutes, hours and days in UTC, and how the fewest of them cover a range.

use std::ops::Range;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};
use serde::Serialize;

use crate::base::time::Time;

/// Minutes since the Unix epoch.
pub type Minute = u32;

pub const HOUR: Minute = 60;
pub const DAY: Minute = 24 * HOUR;

/// The lengths of the periods that the ledger keeps a summary of.
pub const SPANS: [Minute; 3] = [1, HOUR, DAY];

/// The whole minutes from the first request of a range to its last.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Period {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Period {
    pub fn of(range: &Range<Minute>) -> Option<Self> {
        (!range.is_empty())
            .then(|| Self { from: timestamp(start_of(range.start)), until: timestamp(start_of(range.end)) })
    }
}

/// The minutes that a range touches. Each end is a time ago, such as `24h`, or a date or time, in UTC unless it has an
/// offset.
pub fn parse_range(since: Option<&str>, until: Option<&str>, now: Time) -> Result<Range<Minute>, String> {
    let parse = |text: &str| {
        parse_time(text, timestamp(now)).map(|time| Time(time.as_millisecond().max(0) as u64)).ok_or_else(|| {
            format!("{text:?} is no time; give one such as 90m, 24h, 7d, 2027-01-31 or 2027-01-31T09:00:00+01:00")
        })
    };
    let since = since.map_or(Ok(Time(0)), parse)?;
    let until = until.map_or(Ok(Time(u64::MAX)), parse)?;
    if since >= until {
        return Err(format!("the range is empty: it starts at {} and ends at {}", timestamp(since), timestamp(until)));
    }
    Ok(minute_of(since)..minute_of(Time(until.0 - 1)) + 1)
}

fn parse_time(text: &str, now: Timestamp) -> Option<Timestamp> {
    let ago = || {
        text.parse::<Span>()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .and_then(|ago| now.checked_sub(ago.abs()))
    };
    let in_utc = || text.parse::<civil::DateTime>().and_then(|time| TimeZone::UTC.to_timestamp(time));
    text.parse().or_else(|_| in_utc()).or_else(|_| ago()).ok()
}

pub fn minute_of(time: Time) -> Minute {
    // Far enough from the type's end for any span to be added.
    (time.0 / 60_000).min(u64::from(Minute::MAX / 2)) as Minute
}

pub fn start_of(minute: Minute) -> Time {
    Time(u64::from(minute) * 60_000)
}

pub fn timestamp(time: Time) -> Timestamp {
    let millis = i64::try_from(time.0).ok();
    millis.and_then(|millis| Timestamp::from_millisecond(millis).ok()).unwrap_or(Timestamp::MAX)
}

/// Pieces that make up `range` exactly, each of whole periods of one span, which is at most `longest`.
pub fn cover(range: Range<Minute>, longest: Minute) -> Vec<(Minute, Range<Minute>)> {
    let mut pieces = Vec::new();
    let mut rest = range;
    let mut span = 1;
    for longer in [HOUR, DAY].into_iter().filter(|longer| *longer <= longest) {
        let inner = rest.start.next_multiple_of(longer)..rest.end - rest.end % longer;
        if inner.is_empty() {
            break;
        }
        pieces.extend([(span, rest.start..inner.start), (span, inner.end..rest.end)]);
        (span, rest) = (longer, inner);
    }
    pieces.push((span, rest));
    pieces
}

/// The width in seconds of a chart's bars: a round one, of at least `finest`, that gives no more than about a hundred.
pub fn step_for(span: Duration, finest: u64) -> u64 {
    let least = span.as_secs() / 100;
    let round = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200];
    round.into_iter().find(|step| *step > least && *step >= finest).unwrap_or(least.next_multiple_of(86_400))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cover_holds_each_minute_once_in_few_whole_periods(start in 0..5 * DAY, length in 0..5 * DAY) {
            let pieces = cover(start..start + length, DAY);
            let mut minutes: Vec<_> = pieces.iter().flat_map(|(_, piece)| piece.clone()).collect();
            minutes.sort_unstable();
            prop_assert!(minutes.into_iter().eq(start..start + length));
            prop_assert!(pieces.iter().all(|(span, piece)| piece.start % span == 0 && piece.end % span == 0));
            prop_assert!(pieces.iter().map(|(span, piece)| piece.len() as Minute / span).sum::<Minute>() < 170);
        }
    }
}
