//! The admin port's paths.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};

use super::access::Denial;
use super::{Telemetry, metrics, writer};
use crate::base::time::Time;
use crate::ledger::capacity::Growth;
use crate::ledger::report::period::{DAY, HOUR, parse_range};
use crate::store::ledger::Ledgers;
use crate::view::Page;

impl Telemetry {
    pub async fn respond(self: &Arc<Self>, request: Request<()>) -> Response<Bytes> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return with(
                text(StatusCode::METHOD_NOT_ALLOWED, "The admin port only reads."),
                header::ALLOW,
                "GET, HEAD",
            );
        }
        match (request.uri().path(), self.access.check(&request)) {
            ("/healthz", _) => text(StatusCode::OK, "ok"),
            ("/readyz", _) if self.metrics.ready.get() == 1 => text(StatusCode::OK, "ready"),
            ("/readyz", _) => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
            (_, Err(Denial::NeedsToken)) => {
                with(text(StatusCode::UNAUTHORIZED, NEEDS_TOKEN), header::WWW_AUTHENTICATE, "Basic realm=\"warmfront\"")
            }
            (_, Err(Denial::ForeignHost)) => text(StatusCode::FORBIDDEN, FOREIGN_HOST),
            ("/metrics", _) => {
                let for_scraper = request.headers().contains_key("x-prometheus-scrape-timeout-seconds");
                self.off_workers(move |admin| admin.scrape(for_scraper)).await
            }
            ("/" | "/report.json" | "/plan.json" | "/explain", _) => {
                // The job holds the turn, as it runs on when the client leaves.
                let turn = self.reading.clone().lock_owned().await;
                self.off_workers(move |admin| {
                    let _turn = turn;
                    admin.read_ledger(request.uri())
                })
                .await
            }
            _ => text(StatusCode::NOT_FOUND, NOT_FOUND),
        }
    }

    /// Rendering takes milliseconds or more, which open streams must not wait for.
    async fn off_workers(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> anyhow::Result<Response<Bytes>> + Send + 'static,
    ) -> Response<Bytes> {
        let admin = self.clone();
        let outcome = tokio::task::spawn_blocking(move || job(&admin)).await.map_err(anyhow::Error::from).flatten();
        outcome.unwrap_or_else(|error| text(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}")))
    }

    fn scrape(&self, for_scraper: bool) -> anyhow::Result<Response<Bytes>> {
        let now = Time::now();
        for (name, window) in [("1h", HOUR), ("24h", DAY)] {
            self.metrics.dependents.with_label_values(&[name]).set(self.dependents.count(window, now));
        }
        self.metrics.left_alone.set(self.left_alone.count(HOUR, now));
        Ok(reply(metrics::CONTENT_TYPE, self.metrics.render(for_scraper)?))
    }

    fn read_ledger(&self, uri: &Uri) -> anyhow::Result<Response<Bytes>> {
        let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        let given = |name: &str| query.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        let now = Time::now();
        let since = given("since").unwrap_or(if uri.path() == "/" { "24h" } else { "all" });
        let range = parse_range(Some(since).filter(|since| *since != "all"), given("until"), now);
        let growth = given("growth").map_or(Ok(Growth::NONE), str::parse);
        let (range, growth) = match (range, growth) {
            (Ok(range), Ok(growth)) => (range, growth),
            (Err(error), _) | (_, Err(error)) => return Ok(text(StatusCode::BAD_REQUEST, &error)),
        };

        self.write(false);
        let ledgers = Ledgers::open(std::slice::from_ref(&self.folder))?;
        let page = Page { since, until: given("until"), growth, now, troubles: self.troubles() };
        Ok(match uri.path() {
            "/report.json" => reply(JSON, serde_json::to_vec(&ledgers.report(range)?)?),
            "/plan.json" => reply(JSON, serde_json::to_vec(&ledgers.plan(range, growth)?)?),
            "/explain" => match ledgers.explain(given("id").unwrap_or_default(), |found| page.explanation(&found))? {
                Some(html) => reply(HTML, html?),
                None => text(StatusCode::NOT_FOUND, NO_REQUEST),
            },
            _ => reply(HTML, page.status(&ledgers.report(range.clone())?, &ledgers.plan(range, growth)?)?),
        })
    }

    /// What is wrong with this process now, which no ledger shows.
    fn troubles(&self) -> Vec<&'static str> {
        let metrics = &self.metrics;
        let lost_rows = metrics.ledger_rows.with_label_values(&[writer::result(false)]).get();
        let troubles = [
            (metrics.store_up.get() == 0, "The store is down, so new conversations are not deferred."),
            (lost_rows > 0, "The ledger lost rows, so these figures are too low. The metrics are whole. See the log."),
            (
                metrics.config_ok.get() == 0,
                "The last reload was refused, and the old config still serves. See the log.",
            ),
        ];
        troubles.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect()
    }
}

fn reply(content_type: &'static str, body: impl Into<Bytes>) -> Response<Bytes> {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    headers.into_iter().fold(Response::new(body.into()), |response, (name, value)| with(response, name, value))
}

fn text(status: StatusCode, message: &str) -> Response<Bytes> {
    let mut response = reply("text/plain; charset=utf-8", format!("{message}\n"));
    *response.status_mut() = status;
    response
}

fn with(mut response: Response<Bytes>, name: HeaderName, value: &'static str) -> Response<Bytes> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

/// The page has no script and loads nothing, so a name that escaped its quoting could still do no harm.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'";
const NEEDS_TOKEN: &str = "Send the admin token as `Authorization: Bearer TOKEN`, or as the password of any user.";
const FOREIGN_HOST: &str = "Without an admin token, this port answers only to `localhost` or an IP address.";
const NOT_FOUND: &str = "This is warmfront's admin port: see /, /metrics, /healthz and /readyz.";
const NO_REQUEST: &str = "This replica's ledger holds no request with that id.";
const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
