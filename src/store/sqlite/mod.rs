//! The store's back end for one replica: `journal.db` in the state folder.

mod connections;
mod table;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::TransactionBehavior;

use self::connections::{ReadPool, Recovery, WriteConnection};
use super::Down;
use super::write_buffer::{Batch, PendingWrite};
use super::writer::{Backend, Continuity, FoundRecord};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::config::JournalSection;

/// Up to this many look-ups take less time than handing them to another thread.
const INLINE_READS: usize = 32;
/// About what a row takes in the file besides its value.
const ROW_OVERHEAD_BYTES: usize = 64;
/// The file's size is checked each time that this fraction of its limit has been written.
const SIZE_CHECK_FRACTION: usize = 64;
/// The write-ahead log is copied into the file each time that it has gained about this many pages.
const CHECKPOINT_PAGES: usize = 1000;
/// About how many pages a commit adds to the log, besides one for each row.
const PAGES_OF_A_COMMIT: usize = 2;

/// The journal's SQLite file. Any worker may read it, and the writer's thread writes and repairs it.
pub struct Sqlite {
    readers: Arc<ReadPool>,
    writing: Mutex<WriteState>,
    retention: Duration,
    max_size: usize,
}

struct WriteState {
    connection: WriteConnection,
    bytes_since_size_check: usize,
    pages_since_checkpoint: usize,
}

impl Sqlite {
    /// Opens the file, or creates it. Trouble that may pass, such as a full disk, is not an error here: the store then
    /// starts as down.
    pub fn open(folder: &Path, limits: &JournalSection) -> anyhow::Result<Self> {
        let path = folder.join("journal.db");
        let readers = Arc::new(ReadPool::new(path.clone()));
        let mut connection = WriteConnection::new(readers.clone());
        if let Err(error) = connection.run(|_| Ok(()))
            && Recovery::after(&error) != Recovery::KeepOpen
        {
            return Err(error.context(format!("cannot open {}", path.display())));
        }
        // The limit may have been lowered since the last run, so the first write checks the size.
        let writing = WriteState { connection, bytes_since_size_check: limits.max_size, pages_since_checkpoint: 0 };
        Ok(Self { readers, writing: Mutex::new(writing), retention: limits.retention, max_size: limits.max_size })
    }

    /// The time of the oldest write that has not expired.
    fn oldest(&self) -> i64 {
        Time::now().0.saturating_sub(self.retention.as_millis() as u64) as i64
    }
}

impl Backend for Sqlite {
    const IS_SHARED: bool = false;

    async fn read(&self, keys: &[Digest]) -> Result<Vec<Option<FoundRecord>>, Down> {
        let oldest = self.oldest();
        if keys.len() <= INLINE_READS {
            return self.readers.read(keys, oldest).map_err(down);
        }
        let readers = self.readers.clone();
        let keys = keys.to_vec();
        match tokio::task::spawn_blocking(move || readers.read(&keys, oldest)).await {
            Ok(found) => found.map_err(down),
            Err(error) => Err(down(error.into())),
        }
    }

    async fn write(&self, batch: &Batch) -> Result<(), Down> {
        let mut writing = self.writing.lock();
        let bytes: usize = batch.values().map(|write| write.value.len() + ROW_OVERHEAD_BYTES).sum();
        writing.bytes_since_size_check += bytes;
        let must_check_size = writing.bytes_since_size_check > self.max_size / SIZE_CHECK_FRACTION;
        let oldest = self.oldest();
        let written = writing.connection.run(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            table::insert(&transaction, batch, oldest)?;
            if must_check_size {
                table::evict(&transaction, self.max_size)?;
            }
            transaction.commit()
        });
        written.map_err(down)?;

        if must_check_size {
            writing.bytes_since_size_check = 0;
        }
        writing.pages_since_checkpoint += PAGES_OF_A_COMMIT + batch.len();
        if writing.pages_since_checkpoint >= CHECKPOINT_PAGES {
            writing.pages_since_checkpoint = 0;
            // A checkpoint waits for the disk, and the next batch must not wait for that.
            let readers = self.readers.clone();
            tokio::task::spawn_blocking(move || readers.checkpoint());
        }
        Ok(())
    }

    async fn swap(&self, key: Digest, expected: Option<&[u8]>, new: &PendingWrite) -> Result<bool, Down> {
        let oldest = self.oldest();
        let swapped = self.writing.lock().connection.run(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let current = table::select(&transaction, &key, oldest)?;
            if current.as_ref().map(|record| &*record.stored.value) != expected {
                return Ok(false);
            }
            table::insert(&transaction, [(&key, new)], oldest)?;
            transaction.commit()?;
            Ok(true)
        });
        swapped.map_err(down)
    }

    async fn maintain(&self) -> Result<Continuity, Down> {
        let mut writing = self.writing.lock();
        writing.connection.run(|connection| table::expire(connection, self.oldest())).map_err(down)?;
        Ok(writing.connection.take_continuity())
    }
}

fn down(error: anyhow::Error) -> Down {
    Down(format!("journal.db: {error}"))
}
