//! The time by which stored things age.
//!
//! The wall clock can be wrong for a while, after a bad time sync or a boot without a battery, and what is deleted then
//! does not come back. So retention keeps its own time, which runs at the pace of the monotonic clock. It follows a
//! large step of the wall clock only once that has lasted. A long downtime looks just like such a step, and so it
//! delays deletion a little.

use std::time::{Duration, Instant};

use crate::base::time::Time;

/// A step must last for this fraction of the retention time, which is 43 minutes of 30 days. A step that is smaller
/// than that is followed at once, since it takes next to nothing off a record's life.
const PATIENCE_FRACTION: u32 = 1000;
const LONGEST_PATIENCE: Duration = Duration::from_secs(3600);
/// However short the retention time, a quick restart is not a step.
const SMALLEST_STEP: Duration = Duration::from_secs(10);

/// A clock that does not follow brief jumps of the wall clock.
pub struct RetentionClock {
    patience: Duration,
    /// The time that we believed at `since`.
    believed: Time,
    since: Instant,
    doubt: Option<Doubt>,
}

/// A wall clock that disagrees with ours.
#[derive(Clone, Copy)]
struct Doubt {
    /// How far it is ahead, in milliseconds. `None` after a restart, until it has been read.
    ahead: Option<i64>,
    /// How long it had disagreed at `since`, in running time.
    lasted: Duration,
}

/// The present, as two bounds. They differ only while the wall clock is in doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Present {
    /// Ages are measured up to this, so that nothing is deleted early.
    pub earliest: Time,
    /// New records are dated with this, so that none is born old.
    pub latest: Time,
}

/// What a clock must remember across a restart.
#[derive(Clone, Copy)]
pub struct SavedClock {
    pub believed: Time,
    /// How long the wall clock had disagreed. Short runs add up, so that retention also works for them.
    pub doubted_for: Duration,
}

impl RetentionClock {
    /// A clock that begins by believing the wall clock.
    pub fn new(retention: Duration) -> Self {
        let patience = (retention / PATIENCE_FRACTION).min(LONGEST_PATIENCE);
        Self { patience, believed: Time::now(), since: Instant::now(), doubt: None }
    }

    /// Goes on from where an earlier process stopped, as if no time had passed since.
    pub fn resume(&mut self, saved: SavedClock) {
        self.believed = saved.believed;
        self.since = Instant::now();
        self.doubt = Some(Doubt { ahead: None, lasted: saved.doubted_for });
    }

    pub fn now(&mut self) -> Present {
        self.read(Time::now(), Instant::now())
    }

    pub fn save(&self) -> SavedClock {
        let elapsed = self.since.elapsed();
        let doubted_for = self.doubt.map_or(Duration::ZERO, |doubt| doubt.lasted + elapsed);
        SavedClock { believed: self.believed + elapsed, doubted_for }
    }

    fn read(&mut self, wall: Time, instant: Instant) -> Present {
        let elapsed = instant.saturating_duration_since(self.since);
        let believed = self.believed + elapsed;
        let ahead = wall.0.wrapping_sub(believed.0).cast_signed();
        let tolerance = self.patience.max(SMALLEST_STEP).as_millis() as u64;
        if ahead.unsigned_abs() <= tolerance {
            return self.believe(wall, instant);
        }
        match &mut self.doubt {
            Some(doubt) if doubt.ahead.is_none_or(|before| before.abs_diff(ahead) <= tolerance) => {
                if doubt.lasted + elapsed >= self.patience {
                    return self.believe(wall, instant);
                }
                doubt.ahead.get_or_insert(ahead);
            }
            _ => {
                tracing::warn!(seconds = ahead / 1000, "the clock has jumped; retention ignores that unless it lasts");
                self.believed = believed;
                self.since = instant;
                self.doubt = Some(Doubt { ahead: Some(ahead), lasted: Duration::ZERO });
            }
        }
        Present { earliest: wall.min(believed), latest: wall.max(believed) }
    }

    fn believe(&mut self, wall: Time, instant: Instant) -> Present {
        self.believed = wall;
        self.since = instant;
        self.doubt = None;
        Present { earliest: wall, latest: wall }
    }
}

impl SavedClock {
    /// The clock of a file that has none saved, from the date of its last write.
    pub fn at(believed: Time) -> Self {
        Self { believed, doubted_for: Duration::ZERO }
    }

    /// Both numbers as milliseconds, in eight big-endian bytes each.
    pub fn encode(self) -> Vec<u8> {
        [self.believed.0, self.doubted_for.as_millis() as u64].map(u64::to_be_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (believed, rest) = bytes.split_first_chunk()?;
        let doubted_for = Duration::from_millis(u64::from_be_bytes(*rest.first_chunk()?));
        Some(Self { believed: Time(u64::from_be_bytes(*believed)), doubted_for })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: u64 = 60_000;
    const DAY: u64 = 1440 * MINUTE;
    const START: u64 = 20_000 * DAY;

    /// Reads a resumed clock at each of these minutes of running time, with the wall clock so many days ahead. Returns
    /// how many days ahead the last reading's two bounds are.
    fn days_ahead(doubted_minutes: u64, readings: &[(u64, i64)]) -> [i64; 2] {
        let mut clock = RetentionClock::new(Duration::from_millis(30 * DAY));
        let saved = SavedClock { believed: Time(START), doubted_for: Duration::from_mins(doubted_minutes) };
        clock.resume(SavedClock::decode(&saved.encode()).unwrap());
        let started = clock.since;
        let mut bounds = [0; 2];
        for &(minute, days) in readings {
            let truth = (START + minute * MINUTE).cast_signed();
            let wall = Time((truth + days * DAY.cast_signed()).cast_unsigned());
            let present = clock.read(wall, started + Duration::from_mins(minute));
            bounds = [present.earliest, present.latest].map(|time| (time.0.cast_signed() - truth) / DAY.cast_signed());
        }
        bounds
    }

    #[test]
    fn a_brief_jump_ages_nothing_and_backdates_nothing() {
        assert_eq!(days_ahead(0, &[(0, 0), (100, 40), (140, 40)]), [0, 40]);
        assert_eq!(days_ahead(0, &[(0, 0), (100, -40), (140, -40)]), [-40, 0]);
        assert_eq!(days_ahead(0, &[(0, 40), (1, 40)]), [0, 40]);
    }

    #[test]
    fn separate_jumps_do_not_add_up() {
        assert_eq!(days_ahead(0, &[(0, 40), (40, 0), (41, 40), (80, 40)]), [0, 40]);
        assert_eq!(days_ahead(0, &[(0, 1), (42, 1), (44, 400)]), [0, 400]);
    }

    #[test]
    fn a_step_that_lasts_is_believed_also_over_several_runs() {
        assert_eq!(days_ahead(0, &[(0, 40), (44, 40)]), [40, 40]);
        assert_eq!(days_ahead(40, &[(0, 40), (4, 40)]), [40, 40]);
    }
}
