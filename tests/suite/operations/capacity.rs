//! What `warmfront plan` forecasts.

use serde_json::{Value, json};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::ledger::report::period::timestamp;
use warmfront::ledger::row::Row;

use super::traffic::{DAY, HOUR, MINUTE, PRICES, limit, row, simulate};
use super::{Replica, assert_near, days_ago};

#[test]
fn a_forecast_of_spend_and_use_is_within_a_tenth_of_a_run_at_three_times_the_traffic() {
    // In these three loads the prefixes are mostly cold, often cold, and never cold.
    for (conversations, agents) in [(1500, 30), (3000, 20), (3000, 2)] {
        let [small, large] = [1, 3].map(|times| {
            let replica = Replica::new();
            replica.store(simulate(times, days_ago(2), 12 * HOUR, times * conversations, agents));
            replica
        });
        let [forecast, actual] = [small.json(&["plan", "--growth", "3"]), large.json(&["plan"])];
        let figure = |plan: &Value, path: &str| plan["models"][0].pointer(path).unwrap().as_f64().unwrap();
        let error = |path: &str| figure(&forecast, path) / figure(&actual, path) - 1.0;
        let scaled = 3.0 * figure(&small.json(&["plan"]), "/dollars") / figure(&actual, "/dollars") - 1.0;
        println!("{conversations} conversations, {agents} agents; plain tripling errs by {scaled:+.3} in dollars");

        // A percentile, and still more a peak, differs by chance between two runs of the same traffic.
        let each = |name: &str| (0..3).map(|resource| format!("/per_minute/{resource}/{name}")).collect();
        for (paths, tolerance) in [
            (vec!["/monthly_dollars".to_owned()], 0.1),
            (each("mean"), 0.1),
            (each("p95"), 0.15),
            (vec!["/live_prefix_tokens/p95".to_owned(), "/cold_surge/input_tokens".to_owned()], 0.15),
            (each("peak"), 0.35),
        ] {
            for path in paths {
                println!("{path} {:+.3}", error(&path));
                assert!(error(&path).abs() < tolerance, "{path}");
            }
        }
    }
}

#[test]
fn replicas_add_up_by_the_minute_and_reads_count_only_where_the_provider_counts_them() {
    let start = days_ago(1);
    let request = |minute: u64, upstream: &str| {
        let mut row = Row { upstream: upstream.into(), ..row(start + minute * MINUTE, [2000, 8000, 0, 100]) };
        row.limits_count_reads = upstream == "openai";
        row.limits.input_tokens = limit(40_000);
        row
    };
    let both = |minutes: [u64; 3]| minutes.into_iter().flat_map(|at| [request(at, "anthropic"), request(at, "openai")]);
    let one = Replica::new();
    let other = Replica::new();
    one.store(both([0, 0, 1]));
    other.store(both([1, 1, 2]));

    let plan = one.json(&["plan", "--state", other.state()]);
    for (model, upstream, peak, headroom) in [(0, "openai", 30_000.0, 0.25), (1, "anthropic", 6000.0, 0.85)] {
        let (model, input) = (&plan["models"][model], &plan["models"][model]["per_minute"][1]);
        assert_eq!([&model["upstream"], &input["peak"]], [&json!(upstream), &json!(peak)]);
        assert_near(&input["headroom"], headroom, 1e-9);
        assert!(input["trend"].is_null() && model["monthly_dollars"].is_null(), "three minutes foretell nothing");
    }
}

#[test]
fn live_tokens_and_the_cold_surge_count_a_shared_prefix_once() {
    for conversations in [3, 30_000] {
        let turn = |minute: u64, conversation: u64, [read, written]: [u64; 2]| Row {
            conversation: Digest::of(conversation.to_le_bytes()),
            opens: read == 10_000,
            prefix_tokens: 10_000,
            ..row(days_ago(1) + minute * MINUTE, [0, read, written, 1])
        };
        let opening = (0..conversations).map(|each| turn(0, each, [10_000, 1000]));
        let going_on = (0..conversations).map(|each| turn(2, each, [11_000, 500]));
        let after_expiry = turn(60, conversations, [10_000, 1000]);
        let plan = Replica::new().store(opening.chain(going_on).chain([after_expiry])).json(&["plan"]);

        // With thousands of live conversations, the plan works from a sample.
        let tolerance = if conversations > 3 { 0.05 } else { 0.0 };
        let expected = 10_000.0 + 1500.0 * conversations as f64;
        assert_near(&plan["models"][0]["live_prefix_tokens"]["peak"], expected, tolerance);
        assert_near(&plan["models"][0]["cold_surge"]["input_tokens"], expected, tolerance);
    }
}

#[test]
fn a_date_is_given_for_a_real_trend_and_for_nothing_else() {
    let start = days_ago(20);
    let plan = |peaks: &[u64]| {
        let day = |(day, peak): (u64, &u64)| {
            let mut row = row(start + day * DAY + HOUR, [peak * 1000, 0, 0, 0]);
            row.limits.input_tokens = limit(100_000);
            row
        };
        Replica::new().store((0..).zip(peaks).map(day)).json(&["plan"])
    };
    let trend = |peaks: &[u64]| plan(peaks)["models"][0]["per_minute"][1]["trend"].clone();

    let rising = trend(&[10, 12, 14, 16, 18, 20, 22, 24, 26, 28]);
    assert_eq!(rising["reaches_limit_on"], timestamp(Time(start + 45 * DAY)).to_string()[..10]);
    assert!(trend(&[90, 80, 70, 60, 50, 40, 30, 20, 10])["reaches_limit_on"].is_null());
    for peaks in [&[10, 20, 30, 40][..], &[30; 10], &[50, 5, 5, 50, 50, 50, 50, 50, 5]] {
        assert!(trend(peaks).is_null(), "{peaks:?}");
    }
    let day = 30_000.0 * PRICES.0[0];
    assert_near(&plan(&[30; 19])["monthly_dollars"], 30.0 * day, 0.06);
}
