//! Steady traffic with faults, for `WARMFRONT_SOAK_SECONDS` (a minute by default).

use std::time::Instant;

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use warmfront::store::ledger::Ledgers;

use super::{megabytes, release_with};
use crate::harness::*;

#[derive(Default)]
struct Tally {
    /// Each delivered reply's id, and what the provider billed for it.
    delivered: Vec<(String, f64)>,
    broken: usize,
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

async fn agent(fixture: &Fixture, seed: u64, until: Instant) -> Tally {
    let (mut random, mut tally, http) =
        (StdRng::seed_from_u64(seed), Tally::default(), Http::new(seed.is_multiple_of(2)));
    for number in (0..).take_while(|_| Instant::now() < until) {
        let (api, case) = (Api::ALL[random.random_range(0..3)], format!("Case {seed}-{number}."));
        let mut client = Client { system: prose(500), http: http.clone(), ..Client::new(api, fixture.proxy.address()) };
        client = client.streamed(random.random()).with_tools(catalog::tools(5)).with_header("x-case", &case);
        client.say(&format!("{case}\n{}", task::call(&catalog::tool(random.random_range(0..5)).name)));
        let mut pace = tokio::time::interval(Duration::from_millis(40));
        pace.tick().await;
        for attempt in 0.. {
            assert!(attempt < 50, "{case} never ends");
            pace.tick().await;
            let attempt = format!("{case}{attempt}");
            if random.random_bool(0.15) {
                let spared = random.random::<bool>().then(Reply::model);
                fixture.provider.script_for(&case, spared.into_iter().chain([fault(&mut random)]));
            }
            // Some clients leave a stalled reply, and others wait for the proxy to give it up.
            let patience = Duration::from_millis(if random.random_bool(0.3) { 500 } else { 60_000 });
            let sent = tokio::time::timeout(patience, client.clone().with_header("x-attempt", &attempt).send()).await;
            let calls = fixture.provider.take_calls_with("x-attempt", &attempt);
            let Ok(Ok(answer)) = sent else {
                tally.broken += 1;
                continue;
            };
            let id = answer.response.header("x-warmfront-request-id").unwrap().to_owned();
            tally.delivered.push((id, calls.iter().map(|call| call.bill.dollars).sum()));
            client.keep(&answer);
            client.give_results(&answer.calls);
            if answer.calls.is_empty() {
                fixture.provider.clear_script_for(&case);
                break;
            }
        }
    }
    tally
}

fn open_sockets(proxy: &Proxy) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", proxy.id())).unwrap();
    let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn a_soak_with_faults_ends_with_flat_memory_no_leak_and_an_exact_ledger() {
    soak(false).await;
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn a_soak_over_tls_and_http2_does_too() {
    soak(true).await;
}

async fn soak(tls: bool) {
    let seconds = std::env::var("WARMFRONT_SOAK_SECONDS").map_or(60, |seconds| seconds.parse().unwrap());
    let length = Duration::from_secs(seconds);
    let fixture =
        release_with(&format!("{ALL_DEFERRED}limits.idle_timeout = \"2s\"")).tls(tls).start(Api::Chat, false).await;
    let (sockets, until) = (open_sockets(&fixture.proxy), Instant::now() + length);
    let watch = async {
        let mut samples = Vec::new();
        for _ in 0..10 {
            tokio::time::sleep(length / 10).await;
            samples.push(megabytes(&fixture.proxy, "VmRSS"));
            fixture.provider.go_away();
        }
        samples
    };
    let (tallies, memory) = tokio::join!(join_all((0..AGENTS).map(|seed| agent(&fixture, seed, until))), watch);
    let delivered: Vec<_> = tallies.iter().flat_map(|tally| &tally.delivered).collect();
    let broken: usize = tallies.iter().map(|tally| tally.broken).sum();
    println!("TLS {tls}: {} replies delivered and {broken} broken; MB at each tenth: {memory:.0?}", delivered.len());

    fixture.wait_for_metric("in_flight_requests", &[], 0).await;
    fixture.provider.go_away();
    eventually("every connection to close", async || (open_sockets(&fixture.proxy) <= sockets).then_some(())).await;
    let rows = fixture.metric("requests_total", &[]).await as usize;
    fixture.wait_for_metric("ledger_rows_total", &[("result", "written")], rows).await;
    let ledgers = Ledgers::open(&[fixture.proxy.state()]).unwrap();
    for (id, billed) in delivered {
        assert_close(ledgers.explain(id, |found| found.entry.dollars).unwrap().flatten().unwrap(), *billed, 1e-9);
    }
    assert!(broken > 0 && fixture.provider.counts().refusals == 0, "{:?}", fixture.provider.counts());
    assert!(memory[9] < 200.0);
    assert!(length < FILLING * 2 || memory[9] < memory[4] * 1.05 + 5.0, "memory grew in the second half");
}

const AGENTS: u64 = 48;

/// The time in which this many agents fill the caches that grow with each request.
const FILLING: Duration = Duration::from_mins(5);
