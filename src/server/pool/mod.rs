//! The connections to one upstream.
//!
//! This is not hyper-util's pool, for two reasons. That pool runs every connection as a task of its own, so each event
//! of a streamed reply costs two switches between tasks. Here the request that holds an HTTP/1 connection drives it.
//! That pool also opens only one HTTP/2 connection to a host, so once the server's limit on streams is reached, new
//! requests wait behind replies that can take minutes. Here another connection is opened.
//!
//! A connection stays on the thread that opened it, whose runtime watches its socket. Each thread keeps its own
//! connections in `local`, so no request takes a lock that another thread could hold. That goes for the workers, and
//! for the main thread, from which keep-warm sends. A request on a helper thread uses the connections of its worker.

mod connection;
mod keep_alive;
mod local;
mod upgrade;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use anyhow::Context as _;
use http::uri::InvalidUri;
use http::{HeaderMap, HeaderValue, Request, Uri, header};
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

pub use self::connection::UpstreamConnection;
use self::keep_alive::KeepAlive;
use self::local::{LocalConnections, PerThread};
use super::body::{Body, BoxError};
use super::connector::{Connector, Peer};
use super::intake::Quota;
use super::offload;
use super::signing::Signer;
use crate::base::lru::{Lru, lru};
use crate::config::{Limits, Upstream};

/// The most idle HTTP/1 connections to one upstream, over all threads. Each holds about 20 KB.
const MAX_IDLE_CONNECTIONS: usize = 512;
/// About how many of a cloud's other hosts keep their connections. Google has fewer locations than this.
const MAX_OTHER_HOSTS: u64 = 64;
/// How long a request waits for another's HTTP/2 connection to open before it opens one of its own.
const MAX_WAIT_FOR_OPENING: Duration = Duration::from_secs(1);

/// Lends out connections to one upstream, and opens them as they are needed.
pub struct Pool {
    pub upstream: Arc<Upstream>,
    /// How long the upstream may stay silent during a call.
    pub idle_timeout: Duration,
    /// The upstream's own, or that of another of its cloud's hosts.
    pub url: Uri,
    /// The pools for those other hosts, if a request's path can choose one.
    others: Option<Lru<Uri, Arc<Self>>>,
    /// `None` unless the upstream has `sign = true`.
    pub signer: Option<Signer>,
    host: HeaderValue,
    /// The scheme and the host.
    origin: String,
    connector: Connector,
    connections: PerThread,
    idle_slots: Quota,
    keep_alive: KeepAlive,
    /// Whether the latest attempt to connect gave an HTTP/2 connection.
    speaks_http2: AtomicBool,
}

impl Pool {
    pub fn new(upstream: Arc<Upstream>, limits: &Limits) -> anyhow::Result<Self> {
        let peer = Peer { url: &upstream.url, ca_file: upstream.ca_file.as_deref(), http1_only: upstream.http1_only };
        let connector =
            Connector::new(peer, limits.connect_timeout).with_context(|| format!("upstream `{}`", upstream.name))?;
        let others = upstream.uses_clouds_hosts.then(|| lru(MAX_OTHER_HOSTS << 20, |_| 1 << 20));
        let signer = upstream.signing.as_ref().map(|signing| Signer::new(&signing.region));
        Ok(Self { others, signer, ..Self::at(upstream.url.clone(), upstream, connector, limits.idle_timeout)? })
    }

