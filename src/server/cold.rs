//! When many requests need the same cold prefix at once, one writes it to the provider's cache. The others wait until
//! its reply begins, and then read the prefix instead of each paying to write it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::base::digest::Digest;
use crate::ledger::account::{Account, CacheState};

/// The prefixes that are being written. Nothing is sent on their channels: each closes when its `PrefixWriteGuard` is dropped.
#[derive(Clone, Default)]
pub struct ColdStarts(Arc<Mutex<HashMap<Digest, watch::Receiver<()>>>>);

/// Held by the request that writes some prefixes, until its reply begins or fails. Dropping it releases the waiters.
pub struct PrefixWriteGuard {
    cold_starts: ColdStarts,
    prefixes: Vec<Digest>,
    _release: watch::Sender<()>,
}

/// What a request should do about its cold prefixes.
enum ColdRole {
    /// It has none.
    Go,
    Write(PrefixWriteGuard),
    /// Another request is writing one of them.
    WaitFor(watch::Receiver<()>),
}

impl ColdStarts {
    /// Returns when the request may be sent, with a `PrefixWriteGuard` if others should wait for it. If a writer fails, one of
    /// those that waited for it takes its place. No request waits for longer than `max_wait` in all.
    pub async fn wait(
        &self,
        account: &mut Account,
        cache_state: &CacheState,
        max_wait: Duration,
    ) -> Option<PrefixWriteGuard> {
        let mut deadline = None;
        loop {
            let mut writer = match self.choose_role(account.cold_prefixes()) {
                ColdRole::Go => return None,
                ColdRole::Write(lead) => return Some(lead),
                ColdRole::WaitFor(writer) => writer,
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + max_wait);
            if max_wait.is_zero() || timeout_at(deadline, writer.changed()).await.is_err() {
                account.raced = true;
                return None;
            }
            // The writer has succeeded or failed, so which prefixes are still cold must be worked out again.
            account.sent.forecast = cache_state.cache.forecast(&account.sent.chain, &account.estimator, account.at);
        }
    }

    fn choose_role(&self, prefixes: Vec<Digest>) -> ColdRole {
        if prefixes.is_empty() {
            return ColdRole::Go;
        }
        let mut being_written = self.0.lock();
        if let Some(writer) = prefixes.iter().find_map(|prefix| being_written.get(prefix)) {
            return ColdRole::WaitFor(writer.clone());
        }
        let (release, released) = watch::channel(());
        for prefix in &prefixes {
            being_written.insert(*prefix, released.clone());
        }
        ColdRole::Write(PrefixWriteGuard { cold_starts: self.clone(), prefixes, _release: release })
    }
}

impl Drop for PrefixWriteGuard {
    fn drop(&mut self) {
        let mut being_written = self.cold_starts.0.lock();
        for prefix in &self.prefixes {
            being_written.remove(prefix);
        }
    }
}
