//! Lifetimes and keep-warm, on a clock that the test moves.

use crate::harness::*;

const KEEP_WARM: &str = "cache.lifetimes = false\nkeep_warm.enabled = true\n";

fn timed(config: &str) -> Matrix {
    proxy_with(&format!("{ALL_RESIDENT}{config}")).apis(&[Api::Messages, Api::Responses]).with_machine()
}

fn short_lifetime(fixture: &Fixture) -> Duration {
    Duration::from_mins(if fixture.api == Api::Messages { 5 } else { 30 })
}

/// Runs conversations whose turns are this far apart. Returns the last one, and the bill of its later turns.
async fn converse(fixture: &mut Fixture, conversations: usize, pause: Duration) -> (Client, provider::Bill) {
    let mut last = None;
    for number in 0..conversations {
        let (mut client, mut bill) =
            (fixture.client_asking(&format!("Case {number}. {}", prose(2_000))), provider::Bill::default());
        client.step().await;
        for _ in 0..5 {
            fixture.advance_clocks(pause);
            client.run("Go on.").await;
            bill.add(&fixture.provider.last_call().bill);
        }
        last = Some((client, bill));
    }
    last.unwrap()
}

/// The client asks for a breakpoint at the tail, with the short lifetime.
fn name_short_lifetime(fixture: &mut Fixture) {
    fixture.client.extra = match fixture.api {
        Api::Messages => json!({"cache_control": {"type": "ephemeral", "ttl": "5m"}}),
        _ => json!({"prompt_cache_options": {"ttl": "30m"}}),
    };
}

fn long_writes(bill: &provider::Bill) -> u64 {
    bill.of("cache_write_1h") + bill.of("cache_write_12h")
}

fn renewals(fixture: &Fixture) -> Vec<std::sync::Arc<Call>> {
    fixture.provider.calls().into_iter().filter(|call| call.prompt().prewarm).collect()
}

/// Moves the clock to where a renewal is due, and gives the proxy several of its rounds to send it.
async fn idle(fixture: &mut Fixture) {
    fixture.advance_clocks(short_lifetime(fixture).mul_f64(0.91));
    tokio::time::sleep(Duration::from_millis(300)).await;
    fixture.wait_for_metric("in_flight_requests", &[], 0).await;
}

#[tokio::test]
async fn a_workload_with_long_pauses_gets_long_lifetimes_and_a_quick_one_does_not() {
    for slow in [true, false] {
        timed("")
            .run(async |fixture| {
                let pause = short_lifetime(fixture).mul_f64(if slow { 1.5 } else { 0.05 });
                let (_, bill) = converse(fixture, 4, pause).await;
                assert!(bill.of("cache_read") * 10 > bill.prompt() * 9, "{bill:?}");
                assert_eq!(long_writes(&bill) > 0, slow, "{bill:?}");
                fixture.assert_metrics_match_bill().await;
            })
            .await;
    }
}

#[tokio::test]
async fn a_client_that_caches_well_risks_nothing_on_a_lull_or_two() {
    timed("")
        .run(async |fixture| {
            fixture.client.habits.marks = true;
            for number in 0..12 {
                fixture.advance_clocks(short_lifetime(fixture).mul_f64(if number < 10 { 0.05 } else { 1.5 }));
                fixture.client_asking(&format!("Case {number}.\n{}", task::call(TOOL))).finish().await;
            }
            assert_eq!(long_writes(&fixture.provider.bill()), 0);
        })
        .await;
}

#[tokio::test]
async fn the_shared_prefix_and_the_tail_get_their_own_lifetimes() {
    timed("")
        .run(async |fixture| {
            for number in 0..12 {
                fixture.advance_clocks(short_lifetime(fixture).mul_f64(1.5));
                fixture.provider.take_calls();
                fixture.client_asking(&format!("Case {number}.\n{}{}", task::call(TOOL), prose(1_000))).finish().await;
            }
            let first = &fixture.provider.calls()[0].bill;
            assert!(first.of("cache_read") > 2_000 && first.written() > 900 && long_writes(first) == 0, "{first:?}");
        })
        .await;
}

