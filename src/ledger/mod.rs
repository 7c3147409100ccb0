//! What each request cost, what it would have cost if sent directly, and why the cache missed.
//!
//! An [`account::Account`] works these out while a request runs, and they end up in a [`row::Row`]. Rows add up to a
//! [`report`] and to a [`capacity`] plan. Nothing here touches a disk: `store::ledger` keeps the rows.

pub mod account;
pub mod capacity;
pub mod report;
pub mod row;
pub mod upstream_call;
