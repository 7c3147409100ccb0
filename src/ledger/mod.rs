//! What each request cost, what it would have cost directly, and why the cache missed.

pub mod account;
pub mod capacity;
pub mod report;
pub mod row;
