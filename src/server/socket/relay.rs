//! Moves messages between the client and the upstream, within the limits, until one of the three ends it.
//!
//! One task does all of it, and never waits for a write. It only stops reading from a peer while the other is behind.
//! So a slow client holds the upstream back, and two peers that both write before they read cannot block each other.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{FusedFuture, FutureExt};
use http::StatusCode;
use hyper::upgrade::Upgraded;
use tokio::time::{Instant, Sleep, sleep};

use super::Handshake;
use super::lanes::{Lanes, Outboxes};
use super::peer::{Peer, Side};
use crate::base::time::Time;
use crate::config::Config;
use crate::ledger::row::Outcome;
use crate::server::failure::Failure;
use crate::server::intake::Claim;
use crate::server::tracker::Tracker;
use crate::server::upstream::{broke_off, silence};
use crate::wire::socket::frames::{CloseCode, Message, MessageKind};

/// A peer is not read from while this many bytes wait for the other.
const MAX_BACKLOG: usize = 64 << 10;
/// How long a peer has to answer the other's close frame.
const CLOSE_TIME: Duration = Duration::from_secs(5);
/// At shutdown, a socket whose messages we do not read is taken to be idle after this long without one.
const QUIET_TIME: Duration = Duration::from_secs(2);
const MEGABYTE: usize = 1 << 20;

/// What a socket carries.
pub enum Content {
    Responses(Lanes),
    /// Another API. The whole socket counts as one request.
    Unmeasured(Tracker),
}

/// A client's socket and the upstream's.
pub struct Relay {
    handshake: Arc<Handshake>,
    /// The settings as they were at the client's last message.
    config: Arc<Config>,
    content: Content,
    client: Peer,
    upstream: Peer,
    /// The part of `limits.buffered` for a client's message that is not whole yet.
    upload: Option<Upload>,
    /// Since when the upstream has owed us a message, if it owes any.
    quiet_since: Instant,
    /// When the first close frame came.
    closing_since: Option<Instant>,
    is_draining: bool,
}

/// A message that the client has begun to send.
struct Upload {
    began: Instant,
    claim: Claim,
    claimed_bytes: usize,
}

/// What the relay wakes for.
enum Event {
    Read(Side),
    Lost(Side, io::Error),
    Timer,
    Shutdown,
}

/// Why a relay ends.
enum Ending {
    /// The peers have exchanged their close frames, or had the time to.
    Closed,
    /// A connection ended with no close frame. The other then ends in the same way.
    Lost(Side, io::Error),
    Shutdown,
    /// We close both sockets because of what the client sent.
    Refused(CloseCode, Failure),
    /// We close both sockets because of what the upstream did.
    Failed(CloseCode, Failure),
}

impl Relay {
    pub fn new(handshake: Arc<Handshake>, content: Content, client: Upgraded, upstream: Upgraded) -> Self {
        Self {
            config: handshake.proxy.settings.load().config.clone(),
            handshake,
            content,
            client: Peer::new(Side::Client, client),
            upstream: Peer::new(Side::Upstream, upstream),
            upload: None,
            quiet_since: Instant::now(),
            closing_since: None,
            is_draining: false,
        }
    }

    pub async fn run(mut self) {
        let mut is_draining = self.handshake.proxy.is_draining.subscribe();
        let mut shutdown = pin!(is_draining.wait_for(|is_draining| *is_draining).map(drop).fuse());
        let mut timer = pin!(sleep(Duration::ZERO));
        let ending = loop {
            let handled = match poll_fn(|context| self.poll_event(context, timer.as_mut(), shutdown.as_mut())).await {
                Event::Read(Side::Client) => self.take_clients_messages().await,
                Event::Read(Side::Upstream) => self.take_upstreams_messages().await,
                Event::Lost(side, error) => Err(Ending::Lost(side, error)),
                Event::Timer => self.on_timer(timer.as_mut()),
                Event::Shutdown => {
                    self.is_draining = true;
                    Ok(())
                }
            };
            if let Err(ending) = handled {
                break ending;
            }
            if self.client.has_closed && self.upstream.has_closed {
                break Ending::Closed;
            }
        };
        self.end(ending).await;
    }

