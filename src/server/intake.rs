//! Reads a request's body, within the limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::{Instant, timeout};

use super::failure::Failure;
use crate::config::Limits;

/// An amount that all requests share. Past it they are refused at once, never queued.
#[derive(Clone)]
pub struct Quota(Arc<AtomicUsize>);

/// Given back when it is dropped.
pub struct Claim {
    quota: Quota,
    amount: usize,
}

impl Quota {
    pub fn new(amount: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(amount)))
    }

    pub fn claim(&self, amount: usize) -> Option<Claim> {
        let mut claim = self.nothing();
        claim.grow(amount).then_some(claim)
    }

    pub fn nothing(&self) -> Claim {
        Claim { quota: self.clone(), amount: 0 }
    }
}

impl Claim {
    pub fn grow(&mut self, more: usize) -> bool {
        let granted =
            self.quota.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(more)).is_ok();
        self.amount += if granted { more } else { 0 };
        granted
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.quota.0.fetch_add(self.amount, Ordering::Relaxed);
    }
}

/// A body as it arrives. A large one that comes in a single chunk is not copied.
#[derive(Default)]
pub struct Buffer {
    first: Bytes,
    all: Vec<u8>,
    expected: usize,
}

impl Buffer {
    pub fn expecting(length: u64) -> Self {
        Self { expected: length as usize, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.first.len() + self.all.len()
    }

    pub fn push(&mut self, chunk: Bytes, claim: &mut Claim) -> Result<(), Failure> {
        if !claim.grow(chunk.len()) {
            return Err(Failure::busy("limits.buffered"));
        }
        if self.len() == 0 {
            self.first = detached(chunk);
        } else {
            self.all.reserve(self.expected.saturating_sub(self.all.len()));
            self.all.extend_from_slice(&std::mem::take(&mut self.first));
            self.all.extend_from_slice(&chunk);
        }
        Ok(())
    }

    pub fn finish(self) -> Bytes {
        if self.all.is_empty() { self.first } else { self.all.into() }
    }
}

/// A small chunk that is kept would keep the whole of the connection's read buffer with it, so it is copied.
fn detached(chunk: Bytes) -> Bytes {
    if chunk.len() <= SMALL { Bytes::copy_from_slice(&chunk) } else { chunk }
}

/// Gives a sender `limits.body_timeout` for each megabyte.
pub struct Pace {
    patience: Duration,
    /// What is left of it for the present megabyte. Only time spent waiting for the sender counts.
    left: Duration,
    taken: usize,
}

impl Pace {
    pub fn new(limits: &Limits) -> Self {
        Self { patience: limits.body_timeout, left: limits.body_timeout, taken: 0 }
    }

    pub async fn next(&mut self, body: &mut Incoming) -> Option<Result<Frame<Bytes>, Failure>> {
        let began = Instant::now();
        let Ok(frame) = timeout(self.left, body.frame()).await else { return Some(Err(Failure::too_slow())) };
        let (frame, before) = (frame?, self.taken);
        self.taken += frame.iter().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>();
        self.left =
            if before >> 20 == self.taken >> 20 { self.left.saturating_sub(began.elapsed()) } else { self.patience };
        Some(frame.map_err(|_| Failure::cancelled()))
    }
}

pub async fn read(body: &mut Incoming, limits: &Limits, claim: &mut Claim) -> Result<Bytes, Failure> {
    let too_large = || {
        Failure::refused(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than limits.body, {} bytes", limits.body),
        )
    };
    let expected = body.size_hint().lower();
    if expected > limits.body as u64 {
        return Err(too_large());
    }
    let (mut buffer, mut pace) = (Buffer::expecting(expected), Pace::new(limits));
    while let Some(frame) = pace.next(body).await {
        let Ok(chunk) = frame?.into_data() else { continue };
        if buffer.len() + chunk.len() > limits.body {
            return Err(too_large());
        }
        buffer.push(chunk, claim)?;
        if body.is_end_stream() {
            break;
        } else if buffer.len() > LARGE {
            tokio::task::yield_now().await;
        }
    }
    Ok(buffer.finish())
}

/// Reads on for a moment after a refusal. Closing on a client that is still sending would lose it our answer.
pub fn linger(mut body: Incoming) {
    if !body.is_end_stream() {
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

/// Work on a body past this size would hold up every other request on its worker.
pub const LARGE: usize = 2 << 20;
const SMALL: usize = 6 << 10;
const LINGER: Duration = Duration::from_secs(5);
