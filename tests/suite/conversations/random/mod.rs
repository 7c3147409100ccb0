//! Random conversations, checked against the first four promises. They draw tool changes, client habits, kills, the
//! APIs' features and made-up ones, and an upstream that refuses one of our additions. One test draws from the vendors'
//! own APIs, and one from the routes of Bedrock, Vertex and Gemini.
//!
//! | Variable | Sets |
//! |---|---|
//! | `WARMFRONT_CONVERSATIONS` | their number; a single one prints all that is sent |
//! | `WARMFRONT_SEED` | the first one's seed |
//! | `WARMFRONT_KILLS` | how many requests in a million are preceded by a kill |
//! | `WARMFRONT_FAILURES` | how many failures end the run; 10 unless set |
//! | `WARMFRONT_BINARY` | another build to test |
//!
//! A failure names its conversation's seed, says what that conversation did, and gives the settings that repeat it.

mod checks;
mod clouds;
mod conversation;
mod features;
mod setup;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    panic::AssertUnwindSafe,
};

use conversation::Conversation;
use futures_util::{FutureExt, future::join_all};

use crate::harness::number_from_environment as number;
use crate::support::{Api, Http, Launch, Options, Provider, Proxy, Route};

/// What the conversations of a run share.
struct World {
    routes: Vec<Route>,
    /// It serves the clouds' routes too.
    vendor: Provider,
    compatible: Provider,
    proxy: RefCell<Proxy>,
    http: Http,
    /// A kill comes before a request, and hits the other conversations at any moment.
    kills_per_million: u64,
    is_verbose: bool,
    kills: Cell<u64>,
    /// The routes on which some conversation has had deferred tools.
    deferring_routes: RefCell<HashSet<Route>>,
}

#[tokio::test]
async fn random_conversations_keep_the_promises() {
    hold_conversations(&Api::ALL.map(Route::Vendor), 200).await;
}

#[tokio::test]
async fn random_conversations_on_the_clouds_keep_the_promises() {
    // Converse and Gemini have dialects of their own, so they are drawn more often.
    let routes = [&Route::CLOUDS[..], &[Route::Converse, Route::Converse, Route::Gemini]].concat();
    hold_conversations(&routes, 112).await;
}

async fn hold_conversations(routes: &[Route], usual_count: u64) {
    let (count, first) = (number("WARMFRONT_CONVERSATIONS", usual_count), number("WARMFRONT_SEED", 1));
    let world = World::start(routes, count).await;
    let mut failed = Vec::new();
    for batch in (first..first + count).collect::<Vec<_>>().chunks(SIDE_BY_SIDE) {
        let outcomes = join_all(batch.iter().map(async |&seed| {
            let mut conversation = Conversation::new(&world, seed);
            let outcome = AssertUnwindSafe(conversation.hold()).catch_unwind().await;
            if outcome.is_ok() {
                return None;
            }
            eprintln!("That was seed {seed}: {}\n{}", conversation.story(), world.how_to_repeat(first, seed));
            Some(seed)
        }));
        failed.extend(outcomes.await.into_iter().flatten());
        assert!(failed.len() < number("WARMFRONT_FAILURES", 10) as usize, "seeds {failed:?} failed");
        for provider in [&world.vendor, &world.compatible] {
            provider.forget();
            // These are the calls with a bad schema, and those that arrived after their proxy was killed.
            for call in provider.take_calls().iter().filter(|call| call.refused_addition.is_none()) {
                let is_expected = |words: &&str| words.contains("anyOf") || checks::is_about_reasoning(words);
                let refusal = call.refusal.as_deref().filter(|words| call.status != 404 && !is_expected(words));
                assert_eq!(refusal, None, "in exchange {:?}", call.header("x-exchange"));
            }
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    let counts = [world.vendor.counts(), world.compatible.counts()];
    println!("{count} conversations, {} kills: {counts:?}", world.kills.get());
    assert!(count < 100 || counts[0].refused_additions > 0, "no addition was ever refused");
    assert!(count < 100 || counts[0].loader_calls > 0, "nothing was ever deferred");
    for route in routes {
        assert!(count < 100 || world.deferring_routes.borrow().contains(route), "nothing was deferred on {route:?}");
    }
    let has_compatible = routes.iter().any(|route| route.cloud().is_none());
    assert!(
        count < 100 || !has_compatible || counts[1].loader_calls > 0,
        "nothing was deferred on a compatible server"
    );
}

impl World {
    async fn start(routes: &[Route], count: u64) -> World {
        let vendor = Provider::with(Options { stops_after_bare_reference: true, ..Options::default() }).await;
        let compatible = Provider::with(Options { compatible: true, ..Options::default() }).await;
        let launch = std::env::var_os("WARMFRONT_BINARY").map_or_else(Launch::built, Launch::new);
        // One server's tools are pinned each way, and the planner decides on the rest.
        let mut config = format!(
            "[tools]\ndeferred = [\"crm__*\", \"python\"]\nresident = [\"wiki__*\"]\n\
             [[agents]]\nmatch = \"clock\"\npin_system = true\n\
             [upstreams.anthropic]\nkind = \"anthropic\"\nurl = \"{0}\"\n\
             [upstreams.openai]\nkind = \"openai\"\nurl = \"{0}\"\n\
             [upstreams.local]\nkind = \"compatible\"\nurl = \"{1}\"\nprefix = \"/local\"\ndefer = true\n",
            vendor.url(),
            compatible.url(),
        );
        if routes.iter().any(|route| route.cloud().is_some()) {
            config += &clouds::upstreams(&vendor.url());
        }
        World {
            routes: routes.to_vec(),
            vendor,
            compatible,
            proxy: launch.config(&config).start().into(),
            http: Http::default(),
            kills_per_million: number("WARMFRONT_KILLS", 150_000 / count.isqrt()),
            is_verbose: count == 1,
            kills: Cell::new(0),
            deferring_routes: RefCell::default(),
        }
    }

    /// A seed decides all that its client and its model do. It does not decide what the planner has learned from the
    /// tenant's other conversations, so a second set of settings holds those again too.
    fn how_to_repeat(&self, first: u64, seed: u64) -> String {
        let settings = |from: u64| {
            let (count, kills) = (seed - from + 1, self.kills_per_million);
            format!("WARMFRONT_SEED={from} WARMFRONT_CONVERSATIONS={count} WARMFRONT_KILLS={kills}")
        };
        let tenant_began = first.max(seed - seed % SEEDS_PER_TENANT);
        format!("Alone: {}\nAfter its tenant's others: {}", settings(seed), settings(tenant_began))
    }
}

const SEEDS_PER_TENANT: u64 = 300;
const SIDE_BY_SIDE: usize = 16;
