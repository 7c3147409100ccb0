//! What a released version stored opens in this one, and its conversations go on.
//!
//! Each folder in `released/` is a state folder with `conversations.json` beside its files, and `redis.json` has the
//! same for Redis. This version's own are left in `target/tmp`, to be copied there when a stored type changes.
//! `WARMFRONT_BINARY` names another build to record them with.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::redis::Redis;
use crate::support::{Api, Block, Client, Launch, Provider, Proxy, Reply, catalog, json::Json, task};

const CONFIG: &str = "tools.deferred = [\"*\"]\njournal.retention = \"36500d\"\nledger.retention = \"36500d\"\n";
const TOOL: &str = "crm__get_contacts";
const FILES: [&str; 2] = ["journal.db", "ledger.db"];

/// Leaves a conversation on each API in mid-turn, after a load and a change of tools.
async fn begin_conversations(provider: &Provider, proxy: &mut Proxy) -> Value {
    let mut conversations = Vec::new();
    for api in Api::ALL {
        let mut client = Client::new(api, proxy.address()).with_tools(catalog::tools(2));
        let call = || Reply::blocks([Block::call(TOOL, task::ARGUMENTS)]);
        provider.script([Reply::blocks([Block::load(&[TOOL])]), call(), call()]);
        client.say("Find them.");
        client.step().await;
        client.tools.push(catalog::tool(20));
        client.step().await;
        conversations.push(json!({"last_call": provider.last_call().json(), "next_request": client.request()}));
    }
    proxy.signal("TERM");
    proxy.exited().await;
    conversations.into()
}

async fn record(folder: &Path) {
    let provider = Provider::start().await;
    let mut proxy = Launch::chosen().upstream(&provider).config(CONFIG).start();
    let conversations = begin_conversations(&provider, &mut proxy).await;
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).unwrap();
    for file in FILES {
        let database = rusqlite::Connection::open(proxy.state().join(file)).unwrap();
        database.execute("VACUUM INTO ?", [folder.join(file).to_str()]).unwrap();
    }
    fs::write(folder.join("conversations.json"), conversations.to_string()).unwrap();
}

async fn resume(folder: &Path) {
    let (provider, state) = (Provider::start().await, tempfile::tempdir().unwrap());
    for file in FILES {
        fs::copy(folder.join(file), state.path().join(file)).unwrap();
    }
    let proxy = Launch::built().upstream(&provider).config(CONFIG).state(state.path()).start();
    let report = proxy.admin("/report.json").await.json();
    assert_eq!([&report["totals"]["requests"], &report["totals"]["hidden_calls"]], [6, 3], "{folder:?}");

    let conversations: Value = serde_json::from_slice(&fs::read(folder.join("conversations.json")).unwrap()).unwrap();
    assert_conversations_go_on(&provider, &proxy, &conversations, folder).await;
}

async fn assert_conversations_go_on(provider: &Provider, proxy: &Proxy, conversations: &Value, folder: &Path) {
    assert_eq!(conversations.list().len(), Api::ALL.len());
    for (api, conversation) in Api::ALL.into_iter().zip(conversations.list()) {
        Client::new(api, provider.address()).post(api.path(), &conversation["last_call"]).await;
        let before = provider.last_call();
        Client::new(api, proxy.address()).send_body(&conversation["next_request"]).await.unwrap();
        assert_eq!(provider.last_call().prompt().divergence_from(before.prompt()), None, "{api:?} in {folder:?}");
    }
}

async fn record_in_redis(folder: &Path) {
    let (provider, redis) = (Provider::start().await, Redis::start().await);
    let mut proxy = Launch::chosen().upstream(&provider).config(CONFIG).flags(&["--redis", &redis.url()]).start();
    let conversations = begin_conversations(&provider, &mut proxy).await;
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("redis.json"), json!({"conversations": conversations, "keys": redis.dump()}).to_string())
        .unwrap();
}

async fn resume_from_redis(folder: &Path) {
    let (provider, redis) = (Provider::start().await, Redis::start().await);
    let recorded: Value = serde_json::from_slice(&fs::read(folder.join("redis.json")).unwrap()).unwrap();
    redis.restore(&recorded["keys"]);
    let proxy = Launch::built().upstream(&provider).config(CONFIG).flags(&["--redis", &redis.url()]).start();
    assert_conversations_go_on(&provider, &proxy, &recorded["conversations"], folder).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn conversations_that_any_release_left_in_redis_go_on() {
    let own = Path::new(env!("CARGO_TARGET_TMPDIR")).join("released-redis");
    record_in_redis(&own).await;
    resume_from_redis(&own).await;
    for folder in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released")).unwrap() {
        resume_from_redis(&folder.unwrap().path()).await;
    }
}

#[tokio::test]
async fn every_released_state_opens_and_its_conversations_go_on() {
    let own = Path::new(env!("CARGO_TARGET_TMPDIR")).join("released");
    record(&own).await;
    resume(&own).await;
    for folder in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released")).unwrap() {
        resume(&folder.unwrap().path()).await;
    }
}

#[tokio::test]
async fn a_ledger_of_format_1_is_read_as_it_is_and_upgraded_without_rewriting_a_row() {
    let state = tempfile::tempdir().unwrap();
    let path = state.path().join("ledger.db");
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released/1/ledger.db"), &path).unwrap();
    let ask = |query: &str| -> String {
        rusqlite::Connection::open(&path).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
    };
    let format = || ask("SELECT CAST(user_version AS TEXT) FROM pragma_user_version");
    let rows = || ask("SELECT group_concat(hex(entry)) FROM requests");
    let run = |words: &[&str]| -> Value {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_warmfront"));
        serde_json::from_slice(&command.args(words).args(["--json", "--state"]).arg(&path).output().unwrap().stdout)
            .unwrap()
    };

    let released_rows = rows();
    let report = run(&["report"]);
    assert_eq!(report["totals"]["requests"], 6);
    let id = ask("SELECT id FROM requests");
    assert_eq!(run(&["explain", &id])["id"], id);
    assert_eq!(format(), "1");

    let provider = Provider::start().await;
    let proxy = Launch::built().upstream(&provider).config(CONFIG).state(state.path()).start();
    crate::support::eventually("the upgrade", async || (format() == "2").then_some(())).await;
    assert_eq!(rows(), released_rows);
    assert_eq!(proxy.admin("/report.json").await.json()["misses"], report["misses"]);
}
