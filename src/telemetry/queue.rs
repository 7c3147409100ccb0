//! Rows on their way to the ledger. Requests push, and never wait for the disk.

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::base::digest::Digest;
use crate::ledger::row::Row;

#[derive(Default)]
pub struct Queue(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    rows: Vec<Row>,
    offers: HashSet<Digest>,
    offer_bytes: usize,
}

impl Queue {
    /// False if the queue is full, and the row is lost.
    pub fn push(&self, mut row: Row) -> bool {
        let mut waiting = self.0.lock();
        if waiting.rows.len() >= MOST_ROWS {
            return false;
        }
        if let Some(offer) = row.offer.as_ref().filter(|offer| !waiting.offers.contains(&offer.id)) {
            if waiting.offer_bytes < MOST_OFFER_BYTES {
                waiting.offers.insert(offer.id);
                waiting.offer_bytes += offer.tools.iter().map(|tool| tool.definition.len()).sum::<usize>();
            } else {
                // The catalog can learn these tools from their next conversation. The dollars cannot wait.
                row.offer = None;
            }
        }
        waiting.rows.push(row);
        true
    }

    pub fn take(&self) -> Vec<Row> {
        let mut waiting = self.0.lock();
        // Room for as many again, so that under steady load no request pays for growing the queue.
        let rows = Vec::with_capacity(waiting.rows.len() * 5 / 4);
        std::mem::replace(&mut *waiting, Waiting { rows, ..Waiting::default() }).rows
    }
}

/// A few seconds at the most that one replica can serve, in about 30 MB.
const MOST_ROWS: usize = 50_000;
const MOST_OFFER_BYTES: usize = 32 << 20;
