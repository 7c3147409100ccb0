//! What an operator is promised, through the real binary: the wire, the bill, the cache, the gate, limits and faults.

mod accounting;
mod breakpoints;
mod cold_starts;
mod corners;
mod gate;
mod lifecycle;
mod limits;
#[cfg(target_os = "linux")]
mod load;
mod misses;
mod passing;
#[cfg(target_os = "linux")]
mod pauses;
mod policy;
mod recordings;
mod replicas;
mod savings;
mod security;
mod upstream_faults;

use std::{panic::AssertUnwindSafe, path::PathBuf, process::Command, time::Duration};

use futures_util::FutureExt;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{
    Address, Answer, Api, At, Block, Call, Client, Encoding, Failure, Fault, Gate, Habits, Http, Launch, Metrics,
    Options, Provider, Proxy, Reply, Response, catalog, eventually, json::Json, machine::Machine, provider, sockets,
    task,
};

const RESIDENT: &str = "tools.resident = [\"*\"]\n";
const DEFERRED: &str = "tools.deferred = [\"*\"]\ntools.preload = false\n";
const OBSERVE: &str = "mode = \"observe\"\n";
const TOOL: &str = "crm__get_contacts";

/// A provider, a proxy, and a client with a cacheable system prompt and five tools.
struct Stage {
    api: Api,
    stream: bool,
    provider: Provider,
    proxy: Proxy,
    client: Client,
    machine: Option<Machine>,
    _roots: NamedTempFile,
}

/// The stages that a test runs on. By default, each API, streamed and not.
#[derive(Clone)]
struct Stages {
    ways: Vec<(Api, bool)>,
    launch: Launch,
    options: Options,
    has_machine: bool,
}

fn stages(config: &str) -> Stages {
    let launch = Launch::built().config(config);
    Stages { ways: Api::ways().collect(), launch, options: Options::default(), has_machine: false }
}

impl Stages {
    fn apis(mut self, apis: &[Api]) -> Stages {
        self.ways.retain(|(api, _)| apis.contains(api));
        self
    }

    fn streamed(mut self, streamed: bool) -> Stages {
        self.ways.retain(|(_, stream)| *stream == streamed);
        self
    }

    /// With TLS the provider speaks HTTP/2, and its certificate is among the system's roots.
    fn tls(mut self, tls: bool) -> Stages {
        self.options.tls = tls;
        self
    }

    fn machine(self) -> Stages {
        Stages { has_machine: true, ..self }
    }

    async fn start(&self, api: Api, stream: bool) -> Stage {
        let (provider, roots) = (Provider::with(self.options.clone()).await, NamedTempFile::new().unwrap());
        let (mut launch, machine) = (self.launch.clone().upstream(&provider), self.has_machine.then(Machine::new));
        if self.options.tls {
            std::fs::write(&roots, provider.certificate()).unwrap();
            launch = launch.env("SSL_CERT_FILE", &roots.path().to_string_lossy());
        }
        let proxy = machine.iter().fold(launch, |launch, machine| machine.host(launch)).start();
        let mut client = Client::new(api, proxy.address()).streamed(stream).with_tools(catalog::tools(5));
        client.system += &prose(2_000);
        Stage { api, stream, provider, proxy, client, machine, _roots: roots }
    }

    /// Runs the test on a fresh stage for each way, and names all the ways in which it failed.
    async fn run(self, test: impl AsyncFn(&mut Stage)) {
        let mut failed = Vec::new();
        for &(api, stream) in &self.ways {
            let attempt = async { test(&mut self.start(api, stream).await).await };
            let attempt = tokio::time::timeout(Duration::from_secs(300), attempt).map(Result::unwrap);
            if AssertUnwindSafe(attempt.boxed_local()).catch_unwind().await.is_err() {
                eprintln!("That was {api:?}, streamed {stream}");
                failed.push((api, stream));
            }
        }
        assert!(failed.is_empty(), "failed in {failed:?}");
    }
}

impl Stage {
    /// A new conversation, with these first words not yet sent.
    fn asking(&self, text: &str) -> Client {
        let mut client = Client { history: Vec::new(), ..self.client.clone() };
        client.say(text);
        client
    }

    /// Checks that the proxy still serves.
    async fn serves(&self) {
        self.asking("Hello.").step().await;
    }

    async fn post(&self, body: impl Into<bytes::Bytes>) -> Response {
        Response::read(self.client.open(self.api.path(), body).await).await
    }

    /// Starts a request that the provider holds at this moment, until the gate opens.
    async fn held(&self, at: At, gate: &Gate) -> tokio::task::JoinHandle<Result<Answer, Box<Failure>>> {
        let reached = Gate::new();
        reached.open();
        self.provider.script([Reply::model().wait(at.clone(), &reached).wait(at, gate)]);
        let client = self.asking("Hello.");
        let request = tokio::spawn(async move { client.send().await });
        reached.reached_by(1).await;
        request
    }

