//! The paths that read the ledger.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::response::{HTML, JSON, ok, text};
use crate::base::time::Time;
use crate::ledger::capacity::Growth;
use crate::ledger::report::period::{Minute, parse_range};
use crate::store::ledger::Ledgers;
use crate::telemetry::{Health, Telemetry};
use crate::view::Page;

/// The value of `since` that means "from the first request".
const ALL_TIME: &str = "all";

/// A path whose answer comes from the ledger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportRoute {
    StatusPage,
    ReportJson,
    PlanJson,
    Explain,
}

impl ReportRoute {
    pub fn of(path: &str) -> Option<Self> {
        match path {
            "/" => Some(Self::StatusPage),
            "/report.json" => Some(Self::ReportJson),
            "/plan.json" => Some(Self::PlanJson),
            "/explain" => Some(Self::Explain),
            _ => None,
        }
    }
}

/// What a query string asks for.
struct ReportQuery {
    /// The ends of the range as they were written, which the page repeats in its links.
    since: String,
    until: Option<String>,
    range: Range<Minute>,
    growth: Growth,
    request_id: String,
}

impl ReportQuery {
    /// The error is a message for the reader.
    fn parse(query: &str, route: ReportRoute, now: Time) -> Result<Self, String> {
        let parameters: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        // A form sends its empty fields too, so an empty value counts as none.
        let given = |name: &str| parameters.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());

        let default_since = if route == ReportRoute::StatusPage { "24h" } else { ALL_TIME };
        let since = given("since").unwrap_or(default_since);
        let until = given("until");
        let start = if since == ALL_TIME { None } else { Some(since) };
        let range = parse_range(start, until, now)?;
        let growth = match given("growth") {
            Some(growth) => growth.parse()?,
            None => Growth::NONE,
        };
        let request_id = given("id").unwrap_or_default().to_owned();
        Ok(Self { since: since.to_owned(), until: until.map(str::to_owned), range, growth, request_id })
    }
}

/// Answers from the ledger in `state_folder`. It blocks on the disk.
pub fn respond(
    route: ReportRoute,
    query: &str,
    telemetry: &Telemetry,
    state_folder: PathBuf,
) -> anyhow::Result<Response<Bytes>> {
    let now = Time::now();
    let ReportQuery { since, until, range, growth, request_id } = match ReportQuery::parse(query, route, now) {
        Ok(query) => query,
        Err(message) => return Ok(text(StatusCode::BAD_REQUEST, &message)),
    };

    // Someone who has just had a reply expects to find that request.
    telemetry.write_queued_rows();
    let ledgers = Ledgers::open(&[state_folder])?;
    let page = Page {
        since: &since,
        until: until.as_deref(),
        growth,
        now,
        troubles: troubles(&telemetry.health()),
        cautions: telemetry.cautions(now),
    };
    let response = match route {
        ReportRoute::StatusPage => {
            let report = ledgers.report(range.clone())?;
            ok(HTML, page.status(&report, &ledgers.plan(range, growth)?))
        }
        ReportRoute::ReportJson => ok(JSON, serde_json::to_vec(&ledgers.report(range)?)?),
        ReportRoute::PlanJson => ok(JSON, serde_json::to_vec(&ledgers.plan(range, growth)?)?),
        ReportRoute::Explain => match ledgers.explain(&request_id, |explanation| page.explanation(&explanation))? {
            Some(html) => ok(HTML, html),
            None => text(StatusCode::NOT_FOUND, "This replica's ledger holds no request with that id."),
        },
    };
    Ok(response)
}

/// Says what is wrong with this process, which no ledger shows.
fn troubles(health: &Health) -> Vec<&'static str> {
    let mut troubles = Vec::new();
    if health.store_is_down {
        troubles.push("The store is down, so new conversations are not deferred.");
    }
    if health.ledger_lost_rows {
        troubles.push("The ledger lost rows, so these figures are too low. The metrics are whole. See the log.");
    }
    if health.reload_was_refused {
        troubles.push("The last reload was refused, and the old config still serves. See the log.");
    }
    troubles
}
