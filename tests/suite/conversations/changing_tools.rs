//! Tools that connect late, drop out, return or are redefined in the middle of a conversation.

use super::*;
use crate::support::Stop;

const LATE: &str = "wiki__list_pages";

/// On a compatible upstream the journal's keys cover the tools, so other tools begin another conversation.
fn kept_its_prefix(scene: &Scene) {
    if !scene.way.compatible {
        scene.only_grew();
    }
}

/// Asks for a tool that is not on offer. The strict client fails if the call reaches it.
async fn is_out_of_reach(scene: &mut Scene, name: &str) {
    for request in [task::call(name), task::guess(name, task::ARGUMENTS)] {
        assert_eq!(scene.client.run(&request).await.called(), [""; 0]);
    }
    scene.script([thinks_then([Block::load(&[name])]), thinks_then([calling(name), calling("write_file")])]);
    assert_eq!(scene.client.run("Try harder.").await.called(), ["write_file"]);
}

#[tokio::test]
async fn late_tools_are_announced_and_the_prefix_stays() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.client.tools.extend((20..23).map(catalog::tool));
            scene.uses(LATE).await;
            scene
                .client
                .say(&(task::call(RESIDENT) + &task::call("billing__list_invoices") + &task::call("move_file")));
            scene.client.step().await;
            scene.client.tools.extend((23..40).map(catalog::tool).chain([Tool::new("move_file", "Moves a file.")]));
            assert_eq!(scene.client.finish().await.called(), ["billing__list_invoices", "move_file"]);
            assert!(scene.prompt().definition("wiki__get_pages").is_none());
            kept_its_prefix(scene);
        })
        .await;
}

#[tokio::test]
async fn a_tool_added_to_a_plan_with_no_loader_is_callable() {
    every_way()
        .config(NOTHING_DEFERRED)
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.client.tools.push(catalog::tool(20));
            scene.uses(LATE).await;
            scene.goes_on().await;
            if scene.way.loads_natively() {
                kept_its_prefix(scene);
            }
        })
        .await;
}

#[tokio::test]
async fn a_conversation_that_began_with_no_tools_can_gain_some() {
    every_way()
        .run(async |scene| {
            let tools = std::mem::take(&mut scene.client.tools);
            scene.client.run("Hello.").await;
            scene.client.tools = tools;
            // The provider would refuse the earlier reasoning directly too.
            scene.client.forget_reasoning();
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_withdrawn_tool_is_never_called_and_works_again_when_it_returns() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            for name in [RESIDENT, DEFERRED, OTHER] {
                let tool = scene.withdraw(name);
                is_out_of_reach(scene, name).await;
                scene.client.tools.insert(0, tool);
                scene.uses(name).await;
            }
            kept_its_prefix(scene);
        })
        .await;
}

#[tokio::test]
async fn a_history_may_be_trimmed_between_a_load_and_a_withdrawal_or_return() {
    for returns in [false, true] {
        every_way()
            .run(async |scene| {
                scene.uses(DEFERRED).await;
                let tool = scene.withdraw(DEFERRED);
                scene.uses(RESIDENT).await;
                if returns {
                    scene.client.tools.push(tool);
                    scene.uses(RESIDENT).await;
                }
                scene.client.trim(1 + usize::from(returns));
                scene.uses(OTHER).await;
            })
            .await;
    }
}

#[tokio::test]
async fn a_tool_withdrawn_from_a_plan_with_no_loader_is_never_called() {
    every_way()
        .config(NOTHING_DEFERRED)
        .run(async |scene| {
            scene.uses(RESIDENT).await;
            scene.withdraw(RESIDENT);
            assert_eq!(scene.client.run(&task::guess(RESIDENT, task::ARGUMENTS)).await.called(), [""; 0]);
            scene.goes_on().await;
            kept_its_prefix(scene);
        })
        .await;
}

#[tokio::test]
async fn a_tool_may_be_withdrawn_between_its_call_and_its_result() {
    every_way()
        .run(async |scene| {
            scene.client.say(&task::call(DEFERRED));
            scene.client.step().await;
            scene.withdraw(DEFERRED);
            assert!(scene.client.finish().await.text().contains("found 3 records"));
            scene.uses(OTHER).await;
            kept_its_prefix(scene);
        })
        .await;
}

#[tokio::test]
async fn a_redefined_tool_is_never_shown_stale() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.tool(OTHER).redefine(2);
            scene.uses(OTHER).await;
            kept_its_prefix(scene);
            for revision in [2, 3, 1] {
                scene.tool(DEFERRED).redefine(revision);
                scene.uses(DEFERRED).await;
            }
            kept_its_prefix(scene);
            for revision in [2, 3] {
                scene.tool(RESIDENT).redefine(revision);
                scene.uses(RESIDENT).await;
            }
            // Only Messages can replace a definition that stands at the head of the prompt.
            if scene.way.api == Api::Messages {
                kept_its_prefix(scene);
            }
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_returns_redefined_is_never_shown_stale() {
    every_way()
        .run(async |scene| {
            for name in [DEFERRED, RESIDENT] {
                scene.uses(name).await;
                let mut tool = scene.withdraw(name);
                scene.client.run("Wait a moment.").await;
                tool.redefine(2);
                scene.client.tools.push(tool);
                scene.uses(name).await;
            }
        })
        .await;
}

#[tokio::test]
async fn live_data_in_an_unused_tools_description_costs_nothing() {
    every_way()
        .run(async |scene| {
            for revision in 2..6 {
                scene.tool(OTHER).redefine(revision);
                scene.uses(DEFERRED).await;
            }
            assert!(!scene.prompt().contains(&format!("Contract {OTHER}")));
            scene.goes_on().await;
            kept_its_prefix(scene);
        })
        .await;
}

