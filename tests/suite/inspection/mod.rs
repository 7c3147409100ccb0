//! Looking into one agent: `explain`, why its tools are where they are, and capture.

mod capture;
mod explain;
mod reasons;

use std::process::Output;

use crate::harness::*;

/// Runs the binary on the proxy's state folder.
async fn run(fixture: &Fixture, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warmfront"));
    command.args(arguments).arg("--state").arg(fixture.proxy.state());
    tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap()
}

fn our_id(response: &Response) -> &str {
    response.header("x-warmfront-request-id").expect("a request id")
}
