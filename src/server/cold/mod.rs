//! When many requests need the same cold prefix at once, one writes it to the provider's cache. The others wait until
//! its reply begins, and then read the prefix instead of each paying to write it.
//!
//! A wait that ends before the prefix is written buys nothing. So a request waits only for a saving that is worth
//! `tools.wait_price`, from a writer that should deliver it within `cache.cold_start_wait`.

mod track_record;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use self::track_record::{MAX_FAILURES, TrackRecord};
use crate::base::digest::Digest;
use crate::cache::forecast::ColdPrefix;
use crate::conversation::context::Context;
use crate::ledger::account::{Account, CacheState, ModelledPrompt};

/// Token counts are estimates, and some caches round down, so a smaller saving may be none.
const MIN_TOKENS: u64 = 500;
/// A writer counts as stalled once it is late by this much, and by the whole of `cache.cold_start_wait`.
const MIN_STALL: Duration = Duration::from_secs(5);
const MAX_TRACK_RECORDS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The prefixes that are being written in this process.
#[derive(Clone)]
pub struct ColdStarts(Arc<Mutex<Writers>>);

struct Writers {
    by_prefix: HashMap<Digest, Writer>,
    /// By `workload_key`.
    records: LruCache<Digest, TrackRecord>,
}

/// A request that has been sent with a cold prefix, and whose reply has not begun.
#[derive(Clone)]
struct Writer {
    workload: Digest,
    sent_at: Instant,
    /// When its reply should begin.
    due_at: Instant,
    /// It gets a value when the reply begins, and closes without one if the request fails or its client leaves.
    written: watch::Receiver<()>,
}

/// Held by the request that writes some prefixes, until its reply begins or fails. Dropping it releases the waiters.
pub struct PrefixWriteGuard {
    cold_starts: ColdStarts,
    prefixes: Vec<Digest>,
    writer: Writer,
    release: watch::Sender<()>,
    is_written: bool,
}

/// A request's leave to go upstream.
pub struct Clearance {
    /// `None` if it writes no prefix that others could wait for.
    pub guard: Option<PrefixWriteGuard>,
    pub waited: Duration,
}

/// How long a request can still wait.
#[derive(Clone, Copy)]
struct Patience {
    deadline: Instant,
    /// How late a writer may be before it counts as stalled.
    stall: Duration,
}

/// What a request should do about its cold prefixes.
enum ColdRole {
    /// It is sent now. `raced` says that another request is writing one of its prefixes too.
    Write {
        guard: PrefixWriteGuard,
        raced: bool,
    },
    WaitFor(watch::Receiver<()>),
}

impl Default for ColdStarts {
    fn default() -> Self {
        let mut records = LruCache::unbounded();
        records.resize(MAX_TRACK_RECORDS);
        Self(Arc::new(Mutex::new(Writers { by_prefix: HashMap::default(), records })))
    }
}

impl ColdStarts {
    /// Returns when the request may be sent. If a writer fails, one of those that waited for it takes its place, but
    /// only once. No request waits for longer than `max_wait` in all.
    pub async fn wait(
        &self,
        context: &Context,
        account: &mut Account,
        cache_state: &CacheState,
        max_wait: Duration,
    ) -> Clearance {
        let mut waited = Duration::ZERO;
        // We do not model what such a request caches, so each waiter would still seem cold, and they would go one by one.
        if account.provider_holds_history {
            return Clearance { guard: None, waited };
        }
        let patience = Patience { deadline: Instant::now() + max_wait, stall: max_wait.max(MIN_STALL) };
        let mut failed_writers = 0;
        loop {
            let ModelledPrompt { chain, forecast } = &account.sent;
            let prefixes: Vec<ColdPrefix> = forecast
                .cold_prefixes(chain, &account.estimator)
                .filter(|prefix| prefix.tokens >= MIN_TOKENS)
                .collect();
            if prefixes.is_empty() {
                return Clearance { guard: None, waited };
            }
            let may_wait = failed_writers < MAX_FAILURES;
            let mut written = match self.choose_role(context, &prefixes, patience, may_wait) {
                ColdRole::Write { guard, raced } => {
                    account.raced = raced;
                    return Clearance { guard: Some(guard), waited };
                }
                ColdRole::WaitFor(written) => written,
            };
            let began = Instant::now();
            if let Ok(Err(_)) = timeout_at(patience.deadline, written.changed()).await {
                failed_writers += 1;
            }
            waited += began.elapsed();
            // The writer may have succeeded, so which prefixes are still cold must be worked out again.
            account.sent.forecast = cache_state.cache.forecast(&account.sent.chain, &account.estimator, account.at);
        }
    }

