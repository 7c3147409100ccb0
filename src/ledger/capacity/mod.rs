//! How much of each provider's limits is in use, and what more traffic would need.

pub mod load;
