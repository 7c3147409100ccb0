//! `report --by`, and the promise that every output sums to the bill.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::cache::miss::{Miss, PinSaving, Reason};
use warmfront::ledger::report::period::timestamp;
use warmfront::ledger::row::Row;

use super::traffic::{DAY, HOUR, row};
use super::{Replica, assert_near, days_ago};
use crate::support::{Api, Client, Launch, Provider, catalog, json::Json, task};

type Record = BTreeMap<String, String>;

/// A request of a named agent, which cost a cent.
pub fn request_of(at: u64, tenant: &str, agent: &str) -> Row {
    Row {
        tenant: tenant.into(),
        agent: Digest::of(format!("{tenant} {agent}")),
        agent_name: agent.into(),
        dollars: Some(0.01),
        direct_dollars: Some(0.03),
        ..row(at, [100, 0, 0, 1])
    }
}

fn records(csv: &str) -> Vec<Record> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn column_sum(records: &[Record], column: &str) -> Value {
    records.iter().map(|record| record[column].parse::<f64>().unwrap()).sum::<f64>().into()
}

fn sum_of(lines: &Value, path: &str) -> Value {
    lines.list().iter().map(|line| line.pointer(path).unwrap().as_f64().unwrap()).sum::<f64>().into()
}

#[test]
fn any_columns_in_any_order_sum_to_the_bill_and_csv_says_what_json_does() {
    let replica = Replica::new();
    let start = days_ago(4);
    let mut rows = Vec::new();
    for number in 0..720 {
        let (tenant, agent) = (format!("team{}", number % 60), format!("agent{}", number % 7));
        let model = ["large", "small"][number as usize % 11 % 2].into();
        rows.push(Row { model, ..request_of(start + number * DAY / 240, &tenant, &agent) });
    }
    replica.store(rows);

    for by in ["day,tenant,agent,model", "model,day", "agent,tenant", "tenant", "day"] {
        let csv = replica.text(&["report", "--by", by, "--csv"]);
        assert!(csv.starts_with(&format!("{by},requests,")), "{csv}");
        let (records, json) = (records(&csv), replica.json(&["report", "--by", by]));
        assert_near(&column_sum(&records, "dollars"), 7.2, 1e-9);
        assert_near(&column_sum(&records, "direct_dollars"), 21.6, 1e-9);
        assert_eq!(column_sum(&records, "tokens_input"), 72_000.0);
        assert_near(&json["totals"]["dollars"], 7.2, 1e-9);
        assert_eq!(records.len(), json["rows"].list().len());
        for (record, row) in records.iter().zip(json["rows"].list()) {
            assert_eq!(record.len(), row.as_object().unwrap().len());
            for (column, cell) in record {
                match &row[column] {
                    Value::String(label) => assert_eq!(cell, label),
                    figure => assert_near(figure, cell.parse().unwrap(), 1e-9),
                }
            }
        }
        let text = replica.text(&["report", "--by", by]);
        assert_eq!(text.lines().filter(|line| line.contains('$')).count(), records.len() + 1, "{text}");
        assert!(text.lines().any(|line| line.contains("Total") && line.contains("$7.20")), "{text}");
    }
    assert_eq!(replica.json(&["report"])["tenants"].list().len(), 60);
    assert!(replica.text(&["report", "--csv"]).starts_with("day,tenant,agent,model,"));

    let [since, until] = [start + 18 * HOUR, start + DAY + 12 * HOUR].map(|at| timestamp(Time(at)).to_string());
    let days = replica.json(&["report", "--by", "day", "--since", &since, "--until", &until]);
    let days: Vec<_> = days["rows"].list().iter().map(|row| (row["day"].text(), row["requests"].count())).collect();
    assert_eq!(days, [(&since[..10], 60), (&until[..10], 120)]);
}

