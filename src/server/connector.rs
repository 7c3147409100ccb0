//! Opens a socket to an upstream or a collector, directly or through `HTTPS_PROXY`, with one deadline for all of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;
use tokio::time::timeout;
use tower_service::Service;

use super::body::BoxError;

/// The most that `fetch` reads of a reply.
const MAX_REPLY_BYTES: usize = 1 << 20;
const TCP_KEEPALIVE: Duration = Duration::from_secs(50);

/// A connected socket, with TLS if the peer's URL asks for it.
pub type Socket = MaybeHttpsStream<TokioIo<tokio::net::TcpStream>>;

/// The server at the other end, and how it may be reached.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub url: &'a Uri,
    /// Root certificates that are trusted beside the system's.
    pub ca_file: Option<&'a Path>,
    pub http1_only: bool,
}

/// Opens sockets to one server.
#[derive(Clone)]
pub struct Connector {
    transport: Transport,
    /// The same, but it never offers HTTP/2.
    http1_transport: Transport,
    connect_timeout: Duration,
}

#[derive(Clone)]
enum Transport {
    Direct(HttpsConnector<HttpConnector>),
    Tunnel(HttpsConnector<Tunnel<HttpConnector>>),
}

impl Connector {
    pub fn new(peer: Peer, connect_timeout: Duration) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        let tls = tls_config(peer)?;
        let http1_transport = Transport::new(tcp.clone(), tls.clone(), Peer { http1_only: true, ..peer })?;
        Ok(Self { transport: Transport::new(tcp, tls, peer)?, http1_transport, connect_timeout })
    }

    pub async fn connect(&self, url: Uri) -> Result<Socket, BoxError> {
        self.connect_over(&self.transport, url).await
    }

    pub async fn connect_for_http1(&self, url: Uri) -> Result<Socket, BoxError> {
        self.connect_over(&self.http1_transport, url).await
    }

    async fn connect_over(&self, transport: &Transport, url: Uri) -> Result<Socket, BoxError> {
        let connecting = match transport.clone() {
            Transport::Direct(mut connector) => connector.call(url),
            Transport::Tunnel(mut connector) => connector.call(url),
        };
        timeout(self.connect_timeout, connecting).await.map_err(|_| "limits.connect_timeout has passed")?
    }

    /// Sends one request to its own URL, on a new HTTP/1 connection. A body that cannot be read is given as empty, as
    /// the status has already said what became of the request.
    pub async fn fetch(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let url = std::mem::take(request.uri_mut());
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        *request.uri_mut() = format!("{}{query}", url.path()).try_into()?;
        let host = url.authority().map_or("", |authority| authority.as_str()).try_into()?;
        request.headers_mut().entry(HOST).or_insert(host);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(self.connect(url).await?).await?;
        let exchange = async {
            let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.unwrap_or_default();
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        // The connection is driven here and not in a task, so that it closes when the attempt is given up.
        let drive = async {
            // Its error reaches the exchange too.
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            reply = exchange => reply,
            never = drive => never,
        }
    }
}

impl Transport {
    fn new(tcp: HttpConnector, tls: ClientConfig, peer: Peer) -> anyhow::Result<Self> {
        Ok(match https_proxy(peer) {
            Some(proxy) => Self::Tunnel(with_tls(tunnel(&proxy, tcp)?, tls, peer)),
            None => Self::Direct(with_tls(tcp, tls, peer)),
        })
    }
}

/// Reads all the certificates in a PEM file.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", path.display()))
}

fn uses_tls(peer: Peer) -> bool {
    peer.url.scheme_str() == Some("https")
}

/// Trusts the system's root certificates, and those in the peer's `ca_file`.
fn tls_config(peer: Peer) -> anyhow::Result<ClientConfig> {
    let builder =
        ClientConfig::builder_with_provider(Arc::new(default_provider())).with_safe_default_protocol_versions()?;
    if !uses_tls(peer) {
        // This config is never used, and a machine that has no root certificates must still reach a plain upstream.
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let mut extra_roots = Vec::new();
    if let Some(path) = peer.ca_file {
        extra_roots = read_certificates(path)?;
        ensure!(!extra_roots.is_empty(), "{} holds no certificate in PEM form", path.display());
    }
    let verifier = Verifier::new_with_extra_roots(extra_roots, builder.crypto_provider().clone())
        .context("cannot load the system's root certificates")?;
    // rustls calls every verifier but its own dangerous. This one makes the platform's full checks.
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// The proxy that the environment names for this peer. A plain `http://` peer is always reached directly.
fn https_proxy(peer: Peer) -> Option<Intercept> {
    if uses_tls(peer) { Matcher::from_env().intercept(peer.url) } else { None }
}

fn tunnel(proxy: &Intercept, tcp: HttpConnector) -> anyhow::Result<Tunnel<HttpConnector>> {
    ensure!(proxy.uri().scheme_str() == Some("http"), "HTTPS_PROXY must be an http:// URL");
    let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
    Ok(match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    })
}

/// Adds TLS to a connector for `https://` URLs, and offers the versions of HTTP that the peer's settings allow.
fn with_tls<C>(connector: C, tls: ClientConfig, peer: Peer) -> HttpsConnector<C> {
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    if peer.http1_only { builder.wrap_connector(connector) } else { builder.enable_http2().wrap_connector(connector) }
}
