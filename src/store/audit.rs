//! The audit log: one JSON line for each tool call that a model proposed. It holds no arguments.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::ledger::report::period::timestamp;
use crate::ledger::row::Row;

pub struct AuditLog(PathBuf);

#[derive(Serialize)]
struct Line<'a> {
    time: jiff::Timestamp,
    request_id: &'a str,
    tenant: &'a str,
    tool: &'a str,
    schema_version: Option<String>,
    call_id: &'a str,
    decision: &'static str,
}

impl AuditLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        open_for_appending(path)?;
        Ok(Self(path.to_owned()))
    }

    /// Opens the file anew each time, so that it can be rotated without a signal.
    pub fn append(&self, rows: &[Row]) -> io::Result<()> {
        let mut lines = Vec::new();
        for (row, call) in rows.iter().flat_map(|row| row.calls.iter().map(move |call| (row, call))) {
            let line = Line {
                time: timestamp(row.at),
                request_id: &row.id,
                tenant: &row.tenant,
                tool: &call.tool,
                schema_version: call.identity.map(|identity| identity.short()),
                call_id: &call.call_id,
                decision: call.decision.code(),
            };
            serde_json::to_writer(&mut lines, &line)?;
            lines.push(b'\n');
        }
        let mut file = open_for_appending(&self.0)?;
        let length = file.metadata()?.len();
        // On a full disk, half a line would spoil the next one too.
        file.write_all(&lines).inspect_err(|_| drop(file.set_len(length)))
    }
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    super::create_private_file(path)?;
    File::options().append(true).open(path)
}