#[test]
fn floods_stay_bounded_and_sum_to_the_bill_and_leave_quiet_names_exact() {
    let replica = Replica::new();
    let start = days_ago(2);
    let mut rows = Vec::new();
    for number in 0..4000 {
        let at = start + number * 10;
        let miss = Miss {
            reason: Reason::HistoryChanged,
            tokens: 5,
            dollars: Some(0.001),
            pin_saving: Some(PinSaving { tokens: 5, dollars: Some(0.001) }),
            ..Miss::default()
        };
        let prefix = Digest::of(number.to_le_bytes());
        rows.push(Row {
            miss: Some(miss),
            prefix,
            prefix_tokens: 50,
            ..request_of(at, "noisy", &format!("a{number}"))
        });
        rows.push(Row { agent: prefix, ..request_of(at, "guessing", "") });
        rows.push(request_of(at, &format!("key-{number}"), "app"));
        if number % 20 == 0 {
            let quiet = request_of(at, &format!("team{}", number % 200), &format!("quiet{number}"));
            rows.push(Row { tokens: row(at, [1, 0, 0, 1]).tokens, ..quiet });
        }
    }
    replica.store(rows);

    let table = records(&replica.text(&["report", "--by", "tenant,agent", "--csv"]));
    assert!(table.len() < 8000, "{}", table.len());
    assert_near(&column_sum(&table, "dollars"), 122.0, 1e-9);
    assert_eq!(table.iter().filter(|row| row["agent"].starts_with("quiet") && row["dollars"] == "0.01").count(), 200);
    for tenant in ["noisy", "guessing"] {
        let own: Vec<_> = table.iter().filter(|row| row["tenant"] == tenant).cloned().collect();
        assert_near(&column_sum(&own, "dollars"), 40.0, 1e-9);
        assert_eq!(own.iter().filter(|row| row["agent"] == "(other)").count(), 1);
    }

    let report = replica.json(&["report"]);
    for list in ["models", "tenants", "workloads", "prefixes"] {
        assert_near(&sum_of(&report[list], "/totals/dollars"), 122.0, 1e-9);
    }
    assert_eq!(report["tenants"].list().last().unwrap()["tenant"], "(other)");
    assert_near(&sum_of(&report["misses"], "/loss/dollars"), 4.0, 1e-9);
    assert_near(&sum_of(&report["pin_system"], "/saving/dollars"), 4.0, 1e-9);

    let text = replica.text(&["report"]);
    let tenants = text.lines().skip_while(|line| !line.contains("Tenant")).take_while(|line| !line.is_empty());
    let billed = tenants.filter_map(|line| line.split('$').nth(1)?.trim().parse::<f64>().ok());
    assert_near(&billed.sum::<f64>().into(), 122.0, 1e-9);
}

#[test]
fn a_request_without_a_price_is_counted_and_never_looks_free() {
    let replica = Replica::new();
    let request = || request_of(Time::now().0, "acme", "bot");
    replica.store([request(), Row { model: "mystery".into(), dollars: None, direct_dollars: None, ..request() }]);

    let mystery = &records(&replica.text(&["report", "--by", "model", "--csv"]))[1];
    assert_eq!([&mystery["model"], &mystery["dollars"], &mystery["unpriced"]], ["mystery", "", "1"]);
    assert!(replica.json(&["report", "--by", "model"])["rows"][1]["dollars"].is_null());
    let text = replica.text(&["report", "--by", "model"]);
    assert!(text.lines().any(|line| line.contains("mystery") && line.contains("unpriced") && !line.contains('$')));
    for arguments in [&["report", "--by", "tenant"][..], &["report"]] {
        let text = replica.text(arguments);
        assert!(text.lines().any(|line| line.contains("acme") && line.contains("and 1 unpriced request")), "{text}");
    }
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_losses_stay_numbers() {
    let cases = [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" =1", "' =1"),
        ("\t=1", "'\\t=1"),
        ("a,\"b\"\n=c", "a,\"b\"\\n=c"),
        ("équipe-1", "équipe-1"),
    ];
    let replica = Replica::new();
    let named = |name: &str| Row { model: name.into(), dollars: Some(1.03), ..request_of(Time::now().0, name, name) };
    replica.store(cases.map(|(name, _)| named(name)));

    let table = records(&replica.text(&["report", "--csv"]));
    let json = replica.json(&["report", "--by", "tenant"]);
    for (name, cell) in cases {
        let row = table.iter().find(|row| row["tenant"] == cell).unwrap_or_else(|| panic!("{cell} in {table:?}"));
        assert_eq!([&row["agent"], &row["model"], &row["saved_dollars"]], [cell, cell, "-1"]);
        assert!(json["rows"].list().iter().any(|row| row["tenant"] == name));
    }
}

