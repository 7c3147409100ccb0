//! The `agent` label of the token and dollar counters.

use warmfront::cache::miss::{Miss, Reason};
use warmfront::ledger::row::{Row, Treatment};

use super::Replica;
use super::traffic::any_row;
use crate::harness::*;

fn opening(tenant: &str, agent: &str) -> Row {
    Row { tenant: tenant.into(), agent_name: agent.into(), opens: true, dollars: Some(1.0), ..any_row() }
}

#[tokio::test]
async fn each_agents_tokens_and_dollars_are_what_the_provider_billed_it() {
    proxy_with("")
        .run(async |fixture| {
            for (name, label) in [("refunds", "refunds"), ("triage", "triage"), ("", "none")] {
                let before = fixture.provider.bill();
                let mut client = fixture.client_asking("Hello.");
                if !name.is_empty() {
                    client = client.with_header("x-warmfront-agent", name);
                }
                client.step().await;
                fixture.assert_metrics_match_bill().await;
                let after = fixture.provider.bill();
                let dollars = fixture.metric("cost_dollars_total", &[("agent", label)]).await;
                assert_close(dollars, after.dollars - before.dollars, 1e-6);
                let output = fixture.metric("tokens_total", &[("agent", label), ("kind", "output")]).await;
                assert_eq!(output, (after.of("output") - before.of("output")) as f64);
            }
        })
        .await;
}

#[tokio::test]
async fn a_flood_of_names_neither_grows_the_metrics_nor_keeps_real_agents_out() {
    let replica = Replica::new();
    let flood = |names: std::ops::Range<u32>| {
        for name in names {
            replica.telemetry.record(opening("support", &format!("made-up-{name}")));
        }
    };
    replica.telemetry.record(opening("support", "early"));
    flood(0..100);
    let lines = replica.metrics().await.0.lines().count();
    flood(100..10_000);
    assert!(replica.metrics().await.0.lines().count() <= lines + 5, "only the gauges of the catalog may come late");

    replica.telemetry.record(opening("support", "early"));
    replica.telemetry.record(opening("sales", "newcomer"));
    for round in 10..20 {
        replica.telemetry.record(opening("support", "late"));
        flood(round * 1000..round * 1000 + 100);
    }
    let metrics = replica.metrics().await;
    let dollars = ["early", "newcomer", "late"].map(|agent| metrics.sum("cost_dollars_total", &[("agent", agent)]));
    assert_eq!(dollars, [2.0, 1.0, 8.0], "a late name has its label from its third conversation");
    assert_eq!(metrics.sum("cost_dollars_total", &[("tenant", "support")]), 11_012.0);
}

#[tokio::test]
async fn agents_in_every_tenant_leave_room_for_tenants_and_stay_within_the_budget() {
    for padding in [String::new(), "\"".repeat(110)] {
        let replica = Replica::new();
        for turn in 0..30_000 {
            let tenant = if turn < 20_000 { turn % 20 } else { turn % 1000 };
            let reason = Reason::ALL[turn / 7 % Reason::ALL.len()];
            replica.telemetry.record(Row {
                treatment: Treatment::ALL[turn / 11 % Treatment::ALL.len()],
                miss: Some(Miss { reason, tokens: 5, dollars: Some(1.0 / 3e5), ..Miss::default() }),
                ..opening(&format!("tenant-{tenant}"), &format!("agent-{}{padding}", turn % 601))
            });
        }
        let metrics = replica.metrics().await;
        assert!(metrics.0.len() < 1_000_000, "{} bytes", metrics.0.len());
        assert_eq!(metrics.sum("cost_dollars_total", &[]), 30_000.0);
        assert_eq!(metrics.sum("cost_dollars_total", &[("tenant", "tenant-20")]), 10.0);
    }
}
