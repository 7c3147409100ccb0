//! How long an idle HTTP/1 connection can be trusted to be open.
//!
//! A request that crosses the server's closing of its connection fails just as one that crashed the server does. It may
//! have run, so it cannot be sent again. The only cure is to stop using a connection before the server closes it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::{HeaderMap, HeaderName};

use crate::server::headers;

/// This is shorter than the minute after which load balancers commonly close an idle connection.
pub const MAX_IDLE_TIME: Duration = Duration::from_secs(50);
/// uvicorn, and so vLLM, closes after five seconds and does not say so. The official SDKs give up at four or five.
const UNANNOUNCED_IDLE_MILLIS: u64 = 4000;
/// The server's clock starts before ours, and a request takes time to reach it. This allows for both.
const ROUND_TRIP: Duration = Duration::from_secs(1);
/// No server's timeout is shorter, so a connection that fails after less idle time has failed for another reason.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(250);

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// What we know of when one upstream closes idle connections.
pub struct KeepAlive {
    /// How long a connection is kept if the upstream announces no timeout.
    unannounced_millis: AtomicU64,
}

impl Default for KeepAlive {
    fn default() -> Self {
        Self { unannounced_millis: AtomicU64::new(UNANNOUNCED_IDLE_MILLIS) }
    }
}

impl KeepAlive {
    /// How long a connection may be idle after a reply with these headers.
    pub fn max_idle_time(&self, headers: &HeaderMap) -> Duration {
        match announced_timeout(headers) {
            Some(timeout) => timeout.saturating_sub(ROUND_TRIP).max(timeout / 2).min(MAX_IDLE_TIME),
            None => Duration::from_millis(self.unannounced_millis.load(Ordering::Relaxed)),
        }
    }

    /// A connection that fails as soon as it is used after a pause shows that the server's timeout is about that pause.
    pub fn note_failure(&self, was_idle_for: Duration, failed_after: Duration) {
        if was_idle_for >= SHORTEST_TIMEOUT && failed_after <= ROUND_TRIP {
            self.unannounced_millis.fetch_min(was_idle_for.as_millis() as u64 / 2, Ordering::Relaxed);
        }
    }
}

/// The timeout in a header such as `Keep-Alive: timeout=5, max=100`. Of several, the shortest is the safe one.
fn announced_timeout(headers: &HeaderMap) -> Option<Duration> {
    let timeout = |parameter: &str| {
        let (name, seconds) = parameter.split_once('=')?;
        if !name.trim().eq_ignore_ascii_case("timeout") {
            return None;
        }
        Duration::try_from_secs_f64(seconds.trim().trim_matches('"').parse().ok()?).ok()
    };
    headers::list(headers, KEEP_ALIVE).flat_map(|item| item.split(';')).filter_map(timeout).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_given_up_before_any_announced_timeout() {
        for (header, millis) in [
            ("timeout=10", 9000),
            ("max=100, Timeout = \"3\"", 2000),
            ("timeout=1;max=5", 500),
            ("timeout=20, timeout=2", 1000),
            ("timeout=0", 0),
            ("timeout=7200", 50_000),
            ("timeout=-1", 4000),
            ("timeout=NaN", 4000),
            ("max=3", 4000),
        ] {
            let headers = HeaderMap::from_iter([(KEEP_ALIVE, header.parse().unwrap())]);
            assert_eq!(KeepAlive::default().max_idle_time(&headers).as_millis(), millis, "{header}");
        }
    }

    #[test]
    fn only_a_prompt_failure_after_a_pause_shortens_the_time() {
        for (idle, failed_after, millis) in [(2000, 10, 1000), (5, 10, 4000), (2000, 30_000, 4000)] {
            let keep_alive = KeepAlive::default();
            keep_alive.note_failure(Duration::from_millis(idle), Duration::from_millis(failed_after));
            assert_eq!(keep_alive.max_idle_time(&HeaderMap::new()).as_millis(), millis);
        }
    }
}
