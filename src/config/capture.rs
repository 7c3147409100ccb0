//! The `[capture]` section, which keeps one agent's prompts for a while.

use std::time::Duration;

use jiff::Timestamp;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::values;
use crate::base::time::Time;

/// The longest that a capture may have left to run, and that it may be kept afterwards.
const LONGEST: Duration = Duration::from_hours(7 * 24);

pub(super) const NEEDS_TOKEN: &str = "[capture] shows prompts on the admin port, so it needs `server.admin_token` or \
                                      WARMFRONT_ADMIN_TOKEN, which is read only at start";

/// Whose requests are captured, until when, and how much of them is kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaptureSection {
    #[serde(deserialize_with = "one_name")]
    pub tenant: String,
    #[serde(deserialize_with = "one_name")]
    pub agent: String,
    /// This is a moment and not a length of time, so that no restart or reload begins the capture again.
    #[serde(deserialize_with = "expiry")]
    pub until: Time,
    /// How long after `until` the requests can still be read.
    #[serde(default = "an_hour", deserialize_with = "retention")]
    pub keep: Duration,
    #[serde(default = "usual_count", deserialize_with = "values::count")]
    pub max_requests: usize,
    #[serde(default = "usual_size", deserialize_with = "values::size")]
    pub max_size: usize,
}

impl CaptureSection {
    /// Whether a request of this agent is captured at this time.
    pub fn covers(&self, tenant: &str, agent: &str, now: Time) -> bool {
        now < self.until && self.agent == agent && self.tenant == tenant
    }

    /// When all that it has kept is deleted.
    pub fn deleted_at(&self) -> Time {
        self.until + self.keep
    }
}

fn one_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let name = String::deserialize(input)?;
    if name.trim().is_empty() || name.contains(['*', '?']) {
        return Err(D::Error::custom("expected one name, as reports show it; a capture takes no glob"));
    }
    Ok(name)
}

/// Takes TOML's own form of a time, or the same in quotes.
fn expiry<'de, D: Deserializer<'de>>(input: D) -> Result<Time, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::String(text) => text,
        Value::Datetime(time) => time.to_string(),
        _ => String::new(),
    };
    let now = Time::now();
    let Ok(moment) = text.parse::<Timestamp>() else {
        return Err(D::Error::custom(format!(
            "expected a date and a time with its offset, such as \"{}\", which is in an hour",
            to_the_second(now + an_hour())
        )));
    };
    let until = Time(u64::try_from(moment.as_millisecond()).unwrap_or_default());
    if until > now + LONGEST {
        let latest = to_the_second(now + LONGEST);
        return Err(D::Error::custom(format!("a capture runs for at most 7 days, so expected {latest} or earlier")));
    }
    Ok(until)
}

fn to_the_second(time: Time) -> Timestamp {
    Timestamp::from_second((time.0 / 1000).cast_signed()).unwrap_or_default()
}

fn retention<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let keep = values::duration(input)?;
    if keep > LONGEST { Err(D::Error::custom("expected at most \"7d\"")) } else { Ok(keep) }
}

fn an_hour() -> Duration {
    Duration::from_hours(1)
}

fn usual_count() -> usize {
    200
}

fn usual_size() -> usize {
    64 << 20
}
