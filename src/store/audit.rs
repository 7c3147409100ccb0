//! The audit log: one JSON line for each tool call that a model proposed. It holds no arguments.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::ledger::report::period::timestamp;
use crate::ledger::row::{Proposal, Row};

/// The audit log's file. It is opened anew for each append, so that it can be rotated without a signal.
pub struct AuditLog {
    path: PathBuf,
}

impl AuditLog {
    /// Creates the file unless it exists, and checks that it can be written.
    pub fn open(path: &Path) -> io::Result<Self> {
        open_for_appending(path)?;
        Ok(Self { path: path.to_owned() })
    }

    /// Writes the lines of all of the rows' calls, or none.
    pub fn append(&self, rows: &[Row]) -> io::Result<()> {
        let mut lines = Vec::new();
        for row in rows {
            for call in &row.calls {
                serde_json::to_writer(&mut lines, &AuditLine::of(row, call))?;
                lines.push(b'\n');
            }
        }
        let mut file = open_for_appending(&self.path)?;
        let length_before = file.metadata()?.len();
        let written = file.write_all(&lines);
        if written.is_err() {
            // A full disk may have taken half a line, which would spoil the next one too.
            let _ = file.set_len(length_before);
        }
        written
    }
}

#[derive(Serialize)]
struct AuditLine<'a> {
    time: jiff::Timestamp,
    request_id: &'a str,
    tenant: &'a str,
    tool: &'a str,
    schema_version: Option<String>,
    call_id: &'a str,
    decision: &'static str,
}

impl<'a> AuditLine<'a> {
    fn of(row: &'a Row, call: &'a Proposal) -> Self {
        Self {
            time: timestamp(row.at),
            request_id: &row.id,
            tenant: &row.tenant,
            tool: &call.tool,
            schema_version: call.identity.map(|identity| identity.short()),
            call_id: &call.call_id,
            decision: call.decision.code(),
        }
    }
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    super::create_private_file(path)?;
    File::options().append(true).open(path)
}
