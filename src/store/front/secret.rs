//! The key under which credentials are hashed into tenants. It lives in the store, so that all replicas agree.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use bytes::Bytes;

use crate::base::digest::Digest;
use crate::store::{Record, Store, Write};

pub struct Secret {
    store: Arc<dyn Store>,
    key: ArcSwap<[u8; 32]>,
    agreed: AtomicBool,
}

impl Secret {
    /// While the store is down, a key of this process alone serves.
    pub async fn open(store: Arc<dyn Store>) -> Self {
        let secret = Self { store, key: ArcSwap::from_pointee(rand::random()), agreed: AtomicBool::new(false) };
        secret.agree().await;
        secret
    }

    /// Takes the store's key, or gives ours to a store that has none.
    pub async fn agree(&self) {
        let slot = [Digest::of("tenant key")];
        let mut held = self.store.get(&slot).await;
        if matches!(held.as_deref(), Ok([None])) {
            let value = Bytes::copy_from_slice(&**self.key.load());
            if self.store.put(vec![Record { key: slot[0], value, write: Write::Forever }]).await.is_ok() {
                held = self.store.get(&slot).await;
            }
        }
        if let Some(key) =
            held.into_iter().flatten().flatten().find_map(|held| <[u8; 32]>::try_from(&held.value[..]).ok())
        {
            self.key.store(Arc::new(key));
            self.agreed.store(true, Ordering::Release);
        }
    }

    pub fn is_agreed(&self) -> bool {
        self.agreed.load(Ordering::Acquire)
    }

    pub fn hash(&self, bytes: &[u8]) -> Digest {
        blake3::keyed_hash(&self.key.load(), bytes).into()
    }
}
