//! One connection to an upstream, in either version of HTTP.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::client::legacy::connect::Connection as _;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::server::body::Body;
use crate::server::connector::Socket;

/// Servers allow about a hundred streams on one connection.
const MAX_STREAMS: usize = 90;
/// How many bytes of one reply the upstream may send before the client has read them.
const STREAM_WINDOW: u32 = 256 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(50);

/// A connection that one request may use.
pub enum UpstreamConnection {
    Http1(Http1Connection),
    Http2(Http2Connection),
}

/// An HTTP/1 connection. It has no task of its own, so it reads and writes only when its holder calls `drive`.
pub struct Http1Connection {
    sender: http1::SendRequest<Body>,
    /// `None` once the connection has closed.
    driver: Option<Box<http1::Connection<Socket, Body>>>,
    /// How long it may wait for another request after its present reply.
    pub max_idle_time: Duration,
    /// How long it waited for its present request.
    pub was_idle_for: Duration,
}

/// A handle to an HTTP/2 connection, which runs as a task. The pool holds one clone and each open stream another, so
/// the reference count says how many streams are open.
#[derive(Clone)]
pub struct Http2Connection(Arc<http2::SendRequest<Body>>);

impl UpstreamConnection {
    /// Begins the version of HTTP that the TLS handshake agreed on, or else HTTP/1.
    pub async fn handshake(socket: Socket) -> hyper::Result<Self> {
        if !socket.connected().is_negotiated_h2() {
            let (sender, driver) = http1::handshake(socket).await?;
            return Ok(Self::Http1(Http1Connection {
                sender,
                driver: Some(Box::new(driver)),
                max_idle_time: Duration::ZERO,
                was_idle_for: Duration::ZERO,
            }));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
        // The connection's window has room for every stream's, so that one slow client cannot stall the others.
        builder.initial_stream_window_size(STREAM_WINDOW);
        builder.initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32);
        let (sender, driver) = builder.handshake(socket).await?;
        tokio::spawn(driver);
        Ok(Self::Http2(Http2Connection(Arc::new(sender))))
    }

    /// Sends a request and waits for the head of its reply. The error holds the request if it was never sent.
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Body>>>> {
        let mut reply = match self {
            Self::Http1(connection) => connection.sender.try_send_request(request).boxed(),
            Self::Http2(connection) => http2::SendRequest::clone(&connection.0).try_send_request(request).boxed(),
        };
        poll_fn(move |context| {
            if let Self::Http1(connection) = self {
                connection.drive(context);
            }
            reply.poll_unpin(context)
        })
    }
}

impl Http1Connection {
    /// Lets the connection read and write what it can. The task of `context` is woken when it can do more.
    pub fn drive(&mut self, context: &mut Context<'_>) {
        if let Some(driver) = &mut self.driver
            && Pin::new(driver).poll(context).is_ready()
        {
            self.driver = None;
        }
    }

    pub fn is_open(&self) -> bool {
        self.driver.is_some()
    }

    /// Whether an idle connection can take a request. Driving it first is how it learns that the server has closed it.
    pub fn check_ready(&mut self, context: &mut Context<'_>) -> bool {
        self.drive(context);
        self.sender.is_ready()
    }
}

impl Http2Connection {
    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Every handle but the one that the pool keeps stands for an open stream.
    pub fn open_streams(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub fn has_room(&self) -> bool {
        self.open_streams() < MAX_STREAMS
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
