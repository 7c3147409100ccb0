//! Estimates of savings, against bills that were really run up.

use super::*;

async fn work(stage: &Stage, address: Address) -> f64 {
    let before = stage.provider.bill().dollars;
    for number in 0..12 {
        let mut client = stage.asking(&format!("Case {number}.\n{}{}", task::call(TOOL), prose(300)));
        (client.address, client.tools) = (address.clone(), catalog::tools(60));
        client.finish().await;
    }
    stage.provider.forget();
    stage.provider.bill().dollars - before
}

/// Sends the next request, and says whether it went upstream as it was.
async fn goes_untouched(stage: &Stage, client: &mut Client) -> bool {
    let request = client.request().to_string();
    client.step().await;
    stage.provider.take_calls()[0].text() == request
}

#[tokio::test]
async fn each_mode_estimates_the_others_bill() {
    for api in Api::ALL {
        let (observing, optimizing) = (stages(OBSERVE).start(api, true).await, stages("").start(api, true).await);
        let direct = work(&observing, observing.proxy.address()).await;
        let optimized = work(&optimizing, optimizing.proxy.address()).await;
        eprintln!("{api:?} cost {direct} directly, and {optimized} optimized");
        observing.matches_the_bill().await;
        assert_close(observing.metric("direct_cost_dollars_total", &[]).await, direct, 1e-6);
        assert_close(observing.metric("observed_cost_dollars_total", &[]).await, direct, 1e-6);
        assert_close(optimizing.metric("direct_cost_dollars_total", &[]).await, direct, 0.1);
        assert_close(observing.metric("observed_optimized_cost_dollars_total", &[]).await, optimized, 0.25);
        assert!(optimized < direct);
    }
}

#[tokio::test]
async fn a_holdout_share_of_conversations_goes_untouched_for_life() {
    stages(&format!("{DEFERRED}cache.holdout = 0.5"))
        .run(async |stage| {
            let mut held_out = 0;
            for number in 0..24 {
                let mut client = stage.asking(&format!("Case {number}.\n{}", task::call(TOOL)));
                let untouched = goes_untouched(stage, &mut client).await;
                assert_eq!(goes_untouched(stage, &mut client).await, untouched);
                held_out += usize::from(untouched);
            }
            assert!((1..24).contains(&held_out));
            for name in ["conversations_total", "treated_tool_calls_total"] {
                stage.counts(name, &[("treatment", "holdout")], held_out).await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_workload_that_we_make_dearer_is_left_alone() {
    stages(DEFERRED)
        .run(async |stage| {
            // This client caches well by itself, and needs a deferred tool every time.
            stage.client.habits.marks = true;
            for number in 0.. {
                assert!(number < 100, "it was never left alone");
                let mut client = stage.asking(&format!("Case {number}.\n{}", task::call(TOOL)));
                if goes_untouched(stage, &mut client).await {
                    break;
                }
                goes_untouched(stage, &mut client).await;
            }
            stage.counts("workloads_left_alone", &[], 1).await;
            assert!(
                stage.metric("cost_dollars_total", &[]).await > stage.metric("direct_cost_dollars_total", &[]).await
            );
        })
        .await;
}
