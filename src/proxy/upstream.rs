//! Pooled connections to one upstream, and its replies.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::ThreadId;
use std::time::Duration;

use anyhow::Context as _;
use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::Verifier;
use tokio::time::timeout;
use tokio_util::io::{ReaderStream, StreamReader};
use tower_service::Service;

use super::body::{Body, BoxError};
use super::failure::{Failure, causes, root_cause};
use super::headers::{self, Encoding};
use super::intake::{Buffer, Claim};
use crate::config::{Limits, Upstream};

type Shared = Arc<Client<Connector, Body>>;

pub struct Pool {
    pub upstream: Arc<Upstream>,
    origin: String,
    connector: Connector,
    idle_timeout: Duration,
    /// A client has one HTTP/2 connection, and servers allow about a hundred streams on each. So each thread has as
    /// many clients as its open requests need.
    clients: Mutex<Vec<(ThreadId, Shared)>>,
}

/// A request's way upstream, for each of its calls.
#[derive(Clone)]
pub struct Outbound {
    pub pool: Arc<Pool>,
    pub method: Method,
    pub target: String,
    pub headers: HeaderMap,
}

/// A reply's body, as it comes.
pub struct Download {
    pub incoming: Incoming,
    pub idle_timeout: Duration,
    _client: Shared,
}

/// The same, decoded.
pub type Chunks = BoxStream<'static, std::io::Result<Bytes>>;

impl Pool {
    pub fn new(upstream: Arc<Upstream>, limits: &Limits) -> anyhow::Result<Self> {
        Ok(Self {
            origin: upstream.url.to_string().trim_end_matches('/').to_owned(),
            connector: Connector::new(&upstream, limits.connect_timeout)
                .with_context(|| format!("upstream `{}`", upstream.name))?,
            idle_timeout: limits.idle_timeout,
            clients: Mutex::default(),
            upstream,
        })
    }

    fn client(&self) -> Shared {
        let (thread, mut clients) = (std::thread::current().id(), self.clients.lock());
        if let Some((_, client)) =
            clients.iter().find(|(owner, client)| *owner == thread && Arc::strong_count(client) <= STREAMS)
        {
            return client.clone();
        }
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE)
            // One client that reads slowly must not use up the window of all the streams on its connection.
            .http2_initial_stream_window_size(WINDOW)
            .http2_initial_connection_window_size(WINDOW * STREAMS as u32)
            .http2_keep_alive_interval(POOL_IDLE)
            .build(self.connector.clone());
        clients.push_mut((thread, Arc::new(client))).1.clone()
    }
}

impl Outbound {
    /// A request is sent again only where the upstream has said that it did not run it.
    pub async fn send(&self, mut body: Body) -> Result<Response<Download>, Failure> {
        let pool = &self.pool;
        let uri: Uri = [&*pool.origin, &self.target]
            .concat()
            .try_into()
            .map_err(|_| Failure::refused(StatusCode::URI_TOO_LONG, "the path is too long"))?;
        let mut tries = 0;
        loop {
            let (client, spare) = (pool.client(), body.try_clone());
            let mut request = Request::new(body);
            (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
                (self.method.clone(), uri.clone(), self.headers.clone());
            let error = match timeout(pool.idle_timeout, client.request(request)).await.map_err(|_| silence())? {
                Ok(mut response) => {
                    headers::strip_hop_by_hop(response.headers_mut());
                    *response.version_mut() = http::Version::default();
                    return Ok(response.map(|incoming| Download {
                        incoming,
                        idle_timeout: pool.idle_timeout,
                        _client: client,
                    }));
                }
                Err(error) => error,
            };
            // The client's body failed, which is no fault of the upstream's.
            if let Some(failure) = causes(&error).find_map(|cause| cause.downcast_ref::<Failure>()) {
                return Err(failure.clone());
            }
            let refused = |cause: &h2::Error| {
                cause.is_remote()
                    && (cause.reason() == Some(h2::Reason::REFUSED_STREAM)
                        || (cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR)))
            };
            let unprocessed = causes(&error).filter_map(|cause| cause.downcast_ref()).any(refused);
            tries += 1;
            body = spare.filter(|_| unprocessed && tries < TRIES).ok_or_else(|| {
                let what = if error.is_connect() { "cannot connect to" } else { "got no reply from" };
                let failure = Failure::upstream(
                    StatusCode::BAD_GATEWAY,
                    format!("{what} upstream `{}`: {}", pool.upstream.name, root_cause(&error)),
                );
                failure.unsent(error.is_connect() || unprocessed)
            })?;
        }
    }
}

