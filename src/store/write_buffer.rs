//! Writes that the back end does not hold yet. Several writes to one key are folded into one.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::{Owner, Record, Stored, Write};
use crate::base::digest::Digest;
use crate::base::time::Time;

/// Once this many bytes are waiting, further writes are refused.
const MOST_WAITING_BYTES: usize = 32 << 20;
/// About what a waiting write takes in memory besides its value.
const OVERHEAD_BYTES: usize = 128;

/// Writes that go to the back end together.
pub type Batch = HashMap<Digest, PendingWrite>;

/// The net effect of some writes to one key.
#[derive(Clone)]
pub struct PendingWrite {
    pub value: Bytes,
    pub written: Time,
    /// Whether the value wins over one that the back end holds.
    pub replaces: bool,
    /// Whether the record never expires.
    pub forever: bool,
    pub owner: Owner,
}

impl PendingWrite {
    pub fn new(value: Bytes, write: Write, owner: Owner, written: Time) -> Self {
        Self { value, written, replaces: write == Write::Replace, forever: write == Write::Forever, owner }
    }

    /// What the back end will hold after this write, if it holds `current` before.
    pub fn applied_to(self, current: Option<Stored>) -> Stored {
        let value = match current {
            Some(current) if !self.replaces => current.value,
            _ => self.value,
        };
        Stored { value, written: self.written }
    }

    fn followed_by(self, later: Self) -> Self {
        Self {
            value: if later.replaces { later.value } else { self.value },
            written: later.written,
            replaces: self.replaces || later.replaces,
            forever: self.forever || later.forever,
            owner: self.owner.and(later.owner),
        }
    }

    fn bytes(&self) -> usize {
        self.value.len() + OVERHEAD_BYTES
    }
}

/// The writes that wait for the next batch, and the batch that is being written.
#[derive(Default)]
pub struct WriteBuffer {
    waiting: Batch,
    waiting_bytes: usize,
    /// Reads must go on seeing this batch until the back end holds it.
    in_flight: Option<Arc<Batch>>,
}

impl WriteBuffer {
    /// Refuses the records, and returns false, if too much is waiting already.
    pub fn add(&mut self, records: Vec<Record>, now: Time) -> bool {
        if self.waiting_bytes >= MOST_WAITING_BYTES {
            return false;
        }
        for Record { key, value, write, owner } in records {
            self.push(key, PendingWrite::new(value, write, owner, now));
        }
        true
    }

    /// The net effect of all writes to `key` that the back end may not hold yet.
    pub fn get(&self, key: &Digest) -> Option<PendingWrite> {
        let earlier = self.in_flight.as_ref().and_then(|batch| batch.get(key)).cloned();
        let later = self.waiting.get(key).cloned();
        match (earlier, later) {
            (Some(earlier), Some(later)) => Some(earlier.followed_by(later)),
            (earlier, later) => earlier.or(later),
        }
    }

    /// Whether the next batch would be empty.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Takes all that waits as a batch. [`Self::batch_written`] or [`Self::batch_failed`] must follow.
    pub fn begin_batch(&mut self) -> Arc<Batch> {
        let batch = Arc::new(std::mem::take(&mut self.waiting));
        self.waiting_bytes = 0;
        self.in_flight = Some(batch.clone());
        batch
    }

    /// Forgets the batch, which the back end holds.
    pub fn batch_written(&mut self) {
        self.in_flight = None;
    }

    /// Puts the batch back, ahead of the writes that have come since.
    pub fn batch_failed(&mut self) {
        let Some(failed) = self.in_flight.take() else { return };
        let later = std::mem::replace(&mut self.waiting, Arc::unwrap_or_clone(failed));
        self.waiting_bytes = self.waiting.values().map(PendingWrite::bytes).sum();
        for (key, write) in later {
            self.push(key, write);
        }
    }

    fn push(&mut self, key: Digest, mut write: PendingWrite) {
        if let Some(earlier) = self.waiting.remove(&key) {
            self.waiting_bytes -= earlier.bytes();
            write = earlier.followed_by(write);
        }
        self.waiting_bytes += write.bytes();
        self.waiting.insert(key, write);
    }
}
