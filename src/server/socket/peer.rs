//! One of a relay's two sockets, with what has been read from it and what waits to be written to it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::io::poll_read_buf;

use crate::wire::socket::frames::{self, CloseCode, Mask, Message, MessageReader};

const READ_SIZE: usize = 32 << 10;
/// How long a peer gets to close its end after we have closed ours.
const LINGER_TIME: Duration = Duration::from_secs(2);

/// The client or the upstream.
pub struct Peer {
    socket: TokioIo<Upgraded>,
    pub reader: MessageReader,
    pub outbox: Outbox,
    /// Whether bytes have been written that TLS may still hold.
    needs_flush: bool,
    /// Whether it has sent its close frame.
    pub has_closed: bool,
}

/// Which end of the relay a peer is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Upstream,
}

/// The frames that a peer has still to be sent.
pub struct Outbox {
    side: Side,
    bytes: BytesMut,
}

impl Outbox {
    /// Adds a message as it came. Messages that were read together are joined again without being copied.
    pub fn pass(&mut self, message: Message) {
        self.bytes.unsplit(message.raw);
    }

    pub fn send_text(&mut self, text: &[u8]) {
        let mask = self.mask();
        frames::write_text(&mut self.bytes, text, mask);
    }

    pub fn send_close(&mut self, code: CloseCode, reason: &str) {
        let mask = self.mask();
        frames::write_close(&mut self.bytes, code, reason, mask);
    }

    pub fn backlog(&self) -> usize {
        self.bytes.len()
    }

    fn mask(&self) -> Option<Mask> {
        if self.side == Side::Upstream { Some(rand::random()) } else { None }
    }
}

impl Peer {
    pub fn new(side: Side, socket: Upgraded) -> Self {
        Self {
            socket: TokioIo::new(socket),
            reader: MessageReader::default(),
            outbox: Outbox { side, bytes: BytesMut::new() },
            needs_flush: false,
            has_closed: false,
        }
    }

    /// Reads more bytes. The end of the connection is an error too, since only a close frame ends a socket properly.
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unread = &mut self.reader.unread;
        if unread.capacity() - unread.len() < READ_SIZE / 4 {
            unread.reserve(READ_SIZE);
        }
        let polled = poll_read_buf(Pin::new(&mut self.socket), context, unread);
        // A socket is idle for most of its life, and holds no buffer then.
        if polled.is_pending() && unread.is_empty() {
            *unread = BytesMut::new();
        }
        match ready!(polled)? {
            0 => Poll::Ready(Err(io::Error::other("the WebSocket ended without a close frame"))),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// Writes all of the outbox. After an error, what was in it is gone.
    pub fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.outbox.bytes.is_empty() && !self.needs_flush {
            return Poll::Ready(Ok(()));
        }
        self.needs_flush = true;
        let written = ready!(self.poll_write_and_flush(context));
        self.needs_flush = false;
        self.outbox.bytes = BytesMut::new();
        Poll::Ready(written)
    }

    fn poll_write_and_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.bytes.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.outbox.bytes))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.outbox.bytes.advance(written),
            }
        }
        Pin::new(&mut self.socket).poll_flush(context)
    }

    /// Writes what is left, for at most `patience`, and ends the connection. Whatever the peer still sends is read and
    /// dropped, or it would get a reset in place of our last frames.
    pub async fn hang_up(mut self, patience: Duration) {
        let write_rest = poll_fn(|context| {
            let _ = self.poll_discard(context);
            self.poll_write(context)
        });
        if let Ok(Ok(())) = timeout(patience, write_rest).await {
            let linger = async {
                let _ = self.socket.shutdown().await;
                poll_fn(|context| self.poll_discard(context)).await;
            };
            let _ = timeout(LINGER_TIME, linger).await;
        }
    }

    /// Is ready at the end of the connection.
    fn poll_discard(&mut self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            self.reader.unread.clear();
            if ready!(self.poll_read(context)).is_err() {
                return Poll::Ready(());
            }
        }
    }
}
