//! The audit log: one JSON line for each tool call that a model proposed. It holds no arguments.

use std::io;

use serde::Serialize;

use super::log_file::push_json_line;
use crate::ledger::report::period::timestamp;
use crate::ledger::row::{Proposal, Row};

/// Adds a line for each of the row's calls.
pub fn push_lines(lines: &mut Vec<u8>, row: &Row) -> io::Result<()> {
    for call in &row.calls {
        push_json_line(lines, &AuditLine::of(row, call))?;
    }
    Ok(())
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
