//! No request waits for a cold prefix unless that can pay.

use crate::harness::*;

const PATIENT: &str = "cache.cold_start_wait = \"120s\"\n";

/// Checks that a request is served beside a writer that never answers, and did not wait for it.
async fn assert_does_not_wait(fixture: &Fixture) {
    let _writer = fixture.hold_request(At::Head, &Gate::new()).await;
    fixture.assert_serves().await;
    assert_eq!(fixture.metric_or_zero("cold_waits_total", &[]).await, 0.0);
}

#[tokio::test]
async fn nobody_waits_for_a_whole_reply_that_has_never_been_timed() {
    proxy_with(ALL_RESIDENT).streamed(false).run(async |fixture| assert_does_not_wait(fixture).await).await;
}

#[tokio::test]
async fn nobody_waits_for_less_than_the_price_of_a_wait() {
    proxy_with("tools.wait_price = 1.0").run(async |fixture| assert_does_not_wait(fixture).await).await;
}

#[tokio::test]
async fn nobody_waits_on_a_model_with_no_price() {
    proxy_with(ALL_RESIDENT)
        .apis(&[Api::Chat, Api::Responses])
        .run(async |fixture| {
            fixture.client.model = "a-model-of-our-own".into();
            assert_does_not_wait(fixture).await;
        })
        .await;
}

#[tokio::test]
async fn nobody_waits_for_a_first_token_that_is_known_to_come_too_late() {
    proxy_with("cache.cold_start_wait = \"100ms\"")
        .streamed(true)
        .run(async |fixture| {
            let gate = Gate::new();
            let slow = fixture.hold_request(At::Head, &gate).await;
            // The next writer is then due long after the request beside it has come, however busy the machine.
            tokio::time::sleep(Duration::from_secs(2)).await;
            gate.open();
            slow.await.unwrap().unwrap();
            fixture.client.system.insert_str(0, "Another agent. ");
            assert_does_not_wait(fixture).await;
        })
        .await;
}

#[tokio::test]
async fn after_two_writers_have_failed_the_rest_go_together() {
    proxy_with(PATIENT)
        .run(async |fixture| {
            let (first, rest) = (Gate::new(), Gate::new());
            fixture.script([Reply::error(529).wait(At::Head, &first), Reply::error(529)]);
            fixture.script(vec![Reply::error(529).wait(At::Head, &rest); 7]);
            let send = || {
                let client = fixture.client_asking("Hello.");
                tokio::spawn(async move { client.send().await })
            };
            let mut requests: Vec<_> = (0..8).map(|_| send()).collect();
            fixture.wait_for_metric("in_flight_requests", &[], 8).await;
            first.open();
            rest.reached_by(6).await;
            // One that comes during the storm does not wait either.
            requests.push(send());
            rest.reached_by(7).await;
            rest.open();
            for request in requests {
                assert_eq!(request.await.unwrap().unwrap_err().response.status, 529);
            }
        })
        .await;
}
