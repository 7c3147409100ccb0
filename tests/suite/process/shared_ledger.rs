//! Replicas that write one ledger in PostgreSQL, through its outages.

use std::fs;
use std::process::Output;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;
use crate::support::postgres::Postgres;
use crate::support::redis::Redis;
use crate::support::sockets::{Identity, Listener};

fn replica(provider: &Provider, url: &str) -> Launch {
    Launch::built().upstream(provider).config(ALL_DEFERRED).env("RUST_LOG", "trace").flags(&["--ledger", url])
}

fn run(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_warmfront")).args(arguments).output().unwrap()
}

fn json_from(url: &str, arguments: &[&str]) -> Value {
    let output = run(&[arguments, &["--json", "--ledger", url]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Sends one request on each API, streamed and not.
async fn send_six(proxy: &Proxy) {
    for (api, streamed) in Api::ways() {
        greeting(api, streamed, proxy).step().await;
    }
}

/// A conversation of two requests, whose tool is deferred.
async fn converse(client: &mut Client) {
    client.run(&task::call("crm__list_contacts")).await;
}

async fn wait_for_gauge(proxy: &Proxy, name: &str, value: f64) {
    proxy.metrics_when(&format!("{name} to be {value}"), |metrics| metrics.sum(name, &[]) == value).await;
}

/// Waits until the replicas have nothing left to write, and checks that the ledger has each request once.
async fn assert_exact(postgres: &Postgres, replicas: &[&Proxy], provider: &Provider, requests: usize) {
    for proxy in replicas {
        let is_done = |metrics: &Metrics| {
            metrics.sum("ledger_rows_total", &[("result", "written")]) == metrics.sum_or_zero("requests_total", &[])
                && metrics.sum("in_flight_requests", &[]) + metrics.sum("ledger_spooled_rows", &[]) == 0.0
                && metrics.sum("ledger_up", &[]) == 1.0
        };
        proxy.metrics_when("every row to arrive", is_done).await;
        assert!(!proxy.logs().contains("canary"));
    }
    assert_eq!(postgres.ask("SELECT count(*), count(DISTINCT id) FROM requests"), format!("{requests}|{requests}"));
    let totals = &json_from(&postgres.url(), &["report"])["totals"];
    assert_eq!(totals["requests"], requests);
    assert_close(totals["dollars"].as_f64().unwrap(), provider.bill().dollars, 1e-6);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_replica_and_each_command_cover_the_fleet() {
    let (postgres, provider) = (Postgres::start(), Provider::start().await);
    let url = postgres.url();
    let by_flag = replica(&provider, &url).start();
    let by_variable = Launch::built().upstream(&provider).env("WARMFRONT_LEDGER", &url).start();
    let mut by_file = Launch::built().upstream(&provider).config(&format!("ledger.url = {url:?}")).start();
    converse(&mut Client::new(Api::Messages, by_flag.address()).with_tools(catalog::tools(30))).await;
    send_six(&by_variable).await;
    let answer = greeting(Api::Chat, true, &by_file).step().await;
    by_file.signal("TERM");
    assert!(by_file.exited().await.success() && !by_file.state().join("ledger.db").exists());
    assert_exact(&postgres, &[&by_flag, &by_variable], &provider, 9).await;

    let id = answer.response.header("x-warmfront-request-id").unwrap();
    assert_eq!(json_from(&url, &["explain", id])["id"], id);
    // The first has been rolled up, at its replica's shutdown, and the second has not.
    let later = greeting(Api::Chat, false, &by_variable).step().await;
    by_variable.admin("/report.json").await;
    for response in [&answer.response, &later.response] {
        let found = json_from(&url, &["explain", response.header("x-request-id").unwrap()]);
        assert_eq!(found["id"], response.header("x-warmfront-request-id").unwrap());
    }
    assert!(json_from(&url, &["plan"]).to_string().contains(Api::Responses.model()));
    for proxy in [&by_flag, &by_variable] {
        assert_eq!(proxy.admin("/report.json").await.json()["catalog"]["tool_count"], 30);
        assert!(proxy.admin("/").await.text().contains("10 requests"));
        assert_eq!(proxy.admin(&format!("/explain?id={id}")).await.status, 200);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_outlast_a_start_while_it_is_down_a_crash_and_a_restart_of_the_proxy() {
    let (postgres, provider) = (Postgres::create(), Provider::start().await);
    let [mut one, other] = [(); 2].map(|()| replica(&provider, &postgres.url()).start());
    converse(&mut Client::new(Api::Messages, one.address()).with_tools(catalog::tools(30))).await;
    wait_for_gauge(&one, "ledger_spooled_rows", 2.0).await;
    assert_eq!(one.metrics().await.sum("ledger_up", &[]), 0.0);
    let page = one.admin("/").await.text();
    assert!(page.contains(&postgres.host()) && !page.contains("canary"), "{page}");
    postgres.resume();
    assert_exact(&postgres, &[&one, &other], &provider, 2).await;
    assert_eq!(json_from(&postgres.url(), &["report"])["catalog"]["tool_count"], 30);

    send_six(&other).await;
    postgres.crash();
    send_six(&other).await;
    send_six(&one).await;
    wait_for_gauge(&one, "ledger_spooled_rows", 6.0).await;
    one.restart();
    postgres.resume();
    assert_exact(&postgres, &[&one, &other], &provider, 20).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_shutdown_waits_a_while_and_then_leaves_its_rows_for_import() {
    let (postgres, provider) = (Postgres::create(), Provider::start().await);
    let [mut early, mut late] = [(); 2].map(|()| replica(&provider, &postgres.url()).start());
    send_six(&early).await;
    send_six(&late).await;
    early.signal("TERM");
    assert!(early.exited().await.success() && early.logs().contains("have not reached PostgreSQL"));
    late.signal("TERM");
    postgres.resume();
    assert!(late.exited().await.success());
    assert_eq!(postgres.ask("SELECT count(*) FROM requests"), "6");

    let spool = early.state().join("spool");
    assert!(run(&["import", spool.to_str().unwrap(), "--ledger", &postgres.url()]).status.success());
    assert_eq!(postgres.ask("SELECT count(*) FROM requests"), "12");
    early.restart();
    assert_exact(&postgres, &[&early], &provider, 12).await;
}

/// Relays a connection. While `losses` is above zero, it hangs up in place of the answer to the commit of a row.
async fn relay(mut client: TcpStream, server: String, losses: Arc<AtomicUsize>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let (mut question, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut has_inserted, mut is_committing) = (false, false);
    loop {
        tokio::select! {
            Ok(length @ 1..) = client.read(&mut question) => {
                let text = String::from_utf8_lossy(&question[..length]);
                has_inserted |= text.contains("INSERT INTO requests");
                is_committing = text.contains("COMMIT\0") && std::mem::take(&mut has_inserted);
                server.write_all(&question[..length]).await?;
            }
            Ok(length @ 1..) = server.read(&mut answer) => {
                if is_committing && losses.load(Ordering::SeqCst) > 0 {
                    losses.fetch_sub(1, Ordering::SeqCst);
                    return Ok(());
                }
                client.write_all(&answer[..length]).await?;
            }
            else => return Ok(()),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_answer_is_lost_counts_once() {
    let (postgres, provider) = (Postgres::start(), Provider::start().await);
    // The first loss is of new rows, and the second of their delivery from the spool.
    let losses = Arc::new(AtomicUsize::new(2));
    let (host, remaining) = (postgres.host(), losses.clone());
    let listener = Listener::start(move |client| {
        let relaying = relay(client, host.clone(), remaining.clone());
        async move { drop(relaying.await) }
    })
    .await;
    let proxy = replica(&provider, &Postgres::url_at(&listener.host)).start();
    send_six(&proxy).await;
    assert_exact(&postgres, &[&proxy], &provider, 6).await;
    assert_eq!(losses.load(Ordering::SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_never_answers_fails_no_request_and_a_full_spool_is_counted() {
    let (silent, provider) = (Listener::silent().await, Provider::start().await);
    let launch = replica(&provider, &format!("{}?connect_timeout=1", Postgres::url_at(&silent.host)));
    let [roomy, full] = [launch.clone().start(), launch.config("ledger.max_size = \"1KB\"").start()];
    send_six(&roomy).await;
    send_six(&full).await;
    wait_for_gauge(&roomy, "ledger_spooled_rows", 6.0).await;
    full.metrics_when("the losses", |metrics| metrics.sum("ledger_rows_total", &[("result", "lost")]) == 6.0).await;
    assert!(roomy.logs().contains("did not answer") && full.logs().contains("ledger.max_size"));
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("mysql://me:canary@127.0.0.1:0/x", "postgres://USER"),
        ("postgres://me:a@canary@127.0.0.1:0/x", "percent-encoded"),
        ("postgres://me:canary@127.0.0.1:0/x?sslmode=always", "verify-full"),
        ("postgres://me:canary@127.0.0.1:0/x?colour=red", "colour"),
        ("postgres://me:canary@/x", "no host"),
    ] {
        for command in [&["serve"][..], &["report"], &["plan"], &["explain", "1"], &["import"]] {
            let output = run(&[command, &["--ledger", url]].concat());
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.code() == Some(2) && error.contains(cause) && !error.contains("canary"), "{error}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_checks_what_sslmode_asks_for_and_each_refusal_names_its_cause() {
    let (postgres, identity, stranger) = (Postgres::start(), Identity::new(), Identity::new());
    let error_of = |url: &str| String::from_utf8(run(&["report", "--ledger", url]).stderr).unwrap();
    let url = postgres.url();
    assert!(error_of(&url).contains("holds no ledger"));
    assert!(error_of(&format!("{url}?sslmode=require")).contains("does not support TLS"));
    let refusal = error_of(&url.replace("canary", "canary2"));
    assert!(refusal.contains("password authentication failed") && !refusal.contains("canary"), "{refusal}");

    postgres.crash();
    let [certificate, key] = [("cert", &identity.certificate), ("key", &identity.key)]
        .map(|(name, path)| postgres.add_file(name, &fs::read(path).unwrap()));
    let rules = postgres.add_file("rules", b"hostssl all all 127.0.0.1/32 scram-sha-256\n");
    postgres.configure(&format!("ssl = on\nssl_cert_file = '{}'", certificate.display()));
    postgres.configure(&format!("ssl_key_file = '{}'\nhba_file = '{}'", key.display(), rules.display()));
    postgres.resume();
    let [ours, theirs] = [&identity, &stranger].map(|identity| format!("sslrootcert={}", identity.authority.display()));
    let provider = Provider::start().await;
    let proxy = replica(&provider, &format!("{url}?sslmode=verify-full&{ours}")).start();
    send_six(&proxy).await;
    assert_exact(&postgres, &[&proxy], &provider, 6).await;

    let misnamed = url.replace("127.0.0.1", "localhost");
    assert_eq!(error_of(&format!("{misnamed}?sslmode=verify-ca&{ours}")), "");
    assert_eq!(error_of(&format!("{url}?sslmode=require&channel_binding=require")), "");
    for refused in [
        format!("{misnamed}?sslmode=verify-full&{ours}"),
        format!("{url}?sslmode=verify-full"),
        format!("{url}?sslmode=verify-ca&{theirs}"),
        format!("{url}?sslmode=require&{theirs}"),
    ] {
        assert!(error_of(&refused).contains("invalid peer certificate"), "{refused}");
    }
    postgres.ask("UPDATE warmfront_format SET format = 99");
    assert!(error_of(&url).contains("it has format 99"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and redis-server"]
async fn each_replica_counts_the_fleets_dependent_conversations_once() {
    let (postgres, redis, provider) = (Postgres::start(), Redis::start().await, Provider::start().await);
    for (flag, url) in [("--redis", redis.url()), ("--ledger", postgres.url())] {
        let replicas =
            [(); 2].map(|()| Launch::built().upstream(&provider).config(ALL_DEFERRED).flags(&[flag, &url]).start());
        for (number, proxy) in replicas.iter().enumerate() {
            let mut client = Client::new(Api::Messages, proxy.address()).with_tools(catalog::tools(30 + number));
            client.say(&format!("This is conversation {number}."));
            client.step().await;
            converse(&mut client).await;
            // Only with Redis can a conversation go on at another replica.
            if flag == "--redis" {
                client.address = replicas[1 - number].address();
                converse(&mut client).await;
            }
        }
        for proxy in &replicas {
            let count = |metrics: &Metrics| metrics.sum("dependent_conversations", &[("window", "1h")]);
            proxy.metrics_when("both conversations", |metrics| count(metrics) == 2.0).await;
        }
    }
}
