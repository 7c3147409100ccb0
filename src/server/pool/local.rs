//! The connections that one thread keeps for one pool.
//!
//! An idle HTTP/1 connection is checked by the request that takes it. Those that no request takes are checked by a small
//! task on the same thread, which closes them once the server has, or once they have been idle for too long.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::connection::{Http1Connection, Http2Connection, UpstreamConnection};
use super::keep_alive::MAX_IDLE_TIME;
use crate::server::intake::Claim;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

thread_local! {
    static CONNECTIONS: RefCell<HashMap<PoolKey, LocalConnections>> = RefCell::default();
}

/// The address of a `PerThread`'s allocation. The sweeper's weak reference keeps that address from being used again
/// for as long as the key is in a map.
type PoolKey = usize;

/// Gives each thread a `LocalConnections` of its own. When this is dropped, as after a reload, each thread's next sweep
/// closes them.
#[derive(Default)]
pub struct PerThread(Arc<()>);

/// One thread's connections to one upstream.
#[derive(Default)]
pub struct LocalConnections {
    /// The most recently used is last, and is taken first, so that those that are not needed grow old and close.
    idle: Vec<IdleConnection>,
    /// The newest is last.
    shared: Vec<SharedConnection>,
    /// Held by the request that is opening what will probably be an HTTP/2 connection.
    pub opening: Arc<tokio::sync::Mutex<()>>,
}

struct IdleConnection {
    connection: Http1Connection,
    since: Instant,
    _slot: Claim,
}

struct SharedConnection {
    connection: Http2Connection,
    last_taken: Instant,
}

impl IdleConnection {
    fn is_usable(&mut self, context: &mut Context<'_>) -> bool {
        self.since.elapsed() < self.connection.max_idle_time && self.connection.check_ready(context)
    }
}

impl PerThread {
    /// Runs `action` on this thread's connections. The first call on a thread starts its sweeper, so it needs a runtime.
    pub fn with<T>(&self, action: impl FnOnce(&mut LocalConnections) -> T) -> T {
        CONNECTIONS.with_borrow_mut(|pools| {
            let local = pools.entry(self.key()).or_insert_with(|| {
                tokio::spawn(sweep_until_dropped(self.key(), Arc::downgrade(&self.0)));
                LocalConnections::default()
            });
            action(local)
        })
    }

    /// Like `with`, but does nothing on a thread that has not used this pool. It starts no task, so a destructor can
    /// call it while the runtime shuts down.
    pub fn with_existing(&self, action: impl FnOnce(&mut LocalConnections)) {
        with_existing(self.key(), action);
    }

    fn key(&self) -> PoolKey {
        Arc::as_ptr(&self.0).addr()
    }
}

fn with_existing(key: PoolKey, action: impl FnOnce(&mut LocalConnections)) {
    CONNECTIONS.with_borrow_mut(|pools| {
        if let Some(local) = pools.get_mut(&key) {
            action(local);
        }
    });
}

async fn sweep_until_dropped(key: PoolKey, pool: Weak<()>) {
    while pool.strong_count() > 0 {
        poll_fn(|context| {
            with_existing(key, |local| local.sweep(context));
            Poll::Ready(())
        })
        .await;
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
    CONNECTIONS.with_borrow_mut(|pools| pools.remove(&key));
}

impl LocalConnections {
    /// A stream on an HTTP/2 connection that has room for one, or else an idle HTTP/1 connection that is still open.
    pub fn take(&mut self, context: &mut Context<'_>) -> Option<UpstreamConnection> {
        for shared in self.shared.iter_mut().rev() {
            if shared.connection.has_room() && shared.connection.is_open() {
                shared.last_taken = Instant::now();
                return Some(UpstreamConnection::Http2(shared.connection.clone()));
            }
        }
        while let Some(mut idle) = self.idle.pop() {
            if idle.is_usable(context) {
                idle.connection.was_idle_for = idle.since.elapsed();
                return Some(UpstreamConnection::Http1(idle.connection));
            }
        }
        None
    }

    /// Keeps a connection for a later request. `slot` counts it against the pool's limit on idle connections.
    pub fn keep_idle(&mut self, connection: Http1Connection, slot: Claim) {
        self.idle.push(IdleConnection { connection, since: Instant::now(), _slot: slot });
    }

    /// Offers a new connection to this thread's other requests.
    pub fn share(&mut self, connection: Http2Connection) {
        self.shared.push(SharedConnection { connection, last_taken: Instant::now() });
    }

    pub fn stop_sharing(&mut self, connection: &Http2Connection) {
        self.shared.retain(|shared| !shared.connection.is_same_as(connection));
    }

    /// Drops the connections that the upstream has closed, and those that have been idle for too long.
    fn sweep(&mut self, context: &mut Context<'_>) {
        self.idle.retain_mut(|idle| idle.is_usable(context));
        self.shared.retain(|shared| {
            let is_wanted = shared.connection.open_streams() > 0 || shared.last_taken.elapsed() < MAX_IDLE_TIME;
            is_wanted && shared.connection.is_open()
        });
    }
}
