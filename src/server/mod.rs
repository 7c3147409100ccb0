//! The listener, the upstream client, limits and shutdown: the shell that drives the core.
//!
//! `flow::serve` is a request's whole way.

mod body;
mod caller;
mod cold;
mod compression;
mod connector;
mod failure;
mod flow;
mod gather;
mod headers;
mod intake;
mod job;
mod lifecycle;
mod listener;
mod pass;
mod pool;
mod rate_limits;
mod relay;
mod route;
mod stored;
mod tally;
mod upstream;
mod warm;

use std::sync::Arc;

use arc_swap::ArcSwap;

use self::cold::ColdStarts;
use self::intake::Quota;
pub use self::lifecycle::serve;
use self::pool::Pool;
use self::warm::Warmer;
use crate::config::Config;
use crate::conversation::context::Memory;
use crate::store::Store;
use crate::store::front::journal::Journal;
use crate::store::front::learning::Learning;
use crate::store::front::secret::Secret;
use crate::store::front::spellings::Spellings;
use crate::telemetry::Telemetry;
use crate::wire::parse_cache::ParseCache;

/// What all requests share.
struct Proxy {
    settings: ArcSwap<Settings>,
    admin: Arc<Telemetry>,
    store: Arc<dyn Store>,
    secret: Secret,
    journal: Journal,
    spellings: Spellings,
    learning: Learning,
    parse_cache: ParseCache,
    memory: Arc<Memory>,
    cold_starts: ColdStarts,
    warmer: Warmer,
    requests: Quota,
    buffered: Quota,
}

/// What a reload replaces. A request keeps the settings that it began with.
struct Settings {
    config: Arc<Config>,
    /// One for each of the config's upstreams.
    pools: Vec<Arc<Pool>>,
    tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Proxy {
    async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let store = crate::store::open(&config).await?;
        Ok(Arc::new(Self {
            admin: Telemetry::open(&config)?,
            secret: Secret::open(store.clone()).await,
            journal: Journal::new(store.clone()),
            spellings: Spellings::new(store.clone()),
            learning: Learning::new(store.clone()),
            parse_cache: ParseCache::new(rand::random()),
            memory: Arc::default(),
            cold_starts: ColdStarts::default(),
            warmer: Warmer::default(),
            requests: Quota::new(config.limits.requests),
            buffered: Quota::new(config.limits.buffered),
            settings: ArcSwap::from_pointee(Settings::new(config)?),
            store,
        }))
    }
}

impl Settings {
    fn new(config: Config) -> anyhow::Result<Self> {
        let pools = config.upstreams.iter().map(|upstream| Pool::new(upstream.clone(), &config.limits).map(Arc::new));
        let tls = config.server.tls.as_ref().map(listener::acceptor).transpose()?;
        Ok(Self { pools: pools.collect::<Result<_, _>>()?, tls, config: Arc::new(config) })
    }
}
