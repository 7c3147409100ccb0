//! A file of lines that only grows, such as the audit log and the access log.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::config::LogTarget;

/// An open log. A file is opened anew for each append, so that it can be rotated without a signal.
pub struct LogFile {
    target: LogTarget,
}

impl LogFile {
    /// Creates the file unless it exists, and checks that it can be written.
    pub fn open(target: LogTarget) -> io::Result<Self> {
        if let LogTarget::File(path) = &target {
            open_for_appending(path)?;
        }
        Ok(Self { target })
    }

    /// Writes whole lines. A file gets all of them, or none.
    pub fn append(&self, lines: &[u8]) -> io::Result<()> {
        match &self.target {
            LogTarget::StandardOutput => io::stdout().write_all(lines),
            LogTarget::File(path) => append_to_file(path, lines),
        }
    }
}

fn append_to_file(path: &Path, lines: &[u8]) -> io::Result<()> {
    let mut file = open_for_appending(path)?;
    let length_before = file.metadata()?.len();
    let written = file.write_all(lines);
    if written.is_err() {
        // A full disk may have taken half a line, which would spoil the next one too.
        let _ = file.set_len(length_before);
    }
    written
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    super::create_private_file(path)?;
    File::options().append(true).open(path)
}

/// Adds a value to `lines` as one line of JSON.
pub(super) fn push_json_line(lines: &mut Vec<u8>, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *lines, value)?;
    lines.push(b'\n');
    Ok(())
}
