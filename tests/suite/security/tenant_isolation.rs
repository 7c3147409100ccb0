//! One tenant's hidden turns never reach another tenant's prompt.

use crate::harness::*;

#[tokio::test]
async fn conversations_that_read_alike_do_not_share_hidden_turns() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            fixture.script([Reply::blocks([Block::load(&[DEFERRED_TOOL])]), Reply::blocks([Block::text("Ready.")])]);
            fixture.client.run("Get ready.").await;
            fixture.client = Client { key: "sk-another-tenant".into(), ..fresh };
            fixture.script([Reply::blocks([Block::text("Ready.")])]);
            fixture.client.run("Get ready.").await;
            fixture.client.run("Thanks.").await;
            assert!(fixture.prompt().definition(DEFERRED_TOOL).is_none());
        })
        .await;
}

#[tokio::test]
async fn a_guessable_id_does_not_open_another_tenants_journal() {
    agent_on_every_upstream()
        .only(|variant| variant.compatible)
        .run(async |fixture| {
            fixture
                .client
                .run(&(task::guess(DEFERRED_TOOL, r#"{"secret":"hidden-canary"}"#) + &task::call(DEFERRED_TOOL)))
                .await;
            assert!(fixture.prompt().contains("hidden-canary"));
            fixture.client.history[0]["content"] = "Hello.".into();
            fixture.client.key = "sk-another-tenant".into();
            fixture.client.run("Thanks.").await;
            assert!(!fixture.prompt().contains("hidden-canary"));
        })
        .await;
}
