//! Keep-warm: renews an idle conversation's prefix for as long as the chance of its return repays that.
//!
//! A renewal needs the conversation's prompt and its caller's key. Both are held in memory only.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::context::{Sources, opaque_request};
use super::host::{Origin, SocketHost};
use super::tracker::Tracker;
use super::upstream::Outbound;
use super::{Proxy, headers};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::config::Config;
use crate::conversation::context::{Caller, Context, Purpose};
use crate::conversation::exchange::driver::Driver;
use crate::conversation::exchange::{Exchange, Renewal};
use crate::ledger::row::{Row, Treatment};
use crate::model::tokens::{TokenKind, Tokens};
use crate::planner::keep_warm;
use crate::planner::rates::Rates;
use crate::planner::statistics::Statistics;
use crate::store::{Record, Store, Write};
use crate::wire::request::Target;

/// The conversations that wait for their next renewal.
#[derive(Default)]
pub struct Warmer {
    waiting: Mutex<Waiting>,
    /// The last day on which the budget ran out.
    spent_on_day: Mutex<Option<u64>>,
}

#[derive(Default)]
struct Waiting {
    by_conversation: HashMap<Digest, RenewalJob>,
    bytes: usize,
}

/// All that is needed to renew one conversation's prefix.
pub struct RenewalJob {
    renewal: Renewal,
    outbound: Outbound,
    caller: Caller,
    target: Target,
    rates: Rates,
    statistics: Arc<RwLock<Statistics>>,
    /// The row of the conversation's last request.
    last_row: Row,
    /// When the prefix was last read.
    last_read: Time,
    /// The usage of the latest renewal, if it reported any.
    used: Option<Tokens>,
    dollars: Option<f64>,
}

impl Warmer {
    /// Whether renewals can be counted on today.
    pub fn has_budget(&self, now: Time) -> bool {
        *self.spent_on_day.lock() != Some(now.day())
    }

    /// A conversation has had another request, with this row. Its job takes the place of the one before, here and on
    /// other replicas.
    pub fn replace(&self, proxy: &Proxy, row: &Row, job: Option<RenewalJob>) {
        let latest = Record { key: latest_request_key(row), value: row.id.clone().into(), write: Write::Replace };
        proxy.store.put_behind(vec![latest]);
        let mut waiting = self.waiting.lock();
        if let Some(earlier) = waiting.by_conversation.remove(&row.conversation) {
            waiting.bytes -= earlier.size();
        }
        if let Some(job) = job {
            waiting.add(job, proxy.settings.load().config.keep_warm.memory);
        }
    }
}

impl Waiting {
    /// Drops the job if there is no room for it, or if the conversation has a newer one.
    fn add(&mut self, job: RenewalJob, max_bytes: usize) {
        if self.bytes + job.size() <= max_bytes && !self.by_conversation.contains_key(&job.last_row.conversation) {
            self.bytes += job.size();
            self.by_conversation.insert(job.last_row.conversation, job);
        }
    }
}

/// Starts the renewals that are due and worth their price, and forgets those that are not.
pub fn renew_due(proxy: &Arc<Proxy>) {
    let now = Time::now();
    let mut waiting = proxy.warmer.waiting.lock();
    if !proxy.settings.load().config.keep_warm.enabled {
        *waiting = Waiting::default();
        return;
    }
    let due: Vec<RenewalJob> =
        waiting.by_conversation.extract_if(|_, job| job.is_due(now)).map(|(_, job)| job).collect();
    for job in due {
        waiting.bytes -= job.size();
        if job.pays(now) {
            tokio::spawn(job.run(proxy.clone(), now));
        }
    }
}

impl RenewalJob {
    pub fn new(context: &Context, sources: &Sources, row: &Row, renewal: Renewal, outbound: &Outbound) -> Self {
        let mut outbound = outbound.clone();
        headers::forget_body(&mut outbound.headers);
        outbound.provider().enable_betas(&mut outbound.headers, &renewal.betas);
        Self {
            renewal,
            outbound,
            caller: Caller { body_is_fixed: true, ..context.caller.clone() },
            target: Target { api: context.api(), model: Some(context.request.model.clone()), stream: Some(false) },
            rates: context.rates(),
            statistics: sources.statistics.statistics.clone(),
            last_row: Row { offer: None, calls: Vec::new(), ..row.clone() },
            last_read: row.at,
            used: None,
            dollars: None,
        }
    }