#[test]
fn a_mistake_in_the_arguments_is_named_and_an_empty_range_has_only_a_header() {
    let replica = Replica::new();
    replica.store([request_of(days_ago(2), "acme", "bot")]);
    for (arguments, cause) in [
        (&["report", "--by", "day,team"][..], "\"team\" is not one of day, tenant, agent and model"),
        (&["report", "--by", "day,day"], "\"day\" is named twice"),
        (&["report", "--by", ""], "is not one of"),
        (&["report", "--csv", "--json"], "cannot be used with"),
    ] {
        let output = replica.run(arguments);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains(cause), "{error}");
    }
    assert_eq!(replica.text(&["report", "--csv", "--since", "1h"]).lines().count(), 1);
    assert_eq!(replica.json(&["report", "--by", "day", "--since", "1h"])["rows"], json!([]));
}

#[test]
fn days_whose_rows_have_expired_keep_their_names_and_dollars() {
    let replica = Replica::prepared("", |config| config.ledger.retention = std::time::Duration::from_hours(48));
    let old = request_of(days_ago(300) + HOUR, "acme", "retired");
    let id = old.id.clone();
    replica.store([old]).store([request_of(Time::now().0, "acme", "bot")]);
    assert!(!replica.run(&["explain", &id]).status.success());

    let table = records(&replica.text(&["report", "--csv"]));
    let rows: Vec<_> = table.iter().map(|row| [&row["tenant"], &row["agent"], &row["dollars"]]).collect();
    assert_eq!(rows, [["acme", "retired", "0.01"], ["acme", "bot", "0.01"]]);
}

#[test]
fn a_ledger_of_the_first_release_is_exported_whole() {
    let replica = Replica::new();
    replica.store([request_of(Time::now().0, "acme", "bot")]);
    let released = format!("{}/released.db", replica.state());
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released/1/ledger.db"), &released).unwrap();

    let bill = replica.json(&["report", "--state", &released])["totals"]["dollars"].as_f64().unwrap();
    let table = records(&replica.text(&["report", "--csv", "--state", &released]));
    assert_eq!(column_sum(&table, "requests"), 7.0);
    assert_near(&column_sum(&table, "dollars"), bill, 1e-9);
}

#[tokio::test]
async fn the_export_of_a_running_proxy_equals_the_providers_bill() {
    let provider = Provider::start().await;
    let proxy = Launch::built().upstream(&provider).config("tenant_header = \"x-team\"").start();
    for (api, streamed) in Api::ways() {
        let client = Client::new(api, proxy.address()).streamed(streamed).with_tools(catalog::tools(30));
        let team = if streamed { "sales" } else { "support" };
        let mut client = client.with_header("x-team", team).with_header("x-warmfront-agent", "contacts");
        client.run(&task::call("crm__list_contacts")).await;
    }
    proxy.metrics_when("the last row", |metrics| metrics.sum("requests_total", &[]) == 12.0).await;
    // The admin port waits until every row is in the ledger.
    proxy.admin("/report.json").await;

    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_warmfront"));
    let output =
        command.args(["report", "--by", "tenant,agent", "--csv", "--state"]).arg(proxy.state()).output().unwrap();
    let table = records(&String::from_utf8(output.stdout).unwrap());
    let rows: Vec<_> = table.iter().map(|row| [&row["tenant"], &row["agent"], &row["requests"]]).collect();
    assert_eq!(rows, [["sales", "contacts", "6"], ["support", "contacts", "6"]]);
    assert_near(&column_sum(&table, "dollars"), provider.bill().dollars, 1e-6);
}
