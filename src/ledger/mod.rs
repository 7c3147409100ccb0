//! What each request cost, what it would have cost directly, and why the cache missed.

pub mod advice;
pub mod capacity;
pub mod model;
pub mod report;
pub mod row;
pub mod tokens;
