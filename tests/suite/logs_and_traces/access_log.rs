//! One JSON line for every request, whatever became of it and whatever becomes of the file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

/// A folder with an access log in it, and the setting that names the log.
struct Log {
    path: PathBuf,
    setting: String,
    _folder: tempfile::TempDir,
}

impl Log {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("access.jsonl");
        Self { setting: format!("access_log = {path:?}\n"), path, _folder: folder }
    }
}

/// A proxy whose standard output goes to this path. The harness reads its standard error instead.
fn with_stdout_in(path: &Path, provider: &Provider) -> Proxy {
    let shell = Launch::new("sh").leading("-c").leading(r#"exec "$0" "$@" 2>&1 >"$OUTPUT""#);
    let launch = shell.leading(env!("CARGO_BIN_EXE_warmfront")).env("OUTPUT", path.to_str().unwrap());
    launch.upstream(provider).flags(&["--access-log", "-"]).start()
}

#[tokio::test]
async fn a_line_has_the_ids_the_names_and_the_whole_bill() {
    let log = Log::new();
    let config = format!("{}tenant_header = \"x-tenant\"\n{SERVER_TOOLS_DEFERRED}", log.setting);
    agent_on_every_upstream()
        .config(&config)
        .run(async |fixture| {
            let tenant = r#"a "team" \n"#;
            let client = fixture.client_asking(&task::call(DEFERRED_TOOL)).with_header("x-tenant", tenant);
            let mut client =
                client.with_header("x-warmfront-agent", "refunds").with_header("traceparent", &traceparent(false));
            let answer = client.step().await;

            let line = line_of(&log.path, &answer.response).await;
            let expected = json!({
                "trace_id": TRACE_ID, "reply_id": answer.body["id"], "method": "POST", "path": fixture.api.path(),
                "tenant": tenant, "agent_name": "refunds", "model": client.model, "treatment": "optimized",
                "status": 200, "outcome": "ok", "turn": 0, "hidden_calls": 1, "tools_loaded": 1,
            });
            for (key, value) in expected.as_object().unwrap() {
                assert_eq!(&line[key], value, "{key}");
            }
            let ids = line["provider_request_ids"].as_array().unwrap();
            let seen = answer.response.header("request-id").or(answer.response.header("x-request-id")).unwrap();
            assert!(ids.len() == 2 && ids[0] != ids[1] && ids.contains(&seen.into()), "{line}");
            let bill = fixture.provider.bill();
            for (kind, count) in &bill.tokens {
                assert_eq!(line["tokens"][kind], *count, "{kind}");
            }
            if !fixture.compatible {
                assert_close(line["dollars"].as_f64().unwrap(), bill.dollars, 1e-6);
            }
            assert!(line["duration_micros"].as_u64() >= line["first_token_micros"].as_u64().or(Some(u64::MAX)));
            let explained = fixture.explain(&answer.response).await.to_string();
            for key in ["agent", "conversation"] {
                assert!(explained.contains(&format!("\"{key}\":{}", line[key])), "{key} of {line} in {explained}");
            }
        })
        .await;
    assert_eq!(fs::metadata(&log.path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_line_names_the_miss() {
    let log = Log::new();
    let mut fixture = proxy_with(&log.setting).start(Api::Chat, false).await;
    fixture.client.run("Hello.").await;
    fixture.client.system.insert_str(0, "Be brief. ");
    fixture.client.say("Go on.");
    let line = line_of(&log.path, &fixture.client.step().await.response).await;
    assert_eq!(line["miss"]["reason"], "system_changed", "{line}");
    assert!(line["miss"]["dollars"].as_f64() > Some(0.0), "{line}");
}

#[tokio::test]
async fn every_request_has_one_line_and_no_secret_however_it_ends() {
    let log = Log::new();
    proxy_with(&format!("{}limits.body = \"64KB\"", log.setting))
        .run(async |fixture| {
            fs::write(&log.path, "").unwrap();
            let secret = "hunter2";
            let client = fixture.client_with(|client| {
                client.key += secret;
                client.say(secret);
            });
            fixture.script([Reply::text(secret), Reply::error(429)]);
            client.send().await.unwrap();
            client.send().await.unwrap_err();
            fixture.post(secret.repeat(10_000)).await;
            let passed = client.post(&format!("/v1/embeddings?key={secret}"), &json!({"input": secret})).await;
            let left = fixture.hold_request(At::Head, &Gate::new()).await;
            left.abort();
            fixture.wait_for_metric("access_lines_total", &[("result", "written")], 5).await;
            stop(&mut fixture.proxy).await;

            let lines = lines_in(&log.path);
            let mut ends: Vec<_> =
                lines.iter().map(|line| format!("{} {}", line["status"], line["outcome"].text())).collect();
            ends.sort();
            assert_eq!(ends, ["200 ok", "200 ok", "413 refused", "429 rate_limited", "499 cancelled"]);
            let line = line_of(&log.path, &passed).await;
            assert_eq!((line["path"].text(), line["treatment"].text()), ("/v1/embeddings", "passed"));
            assert_eq!(line["provider_request_ids"], json!([passed.header("x-request-id").unwrap()]));
            assert!(line["dollars"].is_null() && line["conversation"].is_null(), "{line}");
            assert!(!fs::read_to_string(&log.path).unwrap().contains(secret));
        })
        .await;
}

#[tokio::test]
async fn the_log_survives_each_way_of_rotating_it() {
    let log = Log::new();
    let fixture = proxy_with(&log.setting).start(Api::Chat, false).await;
    let rotations: [fn(&Path) -> std::io::Result<()>; 4] = [
        |_| Ok(()),
        |path| fs::rename(path, path.with_extension("1")),
        |path| fs::write(path, ""),
        |path| fs::remove_file(path),
    ];
    for rotate in rotations {
        rotate(&log.path).unwrap();
        let line = line_of(&log.path, &fixture.client_asking("Hello.").step().await.response).await;
        assert_eq!(lines_in(&log.path), [line]);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_loses_lines_and_no_request() {
    let log = Log::new();
    let fixture = proxy_with(&log.setting).with_machine().start(Api::Messages, true).await;
    let machine = fixture.machine.as_ref().unwrap();
    machine.fill_disk(true);
    fixture.assert_serves().await;
    fixture.assert_serves().await;
    fixture.wait_for_metric("access_lines_total", &[("result", "lost")], 2).await;

    machine.fill_disk(false);
    let line = line_of(&log.path, &fixture.client_asking("Hello.").step().await.response).await;
    assert_eq!(lines_in(&log.path), [line]);
}

#[tokio::test]
async fn standard_output_gets_the_lines_and_nothing_else() {
    let (log, provider) = (Log::new(), Provider::start().await);
    let mut proxy = with_stdout_in(&log.path, &provider);
    let answer = greeting(Api::Responses, true, &proxy).step().await;
    stop(&mut proxy).await;
    let lines = lines_in(&log.path);
    assert!(lines.len() == 1 && lines[0]["request_id"] == request_id(&answer.response), "{lines:?}");
}

#[tokio::test]
async fn a_pipe_that_nobody_reads_holds_up_no_request_no_row_and_no_exit() {
    let (log, provider) = (Log::new(), Provider::start().await);
    assert!(Command::new("mkfifo").arg(&log.path).status().unwrap().success());
    let _unread = fs::File::options().read(true).write(true).open(&log.path).unwrap();
    let mut proxy = with_stdout_in(&log.path, &provider);
    // Their lines are several times what a pipe holds.
    let (requests, client) = (500, greeting(Api::Chat, false, &proxy));
    for _ in 0..requests {
        client.send().await.unwrap();
    }
    let written = [("result", "written")];
    let has_all_rows = |metrics: &Metrics| metrics.sum("ledger_rows_total", &written) == f64::from(requests);
    let metrics = proxy.metrics_when("all rows", has_all_rows).await;
    assert!(metrics.sum("access_lines_total", &written) < f64::from(requests));
    stop(&mut proxy).await;
}

#[tokio::test]
async fn a_path_that_cannot_be_opened_stops_the_start() {
    let (folder, provider) = (tempfile::tempdir().unwrap(), Provider::start().await);
    let mut command = Command::new(env!("CARGO_BIN_EXE_warmfront"));
    command.current_dir(&folder).args(["--state", "state", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    command.arg(format!("--upstream=openai={}", provider.url()));
    let output = command.args(["--access-log", "missing/access.jsonl"]).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains("access log missing/access.jsonl"), "{message}");
}
