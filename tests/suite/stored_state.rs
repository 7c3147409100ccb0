//! What is stored outlasts a wrong clock, a roll-back, and a tenant that floods the journal.

use std::fs;

use rusqlite::Connection;
use warmfront::base::digest::Digest;
use warmfront::config::Config;
use warmfront::store::{self, Owner, Record, Write};

use crate::harness::*;
use crate::store::{read, record};

const FORTY_DAYS: i64 = 40 * 86_400;
/// Long enough for the journal and the ledger to have looked for expired records.
const UPKEEP: Duration = Duration::from_millis(1200);

fn number(proxy: &Proxy, file: &str, query: &str) -> i64 {
    Connection::open(proxy.state().join(file)).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
}

fn rows(proxy: &Proxy) -> i64 {
    number(proxy, "ledger.db", "SELECT count(*) FROM requests")
}

fn records(proxy: &Proxy) -> i64 {
    number(proxy, "journal.db", "SELECT count(*) FROM records WHERE NOT forever")
}

async fn stop(proxy: &mut Proxy) {
    proxy.signal("TERM");
    proxy.exited().await;
}

/// A client whose first tool is described differently in each request.
fn varying(client: &Client, request: usize) -> Client {
    let mut client = Client { history: Vec::new(), key: "sk-busy".into(), ..client.clone() };
    client.tools[0].description = format!("It is minute {request}.");
    client.say("Hello.");
    client
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_clock_that_jumps_either_way_erases_nothing_even_at_a_start() {
    agent_on_vendors()
        .streamed(false)
        .with_machine()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            for (seconds, tool) in [(FORTY_DAYS, OTHER_DEFERRED_TOOL), (-FORTY_DAYS, "crm__list_contacts")] {
                fixture.machine.as_ref().unwrap().misset_clock(seconds);
                tokio::time::sleep(UPKEEP).await;
                stop(&mut fixture.proxy).await;
                fixture.proxy.restart();
                fixture.assert_can_call(tool).await;
                tokio::time::sleep(UPKEEP).await;
                fixture.machine.as_ref().unwrap().misset_clock(0);
                tokio::time::sleep(UPKEEP).await;
            }
            stop(&mut fixture.proxy).await;
            assert_eq!(rows(&fixture.proxy), 6);
            fixture.proxy.restart();
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn after_a_long_downtime_the_old_expires_and_the_new_stays() {
    let config = "journal.retention = \"1h\"\nledger.retention = \"1h\"\n";
    let mut fixture = proxy_with(config).with_machine().start(Api::Messages, false).await;
    // What is dated in the far future must not hold up the expiry of what came after it.
    fixture.machine.as_ref().unwrap().misset_clock(100 * FORTY_DAYS);
    fixture.client_with(|client| client.key = "sk-early".into()).step().await;
    tokio::time::sleep(UPKEEP).await;
    fixture.machine.as_ref().unwrap().misset_clock(0);
    fixture.assert_serves().await;
    tokio::time::sleep(UPKEEP).await;
    stop(&mut fixture.proxy).await;

    fixture.advance_clocks(Duration::from_hours(48));
    let yesterday = fixture.machine.as_ref().unwrap().now().as_millis() - 86_400_000;
    fixture.proxy.restart();
    fixture.assert_serves().await;
    let proxy = &fixture.proxy;
    let old_rows = format!("SELECT count(*) FROM requests WHERE at < {yesterday}");
    let old_records = format!("SELECT count(*) FROM records WHERE NOT forever AND written < {yesterday}");
    assert_eq!(number(proxy, "ledger.db", &old_rows), 1);
    eventually("the old to expire", async || {
        (number(proxy, "ledger.db", &old_rows) + number(proxy, "journal.db", &old_records) == 0).then_some(())
    })
    .await;
    assert_eq!(rows(proxy), 2);
    assert!(records(proxy) > 0);
}

#[test]
fn a_newer_ledger_stops_the_start_and_is_left_untouched() {
    for journal_mode in ["DELETE", "WAL"] {
        let folder = tempfile::tempdir().unwrap();
        let newer = Connection::open(folder.path().join("ledger.db")).unwrap();
        // A process that was killed leaves its log behind.
        newer.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        newer.execute_batch(&format!("PRAGMA journal_mode = {journal_mode}; PRAGMA user_version = 99;")).unwrap();
        drop(newer);
        let contents =
            || ["ledger.db", "ledger.db-wal", "journal.db"].map(|name| fs::read(folder.path().join(name)).ok());
        let before = contents();

        // The port is taken, so that a proxy that wrongly gets past the ledger also ends.
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap().to_string();
        let mut command = Command::new(env!("CARGO_BIN_EXE_warmfront"));
        command.args(["serve", "--listen", &address, "--admin", &address, "--upstream"]);
        let output =
            command.arg(format!("anthropic=http://{address}")).arg("--state").arg(folder.path()).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains("ledger.db: it has format 99"), "{error}");
        assert!(contents() == before, "{journal_mode}");
    }
}

#[tokio::test]
async fn a_tool_list_that_varies_stores_only_what_is_new() {
    for api in Api::ALL {
        let provider = Provider::start().await;
        let mut proxy = Launch::built().upstream(&provider).config(ALL_RESIDENT).start();
        let mut client = Client::new(api, proxy.address()).with_tools(catalog::tools(40));
        for tool in &mut client.tools {
            tool.description += &prose(500);
        }
        let whole_list = client.request().to_string().len() as i64;
        for request in 0..20 {
            varying(&client, request).step().await;
        }
        stop(&mut proxy).await;
        let stored = number(&proxy, "journal.db", "SELECT sum(length(value)) FROM records");
        assert!((whole_list / 2..whole_list * 3).contains(&stored), "{api:?} stored {stored} for {whole_list}");
    }
}

#[tokio::test]
async fn a_flood_evicts_only_its_own_tenant_and_is_counted() {
    agent_on_vendors()
        .config(&format!("journal.max_size = \"1MB\"\n{SERVER_TOOLS_DEFERRED}"))
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            let before = fixture.prompt();
            for request in 0..40 {
                let mut busy = varying(&fixture.client, request);
                busy.tools[0].description += &prose(10_000);
                busy.step().await;
            }
            let live = [("state", "live")];
            fixture
                .proxy
                .metrics_when("evictions", |metrics| metrics.sum("journal_evictions_total", &live) > 0.0)
                .await;
            fixture.proxy.restart();
            fixture.assert_goes_on().await;
            assert_eq!(fixture.prompt().divergence_from(&before), None);
        })
        .await;
}

