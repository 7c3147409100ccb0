//! Random conversations, tool changes, client habits and kills, checked against the first four promises.
//!
//! `WARMFRONT_CONVERSATIONS` sets their number, `WARMFRONT_SEED` the first one's seed, and `WARMFRONT_BINARY` another
//! build to test. A failure names its conversation's seed and what that conversation did.

mod conversation;

use std::{
    cell::{Cell, RefCell},
    panic::AssertUnwindSafe,
};

use conversation::Conversation;
use futures_util::{FutureExt, future::join_all};

use crate::support::{Http, Launch, Options, Provider, Proxy};

/// What the conversations of a run share.
struct World {
    vendor: Provider,
    compatible: Provider,
    proxy: RefCell<Proxy>,
    http: Http,
    /// The chance that a request is preceded by a kill, which hits the other conversations at any moment.
    kill_chance: f64,
    kills: Cell<u64>,
}

#[tokio::test]
async fn random_conversations_keep_the_promises() {
    let number = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().expect("a number"));
    let (count, first) = (number("WARMFRONT_CONVERSATIONS", 200), number("WARMFRONT_SEED", 1));
    let world = World::start(count).await;
    let mut failed = Vec::new();
    for batch in (first..first + count).collect::<Vec<_>>().chunks(SIDE_BY_SIDE) {
        let outcomes = join_all(batch.iter().map(async |&seed| {
            let mut conversation = Conversation::new(&world, seed);
            let outcome = AssertUnwindSafe(conversation.hold()).catch_unwind().await;
            outcome.map_err(|_| eprintln!("That was seed {seed}: {}", conversation.story())).err().map(|()| seed)
        }));
        failed.extend(outcomes.await.into_iter().flatten());
        assert!(failed.len() < 10, "seeds {failed:?} failed");
        for provider in [&world.vendor, &world.compatible] {
            provider.forget();
            provider.take_calls();
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    let counts = [world.vendor.counts(), world.compatible.counts()];
    println!("{count} conversations, {} kills: {counts:?}", world.kills.get());
    assert!(counts.iter().all(|counts| counts.refusals == 0 && counts.dropped_reasoning == 0), "{counts:?}");
    assert!(count < 100 || counts.iter().all(|counts| counts.loader_calls > 0), "nothing was ever deferred");
}

impl World {
    async fn start(count: u64) -> World {
        let (vendor, compatible) =
            (Provider::start().await, Provider::with(Options { compatible: true, ..Options::default() }).await);
        let launch = std::env::var_os("WARMFRONT_BINARY").map_or_else(Launch::built, Launch::new);
        // One server's tools are pinned each way, and the planner decides on the rest.
        let config = format!(
            "[tools]\ndeferred = [\"crm__*\"]\nresident = [\"wiki__*\"]\n\
             [upstreams.anthropic]\nkind = \"anthropic\"\nurl = \"{0}\"\n\
             [upstreams.openai]\nkind = \"openai\"\nurl = \"{0}\"\n\
             [upstreams.local]\nkind = \"compatible\"\nurl = \"{1}\"\nprefix = \"/local\"\ndefer = true\n",
            vendor.url(),
            compatible.url(),
        );
        let (proxy, kill_chance) = (launch.config(&config).start().into(), 0.15 / (count as f64).sqrt());
        World { vendor, compatible, proxy, http: Http::default(), kill_chance, kills: Cell::new(0) }
    }
}

const SIDE_BY_SIDE: usize = 16;
