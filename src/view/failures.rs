//! Findings about requests that the upstream rejected, that we refused, or whose clients gave up.

use std::collections::BTreeMap;

use super::findings::NOTABLE_SHARE;
use super::layout::{Case, Item, Tone};
use super::words::counted;
use crate::ledger::report::Report;
use crate::ledger::report::failures::FailureLine;
use crate::ledger::row::Outcome;

const MAX_CASES: usize = 5;
/// When this share of a tenant's requests fail alike, its agents are broken, however small the tenant is.
const BROKEN_SHARE: f64 = 0.5;

/// One finding for each way of failing that is common, or that has stopped a tenant.
pub fn findings(report: &Report) -> Vec<Item> {
    let mut kinds = BTreeMap::<(u16, &str), Vec<&FailureLine>>::new();
    for line in &report.failures {
        kinds.entry((line.status, line.outcome.code())).or_default().push(line);
    }
    kinds.values().filter_map(|lines| finding(report, lines)).collect()
}

/// `lines` have the same status and outcome, and the heaviest comes first.
fn finding(report: &Report, lines: &[&FailureLine]) -> Option<Item> {
    let first = lines.first()?;
    let requests: u64 = lines.iter().map(|line| line.requests).sum();
    let share = requests as f64 / report.totals.requests as f64;
    let is_broken = share >= BROKEN_SHARE || lines.iter().any(|line| stops_its_tenant(report, line));
    if !is_broken && share <= NOTABLE_SHARE {
        return None;
    }
    let FailureLine { outcome, status, .. } = **first;
    let what_happened = match outcome {
        Outcome::Refused => format!("got a {status} from warmfront"),
        Outcome::Failed => "failed in warmfront".to_owned(),
        Outcome::Cancelled => "ended when the client left, before any reply".to_owned(),
        _ => format!("got a {status} from the upstream"),
    };
    let tone = if is_broken { Tone::Bad } else { Tone::Warning };
    let mut item =
        Item::new(tone, format!("{} {what_happened}", counted(requests, "request")), advice(outcome, status));
    for line in lines.iter().take(MAX_CASES) {
        item.cases.push(Case { text: whose(line), example: Some(line.example.clone()) });
    }
    Some(item)
}

fn stops_its_tenant(report: &Report, line: &FailureLine) -> bool {
    // The requests with no tenant are all failures, so their share says nothing.
    let tenant = report.tenants.iter().find(|tenant| tenant.tenant == line.tenant && !line.tenant.is_empty());
    tenant.is_some_and(|tenant| line.requests as f64 >= BROKEN_SHARE * tenant.totals.requests as f64)
}

fn whose(line: &FailureLine) -> String {
    let mut text = counted(line.requests, "request");
    if !line.tenant.is_empty() {
        text += &format!(" of tenant {}", line.tenant);
    }
    if line.upstream != "none" {
        text += &format!(" to {}", line.upstream);
    }
    text
}

fn advice(outcome: Outcome, status: u16) -> &'static str {
    match (outcome, status) {
        (Outcome::Cancelled, _) => {
            "Check the clients' timeouts, and whether the upstream is slow to begin its replies."
        }
        (Outcome::Failed, _) => "The log has the cause of each, under its id. Check first that the store is up.",
        (Outcome::Refused, 403) => "A tool policy forbids them. The error that the client got says what it needs.",
        (Outcome::Refused, 404) => {
            "No upstream serves their path. Check the client's base URL, and each upstream's `prefix`. Send health \
             checks to `/healthz` on the admin port."
        }
        (Outcome::Refused, 408 | 413 | 503) => "They ran into one of the `[limits]`. The client's error names it.",
        (Outcome::Refused, _) => "They were not sent on. The error that the client got names the cause.",
        (_, 300..=399) => "The upstream redirects them. Correct its `url`: the scheme, the host or the path.",
        (_, 401) => {
            "The provider does not accept their key. warmfront passes each client's own key on, so check that it is \
             set, has not been revoked, and is for this upstream."
        }
        (_, 402) => "The provider wants payment. Check the account's credit and its spending limit.",
        (_, 403) => "The key may not do this. Check its permissions, its access to the model, and the region.",
        (_, 404 | 405) => "Check the model's name, the upstream's `url`, and whether `/v1` is missing or doubled.",
        (_, 413) => "They are larger than the upstream takes. Shorten the history or the attachments.",
        _ => {
            "The client got the provider's own error, which names the fault. An account with no credit can cause this."
        }
    }
}
