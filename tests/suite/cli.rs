//! Flags, the environment, and the settings that the manual shows.

use std::fs;
use std::process::{Command, Output};

use warmfront::config::Source;

use crate::support::{Http, Launch, Provider};

fn warmfront() -> Command {
    Command::new(env!("CARGO_BIN_EXE_warmfront"))
}

fn refusal(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    assert_eq!(status.code(), Some(2));
    String::from_utf8(stderr).unwrap()
}

fn project_file(name: &str) -> String {
    fs::read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn serve_is_the_default_command_and_a_mistake_stops_it() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("warmfront.toml"), "\n[limits]\nconections = 5").unwrap();
    for command in [&["serve"][..], &[]] {
        let flags = ["--config", "warmfront.toml", "--upstream", "anthropic=http://127.0.0.1:1"];
        let error = refusal(warmfront().current_dir(&folder).args(command).args(flags));
        assert!(
            error.contains("warmfront.toml:3") && project_file("docs/configuration.md").contains(&error),
            "{error}"
        );
    }
    assert!(refusal(warmfront().args(["--upstream", "antropic=http://127.0.0.1:1"])).contains("mean `anthropic`?"));
}

#[test]
fn check_finds_a_mistake_in_any_file_that_the_settings_name() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("broken"), "[[models]]\nnonsense = ").unwrap();
    let upstream = "[upstreams.one]\nkind = 'anthropic'\nurl = 'https://127.0.0.1:1'\n";
    for (settings, named) in [
        (format!("[limits]\nconections = 5\n{upstream}"), "conections"),
        (format!("models = 'broken'\n{upstream}"), "broken:2"),
        (format!("models = 'missing'\n{upstream}"), "missing"),
        (format!("[server]\ntls_cert = 'missing'\ntls_key = 'missing'\n{upstream}"), "missing"),
        (format!("{upstream}ca_file = 'missing'"), "missing"),
    ] {
        fs::write(folder.path().join("warmfront.toml"), &settings).unwrap();
        let error = refusal(warmfront().current_dir(&folder).args(["check", "--config", "warmfront.toml"]));
        assert!(error.contains(named), "{settings}: {error}");
    }
}

#[test]
fn check_warns_but_opens_no_port_connection_or_file() {
    let folder = tempfile::tempdir().unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let settings = format!(
        "listen = '{address}'\nstate = 'state'\naccess_log = 'log'\nredis = 'redis://{address}'\n\
         ledger.url = 'postgres://user@{address}/ledger'\n\
         [upstreams.one]\nkind = 'bedrock'\nurl = 'http://{address}/v1'\nregion = 'us-east-1'\nsign = true\n"
    );
    fs::write(folder.path().join("warmfront.toml"), settings).unwrap();
    let output = warmfront().current_dir(&folder).args(["check", "--config", "warmfront.toml"]).output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && warnings.contains("warning: upstream `one`"), "{warnings}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_password_in_the_environment_is_never_printed() {
    let run = || {
        let mut command = warmfront();
        command.env("WARMFRONT_REDIS", "http://:canary@127.0.0.1:1");
        command
    };
    let error = refusal(run().args(["--upstream", "anthropic=http://127.0.0.1:1"]));
    assert!(error.contains("WARMFRONT_REDIS: expected a URL") && !error.contains("canary"), "{error}");
    let help = String::from_utf8(run().arg("--help").output().unwrap().stdout).unwrap();
    assert!(help.contains("WARMFRONT_REDIS") && !help.contains("canary"));
    assert!(run().args(["completions", "zsh"]).output().unwrap().status.success());
}

#[test]
fn completions_complete() {
    let script = String::from_utf8(warmfront().args(["completions", "bash"]).output().unwrap().stdout).unwrap();
    let ask =
        "COMP_WORDS=(warmfront lint --allow vag); COMP_CWORD=3; _warmfront warmfront vag --allow; echo $COMPREPLY";
    let output = Command::new("bash").arg("-c").arg(format!("{script}\n{ask}")).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "vague-name\n");
}

#[test]
fn the_examples_in_the_manual_and_for_kubernetes_load() {
    let first_example =
        |page: &str| project_file(page).split("```toml").nth(1).unwrap().split("```").next().unwrap().to_owned();
    let (upstreams, models) = (first_example("docs/configuration.md"), first_example("docs/models.md"));
    let manifest = project_file("config/kubernetes.yaml");
    let in_cluster = manifest.split("warmfront.toml: |").nth(1).unwrap().split("---").next().unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("my-models.toml"), models).unwrap();
    let load = |text: &str| {
        let path = folder.path().join("warmfront.toml");
        fs::write(&path, text).unwrap();
        Source { config: Some(path), ..Source::default() }.load().unwrap()
    };
    assert!(load(&upstreams).upstreams[0].model("support-bot").pricing.is_some());
    assert_eq!(load(&(first_example("docs/tenants.md") + &first_example("docs/agents.md"))).agents.len(), 2);
    assert!(load(in_cluster).listen.ip().is_unspecified());
}

#[tokio::test]
async fn at_the_finest_level_logs_are_json_and_libraries_stay_quiet() {
    let provider = Provider::start().await;
    let launch = Launch::built().upstream(&provider).flags(&["--log-format", "json"]);
    let mut proxy = launch.env("RUST_LOG", "trace,h2=trace,hyper_util=trace").start();
    let url = format!("{}/v1/messages", proxy.url());
    Http::new(true).send("POST", &url, &[("x-api-key", "canary")], "{\"canary\": 1}").await;
    proxy.signal("TERM");
    proxy.exited().await;

    let logs = proxy.logs();
    assert!(!logs.is_empty() && !logs.contains("canary"), "{logs}");
    for line in logs.lines() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(event["target"].as_str().unwrap().starts_with("warmfront"), "{line}");
    }
}