    /// The bytes with which the provider answers a direct request, for a test to edit.
    async fn direct_reply(&self, text: &str) -> String {
        self.provider.script([Reply::text(text)]);
        Client { address: self.provider.address(), ..self.asking("Hello.") }.step().await.response.text()
    }

    fn raw(&self, body: String) -> Reply {
        Reply::raw(200, if self.stream { "text/event-stream" } else { "application/json" }, body)
    }

    fn pause(&mut self, time: Duration) {
        let time = Duration::from_secs(time.as_secs());
        self.provider.advance(time);
        self.machine.as_mut().expect("a stage with a machine").advance(time);
    }

    async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.proxy.metrics().await.sum(name, labels)
    }

    /// Waits for a metric to have this value.
    async fn counts(&self, name: &str, labels: &[(&str, &str)], value: usize) {
        let what = format!("{name} {labels:?} to be {value}");
        self.proxy.metrics_when(&what, |metrics| metrics.sum(name, labels) == value as f64).await;
    }

    /// Checks that the metrics have each kind of token, and the dollars, as the provider has.
    async fn matches_the_bill(&self) {
        self.counts("in_flight_requests", &[], 0).await;
        let (metrics, bill) = (self.proxy.metrics().await, self.provider.bill());
        for (kind, count) in &bill.tokens {
            assert_eq!(metrics.sum("tokens_total", &[("kind", kind)]), *count as f64, "{kind}");
        }
        assert_close(metrics.sum("cost_dollars_total", &[]), bill.dollars, 1e-6);
    }

    async fn reload(&mut self, config: &str) {
        let before = self.metric("config_reloads_total", &[]).await;
        self.proxy.reload(config);
        self.counts("config_reloads_total", &[], before as usize + 1).await;
    }

    /// What `warmfront explain` says about the request.
    async fn explain(&self, response: &Response) -> Value {
        let id = response.header("x-warmfront-request-id").expect("a request id");
        eventually("the request's row", async || {
            let mut command = Command::new(env!("CARGO_BIN_EXE_warmfront"));
            command.args(["explain", id, "--json", "--state"]).arg(self.proxy.state());
            let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
            serde_json::from_slice(&output.stdout).ok()
        })
        .await
    }
}

/// Checks that an error is the proxy's, has the provider's shape, and names its cause.
#[track_caller]
fn assert_our_error(api: Api, response: &Response, status: u16, cause: &str) {
    assert_eq!(response.status, status, "{} {:?}", response.text(), response.cut);
    assert_eq!(response.header("content-type"), Some("application/json"));
    let body = response.json();
    let message = body["error"]["message"].text();
    assert!(message.starts_with("warmfront") && message.contains(cause), "{body}");
    assert!(body["error"]["type"].text().ends_with("error") || body["error"]["type"] == "request_too_large", "{body}");
    let shaped = if api == Api::Messages { body["type"] == "error" } else { body["error"].get("param").is_some() };
    assert!(shaped && response.header("x-warmfront-request-id").is_some(), "{body}");
}

#[track_caller]
fn assert_close(actual: f64, expected: f64, share: f64) {
    assert!((actual - expected).abs() <= expected * share, "{actual} is not within {share} of {expected}");
}

/// Text of about this many tokens.
fn prose(tokens: usize) -> String {
    " Answer with care, and say what you did.".repeat(tokens * 37 / 400)
}

/// Upstreams of both vendors' kinds at one URL, with these further settings.
fn upstreams(url: &str, settings: &str) -> String {
    ["anthropic", "openai"]
        .map(|kind| format!("[upstreams.{kind}]\nkind = \"{kind}\"\nurl = \"{url}\"\n{settings}\n"))
        .concat()
}

fn greeting(api: Api, stream: bool, proxy: &Proxy) -> Client {
    let mut client = Client::new(api, proxy.address()).streamed(stream);
    client.say("Hello.");
    client
}

fn calling(tool: &str) -> Reply {
    Reply::blocks([Block::Thinking, Block::call(tool, task::ARGUMENTS)])
}

/// The last tool result that the model read.
fn last_result(provider: &Provider) -> String {
    let call = provider.last_call();
    let text = |entry: &provider::Entry| match entry {
        provider::Entry::Result { text, .. } => Some(text.clone()),
        _ => None,
    };
    call.prompt().entries.iter().rev().find_map(text).expect("a tool result")
}

/// A path in the folder of recordings and traces, which `WARMFRONT_SHARED` names.
fn shared(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("WARMFRONT_SHARED").unwrap_or("../shared".into())).join(path)
}
