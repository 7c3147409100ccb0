//! What each request cost, what it would have cost directly, and why the cache missed.

pub mod account;
pub mod advice;
pub mod bill;
pub mod cache;
pub mod capacity;
pub mod miss;
pub mod model;
pub mod report;
pub mod row;
pub mod scale;
pub mod shape;
pub mod tokens;
