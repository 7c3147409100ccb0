//! The proxy as a process: signals, crashes, and several replicas on one store.

mod quick_turns;
mod replicas;
mod signals_and_crashes;
