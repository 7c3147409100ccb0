//! The admin port: who may read it, and what its metrics and pages say.

use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::cache::miss::{Miss, Reason};
use warmfront::ledger::row::{Decision, Outcome, Proposal, Row, Treatment};
use warmfront::telemetry::Telemetry;

use super::traffic::{HOUR, MINUTE, any_row, call, limit, offer, row};
use super::{AdminReply, Replica, assert_near};
use crate::support::Metrics;

#[tokio::test]
async fn made_up_names_leave_the_metrics_small_and_their_sums_exact() {
    for padding in [String::new(), "\"".repeat(110)] {
        let replica = Replica::new();
        let mut dollars = 0.0;
        // The first names come back at the end with every outcome and reason, which adds series to scopes that already exist.
        for (turn, name) in (0..20_000).chain((0..8000).map(|turn| turn % 401)).enumerate() {
            let mut row = row(Time::now().0, [11, 7, 5, 3]);
            row.model = format!("model-{}{padding}", if name < 300 { name % 40 } else { name }).into();
            row.tenant = format!("tenant-{name}{padding}").into();
            row.outcome = Outcome::ALL[turn % Outcome::ALL.len()];
            row.treatment = Treatment::ALL[turn % Treatment::ALL.len()];
            let reason = Reason::ALL[turn % Reason::ALL.len()];
            row.miss = Some(Miss { reason, tokens: 5, dollars: Some(1.0 / 3e5), ..Miss::default() });
            row.limits.requests = limit(4000);
            dollars += row.dollars.unwrap();
            replica.telemetry.record(row);
        }
        let metrics = replica.metrics().await;
        assert!(metrics.0.len() < 1_000_000, "{} bytes", metrics.0.len());
        assert_eq!(metrics.sum("requests_total", &[]), 28_000.0);
        assert_eq!(metrics.sum("request_duration_seconds_count", &[]), 28_000.0);
        assert_near(&metrics.sum("cost_dollars_total", &[]).into(), dollars, 1e-9);
        assert!(metrics.sum("requests_total", &[("model", "other"), ("tenant", "other")]) > 0.0);
    }
}

#[tokio::test]
async fn a_scraper_sees_each_counter_at_zero_before_its_first_dollars() {
    let replica = Replica::new();
    let scrape = async || Metrics(replica.get("/metrics", &[("x-prometheus-scrape-timeout-seconds", "10")]).await.body);
    assert!(scrape().await.0.contains("warmfront_cost_dollars_total{"));

    replica.telemetry.record(Row { dollars: Some(2.5), ..any_row() });
    assert_eq!(replica.metrics().await.sum("cost_dollars_total", &[("tenant", "acme")]), 2.5);
    let first = scrape().await;
    assert!(first.0.contains("tenant=\"acme\""));
    assert_eq!((first.sum("cost_dollars_total", &[]), first.sum("first_token_seconds_bucket", &[])), (0.0, 0.0));
    let second = scrape().await;
    assert_eq!((second.sum("cost_dollars_total", &[]), second.sum("first_token_seconds_count", &[])), (2.5, 1.0));
}

#[tokio::test]
async fn missing_usage_is_not_zero_and_no_price_is_not_free() {
    let replica = Replica::new();
    let now = Time::now().0;
    let unpriced = |row| Row { model: "mystery".into(), dollars: None, direct_dollars: None, ..row };
    replica.store([
        unpriced(row(now, [9, 0, 0, 1])),
        unpriced(Row { tokens: None, ..row(now, [0; 4]) }),
        Row { model: "free".into(), dollars: Some(0.0), direct_dollars: Some(0.0), ..row(now, [5, 0, 0, 1]) },
    ]);

    let metrics = replica.metrics().await;
    assert_eq!(metrics.sum("usage_reports_total", &[("usage", "missing")]), 1.0);
    assert_eq!(metrics.sum("usage_reports_total", &[("usage", "full")]), 2.0);
    assert_eq!(metrics.sum("unpriced_requests_total", &[]), 1.0);
    let models = &replica.json(&["report"])["models"];
    assert!(models[0]["model"] == "mystery" && models[0]["totals"]["dollars"].is_null(), "{models}");
    assert_eq!(models[1]["totals"]["dollars"], 0.0);
    assert!(replica.json(&["plan"])["models"][0]["dollars"].is_null());
    assert!(replica.text(&["report"]).lines().any(|line| line.contains("mystery") && line.contains("unpriced")));
}

