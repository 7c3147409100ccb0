//! The pinned plan, restoring history, and the hidden-turn state machine.
//!
//! `recognise` finds a request's journal entries, `start` turns them into the prompt that we send, and `exchange`
//! takes the replies, block by block, until the client has one.

mod changes;
pub mod context;
pub mod entry;
pub mod exchange;
mod filings;
mod gate;
pub mod joiner;
mod loader;
mod outlook;
mod placing;
pub mod plan;
pub mod recognise;
mod recorder;
pub mod remedy;
mod restore;
pub mod settle;
pub mod shelf;
mod start;
mod view;
mod wording;
