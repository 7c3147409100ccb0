//! Steady traffic with faults, for `WARMFRONT_SOAK_SECONDS` (a minute by default).
//!
//! New conversations take minutes to fill the proxy's caches, and until then a leak looks just like a cache that is
//! filling. So a short soak holds the same conversations over and over, with the same ids. The caches then have
//! little to add after the first round, and a leak of a kilobyte for each request stands out within a minute. A soak of
//! ten minutes or more never repeats itself, and so also checks that the caches are bounded.

use std::time::Instant;

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use warmfront::store::ledger::Ledgers;

use super::{megabytes, release_with};
use crate::harness::*;

const AGENTS: u64 = 48;

/// The conversations that each agent repeats in a short soak.
const ROUND: u64 = 4;

/// The time in which the agents' new conversations fill the caches that grow with each request.
const TIME_TO_FILL_CACHES: Duration = Duration::from_mins(5);

/// How often the memory is measured in one soak.
const SAMPLES: u32 = 10;

#[tokio::test]
#[ignore = "needs a release build"]
async fn a_soak_with_faults_ends_with_flat_memory_no_leak_and_an_exact_ledger() {
    soak(release_with(&config())).await;
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn a_soak_over_tls_and_http2_does_too() {
    soak(release_with(&config()).tls(true)).await;
}

fn config() -> String {
    format!("{ALL_DEFERRED}limits.idle_timeout = \"2s\"")
}

/// Whether the agents run out of new conversations.
#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    Repeating,
    AlwaysNew,
}

async fn soak(mut matrix: Matrix) {
    let seconds = std::env::var("WARMFRONT_SOAK_SECONDS").map_or(60, |seconds| seconds.parse().unwrap());
    let length = Duration::from_secs(seconds);
    let traffic = if length < TIME_TO_FILL_CACHES * 2 { Traffic::Repeating } else { Traffic::AlwaysNew };
    matrix.options.repeatable_ids = traffic == Traffic::Repeating;
    let fixture = matrix.start(Api::Chat, false).await;
    let idle_sockets = open_sockets(&fixture.proxy);

    let until = Instant::now() + length;
    let agents = (0..AGENTS).map(|seed| Agent::new(&fixture, seed).work(traffic, until));
    let (tallies, memory) = tokio::join!(join_all(agents), watch_memory(&fixture, length));
    let delivered: Vec<_> = tallies.iter().flat_map(|tally| &tally.delivered).collect();
    let broken: usize = tallies.iter().map(|tally| tally.broken).sum();
    let tls = matrix.options.tls;
    println!("TLS {tls}: {} replies delivered and {broken} broken; MB at each tenth: {memory:.1?}", delivered.len());

    fixture.wait_for_metric("in_flight_requests", &[], 0).await;
    fixture.provider.go_away();
    let all_closed = async || (open_sockets(&fixture.proxy) <= idle_sockets).then_some(());
    eventually("every connection to close", all_closed).await;
    assert_ledger_has(&fixture, &delivered).await;
    assert!(broken > 0 && fixture.provider.counts().refusals == 0, "{:?}", fixture.provider.counts());
    assert!(memory[9] < 200.0);
    assert!(memory[9] < memory[4] * 1.05 + 5.0, "memory grew in the second half");
}

/// Measures the proxy's resident megabytes at even steps, and makes it reconnect upstream at each.
async fn watch_memory(fixture: &Fixture, length: Duration) -> Vec<f64> {
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        tokio::time::sleep(length / SAMPLES).await;
        samples.push(megabytes(&fixture.proxy, "VmRSS"));
        fixture.provider.go_away();
    }
    samples
}

fn open_sockets(proxy: &Proxy) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", proxy.id())).unwrap();
    let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

/// Checks that every request has a row, and that each delivered reply's row has what the provider billed.
async fn assert_ledger_has(fixture: &Fixture, delivered: &[&Delivery]) {
    let rows = fixture.metric("requests_total", &[]).await as usize;
    fixture.wait_for_metric("ledger_rows_total", &[("result", "written")], rows).await;
    let ledgers = Ledgers::open(&[fixture.proxy.state()]).unwrap();
    for Delivery { id, billed } in delivered {
        assert_close(
            ledgers.explain(id, |found| found.only()?.entry.dollars).unwrap().flatten().unwrap(),
            *billed,
            1e-9,
        );
    }
}

