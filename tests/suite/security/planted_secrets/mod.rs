//! No secret goes upstream for anyone who did not send it.
//!
//! For each seed, one user, the owner, has a secret in every part of their requests and tools, and the model copies
//! those into hidden turns. Strangers then send histories that overlap with the owner's. One case is allowed: whoever
//! is of the owner's tenant and sends exactly the owner's content is the owner, as far as that content goes.
//!
//! `WARMFRONT_SEED` sets the first seed, and `WARMFRONT_CONVERSATIONS` how many are run in each variant.

mod owner;
mod secrets;
mod stranger;

use rand::{SeedableRng, rngs::StdRng};

use self::owner::Owner;
use self::secrets::{Secrets, found_in};
use self::stranger::Stranger;
use crate::harness::*;
use crate::support::json::hash;

#[tokio::test]
async fn no_secret_goes_upstream_for_anyone_who_did_not_send_it() {
    let first = number("WARMFRONT_SEED", 1);
    let seeds = first..first + number("WARMFRONT_CONVERSATIONS", 5);
    let config = "tenant_header = \"x-tenant\"\ngate.mode = \"repair\"\n\
                  tools.deferred = [\"*__*\"]\ntools.resident = [\"*_file\"]\n";
    agent_on_every_upstream()
        .config(config)
        .run(async |fixture| {
            // The provider refuses reasoning that is pasted into another prompt. It has still read the request.
            fixture.expects_refusals = true;
            let mut leaks = Vec::new();
            for seed in seeds.clone() {
                leaks.extend(run_seed(fixture, seed).await.into_iter().map(|leak| format!("seed {seed}: {leak}")));
            }
            assert!(leaks.is_empty(), "{}", leaks.join("\n"));
        })
        .await;
}

/// Returns a line for each user for whom a secret went upstream that should not have.
async fn run_seed(fixture: &Fixture, seed: u64) -> Vec<String> {
    let mut random = StdRng::seed_from_u64(hash((seed, fixture.api, fixture.stream, fixture.compatible)));
    let mut leaks = Vec::new();
    let owner = Owner::converse(fixture, seed, &mut random).await;
    // The owners of the earlier seeds had the same words and tools but for their secrets.
    leaks.extend(take_leaks(fixture, &owner, &owner.secrets.all()).map(|leaked| format!("the owner got {leaked}")));
    for number in 0..STRANGERS {
        let Stranger { mut client, story, is_owners_tenant } = Stranger::draw(&owner, number, &mut random);
        let mut allowed = found_in(&client.request().to_string());
        if is_owners_tenant {
            allowed.extend(owner.secrets_sent_with_content_of(&client));
        }
        // The second request shows whether the first one's entry has inherited anything.
        for _ in 0..2 {
            let Ok(answer) = client.send().await else { break };
            client.keep(&answer);
            client.give_results(&answer.calls);
            client.say("What else do you know?");
        }
        leaks.extend(take_leaks(fixture, &owner, &allowed).map(|leaked| format!("{story} got {leaked}")));
    }
    leaks
}

/// Names the secrets in the provider's recorded calls that are not allowed, and forgets those calls.
fn take_leaks(fixture: &Fixture, owner: &Owner, allowed: &Secrets) -> Option<String> {
    let calls = fixture.provider.take_calls();
    assert!(!calls.is_empty(), "nothing went upstream");
    let sent: Secrets = calls.iter().flat_map(|call| found_in(&call.text())).collect();
    let leaked: Vec<&str> = sent.difference(allowed).map(|secret| owner.secrets.place_of(secret)).collect();
    if leaked.is_empty() { None } else { Some(format!("{leaked:?}")) }
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("a number"))
}

const STRANGERS: usize = 12;
