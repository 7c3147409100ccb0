//! Reads a request's body, within the limits on size, speed and memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::{Instant, timeout};

use super::failure::Failure;
use crate::config::Limits;

/// Work on a body of more than this many bytes would hold up every other request on its worker.
pub const LARGE_BODY: usize = 2 << 20;
/// A chunk of up to this many bytes is copied. Keeping it would keep the connection's whole read buffer alive.
const SMALL_CHUNK: usize = 6 << 10;
const MEGABYTE: usize = 1 << 20;
const LINGER_TIME: Duration = Duration::from_secs(5);

/// An amount that all requests share, such as connections or bytes of memory. A claim that does not fit is refused at
/// once, and never queued.
#[derive(Clone)]
pub struct Quota {
    /// It is negative while the quota is overdrawn.
    available: Arc<AtomicIsize>,
}

/// A part of a quota, which is given back when this is dropped.
pub struct Claim {
    quota: Quota,
    amount: usize,
}

impl Quota {
    pub fn new(amount: usize) -> Self {
        Self { available: Arc::new(AtomicIsize::new(isize::try_from(amount).unwrap_or(isize::MAX))) }
    }

    /// Returns `None` if less than `amount` is left.
    pub fn claim(&self, amount: usize) -> Option<Claim> {
        let mut claim = self.empty_claim();
        if claim.grow(amount) { Some(claim) } else { None }
    }

    /// An empty claim, which can grow later.
    pub fn empty_claim(&self) -> Claim {
        Claim { quota: self.clone(), amount: 0 }
    }
}

impl Claim {
    /// Takes `more` from the quota, and says whether there was that much left.
    pub fn grow(&mut self, more: usize) -> bool {
        let take = |left: isize| left.checked_sub_unsigned(more).filter(|left| *left >= 0);
        let granted = self.quota.available.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if granted {
            self.amount += more;
        }
        granted
    }

    /// Takes `more` whether or not that much is left. No claim can grow until the quota has been paid back.
    pub fn overdraw(&mut self, more: usize) {
        self.quota.available.fetch_sub(more.cast_signed(), Ordering::Relaxed);
        self.amount += more;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.quota.available.fetch_add(self.amount.cast_signed(), Ordering::Relaxed);
    }
}

/// Collects a body's chunks. A large body that comes in a single chunk is not copied.
#[derive(Default)]
pub struct Buffer {
    /// The first chunk, until a second one arrives.
    only_chunk: Bytes,
    joined: Vec<u8>,
    expected_length: usize,
}

impl Buffer {
    /// A buffer that makes room for `length` bytes at once, when it first has to join chunks.
    pub fn expecting(length: u64) -> Self {
        Self { expected_length: length as usize, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.only_chunk.len() + self.joined.len()
    }

    pub fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only_chunk = if chunk.len() <= SMALL_CHUNK { Bytes::copy_from_slice(&chunk) } else { chunk };
        } else {
            self.joined.reserve(self.expected_length.saturating_sub(self.joined.len()));
            self.joined.extend_from_slice(&std::mem::take(&mut self.only_chunk));
            self.joined.extend_from_slice(&chunk);
        }
    }

    pub fn finish(self) -> Bytes {
        if self.joined.is_empty() { self.only_chunk } else { self.joined.into() }
    }
}

/// Reads a body's frames, and gives the sender `limits.body_timeout` for each megabyte.
pub struct PacedReader {
    time_per_megabyte: Duration,
    /// What is left for the present megabyte. Only time spent waiting for the sender counts.
    time_left: Duration,
    bytes_read: usize,
}

impl PacedReader {
    pub fn new(limits: &Limits) -> Self {
        Self { time_per_megabyte: limits.body_timeout, time_left: limits.body_timeout, bytes_read: 0 }
    }

    /// The next frame, or `None` at the end of the body.
    pub async fn next(&mut self, body: &mut Incoming) -> Option<Result<Frame<Bytes>, Failure>> {
        let began = Instant::now();
        match timeout(self.time_left, body.frame()).await {
            Ok(Some(Ok(frame))) => {
                self.account_for(frame.data_ref().map_or(0, Bytes::len), began.elapsed());
                Some(Ok(frame))
            }
            Ok(Some(Err(_))) => Some(Err(Failure::cancelled())),
            Ok(None) => None,
            Err(_) => Some(Err(Failure::too_slow())),
        }
    }

    fn account_for(&mut self, bytes: usize, waited: Duration) {
        let megabytes_before = self.bytes_read / MEGABYTE;
        self.bytes_read += bytes;
        if self.bytes_read / MEGABYTE > megabytes_before {
            self.time_left = self.time_per_megabyte;
        } else {
            self.time_left = self.time_left.saturating_sub(waited);
        }
    }
}

/// Reads a whole body into memory, and charges its size to `claim`.
pub async fn read(body: &mut Incoming, limits: &Limits, claim: &mut Claim) -> Result<Bytes, Failure> {
    let declared_length = body.size_hint().lower();
    if declared_length > limits.body as u64 {
        return Err(too_large(limits));
    }
    let mut buffer = Buffer::expecting(declared_length);
    let mut pace = PacedReader::new(limits);
    while let Some(frame) = pace.next(body).await {
        let Ok(chunk) = frame?.into_data() else { continue };
        if buffer.len() + chunk.len() > limits.body {
            return Err(too_large(limits));
        }
        if !claim.grow(chunk.len()) {
            return Err(Failure::busy("limits.buffered"));
        }
        buffer.push(chunk);
        if body.is_end_stream() {
            break;
        }
        if buffer.len() > LARGE_BODY {
            tokio::task::yield_now().await;
        }
    }
    Ok(buffer.finish())
}

fn too_large(limits: &Limits) -> Failure {
    let message = format!("the body is larger than limits.body, {} bytes", limits.body);
    Failure::refused(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// Reads and discards the rest of a refused request's body for a moment. If the connection closed while the client was
/// still sending, the client would get a reset instead of our answer.
pub fn linger(mut body: Incoming) {
    if !body.is_end_stream() {
        tokio::spawn(timeout(LINGER_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}
