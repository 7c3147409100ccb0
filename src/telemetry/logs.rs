//! Takes rows to the audit log and the access log.
//!
//! Trouble with either never fails a request. The lines that it costs are counted as lost.

use std::io;

use anyhow::Context;
use tracing::{info, warn};

use super::feed::Sink;
use super::metrics::{WriteCounter, WriteResult};
use crate::config::LogTarget;
use crate::ledger::row::Row;
use crate::store::log_file::LogFile;
use crate::store::{access, audit};

/// What tells one log from another.
#[derive(Clone, Copy)]
pub struct LogKind {
    pub name: &'static str,
    line_count: fn(&Row) -> usize,
    push_lines: fn(&mut Vec<u8>, &Row) -> io::Result<()>,
}

pub const AUDIT_LOG: LogKind =
    LogKind { name: "audit log", line_count: |row| row.calls.len(), push_lines: audit::push_lines };
pub const ACCESS_LOG: LogKind = LogKind { name: "access log", line_count: |_| 1, push_lines: access::push_line };

/// Lines go out for this many rows at a time, so that a backlog does not need a buffer of its own size.
const ROWS_PER_WRITE: usize = 256;

/// Writes one log's lines, and counts them.
pub struct LogWriter {
    kind: LogKind,
    file: LogFile,
    counter: WriteCounter,
    lines: Vec<u8>,
    /// A failure is logged when it begins and when it ends, and not for every batch.
    is_failing: bool,
}

impl LogWriter {
    pub fn open(kind: LogKind, target: LogTarget, counter: WriteCounter) -> anyhow::Result<Self> {
        let file = LogFile::open(target.clone()).with_context(|| format!("cannot open the {} {target}", kind.name))?;
        Ok(Self { kind, file, counter, lines: Vec::new(), is_failing: false })
    }

    fn append(&mut self, rows: &[Row]) -> io::Result<()> {
        self.lines.clear();
        for row in rows {
            (self.kind.push_lines)(&mut self.lines, row)?;
        }
        self.file.append(&self.lines)
    }
}

impl Sink for LogWriter {
    fn record_count(&self) -> fn(&Row) -> usize {
        self.kind.line_count
    }

    fn counter(&self) -> WriteCounter {
        self.counter.clone()
    }

    fn write(&mut self, rows: &[Row]) {
        let name = self.kind.name;
        for rows in rows.chunks(ROWS_PER_WRITE) {
            let outcome = self.append(rows);
            match &outcome {
                Err(error) if !self.is_failing => {
                    warn!(%error, "cannot write the {name}; its lines are lost until it recovers");
                }
                Ok(()) if self.is_failing => info!("the {name} can be written again"),
                _ => {}
            }
            self.is_failing = outcome.is_err();
            let result = if self.is_failing { WriteResult::Lost } else { WriteResult::Written };
            self.counter.add(result, rows.iter().map(self.kind.line_count).sum());
        }
    }
}
