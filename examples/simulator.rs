//! The tests' simulated provider as a server of its own, for trying real SDKs and agents without a key.
//!
//!     cargo run --example simulator -- [--port PORT] [--compatible] [--record]
//!
//! It serves Messages, Responses and Chat Completions on loopback, and the paths of Bedrock, Vertex and Gemini, all on
//! one port. Its model takes its task from the user's text: for each line `CALL <tool name or its ending> <JSON
//! arguments>` it calls that tool, loading it first if need be, and then answers with a text that quotes the results.
//!
//! `/v1/responses` takes a WebSocket too.
//!
//! `GET /simulator` gives the counts of calls, loader calls and refusals, and the simulated bill. With `--record`,
//! `GET /simulator/calls` lists each call as it arrived: `method`, `path` with its query, `headers` as pairs,
//! `body_base64`, `status` and `refusal`.

#[path = "../tests/support/mod.rs"]
mod support;

use clap::Parser;
use support::{Options, Provider};

/// A simulated LLM provider on loopback.
#[derive(Parser)]
struct Arguments {
    /// The default is any free port.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Behave like a self-hosted server, which has no deferred tools.
    #[arg(long)]
    compatible: bool,
    /// Keep every call in memory, for `GET /simulator/calls`.
    #[arg(long)]
    record: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let Arguments { port, compatible, record } = Arguments::parse();
    let provider = Provider::with(Options { port, compatible, no_records: !record, ..Options::default() }).await;
    println!("The simulated provider is listening on {}", provider.url());
    tokio::signal::ctrl_c().await
}
