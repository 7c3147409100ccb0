//! The paths that read the ledger.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::capture;
use super::response::{HTML, JSON, ok, text, with_status};
use crate::base::time::Time;
use crate::ledger::capacity::Growth;
use crate::ledger::report::period::{Minute, parse_range};
use crate::telemetry::{Health, Telemetry};
use crate::view::{Page, Selection};

/// The value of `since` that means "from the first request".
const ALL_TIME: &str = "all";

const UNKNOWN_ID: &str = "The ledger holds no request with that id. Use the whole value of a reply's \
    `x-warmfront-request-id`, the provider's request id, the reply's id, a trace id or a `traceparent`. The request may \
    be older than `ledger.retention`, or in another replica's ledger.";

/// A path whose answer comes from the ledger, or from a capture.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportRoute {
    StatusPage,
    ReportJson,
    PlanJson,
    Explain,
    CapturePage,
    CaptureJson,
}

impl ReportRoute {
    pub fn of(path: &str) -> Option<Self> {
        match path {
            "/" => Some(Self::StatusPage),
            "/report.json" => Some(Self::ReportJson),
            "/plan.json" => Some(Self::PlanJson),
            "/explain" => Some(Self::Explain),
            "/capture" => Some(Self::CapturePage),
            "/capture.json" => Some(Self::CaptureJson),
            _ => None,
        }
    }

    /// Whether a person reads the answer in a browser.
    fn is_page(self) -> bool {
        matches!(self, Self::StatusPage | Self::Explain | Self::CapturePage)
    }
}

/// What a query string asks for.
struct ReportQuery {
    /// The valid part of the query, which even the page about its mistake keeps in its links.
    selection: Selection,
    /// The error is a message for the reader, about the range or the growth.
    range: Result<Range<Minute>, String>,
    request_id: String,
}

impl ReportQuery {
    fn parse(query: &str, route: ReportRoute, now: Time) -> Self {
        let parameters: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        // A form sends its empty fields too, so an empty value counts as none.
        let given = |name: &str| parameters.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());

        let mut selection = Selection::default();
        let until = given("until");
        // The last day would be an empty range before an earlier `until`.
        let default_since = if route.is_page() && until.is_none() { &selection.since } else { ALL_TIME };
        let since = given("since").unwrap_or(default_since).to_owned();
        let start = if since == ALL_TIME { None } else { Some(since.as_str()) };
        let mut range = parse_range(start, until, now);
        if range.is_ok() {
            selection.since = since;
            selection.until = until.map(str::to_owned);
        }
        match given("growth").map_or(Ok(Growth::NONE), str::parse) {
            Ok(growth) => selection.growth = growth,
            Err(message) => range = Err(message),
        }
        Self { selection, range, request_id: given("id").unwrap_or_default().to_owned() }
    }
}

/// Answers from the ledger. It blocks on the disk or on PostgreSQL.
pub fn respond(
    route: ReportRoute,
    query: &str,
    telemetry: &Telemetry,
    setup_commands: Vec<String>,
) -> anyhow::Result<Response<Bytes>> {
    let now = Time::now();
    let ReportQuery { selection, range, request_id } = ReportQuery::parse(query, route, now);
    let (cautions, capture) = (telemetry.cautions(now), telemetry.captures.read(now));
    let mut page = Page { selection, now, troubles: Vec::new(), cautions, setup_commands, capture };
    let range = match range {
        Ok(range) => range,
        Err(message) if route.is_page() => {
            let html = page.error("That range or growth cannot be shown", &message);
            return Ok(with_status(StatusCode::BAD_REQUEST, ok(HTML, html)));
        }
        Err(message) => return Ok(text(StatusCode::BAD_REQUEST, &message)),
    };

    page.troubles = troubles(&telemetry.health());
    match answer(route, &page, range, &request_id, telemetry) {
        Err(error) if route.is_page() => {
            let html = page.error("The ledger cannot be read", &format!("{error:#}"));
            Ok(with_status(StatusCode::INTERNAL_SERVER_ERROR, ok(HTML, html)))
        }
        answered => answered,
    }
}

fn answer(
    route: ReportRoute,
    page: &Page,
    range: Range<Minute>,
    request_id: &str,
    telemetry: &Telemetry,
) -> anyhow::Result<Response<Bytes>> {
    let growth = page.selection.growth;
    let response = match route {
        ReportRoute::StatusPage => {
            let ledgers = telemetry.read_ledger()?;
            let report = ledgers.report(range.clone())?;
            ok(HTML, page.status(&report, &ledgers.plan(range, growth)?))
        }
        ReportRoute::ReportJson => ok(JSON, serde_json::to_vec(&telemetry.read_ledger()?.report(range)?)?),
        ReportRoute::PlanJson => ok(JSON, serde_json::to_vec(&telemetry.read_ledger()?.plan(range, growth)?)?),
        ReportRoute::Explain => {
            match telemetry.read_ledger()?.explain(request_id, |matches| page.explanation(&matches))? {
                Some(html) => ok(HTML, html),
                None => with_status(StatusCode::NOT_FOUND, ok(HTML, page.error("No such request", UNKNOWN_ID))),
            }
        }
        ReportRoute::CapturePage => capture::page(page, request_id),
        ReportRoute::CaptureJson => capture::json(page.capture.as_ref(), request_id),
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
