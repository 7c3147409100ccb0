//! Every integration test, in one binary so that it links once.

#[path = "../support/mod.rs"]
mod support;

mod cli;
mod conversations;
mod fuzzed;
mod lint;
mod operations;
mod production;
mod released;
mod simulator;
mod store;
mod store_redis;