    fn choose_role(&self, context: &Context, prefixes: &[ColdPrefix], patience: Patience, may_wait: bool) -> ColdRole {
        let workload = workload_key(context);
        let mut writers = self.0.lock();
        let now = Instant::now();
        let mut raced = false;
        for prefix in prefixes {
            let Some(writer) = writers.by_prefix.get(&prefix.key) else { continue };
            raced = true;
            if may_wait && is_worth_a_wait(context, prefix) && writers.should_deliver(writer, patience, now) {
                return ColdRole::WaitFor(writer.written.clone());
            }
        }

        let (release, written) = watch::channel(());
        let due_at = now + writers.record(workload).expected_time(context.request.stream);
        let writer = Writer { workload, sent_at: now, due_at, written };
        for prefix in prefixes {
            // Later requests can wait for this one in the place of a writer that is slower, or has stalled.
            let other = writers.by_prefix.get(&prefix.key);
            if other.is_none_or(|other| due_at < other.due_at || other.has_stalled(patience, now)) {
                writers.by_prefix.insert(prefix.key, writer.clone());
            }
        }
        let prefixes = prefixes.iter().map(|prefix| prefix.key).collect();
        let guard = PrefixWriteGuard { cold_starts: self.clone(), prefixes, writer, release, is_written: false };
        ColdRole::Write { guard, raced }
    }
}

impl Writers {
    fn record(&self, workload: Digest) -> TrackRecord {
        self.records.peek(&workload).copied().unwrap_or_default()
    }

    /// Whether a writer's reply is likely to begin before a waiter's patience ends.
    fn should_deliver(&self, writer: &Writer, patience: Patience, now: Instant) -> bool {
        writer.due_at.max(now) < patience.deadline
            && !writer.has_stalled(patience, now)
            && !self.record(writer.workload).is_failing(now)
    }
}

impl Writer {
    fn has_stalled(&self, patience: Patience, now: Instant) -> bool {
        now > self.due_at + patience.stall
    }
}

impl PrefixWriteGuard {
    /// The reply has begun, so the prefixes can be read. A guard that is dropped without this counts as a failure.
    pub fn written(mut self) {
        self.is_written = true;
    }
}

impl Drop for PrefixWriteGuard {
    fn drop(&mut self) {
        let mut writers = self.cold_starts.0.lock();
        for prefix in &self.prefixes {
            if writers.by_prefix.get(prefix).is_some_and(|writer| writer.written.same_channel(&self.writer.written)) {
                writers.by_prefix.remove(prefix);
            }
        }
        let record = writers.records.get_or_insert_mut(self.writer.workload, TrackRecord::default);
        if self.is_written {
            record.note_reply(self.writer.sent_at.elapsed());
            self.release.send_replace(());
        } else {
            record.note_failure(Instant::now());
        }
    }
}

/// Whether reading a prefix instead of writing it repays a wait, which is at most that for one model call.
fn is_worth_a_wait(context: &Context, prefix: &ColdPrefix) -> bool {
    // The rates of a model with no price are made up, and so would its saving be.
    let has_price = context.model.pricing.as_ref().is_some_and(|pricing| pricing.charges_for_input(context.caller.now));
    let rates = context.list_rates();
    let saving = prefix.tokens as f64 * (rates.write(Some(prefix.lifetime)).price - rates.read);
    has_price && saving > rates.wait
}

/// Requests with the same key take about as long as each other to begin their replies.
fn workload_key(context: &Context) -> Digest {
    let Context { caller, request, .. } = context;
    caller.tenant.tagged(caller.upstream.name()).tagged(&request.model).tagged([u8::from(request.stream)])
}
