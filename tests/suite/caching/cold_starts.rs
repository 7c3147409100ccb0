//! Of many requests that need one cold prefix, one writes it.

use futures_util::future::join_all;

use crate::harness::*;

const PATIENT: &str = "tools.resident = [\"*\"]\ncache.cold_start_wait = \"60s\"\n";

/// Sends 31 requests beside one that is open, and calls `then` once the proxy has them all.
async fn follow(fixture: &Fixture, then: impl FnOnce()) {
    let clients: Vec<_> = (0..31).map(|number| fixture.client_asking(&format!("Question {number}."))).collect();
    let release = async {
        fixture.wait_for_metric("in_flight_requests", &[], 32).await;
        then();
    };
    let (answers, ()) = tokio::join!(join_all(clients.iter().map(Client::send)), release);
    answers.into_iter().for_each(|answer| drop(answer.unwrap()));
}

fn cold_calls(fixture: &Fixture) -> usize {
    fixture.provider.calls().iter().filter(|call| call.status == 200 && call.bill.of("cache_read") == 0).count()
}

#[tokio::test]
async fn thirty_two_simultaneous_cold_requests_cause_one_write() {
    proxy_with(PATIENT)
        .run(async |fixture| {
            // The others go when the first reply begins, and need not wait for its end.
            let (head, end) = (Gate::new(), Gate::new());
            fixture.provider.script([Reply::model().wait(At::Head, &head).wait(At::End, &end)]);
            let client = fixture.client_asking("Hello.");
            let others = async {
                head.reached_by(1).await;
                tokio::time::timeout(Duration::from_secs(30), follow(fixture, || head.open())).await.expect("replies");
                end.open();
            };
            tokio::join!(client.send(), others).0.unwrap();
            assert_eq!(cold_calls(fixture), 1);
            assert!(fixture.metric("cold_waits_total", &[]).await > 0.0);
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn when_the_writer_fails_or_leaves_one_other_takes_its_place() {
    for error in [Some(529), None] {
        proxy_with(PATIENT)
            .run(async |fixture| {
                let gate = Gate::new();
                fixture.provider.script([error.map_or(Reply::model(), Reply::error).wait(At::Head, &gate)]);
                let client = fixture.client_asking("Hello.");
                let first = tokio::spawn(async move { client.send().await });
                gate.reached_by(1).await;
                fixture.provider.take_calls();
                follow(fixture, || if error.is_some() { gate.open() } else { first.abort() }).await;
                assert_eq!(cold_calls(fixture), 1);
            })
            .await;
    }
}

#[tokio::test]
async fn the_wait_for_a_stalled_writer_is_bounded() {
    proxy_with("cache.cold_start_wait = \"100ms\"")
        .streamed(true)
        .run(async |fixture| {
            let _stalled = fixture.hold_request(At::Head, &Gate::new()).await;
            fixture.assert_serves().await;
            fixture.wait_for_metric("cold_waits_total", &[], 1).await;
        })
        .await;
}

#[tokio::test]
async fn another_tenant_does_not_wait() {
    proxy_with(PATIENT)
        .run(async |fixture| {
            let _stalled = fixture.hold_request(At::Head, &Gate::new()).await;
            fixture.client.key = "sk-another".into();
            fixture.assert_serves().await;
            assert_eq!(fixture.metric_or_zero("cold_waits_total", &[]).await, 0.0);
        })
        .await;
}
