//! Accepts connections, and serves each on one of the worker threads. The admin port is served on the main thread.
//!
//! Each worker has a runtime and upstream connections of its own, so a request never waits for another thread.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::body::Body;
use super::connector::read_certificates;
use super::intake::{Claim, Quota};
use super::socket::Takeover;
use super::{Proxy, flow, offload};
use crate::admin::AdminPort;
use crate::config::{Config, Tls};

const BACKLOG: u32 = 4096;
/// Accepting fails mostly when the process is out of file descriptors, and trying again at once would only spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_ADMIN_CONNECTIONS: usize = 256;
const MAX_STREAMS_PER_CONNECTION: u32 = 1000;
/// This many connections past `limits.connections` are told that the proxy is full. Any more are just closed.
const MAX_OVERFLOW_CONNECTIONS: usize = 512;
const OVERFLOW_TIMEOUT: Duration = Duration::from_secs(2);

/// The threads that serve clients, and the limit on their connections.
pub struct Workers {
    inboxes: Vec<mpsc::UnboundedSender<ClientConnection>>,
    threads: Vec<JoinHandle<()>>,
    /// The worker that got the last connection. They take turns.
    last_used: usize,
    connection_slots: Quota,
    overflow_slots: Quota,
    graceful: GracefulShutdown,
}

/// A connection on its way to a worker. Its socket is not tied to any runtime yet.
struct ClientConnection {
    stream: std::net::TcpStream,
    watcher: Watcher,
    admission: Admission,
    slot: Claim,
}

/// Whether a connection is within `limits.connections`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Admission {
    Admitted,
    /// It is kept only long enough to be told that the proxy is full.
    Overflow,
}

