//! The tests' simulated provider as a server of its own, for trying real SDKs and agents without a key.
//!
//!     cargo run --example simulator -- [--port PORT] [--compatible]
//!
//! It serves Messages, Responses and Chat Completions on loopback. Its model takes its task from the user's text: for
//! each line `CALL <tool name or its ending> <JSON arguments>` it calls that tool, loading it first if need be, and then
//! answers with a text that quotes the results. `GET /simulator` gives the counts of calls, loader calls and refusals,
//! and the simulated bill.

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
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let Arguments { port, compatible } = Arguments::parse();
    let provider = Provider::with(Options { port, compatible, no_records: true, ..Options::default() }).await;
    println!("The simulated provider is listening on {}", provider.url());
    tokio::signal::ctrl_c().await
}
