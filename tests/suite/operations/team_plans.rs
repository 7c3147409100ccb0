//! What `warmfront plan` makes of idle hours, throttled requests, and teams with limits of their own.

use serde_json::{Value, json};
use warmfront::base::time::Time;
use warmfront::ledger::report::period::timestamp;
use warmfront::ledger::row::{Outcome, Row};

use super::traffic::{DAY, HOUR, MINUTE, limit, row};
use super::{Replica, assert_near, days_ago};

/// A request for a dollar in each of these hours.
fn hourly(start: u64, hours: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Row> {
    hours.into_iter().map(move |hour| Row { dollars: Some(1.0), ..row(start + hour * HOUR, [1, 0, 0, 1]) })
}

/// A request of 1,000 input tokens, whose reply names this limit on them.
fn request(tenant: &str, minute: u64, input_limit: u64) -> Row {
    let mut row = Row { tenant: tenant.into(), ..row(days_ago(1) + minute * MINUTE, [1000, 0, 0, 10]) };
    row.limits.input_tokens = limit(input_limit);
    row
}

/// The tenants, the peak and the limit of each line's input tokens.
fn lines(plan: &Value) -> Value {
    let line = |model: &Value| {
        let tenants: Vec<_> = model["tenants"].as_array().unwrap().iter().map(|line| &line["tenant"]).collect();
        json!([tenants, model["per_minute"][1]["peak"], model["per_minute"][1]["limit"]])
    };
    plan["models"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_month_counts_the_idle_hours_before_between_and_after_the_requests() {
    let start = days_ago(10);
    let at = |hours: u64| timestamp(Time(start + hours * HOUR)).to_string();
    let working_days = |days: u64| (0..days).flat_map(|day| day * 24 + 9..day * 24 + 14).collect::<Vec<_>>();
    for (hours, range, expected) in [
        (working_days(1), None, 150.0),
        (working_days(2), None, 150.0),
        (working_days(1), Some((0, 24)), 150.0),
        (working_days(3), Some((24, 48)), 150.0),
        (working_days(5), Some((0, 7 * 24 + 9)), 150.0 * 5.0 / 7.0),
        ((0..36).collect(), None, 720.0),
        ((0..36).collect(), Some((3, 9)), 720.0),
    ] {
        let replica = Replica::new();
        replica.store(hourly(start, hours.clone()));
        let plan = match range {
            Some((since, until)) => replica.json(&["plan", "--since", &at(since), "--until", &at(until)]),
            None => replica.json(&["plan"]),
        };
        println!("{hours:?} {range:?}");
        assert_near(&plan["monthly_dollars"], expected, 1e-6);
    }
}

#[tokio::test]
async fn less_than_a_day_gives_both_the_cost_of_working_hours_and_that_of_unbroken_traffic() {
    let replica = Replica::new();
    replica.store(hourly(Time::now().0 - 5 * HOUR, 0..5));
    let page = replica.get("/", &[]).await.body;
    assert!(page.contains("30 days cost $150.00") && page.contains("day and night, expect $71"), "{page}");
    let text = replica.text(&["plan"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("30 days cost $71") && text.contains("a whole day's, expect $150.00"), "{text}");
    assert!(replica.json(&["plan"])["monthly_basis"]["minutes"].as_u64().unwrap() < DAY / MINUTE);
}

#[test]
fn throttled_requests_count_as_demand_and_cost_nothing() {
    let served = (0..10).map(|_| request("support", 0, 10_000));
    let throttled = (0..20).map(|_| Row {
        status: 429,
        outcome: Outcome::RateLimited,
        tokens: None,
        dollars: None,
        context_tokens: 0,
        limits: Default::default(),
        ..request("support", 0, 0)
    });
    let replica = Replica::new();
    let plan = replica.store(served.chain(throttled)).json(&["plan"]);
    assert_eq!(lines(&plan), json!([[["support"], 30_000.0, 10_000]]));
    let model = &plan["models"][0];
    assert_eq!([&model["per_minute"][0]["peak"], &model["per_minute"][0]["peak_served"]], [30.0, 10.0]);
    assert_near(&model["per_minute"][1]["headroom"], -2.0, 1e-9);
    assert_near(&model["dollars"], 10.0 * request("", 0, 0).dollars.unwrap(), 1e-9);
    assert!(replica.text(&["plan"]).contains("20 throttled requests"));
}

#[tokio::test]
async fn teams_are_added_up_only_where_their_replies_name_the_same_limits() {
    let replica = Replica::new();
    for (tenant, requests, input_limit) in [("small", 9, 10_000), ("sales", 30, 100_000), ("search", 20, 100_000)] {
        replica.store((0..requests).map(|_| request(tenant, 0, input_limit)));
    }
    let plan = replica.json(&["plan"]);
    assert_eq!(lines(&plan), json!([[["small"], 9000.0, 10_000], [["sales", "search"], 50_000.0, 100_000]]));
    assert_near(&plan["models"][1]["tenants"][1]["per_minute"][1]["headroom"], 0.8, 1e-9);
    let page = replica.get("/?since=all", &[]).await.body;
    assert!(page.contains("claude-sonnet-5-5 (small) peaked at 90%") && page.contains("Headroom alone"), "{page}");
}

#[test]
fn a_new_tier_keeps_an_accounts_history_unless_only_one_of_its_teams_gets_it() {
    for (limit_of_b, expected) in [
        (20_000, json!([[["a", "b"], 4000.0, 20_000]])),
        (2500, json!([[["b"], 1000.0, 2500], [["a"], 4000.0, 20_000]])),
    ] {
        let before = ["a", "a", "a", "b"].map(|tenant| request(tenant, 0, 2500));
        let after = [request("a", 1, 20_000), request("b", 1, 2500), request("a", 2, 20_000)];
        let replica = Replica::new();
        replica.store(before).store(after).store([request("b", 3, limit_of_b)]);
        assert_eq!(lines(&replica.json(&["plan"])), expected);
    }
}
