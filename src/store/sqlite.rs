//! The store in `journal.db`. Rows are numbered in the order of their last write, so the oldest are found with no
//! second index to keep up.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior, params};

use super::database::{Inodes, create_database, used_bytes};
use super::write_buffer::{Batch, Pending};
use super::writer::{Backend, Held};
use super::{Down, Stored, create_private_file, create_private_folder};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::config::Journal;

pub struct Sqlite {
    readers: Arc<Readers>,
    writer: Mutex<Writer>,
}

impl Sqlite {
    pub fn open(folder: &Path, limits: &Journal) -> anyhow::Result<Self> {
        let path = folder.join("journal.db");
        let readers = Arc::new(Readers {
            path: path.clone(),
            retention: limits.retention,
            idle: RwLock::default(),
            fault: Mutex::default(),
        });
        let max_size = limits.max_size;
        let mut writer =
            Writer { readers: readers.clone(), open: None, max_size, untrimmed: max_size, logged: 0, is_new: false };
        if let Err(error) = writer.with(|_| Ok(()))
            && Remedy::of(&error) != Remedy::Wait
        {
            return Err(error.context(format!("cannot open {}", path.display())));
        }
        Ok(Self { readers, writer: Mutex::new(writer) })
    }
}

impl Backend for Sqlite {
    const IS_SHARED: bool = false;

    async fn read(&self, keys: &[Digest]) -> Result<Vec<Option<Held>>, Down> {
        // A few look-ups take less time than handing them to another thread.
        if keys.len() <= INLINE_READS {
            return self.readers.read(keys);
        }
        let (readers, keys) = (self.readers.clone(), keys.to_vec());
        tokio::task::spawn_blocking(move || readers.read(&keys)).await.map_err(|error| down(error.into()))?
    }

    async fn write(&self, batch: &Batch) -> Result<(), Down> {
        let mut writer = self.writer.lock();
        writer.untrimmed += batch.values().map(|pending| pending.value.len() + 64).sum::<usize>();
        let cap = (writer.untrimmed > writer.max_size / 64).then_some(writer.max_size);
        let oldest = self.readers.oldest();
        let write = |connection: &mut Connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            insert(&transaction, batch, oldest)?;
            cap.map_or(Ok(()), |cap| trim(&transaction, cap))?;
            transaction.commit()
        };
        writer.with(write).map_err(down)?;
        writer.logged += PAGES_OF_A_COMMIT + batch.len();
        if writer.logged >= CHECKPOINT_PAGES {
            writer.logged = 0;
            let readers = self.readers.clone();
            tokio::task::spawn_blocking(move || readers.checkpoint());
        }
        if cap.is_some() {
            writer.untrimmed = 0;
        }
        Ok(())
    }

    async fn swap(&self, key: Digest, expected: Option<&[u8]>, new: &Pending) -> Result<bool, Down> {
        let oldest = self.readers.oldest();
        let swap = |connection: &mut Connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if select(&transaction, &key, oldest)?.as_ref().map(|held| &*held.stored.value) != expected {
                return Ok(false);
            }
            insert(&transaction, [(&key, new)], oldest)?;
            transaction.commit().map(|()| true)
        };
        self.writer.lock().with(swap).map_err(down)
    }

    async fn tend(&self) -> Result<bool, Down> {
        let mut writer = self.writer.lock();
        writer.with(|connection| expire(connection, self.readers.oldest())).map_err(down)?;
        Ok(std::mem::take(&mut writer.is_new))
    }
}

struct Readers {
    path: PathBuf,
    retention: Duration,
    /// The writer takes the outer lock only to replace the file.
    idle: RwLock<Mutex<Vec<Connection>>>,
    /// What a reader found wrong, for the writer to mend.
    fault: Mutex<Option<Remedy>>,
}

