//! Opens a socket to an upstream, directly or through `HTTPS_PROXY`, with one deadline for all of it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use http::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::Verifier;
use tokio::time::timeout;
use tower_service::Service;

use super::body::BoxError;
use crate::config::Upstream;

pub type Socket = MaybeHttpsStream<TokioIo<tokio::net::TcpStream>>;

pub struct Connector {
    way: Way,
    patience: Duration,
}

#[derive(Clone)]
enum Way {
    Direct(HttpsConnector<HttpConnector>),
    Tunnel(HttpsConnector<Tunnel<HttpConnector>>),
}

impl Connector {
    pub fn new(upstream: &Upstream, patience: Duration) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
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

    pub async fn connect(&self, url: Uri) -> Result<Socket, BoxError> {
        let connecting = match self.way.clone() {
            Way::Direct(mut connector) => connector.call(url),
            Way::Tunnel(mut connector) => connector.call(url),
        };
        timeout(self.patience, connecting).await.map_err(|_| "limits.connect_timeout has passed")?
    }
}

const KEEPALIVE: Duration = Duration::from_secs(50);
