//! Tools that connect late, drop out, return or are redefined in the middle of a conversation.

use crate::harness::*;
use crate::support::Stop;

const LATE: &str = "wiki__list_pages";

/// On a compatible upstream the journal's keys cover the tools, so other tools begin another conversation.
fn kept_its_prefix(fixture: &Fixture) {
    if !fixture.compatible {
        fixture.assert_prompts_only_grew();
    }
}

/// Asks for a tool that is not on offer. The strict client fails if the call reaches it.
async fn is_out_of_reach(fixture: &mut Fixture, name: &str) {
    for request in [task::call(name), task::guess(name, task::ARGUMENTS)] {
        assert_eq!(fixture.client.run(&request).await.called(), [""; 0]);
    }
    fixture.script([thinks_then([Block::load(&[name])]), thinks_then([call_to(name), call_to("write_file")])]);
    assert_eq!(fixture.client.run("Try harder.").await.called(), ["write_file"]);
}

#[tokio::test]
async fn late_tools_are_announced_and_the_prefix_stays() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.extend((20..23).map(catalog::tool));
            fixture.assert_can_call(LATE).await;
            fixture
                .client
                .say(&(task::call(RESIDENT_TOOL) + &task::call("billing__list_invoices") + &task::call("move_file")));
            fixture.client.step().await;
            fixture.client.tools.extend((23..40).map(catalog::tool).chain([Tool::new("move_file", "Moves a file.")]));
            assert_eq!(fixture.client.finish().await.called(), ["billing__list_invoices", "move_file"]);
            assert!(fixture.prompt().definition("wiki__get_pages").is_none());
            kept_its_prefix(fixture);
        })
        .await;
}

#[tokio::test]
async fn a_tool_added_to_a_plan_with_no_loader_is_callable() {
    agent_on_every_upstream()
        .config(ALL_RESIDENT)
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(catalog::tool(20));
            fixture.assert_can_call(LATE).await;
            fixture.assert_goes_on().await;
            if fixture.loads_natively() {
                kept_its_prefix(fixture);
            }
        })
        .await;
}

#[tokio::test]
async fn a_conversation_that_began_with_no_tools_can_gain_some() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let tools = std::mem::take(&mut fixture.client.tools);
            fixture.client.run("Hello.").await;
            fixture.client.tools = tools;
            // The provider would refuse the earlier reasoning directly too.
            fixture.client.forget_reasoning();
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_withdrawn_tool_is_never_called_and_works_again_when_it_returns() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            for name in [RESIDENT_TOOL, DEFERRED_TOOL, OTHER_DEFERRED_TOOL] {
                let tool = fixture.withdraw(name);
                is_out_of_reach(fixture, name).await;
                fixture.client.tools.insert(0, tool);
                fixture.assert_can_call(name).await;
            }
            kept_its_prefix(fixture);
        })
        .await;
}

#[tokio::test]
async fn a_history_may_be_trimmed_between_a_load_and_a_withdrawal_or_return() {
    for returns in [false, true] {
        agent_on_every_upstream()
            .run(async |fixture| {
                fixture.assert_can_call(DEFERRED_TOOL).await;
                let tool = fixture.withdraw(DEFERRED_TOOL);
                fixture.assert_can_call(RESIDENT_TOOL).await;
                if returns {
                    fixture.client.tools.push(tool);
                    fixture.assert_can_call(RESIDENT_TOOL).await;
                }
                fixture.client.trim(1 + usize::from(returns));
                fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            })
            .await;
    }
}

#[tokio::test]
async fn a_tool_withdrawn_from_a_plan_with_no_loader_is_never_called() {
    agent_on_every_upstream()
        .config(ALL_RESIDENT)
        .run(async |fixture| {
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.withdraw(RESIDENT_TOOL);
            assert_eq!(fixture.client.run(&task::guess(RESIDENT_TOOL, task::ARGUMENTS)).await.called(), [""; 0]);
            fixture.assert_goes_on().await;
            kept_its_prefix(fixture);
        })
        .await;
}

#[tokio::test]
async fn a_tool_may_be_withdrawn_between_its_call_and_its_result() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.client.say(&task::call(DEFERRED_TOOL));
            fixture.client.step().await;
            fixture.withdraw(DEFERRED_TOOL);
            assert!(fixture.client.finish().await.text().contains("found 3 records"));
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            kept_its_prefix(fixture);
        })
        .await;
}

