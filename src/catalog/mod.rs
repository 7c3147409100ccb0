//! A tool's identity, canonical order, search, and contract checks.

pub mod contract;
pub mod lint;
