//! Decides whether renewing an idle conversation's cache entry repays what it costs.
//!
//! A renewal reads the prefix, which restarts its lifetime. That is paid for every conversation that is still idle, and
//! spares a write for those that return in the time that it adds.

use std::time::Duration;

use super::rates::{Rates, WritePrice};
use super::reuse::Tails;

/// The share of its lifetime after which an entry is renewed: late, but safely before it expires.
const RENEW_AT: f64 = 0.9;

/// How many renewals ahead we look for a gain.
const MAX_RENEWALS_AHEAD: u32 = 12;

/// How long after its last use an entry is renewed.
pub fn period(write: WritePrice) -> Duration {
    write.lifetime.duration().mul_f64(RENEW_AT)
}

/// Whether to renew the entry of a conversation that has been idle for this long.
///
/// One renewal may lose money and yet lead to a later one that gains more, as when users return after a quarter of an
/// hour. So this asks whether any run of renewals from now on would have paid, over the pauses seen so far.
pub fn pays(tails: &Tails, idle: Duration, write: WritePrice, rates: &Rates) -> bool {
    let period = period(write);
    let mut expiry = idle + write.lifetime.duration() - period;
    let mut balance = 0.0;
    for renewal in 0..MAX_RENEWALS_AHEAD {
        // One more conversation that never returns is assumed, so that little evidence means few renewals.
        let renewed = tails.still_waiting(idle + period * renewal) + 1.0;
        let rescued = tails.still_waiting(expiry) - tails.still_waiting(expiry + period);
        balance += rescued * (write.price - rates.read) - renewed * rates.read;
        if balance > 0.0 {
            return true;
        }
        expiry += period;
    }
    false
}
