//! The ledger, and what `report` and `explain` make of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::cache::miss::{Miss, Reason};
use warmfront::ledger::report::period::timestamp;
use warmfront::ledger::row::{Row, Treatment};
use warmfront::telemetry::Telemetry;

use super::traffic::{DAY, HOUR, MINUTE, any_row, call, offer, row, simulate};
use super::{Replica, assert_near, days_ago};
use crate::support::{Api, Client, Launch, Provider, catalog, eventually, task};

#[tokio::test]
async fn any_range_sums_exactly_its_rows_whether_rolled_up_or_not() {
    let replica = Replica::new();
    let start = days_ago(6);
    let [rolled, late] = [1, 2].map(|seed| simulate(seed, start, 4 * DAY, 300, 3));
    replica.store(rolled.clone());
    for row in &late {
        replica.telemetry.record(row.clone());
    }

    let mut random = StdRng::seed_from_u64(3);
    for longest in [90, 30 * 60, 96 * 60].repeat(4) {
        let since = start + random.random_range(0..2 * 24 * 60) * MINUTE;
        let until = since + random.random_range(1..longest) * MINUTE;
        let inside: Vec<_> = rolled.iter().chain(&late).filter(|row| (since..until).contains(&row.at.0)).collect();
        let dollars: f64 = inside.iter().filter_map(|row| row.dollars).sum();

        let query = format!("since={}&until={}", timestamp(Time(since)), timestamp(Time(until)));
        let report = replica.get_json(&format!("/report.json?{query}")).await;
        assert_eq!(report["totals"]["requests"], inside.len());
        assert_near(&report["totals"]["dollars"], dollars, 1e-9);
        let steps = report["timeline"]["steps"].as_array().unwrap();
        assert_near(&steps.iter().filter_map(|step| step["dollars"].as_f64()).sum::<f64>().into(), dollars, 1e-9);
        let plan = replica.get_json(&format!("/plan.json?{query}")).await;
        assert_near(&plan["models"][0]["dollars"].as_f64().unwrap_or_default().into(), dollars, 1e-9);
    }
}

#[test]
fn a_minute_that_grows_from_quiet_to_busy_keeps_every_row() {
    let replica = Replica::new();
    let at = days_ago(1) + MINUTE;
    for batch in 1..=3 {
        let report = replica.store((0..300).map(|_| row(at, [1, 0, 0, 1]))).json(&["report"]);
        assert_eq!([&report["totals"]["requests"], &report["workloads"][0]["totals"]["requests"]], [300 * batch; 2]);
    }
}

#[test]
fn folders_add_up_and_two_processes_on_one_folder_count_each_row_once() {
    let one = Replica::new();
    let other = Replica::new();
    let now = Time::now().0;
    let overlapping = Telemetry::open(&one.config).unwrap();
    let elsewhere = row(now, [1, 0, 0, 1]);
    let id = elsewhere.id.clone();
    other.store([elsewhere]);
    for _ in 0..3 {
        overlapping.record(row(now, [1, 0, 0, 1]));
        one.store([row(now, [1, 0, 0, 1])]);
        overlapping.flush();
    }
    assert_eq!(one.json(&["report", "--state", other.state(), "--state", one.state()])["totals"]["requests"], 7);
    assert_eq!(one.json(&["explain", &id, "--state", other.state()])["id"], id);
    let absent = one.run(&["explain", &id]);
    assert!(!absent.status.success() && String::from_utf8_lossy(&absent.stderr).contains("another replica"));
}

#[test]
fn the_report_owns_up_to_losses_and_tells_estimates_from_measurements() {
    let replica = Replica::new();
    let now = Time::now().0;
    let treated = |treatment, dollars, direct| Row {
        treatment,
        opens: treatment != Treatment::KeepWarm,
        dollars: Some(dollars),
        direct_dollars: direct,
        ..row(now, [9, 0, 0, 1])
    };
    replica.store([
        treated(Treatment::Optimized, 3.0, Some(2.0)),
        treated(Treatment::Holdout, 2.0, Some(2.0)),
        treated(Treatment::LeftAlone, 1.0, Some(1.0)),
        treated(Treatment::KeepWarm, 0.25, None),
        Row { optimized_dollars: Some(1.0), ..treated(Treatment::Observed, 4.0, Some(4.0)) },
    ]);
    assert_eq!(replica.json(&["report"])["totals"]["saved_dollars"], -1.25);
    let text = replica.text(&["report"]);
    for finding in [
        "an estimated $1.25 more than going direct",
        "would save an estimated $3.00 (75%)",
        "$3.00 optimized and $2.00 held out",
        "too few to rely on",
        "1 workload left alone",
        "Keep-warm spent $0.25",
    ] {
        assert!(text.contains(finding), "{finding} is not in:\n{text}");
    }
}

