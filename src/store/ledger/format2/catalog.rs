//! The `tools` column of the `offers` table, and the review of a version in the `tools` table.

use serde::{Deserialize, Serialize};

use super::decode_both;
use crate::base::label;
use crate::ledger::report::Offered;
use crate::ledger::report::catalog::Finding;
use crate::ledger::row::Offer;
use crate::planner::placement::PlacementReason;

/// An offer's first record is a list of these.
#[derive(Serialize, Deserialize)]
struct StoredOfferedTool<'a> {
    name: &'a str,
    tokens: u32,
    resident: bool,
}

/// The second record of an offer.
#[derive(Default, Serialize, Deserialize)]
struct OfferDetails<'a> {
    /// The codes of the reasons that its tools have, each once.
    #[serde(borrow)]
    reasons: Vec<&'a str>,
    /// For each tool, the index of its reason among those.
    reason_of_tool: Vec<u8>,
}

pub fn encode_offer(offer: &Offer) -> postcard::Result<Vec<u8>> {
    let mut stored = Vec::with_capacity(offer.tools.len());
    let mut details = OfferDetails::default();
    for tool in &offer.tools {
        stored.push(StoredOfferedTool { name: label(&tool.name), tokens: tool.tokens, resident: tool.resident });
        let code = tool.reason.code();
        let index = details.reasons.iter().position(|known| *known == code).unwrap_or(details.reasons.len());
        if index == details.reasons.len() {
            details.reasons.push(code);
        }
        details.reason_of_tool.push(index as u8);
    }
    postcard::to_stdvec(&(stored, details))
}

pub fn decode_offer(bytes: &[u8]) -> postcard::Result<Vec<Offered>> {
    let (stored, details): (Vec<StoredOfferedTool>, OfferDetails) = decode_both(bytes)?;
    let mut tools = Vec::with_capacity(stored.len());
    for (position, tool) in stored.into_iter().enumerate() {
        let code = details.reason_of_tool.get(position).and_then(|index| details.reasons.get(usize::from(*index)));
        let reason = code.and_then(|code| PlacementReason::from_code(code)).unwrap_or_default();
        tools.push(Offered { name: tool.name.to_owned(), tokens: tool.tokens, resident: tool.resident, reason });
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
