//! Where the proxy holds back for safety's sake, the metrics and the page say so.

use warmfront::base::time::Time;
use warmfront::ledger::report::period::timestamp;
use warmfront::ledger::row::{Fallback, Outcome, Row};
use warmfront::view::words;

use super::Replica;
use super::traffic::{HOUR, row};

fn fresh_row() -> Row {
    Row { upstream: "main".into(), model: "big".into(), tenant: "acme".into(), ..row(Time::now().0, [9, 0, 0, 1]) }
}

#[tokio::test]
async fn each_caution_is_counted_and_shown_with_what_to_do() {
    let replica = Replica::new();
    let until = Time(Time::now().0 + HOUR);
    replica.store([
        Row { unknown_feature: Some("telepathy".into()), ..fresh_row() },
        Row { fallback: Some(Fallback::WithoutAdditions), ..fresh_row() },
        Row { suspension: Some((Fallback::ClientsRequest, until)), ..fresh_row() },
        Row { underused_when_deferred: vec!["escalate".into(), "<script>".into()], ..fresh_row() },
        Row { reasoning_dropped: 3, ..fresh_row() },
    ]);

    let metrics = replica.metrics().await;
    for (name, label, value) in [
        ("unknown_feature_requests_total", ("feature", "telepathy"), 1.0),
        ("fallback_requests_total", ("fallback", "without_additions"), 1.0),
        ("suspended_requests_total", ("fallback", "clients_request"), 1.0),
        ("underused_tools_total", ("tenant", "acme"), 2.0),
        ("dropped_reasoning_blocks_total", ("model", "big"), 3.0),
    ] {
        assert_eq!(metrics.sum(name, &[label]), value, "{name}");
    }
    let page = replica.get("/", &[]).await.body;
    for text in [
        "<code>telepathy</code> in 1 request of tenant acme with big on main",
        "<code>tools.harmless</code>",
        "No added cache markers or options in 1 request",
        &format!("No deferral for tenant acme with big on main, until {} UTC", words::time(timestamp(until))),
        "<code>escalate</code> for tenant acme",
        "<code>&lt;script&gt;</code>",
        "kept earlier reasoning from the model",
    ] {
        assert!(page.contains(text), "{text}");
    }
}

#[tokio::test]
async fn what_is_over_or_was_refused_is_not_shown() {
    let replica = Replica::new();
    let now = Time::now().0;
    replica.store([
        Row { unknown_feature: Some("forged".into()), outcome: Outcome::Rejected, first_token: None, ..fresh_row() },
        Row { unknown_feature: Some("bygone".into()), at: Time(now - 25 * HOUR), ..fresh_row() },
        Row { suspension: Some((Fallback::ClientsRequest, Time(now - 1))), ..fresh_row() },
    ]);
    let page = replica.get("/", &[]).await.body;
    for text in ["forged", "bygone", "suspended"] {
        assert!(!page.contains(text), "{text}");
    }
    assert!(!replica.metrics().await.0.contains("forged"));
}

#[tokio::test]
async fn made_up_features_leave_the_metrics_and_the_page_small() {
    let replica = Replica::new();
    let name = |number| format!("{number}\n\"<script>{}", "é".repeat(500)).into();
    replica.store((0..2000).map(|number| Row { unknown_feature: Some(name(number)), ..fresh_row() }));

    let metrics = replica.metrics().await;
    assert_eq!(metrics.sum("unknown_feature_requests_total", &[]), 2000.0);
    assert_eq!(metrics.sum("unknown_feature_requests_total", &[("feature", "other")]), 2000.0 - 32.0);
    assert!(metrics.0.lines().all(|line| line.starts_with("warmfront_") || line.starts_with("# ")));
    let page = replica.get("/", &[]).await.body;
    assert!(page.len() < 50_000 && page.contains("And 244 more") && !page.contains("<script"));
}