#[tokio::test]
async fn a_redefined_tool_is_never_shown_stale() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.tool(OTHER_DEFERRED_TOOL).redefine(2);
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            kept_its_prefix(fixture);
            for revision in [2, 3, 1] {
                fixture.tool(DEFERRED_TOOL).redefine(revision);
                fixture.assert_can_call(DEFERRED_TOOL).await;
            }
            kept_its_prefix(fixture);
            for revision in [2, 3] {
                fixture.tool(RESIDENT_TOOL).redefine(revision);
                fixture.assert_can_call(RESIDENT_TOOL).await;
            }
            // Only Messages can replace a definition that stands at the head of the prompt.
            if fixture.api == Api::Messages {
                kept_its_prefix(fixture);
            }
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_returns_redefined_is_never_shown_stale() {
    agent_on_every_upstream()
        .run(async |fixture| {
            for name in [DEFERRED_TOOL, RESIDENT_TOOL] {
                fixture.assert_can_call(name).await;
                let mut tool = fixture.withdraw(name);
                fixture.client.run("Wait a moment.").await;
                tool.redefine(2);
                fixture.client.tools.push(tool);
                fixture.assert_can_call(name).await;
            }
        })
        .await;
}

#[tokio::test]
async fn live_data_in_an_unused_tools_description_costs_nothing() {
    agent_on_every_upstream()
        .run(async |fixture| {
            for revision in 2..6 {
                fixture.tool(OTHER_DEFERRED_TOOL).redefine(revision);
                fixture.assert_can_call(DEFERRED_TOOL).await;
            }
            assert!(!fixture.prompt().contains(&format!("Contract {OTHER_DEFERRED_TOOL}")));
            fixture.assert_goes_on().await;
            kept_its_prefix(fixture);
        })
        .await;
}

#[tokio::test]
async fn tool_sets_that_alternate_by_user_share_one_prefix() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let base = fixture.client.tools.clone();
            for _ in 0..2 {
                fixture.client.tools.clone_from(&base);
                is_out_of_reach(fixture, LATE).await;
                fixture.client.tools.extend((20..25).map(catalog::tool));
                fixture.assert_can_call(LATE).await;
            }
            kept_its_prefix(fixture);
        })
        .await;
}

#[tokio::test]
async fn one_users_extra_tools_never_show_in_anothers_conversation() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let plain = fixture.client.clone();
            fixture.client.tools.extend((20..25).map(catalog::tool));
            fixture.assert_can_call(LATE).await;
            for key in [plain.key.clone(), "sk-another-tenant".into()] {
                fixture.client = Client { key, ..plain.clone() };
                fixture.assert_can_call(DEFERRED_TOOL).await;
                assert!(!fixture.provider.last_call().text().contains("wiki"));
            }
        })
        .await;
}

#[tokio::test]
async fn every_kind_of_change_works_on_an_older_model() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.model = fixture.api.other_model().into();
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(catalog::tool(20));
            fixture.assert_can_call(LATE).await;
            fixture.withdraw(LATE);
            is_out_of_reach(fixture, LATE).await;
            kept_its_prefix(fixture);
            for name in [DEFERRED_TOOL, RESIDENT_TOOL] {
                fixture.tool(name).redefine(2);
                fixture.assert_can_call(name).await;
            }
        })
        .await;
}

#[tokio::test]
async fn an_announcement_waits_for_an_ordinary_user_turn() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.offer_web_search();
            let awkward = [
                thinks_then([Block::ServerTool { answered: false }, call_to("write_file")]),
                thinks_then([Block::ServerTool { answered: false }]).stop(Stop::PauseTurn),
                thinks_then([Block::ServerTool { answered: true }]).stop(Stop::PauseTurn),
                thinks_then([call_to("write_file")]),
            ];
            let fresh = fixture.client.clone();
            for (number, reply) in awkward.into_iter().enumerate() {
                fixture.client = fresh.clone();
                fixture.script([reply]);
                fixture.client.say(&format!("Case {number}."));
                fixture.client.step().await;
                if number == 3 {
                    fixture.client.history.push(json!({"role": "system", "content": "Answer briefly."}));
                }
                fixture.client.tools.push(catalog::tool(20));
                fixture.withdraw(RESIDENT_TOOL);
                fixture.withdraw(OTHER_DEFERRED_TOOL);
                fixture.client.finish().await;
                fixture.assert_can_call(LATE).await;
                assert!(!fixture.prompt().tools.contains_key(RESIDENT_TOOL), "the withdrawal was never announced");
                kept_its_prefix(fixture);
                fixture.provider.take_calls();
            }
        })
        .await;
}

