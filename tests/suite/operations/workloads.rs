//! What reports say about each agent: its name, its misses, its tools, and what it would save.

use serde_json::{Value, json};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::cache::miss::{Miss, Reason};
use warmfront::ledger::report::period::timestamp;
use warmfront::ledger::row::{Row, Treatment};

use super::export::request_of;
use super::traffic::{DAY, HOUR, call, offer};
use super::{Replica, days_ago};
use crate::support::json::Json;

/// The text of a page, with a space for each run of tags.
fn text_of(html: &str) -> String {
    let parts = html.split('<').filter_map(|part| Some(part.split_once('>')?.1.trim()));
    parts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
}

fn with_changed_system(row: Row, dollars: f64) -> Row {
    let miss = Miss { reason: Reason::SystemChanged, place: "system.0".into(), tokens: 9, ..Miss::default() };
    Row { miss: Some(Miss { dollars: Some(dollars), ..miss }), ..row }
}

#[tokio::test]
async fn every_workload_is_shown_with_its_names_as_text() {
    let replica = Replica::new();
    let request = |number| Row { prefix_tokens: 9, ..request_of(Time::now().0, "<i>team", &format!("<b>{number}.")) };
    replica.store((0..300).map(|number| with_changed_system(request(number), 0.001)));

    let (page, text) = (replica.get("/", &[]).await.body, replica.text(&["report"]));
    for number in 0..300 {
        assert!(page.contains(&format!("Agent &lt;b&gt;{number}. on claude")), "{number}");
        assert!(text.contains(&format!("Agent <b>{number}. on claude")), "{number}");
    }
    assert!(page.contains("tenant &lt;i&gt;team") && !page.contains("<b>") && !page.contains("<i>team"));
    let report = replica.json(&["report"]);
    assert_eq!(report["workloads"].list().len(), 300);
    for list in ["workloads", "misses", "prefixes"] {
        assert!(report[list][0]["source"]["agent_name"].text().starts_with("<b>"), "{list}");
    }
}

#[test]
fn of_two_agents_on_one_key_each_has_its_own_misses() {
    for has_names in [true, false] {
        let replica = Replica::new();
        let start = days_ago(3);
        let missed = |at, agent: &str, dollars| {
            let row = request_of(at, "acme", if has_names { agent } else { "" });
            with_changed_system(Row { agent: Digest::of(agent), ..row }, dollars)
        };
        replica.store([missed(start, "steady", 0.25), missed(start + HOUR, "restless", 1.0)]);
        replica.store((0..3).map(|hour| missed(start + DAY + hour * HOUR, "restless", 1.0)));
        replica.store([missed(start + DAY + 5 * HOUR, "steady", 0.25)]);

        let since = timestamp(Time(start + DAY)).to_string();
        let report = replica.json(&["report", "--since", &since]);
        let expected = [("restless", 3.0, start + HOUR), ("steady", 0.25, start)];
        assert_eq!(report["misses"].list().len(), 2);
        for (line, (agent, dollars, began)) in report["misses"].list().iter().zip(expected) {
            assert_eq!(line["source"]["agent"], Digest::of(agent).short());
            assert_eq!([&line["loss"]["dollars"], &line["began"]], [&json!(dollars), &json!(timestamp(Time(began)))]);
            assert_eq!(replica.json(&["explain", line["example"].text()])["agent"], line["source"]["agent"]);
        }
    }
}

#[test]
fn an_agent_lists_the_tools_of_all_its_conversations_and_only_its_own_use() {
    let replica = Replica::new();
    let start = days_ago(3);
    let conversation = |at, agent, names: [&str; 2]| {
        let tools = offer(&names.map(|name| (name, "{}")));
        Row { opens: true, calls: vec![call(&tools.tools[0])], offer: Some(tools), ..request_of(at, "acme", agent) }
    };
    replica.store([conversation(start, "refunds", ["refund", "search"])]);
    replica.store([conversation(start + HOUR, "refunds", ["lookup", "escalate"])]);
    replica.store([conversation(start + DAY, "refunds", ["lookup", "search"])]);
    replica.store([conversation(start + DAY + HOUR, "triage", ["search", "refund"])]);
    replica.store([conversation(start + DAY + 2 * HOUR, "triage", ["refund", "search"])]);

    let report = replica.json(&["report"]);
    let refunds = &report["workloads"][0];
    assert_eq!(refunds["source"]["agent_name"], "refunds");
    let tools: Vec<_> = refunds["tools"].list().iter().map(|tool| json!([tool["name"], tool["last_used"]])).collect();
    let expected = json!([
        ["lookup", timestamp(Time(start + DAY))],
        ["refund", timestamp(Time(start))],
        ["escalate", null],
        ["search", null]
    ]);
    assert_eq!(Value::from(tools), expected);
}

#[tokio::test]
async fn the_cost_table_shows_the_whole_bill_where_we_cost_more_than_direct() {
    let replica = Replica::new();
    replica.store([Row { dollars: Some(5.0), direct_dollars: Some(3.0), ..request_of(Time::now().0, "acme", "bot") }]);
    let page = replica.get("/", &[]).await.body;
    assert!(text_of(&page).contains("$5.00 $0.00 $2.00"), "{page}");
    assert!(page.contains("billed: $5.00") && page.contains("height:50.0%"), "the bar is as high as the bill");
}

#[tokio::test]
async fn in_observe_the_headline_is_each_teams_predicted_saving() {
    let replica = Replica::new();
    let request = |treatment, tenant, billed, optimized| Row {
        treatment,
        dollars: Some(billed),
        direct_dollars: Some(billed),
        optimized_dollars: Some(optimized),
        ..request_of(Time::now().0, tenant, "bot")
    };
    replica.store([request(Treatment::Observed, "support", 4.0, 1.0), request(Treatment::Observed, "sales", 2.0, 1.5)]);
    let page = text_of(&replica.get("/", &[]).await.body);
    for part in ["Predicted savings $3.50", "support $4.00 $1.00 $3.00 75%", "sales $2.00 $1.50 $0.50 25%"] {
        assert!(page.contains(part), "{part} is not in {page}");
    }
    assert!(!page.contains("Net savings") && replica.text(&["report"]).contains("Predicted savings"));

    // Once one team is optimised, the headline is what was really saved. Its holdout has nothing more to save.
    replica.store([request_of(Time::now().0, "legal", "bot"), request(Treatment::Holdout, "legal", 9.0, 1.0)]);
    let page = text_of(&replica.get("/", &[]).await.body);
    assert!(page.contains("Net savings $0.020") && page.contains("support $4.00 $1.00 $3.00"), "{page}");
    assert_eq!(replica.json(&["report"])["totals"]["predicted_saved_dollars"], 3.5);
}
