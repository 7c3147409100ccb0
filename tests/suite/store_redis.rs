//! The store on a Redis server that each test starts for itself.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use warmfront::base::digest::Digest;
use warmfront::config::Config;
use warmfront::store::{self, Store, Write};

use crate::store::{expires_all_but_the_renewed_and_the_lasting, keeps_its_promises, read, record, until};

struct Redis(Child);

impl Redis {
    async fn start(port: u16, options: &[&str]) -> Self {
        let mut command = Command::new("redis-server");
        command.args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--save",
            "",
            "--requirepass",
            "p@ss-canary",
        ]);
        let server = Self(command.args(options).stdout(Stdio::null()).spawn().expect("redis-server is installed"));
        until("Redis listens", async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        server
    }

    fn signal(&self, signal: &str) {
        assert!(Command::new("sh").args(["-c", &format!("kill {signal} {}", self.0.id())]).status().unwrap().success());
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn url(port: u16) -> String {
    format!("redis://:p%40ss-canary@127.0.0.1:{port}")
}

async fn open(url: String) -> Arc<dyn Store> {
    store::open(&Config { redis: Some(url), ..Config::default() }).await.unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_replicas_agree_and_records_expire() {
    let port = free_port();
    let _server = Redis::start(port, &[]).await;
    keeps_its_promises(open(url(port)).await, open(url(port)).await).await;
    expires_all_but_the_renewed_and_the_lasting(Config { redis: Some(url(port)), ..Config::default() }).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn it_recovers_from_a_late_start_a_stall_and_a_restart() {
    let port = free_port();
    let store = open(url(port)).await;
    assert!(!store.is_up() && store.put(record("lasting", "kept", Write::Forever)).await.is_err());
    let server = Redis::start(port, &[]).await;
    until("it is up", async || store.is_up()).await;
    assert_eq!(read(&*store, "lasting").await.unwrap(), "kept");

    server.signal("-STOP");
    let keys = [Digest::of("lasting")];
    assert!(store.get(&keys).await.is_err() && !store.is_up());
    let at_once = futures_util::FutureExt::now_or_never(store.get(&keys));
    assert!(at_once.expect("a store that is down does not keep a request waiting").is_err());
    store.put_behind(record("stalled", "1", Write::Replace));
    server.signal("-CONT");
    until("it is up after the stall", async || store.is_up()).await;
    assert_eq!(read(&*open(url(port)).await, "stalled").await.unwrap(), "1");

    drop(server);
    let _server = Redis::start(port, &[]).await;
    let newcomer = open(url(port)).await;
    until("the lasting record is back", async || read(&*newcomer, "lasting").await.is_some()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_refuses_writes_is_down_but_still_read() {
    let port = free_port();
    let _server = Redis::start(port, &[]).await;
    let store = open(url(port)).await;
    store.put(record("before", "1", Write::Replace)).await.unwrap();
    let mut admin = redis::Client::open(url(port)).unwrap().get_connection().unwrap();
    let mut limit = |bytes| redis::cmd("CONFIG").arg(&["SET", "maxmemory", bytes]).exec(&mut admin).unwrap();

    limit("1");
    assert!(store.put(record("during", "2", Write::Replace)).await.is_err());
    store.flush().await;
    assert!(!store.is_up());
    assert_eq!(read(&*store, "before").await.unwrap(), "1");
    limit("0");
    until("it is up", async || store.is_up()).await;
    assert_eq!(read(&*open(url(port)).await, "during").await.unwrap(), "2");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_is_named_as_the_cause_and_not_repeated() {
    let port = free_port();
    let _server = Redis::start(port, &[]).await;
    let store = open(url(port).replace("p%40ss", "wrong")).await;
    let error = store.put(record("a", "1", Write::Replace)).await.unwrap_err().to_string();
    assert!(error.to_lowercase().contains("password") && !error.contains("canary"), "{error}");
}

/// It runs itself again with `SSL_CERT_FILE`, which a process cannot safely set for itself.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_is_used_and_the_certificate_is_checked() {
    if let Ok(url) = std::env::var("TRUSTED_REDIS") {
        return open(url).await.put(record("over", "tls", Write::Replace)).await.unwrap();
    }
    let (folder, port, tls_port) = (tempfile::tempdir().unwrap(), free_port(), free_port());
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&cert, issued.cert.pem()).unwrap();
    std::fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    let tls = ["--tls-port", &tls_port.to_string(), "--tls-cert-file", &cert, "--tls-key-file", &key];
    let _server = Redis::start(port, &[&tls[..], &["--tls-auth-clients", "no"]].concat()).await;

    let secure = url(tls_port).replace("redis:", "rediss:");
    assert!(!open(secure.clone()).await.is_up());
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--ignored", "store_redis::tls_is_used"]).env("TRUSTED_REDIS", secure).env("SSL_CERT_FILE", cert);
    assert!(again.status().unwrap().success());
    assert_eq!(read(&*open(url(port)).await, "over").await.unwrap(), "tls");
}
