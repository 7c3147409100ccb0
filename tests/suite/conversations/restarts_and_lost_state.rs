//! Conversations outlive the process, its settings and, as far as they can, its state.

use std::fs;

use crate::harness::*;

fn state_files(fixture: &Fixture) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(fixture.proxy.state()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).collect()
}

#[tokio::test]
async fn a_kill_after_every_request_changes_nothing() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.client.habits.shuffles_tools = true;
            let work = task::call(DEFERRED_TOOL) + &task::call(RESIDENT_TOOL) + &task::ahead(OTHER_DEFERRED_TOOL);
            for (text, requests) in [("Hello.", 1), (work.as_str(), 3), ("Thanks.", 1)] {
                fixture.client.say(text);
                for _ in 0..requests {
                    fixture.client.step().await;
                    fixture.proxy.restart();
                    if text == work && !fixture.compatible {
                        fixture.client.tools.push(catalog::tool(fixture.client.tools.len() - 2));
                    }
                }
            }
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 2);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_client_may_keep_what_it_got_before_a_kill() {
    agent_on_vendors()
        .only(|variant| variant.stream)
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            // The proxy dies once the client has seen the word, by when the block before it is complete.
            for word in ["Second", "Third", "Fourth"] {
                let text = Block::text;
                let stalled = |reply: Reply| reply.wait(At::After(word.into()), &Gate::new());
                fixture.script([
                    stalled(thinks_then([
                        text("First"),
                        Block::Thinking,
                        text("Second"),
                        Block::load(&[DEFERRED_TOOL]),
                    ])),
                    stalled(thinks_then([text("Ready"), Block::Thinking, text("Third"), call_to(DEFERRED_TOOL)])),
                ]);
                fixture.client = fresh.clone();
                fixture.client.say("Hello.");
                let request = fixture.client.request();
                let opened = fixture.client.open(fixture.api.path(), request.to_string()).await;
                let response = Response::read_until(opened, |body| String::from_utf8_lossy(body).contains(word)).await;
                fixture.proxy.restart();
                fixture.provider.clear_script();
                let kept = fixture
                    .client
                    .read(&request, response)
                    .map_or_else(|failure| failure.partial, |answer| answer.body);
                fixture.client.keep_partial(&kept);
                fixture.assert_goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn new_settings_apply_to_new_conversations_only() {
    let settings = [ALL_RESIDENT, "mode = \"observe\"", "[tools]\ndeferred = [\"*\"]"];
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            for (index, config) in settings.into_iter().enumerate() {
                fixture.proxy.restart_with(|launch| launch.config(config));
                fixture.assert_can_call(&catalog::tool(index).name).await;
            }
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn lost_or_corrupt_state_costs_at_most_the_earlier_reasoning() {
    for corrupt in [false, true] {
        agent_on_every_upstream()
            .run(async |fixture| {
                fixture.expects_refusals = true;
                fixture.script([thinks_then([Block::load(&[DEFERRED_TOOL])])]);
                fixture.assert_can_call(DEFERRED_TOOL).await;
                fixture.proxy.kill();
                for path in state_files(fixture) {
                    if corrupt { fs::write(path, "not a database ".repeat(1_000)) } else { fs::remove_file(path) }
                        .unwrap();
                }
                fixture.proxy.restart();

                let outcome = fixture.client.run(&task::call(OTHER_DEFERRED_TOOL)).await;
                assert_eq!(outcome.called(), [OTHER_DEFERRED_TOOL]);
                let refusals = fixture.provider.counts().refusals;
                assert!(refusals <= 1, "the recovery was not kept to");
                assert_eq!(outcome.answers[0].response.header("x-warmfront-recovered").is_some(), refusals == 1);
                fixture.assert_goes_on().await;
                assert_eq!(fixture.provider.counts().refusals, refusals);
            })
            .await;
    }
}

#[tokio::test]
async fn a_client_that_chose_errors_over_dropped_reasoning_gets_the_error() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.expects_refusals = true;
            fixture.client.headers.push(("anthropic-beta".into(), "thinking-binding-controls-2026-08-01".into()));
            fixture.client.extra["thinking"] =
                json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}});
            fixture.assert_can_call(DEFERRED_TOOL).await;
            let elsewhere = tempfile::tempdir().unwrap();
            fixture.proxy.restart_with(|launch| launch.state(elsewhere.path()));
            fixture.client.say("Thanks.");
            let failure = fixture.client.send().await.expect_err("a refusal");
            assert_eq!(failure.response.body, fixture.provider.last_call().reply_body);
            fixture.client.forget_reasoning();
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_client_that_changes_its_own_prefix_goes_on_without_the_reasoning_that_was_bound_to_ours() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.expects_refusals = true;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.system = "Something else.".into();
            fixture.client.say("Thanks.");
            fixture.client.step().await;
            assert!(!fixture.provider.last_call().text().contains("tools__load"));
            let refusals = fixture.provider.counts().refusals;
            fixture.assert_goes_on().await;
            assert_eq!(fixture.provider.counts().refusals, refusals, "the conversation keeps to what worked");
        })
        .await;
}

#[tokio::test]
async fn what_a_hidden_turn_held_is_not_readable_on_disk() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.script([thinks_then([
                Block::text("A canary."),
                Block::call(OTHER_DEFERRED_TOOL, r#"{"canary":"canary"}"#),
            ])]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.proxy.restart();
            fixture.assert_goes_on().await;
            assert!(fixture.prompt().contains(r#""canary""#));
            let files = state_files(fixture);
            assert!(!files.is_empty());
            for path in files {
                assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains("canary"), "{}", path.display());
            }
        })
        .await;
}

#[tokio::test]
async fn a_reply_of_very_many_calls_leaves_a_small_journal_and_goes_on() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.script([
                thinks_then([Block::load(&[DEFERRED_TOOL])]),
                Reply::blocks(vec![call_to(DEFERRED_TOOL); 500]),
            ]);
            fixture.client.run("Do it often.").await;
            fixture.proxy.restart();
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
            let size = |name| std::fs::metadata(fixture.proxy.state().join(name)).map_or(0, |file| file.len());
            assert!(size("journal.db") < 3_000_000);
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_before_plain_text_survives_a_new_credential_and_a_crash() {
    proxy_with(ALL_DEFERRED)
        .apis(&[Api::Messages])
        .run(async |fixture| {
            let mut client = fixture.client.clone();
            fixture.provider.script([Reply::blocks([Block::load(&[TOOL])]), Reply::blocks([Block::text("Ready.")])]);
            client.run("Get ready.").await;
            client.run("Think about it.").await;
            fixture.proxy.restart();
            client.key = "sk-refreshed".into();
            assert_eq!(client.run(&task::call(TOOL)).await.called(), [TOOL]);
            assert_eq!((fixture.provider.counts().refusals, fixture.provider.counts().loader_calls), (0, 1));
        })
        .await;
}