#[tokio::test]
async fn a_live_entry_is_not_lengthened() {
    timed("")
        .run(async |fixture| {
            let mut quick = fixture.client_asking(&prose(3_000));
            quick.step().await;
            let mut slow = fixture.client_asking(&prose(1_000));
            slow.step().await;
            for _ in 0..6 {
                for _ in 0..2 {
                    fixture.advance_clocks(short_lifetime(fixture).mul_f64(0.8));
                    quick.run("Go on.").await;
                    let bill = &fixture.provider.last_call().bill;
                    assert!(bill.written() < 500, "{bill:?}");
                }
                slow.run("Go on.").await;
            }
            assert!(long_writes(&fixture.provider.bill()) > 0);
        })
        .await;
}

#[tokio::test]
async fn a_lifetime_that_the_client_or_the_settings_fix_stays() {
    timed("cache.lifetimes = false")
        .run(async |fixture| {
            let pause = short_lifetime(fixture).mul_f64(1.5);
            converse(fixture, 3, pause).await;
            assert_eq!(long_writes(&fixture.provider.bill()), 0);
            fixture.reload(ALL_RESIDENT).await;
            name_short_lifetime(fixture);
            let (_, bill) = converse(fixture, 1, pause).await;
            assert!(bill.written() - long_writes(&bill) > 5 * 2_000, "{bill:?}");
        })
        .await;
}

#[tokio::test]
async fn keep_warm_bridges_a_usual_pause_and_gives_up_on_a_conversation_that_has_ended() {
    timed(KEEP_WARM)
        .run(async |fixture| {
            let lifetime = short_lifetime(fixture);
            let (mut client, _) = converse(fixture, 2, lifetime.mul_f64(1.5)).await;
            fixture.advance_clocks(lifetime.mul_f64(0.91));
            fixture.wait_for_metric("treated_requests_total", &[("treatment", "keep_warm")], 1).await;
            fixture.advance_clocks(lifetime.mul_f64(0.6));
            client.run("Go on.").await;
            let bill = &fixture.provider.last_call().bill;
            assert!(bill.written() < 500 && renewals(fixture)[0].bill.of("output") == 0, "{bill:?}");
            for _ in 0..5 {
                idle(fixture).await;
            }
            assert!(renewals(fixture).len() <= 4, "{} renewals", renewals(fixture).len());
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn renewals_take_the_place_of_a_long_tail_until_their_budget_runs_out() {
    for (budget, long) in [(1.0, false), (0.0, true)] {
        timed(&format!("keep_warm = {{ enabled = true, daily_budget = {budget:?} }}"))
            .streamed(false)
            .run(async |fixture| {
                let pause = short_lifetime(fixture).mul_f64(1.5);
                converse(fixture, 3, pause).await;
                idle(fixture).await;
                assert_eq!(long_writes(&converse(fixture, 1, pause).await.1) > 0, long);
            })
            .await;
    }
}

#[tokio::test]
async fn keep_warm_is_off_by_default_and_idle_where_nobody_returns() {
    for (config, pause) in [("cache.lifetimes = false", 1.5), (KEEP_WARM, 0.05)] {
        timed(config)
            .run(async |fixture| {
                let pause = short_lifetime(fixture).mul_f64(pause);
                converse(fixture, 2, pause).await;
                idle(fixture).await;
                assert!(renewals(fixture).is_empty());
            })
            .await;
    }
}

#[tokio::test]
async fn keep_warm_stays_within_its_daily_budget_across_a_restart() {
    timed(&format!("{KEEP_WARM}keep_warm.daily_budget = 0.002"))
        .run(async |fixture| {
            let pause = short_lifetime(fixture).mul_f64(1.5);
            name_short_lifetime(fixture);
            let (client, _) = converse(fixture, 2, pause).await;
            for round in ["the first", "after a restart", "the next day"] {
                for number in 0..5 {
                    fixture.client_asking(&format!("Case {number} of {round}. {}", prose(2_000))).step().await;
                }
                idle(fixture).await;
                let spent = async || Some(renewals(fixture).iter().map(|call| call.bill.dollars).sum::<f64>());
                let days = if round == "the next day" { 2.0 } else { 1.0 };
                let spent =
                    eventually(round, async || spent().await.filter(|spent| *spent > 0.002 * (days - 0.5))).await;
                assert!(spent <= 0.002 * days, "{spent} by {round}");
                if round == "the first" {
                    fixture.proxy.signal("TERM");
                    fixture.proxy.exited().await;
                    fixture.proxy.restart();
                } else {
                    fixture.advance_clocks(Duration::from_hours(24));
                }
            }
            client.clone().run("Thanks.").await;
        })
        .await;
}