#[tokio::test]
async fn the_token_guards_all_but_the_probes_and_works_from_a_browser() {
    let replica = Replica::with_settings("[server]\nadmin_token = \"open:sesame\"");
    for path in ["/", "/metrics", "/report.json", "/plan.json"] {
        for (authorization, status) in [
            ("", 401),
            ("Bearer open", 401),
            ("Basic b3BlbjpzZXNhbWU=", 401),
            ("Bearer open:sesame", 200),
            ("Basic bWU6b3BlbjpzZXNhbWU=", 200),
        ] {
            assert_eq!(
                replica.get(path, &[("authorization", authorization)]).await.status,
                status,
                "{path} {authorization}"
            );
        }
    }
    assert_eq!((replica.get("/healthz", &[]).await.status, replica.get("/readyz", &[]).await.status), (200, 503));
    replica.telemetry.set_ready(true);
    assert_eq!(replica.get("/readyz", &[]).await.status, 200);
}

#[tokio::test]
async fn on_loopback_a_foreign_host_name_is_refused() {
    let local = Replica::new();
    let open = Replica::with_settings("admin = \"0.0.0.0:0\"");
    for (host, status) in [("localhost:1", 200), ("127.0.0.1:1", 200), ("[::1]:1", 200), ("localhost.example", 403)] {
        assert_eq!(local.get("/metrics", &[("host", host)]).await.status, status, "{host}");
        assert_eq!(open.get("/metrics", &[("host", host)]).await.status, 200, "{host}");
    }
}

#[tokio::test]
async fn names_stay_text_on_the_page_and_in_the_terminal() {
    let name = "<script>'\"\u{1b}[2J\n";
    let replica = Replica::new();
    let tools = offer(&[(name, "{}")]);
    let row = Row {
        model: name.into(),
        tenant: name.into(),
        opens: true,
        prefix_tokens: 1,
        miss: Some(Miss { place: name.into(), ..Miss::default() }),
        calls: vec![Proposal { decision: Decision::Denied, ..call(&tools.tools[0]) }],
        offer: Some(tools),
        ..row(Time::now().0, [9, 0, 0, 1])
    };
    let id = row.id.clone();
    replica.store([row]);

    for path in ["/".to_owned(), format!("/explain?id={id}")] {
        let page = replica.get(&path, &[]).await.body;
        assert!(page.contains("&lt;script&gt;'&quot;") && !page.contains("<script"), "{path}");
    }
    for command in [&["report"][..], &["plan"], &["explain", &id]] {
        let text = replica.text(command);
        assert!(text.contains("u{1b}") && !text.contains('\u{1b}'), "{text}");
    }
    assert!(replica.metrics().await.0.lines().all(|line| line.starts_with("warmfront_") || line.starts_with("# ")));
}

#[tokio::test]
async fn dependent_conversations_are_still_counted_after_a_rolling_restart() {
    let mut replica = Replica::new();
    let now = Time::now().0;
    for (conversation, age) in [("a", 30 * HOUR), ("b", 3 * HOUR), ("c", 2 * HOUR), ("c", MINUTE)] {
        replica.telemetry.note_dependent_conversation(Digest::of(conversation), Time(now - age));
    }
    let overlapping = Telemetry::open(&replica.config).unwrap();
    overlapping.note_dependent_conversation(Digest::of("d"), Time(now));
    replica.telemetry.flush();
    overlapping.flush();
    replica.telemetry = Telemetry::open(&replica.config).unwrap();
    let metrics = replica.metrics().await;
    assert_eq!(["1h", "24h"].map(|window| metrics.sum("dependent_conversations", &[("window", window)])), [2.0, 3.0]);
}

#[tokio::test]
async fn an_empty_ledger_gives_a_page_and_a_bad_query_names_its_fault() {
    let replica = Replica::new();
    assert!(replica.get("/", &[]).await.body.contains("No requests in this range"));
    assert!(replica.text(&["report"]).contains("No requests") && replica.text(&["plan"]).contains("No model"));
    for (path, fault) in [("/?since=soon", "no time"), ("/?since=1h&until=2h", "empty"), ("/?growth=NaN", "growth")] {
        let AdminReply { status, body } = replica.get(path, &[]).await;
        assert!(status == 400 && body.contains(fault), "{path}: {body}");
    }
}
