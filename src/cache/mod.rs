//! A model of the provider's prompt cache, with which we predict what a request will be billed and explain a miss.
//!
//! A provider caches *prefixes* of a prompt, read in the order tools, system prompt, messages. A request writes an
//! entry at each of its *breakpoints*. A later request reads the longest entry that it begins with, if the entry has
//! not expired and is near enough to one of its own breakpoints. One changed byte therefore loses everything after it.
//!
//! [`chain`] turns a prompt into the hashes of its prefixes, and [`estimator`] gives their sizes in tokens.
//! [`forecast`] remembers which prefixes were written, and predicts reads and writes. When a prompt was not read,
//! [`fingerprint`] finds what changed, [`miss`] names the reason, and [`advice`] says what to do about it.
//! [`sightings`] finds the habits of a client that we can repair.

pub mod advice;
pub mod chain;
pub mod estimator;
pub mod fingerprint;
pub mod forecast;
pub mod miss;
pub mod sightings;
