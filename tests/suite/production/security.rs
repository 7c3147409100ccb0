//! TLS on both sides, where requests may go, and what is kept.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use super::*;
use crate::support::sockets::{self, Identity, Listener};

/// A provider with a certificate of its own, and the setting that trusts it.
async fn private_provider() -> (Provider, String, NamedTempFile) {
    let (provider, file) =
        (Provider::with(Options { tls: true, ..Options::default() }).await, NamedTempFile::new().unwrap());
    fs::write(&file, provider.certificate()).unwrap();
    (provider, format!("ca_file = {:?}\n", file.path()), file)
}

#[tokio::test]
async fn the_listener_speaks_tls_and_takes_a_new_certificate_on_reload() {
    let config = |identity: &Identity| {
        format!("server = {{ tls_cert = {:?}, tls_key = {:?} }}", identity.certificate, identity.key)
    };
    let (old, new) = (Identity::new(), Identity::new());
    stages(&config(&old))
        .run(async |stage| {
            let url = stage.proxy.url();
            assert!(url.starts_with("https://"));
            for identity in [&old, &new] {
                for protocol in ["http/1.1", "h2"] {
                    let doorway = identity.doorway(&url, protocol).await;
                    let address = Address::new(format!("http://{}", doorway.host));
                    Client { address, http: Http::new(protocol == "h2"), ..stage.asking("Hello.") }.step().await;
                }
                stage.reload(&config(&new)).await;
            }
            assert!(!sockets::converse(&url, "GET /v1/models HTTP/1.1\r\nhost: x\r\n\r\n").await.contains("200"));
        })
        .await;
}

#[tokio::test]
async fn a_private_ca_is_trusted_and_http2_can_be_turned_off() {
    let (provider, trust, _file) = private_provider().await;
    for (setting, version) in [("", http::Version::HTTP_2), ("http1_only = true", http::Version::HTTP_11)] {
        let proxy = Launch::built().config(&upstreams(&provider.url(), &format!("{trust}{setting}"))).start();
        for (api, stream) in Api::ways() {
            greeting(api, stream, &proxy).step().await;
            assert_eq!(provider.last_call().version, version);
        }
    }
}

#[tokio::test]
async fn https_proxy_carries_the_calls_unless_no_proxy_names_the_host() {
    let (provider, trust, _file) = private_provider().await;
    let (heads, url) = (Arc::new(Mutex::new(Vec::new())), provider.url());
    let seen = heads.clone();
    let tunnel = Listener::start(move |mut socket| {
        let (seen, url) = (seen.clone(), url.clone());
        async move {
            let head = sockets::read_head(&mut socket).await;
            seen.lock().push(head);
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut socket, &mut sockets::connect(&url).await).await;
        }
    })
    .await;
    let launch = Launch::built().config(&upstreams(&provider.url(), &trust));
    let launch = launch.env("HTTPS_PROXY", &format!("http://user:secret@{}", tunnel.host));
    let proxy = launch.clone().start();
    for (api, stream) in Api::ways() {
        greeting(api, stream, &proxy).step().await;
    }
    let (heads, tunnelled) = (heads.lock().clone(), tunnel.connections());
    assert_eq!(provider.counts().connections, tunnelled);
    let line = format!("CONNECT {} ", sockets::host(&provider.url()));
    assert!(heads.iter().all(|head| head.starts_with(&line) && head.contains("Basic dXNlcjpzZWNyZXQ=")), "{heads:?}");
    assert!(provider.last_call().header("proxy-authorization").is_none());
    greeting(Api::Chat, false, &launch.env("NO_PROXY", "localhost").start()).step().await;
    assert_eq!(tunnel.connections(), tunnelled);
}

#[tokio::test]
async fn nothing_in_a_request_or_a_reply_chooses_the_upstreams_host() {
    let (provider, bystander) = (Provider::start().await, Listener::silent().await);
    let (url, other) = (provider.url(), &bystander.host);
    let prefixed = format!("[upstreams.local]\nkind = \"compatible\"\nurl = \"{url}\"\nprefix = \"/local\"");
    let proxy = Launch::built().config(&(upstreams(&url, "") + &prefixed)).start();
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
    let mut stages =
        stages(&format!("{DEFERRED}keep_warm.enabled = true\ngate = {{ mode = \"repair\", audit_log = {audit:?} }}"))
            .tls(true);
    stages.launch = stages.launch.env("RUST_LOG", "trace");
    stages
        .run(async |stage| {
            let mut client = stage.asking("A canary asks.").with_header("cookie", "canary=1");
            (client.key, client.http) = ("sk-canary".into(), Http::new(stage.stream));
            client.system += " A canary instructs.";
            client.tools.push(catalog::Tool::new("leaky", "Reads postgres://app:canary2027@db as the user asks."));
            let server = json!({"type": "mcp", "server_label": "docs", "server_url": "https://docs.example/canary"});
            client.typed_tools.extend((stage.api == Api::Responses).then_some(server));
            let call = |arguments: Value| {
                Reply::blocks([Block::Thinking, Block::text("A canary speaks."), Block::call(TOOL, arguments)])
            };
            stage.provider.script([call(json!({"canary": "canary"})), call(json!({"query": "canary"}))]);
            let answer = client.send().await.unwrap();
            client.keep(&answer);
            client.give(&answer.calls, |_| "A canary was found.".into());
            let path = format!("{}?key=canary", stage.api.path());
            let echo = Reply::raw(401, "application/json", r#"{"error":{"message":"sk-canary is wrong"}}"#);
            let cuts = [At::Head, At::End].map(|at| Reply::text("A canary.").fault(at, Fault::Cut));
            let mut last = Response::default();
            for reply in [echo, stage.raw("data: canary\n\n".into())].into_iter().chain(cuts).chain([Reply::model()]) {
                stage.provider.script([reply]);
                last = client.post(&path, &client.request()).await;
            }
            Response::read(client.open(&path, "{\"canary").await).await;
            client.post("/v1/canary?key=canary", &json!("canary")).await;

            let mut places = vec![("explain".to_owned(), stage.explain(&last).await.to_string())];
            for page in ["/", "/metrics", "/report.json", "/plan.json"] {
                places.push((page.into(), stage.proxy.admin(page).await.text()));
            }
            let what = "the credential to be reported";
            stage
                .proxy
                .metrics_when(what, |found| found.sum("tool_lint_findings", &[("code", "credential")]) > 0.0)
                .await;
            let files = fs::read_dir(stage.proxy.state()).unwrap().map(|entry| entry.unwrap().path());
            for path in files.chain([audit.clone(), stage.proxy.state()]) {
                assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
                places.push((
                    path.display().to_string(),
                    String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into(),
                ));
            }
            places.push(("the log".into(), stage.proxy.logs()));
            assert!(stage.proxy.logs().contains("served"), "the log is not at its highest level");
            places.iter().for_each(|(place, text)| assert!(!text.contains("canary"), "in {place}"));
        })
        .await;
}
