//! Minutes, hours and days in UTC, and how the fewest of them cover a range.

use std::ops::Range;

use crate::time::Time;

/// Minutes since the Unix epoch.
pub type Minute = u32;

pub const HOUR: Minute = 60;
pub const DAY: Minute = 24 * HOUR;

/// The lengths of the periods that the ledger keeps a summary of.
pub const SPANS: [Minute; 3] = [1, HOUR, DAY];

pub fn minute_of(time: Time) -> Minute {
    // Far enough from the type's end for any span to be added.
    (time.0 / 60_000).min(u64::from(Minute::MAX / 2)) as Minute
}

pub fn start_of(minute: Minute) -> Time {
    Time(u64::from(minute) * 60_000)
}

pub fn timestamp(time: Time) -> jiff::Timestamp {
    let millis = i64::try_from(time.0).ok();
    millis.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok()).unwrap_or(jiff::Timestamp::MAX)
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

/// The width of a chart's bars: a round one that gives no more than about a hundred.
pub fn step_for(range: &Range<Minute>) -> Minute {
    let least = range.len() as Minute / 100;
    let round = [1, 2, 5, 15, 30, HOUR, 2 * HOUR, 6 * HOUR, 12 * HOUR];
    round.into_iter().find(|step| *step > least).unwrap_or(least.next_multiple_of(DAY))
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