    /// The pool for the host that serves this path. The error says why there is none.
    pub fn for_target(self: &Arc<Self>, target: &str) -> Result<Arc<Self>, &'static str> {
        let Some(others) = &self.others else { return Ok(self.clone()) };
        let url = self.upstream.url_for(target)?;
        if url == self.url {
            return Ok(self.clone());
        }
        let open = || Self::at(url.clone(), self.upstream.clone(), self.connector.clone(), self.idle_timeout).ok();
        others
            .optionally_get_with_by_ref(&url, || Some(Arc::new(Self { signer: self.signer.clone(), ..open()? })))
            .ok_or("the path leads to no host")
    }

    fn at(url: Uri, upstream: Arc<Upstream>, connector: Connector, idle_timeout: Duration) -> anyhow::Result<Self> {
        let host = url.authority().map_or("", |authority| authority.as_str());
        Ok(Self {
            idle_timeout,
            host: host.try_into()?,
            origin: format!("{}://{host}", url.scheme_str().unwrap_or_default()),
            url,
            others: None,
            signer: None,
            connector,
            connections: PerThread::default(),
            idle_slots: Quota::new(MAX_IDLE_CONNECTIONS),
            keep_alive: KeepAlive::default(),
            speaks_http2: AtomicBool::new(false),
            upstream,
        })
    }

    /// A connection that can take one request.
    pub async fn checkout(self: &Arc<Self>) -> Result<UpstreamConnection, BoxError> {
        if offload::is_on_helper() {
            let pool = self.clone();
            return tokio::spawn(async move { pool.reuse_or_open().await }).await?;
        }
        self.reuse_or_open().await
    }

    async fn reuse_or_open(&self) -> Result<UpstreamConnection, BoxError> {
        match self.reuse().await {
            Some(connection) => Ok(connection),
            // This is boxed so that every request's future need not have room for a TLS handshake.
            None => Box::pin(self.open()).await,
        }
    }

    /// Points a request at `target` under the upstream's URL, in the form that the connection's protocol needs.
    pub fn address(
        &self,
        connection: &UpstreamConnection,
        request: &mut Request<Body>,
        target: &str,
    ) -> Result<(), InvalidUri> {
        let origin = match connection {
            UpstreamConnection::Http1(_) => {
                request.headers_mut().insert(header::HOST, self.host.clone());
                ""
            }
            UpstreamConnection::Http2(_) => &self.origin,
        };
        *request.uri_mut() = [origin, self.base_path(), target].concat().try_into()?;
        Ok(())
    }

    /// The whole URL of a target.
    pub fn url_of(&self, target: &str) -> String {
        [&self.origin, self.base_path(), target].concat()
    }

    fn base_path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// Notes what the head of a reply says of how long its connection stays open.
    pub fn got_head(&self, connection: &mut UpstreamConnection, headers: &HeaderMap) {
        if let UpstreamConnection::Http1(connection) = connection {
            connection.max_idle_time = self.keep_alive.max_idle_time(headers);
        }
    }

    /// Notes that a connection failed this long after it was given a request, and before any reply.
    pub fn got_no_reply(&self, connection: &UpstreamConnection, after: Duration) {
        if let UpstreamConnection::Http1(connection) = connection {
            self.keep_alive.note_failure(connection.was_idle_for, after);
        }
    }

    /// Takes back a connection whose reply has been read to its end. An HTTP/2 connection never left the pool, so
    /// dropping it only frees its stream.
    pub fn give_back(self: &Arc<Self>, connection: UpstreamConnection) {
        if let UpstreamConnection::Http1(connection) = connection
            && connection.is_open()
            && let Some(slot) = self.idle_slots.claim(1)
        {
            self.change_connections(move |local| local.keep_idle(connection, slot));
        }
    }

    /// Gives no more requests to a connection that has turned one away. Its open streams run on.
    pub fn retire(self: &Arc<Self>, connection: &UpstreamConnection) {
        if let UpstreamConnection::Http2(connection) = connection {
            let connection = connection.clone();
            self.change_connections(move |local| local.stop_sharing(&connection));
        }
    }

    /// Changes this thread's connections, or on a helper thread those of its worker.
    fn change_connections(self: &Arc<Self>, change: impl FnOnce(&mut LocalConnections) + Send + 'static) {
        if offload::is_on_helper() {
            let pool = self.clone();
            tokio::spawn(async move { pool.connections.with_existing(change) });
        } else {
            self.connections.with_existing(change);
        }
    }

    /// Takes one of this thread's connections. It never waits, and is `async` only to get the request's task context,
    /// with which an idle connection is checked.
    async fn reuse(&self) -> Option<UpstreamConnection> {
        poll_fn(|context| Poll::Ready(self.connections.with(|local| local.take(context)))).await
    }

    async fn open(&self) -> Result<UpstreamConnection, BoxError> {
        let _turn = self.wait_for_turn_to_open().await;
        if let Some(connection) = self.reuse().await {
            return Ok(connection);
        }
        let opened = self.connect().await;
        self.speaks_http2.store(matches!(opened, Ok(UpstreamConnection::Http2(_))), Ordering::Relaxed);
        if let Ok(UpstreamConnection::Http2(connection)) = &opened {
            self.connections.with(|local| local.share(connection.clone()));
        }
        opened
    }

    /// A burst of requests can share one new HTTP/2 connection, so they take turns instead of each opening its own.
    async fn wait_for_turn_to_open(&self) -> Option<OwnedMutexGuard<()>> {
        if !self.speaks_http2.load(Ordering::Relaxed) {
            return None;
        }
        let opening = self.connections.with(|local| local.opening.clone());
        timeout(MAX_WAIT_FOR_OPENING, opening.lock_owned()).await.ok()
    }

    async fn connect(&self) -> Result<UpstreamConnection, BoxError> {
        let socket = self.connector.connect(self.url.clone()).await?;
        Ok(UpstreamConnection::handshake(socket).await?)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::config::Source;
    use crate::server::upstream::Outbound;

    /// A pool for a server of the test's own, which has one idle connection, and the server's end of that connection.
    async fn pool_with_idle_connection() -> (Arc<Pool>, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstreams = vec![format!("compatible=http://{}", listener.local_addr().unwrap())];
        let config = Source { upstreams, ..Source::default() }.load().unwrap();
        let pool = Arc::new(Pool::new(config.upstreams[0].clone(), &config.limits).unwrap());
        let outbound =
            Outbound { pool: pool.clone(), method: http::Method::GET, target: "/".into(), headers: Default::default() };
        let call = async {
            let response = outbound.send(bytes::Bytes::new().into()).await.unwrap();
            response.into_body().collect().await.unwrap();
        };
        let answer = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 1024]).await.unwrap() > 0);
            socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await.unwrap();
            socket
        };
        let ((), socket) = tokio::join!(call, answer);
        (pool, socket)
    }

    #[tokio::test]
    async fn an_idle_connection_is_reused_until_the_server_closes_it() {
        let (pool, socket) = pool_with_idle_connection().await;
        pool.give_back(pool.reuse().await.expect("the idle connection"));
        drop(socket);
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert!(pool.reuse().await.is_none());
    }

    #[tokio::test]
    async fn a_dropped_pool_closes_its_connections() {
        let (pool, mut socket) = pool_with_idle_connection().await;
        drop(pool);
        let read = timeout(Duration::from_secs(30), socket.read(&mut [0; 1])).await;
        assert_eq!(read.expect("the connection to close").unwrap(), 0);
    }
}
