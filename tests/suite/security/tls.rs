//! TLS towards clients and upstreams, and proxies on the way to an upstream.

use std::{fs, sync::Arc};

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use crate::harness::*;
use crate::support::sockets::{Identity, Listener};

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
    proxy_with(&config(&old))
        .run(async |fixture| {
            let url = fixture.proxy.url();
            assert!(url.starts_with("https://"));
            for identity in [&old, &new] {
                for protocol in ["http/1.1", "h2"] {
                    let doorway = identity.doorway(&url, protocol).await;
                    let address = Address::new(format!("http://{}", doorway.host));
                    Client { address, http: Http::new(protocol == "h2"), ..fixture.client_asking("Hello.") }
                        .step()
                        .await;
                }
                fixture.reload(&config(&new)).await;
            }
            assert!(!sockets::converse(&url, "GET /v1/models HTTP/1.1\r\nhost: x\r\n\r\n").await.contains("200"));
        })
        .await;
}

#[tokio::test]
async fn a_private_ca_is_trusted_and_http2_can_be_turned_off() {
    let (provider, trust, _file) = private_provider().await;
    for (setting, version) in [("", http::Version::HTTP_2), ("http1_only = true", http::Version::HTTP_11)] {
        let proxy = Launch::built().config(&vendor_upstreams(&provider.url(), &format!("{trust}{setting}"))).start();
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
    let launch = Launch::built().config(&vendor_upstreams(&provider.url(), &trust));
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