#[tokio::test]
async fn a_conversation_in_use_outlasts_its_own_tenants_newer_ones() {
    let matrix = agent_on(Api::Messages).config(&format!("journal.max_size = \"1MB\"\n{SERVER_TOOLS_DEFERRED}"));
    let mut fixture = matrix.start(Api::Messages, false).await;
    fixture.assert_can_call(DEFERRED_TOOL).await;
    let before = fixture.prompt();
    for request in 0..60 {
        let mut other = Client { key: fixture.client.key.clone(), ..varying(&fixture.client, request) };
        other.tools[0].description += &prose(10_000);
        other.step().await;
        if request % 5 == 0 {
            fixture.client.run("Go on.").await;
        }
    }
    fixture.proxy.restart();
    fixture.assert_goes_on().await;
    assert_eq!(fixture.prompt().divergence_from(&before), None);
}

#[tokio::test]
async fn a_record_that_two_tenants_share_does_not_go_with_the_one_that_floods() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config { state: folder.path().into(), ..Config::default() };
    config.journal.max_size = 1 << 20;
    let store = store::open(&config).await.unwrap();
    let put = async |tenant: &str, key: &str| {
        let record = record(key, &"x".repeat(10_000), Write::IfAbsent).remove(0);
        store.put(vec![Record { owner: Owner::of(Digest::of(tenant)), ..record }]).await.unwrap();
    };
    for (tenant, key) in
        [("busy", "busy first"), ("quiet", "busy first"), ("quiet", "quiet first"), ("busy", "quiet first")]
    {
        put(tenant, key).await;
    }
    for key in 0..300 {
        put("busy", &key.to_string()).await;
    }
    for (key, is_kept) in [("busy first", true), ("quiet first", true), ("0", false), ("299", true)] {
        assert_eq!(read(&*store, key).await.is_some(), is_kept, "{key}");
    }
}
