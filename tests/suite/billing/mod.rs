//! The tokens and dollars that the proxy counts, and the savings that it estimates.

mod prices;
mod recorded_usage;
mod savings_estimates;
