//! Replicas on a Redis server that the test starts.

use std::process::{Child, Stdio};

use crate::harness::*;
use crate::support::sockets::Identity;

const PASSWORD: &str = "canary-password";

struct Redis {
    child: Option<Child>,
    port: String,
    identity: Option<Identity>,
    folder: tempfile::TempDir,
}

/// Three replicas behind a round-robin balancer.
struct Fleet {
    provider: Provider,
    replicas: [Proxy; 3],
    turn: usize,
}

impl Redis {
    async fn new(tls: bool) -> Redis {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut redis =
            Redis { child: None, port, identity: tls.then(Identity::new), folder: tempfile::tempdir().unwrap() };
        redis.start().await;
        redis
    }

    async fn start(&mut self) {
        let (mut command, log) = (Command::new("redis-server"), self.folder.path().join("log"));
        command
            .args(["--bind", "127.0.0.1", "--requirepass", PASSWORD, "--appendonly", "yes", "--dir"])
            .arg(self.folder.path());
        match &self.identity {
            None => command.args(["--port", &self.port]),
            Some(Identity { certificate, key, .. }) => {
                command.args(["--port", "0", "--tls-port", &self.port, "--tls-auth-clients", "no"]);
                command.arg("--tls-cert-file").arg(certificate).arg("--tls-key-file").arg(key)
            }
        };
        command.stdout(std::fs::File::create(&log).unwrap()).stderr(Stdio::null());
        self.child = Some(command.spawn().expect("redis-server on the PATH"));
        eventually("Redis", async || std::fs::read_to_string(&log).ok().filter(|log| log.contains("Ready to accept")))
            .await;
    }

    fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
    }

    fn signal(&self, name: &str) {
        let id = self.child.as_ref().unwrap().id();
        assert!(Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]).status().unwrap().success());
    }

    fn launch(&self, password: &str) -> Launch {
        let scheme = if self.identity.is_some() { "rediss" } else { "redis" };
        let launch = Launch::built().config(ALL_DEFERRED).env("RUST_LOG", "trace");
        let launch = launch.flags(&["--redis", &format!("{scheme}://:{password}@127.0.0.1:{}", self.port)]);
        self.identity
            .iter()
            .fold(launch, |launch, identity| launch.env("SSL_CERT_FILE", &identity.authority.to_string_lossy()))
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Fleet {
    async fn start(launch: Launch) -> Fleet {
        let provider = Provider::start().await;
        Fleet { replicas: [(); 3].map(|()| launch.clone().upstream(&provider).start()), provider, turn: 0 }
    }

    fn client(&self, api: Api, stream: bool) -> Client {
        Client::new(api, self.replicas[0].address()).streamed(stream).with_tools(catalog::tools(20))
    }

    async fn uses(&mut self, client: &mut Client, tool: &str) {
        client.say(&task::call(tool));
        for calls in [1, 0] {
            self.turn += 1;
            client.address = self.replicas[self.turn % 3].address();
            assert_eq!(client.step().await.calls.len(), calls);
        }
    }

    async fn store_is_up(&self, up: bool) {
        for replica in &self.replicas {
            replica
                .metrics_when("the store's state", |metrics| metrics.find("store_up", &[]) == Some(f64::from(up)))
                .await;
        }
    }

    fn deferred(&self) -> bool {
        self.provider.last_call().text().contains("tools__load")
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn any_replica_continues_any_conversation_and_all_send_one_prefix() {
    for tls in [false, true] {
        let redis = Redis::new(tls).await;
        let mut fleet = Fleet::start(redis.launch(PASSWORD)).await;
        fleet.store_is_up(true).await;
        for (api, stream) in Api::ways() {
            let mut prefixes = Vec::new();
            for number in 0..3 {
                let mut client = fleet.client(api, stream);
                client.habits.shuffles_tools = true;
                client.say(&format!("Case {number}."));
                for tool in [TOOL, "tracker__get_issues"] {
                    fleet.uses(&mut client, tool).await;
                }
                assert!(fleet.deferred());
                let calls = fleet.provider.take_calls();
                calls.windows(2).for_each(|pair| assert_eq!(pair[1].prompt().divergence_from(pair[0].prompt()), None));
                prefixes.push(calls[0].json()["tools"].to_string());
            }
            assert!(prefixes.iter().all(|prefix| *prefix == prefixes[0]), "{api:?}");
            fleet.replicas[api as usize].restart();
            fleet.store_is_up(true).await;
        }
        for replica in &fleet.replicas {
            assert!(!replica.logs().contains(PASSWORD) && replica.state().join("ledger.db").exists());
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_turn_taken_in_an_outage_does_not_lose_the_conversations_plan() {
    let redis = Redis::new(false).await;
    let mut fleet = Fleet::start(redis.launch(PASSWORD)).await;
    fleet.store_is_up(true).await;
    let mut clients = Vec::new();
    for stream in [false, true] {
        let mut client = fleet.client(Api::Chat, stream);
        client.run(&task::call(TOOL)).await;
        clients.push((client, fleet.provider.last_call()));
    }
    redis.signal("STOP");
    for (client, _) in &mut clients {
        client.address = fleet.replicas[1].address();
        client.run(&task::call(TOOL)).await;
        assert!(!fleet.deferred());
    }
    // A replica that has yet to notice the outage would seem to have recovered from it.
    fleet.store_is_up(false).await;
    redis.signal("CONT");
    fleet.store_is_up(true).await;
    for (mut client, before) in clients {
        for _ in 0..2 {
            fleet.uses(&mut client, TOOL).await;
            assert_eq!(fleet.provider.last_call().prompt().divergence_from(before.prompt()), None);
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn while_redis_is_slow_or_down_nothing_new_is_deferred_and_afterwards_all_goes_on() {
    for slow in [true, false] {
        let mut redis = Redis::new(false).await;
        let mut fleet = Fleet::start(redis.launch(PASSWORD)).await;
        let mut clients = Vec::new();
        for (api, stream) in Api::ways() {
            let mut client = fleet.client(api, stream);
            fleet.uses(&mut client, TOOL).await;
            clients.push((client, fleet.provider.last_call()));
        }
        let mut signed = fleet.client(Api::Messages, false);
        signed.run(&task::call(TOOL)).await;
        signed.say("Thanks.");
        if slow {
            redis.signal("STOP")
        } else {
            redis.stop()
        }

        // This replica has never seen the conversation, and cannot restore what its signatures cover.
        signed.address = fleet.replicas[1].address();
        assert_our_error(Api::Messages, &signed.send().await.unwrap_err().response, 503, "store");
        fleet.store_is_up(false).await;
        for (api, stream) in Api::ways() {
            let mut client = fleet.client(api, stream);
            client.say("This begins in the outage.");
            fleet.uses(&mut client, TOOL).await;
            assert!(!fleet.deferred());
            clients.push((client, fleet.provider.last_call()));
        }

        if slow {
            redis.signal("CONT")
        } else {
            redis.start().await
        }
        fleet.store_is_up(true).await;
        signed.step().await;
        for (mut client, before) in clients {
            fleet.uses(&mut client, "tracker__get_issues").await;
            assert_eq!(fleet.provider.last_call().prompt().divergence_from(before.prompt()), None, "{:?}", client.api);
        }
        fleet.uses(&mut fleet.client(Api::Messages, true), TOOL).await;
        assert!(fleet.deferred() && fleet.provider.counts().dropped_reasoning == 0);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn replicas_that_start_before_redis_serve_and_then_join_up() {
    let mut redis = Redis::new(false).await;
    redis.stop();
    let mut fleet = Fleet::start(redis.launch(PASSWORD)).await;
    fleet.uses(&mut fleet.client(Api::Messages, true), TOOL).await;
    redis.start().await;
    fleet.store_is_up(true).await;
    for (api, stream) in Api::ways() {
        fleet.uses(&mut fleet.client(api, stream), TOOL).await;
        assert!(fleet.deferred());
    }
    assert_eq!(fleet.provider.counts().refusals, 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_wrong_password_is_named_in_the_log_and_not_quoted() {
    let redis = Redis::new(false).await;
    let mut fleet = Fleet::start(redis.launch("canary-mistake")).await;
    fleet.store_is_up(false).await;
    fleet.uses(&mut fleet.client(Api::Chat, false), TOOL).await;
    let log = fleet.replicas[0].logs().to_lowercase();
    assert!(log.contains("password") && !log.contains("canary") && !fleet.deferred());
}
