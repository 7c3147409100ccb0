//! How many replicas of the proxy the traffic needs.

use serde::Serialize;

use super::load::Demand;
use super::sweep::FleetMinute;

/// A replica is planned to use half of its two cores, and half of the default limit on open requests.
const CORES_PER_REPLICA: f64 = 1.0;
const OPEN_REQUESTS_PER_REPLICA: f64 = 5000.0;
/// An allowance of CPU time for relaying a streamed reply, which the measured overhead leaves out.
const RELAY_SECONDS: f64 = 0.002;

/// How many replicas of the proxy the busiest minute needs, and the figures from which that follows.
#[derive(Debug, Serialize)]
pub struct Replicas {
    /// Replicas of two cores each. It includes no spare one.
    pub needed: u64,
    pub peak_requests_per_second: f64,
    pub peak_open_requests: f64,
    pub peak_cores: f64,
}

impl Replicas {
    pub(super) fn new(minutes: &[FleetMinute], growth: f64) -> Self {
        let peak_open_requests = peak_per_second(minutes, growth, |demand| demand.open_millis as f64 / 1e3);
        let peak_cores = peak_per_second(minutes, growth, cpu_seconds);
        let needed = (peak_open_requests / OPEN_REQUESTS_PER_REPLICA).max(peak_cores / CORES_PER_REPLICA);
        Self {
            needed: needed.ceil().max(1.0) as u64,
            peak_requests_per_second: peak_per_second(minutes, growth, |demand| demand.requests as f64),
            peak_open_requests,
            peak_cores,
        }
    }
}

/// The highest `amount` of any minute, after growth, spread over that minute's seconds.
fn peak_per_second(minutes: &[FleetMinute], growth: f64, amount: fn(&Demand) -> f64) -> f64 {
    let peak = minutes.iter().map(|minute| amount(&minute.demand)).fold(0.0, f64::max);
    growth * peak / 60.0
}

fn cpu_seconds(demand: &Demand) -> f64 {
    demand.overhead_micros as f64 / 1e6 + demand.requests as f64 * RELAY_SECONDS
}
