//! Observed use and prices in; the resident set, breakpoints and lifetimes out.

pub mod breakpoints;
pub mod keep_warm;
pub mod layout;
pub mod likely;
pub mod rates;
pub mod reuse;
pub mod statistics;
