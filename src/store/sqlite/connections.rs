//! The connections to `journal.db`, and how they recover when the file is deleted, replaced or corrupt.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::table;
use crate::base::digest::Digest;
use crate::store::database::{Inodes, create_database, is_corrupt};
use crate::store::writer::{Continuity, FoundRecord};
use crate::store::{create_private_file, create_private_folder};

const MOST_IDLE_READERS: usize = 8;

/// With a write-ahead log, a reader waits only while another process recovers or closes the file.
const FOR_READING: ConnectionSettings =
    ConnectionSettings { cache_kilobytes: 256, busy_timeout: Duration::from_millis(100) };
const FOR_WRITING: ConnectionSettings =
    ConnectionSettings { cache_kilobytes: 2048, busy_timeout: Duration::from_secs(2) };

struct ConnectionSettings {
    cache_kilobytes: i32,
    busy_timeout: Duration,
}

/// What to do about the file after an error.
#[derive(Clone, Copy, PartialEq)]
pub enum Recovery {
    /// The file is sound, and stays open for reads until the trouble passes.
    KeepOpen,
    Reopen,
    /// The file is corrupt, so it is renamed and a new one is begun.
    SetAside,
}

impl Recovery {
    pub fn after(error: &anyhow::Error) -> Self {
        if let Some(error) = error.downcast_ref::<rusqlite::Error>() {
            if is_corrupt(error) {
                return Self::SetAside;
            }
            let code = error.sqlite_error_code();
            if matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::DatabaseBusy)) {
                return Self::KeepOpen;
            }
        }
        match error.downcast_ref::<io::Error>() {
            Some(error) if error.kind() == io::ErrorKind::StorageFull => Self::KeepOpen,
            _ => Self::Reopen,
        }
    }
}

/// The connections through which the workers read.
pub struct ReadPool {
    path: PathBuf,
    /// Each read holds the outer lock shared. The writer holds it exclusively while it replaces the file.
    idle: RwLock<Mutex<Vec<Connection>>>,
    /// What the latest failed read calls for, which is left to the writer.
    needed_recovery: Mutex<Option<Recovery>>,
}

impl ReadPool {
    pub fn new(path: PathBuf) -> Self {
        Self { path, idle: RwLock::default(), needed_recovery: Mutex::default() }
    }

    /// The records of `keys`, in order, leaving out those that were written before `oldest` and have expired.
    pub fn read(&self, keys: &[Digest], oldest: i64) -> anyhow::Result<Vec<Option<FoundRecord>>> {
        let idle = self.idle.read();
        let found = self.read_from(&idle, keys, oldest);
        if let Err(error) = &found {
            *self.needed_recovery.lock() = Some(Recovery::after(error));
        }
        found
    }

    /// A connection goes back into the pool only if its read succeeds.
    fn read_from(
        &self,
        idle: &Mutex<Vec<Connection>>,
        keys: &[Digest],
        oldest: i64,
    ) -> anyhow::Result<Vec<Option<FoundRecord>>> {
        let pooled = idle.lock().pop();
        let connection = match pooled {
            Some(connection) => connection,
            None => connect(&self.path, &FOR_READING)?,
        };
        // Outside a transaction each look-up locks the file by itself, which for more than two costs more.
        let transaction = if keys.len() > 2 { Some(connection.unchecked_transaction()?) } else { None };
        let mut found = Vec::with_capacity(keys.len());
        for key in keys {
            found.push(table::select(&connection, key, oldest)?);
        }
        drop(transaction);

        let mut idle = idle.lock();
        if idle.len() < MOST_IDLE_READERS {
            idle.push(connection);
        }
        Ok(found)
    }

    /// Copies the write-ahead log into the file, which leaves little for the checkpoint that SQLite makes during a
    /// write. Errors are ignored, because that checkpoint would meet them too.
    pub fn checkpoint(&self) {
        let _file_stays_in_place = self.idle.read();
        if let Ok(connection) = connect(&self.path, &FOR_READING) {
            let _ = connection.execute_batch("PRAGMA wal_checkpoint");
        }
    }
}