/// A client that holds one short conversation after another.
struct Agent<'a> {
    fixture: &'a Fixture,
    seed: u64,
    /// Decides on faults, which differ each time that a conversation is repeated.
    random: StdRng,
    http: Http,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    delivered: Vec<Delivery>,
    broken: usize,
}

/// A reply that reached its client whole.
struct Delivery {
    id: String,
    /// The provider's dollars for it, hidden calls included.
    billed: f64,
}

impl Agent<'_> {
    fn new(fixture: &Fixture, seed: u64) -> Agent<'_> {
        let http = Http::new(seed.is_multiple_of(2));
        Agent { fixture, seed, random: StdRng::seed_from_u64(seed), http, tally: Tally::default() }
    }

    async fn work(mut self, traffic: Traffic, until: Instant) -> Tally {
        let mut number = 0;
        while Instant::now() < until {
            self.converse(number).await;
            number += 1;
            if traffic == Traffic::Repeating {
                number %= ROUND;
            }
        }
        self.tally
    }

    /// The client of a conversation, which depends only on the agent and the conversation's number.
    fn client(&self, number: u64, case: &str) -> Client {
        let mut random = StdRng::seed_from_u64(number * AGENTS + self.seed);
        let api = Api::ALL[random.random_range(0..3)];
        let mut client = Client::new(api, self.fixture.proxy.address())
            .streamed(random.random())
            .with_tools(catalog::tools(5))
            .with_header("x-case", case);
        client.system = prose(500);
        client.http = self.http.clone();
        client.say(&format!("{case}\n{}", task::call(&catalog::tool(random.random_range(0..5)).name)));
        client
    }

    async fn converse(&mut self, number: u64) {
        let provider = &self.fixture.provider;
        let case = format!("Case {}-{number}.", self.seed);
        let mut client = self.client(number, &case);
        let mut pace = tokio::time::interval(Duration::from_millis(40));
        pace.tick().await;
        for _ in 0..50 {
            pace.tick().await;
            if self.random.random_bool(0.15) {
                // Half of the faults spare the first call, and so hit a hidden one.
                if self.random.random() {
                    provider.script_for(&case, [Reply::model()]);
                }
                provider.script_for(&case, [fault(&mut self.random)]);
            }
            let Some(answer) = self.send(&client).await else { continue };
            client.keep(&answer);
            client.give_results(&answer.calls);
            if answer.calls.is_empty() {
                provider.clear_script_for(&case);
                return;
            }
        }
        panic!("{case} never ends");
    }

    /// Sends one request and tallies it. There is no answer if the reply broke off.
    async fn send(&mut self, client: &Client) -> Option<Answer> {
        let attempt = format!("{}-{}", self.seed, self.tally.delivered.len() + self.tally.broken);
        // Some clients leave a stalled reply, and others wait for the proxy to give it up.
        let patience = Duration::from_millis(if self.random.random_bool(0.3) { 500 } else { 60_000 });
        let sent = tokio::time::timeout(patience, client.clone().with_header("x-attempt", &attempt).send()).await;
        let calls = self.fixture.provider.take_calls_with("x-attempt", &attempt);
        let Ok(Ok(answer)) = sent else {
            self.tally.broken += 1;
            return None;
        };
        let id = answer.response.header("x-warmfront-request-id").unwrap().to_owned();
        // A hidden call whose reply was lost reported no usage. Its retry has the same key, and takes its place.
        let bills: std::collections::HashMap<_, _> =
            calls.iter().map(|call| (call.header("idempotency-key"), call.bill.dollars)).collect();
        self.tally.delivered.push(Delivery { id, billed: bills.values().sum() });
        Some(answer)
    }
}

fn fault(random: &mut StdRng) -> Reply {
    let at = [At::Head, At::Event(1), At::Event(3), At::End][random.random_range(0..4)].clone();
    match random.random_range(0..6) {
        0 => Reply::error(429).header("retry-after-ms", "5"),
        1 => Reply::error(500),
        2 => Reply::model().wait(at, &Gate::new()),
        3 => Reply::model().fault(At::Event(1), Fault::ErrorEvent).fault(At::End, Fault::Cut),
        _ => Reply::model().fault(at, Fault::Cut),
    }
}
