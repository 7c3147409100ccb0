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
    /// `None` for an empty range.
    pub fn of(range: &Range<Minute>) -> Option<Self> {
        if range.is_empty() {
            return None;
        }
        Some(Self { from: timestamp(start_of(range.start)), until: timestamp(start_of(range.end)) })
    }
}

/// The minutes that `--since` and `--until` touch. Each is a time ago, such as `24h`, or a date or a time, which is in
/// UTC unless it has an offset.
pub fn parse_range(since: Option<&str>, until: Option<&str>, now: Time) -> Result<Range<Minute>, String> {
    let since = match since {
        Some(text) => parse_time(text, now)?,
        None => Time(0),
    };
    let until = match until {
        Some(text) => parse_time(text, now)?,
        None => Time(u64::MAX),
    };
    if since >= until {
        return Err(format!("the range is empty: it starts at {} and ends at {}", timestamp(since), timestamp(until)));
    }
    let last_minute = minute_of(Time(until.0 - 1));
    Ok(minute_of(since)..last_minute + 1)
}

fn parse_time(text: &str, now: Time) -> Result<Time, String> {
    let parsed = with_plain_offset(text)
        .parse::<Timestamp>()
        .or_else(|_| parse_in_utc(text))
        .or_else(|_| parse_time_ago(text, now));
    match parsed {
        Ok(time) => Ok(Time(time.as_millisecond().max(0) as u64)),
        Err(_) => {
            Err(format!("{text:?} is no time; give one such as 90m, 24h, 7d, 2027-01-31 or 2027-01-31T09:00:00+01:00"))
        }
    }
}

/// Respells the offsets that RFC 3339 has no place for: one after a date alone, one after a space, and one whose `+`
/// has become a space, as it does in a URL's query.
fn with_plain_offset(text: &str) -> String {
    const DATE_BYTES: usize = "2027-01-31".len();
    if let Some((date, offset)) = text.split_at_checked(DATE_BYTES)
        && offset.starts_with(['+', '-', 'Z'])
    {
        return format!("{date}T00:00{offset}");
    }
    match text.rsplit_once(' ') {
        // After a date alone, a space begins the time of day.
        Some((time, offset)) if time.contains(':') => {
            let sign = if offset.starts_with(|first: char| first.is_ascii_digit()) { "+" } else { "" };
            format!("{}{sign}{offset}", time.trim_end())
        }
        _ => text.to_owned(),
    }
}

fn parse_in_utc(text: &str) -> Result<Timestamp, jiff::Error> {
    TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?)
}

fn parse_time_ago(text: &str, now: Time) -> Result<Timestamp, jiff::Error> {
    let ago = text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours())?;
    timestamp(now).checked_sub(ago.abs())
}

/// The minute in which `time` lies. It is capped far enough below the type's end for any span to be added to it.
pub fn minute_of(time: Time) -> Minute {
    (time.0 / 60_000).min(u64::from(Minute::MAX / 2)) as Minute
}

/// The time at which a minute begins.
pub fn start_of(minute: Minute) -> Time {
    Time(u64::from(minute) * 60_000)
}

/// `time` as a timestamp, or the last timestamp there is if it lies beyond that.
pub fn timestamp(time: Time) -> Timestamp {
    let millis = i64::try_from(time.0).unwrap_or(i64::MAX);
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// Consecutive whole minutes, whole hours or whole days.
pub struct Periods {
    /// The length of each: one of [`SPANS`].
    pub span: Minute,
    pub minutes: Range<Minute>,
}

/// The fewest periods, none longer than `longest`, that make up `range` exactly: days in the middle, hours on both
/// sides of those, and minutes at the ends.
pub fn cover(range: Range<Minute>, longest: Minute) -> Vec<Periods> {
    let mut pieces = Vec::new();
    let mut rest = range;
    let mut span = 1;
    for longer in [HOUR, DAY] {
        let middle = rest.start.next_multiple_of(longer)..rest.end - rest.end % longer;
        if longer > longest || middle.is_empty() {
            break;
        }
        pieces.push(Periods { span, minutes: rest.start..middle.start });
        pieces.push(Periods { span, minutes: middle.end..rest.end });
        span = longer;
        rest = middle;
    }
    pieces.push(Periods { span, minutes: rest });
    pieces
}

/// The width in seconds of a chart's bars: a round one, of at least `finest`, that gives no more than about a hundred.
pub fn step_for(span: Duration, finest: u64) -> u64 {
    const ROUND_STEPS: [u64; 14] = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200];
    const SECONDS_IN_DAY: u64 = 86_400;

    let hundredth = span.as_secs() / 100;
    let round = ROUND_STEPS.into_iter().find(|step| *step > hundredth && *step >= finest);
    round.unwrap_or(hundredth.next_multiple_of(SECONDS_IN_DAY))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_offset_counts_however_it_is_spelled() {
        let parse = |text| parse_time(text, Time(0)).map(|time| timestamp(time).to_string());
        for text in [
            "2027-01-31T09:00:00+01:00",
            "2027-01-31T09:00:00 01:00",
            "2027-01-31T09:00 0100",
            "2027-01-31 09:00 01:00",
            "2027-01-31 09:00:00 +0100",
            "2027-01-31 09:00:00  01:00",
            "2027-01-31T03:00:00 -05:00",
            "2027-01-31-08:00",
            "2027-01-31 08:00",
        ] {
            assert_eq!(parse(text).as_deref(), Ok("2027-01-31T08:00:00Z"), "{text}");
        }
        assert_eq!(parse("2027-01-31+01:00").as_deref(), Ok("2027-01-30T23:00:00Z"));
        assert!(parse("2027-01-31T09:00 soon").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cover_holds_each_minute_once_in_few_whole_periods(start in 0..5 * DAY, length in 0..5 * DAY) {
            let pieces = cover(start..start + length, DAY);
            let pieces: Vec<_> = pieces.into_iter().map(|piece| (piece.span, piece.minutes)).collect();
            let mut minutes: Vec<_> = pieces.iter().flat_map(|(_, piece)| piece.clone()).collect();
            minutes.sort_unstable();
            prop_assert!(minutes.into_iter().eq(start..start + length));
            prop_assert!(pieces.iter().all(|(span, piece)| piece.start % span == 0 && piece.end % span == 0));
            prop_assert!(pieces.iter().map(|(span, piece)| piece.len() as Minute / span).sum::<Minute>() < 170);
        }
    }
}
