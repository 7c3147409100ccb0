//! What a minute's requests took of a provider's limits, and what they would have taken had none been throttled.

use super::Resource;
use super::load::Demand;
use crate::ledger::report::period::Minute;

/// An amount of each thing that providers limit.
#[derive(Clone, Copy, Default)]
pub(super) struct MinuteUse {
    pub calls: f32,
    pub input_tokens: f32,
    pub output_tokens: f32,
    pub burned_tokens: f32,
    pub reserved_tokens: f32,
}

/// The most of each resource that any minute used.
#[derive(Default)]
pub(super) struct MinutePeaks {
    minute: Minute,
    so_far: MinuteUse,
    peaks: [f64; Resource::ALL.len()],
}

impl MinuteUse {
    /// A throttled request when no other shows how large it may have been.
    pub const BARE_CALL: Self =
        Self { calls: 1.0, input_tokens: 0.0, output_tokens: 0.0, burned_tokens: 0.0, reserved_tokens: 0.0 };

    /// What the provider served of `demand`.
    pub fn served(demand: &Demand) -> Self {
        Self {
            calls: demand.calls as f32,
            input_tokens: demand.input_tokens as f32,
            output_tokens: demand.output_tokens as f32,
            burned_tokens: demand.burned_tokens as f32,
            reserved_tokens: demand.reserved_tokens as f32,
        }
    }

    /// What the average request took among those that were served. `None` if none was.
    pub fn of_average_request(demand: &Demand) -> Option<Self> {
        let requests = demand.requests.saturating_sub(demand.rate_limited);
        if requests == 0 {
            return None;
        }
        Some(Self::default().plus(1.0 / requests as f32, Self::served(demand)))
    }

    /// Adds `more` so many `times`.
    #[must_use]
    pub fn plus(self, times: f32, more: Self) -> Self {
        Self {
            calls: self.calls + times * more.calls,
            input_tokens: self.input_tokens + times * more.input_tokens,
            output_tokens: self.output_tokens + times * more.output_tokens,
            burned_tokens: self.burned_tokens + times * more.burned_tokens,
            reserved_tokens: self.reserved_tokens + times * more.reserved_tokens,
        }
    }

    pub fn of(self, resource: Resource) -> f64 {
        match resource {
            Resource::Requests => f64::from(self.calls),
            Resource::InputTokens => f64::from(self.input_tokens),
            Resource::OutputTokens => f64::from(self.output_tokens),
            Resource::InputAndOutputTokens => {
                f64::from(self.input_tokens) + f64::from(self.output_tokens) + f64::from(self.burned_tokens)
            }
            Resource::TokensWithReservations => {
                self.of(Resource::InputAndOutputTokens) + f64::from(self.reserved_tokens)
            }
        }
    }
}

impl MinutePeaks {
    /// Minutes must come in order, and each may come many times.
    pub fn add(&mut self, minute: Minute, more: MinuteUse) {
        self.so_far = if minute == self.minute { self.so_far.plus(1.0, more) } else { more };
        self.minute = minute;
        for (peak, resource) in self.peaks.iter_mut().zip(Resource::ALL) {
            *peak = peak.max(self.so_far.of(resource));
        }
    }

    pub fn of(&self, resource: Resource) -> f64 {
        self.peaks[resource as usize].round()
    }
}