    fn poll_event(
        &mut self,
        context: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
        shutdown: Pin<&mut impl FusedFuture<Output = ()>>,
    ) -> Poll<Event> {
        let was_held_back = self.client.outbox.backlog() >= MAX_BACKLOG;
        if let Poll::Ready(Err(error)) = self.client.poll_write(context) {
            return Poll::Ready(Event::Lost(Side::Client, error));
        }
        if was_held_back {
            self.quiet_since = Instant::now();
        }
        // An upstream that stops reading may have sent a close frame that says why, so only a read ends the relay.
        let _ = self.upstream.poll_write(context);
        if !shutdown.is_terminated() && shutdown.poll(context).is_ready() {
            return Poll::Ready(Event::Shutdown);
        }
        // Setting a timer for each message would cost more than relaying it, so one that is early is left to fire.
        if let Some((deadline, _)) = self.next_deadline() {
            if deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            if timer.poll(context).is_ready() {
                return Poll::Ready(Event::Timer);
            }
        }
        for side in [Side::Client, Side::Upstream] {
            if self.may_read(side) {
                match self.peer(side).poll_read(context) {
                    Poll::Ready(Ok(())) => return Poll::Ready(Event::Read(side)),
                    Poll::Ready(Err(error)) => return Poll::Ready(Event::Lost(side, error)),
                    Poll::Pending => {}
                }
            }
        }
        Poll::Pending
    }

    fn peer(&mut self, side: Side) -> &mut Peer {
        if side == Side::Client { &mut self.client } else { &mut self.upstream }
    }

    fn may_read(&self, side: Side) -> bool {
        let (to_client, to_upstream) = (self.client.outbox.backlog(), self.upstream.outbox.backlog());
        match side {
            // Only our own errors can pile up beyond one event, for a client that sends and never reads.
            Side::Client => {
                !self.client.has_closed && to_upstream < MAX_BACKLOG && to_client < self.config.limits.event + MEGABYTE
            }
            Side::Upstream => to_client < MAX_BACKLOG,
        }
    }

    async fn take_clients_messages(&mut self) -> Result<(), Ending> {
        self.follow_reload()?;
        let limit = self.config.limits.body;
        let too_large = |_| {
            let message = format!("the message is larger than limits.body, {limit} bytes");
            Ending::Refused(CloseCode::TooLarge, Failure::refused(StatusCode::PAYLOAD_TOO_LARGE, message))
        };
        while let Some(message) = self.client.reader.next_message(limit).map_err(too_large)? {
            if message.kind() != MessageKind::PingOrPong {
                self.upload = None;
                if !self.is_upstream_due() {
                    self.quiet_since = Instant::now();
                }
            }
            match (&mut self.content, message.kind()) {
                (Content::Responses(lanes), MessageKind::Text) => {
                    let out = Outboxes { client: &mut self.client.outbox, upstream: &mut self.upstream.outbox };
                    Box::pin(lanes.on_clients_message(&self.handshake, message, out)).await;
                }
                _ => self.pass(Side::Client, message),
            }
        }
        self.claim_upload()
    }

    async fn take_upstreams_messages(&mut self) -> Result<(), Ending> {
        let too_large = |_| {
            let message = "the upstream sent an event larger than limits.event";
            Ending::Failed(CloseCode::TooLarge, Failure::failed(StatusCode::BAD_GATEWAY, message))
        };
        let now = Instant::now();
        while let Some(message) = self.upstream.reader.next_message(self.config.limits.event).map_err(too_large)? {
            let kind = message.kind();
            // A server's pings go on whether or not its model does.
            if kind != MessageKind::PingOrPong {
                self.quiet_since = now;
            }
            match (&mut self.content, kind) {
                (Content::Responses(lanes), MessageKind::Text) if lanes.must_read(&message) => {
                    let out = Outboxes { client: &mut self.client.outbox, upstream: &mut self.upstream.outbox };
                    Box::pin(lanes.on_upstreams_message(&self.handshake, message, out)).await;
                }
                (Content::Responses(lanes), MessageKind::Close) if !self.client.has_closed => {
                    Box::pin(lanes.fail(&Failure::upstream(StatusCode::BAD_GATEWAY, CLOSED_EARLY))).await;
                    self.pass(Side::Upstream, message);
                }
                _ => self.pass(Side::Upstream, message),
            }
        }
        Ok(())
    }

    fn pass(&mut self, from: Side, message: Message) {
        if message.kind() == MessageKind::Close {
            self.peer(from).has_closed = true;
            self.closing_since.get_or_insert_with(Instant::now);
        }
        let to = if from == Side::Client { &mut self.upstream } else { &mut self.client };
        to.outbox.pass(message);
    }

    /// A reload may have put the caller under a policy, which the open socket must not escape.
    fn follow_reload(&mut self) -> Result<(), Ending> {
        let settings = self.handshake.proxy.settings.load();
        if !Arc::ptr_eq(&settings.config, &self.config) {
            self.config = settings.config.clone();
            let caller = self.handshake.caller(&settings, Time::now());
            caller.map_err(|failure| Ending::Refused(CloseCode::PolicyViolation, failure))?;
        }
        Ok(())
    }

