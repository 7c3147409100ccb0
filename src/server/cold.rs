//! When many requests need the same cold prefix at once, one writes it and the others wait for its reply to begin.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::base::digest::Digest;
use crate::ledger::account::{Account, CacheState};

/// The prefixes that are being written. Each channel closes when its writer's reply begins, or fails.
#[derive(Clone, Default)]
pub struct ColdStarts(Arc<Mutex<HashMap<Digest, watch::Receiver<()>>>>);

/// Held by the request that writes some prefixes.
pub struct Lead {
    starts: ColdStarts,
    keys: Vec<Digest>,
    _begun: watch::Sender<()>,
}

impl ColdStarts {
    /// Returns when the request may go. If a writer fails, one of those that waited for it takes its place.
    pub async fn wait(&self, account: &mut Account, cache_state: &CacheState, patience: Duration) -> Option<Lead> {
        let mut deadline = None;
        loop {
            let mut writer = match self.lead(account.cold_prefixes()) {
                Ok(lead) => return lead,
                Err(writer) => writer,
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + patience);
            if patience.is_zero() || timeout_at(deadline, writer.changed()).await.is_err() {
                account.raced = true;
                return None;
            }
            account.sent.forecast = cache_state.cache.forecast(&account.sent.chain, &account.estimator, account.at);
        }
    }

    fn lead(&self, keys: Vec<Digest>) -> Result<Option<Lead>, watch::Receiver<()>> {
        if keys.is_empty() {
            return Ok(None);
        }
        let mut writing = self.0.lock();
        if let Some(writer) = keys.iter().find_map(|key| writing.get(key)) {
            return Err(writer.clone());
        }
        let (begun, writer) = watch::channel(());
        writing.extend(keys.iter().map(|key| (*key, writer.clone())));
        Ok(Some(Lead { starts: self.clone(), keys, _begun: begun }))
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let mut writing = self.starts.0.lock();
        self.keys.iter().for_each(|key| drop(writing.remove(key)));
    }
}