#[test]
fn a_miss_comes_with_its_place_its_price_and_a_fix() {
    let replica = Replica::new();
    let miss = Miss {
        reason: Reason::SystemChanged,
        place: "system.1".into(),
        volatile: true,
        tokens: 9,
        dollars: Some(0.5),
        ..Miss::default()
    };
    let missed =
        |agent: u8| Row { agent: Digest([agent; 16]), miss: Some(miss.clone()), ..row(Time::now().0, [0, 0, 9, 1]) };
    replica.store((0..4).map(missed));
    let dearest = &replica.json(&["report"])["misses"][0];
    assert_eq!(dearest["loss"]["dollars"], 2.0, "a prompt that keeps changing is one fault");
    let text = replica.text(&["explain", dearest["example"].as_str().unwrap()]);
    assert!(
        ["system_changed", "system.1", "$0.50", "every request", "Move that"].iter().all(|part| text.contains(part)),
        "{text}"
    );
}

#[tokio::test]
async fn the_catalog_keeps_versions_uses_and_owners_and_flags_a_broken_contract() {
    let replica = Replica::with_settings("[tools.owners]\n\"crm__*\" = \"sales\"");
    let start = days_ago(2);
    let schema = |required: &str| format!(r#"{{"type":"object","properties":{{"id":{{}}}},"required":[{required}]}}"#);
    let used = |at, tenant: &str, required| {
        let tools = offer(&[("crm__get_contact", &schema(required)), ("bad name!", &schema(""))]);
        let calls = vec![call(&tools.tools[0])];
        Row { tenant: tenant.into(), opens: true, calls, offer: Some(tools), ..row(at, [9, 0, 0, 1]) }
    };
    replica.store([used(start, "acme", ""), used(start + HOUR, "acme", ""), used(start + 2 * HOUR, "acme", "\"id\"")]);
    replica.store([used(start + 3 * HOUR, "globex", "\"id\"")]);

    let report = replica.json(&["report"]);
    let tool = &report["catalog"]["tools"][0];
    assert_eq!([&tool["name"], &tool["tenant"], &tool["owner"]], ["crm__get_contact", "acme", "sales"]);
    assert_eq!(tool["versions"][0]["first_used"], json!(timestamp(Time(start))));
    assert_eq!(tool["versions"][0]["last_used"], json!(timestamp(Time(start + HOUR))));
    assert!(tool["versions"][1]["breaks"][0].as_str().unwrap().contains("required"), "{tool}");
    assert_eq!(report["catalog"]["incompatible_count"], 1, "tenants do not share names");
    let offered = &report["workloads"][0]["tools"];
    assert_eq!(
        [&offered[0]["calls"], &offered[0]["resident"], &offered[1]["resident"]],
        [&json!(3), &json!(true), &json!(false)]
    );
    eventually("the catalog's gauges", async || {
        let metrics = replica.metrics().await;
        let errors = metrics.sum("tool_lint_findings", &[("severity", "error")]);
        (metrics.sum("tool_incompatible_versions", &[]) == 1.0 && errors == 2.0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_audit_log_is_private_and_survives_rotation() {
    let replica = Replica::with_settings("[gate]\naudit_log = \"audit.jsonl\"");
    let (path, tools) = (replica.folder.path().join("audit.jsonl"), offer(&[("lookup", "{}")]));
    for _ in 0..2 {
        let row = Row { calls: vec![call(&tools.tools[0])], ..any_row() };
        let expected = json!({
            "time": timestamp(row.at), "request_id": row.id, "tenant": "acme", "tool": "lookup",
            "schema_version": tools.tools[0].identity.short(), "call_id": "toolu_1", "decision": "valid",
        });
        replica.store([row]);
        assert_eq!(serde_json::from_slice::<Value>(&fs::read(&path).unwrap()).unwrap(), expected);
        for file in ["audit.jsonl", "ledger.db", "ledger.db-wal"] {
            assert_eq!(fs::metadata(replica.folder.path().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
        }
        fs::remove_file(&path).unwrap();
    }
    assert_eq!(replica.metrics().await.sum("audit_lines_total", &[("result", "written")]), 2.0);
}

#[test]
fn rows_past_the_retention_time_go_and_later_ones_still_count() {
    let replica = Replica::prepared("", |config| config.ledger.retention = Duration::from_hours(48));
    let old = Row { offer: Some(offer(&[("lookup", "{}")])), ..row(days_ago(4), [1, 0, 0, 1]) };
    let id = old.id.clone();
    replica.store([old]).store([any_row()]);
    let report = replica.json(&["report", "--since", "3d"]);
    assert_eq!([&report["totals"]["requests"], &report["catalog"]["tool_count"]], [1, 0]);
    assert!(!replica.run(&["explain", &id]).status.success());
}

#[test]
fn past_its_size_the_ledger_drops_its_oldest_rows() {
    let replica = Replica::with_settings("ledger.max_size = \"1MB\"");
    let start = days_ago(1);
    let rows: Vec<_> = (0..12_000).map(|number| row(start + number * 100, [1, 0, 0, 1])).collect();
    let [oldest, newest] = [0, rows.len() - 1].map(|at| rows[at].id.clone());
    replica.store(rows);
    // Each flush deletes only a portion of the surplus.
    for _ in 0..12 {
        replica.telemetry.flush();
    }
    assert_eq!([oldest, newest].map(|id| replica.run(&["explain", &id]).status.success()), [false, true]);
}

#[test]
fn the_newest_rows_stay_however_small_the_ledger_must_be() {
    let replica = Replica::with_settings("ledger.max_size = \"1KB\"");
    assert_eq!(replica.store([any_row()]).json(&["report"])["totals"]["requests"], 1);
}

#[test]
fn a_ledger_that_is_moved_in_use_keeps_its_rows() {
    let replica = Replica::new();
    replica.store([any_row()]);
    let moved = format!("{}/old.db", replica.state());
    fs::rename(replica.folder.path().join("ledger.db"), &moved).unwrap();
    let report = replica.store([row(Time::now().0, [2, 0, 0, 1])]).json(&["report", "--state", &moved]);
    assert_eq!(report["totals"]["requests"], 2);
}

#[test]
fn a_ledger_that_is_deleted_in_use_begins_again() {
    for files in [&["ledger.db"][..], &["ledger.db", "ledger.db-wal", "ledger.db-shm"]] {
        let replica = Replica::new();
        replica.store([any_row()]);
        for file in files {
            fs::remove_file(replica.folder.path().join(file)).unwrap();
        }
        assert_eq!(replica.store([row(Time::now().0, [2, 0, 0, 1])]).json(&["report"])["totals"]["requests"], 1);
    }
}

#[test]
fn a_ledger_and_its_copy_are_not_counted_twice() {
    let replica = Replica::new();
    replica.store([any_row()]);
    let copy = format!("{}/copy.db", replica.state());
    rusqlite::Connection::open(replica.folder.path().join("ledger.db"))
        .unwrap()
        .execute("VACUUM INTO ?", [&copy])
        .unwrap();
    let output = replica.store([any_row()]).run(&["report", "--state", &copy]);
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("is a copy of"));
}

#[test]
fn a_damaged_ledger_is_kept_aside_and_a_new_one_begun() {
    let damage = "not a database".repeat(100);
    let replica = Replica::prepared("", |config| fs::write(config.state.join("ledger.db"), damage).unwrap());
    assert_eq!(replica.store([any_row()]).json(&["report"])["totals"]["requests"], 1);
    let mut names = fs::read_dir(replica.state()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.any(|name| name.to_string_lossy().starts_with("ledger.db.unusable-")));
}

#[tokio::test]
async fn a_ledger_that_cannot_be_written_loses_only_rows_counts_them_and_recovers() {
    let replica = Replica::prepared("", |config| fs::create_dir(config.state.join("ledger.db")).unwrap());
    let metrics = replica.store([any_row()]).metrics().await;
    assert_eq!([metrics.sum("ledger_rows_total", &[("result", "lost")]), metrics.sum("ledger_up", &[])], [1.0, 0.0]);
    assert!(metrics.sum("cost_dollars_total", &[]) > 0.0);

    fs::remove_dir(replica.folder.path().join("ledger.db")).unwrap();
    let metrics = replica.store([any_row()]).metrics().await;
    assert_eq!([metrics.sum("ledger_rows_total", &[("result", "written")]), metrics.sum("ledger_up", &[])], [1.0, 1.0]);
    assert!(replica.get("/", &[]).await.body.contains("The ledger lost rows"));
}

#[tokio::test]
async fn the_report_of_a_running_proxy_equals_the_providers_bill() {
    let provider = Provider::start().await;
    let proxy = Launch::built().upstream(&provider).start();
    for (api, streamed) in Api::ways() {
        let mut client = Client::new(api, proxy.address()).streamed(streamed).with_tools(catalog::tools(30));
        client.run(&task::call("crm__list_contacts")).await;
    }
    proxy.metrics_when("the last row", |metrics| metrics.sum("requests_total", &[]) == 12.0).await;
    let report = proxy.admin("/report.json").await.json();
    assert_near(&report["totals"]["dollars"], provider.bill().dollars, 1e-6);
    assert_eq!([&report["totals"]["conversations"], &report["totals"]["tool_calls"]], [6, 6]);
    assert_eq!(report["workloads"][0]["tools"][0]["name"], "crm__list_contacts");
}