    /// Notes what a renewal cost, and makes its row one of the conversation's. Without us it would not have been sent.
    pub fn book(&mut self, row: Row) -> Row {
        self.used = row.tokens;
        self.dollars = row.dollars;
        let last = &self.last_row;
        Row {
            treatment: Treatment::KeepWarm,
            direct_dollars: row.dollars.map(|_| 0.0),
            model: last.model.clone(),
            tenant: last.tenant.clone(),
            agent: last.agent,
            conversation: last.conversation,
            lifetime: last.lifetime,
            prefix: last.prefix,
            prefix_tokens: last.prefix_tokens,
            context_tokens: last.context_tokens,
            ..row
        }
    }

    fn size(&self) -> usize {
        self.renewal.body.len() + 2048
    }

    fn is_due(&self, now: Time) -> bool {
        now.since(self.last_read) >= keep_warm::period(self.renewal.write)
    }

    fn pays(&self, now: Time) -> bool {
        let write = self.renewal.write;
        let statistics = self.statistics.read();
        let tails = &statistics.workload(self.last_row.agent).tails;
        let is_still_cached = now.since(self.last_read) < write.lifetime.duration();
        is_still_cached && keep_warm::pays(tails, now.since(self.last_row.at), write, &self.rates)
    }

    async fn run(self, proxy: Arc<Proxy>, now: Time) {
        let config = proxy.settings.load().config.clone();
        let store = &*proxy.store;
        // The conversation may have gone on through another replica.
        let latest = store.get_one(latest_request_key(&self.last_row)).await;
        if !latest.is_ok_and(|latest| latest.is_some_and(|latest| latest.value == self.last_row.id)) {
            return;
        }
        // The expected price is set aside first, so that replicas cannot overspend together.
        let expected = self.renewal.tokens as f64 * self.rates.read;
        if !spend(store, now, expected, config.keep_warm.daily_budget).await {
            *proxy.warmer.spent_on_day.lock() = Some(now.day());
            return;
        }
        let Some(mut job) = self.send(&proxy, &config, now).await else { return };
        let Some(used) = job.used else { return };
        spend(store, now, job.dollars.unwrap_or(expected) - expected, f64::INFINITY).await;
        proxy.caches.provider.cache.store(&job.renewal.entries, now);
        // A renewal that missed has paid for a write, and is not tried again.
        if used[TokenKind::Read] * 2 > job.renewal.tokens {
            job.last_read = now;
            proxy.warmer.waiting.lock().add(job, config.keep_warm.memory);
        }
    }

    /// Runs the renewal as an exchange of its own, and returns the job with what that cost.
    async fn send(self, proxy: &Arc<Proxy>, config: &Arc<Config>, now: Time) -> Option<Self> {
        let caller = Caller { now, ..self.caller.clone() };
        let request = opaque_request(proxy, &caller, self.target.clone()).ok()?;
        let context = Arc::new(Context::standalone(caller, Purpose::Renew, request));
        let mut tracker = Tracker::new(proxy.clone());
        tracker.routed_to(&self.outbound.pool.upstream);
        tracker.speaks(self.target.api);
        let exchange = Exchange::new(context.clone(), proxy.caches.clone());
        let (outbound, body) = (self.outbound.clone(), self.renewal.body.clone());
        let host =
            SocketHost::new(tracker, config.clone(), context, outbound, body, Origin::KeepWarm(Some(Box::new(self))));
        let mut driver = Driver { exchange, host };
        while driver.next_output().await.is_some() {}
        match &mut driver.host.origin {
            Origin::KeepWarm(job) => job.take().map(|job| *job),
            Origin::Client(_) => None,
        }
    }
}

/// Adds to the day's spend, unless that would pass the budget. The sum is in the store, so it outlives a restart.
async fn spend(store: &dyn Store, now: Time, dollars: f64, budget: f64) -> bool {
    let key = Digest::of(format!("keep-warm spend on day {}", now.day()));
    for _ in 0..MAX_TRIES {
        let Ok(stored) = store.get_one(key).await else { return false };
        let before = stored.map(|stored| stored.value);
        let spent = before.as_deref().and_then(<[u8]>::first_chunk).map_or(0.0, |bytes| f64::from_le_bytes(*bytes));
        if spent + dollars > budget {
            return false;
        }
        let after = Bytes::copy_from_slice(&(spent + dollars).to_le_bytes());
        if store.swap(key, before, after).await.unwrap_or(false) {
            return true;
        }
    }
    false
}

/// Where the store has the id of a conversation's latest request.
fn latest_request_key(row: &Row) -> Digest {
    row.conversation.tagged("latest request")
}

const MAX_TRIES: usize = 64;
