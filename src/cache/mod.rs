//! A model of the provider's prompt cache: prefix hashes, forecasts, and the reasons for misses.

pub mod advice;
pub mod chain;
pub mod estimator;
pub mod fingerprint;
pub mod forecast;
pub mod miss;