impl Readers {
    fn read(&self, keys: &[Digest]) -> Result<Vec<Option<Held>>, Down> {
        let idle = self.idle.read();
        let read = || -> anyhow::Result<_> {
            let connection = idle.lock().pop();
            let connection = connection.map_or_else(|| connect(&self.path, 256, READ_PATIENCE), Ok)?;
            let oldest = self.oldest();
            let snapshot = (keys.len() > 2).then(|| connection.unchecked_transaction()).transpose()?;
            let held = keys.iter().map(|key| select(&connection, key, oldest)).collect::<Result<_, _>>()?;
            drop(snapshot);
            let mut idle = idle.lock();
            if idle.len() < IDLE_READERS {
                idle.push(connection);
            }
            Ok(held)
        };
        read().inspect_err(|error| *self.fault.lock() = Some(Remedy::of(error))).map_err(down)
    }

    /// Copies the log into the file. It waits for the disk, so it has a thread of its own, and leaves little to the
    /// writer's own checkpoint, which also reports any fault.
    fn checkpoint(&self) {
        let _in_place = self.idle.read();
        let _ = connect(&self.path, 256, READ_PATIENCE).and_then(|own| own.execute_batch("PRAGMA wal_checkpoint"));
    }

    /// The time of the oldest write that has not expired.
    fn oldest(&self) -> i64 {
        Time::now().0.saturating_sub(self.retention.as_millis() as u64) as i64
    }
}

struct Writer {
    readers: Arc<Readers>,
    open: Option<(Connection, Inodes)>,
    max_size: usize,
    /// Bytes written since the file was last held to its cap.
    untrimmed: usize,
    /// About how many pages the log has gained since the last checkpoint.
    logged: usize,
    is_new: bool,
}

impl Writer {
    /// Runs `work`, and once more if the file had to be mended.
    fn with<T>(&mut self, work: impl Fn(&mut Connection) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        let fault = self.readers.fault.lock().take();
        let mut attempt = |remedy: Remedy| {
            let is_in_place = self.open.as_ref().is_some_and(|(_, inodes)| *inodes == Inodes::of(&self.readers.path));
            let (connection, _) = match &mut self.open {
                Some(open) if is_in_place && remedy == Remedy::Wait => open,
                _ => self.reopen(remedy)?,
            };
            Ok(work(connection)?)
        };
        attempt(fault.unwrap_or(Remedy::Wait)).or_else(|error| match Remedy::of(&error) {
            Remedy::Wait => Err(error),
            remedy => attempt(remedy),
        })
    }

    fn reopen(&mut self, remedy: Remedy) -> anyhow::Result<&mut (Connection, Inodes)> {
        let path = &self.readers.path;
        create_private_folder(path.parent().context("it has no folder")?)?;
        // Another process on this folder may be mending the file too.
        let lock_path = path.with_extension("lock");
        create_private_file(&lock_path)?;
        let lock = File::open(lock_path)?;
        lock.lock()?;

        let mut idle = self.readers.idle.write();
        idle.get_mut().clear();
        let is_ours = self.open.take().is_some_and(|(_, inodes)| inodes.database == Inodes::of(path).database);
        if is_ours && remedy == Remedy::SetAside {
            set_aside(path)?;
        }
        let connection = match prepare(path) {
            Err(error) if Remedy::of(&error) == Remedy::SetAside => set_aside(path).and_then(|()| prepare(path)),
            prepared => prepared,
        }?;
        self.is_new = true;
        Ok(self.open.insert((connection, Inodes::of(path))))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    /// The file is sound, and stays open for reads.
    Wait,
    Reopen,
    SetAside,
}

impl Remedy {
    fn of(error: &anyhow::Error) -> Self {
        let is_full = |error: &std::io::Error| error.kind() == std::io::ErrorKind::StorageFull;
        match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::SetAside,
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::DatabaseBusy) => Self::Wait,
            _ if error.downcast_ref().is_some_and(is_full) => Self::Wait,
            _ => Self::Reopen,
        }
    }
}