/// How HTTP is served on one connection.
struct HttpSession {
    /// Tells the connection when the proxy is shutting down.
    watcher: Watcher,
    admission: Admission,
    /// How long the client has to send the head of a request.
    header_timeout: Duration,
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    // Accepted sockets inherit this timeout, which frees the slot of a client that has stopped reading.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(600)))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Waits for the next connection. Errors are logged, and never end the wait.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// Loads the certificate and the key with which the proxy serves TLS.
pub fn acceptor(Tls { cert, key }: &Tls) -> anyhow::Result<TlsAcceptor> {
    let chain = read_certificates(cert)?;
    let private_key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {}", key.display()))?;
    let mut config = rustls::ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private_key)
        .with_context(|| format!("cannot use {} with {}", cert.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Serves the admin port for as long as the process runs, so that it still answers while the proxy shuts down.
pub async fn serve_admin(listener: TcpListener, admin: Arc<AdminPort>, proxy: Arc<Proxy>) {
    let slots = Quota::new(MAX_ADMIN_CONNECTIONS);
    let never_shut_down = GracefulShutdown::new();
    loop {
        let stream = accept(&listener).await;
        let Some(slot) = slots.claim(1) else { continue };
        let session = HttpSession {
            watcher: never_shut_down.watcher(),
            admission: Admission::Admitted,
            header_timeout: proxy.settings.load().config.limits.header_timeout,
        };
        let admin = admin.clone();
        tokio::spawn(async move {
            session.serve(stream, move |request| respond_as_admin(admin.clone(), request)).await;
            drop(slot);
        });
    }
}

async fn respond_as_admin(admin: Arc<AdminPort>, request: Request<Incoming>) -> Response<Body> {
    let without_body = request.map(drop);
    admin.respond(without_body).await.map(Body::from)
}

impl Workers {
    pub fn start(proxy: &Arc<Proxy>, config: &Config) -> io::Result<Self> {
        let mut inboxes = Vec::new();
        let mut threads = Vec::new();
        for _ in 0..config.server.workers {
            let (inbox, connections) = mpsc::unbounded_channel();
            threads.push(spawn_worker(proxy.clone(), connections)?);
            inboxes.push(inbox);
        }
        Ok(Self {
            inboxes,
            threads,
            last_used: 0,
            connection_slots: Quota::new(config.limits.connections),
            overflow_slots: Quota::new(MAX_OVERFLOW_CONNECTIONS),
            graceful: GracefulShutdown::new(),
        })
    }

    /// Gives a connection to the next worker, or closes it if there is no room even to refuse it.
    pub fn hand_over(&mut self, stream: TcpStream) {
        let Some((admission, slot)) = self.admit() else { return };
        let Ok(stream) = stream.into_std() else { return };
        let connection = ClientConnection { stream, watcher: self.graceful.watcher(), admission, slot };
        self.last_used = (self.last_used + 1) % self.inboxes.len();
        // This fails only if the worker's thread has ended, and then dropping the connection is all that can be done.
        let _ = self.inboxes[self.last_used].send(connection);
    }

    fn admit(&self) -> Option<(Admission, Claim)> {
        match self.connection_slots.claim(1) {
            Some(slot) => Some((Admission::Admitted, slot)),
            None => Some((Admission::Overflow, self.overflow_slots.claim(1)?)),
        }
    }

    /// Closes idle connections, and waits for the requests on the others to end.
    pub async fn drain(&mut self) {
        std::mem::take(&mut self.graceful).shutdown().await;
    }

    /// Ends whatever is still open, and waits for the threads. Each request's row is recorded as it is dropped.
    pub async fn stop(self) {
        drop(self.inboxes);
        let joined = tokio::task::spawn_blocking(move || {
            for thread in self.threads {
                // The panic hook has already logged a thread that panicked.
                let _ = thread.join();
            }
        });
        let _ = joined.await;
    }
}

/// Starts a thread that serves the connections in its inbox. When the inbox closes, it drops them all and ends.
fn spawn_worker(proxy: Arc<Proxy>, mut inbox: mpsc::UnboundedReceiver<ClientConnection>) -> io::Result<JoinHandle<()>> {
    let runtime = offload::runtime()?;
    let work = async move {
        while let Some(connection) = inbox.recv().await {
            tokio::spawn(serve_client(proxy.clone(), connection));
        }
    };
    thread::Builder::new().name("worker".to_owned()).spawn(move || runtime.block_on(work))
}

async fn serve_client(proxy: Arc<Proxy>, connection: ClientConnection) {
    let ClientConnection { stream, watcher, admission, slot: _slot } = connection;
    let Ok(stream) = register_with_runtime(stream) else { return };

    // A connection can last for days, so it must not keep the settings, and their pools, past a reload.
    let settings = proxy.settings.load_full();
    let tls = settings.tls.clone();
    let header_timeout = match admission {
        Admission::Admitted => settings.config.limits.header_timeout,
        Admission::Overflow => OVERFLOW_TIMEOUT,
    };
    drop(settings);

    let session = HttpSession { watcher, admission, header_timeout };
    let admitted = admission == Admission::Admitted;
    let respond = move |request| flow::respond(proxy.clone(), request, admitted);
    match tls {
        None => session.serve(stream, respond).await,
        // This is boxed so that the task of a plain connection need not have room for the state of TLS.
        Some(tls) => Box::pin(session.serve_tls(tls, stream, respond)).await,
    }
}

fn register_with_runtime(stream: std::net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    TcpStream::from_std(stream)
}

impl HttpSession {
    async fn serve_tls<F>(self, tls: TlsAcceptor, stream: TcpStream, respond: impl Fn(Request<Incoming>) -> F)
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        if let Ok(Ok(stream)) = timeout(self.header_timeout, tls.accept(stream)).await {
            self.serve(stream, respond).await;
        }
    }

    /// Serves HTTP/1 or HTTP/2, whichever the client speaks, until the connection ends.
    async fn serve<S, F>(self, stream: S, respond: impl Fn(Request<Incoming>) -> F)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let has_had_request = AtomicBool::new(false);
        let takeover = Arc::new(Mutex::new(None));
        let service = service_fn(|request| {
            has_had_request.store(true, Ordering::Relaxed);
            let takeover = takeover.clone();
            Box::pin(respond(request).map(move |mut response| {
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    *takeover.lock() = Takeover::of(&mut response);
                }
                Ok::<_, Infallible>(response)
            }))
        });
        let builder = self.builder();
        let mut connection =
            pin!(self.watcher.watch(builder.serve_connection_with_upgrades(TokioIo::new(stream), service)));

        // hyper's own timer starts only once it knows which version the client speaks, so a client that says nothing
        // would stay for ever without this one.
        let has_ended = timeout(self.header_timeout, &mut connection).await.is_ok();
        if !has_ended && self.admission == Admission::Admitted && has_had_request.load(Ordering::Relaxed) {
            // An error here is a client that left or broke the protocol, and its requests have recorded that.
            let _ = connection.await;
        }
        // The watcher is dropped only at the end of this function, so shutdown waits for a WebSocket too.
        let relay = takeover.lock().take();
        if let Some(relay) = relay {
            relay.await;
        }
    }

    fn builder(&self) -> Builder<TokioExecutor> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(self.header_timeout)
            .keep_alive(self.admission == Admission::Admitted)
            .auto_date_header(false);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(self.header_timeout)
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .auto_date_header(false);
        builder
    }
}
