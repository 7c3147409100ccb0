//! A conversation's next turn finds its entries on another replica, however soon it comes.

use crate::harness::*;
use crate::support::redis::Redis;

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_request_has_its_conversations_treatment_on_any_replica() {
    for (treatment, config) in
        [("holdout", "cache.holdout = 1.0\n"), ("observed", OBSERVE), ("optimized", ALL_DEFERRED)]
    {
        let (provider, redis) = (Provider::start().await, Redis::start().await);
        let launch = Launch::chosen().upstream(&provider).config(config).flags(&["--redis", &redis.url()]);
        let replicas = [(); 3].map(|()| launch.clone().start());
        let mut balancer = replicas.iter().cycle();
        let mut conversations = 0;
        for (api, stream) in Api::ways() {
            for server_state in [false, true] {
                let mut client = Client::new(api, replicas[0].address()).streamed(stream).with_tools(catalog::tools(5));
                client.habits.server_state = server_state;
                client.say(&format!("Case {conversations}.\n{}", task::call(TOOL)));
                conversations += 1;
                for turn in 0..TURNS {
                    client.address = balancer.next().unwrap().address();
                    if client.step().await.calls.is_empty() {
                        client.say(&format!("Turn {turn}.\n{}", task::call(TOOL)));
                    }
                }
            }
        }

        let mut counted = [0.0; 2];
        for replica in &replicas {
            let is_idle = |metrics: &Metrics| metrics.find("in_flight_requests", &[]) == Some(0.0);
            let metrics = replica.metrics_when("the last request", is_idle).await;
            counted[0] += metrics.sum_or_zero("treated_requests_total", &[("treatment", treatment)]);
            counted[1] += metrics.sum_or_zero("conversations_total", &[]);
        }
        assert_eq!(counted, [conversations * TURNS, conversations].map(f64::from), "{treatment}");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_entry_is_in_redis_when_the_client_has_its_reply() {
    let (provider, redis) = (Provider::start().await, Redis::start().await);
    let launch = Launch::chosen().upstream(&provider).config("cache.holdout = 1.0\n").flags(&["--redis", &redis.url()]);
    let mut proxy = launch.start();
    for (api, stream) in Api::ways() {
        let mut client = Client::new(api, proxy.address()).streamed(stream).with_tools(catalog::tools(5));
        client.habits.server_state = true;
        client.say(&task::call(TOOL).repeat(2));
        client.step().await;
        client.step().await;
        // What the process had only buffered is lost with it.
        proxy.restart();
        client.step().await;
        assert_counts_one_later_turn_of_a_holdout(&proxy).await;
    }
}

async fn assert_counts_one_later_turn_of_a_holdout(proxy: &Proxy) {
    let metrics =
        proxy.metrics_when("the request", |metrics| metrics.find("in_flight_requests", &[]) == Some(0.0)).await;
    assert_eq!(metrics.sum_or_zero("treated_requests_total", &[("treatment", "holdout")]), 1.0);
    assert_eq!(metrics.sum_or_zero("conversations_total", &[]), 0.0);
}

const TURNS: u32 = 4;
