//! What the ledger's rows add up to.

pub mod entry;
pub mod period;
pub mod summary;
pub mod totals;
