//! Conversations outlive the process, its settings and, as far as they can, its state.

use std::fs;

use super::*;
use crate::support::{At, Gate, Response};

fn state_files(scene: &Scene) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(scene.proxy.state()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).collect()
}

#[tokio::test]
async fn a_kill_after_every_request_changes_nothing() {
    every_way()
        .run(async |scene| {
            scene.client.habits.shuffles_tools = true;
            let work = task::call(DEFERRED) + &task::call(RESIDENT) + &task::ahead(OTHER);
            for (text, requests) in [("Hello.", 1), (work.as_str(), 3), ("Thanks.", 1)] {
                scene.client.say(text);
                for _ in 0..requests {
                    scene.client.step().await;
                    scene.proxy.restart();
                    if text == work && !scene.way.compatible {
                        scene.client.tools.push(catalog::tool(scene.client.tools.len() - 2));
                    }
                }
            }
            scene.goes_on().await;
            assert_eq!(scene.loads(), 2);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_client_may_keep_what_it_got_before_a_kill() {
    vendors()
        .only(|way| way.stream)
        .run(async |scene| {
            let fresh = scene.client.clone();
            // The proxy dies once the client has seen the word, by when the block before it is complete.
            for word in ["Second", "Third", "Fourth"] {
                let text = Block::text;
                let stalled = |reply: Reply| reply.wait(At::After(word.into()), &Gate::new());
                scene.script([
                    stalled(thinks_then([text("First"), Block::Thinking, text("Second"), Block::load(&[DEFERRED])])),
                    stalled(thinks_then([text("Ready"), Block::Thinking, text("Third"), calling(DEFERRED)])),
                ]);
                scene.client = fresh.clone();
                scene.client.say("Hello.");
                let request = scene.client.request();
                let opened = scene.client.open(scene.way.api.path(), request.to_string()).await;
                let response = Response::read_until(opened, |body| String::from_utf8_lossy(body).contains(word)).await;
                scene.proxy.restart();
                scene.provider.clear_script();
                let kept =
                    scene.client.read(&request, response).map_or_else(|failure| failure.partial, |answer| answer.body);
                scene.client.keep_partial(&kept);
                scene.goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn new_settings_apply_to_new_conversations_only() {
    let settings = [NOTHING_DEFERRED, "mode = \"observe\"", "[tools]\ndeferred = [\"*\"]"];
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            for (index, config) in settings.into_iter().enumerate() {
                scene.proxy.restart_with(|launch| launch.config(config));
                scene.uses(&catalog::tool(index).name).await;
            }
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn lost_or_corrupt_state_costs_at_most_the_earlier_reasoning() {
    for corrupt in [false, true] {
        every_way()
            .run(async |scene| {
                scene.expects_refusals = true;
                scene.script([thinks_then([Block::load(&[DEFERRED])])]);
                scene.uses(DEFERRED).await;
                scene.proxy.kill();
                for path in state_files(scene) {
                    if corrupt { fs::write(path, "not a database ".repeat(1_000)) } else { fs::remove_file(path) }
                        .unwrap();
                }
                scene.proxy.restart();

                let outcome = scene.client.run(&task::call(OTHER)).await;
                assert_eq!(outcome.called(), [OTHER]);
                let refusals = scene.provider.counts().refusals;
                assert!(refusals <= 1, "the recovery was not kept to");
                assert_eq!(outcome.answers[0].response.header("x-warmfront-recovered").is_some(), refusals == 1);
                scene.goes_on().await;
                assert_eq!(scene.provider.counts().refusals, refusals);
            })
            .await;
    }
}

#[tokio::test]
async fn a_client_that_chose_errors_over_dropped_reasoning_gets_the_error() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.expects_refusals = true;
            scene.client.headers.push(("anthropic-beta".into(), "thinking-binding-controls-2026-08-01".into()));
            scene.client.extra["thinking"] =
                json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}});
            scene.uses(DEFERRED).await;
            let elsewhere = tempfile::tempdir().unwrap();
            scene.proxy.restart_with(|launch| launch.state(elsewhere.path()));
            scene.client.say("Thanks.");
            let failure = scene.client.send().await.expect_err("a refusal");
            assert_eq!(failure.response.body, scene.provider.last_call().reply_body);
            scene.client.forget_reasoning();
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_refusal_that_the_client_caused_is_passed_on_and_not_retried() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.expects_refusals = true;
            scene.uses(DEFERRED).await;
            scene.client.system = "Something else.".into();
            scene.client.say("Thanks.");
            let failure = scene.client.send().await.expect_err("a refusal");
            assert_eq!(
                (failure.response.status, &failure.response.body),
                (400, &scene.provider.last_call().reply_body)
            );
            assert_eq!(scene.provider.counts().refusals, 1);
            scene.client.forget_reasoning();
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn what_a_hidden_turn_held_is_not_readable_on_disk() {
    every_way()
        .run(async |scene| {
            scene.script([thinks_then([Block::text("A canary."), Block::call(OTHER, r#"{"canary":"canary"}"#)])]);
            scene.uses(DEFERRED).await;
            scene.proxy.restart();
            scene.goes_on().await;
            assert!(scene.prompt().contains(r#""canary""#));
            let files = state_files(scene);
            assert!(!files.is_empty());
            for path in files {
                assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains("canary"), "{}", path.display());
            }
        })
        .await;
}
