//! One request's way through its conversation, with no socket, clock or store.
//!
//! | Step | Module |
//! |---|---|
//! | Find the conversation's earlier replies in the journal, and put back what we hid from the client. | [`history`] |
//! | Choose or keep the conversation's plan, and write the prompt that we send. | [`prompt`] |
//! | Take the model's blocks one by one, answer those that are ours, and join the rest into one reply. | [`reply`] |
//! | Decide what happens next, and account for the request. | [`exchange`] |
//!
//! A *hidden turn* is a turn of the model that we answer ourselves and the client never sees, such as a call to our
//! loader. The [`journal`] remembers hidden turns, because every later prompt of the conversation must hold them again.

pub mod context;
pub mod exchange;
pub mod failure;
pub mod history;
pub mod journal;
pub mod prompt;
pub mod reply;
pub mod settings;
mod suspensions;

use self::prompt::plan_cache::PlanCache;
use self::suspensions::Suspensions;
use crate::cache::sightings::Sightings;
use crate::catalog::check::Checker;
use crate::ledger::account::CacheState;

/// What all conversations in one process share. All of it can be lost, at the cost of some work or a less exact report.
#[derive(Default)]
pub struct Caches {
    pub plans: PlanCache,
    /// What the providers' prompt caches should hold.
    pub provider: CacheState,
    pub sightings: Sightings,
    /// Tools' schemas, compiled.
    pub schemas: Checker,
    suspensions: Suspensions,
}
