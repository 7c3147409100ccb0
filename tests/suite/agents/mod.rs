//! Teams and their agents: how each gets a name, and settings of its own.

mod names;
mod settings;

use crate::harness::*;

/// Starts a conversation with this change to its client, and returns what `explain` says of its first request.
async fn explained(fixture: &Fixture, change: impl FnOnce(&mut Client)) -> Value {
    let answer = fixture.client_with(change).step().await;
    fixture.explain(&answer.response).await
}

fn name_agent(client: &mut Client, name: &str) {
    client.headers.push(("x-warmfront-agent".into(), name.into()));
}

/// A key as `[tenants]` lists it.
fn listed(key: &str) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key.as_bytes());
    let digits: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("\"sha256:{digits}\"")
}
