//! What keep-warm has spent in a day. The sum is in the store, so replicas share it and it outlives a restart.

use bytes::Bytes;

use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::store::Store;

/// Why nothing was added to the day's spend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotSpent {
    OverBudget,
    /// The store failed, or others kept writing first. That says nothing about what is left.
    StoreFailed,
}

/// Adds to the spend of the day of `now`, unless that would pass the budget.
pub async fn spend(store: &dyn Store, now: Time, dollars: f64, budget: f64) -> Result<(), NotSpent> {
    let key = Digest::of(format!("keep-warm spend on day {}", now.day()));
    for _ in 0..MAX_TRIES {
        let before = store.get_one(key).await.map_err(|_| NotSpent::StoreFailed)?.map(|stored| stored.value);
        let spent = before.as_deref().and_then(<[u8]>::first_chunk).map_or(0.0, |bytes| f64::from_le_bytes(*bytes));
        if spent + dollars > budget {
            return Err(NotSpent::OverBudget);
        }
        let after = Bytes::copy_from_slice(&(spent + dollars).max(0.0).to_le_bytes());
        if store.swap(key, before, after).await.map_err(|_| NotSpent::StoreFailed)? {
            return Ok(());
        }
    }
    Err(NotSpent::StoreFailed)
}

/// Corrects the day's spend by an amount that may be negative. If the store fails, the estimate stands.
pub async fn correct(store: &dyn Store, now: Time, dollars: f64) {
    let _ = spend(store, now, dollars, f64::INFINITY).await;
}

const MAX_TRIES: usize = 64;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use futures_util::future::{BoxFuture, ready};

    use super::*;
    use crate::store::{Down, Record, Stored};

    /// An empty store that can be read and not written, as on a full disk.
    struct FullDisk;

    impl Store for FullDisk {
        fn get<'a>(&'a self, keys: &'a [Digest]) -> BoxFuture<'a, Result<Vec<Option<Stored>>, Down>> {
            ready(Ok(vec![None; keys.len()])).boxed()
        }

        fn put(&self, _: Vec<Record>) -> BoxFuture<'_, Result<(), Down>> {
            ready(Err(Down("full".into()))).boxed()
        }

        fn put_behind(&self, _: Vec<Record>) {}

        fn swap(&self, _: Digest, _: Option<Bytes>, _: Bytes) -> BoxFuture<'_, Result<bool, Down>> {
            ready(Err(Down("full".into()))).boxed()
        }

        fn flush(&self) -> BoxFuture<'_, ()> {
            ready(()).boxed()
        }

        fn is_up(&self) -> bool {
            true
        }

        fn is_shared(&self) -> bool {
            false
        }

        fn retention(&self) -> Duration {
            Duration::MAX
        }
    }

    #[tokio::test]
    async fn a_failed_write_is_not_a_spent_budget() {
        assert_eq!(spend(&FullDisk, Time(0), 1.0, 2.0).await, Err(NotSpent::StoreFailed));
        assert_eq!(spend(&FullDisk, Time(0), 3.0, 2.0).await, Err(NotSpent::OverBudget));
    }
}
