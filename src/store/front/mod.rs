//! What the proxy keeps in the store, as live types, with a memory cache in front of each.

mod definitions;
pub mod journal;
pub mod learning;
mod prerequisites;
mod seal;
pub mod secret;
pub mod spellings;
