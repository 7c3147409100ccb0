//! Writes that the store does not hold yet.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::{Record, Stored, Write};
use crate::base::digest::Digest;
use crate::base::time::Time;

pub type Batch = HashMap<Digest, Pending>;

/// The net effect of some writes to one key.
#[derive(Clone)]
pub struct Pending {
    pub value: Bytes,
    pub written: Time,
    /// Whether the value wins over one that the store holds.
    pub replaces: bool,
    pub forever: bool,
}

impl Pending {
    pub fn new(value: Bytes, write: Write, written: Time) -> Self {
        Self { value, written, replaces: write == Write::Replace, forever: write == Write::Forever }
    }

    /// What the store will hold after this write.
    pub fn over(self, held: Option<Stored>) -> Stored {
        let value = held.filter(|_| !self.replaces).map_or(self.value, |held| held.value);
        Stored { value, written: self.written }
    }

    fn then(self, later: Self) -> Self {
        Self {
            value: if later.replaces { later.value } else { self.value },
            written: later.written,
            replaces: self.replaces || later.replaces,
            forever: self.forever || later.forever,
        }
    }

    fn weight(&self) -> usize {
        self.value.len() + 128
    }
}

#[derive(Default)]
pub struct WriteBuffer {
    waiting: Batch,
    /// The batch that the writer has taken. Readers see it until the store does.
    writing: Option<Arc<Batch>>,
    weight: usize,
}

impl WriteBuffer {
    /// Refuses the records, and returns false, if too much is waiting already.
    pub fn add(&mut self, records: Vec<Record>, now: Time) -> bool {
        let has_room = self.weight < MAX_WEIGHT;
        if has_room {
            for Record { key, value, write } in records {
                self.push(key, Pending::new(value, write, now));
            }
        }
        has_room
    }

    pub fn get(&self, key: &Digest) -> Option<Pending> {
        let earlier = self.writing.as_ref().and_then(|batch| batch.get(key));
        earlier.into_iter().chain(self.waiting.get(key)).cloned().reduce(Pending::then)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn take(&mut self) -> Arc<Batch> {
        self.weight = 0;
        self.writing.insert(Arc::new(std::mem::take(&mut self.waiting))).clone()
    }

    /// Ends the write that `take` began. A batch that failed goes back, ahead of what came since.
    pub fn settle(&mut self, was_written: bool) {
        if let Some(failed) = self.writing.take().filter(|_| !was_written) {
            let later = std::mem::replace(&mut self.waiting, Arc::unwrap_or_clone(failed));
            self.weight = self.waiting.values().map(Pending::weight).sum();
            for (key, pending) in later {
                self.push(key, pending);
            }
        }
    }

    fn push(&mut self, key: Digest, mut pending: Pending) {
        if let Some(earlier) = self.waiting.remove(&key) {
            self.weight -= earlier.weight();
            pending = earlier.then(pending);
        }
        self.weight += pending.weight();
        self.waiting.insert(key, pending);
    }
}

const MAX_WEIGHT: usize = 32 << 20;
