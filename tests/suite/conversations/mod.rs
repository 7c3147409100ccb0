//! Whole conversations through the real binary, on every API, streamed and not.
//!
//! The strict client checks each reply for traces of the proxy, and each scene ends by checking that the provider
//! refused nothing and dropped no reasoning.

mod bytes;
mod canonical;
mod changing_tools;
mod chat_servers;
mod habits;
mod hidden_turns;
mod left_alone;
mod loading;
mod lost_state;
mod random;
mod server_state;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::support::{Api, Block, Client, Launch, Options, Prompt, Provider, Proxy, Reply, Tool, catalog, task};

/// Tools of servers are deferred, the others are resident, and nothing is loaded unasked.
const PINNED: &str = "[tools]\ndeferred = [\"*__*\"]\nresident = [\"*_file\"]\npreload = false\n";
const NOTHING_DEFERRED: &str = "[tools]\nresident = [\"*\"]\n";

const PATIENCE: std::time::Duration = std::time::Duration::from_mins(2);

const RESIDENT: &str = "read_file";
const DEFERRED: &str = "crm__get_deals";
const OTHER: &str = "tracker__list_issues";

#[derive(Clone, Copy, Debug)]
struct Way {
    api: Api,
    stream: bool,
    compatible: bool,
}

struct Scene {
    way: Way,
    provider: Provider,
    proxy: Proxy,
    client: Client,
    /// Set by a test in which the provider is meant to refuse a request.
    expects_refusals: bool,
}

/// A set of ways and a config, over which a test runs.
struct Ways(Vec<Way>, String);

/// Each API, streamed and not, on a vendor's upstream and on a compatible one.
fn every_way() -> Ways {
    let ways = Api::ways().flat_map(|(api, stream)| [false, true].map(|compatible| Way { api, stream, compatible }));
    Ways(ways.collect(), PINNED.into())
}

fn vendors() -> Ways {
    every_way().only(|way| !way.compatible)
}

fn vendor(api: Api) -> Ways {
    vendors().only(|way| way.api == api)
}

impl Ways {
    fn only(mut self, wanted: impl FnMut(&Way) -> bool) -> Ways {
        self.0.retain(wanted);
        self
    }

    fn config(self, config: &str) -> Ways {
        Ways(self.0, config.into())
    }

    /// Runs the test in a fresh scene for each way, and names all the ways in which it failed.
    async fn run(self, test: impl AsyncFn(&mut Scene)) {
        let mut failed = Vec::new();
        for way in self.0 {
            let attempt = async {
                let mut scene = Scene::start(way, &self.1).await;
                tokio::time::timeout(PATIENCE, test(&mut scene)).await.expect("the scene hangs");
                scene.conclude();
            };
            if AssertUnwindSafe(attempt.boxed_local()).catch_unwind().await.is_err() {
                eprintln!("That was {way:?}");
                failed.push(way);
            }
        }
        assert!(failed.is_empty(), "failed in {failed:?}");
    }
}

impl Way {
    /// Whether the API itself can add a definition to the end of a prompt.
    fn loads_natively(self) -> bool {
        !self.compatible && self.api != Api::Chat
    }
}

impl Scene {
    async fn start(way: Way, config: &str) -> Scene {
        let provider = Provider::with(Options { compatible: way.compatible, ..Options::default() }).await;
        let proxy = Launch::built().upstream(&provider).config(config).start();
        let mut tools = catalog::tools(20);
        tools.push(Tool::new(RESIDENT, "Reads a file from the workspace."));
        tools.push(Tool::new("write_file", "Writes a file in the workspace."));
        let client = Client::new(way.api, proxy.address()).streamed(way.stream).with_tools(tools);
        Scene { way, provider, proxy, client, expects_refusals: false }
    }

    fn conclude(&self) {
        let counts = self.provider.counts();
        let clean = counts.refusals == 0 && counts.dropped_reasoning == 0;
        assert!(clean || self.expects_refusals, "{counts:?}");
    }

    /// Asks for a call to this tool, and checks that the client gets just that, from a model that knew the tool.
    async fn uses(&mut self, name: &str) {
        let outcome = self.client.run(&task::call(name)).await;
        assert_eq!(outcome.called(), [name], "{}", outcome.text());
        assert_eq!(outcome.answers[0].calls[0].arguments, arguments());
        assert!(outcome.text().contains(&format!("{name} found 3 records")), "{}", outcome.text());
        let tool = self.tool(name).clone();
        assert!(self.prompt().knows(&tool), "the model read {:?}", self.prompt().definition(name));
    }

    /// Checks that the conversation can go on, to tools old and new.
    async fn goes_on(&mut self) {
        self.uses(OTHER).await;
        self.uses(DEFERRED).await;
    }

    fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.provider.script(replies);
    }

    fn prompt(&self) -> Prompt {
        self.provider.last_call().prompt().clone()
    }

    fn loads(&self) -> usize {
        self.provider.counts().loader_calls
    }

    fn tool(&mut self, name: &str) -> &mut Tool {
        self.client.tools.iter_mut().find(|tool| tool.name == name).expect("an offered tool")
    }

    fn withdraw(&mut self, name: &str) -> Tool {
        self.client.tools.extract_if(.., |tool| tool.name == name).next().expect("an offered tool")
    }

    fn offer_web_search(&mut self) {
        self.client.typed_tools.push(match self.way.api {
            Api::Messages => json!({"type": "web_search_20250305", "name": "web_search"}),
            _ => json!({"type": "web_search"}),
        });
    }

    /// Checks that each recorded prompt continues the one before it.
    fn only_grew(&self) {
        let calls = self.provider.calls();
        assert!(calls.len() > 1, "there is nothing to compare");
        for (number, pair) in calls.windows(2).enumerate() {
            assert_eq!(pair[1].prompt().divergence_from(pair[0].prompt()), None, "after call {number}");
        }
    }
}

fn arguments() -> Value {
    serde_json::from_str(task::ARGUMENTS).unwrap()
}

fn calling(name: &str) -> Block {
    Block::call(name, task::ARGUMENTS)
}

/// A reply in which the model thinks and then writes these blocks.
fn thinks_then<const N: usize>(blocks: [Block; N]) -> Reply {
    Reply::blocks([&[Block::Thinking][..], &blocks].concat())
}
