//! The admin port: health probes, metrics, the status page and the reports. It changes nothing.

mod access;
mod capture;
mod reports;
mod response;
mod setup;

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;

use self::access::{Access, Denial};
pub use self::access::{addressed_to, is_addressed_locally};
use self::reports::ReportRoute;
use self::response::{ok, set_header, text};
pub use self::setup::ClientSetup;
use crate::config::Config;
use crate::telemetry::{Audience, METRICS_CONTENT_TYPE, Telemetry};

/// Prometheus sends this header with every scrape.
const SCRAPER_HEADER: &str = "x-prometheus-scrape-timeout-seconds";

/// Answers the requests that arrive on the admin port.
pub struct AdminPort {
    telemetry: Arc<Telemetry>,
    access: Access,
    client_setup: Mutex<ClientSetup>,
    /// Held while a report is made. Making one at a time bounds the memory and CPU that reports take.
    report_turn: Arc<tokio::sync::Mutex<()>>,
}

impl AdminPort {
    pub fn new(config: &Config, telemetry: Arc<Telemetry>) -> Self {
        Self {
            telemetry,
            access: Access::new(config.server.admin_token.as_deref(), config.admin.ip()),
            client_setup: Mutex::new(ClientSetup::new(config, config.listen)),
            report_turn: Arc::default(),
        }
    }

    /// Replaces what the empty page tells its reader to set, once the proxy listens and after each reload.
    pub fn set_client_setup(&self, setup: ClientSetup) {
        *self.client_setup.lock() = setup;
    }

    pub async fn respond(&self, request: Request<()>) -> Response<Bytes> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "The admin port only reads.");
            set_header(&mut response, header::ALLOW, "GET, HEAD");
            return response;
        }
        // The probes are open to all, because a load balancer sends no token.
        match request.uri().path() {
            "/healthz" => text(StatusCode::OK, "ok"),
            "/readyz" if self.telemetry.is_ready() => text(StatusCode::OK, "ready"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
            _ => match self.access.check(&request) {
                Ok(()) => self.respond_to_allowed(request).await,
                Err(denial) => refusal(denial),
            },
        }
    }

    async fn respond_to_allowed(&self, request: Request<()>) -> Response<Bytes> {
        let path = request.uri().path();
        if path == "/metrics" {
            let is_scraper = request.headers().contains_key(SCRAPER_HEADER);
            return self.metrics(if is_scraper { Audience::Scraper } else { Audience::Person }).await;
        }
        match ReportRoute::of(path) {
            Some(route) => self.report(route, request).await,
            None => {
                text(StatusCode::NOT_FOUND, "This is warmfront's admin port: see /, /metrics, /healthz and /readyz.")
            }
        }
    }

    async fn metrics(&self, audience: Audience) -> Response<Bytes> {
        let telemetry = self.telemetry.clone();
        on_blocking_thread(move || Ok(ok(METRICS_CONTENT_TYPE, telemetry.render_metrics(audience)?))).await
    }

    async fn report(&self, route: ReportRoute, request: Request<()>) -> Response<Bytes> {
        let setup_commands = self.client_setup.lock().commands(addressed_to(request.uri(), request.headers()).as_ref());
        let turn = self.report_turn.clone().lock_owned().await;
        let telemetry = self.telemetry.clone();
        on_blocking_thread(move || {
            // The thread holds the turn, because it runs on even if the client leaves.
            let _turn = turn;
            reports::respond(route, request.uri().query().unwrap_or_default(), &telemetry, setup_commands)
        })
        .await
    }
}

fn refusal(denial: Denial) -> Response<Bytes> {
    match denial {
        Denial::NeedsToken => {
            let message = "Send the admin token as `Authorization: Bearer TOKEN`, or as the password of any user.";
            let mut response = text(StatusCode::UNAUTHORIZED, message);
            set_header(&mut response, header::WWW_AUTHENTICATE, "Basic realm=\"warmfront\"");
            response
        }
        Denial::ForeignHost => text(
            StatusCode::FORBIDDEN,
            "Without an admin token, this port answers only to `localhost` or an IP address.",
        ),
    }
}

/// Rendering takes milliseconds or more, and the thread that serves this port also accepts the proxy's connections.
async fn on_blocking_thread(
    render: impl FnOnce() -> anyhow::Result<Response<Bytes>> + Send + 'static,
) -> Response<Bytes> {
    let error = match tokio::task::spawn_blocking(render).await {
        Ok(Ok(response)) => return response,
        Ok(Err(error)) => error,
        Err(panicked) => panicked.into(),
    };
    text(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}"))
}
