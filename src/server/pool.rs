//! The connections to one upstream.
//!
//! hyper-util's pool runs each connection as a task, which costs two switches for every event of a stream, and opens
//! one HTTP/2 connection however many streams need it. Here an HTTP/1 connection is driven by the request that has it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use futures_util::FutureExt;
use http::uri::InvalidUri;
use http::{HeaderValue, Request, Response, header};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::client::legacy::connect::Connection;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;

use super::body::{Body, BoxError};
use super::connector::{Connector, Socket};
use crate::config::{Limits, Upstream};

pub struct Pool {
    pub upstream: Arc<Upstream>,
    pub idle_timeout: Duration,
    host: HeaderValue,
    origin: String,
    connector: Connector,
    /// Idle HTTP/1 connections and all HTTP/2 ones, the latest last. Each stays with the thread that opened it.
    links: Mutex<Vec<(ThreadId, Instant, Link)>>,
    /// Held while opening what is likely to be an HTTP/2 connection, which others can then share.
    opening: tokio::sync::Mutex<()>,
}

pub enum Link {
    One(http1::SendRequest<Body>, Option<Box<http1::Connection<Socket, Body>>>),
    /// Each open stream holds one reference.
    Two(Arc<http2::SendRequest<Body>>),
}

impl Pool {
    pub fn new(upstream: Arc<Upstream>, limits: &Limits) -> anyhow::Result<Self> {
        let connector = Connector::new(&upstream, limits.connect_timeout)
            .with_context(|| format!("upstream `{}`", upstream.name))?;
        let host = upstream.url.authority().map_or("", |authority| authority.as_str());
        let origin = format!("{}://{host}", upstream.url.scheme_str().unwrap_or_default());
        let (links, opening) = Default::default();
        Ok(Self {
            idle_timeout: limits.idle_timeout,
            host: host.try_into()?,
            origin,
            connector,
            links,
            opening,
            upstream,
        })
    }

    pub async fn link(&self) -> Result<Link, BoxError> {
        match self.reuse() {
            Some(link) => Ok(link),
            None => Box::pin(self.open()).await,
        }
    }

    pub fn address(&self, link: &Link, request: &mut Request<Body>, target: &str) -> Result<(), InvalidUri> {
        let origin = match link {
            Link::One(..) => {
                request.headers_mut().insert(header::HOST, self.host.clone());
                ""
            }
            Link::Two(_) => &self.origin,
        };
        *request.uri_mut() = [origin, self.upstream.url.path().trim_end_matches('/'), target].concat().try_into()?;
        Ok(())
    }

    /// For a link whose reply has been read to its end.
    pub fn give_back(&self, link: Link) {
        if let Link::One(_, Some(_)) = link {
            let mut links = self.links.lock();
            if links.len() < MOST_IDLE {
                links.push((thread::current().id(), Instant::now(), link));
            }
        }
    }

    /// Gives no more requests to a connection that has turned one away.
    pub fn retire(&self, link: &Link) {
        self.links.lock().retain(
            |(.., kept)| !matches!((kept, link), (Link::Two(one), Link::Two(other)) if Arc::ptr_eq(one, other)),
        );
    }

    /// Closes the connections that have been idle for long, or that the upstream has closed.
    pub fn sweep(&self) {
        self.links.lock().retain_mut(|(_, used, link)| {
            let is_busy = matches!(link, Link::Two(sender) if Arc::strong_count(sender) > 1);
            link.is_usable() && (is_busy || used.elapsed() < IDLE)
        });
    }

    fn reuse(&self) -> Option<Link> {
        let thread = thread::current().id();
        loop {
            let mut links = self.links.lock();
            let has_room = |link: &Link| !matches!(link, Link::Two(sender) if Arc::strong_count(sender) > STREAMS);
            let at = links.iter().rposition(|(owner, _, link)| *owner == thread && has_room(link))?;
            if let (_, used, Link::Two(sender)) = &mut links[at]
                && !sender.is_closed()
            {
                *used = Instant::now();
                return Some(Link::Two(sender.clone()));
            }
            let (.., mut link) = links.remove(at);
            drop(links);
            if link.is_usable() {
                return Some(link);
            }
        }
    }

    async fn open(&self) -> Result<Link, BoxError> {
        let shares = self.links.lock().iter().any(|(.., link)| matches!(link, Link::Two(_)));
        let _turn = if shares { tokio::time::timeout(TURN, self.opening.lock()).await.ok() } else { None };
        if let Some(link) = self.reuse() {
            return Ok(link);
        }
        let socket = self.connector.connect(self.upstream.url.clone()).await?;
        if !socket.connected().is_negotiated_h2() {
            let (sender, connection) = http1::handshake(socket).await?;
            return Ok(Link::One(sender, Some(Box::new(connection))));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        // One client that reads slowly must not use up the window of all the streams on its connection.
        builder.initial_stream_window_size(WINDOW).initial_connection_window_size(WINDOW * STREAMS as u32);
        let (sender, connection) = builder.timer(TokioTimer::new()).keep_alive_interval(IDLE).handshake(socket).await?;
        tokio::spawn(connection);
        let sender = Arc::new(sender);
        self.links.lock().push((thread::current().id(), Instant::now(), Link::Two(sender.clone())));
        Ok(Link::Two(sender))
    }
}

impl Link {
    /// The error holds the request if it was never sent.
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Body>>>> {
        let mut reply = match self {
            Self::One(sender, _) => sender.try_send_request(request).boxed(),
            Self::Two(sender) => http2::SendRequest::clone(sender).try_send_request(request).boxed(),
        };
        std::future::poll_fn(move |context| {
            self.drive(context);
            reply.poll_unpin(context)
        })
    }

    /// Lets an HTTP/1 connection read and write. Says whether there was one.
    pub fn drive(&mut self, context: &mut Context<'_>) -> bool {
        let Self::One(_, connection) = self else { return false };
        connection.take_if(|connection| Pin::new(connection).poll(context).is_ready());
        true
    }

    fn is_usable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        match self {
            Self::One(sender, _) => sender.is_ready(),
            Self::Two(sender) => !sender.is_closed(),
        }
    }
}

/// Servers allow about a hundred streams on one connection.
const STREAMS: usize = 90;
/// An idle HTTP/1 connection holds about 20 KB.
const MOST_IDLE: usize = 512;
const WINDOW: u32 = 256 << 10;
const TURN: Duration = Duration::from_secs(1);

/// Shorter than the minute after which load balancers commonly close an idle connection.
const IDLE: Duration = Duration::from_secs(50);
