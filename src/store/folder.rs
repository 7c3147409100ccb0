//! Files that only their owner can read.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Creates the folder unless it exists, and makes it private if it is empty. One that already holds files may be `.` or
/// `/tmp`, so its mode is left alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let is_empty = fs::read_dir(path)?.next().is_none();
    if is_empty {
        // This fails on a mounted volume that belongs to another user. The files in it are private all the same.
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
    }
    Ok(())
}

/// Creates the file unless it exists, and says whether it did. An existing one is not opened, as closing it again
/// would drop every lock that SQLite holds on it in this process.
pub fn create_private_file(path: &Path) -> io::Result<bool> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}
