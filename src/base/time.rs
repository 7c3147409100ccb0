//! Wall-clock time, which is what a provider's cache runs on and what outlives a process.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const MILLISECONDS_PER_DAY: u64 = 86_400_000;

/// A moment, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// Reads the clock. Code that plans or rewrites a request takes the time as an argument instead, so that tests can
    /// choose it.
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64))
    }

    /// Days since the epoch, in UTC.
    pub fn day(self) -> u64 {
        self.0 / MILLISECONDS_PER_DAY
    }

    /// The time that has passed since `earlier`. It is zero if the clock has stepped back past that.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis() as u64))
    }
}
