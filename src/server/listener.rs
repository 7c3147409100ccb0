//! Accepts connections, and serves each on one of the worker threads.
//!
//! Each worker has a runtime and upstream connections of its own, so a request never waits for another thread.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::body::Body;
use super::intake::{Claim, Quota};
use super::{Proxy, flow};
use crate::config::{Config, Tls};

pub struct Workers {
    inboxes: Vec<mpsc::UnboundedSender<Connection>>,
    threads: Vec<std::thread::JoinHandle<()>>,
    next: usize,
    connections: Quota,
    /// Connections past the limit, which are kept just long enough to be told so.
    overflow: Quota,
    graceful: GracefulShutdown,
}

struct Connection {
    stream: std::net::TcpStream,
    watcher: Watcher,
    admitted: bool,
    _claim: Claim,
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    // Accepted sockets inherit this, which frees the slot of a client that has stopped reading.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(600)))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

pub fn acceptor(Tls { cert, key }: &Tls) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(cert)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", cert.display()))?;
    let private = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {}", key.display()))?;
    let builder = rustls::ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let mut config = builder
        .with_single_cert(chain, private)
        .with_context(|| format!("cannot use {} with {}", cert.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub async fn serve_admin(listener: TcpListener, proxy: Arc<Proxy>) {
    let (connections, graceful) = (Quota::new(ADMIN_CONNECTIONS), GracefulShutdown::new());
    loop {
        let stream = accept(&listener).await;
        let Some(claim) = connections.claim(1) else { continue };
        let (admin, watcher) = (proxy.admin.clone(), graceful.watcher());
        let patience = proxy.settings.load().config.limits.header_timeout;
        let respond = move |request: Request<Incoming>| {
            let admin = admin.clone();
            async move { admin.respond(request.map(drop)).await.map(Body::from) }
        };
        tokio::spawn(async move {
            serve_http(stream, watcher, patience, true, respond).await;
            drop(claim);
        });
    }
}

impl Workers {
    pub fn start(proxy: &Arc<Proxy>, config: &Config) -> io::Result<Self> {
        let (mut inboxes, mut threads) = (Vec::new(), Vec::new());
        for _ in 0..config.server.workers {
            let (inbox, mut connections) = mpsc::unbounded_channel();
            let (proxy, runtime) = (
                proxy.clone(),
                tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?,
            );
            let work = async move {
                while let Some(connection) = connections.recv().await {
                    tokio::spawn(serve(proxy.clone(), connection));
                }
            };
            threads.push(std::thread::Builder::new().name("worker".to_owned()).spawn(move || runtime.block_on(work))?);
            inboxes.push(inbox);
        }
        let (connections, overflow) = (Quota::new(config.limits.connections), Quota::new(OVERFLOW));
        Ok(Self { inboxes, threads, next: 0, connections, overflow, graceful: GracefulShutdown::new() })
    }

    pub fn hand_over(&mut self, stream: TcpStream) {
        let claim = self.connections.claim(1);
        let admitted = claim.is_some();
        if let Some((claim, stream)) = claim.or_else(|| self.overflow.claim(1)).zip(stream.into_std().ok()) {
            self.next = (self.next + 1) % self.inboxes.len();
            let _ = self.inboxes[self.next].send(Connection {
                stream,
                watcher: self.graceful.watcher(),
                admitted,
                _claim: claim,
            });
        }
    }

    /// Closes idle connections, and waits for the others' requests to end.
    pub async fn drain(&mut self) {
        std::mem::take(&mut self.graceful).shutdown().await;
    }

    /// Ends whatever is still open. Each request's row is recorded as it is dropped.
    pub async fn stop(self) {
        drop(self.inboxes);
        let _ = tokio::task::spawn_blocking(|| self.threads.into_iter().for_each(|thread| drop(thread.join()))).await;
    }
}

async fn serve(proxy: Arc<Proxy>, Connection { stream, watcher, admitted, _claim }: Connection) {
    let Ok(stream) = stream.set_nodelay(true).and_then(|()| TcpStream::from_std(stream)) else { return };
    let settings = proxy.settings.load_full();
    let (tls, patience) =
        (settings.tls.clone(), if admitted { settings.config.limits.header_timeout } else { OVERFLOW_PATIENCE });
    drop(settings);
    let respond = move |request| flow::respond(proxy.clone(), request, admitted);
    match tls {
        None => serve_http(stream, watcher, patience, admitted, respond).await,
        Some(tls) => {
            let secured = async {
                if let Ok(Ok(stream)) = timeout(patience, tls.accept(stream)).await {
                    serve_http(stream, watcher, patience, admitted, respond).await;
                }
            };
            // Boxed, so that plain connections do not carry the room for its state.
            Box::pin(secured).await;
        }
    }
}

/// A connection that is not `kept` is closed after `patience`, whatever it does.
async fn serve_http<S, F>(
    stream: S,
    watcher: Watcher,
    patience: Duration,
    kept: bool,
    respond: impl Fn(Request<Incoming>) -> F,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let asked = AtomicBool::new(false);
    let service = service_fn(|request| {
        asked.store(true, Ordering::Relaxed);
        Box::pin(futures_util::FutureExt::map(respond(request), Ok::<_, Infallible>))
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(patience).keep_alive(kept).auto_date_header(false);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(patience)
        .max_concurrent_streams(MOST_STREAMS)
        .auto_date_header(false);
    let mut connection = std::pin::pin!(watcher.watch(builder.serve_connection(TokioIo::new(stream), service)));
    // hyper's own timer starts only once it knows which version the client speaks.
    if timeout(patience, &mut connection).await.is_err() && kept && asked.load(Ordering::Relaxed) {
        let _ = connection.await;
    }
}

const BACKLOG: u32 = 4096;
const ADMIN_CONNECTIONS: usize = 256;
const MOST_STREAMS: u32 = 1000;
const OVERFLOW: usize = 512;
const OVERFLOW_PATIENCE: Duration = Duration::from_secs(2);
