//! The `tools` column of the `offers` table, and the review of a version in the `tools` table.

use serde::{Deserialize, Serialize};

use crate::base::label;
use crate::ledger::report::Offered;
use crate::ledger::report::catalog::Finding;
use crate::ledger::row::Offer;

/// An offer is a list of these.
#[derive(Serialize, Deserialize)]
struct StoredOfferedTool<'a> {
    name: &'a str,
    tokens: u32,
    resident: bool,
}

pub fn encode_offer(offer: &Offer) -> postcard::Result<Vec<u8>> {
    let mut stored = Vec::with_capacity(offer.tools.len());
    for tool in &offer.tools {
        stored.push(StoredOfferedTool { name: label(&tool.name), tokens: tool.tokens, resident: tool.resident });
    }
    postcard::to_stdvec(&stored)
}

pub fn decode_offer(bytes: &[u8]) -> postcard::Result<Vec<Offered>> {
    let stored: Vec<StoredOfferedTool> = postcard::from_bytes(bytes)?;
    let mut tools = Vec::with_capacity(stored.len());
    for tool in stored {
        tools.push(Offered { name: tool.name.to_owned(), tokens: tool.tokens, resident: tool.resident });
    }
    Ok(tools)
}

/// The `findings` column is a JSON array of these, so here the names of the fields are part of the format.
#[derive(Serialize, Deserialize)]
struct StoredFinding {
    code: String,
    severity: String,
    place: String,
    fix: String,
}

pub fn encode_findings(findings: Vec<Finding>) -> serde_json::Result<String> {
    let mut stored = Vec::with_capacity(findings.len());
    for Finding { code, severity, place, fix } in findings {
        stored.push(StoredFinding { code, severity, place, fix });
    }
    serde_json::to_string(&stored)
}

pub fn decode_findings(json: &str) -> serde_json::Result<Vec<Finding>> {
    let stored: Vec<StoredFinding> = serde_json::from_str(json)?;
    let mut findings = Vec::with_capacity(stored.len());
    for StoredFinding { code, severity, place, fix } in stored {
        findings.push(Finding { code, severity, place, fix });
    }
    Ok(findings)
}

/// The `breaks` column is a JSON array of sentences.
pub fn encode_breaks(breaks: &[String]) -> serde_json::Result<String> {
    serde_json::to_string(breaks)
}

pub fn decode_breaks(json: &str) -> serde_json::Result<Vec<String>> {
    serde_json::from_str(json)
}