    fn claim_upload(&mut self) -> Result<(), Ending> {
        let held_bytes = self.client.reader.held_bytes();
        if held_bytes == 0 {
            self.upload = None;
            return Ok(());
        }
        let upload = self.upload.get_or_insert_with(|| Upload {
            began: Instant::now(),
            claim: self.handshake.proxy.buffered.empty_claim(),
            claimed_bytes: 0,
        });
        if !upload.claim.grow(held_bytes.saturating_sub(upload.claimed_bytes)) {
            return Err(Ending::Refused(CloseCode::TryAgainLater, Failure::busy("limits.buffered")));
        }
        upload.claimed_bytes = upload.claimed_bytes.max(held_bytes);
        Ok(())
    }

    /// Whether the upstream has a response to finish, or bytes of ours to read.
    fn is_upstream_due(&self) -> bool {
        self.upstream.outbox.backlog() > 0 || matches!(&self.content, Content::Responses(lanes) if lanes.is_busy())
    }

    /// When the relay must end unless something happens first. A socket that is idle has no such time.
    fn next_deadline(&self) -> Option<(Instant, fn() -> Ending)> {
        if let Some(since) = self.closing_since {
            return Some((since + CLOSE_TIME, || Ending::Closed));
        }
        let limits = &self.config.limits;
        let mut upstreams: Option<(Instant, fn() -> Ending)> = None;
        if self.is_upstream_due() {
            let deadline = self.quiet_since.checked_add(limits.idle_timeout).filter(|_| self.may_read(Side::Upstream));
            upstreams = deadline.zip(Some(|| Ending::Failed(CloseCode::InternalError, silence())));
        } else if self.is_draining {
            let wait = if matches!(self.content, Content::Unmeasured(_)) { QUIET_TIME } else { Duration::ZERO };
            upstreams = Some((self.quiet_since + wait, || Ending::Shutdown));
        }
        let mut clients: Option<(Instant, fn() -> Ending)> = None;
        if let Some(upload) = &self.upload
            && self.may_read(Side::Client)
        {
            let allowed = limits.body_timeout.saturating_mul(1 + (upload.claimed_bytes / MEGABYTE) as u32);
            let deadline = upload.began.checked_add(allowed);
            clients = deadline.zip(Some(|| Ending::Refused(CloseCode::PolicyViolation, Failure::too_slow())));
        }
        upstreams.into_iter().chain(clients).min_by_key(|(deadline, _)| *deadline)
    }

    fn on_timer(&self, timer: Pin<&mut Sleep>) -> Result<(), Ending> {
        match self.next_deadline() {
            Some((deadline, ending)) if deadline <= Instant::now() => return Err(ending()),
            Some((deadline, _)) => timer.reset(deadline),
            None => {}
        }
        Ok(())
    }

    /// Records what is still open, and then closes both connections.
    async fn end(self, ending: Ending) {
        let Self { handshake, config, content, mut client, mut upstream, upload, closing_since, .. } = self;
        drop(upload);
        let close = match &ending {
            Ending::Closed | Ending::Lost(..) => None,
            Ending::Shutdown => Some((CloseCode::GoingAway, "warmfront: shutting down".to_owned())),
            Ending::Refused(code, failure) | Ending::Failed(code, failure) => Some((*code, failure.to_string())),
        };
        if let Some((code, reason)) = close {
            client.outbox.send_close(code, &reason);
            upstream.outbox.send_close(CloseCode::GoingAway, "");
        }
        let was_closing = closing_since.is_some();
        match (content, ending) {
            (Content::Responses(_), Ending::Refused(_, failure)) => handshake.track().answers_with(&failure),
            (Content::Responses(mut lanes), Ending::Failed(_, failure)) => lanes.fail(&failure).await,
            (Content::Responses(mut lanes), Ending::Lost(Side::Upstream, error)) if !was_closing => {
                lanes.fail(&broke_off(&error)).await;
            }
            // Dropping a response records it as cancelled.
            (Content::Responses(_), _) => {}
            (Content::Unmeasured(mut tracker), ending) => match ending {
                Ending::Refused(_, failure) | Ending::Failed(_, failure) => tracker.failed(&failure),
                Ending::Lost(Side::Upstream, error) if !was_closing => tracker.failed(&broke_off(&error)),
                Ending::Lost(Side::Client, _) if !was_closing => tracker.finish(Outcome::Cancelled),
                _ => tracker.finish(Outcome::Ok),
            },
        }
        tokio::join!(client.hang_up(config.limits.body_timeout), upstream.hang_up(CLOSE_TIME));
    }
}

const CLOSED_EARLY: &str = "the upstream closed its WebSocket before the response had ended";
