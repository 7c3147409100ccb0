//! What keep-warm saves on recorded coding sessions, on a virtual clock, with its pings in the bill.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::release_with;
use crate::harness::*;
use crate::support::provider::Lifetime;

/// The sessions run at a fifth of their size, as cost is linear in size.
const SCALE: u64 = 5;
const SECONDS_BETWEEN_SESSIONS: f64 = 600.0;

struct Request {
    at: Duration,
    session: usize,
    /// The tokens of the tools and the system prompt, of the whole prompt, and of the reply.
    tokens: [u64; 3],
    /// Whether the history was compacted or restarted.
    opens: bool,
}

fn requests() -> Vec<Request> {
    let mut requests = Vec::new();
    for (session, line) in std::fs::read_to_string(shared_path("data/traces/coding.jsonl")).unwrap().lines().enumerate()
    {
        let (record, mut at, mut before) =
            (line.parse::<Value>().unwrap(), session as f64 * SECONDS_BETWEEN_SESSIONS, 0);
        for request in record["requests"].list() {
            at += request[0].as_f64().unwrap_or_default();
            let [input, output, repeated] = [1, 2, 3].map(|field| request[field].count());
            let opens = before == 0 || input < before || repeated * 10 < before * 9;
            let tokens = [record["prefix_tokens"].count(), input, output].map(|tokens| tokens / SCALE);
            requests.push(Request { at: Duration::from_secs_f64(at), session, tokens, opens });
            before = input;
        }
    }
    requests.sort_by_key(|request| request.at);
    requests
}

/// Returns the bill, and the number and the cost of the pings in it.
async fn replay(config: &str, requests: &[Request]) -> (f64, usize, f64) {
    let mut fixture = release_with(config).with_machine().start(Api::Messages, false).await;
    let now = |fixture: &Fixture| fixture.machine.as_ref().unwrap().now();
    let (start, mut clients, mut pings) = (now(&fixture), BTreeMap::new(), Vec::new());
    // The clock stops wherever a conversation's entry is about to expire, as the proxy may want to renew it.
    let mut stops: BTreeMap<String, Duration> = BTreeMap::new();
    let mut requests = requests.iter().enumerate().peekable();
    loop {
        let stop = stops.values().min().copied().filter(|_| config.contains("keep_warm"));
        let request = requests.next_if(|(_, request)| stop.is_none_or(|stop| start + request.at < stop));
        let Some(at) = request.map(|(_, request)| start + request.at).or(stop) else { break };
        fixture.advance_clocks(at.saturating_sub(now(&fixture)) + Duration::from_millis(999));
        if let Some((number, Request { session, tokens: [prefix, input, output], opens, .. })) = request {
            if *opens {
                let mut client = fixture.client.clone().with_header("x-conversation", &number.to_string());
                (client.system, client.tools, client.habits.marks) = (prose(*prefix as usize), Vec::new(), true);
                clients.insert(session, (client, *prefix));
            }
            let (client, held) = clients.get_mut(session).unwrap();
            fixture
                .provider
                .script_for(&format!("Turn {number}."), [Reply::text(&format!("Done.{}", prose(*output as usize)))]);
            let answer = client
                .run(&format!("Turn {number}.{}", prose(input.saturating_sub(*held) as usize)))
                .await
                .answers
                .remove(0);
            *held = answer.context_tokens() + answer.output_tokens();
        } else {
            stops.retain(|_, stop| *stop > at);
            tokio::time::sleep(Duration::from_millis(200)).await;
            fixture.wait_for_metric("in_flight_requests", &[], 0).await;
        }
        for call in fixture.provider.take_calls() {
            let long = call.prompt().markers().last().is_some_and(|tail| tail.marker == Some(Lifetime::Hour));
            let due = now(&fixture) + Duration::from_mins(if long { 60 } else { 5 }).mul_f64(0.9);
            stops.insert(call.header("x-conversation").unwrap().into(), due);
            pings.extend(call.prompt().prewarm.then_some(call.bill.dollars));
        }
    }
    fixture.assert_metrics_match_bill().await;
    (
        fixture.provider.bill().dollars * SCALE as f64,
        pings.len(),
        pings.iter().fold(0.0, |sum, ping| sum + ping) * SCALE as f64,
    )
}

#[tokio::test]
#[ignore = "needs a release build and ../shared"]
async fn keep_warm_repays_its_pings_on_coding_sessions() {
    let (requests, on) = (requests(), "keep_warm = { enabled = true, daily_budget = 1000.0 }\n");
    let configs = [OBSERVE, "", on, "cache.lifetimes = false\n", &format!("{on}cache.lifetimes = false\n")];
    let bills = join_all(configs.map(|config| replay(config, &requests))).await;
    let names = ["direct", "default", "keep-warm", "short lifetimes", "short lifetimes and keep-warm"];
    for (name, (bill, pings, cost)) in names.iter().zip(&bills) {
        println!(
            "{name}: ${bill:.2}, {:.3} times cheaper than direct, with {pings} pings for ${cost:.2}",
            bills[0].0 / bill
        );
    }
    assert!(bills[2].0 <= bills[1].0 * 1.01 && bills[4].0 < bills[3].0);
}