fn prepare(path: &Path) -> anyhow::Result<Connection> {
    create_database(path)?;
    let connection = connect(path, 2048, WRITE_PATIENCE)?;
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        format <= FORMAT,
        "a newer warmfront wrote it, in format {format}, and this one reads format {FORMAT}; \
         run the newer one, or name another folder with --state"
    );
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = NORMAL;
         PRAGMA wal_autocheckpoint = 8000;
         PRAGMA journal_size_limit = 33554432;
         CREATE TABLE IF NOT EXISTS records (
             position INTEGER PRIMARY KEY,
             key BLOB NOT NULL UNIQUE,
             written INTEGER NOT NULL,
             forever INTEGER NOT NULL,
             value BLOB NOT NULL
         );
         PRAGMA user_version = {FORMAT};"
    ))?;
    Ok(connection)
}

fn set_aside(path: &Path) -> anyhow::Result<()> {
    let aside = path.with_extension("db.corrupt");
    tracing::error!("the journal is corrupt, so it is moved to {} and a new one is begun", aside.display());
    Ok(fs::rename(path, aside)?)
}

fn connect(path: &Path, cache_kilobytes: i32, patience: Duration) -> rusqlite::Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(patience)?;
    connection.pragma_update(None, "cache_size", -cache_kilobytes)?;
    Ok(connection)
}

fn select(connection: &Connection, key: &Digest, oldest: i64) -> rusqlite::Result<Option<Held>> {
    let query = "SELECT value, written, forever FROM records WHERE key = ?1 AND (forever OR written >= ?2)";
    let held = |row: &rusqlite::Row| {
        let stored = Stored { value: row.get::<_, Vec<u8>>(0)?.into(), written: Time(row.get::<_, i64>(1)? as u64) };
        Ok(Held { stored, forever: row.get(2)? })
    };
    connection.prepare_cached(query)?.query_row(params![key.0, oldest], held).optional()
}

fn insert<'a>(
    connection: &Connection,
    records: impl IntoIterator<Item = (&'a Digest, &'a Pending)>,
    oldest: i64,
) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT INTO records (key, written, forever, value) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (key) DO UPDATE SET
             position = (SELECT max(position) + 1 FROM records),
             written = ?2,
             forever = forever OR ?3,
             value = iif(?5 OR (written < ?6 AND NOT forever), ?4, value)",
    )?;
    for (key, Pending { value, written, replaces, forever }) in records {
        insert.execute(params![key.0, written.0 as i64, forever, &value[..], replaces, oldest])?;
    }
    Ok(())
}

fn trim(connection: &Connection, cap: usize) -> rusqlite::Result<()> {
    while used_bytes(connection)? > cap && delete_first(connection, 16, i64::MAX)? > 0 {}
    Ok(())
}

/// Bounded, as a `put` may be waiting. It looks before it deletes, so that an idle store takes no write lock.
fn expire(connection: &Connection, oldest: i64) -> rusqlite::Result<()> {
    let mut first =
        connection.prepare_cached("SELECT written FROM records WHERE NOT forever ORDER BY position LIMIT 1")?;
    let written: Option<i64> = first.query_row([], |row| row.get(0)).optional()?;
    if written.is_some_and(|written| written < oldest) {
        delete_first(connection, 4096, oldest)?;
    }
    Ok(())
}

/// Of the first `count` rows that may go, deletes those that were written before `before`.
fn delete_first(connection: &Connection, count: u32, before: i64) -> rusqlite::Result<usize> {
    let query = "DELETE FROM records WHERE written < ?2
                 AND position IN (SELECT position FROM records WHERE NOT forever ORDER BY position LIMIT ?1)";
    connection.prepare_cached(query)?.execute(params![count, before])
}

fn down(error: anyhow::Error) -> Down {
    Down(format!("journal.db: {error}"))
}

const FORMAT: u32 = 1;
const CHECKPOINT_PAGES: usize = 1000;
const PAGES_OF_A_COMMIT: usize = 2;
const INLINE_READS: usize = 32;
const IDLE_READERS: usize = 8;
/// With a write-ahead log, a reader waits only while another process recovers or closes the file.
const READ_PATIENCE: Duration = Duration::from_millis(100);
const WRITE_PATIENCE: Duration = Duration::from_secs(2);