#[tokio::test]
async fn tool_sets_that_alternate_by_user_share_one_prefix() {
    every_way()
        .run(async |scene| {
            let base = scene.client.tools.clone();
            for _ in 0..2 {
                scene.client.tools.clone_from(&base);
                is_out_of_reach(scene, LATE).await;
                scene.client.tools.extend((20..25).map(catalog::tool));
                scene.uses(LATE).await;
            }
            kept_its_prefix(scene);
        })
        .await;
}

#[tokio::test]
async fn one_users_extra_tools_never_show_in_anothers_conversation() {
    every_way()
        .run(async |scene| {
            let plain = scene.client.clone();
            scene.client.tools.extend((20..25).map(catalog::tool));
            scene.uses(LATE).await;
            for key in [plain.key.clone(), "sk-another-tenant".into()] {
                scene.client = Client { key, ..plain.clone() };
                scene.uses(DEFERRED).await;
                assert!(!scene.provider.last_call().text().contains("wiki"));
            }
        })
        .await;
}

#[tokio::test]
async fn every_kind_of_change_works_on_an_older_model() {
    vendors()
        .run(async |scene| {
            scene.client.model = scene.way.api.other_model().into();
            scene.uses(DEFERRED).await;
            scene.client.tools.push(catalog::tool(20));
            scene.uses(LATE).await;
            scene.withdraw(LATE);
            is_out_of_reach(scene, LATE).await;
            kept_its_prefix(scene);
            for name in [DEFERRED, RESIDENT] {
                scene.tool(name).redefine(2);
                scene.uses(name).await;
            }
        })
        .await;
}

#[tokio::test]
async fn an_announcement_waits_for_an_ordinary_user_turn() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.offer_web_search();
            let awkward = [
                thinks_then([Block::ServerTool { answered: false }, calling("write_file")]),
                thinks_then([Block::ServerTool { answered: false }]).stop(Stop::PauseTurn),
                thinks_then([Block::ServerTool { answered: true }]).stop(Stop::PauseTurn),
                thinks_then([calling("write_file")]),
            ];
            let fresh = scene.client.clone();
            for (number, reply) in awkward.into_iter().enumerate() {
                scene.client = fresh.clone();
                scene.script([reply]);
                scene.client.say(&format!("Case {number}."));
                scene.client.step().await;
                if number == 3 {
                    scene.client.history.push(json!({"role": "system", "content": "Answer briefly."}));
                }
                scene.client.tools.push(catalog::tool(20));
                scene.withdraw(RESIDENT);
                scene.withdraw(OTHER);
                scene.client.finish().await;
                scene.uses(LATE).await;
                assert!(!scene.prompt().tools.contains_key(RESIDENT), "the withdrawal was never announced");
                kept_its_prefix(scene);
                scene.provider.take_calls();
            }
        })
        .await;
}

#[tokio::test]
async fn an_announcement_waits_through_every_round_of_a_pending_server_tool() {
    vendor(Api::Messages)
        .only(|way| !way.stream)
        .run(async |scene| {
            scene.offer_web_search();
            let call =
                json!({"type": "tool_use", "id": "toolu_0123456789abcdef", "name": RESIDENT, "input": arguments()});
            let second = json!({"id": "msg_1", "role": "assistant", "content": [call], "stop_reason": "tool_use"});
            scene.script([thinks_then([Block::ServerTool { answered: false }, calling(RESIDENT)])]);
            scene.script([Reply::raw(200, "application/json", second.to_string())]);
            scene.client.say("Work it out.");
            scene.client.step().await;
            scene.client.post(Api::Messages.path(), &scene.client.request()).await;
            scene.client.history.push(json!({"role": "assistant", "content": second["content"]}));
            scene.client.give_results(&scene.client.calls_in(&second));
            scene.client.tools.push(catalog::tool(20));
            scene.client.post(Api::Messages.path(), &scene.client.request()).await;
            assert!(!scene.provider.last_call().text().contains("Tools added"));
            // The simulated provider has no server tool that waits for more than one round.
            scene.expects_refusals = true;
        })
        .await;
}

#[tokio::test]
async fn a_typed_tool_that_arrives_late_reaches_the_model() {
    vendors()
        .only(|way| way.api != Api::Chat)
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.offer_web_search();
            scene.client.forget_reasoning();
            scene.goes_on().await;
            assert!(scene.prompt().tools.contains_key("web_search"));
        })
        .await;
}

#[tokio::test]
async fn a_tool_may_change_right_after_a_load_beside_a_real_call() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.client.say(&(task::call(RESIDENT) + &task::ahead(OTHER) + &task::call(DEFERRED)));
            scene.client.step().await;
            scene.tool(DEFERRED).redefine(2);
            scene.client.finish().await;
            scene.goes_on().await;
            kept_its_prefix(scene);
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_was_loaded_stays_in_reach_under_new_plans() {
    every_way()
        .run(async |scene| {
            scene.client.model = scene.way.api.other_model().into();
            let first = task::call(RESIDENT) + &task::ahead(OTHER);
            scene.client.say(&(first + &task::call("write_file") + &task::call(OTHER)));
            for revision in [2, 3] {
                scene.client.step().await;
                scene.tool(RESIDENT).redefine(revision);
            }
            assert_eq!(scene.client.finish().await.called(), [OTHER]);
        })
        .await;
}
