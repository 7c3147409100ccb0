//! Every integration test, in one binary so that it links once.

#[path = "../support/mod.rs"]
mod support;

mod conversations;
mod operations;
mod simulator;
