//! The admin port's paths.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{HeaderValue, Method, Request, Response, StatusCode};

use super::access::Denial;
use super::{Admin, metrics};
use crate::ledger::report::period::{DAY, HOUR};
use crate::time::Time;

impl Admin {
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
