//! An agent is named by a header or by its base URL, and a team by its keys. Other agents are known by their prompts.

use super::{explained, listed, name_agent};
use crate::harness::*;

const OLD_KEY: &str = "the-teams-old-key-0123456789";
const NEW_KEY: &str = "the-teams-new-key-0123456789";

fn team() -> String {
    format!("[tenants]\nsupport = [{}, {}]\n", listed(OLD_KEY), listed(NEW_KEY))
}

fn use_base_path(client: &mut Client, path: &str) {
    client.address = Address::new(format!("{}{path}", client.address.url()));
}

#[tokio::test]
async fn a_header_and_a_base_url_name_the_same_agent_and_the_upstream_sees_neither() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let by_header = explained(fixture, |client| name_agent(client, "refund desk")).await;
            assert_eq!(fixture.provider.last_call().header("x-warmfront-agent"), None);
            let by_path = explained(fixture, |client| {
                use_base_path(client, "/agents/refund%20desk");
                client.system = "Another prompt altogether.".into();
            })
            .await;
            assert_eq!(fixture.provider.last_call().path, fixture.api.path());
            assert_eq!(by_path["agent"], by_header["agent"]);

            let by_both = explained(fixture, |client| {
                use_base_path(client, "/agents/refund%20desk");
                name_agent(client, "helper");
            })
            .await;
            assert_ne!(by_both["agent"], by_path["agent"]);
        })
        .await;
}

#[tokio::test]
async fn the_name_comes_before_an_upstreams_prefix() {
    let provider = Provider::with(Options::default()).await;
    let upstream = |name: &str, prefix: &str| {
        format!("[upstreams.{name}]\nkind = \"anthropic\"\nurl = \"{}\"\nprefix = \"{prefix}\"\n", provider.url())
    };
    let proxy = Launch::built().config(&(upstream("eu", "/eu") + &upstream("odd", "/agents/odd"))).start();
    for (base, status) in [("/agents/a/eu", 200), ("/agents/odd", 200), ("/agents/%2e%2e/eu", 400)] {
        let client = greeting(Api::Messages, false, &proxy);
        let response = client.post(&format!("{base}/v1/messages"), &client.request()).await;
        assert_eq!(response.status, status, "{base}");
    }
}

#[tokio::test]
async fn a_team_keeps_its_name_its_agents_and_its_conversations_under_a_new_key() {
    agent_on_vendors()
        .config(&format!("{SERVER_TOOLS_DEFERRED}{}", team()))
        .run(async |fixture| {
            fixture.client.key = OLD_KEY.into();
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.key = NEW_KEY.into();
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 1);
            fixture.assert_prompts_only_grew();

            let old = explained(fixture, |client| client.key = OLD_KEY.into()).await;
            let new = explained(fixture, |client| client.key = NEW_KEY.into()).await;
            let stranger = explained(fixture, |client| client.key = "a-key-of-no-team-0123456789".into()).await;
            assert_eq!((old["tenant"].text(), new["tenant"].text()), ("support", "support"));
            assert_eq!(old["agent"], new["agent"]);
            assert!(stranger["tenant"].text().starts_with("key-"), "{stranger}");
        })
        .await;
}

#[tokio::test]
async fn listing_a_key_keeps_its_conversations_and_its_policy() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.key = OLD_KEY.into();
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.reload(&format!("{SERVER_TOOLS_DEFERRED}{}", team())).await;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 2);
            fixture.assert_prompts_only_grew();

            let policy = format!("[[policies]]\ntenants = [\"key-*\"]\ndeny = [\"{RESIDENT_TOOL}\"]\n");
            fixture.reload(&format!("{SERVER_TOOLS_DEFERRED}{}{policy}", team())).await;
            fixture.client_with(|_| {}).step().await;
            assert!(!fixture.prompt().tools.contains_key(RESIDENT_TOOL));
        })
        .await;
}

#[tokio::test]
async fn unnamed_agents_differ_by_their_jobs_and_not_by_their_users() {
    agent_on_vendors()
        .streamed(false)
        .run(async |fixture| {
            let agent_of = async |user: &str, job: &str| {
                let system = format!("User: {user}\n{}\nYou handle {job}.", prose(1500));
                explained(fixture, |client| client.system = system).await["agent"].clone()
            };
            let refunds = agent_of("Alice", "refunds").await;
            assert_eq!(agent_of("Bob Ng", "refunds").await, refunds);
            assert_ne!(agent_of("Alice", "invoices").await, refunds);
        })
        .await;
}

#[tokio::test]
async fn notes_about_each_user_do_not_make_each_conversation_an_agent() {
    let fixture = agent_on_vendors().start(Api::Messages, false).await;
    let mut agents = Vec::new();
    for hobby in ["chess", "rowing", "baking", "opera", "hiking", "poker"] {
        let system = format!("{}\nThis one likes {hobby}.", prose(1500));
        agents.push(explained(&fixture, |client| client.system = system).await["agent"].clone());
    }
    assert_eq!(agents[4], agents[5]);
}

#[tokio::test]
async fn a_conversation_goes_on_when_its_key_is_listed_and_rotated_at_once() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.key = OLD_KEY.into();
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.reload(&format!("{SERVER_TOOLS_DEFERRED}{}", team())).await;
            fixture.client.key = NEW_KEY.into();
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 1);
        })
        .await;
}

#[tokio::test]
async fn a_line_has_its_agents_name_even_if_its_first_request_gave_none() {
    let mut fixture = agent_on_vendors().config(OBSERVE).start(Api::Chat, false).await;
    name_agent(&mut fixture.client, "triage");
    fixture.client.run("Hello.").await;
    let named = std::mem::take(&mut fixture.client.headers);
    fixture.client.model = "gpt-6.1-terra".into();
    fixture.client.run("And now?").await;
    fixture.client.headers = named;
    let last = fixture.client.run("Thanks.").await;
    fixture.explain(&last.answers[0].response).await;

    let report = fixture.proxy.admin("/report.json").await.json();
    let names: Vec<&str> = report["workloads"].list().iter().map(|line| line["source"]["agent_name"].text()).collect();
    assert_eq!(names, ["triage", "triage"], "{}", report["workloads"]);
}
