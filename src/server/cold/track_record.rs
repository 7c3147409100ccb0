//! How recent writers of cold prefixes have fared, which says whether the next is worth waiting for.

use std::time::Duration;

use tokio::time::Instant;

/// A reply that is not streamed begins only when it is whole. Until one has been timed, it is taken to need this long.
const USUAL_WHOLE_REPLY: Duration = Duration::from_secs(10);
/// One failure may be the writer's own. This many in a row mean that the upstream is failing.
pub const MAX_FAILURES: u32 = 2;
/// For how long after its last failure an upstream counts as failing.
const FAILING_TIME: Duration = Duration::from_secs(10);

/// The record of one tenant's writers to one model, either streamed or not.
#[derive(Clone, Copy, Default)]
pub struct TrackRecord {
    /// A moving average of the time until the reply began.
    time_to_reply: Option<Duration>,
    failures_in_a_row: u32,
    last_failure: Option<Instant>,
}

impl TrackRecord {
    /// How long the next writer's reply should take to begin.
    pub fn expected_time(&self, is_streamed: bool) -> Duration {
        self.time_to_reply.unwrap_or(if is_streamed { Duration::ZERO } else { USUAL_WHOLE_REPLY })
    }

    pub fn is_failing(&self, now: Instant) -> bool {
        self.failures_in_a_row >= MAX_FAILURES && self.last_failure.is_some_and(|at| now - at < FAILING_TIME)
    }

    pub fn note_reply(&mut self, took: Duration) {
        self.time_to_reply = Some(self.time_to_reply.map_or(took, |average| (average + took) / 2));
        self.failures_in_a_row = 0;
    }

    pub fn note_failure(&mut self, now: Instant) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.last_failure = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upstream_is_failing_from_its_second_failure_until_a_reply_or_a_quiet_time() {
        let (mut record, now) = (TrackRecord::default(), Instant::now());
        record.note_failure(now);
        assert!(!record.is_failing(now));
        record.note_failure(now);
        assert!(record.is_failing(now));
        assert!(!record.is_failing(now + FAILING_TIME));
        record.note_reply(Duration::ZERO);
        assert!(!record.is_failing(now));
    }
}
