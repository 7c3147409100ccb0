//! Sends spans to an OpenTelemetry collector, by OTLP over HTTP.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use async_compression::tokio::bufread::GzipEncoder;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Request};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use prost::Message;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::runtime::{self, Runtime};
use tokio::time::{Instant, sleep, timeout_at};

use super::connector::{Connector, Peer};
use super::failure::root_cause;
use crate::config::traces::{Protocol, TraceSettings};
use crate::provider::headers::retry_after;
use crate::telemetry::{Collector, Telemetry};

/// The pause before the first retry. Each further one is twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The statuses after which OTLP has a batch sent again.
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];

/// Starts tracing if the environment asks for it.
///
/// A mistake there is logged, and is no reason to refuse traffic: a platform often gives the same `OTEL_*` variables to
/// all of its programs.
pub fn start_tracing(telemetry: &Telemetry) {
    if let Err(error) = try_start_tracing(telemetry) {
        tracing::error!("traces are off: {error:#}");
    }
}

fn try_start_tracing(telemetry: &Telemetry) -> anyhow::Result<()> {
    let Some(settings) = TraceSettings::from_environment()? else { return Ok(()) };
    let collector = HttpCollector::new(settings.clone())?;
    telemetry.start_tracing(&settings, Box::new(collector))?;
    tracing::info!("sending spans to {}", host(&settings));
    Ok(())
}

/// A collector's HTTP endpoint. Each attempt has a new connection, as nothing would watch an idle one between batches.
struct HttpCollector {
    settings: TraceSettings,
    connector: Connector,
    /// It is made on the exporter's thread, because a runtime must not be dropped inside another.
    runtime: Option<Runtime>,
}

impl Collector for HttpCollector {
    fn export(&mut self, batch: &ExportTraceServiceRequest) -> anyhow::Result<usize> {
        let runtime = match self.runtime.take() {
            Some(runtime) => runtime,
            None => runtime::Builder::new_current_thread().enable_all().build()?,
        };
        let outcome = runtime.block_on(self.send(batch));
        self.runtime = Some(runtime);
        outcome.with_context(|| host(&self.settings).to_owned())
    }
}

impl HttpCollector {
    fn new(settings: TraceSettings) -> anyhow::Result<Self> {
        let peer = Peer { url: &settings.endpoint, ca_file: settings.ca_file.as_deref(), http1_only: true };
        // The batch's own deadline must come first, as the connector's error names a setting that does not apply here.
        let connector = Connector::new(peer, settings.timeout * 2).context("the collector's certificates")?;
        Ok(Self { settings, connector, runtime: None })
    }

    /// Sends the batch until it is accepted, is refused for good, or its time has run out.
    async fn send(&self, batch: &ExportTraceServiceRequest) -> anyhow::Result<usize> {
        let body = self.encode(batch).await?;
        let deadline = Instant::now() + self.settings.timeout;
        let mut pause = FIRST_PAUSE;
        loop {
            let attempt = timeout_at(deadline, self.connector.fetch(self.request(body.clone())?)).await;
            let error = match attempt.map_err(|_| anyhow!("no answer within OTEL_EXPORTER_OTLP_TIMEOUT"))? {
                Ok(reply) if reply.status().is_success() => {
                    return Ok(rejected_spans(self.settings.protocol, reply.body()).unwrap_or(0));
                }
                Ok(reply) => {
                    let error = anyhow!("it answered {}", reply.status());
                    if !RETRYABLE.contains(&reply.status().as_u16()) {
                        return Err(error);
                    }
                    pause = pause.max(retry_after(reply.headers()).unwrap_or_default());
                    error
                }
                Err(error) if self.settings.endpoint.port_u16() == Some(4317) => {
                    anyhow!("{}; 4317 is the usual port for gRPC, and 4318 for HTTP", root_cause(&*error))
                }
                Err(error) => anyhow!(root_cause(&*error)),
            };
            if pause >= deadline.saturating_duration_since(Instant::now()) {
                return Err(error);
            }
            sleep(pause).await;
            pause *= 2;
        }
    }

    async fn encode(&self, batch: &ExportTraceServiceRequest) -> anyhow::Result<Bytes> {
        let plain = match self.settings.protocol {
            Protocol::Protobuf => batch.encode_to_vec(),
            Protocol::Json => serde_json::to_vec(batch)?,
        };
        if !self.settings.gzip {
            return Ok(plain.into());
        }
        let mut compressed = Vec::new();
        GzipEncoder::new(plain.as_slice()).read_to_end(&mut compressed).await?;
        Ok(compressed.into())
    }

    fn request(&self, body: Bytes) -> http::Result<Request<Bytes>> {
        let TraceSettings { endpoint, headers, protocol, gzip, .. } = &self.settings;
        let content_type = match protocol {
            Protocol::Protobuf => "application/x-protobuf",
            Protocol::Json => "application/json",
        };
        let mut request =
            Request::post(endpoint).header(USER_AGENT, concat!("warmfront/", env!("CARGO_PKG_VERSION"))).body(body)?;
        request.headers_mut().extend(headers.clone());
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if *gzip {
            request.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(request)
    }
}

/// The endpoint's host and port, which are all of it that is safe to log.
fn host(settings: &TraceSettings) -> &str {
    settings.endpoint.authority().map_or("", |authority| authority.as_str())
}

/// How many spans a successful reply says were left out.
fn rejected_spans(protocol: Protocol, body: &[u8]) -> Option<usize> {
    match protocol {
        Protocol::Protobuf => {
            ExportTraceServiceResponse::decode(body).ok()?.partial_success?.rejected_spans.try_into().ok()
        }
        Protocol::Json => {
            let reply: Value = serde_json::from_slice(body).ok()?;
            // In protobuf's JSON, a 64-bit number may be a string.
            reply["partialSuccess"]["rejectedSpans"].to_string().trim_matches('"').parse().ok()
        }
    }
}
