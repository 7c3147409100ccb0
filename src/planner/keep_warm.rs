//! Whether renewing an idle prefix repays what it costs.

use std::time::Duration;

use super::rates::{Rates, WritePrice};
use super::reuse::Tails;

/// How long after its last use an entry is renewed: late, but safely before it expires.
pub fn period(write: WritePrice) -> Duration {
    write.lifetime.duration().mul_f64(0.9)
}

/// Whether some number of renewals from now on is expected to save more than it costs, for each token.
pub fn pays(tails: &Tails, idle: Duration, write: WritePrice, rates: &Rates) -> bool {
    let (period, mut expiry) = (period(write), idle + write.lifetime.duration() - period(write));
    let mut balance = 0.0;
    (0..MOST_AHEAD).any(|renewal| {
        // One conversation that never returns is assumed, so that little evidence means few renewals.
        let paying = tails.still_waiting(idle + period * renewal) + 1.0;
        let rescued = tails.still_waiting(expiry) - tails.still_waiting(expiry + period);
        balance += rescued * (write.price - rates.read) - paying * rates.read;
        expiry += period;
        balance > 0.0
    })
}

const MOST_AHEAD: u32 = 12;