impl Download {
    /// `encoding` must be one that we know.
    pub fn decoded(self, encoding: Encoding) -> Chunks {
        let Self { incoming, _client: client, .. } = self;
        let raw = incoming.into_data_stream().map_err(move |error| {
            let _ = &client;
            std::io::Error::other(error)
        });
        match encoding {
            Encoding::Plain | Encoding::Unknown => raw.boxed(),
            Encoding::Gzip => {
                let mut decoder = GzipDecoder::new(StreamReader::new(raw));
                decoder.multiple_members(true);
                ReaderStream::new(decoder).boxed()
            }
            Encoding::Deflate => ReaderStream::new(ZlibDecoder::new(StreamReader::new(raw))).boxed(),
            Encoding::Zstd => {
                let mut decoder = ZstdDecoder::new(StreamReader::new(raw));
                decoder.multiple_members(true);
                ReaderStream::new(decoder).boxed()
            }
        }
    }
}

/// Reads a whole reply. Its body is decoded, and its headers then say so.
pub async fn collect(
    response: Response<Download>,
    limits: &Limits,
    claim: &mut Claim,
) -> Result<Response<Bytes>, Failure> {
    let (mut head, download) = response.into_parts();
    let encoding = headers::encoding(&head.headers);
    if encoding != Encoding::Unknown {
        headers::forget_body(&mut head.headers);
    }
    let (mut chunks, mut buffer) = (download.decoded(encoding), Buffer::default());
    while let Some(chunk) = timeout(limits.idle_timeout, chunks.next()).await.map_err(|_| silence())? {
        buffer.push(chunk.map_err(|error| broke_off(&error))?, claim)?;
        if buffer.len() > limits.body {
            return Err(Failure::upstream(StatusCode::BAD_GATEWAY, "the upstream's reply is larger than limits.body"));
        }
    }
    Ok(Response::from_parts(head, buffer.finish()))
}

pub fn silence() -> Failure {
    Failure::upstream(StatusCode::GATEWAY_TIMEOUT, "the upstream was silent for longer than limits.idle_timeout")
}

pub fn broke_off(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::upstream(StatusCode::BAD_GATEWAY, format!("the upstream's reply broke off: {}", root_cause(error)))
}

/// Connects directly or through `HTTPS_PROXY`, with one deadline for all of it.
#[derive(Clone)]
struct Connector {
    way: Way,
    patience: Duration,
}

#[derive(Clone)]
enum Way {
    Direct(HttpsConnector<HttpConnector>),
    Tunnel(HttpsConnector<Tunnel<HttpConnector>>),
}

impl Connector {
    fn new(upstream: &Upstream, patience: Duration) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(POOL_IDLE));
        let secure = upstream.url.scheme_str() == Some("https");
        let builder = rustls::ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?;
        let tls = if secure {
            let read = |path: &std::path::PathBuf| {
                let roots: Vec<_> = CertificateDer::pem_file_iter(path)
                    .and_then(Iterator::collect)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                anyhow::ensure!(!roots.is_empty(), "{} holds no certificate in PEM form", path.display());
                Ok(roots)
            };
            let private = upstream.ca_file.as_ref().map(read).transpose()?.unwrap_or_default();
            let verifier = Verifier::new_with_extra_roots(private, builder.crypto_provider().clone())
                .context("cannot load the system's root certificates")?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        } else {
            builder.with_root_certificates(rustls::RootCertStore::empty())
        };
        let https =
            HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth()).https_or_http().enable_http1();
        let way = match Matcher::from_env().intercept(&upstream.url).filter(|_| secure) {
            None if upstream.http1_only => Way::Direct(https.wrap_connector(tcp)),
            None => Way::Direct(https.enable_http2().wrap_connector(tcp)),
            Some(proxy) => {
                anyhow::ensure!(proxy.uri().scheme_str() == Some("http"), "HTTPS_PROXY must be an http:// URL");
                let tunnel = proxy
                    .basic_auth()
                    .cloned()
                    .into_iter()
                    .fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
                Way::Tunnel(if upstream.http1_only {
                    https.wrap_connector(tunnel)
                } else {
                    https.enable_http2().wrap_connector(tunnel)
                })
            }
        };
        Ok(Self { way, patience })
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<TokioIo<tokio::net::TcpStream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting: Pin<Box<_>> = match &mut self.way {
            Way::Direct(connector) => connector.call(uri),
            Way::Tunnel(connector) => connector.call(uri),
        };
        let connecting = timeout(self.patience, connecting);
        Box::pin(async move { connecting.await.map_err(|_| "limits.connect_timeout has passed")? })
    }
}

const STREAMS: usize = 90;
const WINDOW: u32 = 256 << 10;
const TRIES: usize = 3;

/// Shorter than the minute after which load balancers commonly close an idle connection.
const POOL_IDLE: Duration = Duration::from_secs(50);