/// The one connection that writes. It opens the file again whenever that is needed.
pub struct WriteConnection {
    readers: Arc<ReadPool>,
    /// `None` until the first use, and after a failure to open the file.
    open: Option<OpenJournal>,
    continuity: Continuity,
}

struct OpenJournal {
    connection: Connection,
    /// The files that the connection has open.
    inodes: Inodes,
}

impl WriteConnection {
    pub fn new(readers: Arc<ReadPool>) -> Self {
        Self { readers, open: None, continuity: Continuity::Unbroken }
    }

    /// Runs `work`. If it fails in a way that opening the file again may cure, it does that and runs `work` once more.
    pub fn run<T>(&mut self, work: impl Fn(&mut Connection) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        let needed_by_readers = self.readers.needed_recovery.lock().take();
        let error = match self.attempt(needed_by_readers.unwrap_or(Recovery::KeepOpen), &work) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        match Recovery::after(&error) {
            Recovery::KeepOpen => Err(error),
            recovery => self.attempt(recovery, &work),
        }
    }

    /// Whether the file has been opened anew since the last call.
    pub fn take_continuity(&mut self) -> Continuity {
        std::mem::replace(&mut self.continuity, Continuity::Unbroken)
    }

    fn attempt<T>(
        &mut self,
        recovery: Recovery,
        work: &impl Fn(&mut Connection) -> rusqlite::Result<T>,
    ) -> anyhow::Result<T> {
        if recovery == Recovery::KeepOpen
            && let Some(open) = &mut self.open
            && open.inodes == Inodes::of(&self.readers.path)
        {
            return Ok(work(&mut open.connection)?);
        }
        let open = self.reopen(recovery)?;
        Ok(work(&mut open.connection)?)
    }

    /// Closes all connections, and opens the file that has the journal's name, or a new one.
    fn reopen(&mut self, recovery: Recovery) -> anyhow::Result<&mut OpenJournal> {
        let path = &self.readers.path;
        create_private_folder(path.parent().context("it has no folder")?)?;
        let _other_processes_wait = lock_folder(path)?;
        let mut idle_readers = self.readers.idle.write();
        idle_readers.get_mut().clear();

        // Another process may have replaced the corrupt file already, and its new one must stay.
        let is_same_file = self.open.as_ref().is_some_and(|open| open.inodes.database == Inodes::of(path).database);
        self.open = None;
        if is_same_file && recovery == Recovery::SetAside {
            set_aside(path)?;
        }
        let connection = match open_for_writing(path) {
            Err(error) if Recovery::after(&error) == Recovery::SetAside => {
                set_aside(path)?;
                open_for_writing(path)?
            }
            opened => opened?,
        };
        self.continuity = Continuity::MayHaveLostRecords;
        Ok(self.open.insert(OpenJournal { connection, inodes: Inodes::of(path) }))
    }
}

/// Keeps other processes from repairing the journal until the returned file is dropped.
fn lock_folder(journal: &Path) -> io::Result<File> {
    let path = journal.with_extension("lock");
    create_private_file(&path)?;
    let file = File::open(path)?;
    file.lock()?;
    Ok(file)
}

fn open_for_writing(path: &Path) -> anyhow::Result<Connection> {
    create_database(path)?;
    let connection = connect(path, &FOR_WRITING)?;
    table::prepare(&connection)?;
    Ok(connection)
}

fn set_aside(path: &Path) -> io::Result<()> {
    let aside = path.with_extension("db.corrupt");
    tracing::error!("the journal is corrupt, so it is moved to {} and a new one is begun", aside.display());
    fs::rename(path, aside)
}

fn connect(path: &Path, settings: &ConnectionSettings) -> rusqlite::Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(settings.busy_timeout)?;
    // SQLite takes a negative size as kilobytes, and a positive one as pages.
    connection.pragma_update(None, "cache_size", -settings.cache_kilobytes)?;
    Ok(connection)
}
