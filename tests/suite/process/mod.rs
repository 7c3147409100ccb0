//! The proxy as a process: signals, crashes, and several replicas on one store.

mod quick_turns;
mod replicas;
mod shared_ledger;
mod signals_and_crashes;
