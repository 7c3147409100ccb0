//! Takes rows to the audit log. Trouble with it never fails a request, and the lines that it costs are counted as lost.

use std::path::Path;

use anyhow::Context;
use tracing::warn;

use super::metrics::{Metrics, WriteResult};
use crate::ledger::row::Row;
use crate::store::audit::AuditLog;

/// Writes the audit log's lines, and counts them.
pub struct AuditWriter {
    log: AuditLog,
    is_failing: bool,
}

impl AuditWriter {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let log = AuditLog::open(path).with_context(|| format!("cannot open the audit log {}", path.display()))?;
        Ok(Self { log, is_failing: false })
    }

    /// Writes one line for each tool call in the rows.
    pub fn write(&mut self, rows: &[Row], metrics: &Metrics) {
        let lines: usize = rows.iter().map(|row| row.calls.len()).sum();
        if lines == 0 {
            return;
        }
        match self.log.append(rows) {
            Ok(()) => {
                self.is_failing = false;
                metrics.count_audit_lines(WriteResult::Written, lines);
            }
            Err(error) => {
                if !self.is_failing {
                    warn!(%error, "cannot write the audit log; its lines are lost until it recovers");
                }
                self.is_failing = true;
                metrics.count_audit_lines(WriteResult::Lost, lines);
            }
        }
    }
}
