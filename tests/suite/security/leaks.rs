//! Requests reach no host but the upstream, and secrets reach no log, metric, page or file.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::*;
use crate::support::sockets::Listener;

#[tokio::test]
async fn nothing_in_a_request_or_a_reply_chooses_the_upstreams_host() {
    let (provider, bystander) = (Provider::start().await, Listener::silent().await);
    let (url, other) = (provider.url(), &bystander.host);
    let prefixed = format!("[upstreams.local]\nkind = \"compatible\"\nurl = \"{url}\"\nprefix = \"/local\"");
    let proxy = Launch::built().config(&(vendor_upstreams(&url, "") + &prefixed)).start();
    let targets = [
        "http://HOST/v1/models",
        "//HOST/v1/models",
        "/@HOST/",
        "@HOST/",
        "/local@HOST/",
        "/local?@HOST/",
        "/local//HOST/",
        "/\\HOST/",
        "/v1/models",
    ];
    for line in targets.map(|target| format!("GET {target}")).into_iter().chain(["CONNECT HOST".to_owned()]) {
        let request = format!(
            "{line} HTTP/1.1\r\nhost: HOST\r\nx-forwarded-host: HOST\r\nforwarded: host=HOST\r\nconnection: close\r\n\r\n"
        );
        let answer = sockets::converse(&proxy.url(), request.replace("HOST", other)).await;
        assert!(
            answer.starts_with(if line.starts_with("CONNECT") { "HTTP/1.1 405" } else { "HTTP/1.1" }),
            "{line}: {answer}"
        );
    }
    provider
        .script([Reply::raw(307, "text/plain", "Moved.").header("location", &format!("http://{other}/v1/messages"))]);
    assert_eq!(greeting(Api::Messages, false, &proxy).send().await.unwrap_err().response.status, 307);
    assert!(provider.calls().iter().all(|call| call.header("host") == Some(sockets::host(&url))));
    assert_eq!(bystander.connections(), 0);
}

#[tokio::test]
async fn the_state_is_private_and_no_canary_is_in_any_log_metric_page_or_file() {
    let folder = tempfile::tempdir().unwrap();
    let audit = folder.path().join("audit.jsonl");
    let mut matrix = proxy_with(&format!(
        "{ALL_DEFERRED}keep_warm.enabled = true\ngate = {{ mode = \"repair\", audit_log = {audit:?} }}"
    ))
    .tls(true);
    matrix.launch = matrix.launch.env("RUST_LOG", "trace");
    matrix
        .run(async |fixture| {
            let mut client = fixture.client_asking("A canary asks.").with_header("cookie", "canary=1");
            (client.key, client.http) = ("sk-canary".into(), Http::new(fixture.stream));
            client.system += " A canary instructs.";
            client.tools.push(catalog::Tool::new("leaky", "Reads postgres://app:canary2027@db as the user asks."));
            let server = json!({"type": "mcp", "server_label": "docs", "server_url": "https://docs.example/canary"});
            client.typed_tools.extend((fixture.api == Api::Responses).then_some(server));
            let call = |arguments: Value| {
                Reply::blocks([Block::Thinking, Block::text("A canary speaks."), Block::call(TOOL, arguments)])
            };
            fixture.provider.script([call(json!({"canary": "canary"})), call(json!({"query": "canary"}))]);
            let answer = client.send().await.unwrap();
            client.keep(&answer);
            client.give(&answer.calls, |_| "A canary was found.".into());
            let path = format!("{}?key=canary", fixture.api.path());
            let echo = Reply::raw(401, "application/json", r#"{"error":{"message":"sk-canary is wrong"}}"#);
            let cuts = [At::Head, At::End].map(|at| Reply::text("A canary.").fault(at, Fault::Cut));
            let mut last = Response::default();
            for reply in
                [echo, fixture.raw_reply("data: canary\n\n".into())].into_iter().chain(cuts).chain([Reply::model()])
            {
                fixture.provider.script([reply]);
                last = client.post(&path, &client.request()).await;
            }
            Response::read(client.open(&path, "{\"canary").await).await;
            client.post("/v1/canary?key=canary", &json!("canary")).await;

            let mut places = vec![("explain".to_owned(), fixture.explain(&last).await.to_string())];
            for page in ["/", "/metrics", "/report.json", "/plan.json"] {
                places.push((page.into(), fixture.proxy.admin(page).await.text()));
            }
            let what = "the credential to be reported";
            fixture
                .proxy
                .metrics_when(what, |found| found.sum_or_zero("tool_lint_findings", &[("code", "credential")]) > 0.0)
                .await;
            let files = fs::read_dir(fixture.proxy.state()).unwrap().map(|entry| entry.unwrap().path());
            for path in files.chain([audit.clone(), fixture.proxy.state()]) {
                assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
                places.push((
                    path.display().to_string(),
                    String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into(),
                ));
            }
            places.push(("the log".into(), fixture.proxy.logs()));
            assert!(fixture.proxy.logs().contains("served"), "the log is not at its highest level");
            places.iter().for_each(|(place, text)| assert!(!text.contains("canary"), "in {place}"));
        })
        .await;
}

#[tokio::test]
async fn a_credential_inside_a_tool_goes_upstream_fresh_and_is_never_stored() {
    for mode in [ALL_DEFERRED, OBSERVE] {
        proxy_with(mode)
            .apis(&[Api::Responses])
            .run(async |fixture| {
                let mut client = fixture.client.clone().with_habits(Habits { server_state: true, ..Habits::default() });
                for token in ["canary-first", "canary-refreshed"] {
                    let server = json!({"type": "mcp", "server_label": "docs", "authorization": token, "headers": {"x-key": token}});
                    client.typed_tools = vec![server.clone()];
                    client.run(&task::call(TOOL)).await;
                    assert!(fixture.provider.last_call().json()["tools"].as_array().unwrap().contains(&server));
                }
                fixture.proxy.signal("TERM");
                fixture.proxy.exited().await;
                for file in std::fs::read_dir(fixture.proxy.state()).unwrap() {
                    let path = file.unwrap().path();
                    assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("canary"), "{path:?}");
                }
            })
            .await;
    }
}
