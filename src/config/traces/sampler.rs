//! Which traces get our spans.

use super::{Environment, Error};
use crate::base::trace::TraceContext;

/// One of the standard samplers. `always_on` and `always_off` are the shares 1 and 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// Whether the flag in a client's `traceparent` decides, where there is one.
    follows_parent: bool,
    /// The share of the other traces that is kept.
    share: f64,
}

impl Sampler {
    pub(super) fn read(environment: &Environment) -> Result<Self, Error> {
        let Some(variable) = environment.get("OTEL_TRACES_SAMPLER") else {
            return Ok(Self { follows_parent: true, share: 1.0 });
        };
        let name = variable.word();
        let under_parent = name.strip_prefix("parentbased_");
        let share = match under_parent.unwrap_or(&name) {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => ratio(environment)?,
            _ => {
                let expected = "expected `always_on`, `always_off` or `traceidratio`, with or without `parentbased_`";
                return Err(variable.error(expected));
            }
        };
        Ok(Self { follows_parent: under_parent.is_some(), share })
    }

    /// The choice depends only on the trace, so every request of one trace gets the same, on every replica.
    pub fn keeps(&self, trace: &TraceContext) -> bool {
        if self.follows_parent && trace.parent_id.is_some() {
            return trace.is_sampled;
        }
        // The last seven bytes are the part of a trace's id that the W3C standard has random.
        const RANDOM_VALUES: u128 = 1 << 56;
        trace.trace_id % RANDOM_VALUES < (self.share * RANDOM_VALUES as f64) as u128
    }
}

fn ratio(environment: &Environment) -> Result<f64, Error> {
    let Some(variable) = environment.get("OTEL_TRACES_SAMPLER_ARG") else { return Ok(1.0) };
    let share = variable.value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| variable.error("expected a share from 0 to 1, such as 0.05 for 5%"))
}
