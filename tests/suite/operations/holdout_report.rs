//! The comparison of each agent's optimised conversations with its holdout.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::ledger::row::{Row, Treatment};

use super::export::request_of;
use super::traffic::{HOUR, call, offer};
use super::{Replica, assert_near, days_ago};
use crate::support::{Api, Client, Launch, Provider, catalog, json::Json, task};

/// The turns of one conversation, which are seven hours apart and each cost `dollars`.
fn conversation(random: &mut StdRng, agent: &str, treatment: Treatment, turns: u64, dollars: f64) -> Vec<Row> {
    let conversation = Digest(random.random());
    let turn = |turn| Row {
        conversation,
        treatment,
        opens: turn == 0,
        dollars: Some(dollars),
        ..request_of(days_ago(4) + turn * 7 * HOUR, "acme", agent)
    };
    (0..turns).map(turn).collect()
}

fn holds(estimate: &Value, truth: f64) -> bool {
    (estimate["low"].as_f64().unwrap()..=estimate["high"].as_f64().unwrap()).contains(&truth)
}

#[tokio::test]
async fn real_differences_are_found_across_days_and_replicas_and_too_little_data_is_said() {
    let mut random = StdRng::seed_from_u64(1);
    let tools = offer(&[("lookup", "{}"), ("escalate", "{}")]);
    let mut rows = Vec::new();
    for number in 0..100 {
        let mut optimized = conversation(&mut random, "refunds", Treatment::Optimized, 4 + number % 2, 0.01);
        for turn in &mut optimized {
            turn.duration = Duration::from_secs(5);
        }
        optimized[1].tool_errors = (number % 2) as u32;
        optimized[0].calls = vec![call(&tools.tools[0])];
        let mut held_out = conversation(&mut random, "refunds", Treatment::Holdout, 4 + number % 2, 0.02);
        held_out[0].calls = tools.tools[..=number as usize % 2].iter().map(call).collect();
        rows.extend(optimized.into_iter().chain(held_out));
    }
    for treatment in [Treatment::Optimized, Treatment::Holdout].repeat(5) {
        rows.extend(conversation(&mut random, "triage", treatment, 9, 0.01));
    }
    rows.extend(conversation(&mut random, "no-holdout", Treatment::Optimized, 2, 0.01));
    let (replica, other) = (Replica::new(), Replica::new());
    replica.store(rows.iter().step_by(2).cloned());
    other.store(rows.iter().skip(1).step_by(2).cloned());

    let report = replica.json(&["report", "--state", other.state()]);
    let [refunds, triage] = report["holdout"].list() else { panic!("{}", report["holdout"]) };
    assert_eq!(refunds["agent_name"], "refunds");
    assert_eq!(refunds["conversations"], json!({"optimized": 100, "holdout": 100}));
    for (measure, optimized, held_out, verdict) in [
        ("dollars", 0.045, 0.09, "lower"),
        ("turns", 4.5, 4.5, "no_clear_difference"),
        ("latency_seconds", 5.0, 4.0, "higher"),
        ("first_token_seconds", 0.7, 0.7, "no_clear_difference"),
        ("tool_errors", 0.5, 0.0, "higher"),
        ("tool_calls", 1.0, 1.5, "lower"),
    ] {
        assert_near(&refunds[measure]["optimized"]["value"], optimized, 1e-9);
        assert_near(&refunds[measure]["holdout"]["value"], held_out, 1e-9);
        assert_eq!(refunds[measure]["verdict"], verdict, "{measure}");
    }
    let used =
        refunds["tools"].list().iter().map(|tool| json!([tool["name"], tool["holdout"]["value"], tool["verdict"]]));
    assert_eq!(Value::from_iter(used), json!([["escalate", 0.5, "lower"], ["lookup", 1.0, "no_clear_difference"]]));
    assert_eq!([&triage["enough_data"], &triage["dollars"]["verdict"]], [&json!(false), &json!("too_little_data")]);

    let page = Replica::new().store(rows).get("/?since=all", &[]).await.body;
    for shown in [replica.text(&["report", "--state", other.state()]), page] {
        for part in ["Agent refunds · tenant acme", "Latency of a turn", "escalate", "95%", "too little data to judge"]
        {
            assert!(shown.contains(part), "{part} is not in {shown}");
        }
    }
}

/// The turns of a conversation cost the same, so an interval that took them for independent would hold the truth in
/// only about half of these experiments.
#[test]
fn intervals_hold_the_truth_nineteen_times_in_twenty_although_turns_are_alike() {
    let mut random = StdRng::seed_from_u64(2);
    let replica = Replica::new();
    let mut rows = Vec::new();
    for agent in 0..100 {
        for treatment in [Treatment::Optimized, Treatment::Holdout].repeat(30) {
            let dollars = random.random_range(0.0..0.2);
            rows.extend(conversation(&mut random, &format!("agent{agent}"), treatment, 5, dollars));
        }
    }
    let report = replica.store(rows).json(&["report"]);
    for (estimate, truth) in [("optimized", 0.5), ("holdout", 0.5), ("difference", 0.0)] {
        let held = report["holdout"].list().iter().filter(|line| holds(&line["dollars"][estimate], truth)).count();
        assert!((89..100).contains(&held), "{estimate}: {held} of 100");
    }
}

#[test]
fn an_unpriced_agent_has_no_cost_to_compare() {
    let replica = Replica::new();
    let unpriced =
        |treatment| Row { treatment, opens: true, dollars: None, ..request_of(Time::now().0, "acme", "bot") };
    let report = replica.store([Treatment::Optimized, Treatment::Holdout].map(unpriced)).json(&["report"]);
    assert!(report["holdout"][0]["dollars"].is_null() && report["holdout"][0]["turns"].is_object());
    assert!(replica.text(&["report"]).contains("2 turns unpriced"));
}

#[tokio::test]
async fn the_arms_of_a_running_proxy_agree_with_its_treatments() {
    let provider = Provider::start().await;
    let proxy = Launch::built().upstream(&provider).config("cache.holdout = 0.5").start();
    for (api, streamed) in Api::ways().collect::<Vec<_>>().repeat(5) {
        let mut client = Client::new(api, proxy.address()).streamed(streamed).with_tools(catalog::tools(30));
        client.run(&task::call("crm__list_contacts")).await;
    }
    proxy.metrics_when("the last row", |metrics| metrics.sum("requests_total", &[]) == 60.0).await;
    let report = proxy.admin("/report.json").await.json();
    let line = &report["holdout"][0];
    for arm in ["optimized", "holdout"] {
        let treatment = &report["treatments"][arm];
        assert_eq!(line["conversations"][arm], treatment["conversations"]);
        let each = treatment["dollars"].as_f64().unwrap() / treatment["conversations"].as_f64().unwrap();
        assert_near(&line["dollars"][arm]["value"], each, 1e-9);
        assert_eq!([&line["turns"][arm]["value"], &line["tools"][0][arm]["value"]], [2.0, 1.0]);
    }
}