#[tokio::test]
async fn an_announcement_waits_through_every_round_of_a_pending_server_tool() {
    agent_on(Api::Messages)
        .only(|variant| !variant.stream)
        .run(async |fixture| {
            fixture.offer_web_search();
            let call =
                json!({"type": "tool_use", "id": "toolu_0123456789abcdef", "name": RESIDENT_TOOL, "input": valid_arguments()});
            let second = json!({"id": "msg_1", "role": "assistant", "content": [call], "stop_reason": "tool_use"});
            fixture.script([thinks_then([Block::ServerTool { answered: false }, call_to(RESIDENT_TOOL)])]);
            fixture.script([Reply::raw(200, "application/json", second.to_string())]);
            fixture.client.say("Work it out.");
            fixture.client.step().await;
            fixture.client.post(Api::Messages.path(), &fixture.client.request()).await;
            fixture.client.history.push(json!({"role": "assistant", "content": second["content"]}));
            fixture.client.give_results(&fixture.client.calls_in(&second));
            fixture.client.tools.push(catalog::tool(20));
            fixture.client.post(Api::Messages.path(), &fixture.client.request()).await;
            assert!(!fixture.provider.last_call().text().contains("Tools added"));
            // The simulated provider has no server tool that waits for more than one round.
            fixture.expects_refusals = true;
        })
        .await;
}

#[tokio::test]
async fn a_typed_tool_that_arrives_late_reaches_the_model() {
    agent_on_vendors()
        .only(|variant| variant.api != Api::Chat)
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.offer_web_search();
            fixture.client.forget_reasoning();
            fixture.assert_goes_on().await;
            assert!(fixture.prompt().tools.contains_key("web_search"));
        })
        .await;
}

#[tokio::test]
async fn a_tool_may_change_right_after_a_load_beside_a_real_call() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture
                .client
                .say(&(task::call(RESIDENT_TOOL) + &task::ahead(OTHER_DEFERRED_TOOL) + &task::call(DEFERRED_TOOL)));
            fixture.client.step().await;
            fixture.tool(DEFERRED_TOOL).redefine(2);
            fixture.client.finish().await;
            fixture.assert_goes_on().await;
            kept_its_prefix(fixture);
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_was_loaded_stays_in_reach_under_new_plans() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.client.model = fixture.api.other_model().into();
            let first = task::call(RESIDENT_TOOL) + &task::ahead(OTHER_DEFERRED_TOOL);
            fixture.client.say(&(first + &task::call("write_file") + &task::call(OTHER_DEFERRED_TOOL)));
            for revision in [2, 3] {
                fixture.client.step().await;
                fixture.tool(RESIDENT_TOOL).redefine(revision);
            }
            assert_eq!(fixture.client.finish().await.called(), [OTHER_DEFERRED_TOOL]);
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_was_called_unseen_can_be_redefined_and_loaded_later() {
    let habits = [(false, false), (true, false), (false, true)];
    proxy_with(ALL_DEFERRED)
        .apis(&[Api::Messages, Api::Responses])
        .run(async |fixture| {
            for (server_state, item_references) in habits {
                let mut client =
                    fixture.client.clone().with_habits(Habits { server_state, item_references, ..Habits::default() });
                client.run(&(task::guess(TOOL, r#"{"wrong":1}"#) + &task::call(TOOL))).await;
                client.held.take_if(|_| fixture.api == Api::Messages);
                let tool = client.tools.iter_mut().find(|tool| tool.name == TOOL).unwrap();
                tool.redefine(2);
                let tool = tool.clone();
                fixture.provider.script([Reply::blocks([Block::Thinking, Block::load(&[TOOL])])]);
                assert_eq!(client.run(&task::call(TOOL)).await.called(), [TOOL]);
                assert!(fixture.provider.last_call().prompt().knows(&tool));
            }
        })
        .await;
}
