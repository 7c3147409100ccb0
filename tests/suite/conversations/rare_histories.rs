//! Histories in which a hidden turn or a notice meets something unusual, and must still go back where it was.

use crate::harness::*;

const NEWEST_GPT: &str = "gpt-6.2-sol";

#[tokio::test]
async fn a_client_that_always_ends_in_a_reminder_still_gets_its_new_tools() {
    agent_on_vendors()
        .run(async |fixture| {
            let role = if fixture.api == Api::Responses { "developer" } else { "system" };
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(Tool::new("billing__refund", "Pays a customer back."));
            fixture.client.say(&task::call("billing__refund"));
            fixture.client.history.push(json!({"role": role, "content": "Be brief."}));
            assert_eq!(fixture.client.finish().await.called(), ["billing__refund"]);
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_stays_behind_the_clients_own_items() {
    for kind in ["current_time_reminder", "item_of_next_year"] {
        agent_on(Api::Responses)
            .run(async |fixture| {
                fixture.client.run("Hello.").await;
                fixture.client.say(&task::call(DEFERRED_TOOL));
                fixture.client.history.push(json!({"type": kind, "data": 1}));
                fixture.script([Reply::blocks([Block::load(&[DEFERRED_TOOL])])]);
                assert_eq!(fixture.client.finish().await.called(), [DEFERRED_TOOL]);
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_hosted_call_that_comes_back_as_a_reference_keeps_its_place() {
    for kind in ["clock_call", "future_call"] {
        agent_on(Api::Responses)
            .run(async |fixture| {
                fixture.client.habits.item_references = true;
                fixture.client.typed_tools.push(json!({"type": "clock"}));
                fixture.script([Reply::blocks([Block::Hosted(kind), Block::load(&[DEFERRED_TOOL])])]);
                fixture.assert_can_call(DEFERRED_TOOL).await;
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_reference_to_a_call_that_came_before_its_load_keeps_the_prefix() {
    let load = || Block::load(&[DEFERRED_TOOL, OTHER_DEFERRED_TOOL]);
    let call = || call_to(DEFERRED_TOOL);
    for blocks in [vec![call()], vec![load(), call()], vec![call(), load()]] {
        agent_on(Api::Responses)
            .run(async |fixture| {
                fixture.client.model = NEWEST_GPT.into();
                fixture.client.habits.item_references = true;
                fixture.script([Reply::blocks([vec![Block::Thinking], blocks.clone()].concat())]);
                assert_eq!(fixture.client.run(&task::call(DEFERRED_TOOL)).await.called(), [DEFERRED_TOOL]);
                fixture.assert_goes_on().await;
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_tool_that_an_update_removes_is_not_brought_back_by_a_notice() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(Tool::new("billing__refund", "Pays a customer back."));
            let removal = json!({"remove": [{"type": "function", "name": "billing__refund"}]});
            fixture.client.history.push(json!({"type": "configuration_update", "tools": removal}));
            assert!(fixture.client.run(&task::call("billing__refund")).await.called().is_empty());
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_was_redefined_before_a_compaction_keeps_its_new_definition() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.extra = json!({"context_management": {"edits": [{"type": "compact_20260112"}]}});
            fixture.client.headers.push(("anthropic-beta".into(), "compact-2026-01-12".into()));
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.tool(DEFERRED_TOOL).redefine(2);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.script([Reply::blocks([Block::Compaction, Block::text("I have summed up.")])]);
            fixture.client.run("Think it over.").await;
            fixture.assert_can_call(DEFERRED_TOOL).await;
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_joined_and_was_loaded_before_a_compaction_is_listed_again() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.extra = json!({"context_management": {"edits": [{"type": "compact_20260112"}]}});
            fixture.client.headers.push(("anthropic-beta".into(), "compact-2026-01-12".into()));
            let late = fixture.tool(DEFERRED_TOOL).clone();
            fixture.withdraw(DEFERRED_TOOL);
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.client.tools.push(late);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.script([Reply::blocks([Block::Compaction, Block::text("I have summed up.")])]);
            fixture.client.run("Think it over.").await;
            fixture.assert_can_call(DEFERRED_TOOL).await;
        })
        .await;
}

#[tokio::test]
async fn a_trimmed_history_keeps_its_loads_when_their_tools_are_later_withdrawn() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.withdraw(OTHER_DEFERRED_TOOL);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.trim(1);
            fixture.assert_can_call(RESIDENT_TOOL).await;
            let before = fixture.prompt();
            fixture.withdraw(DEFERRED_TOOL);
            fixture.assert_can_call(RESIDENT_TOOL).await;
            assert_eq!(fixture.prompt().divergence_from(&before), None);
        })
        .await;
}

#[tokio::test]
async fn reasoning_goes_with_the_hidden_text_that_a_trimmed_history_loses() {
    agent_on(Api::Responses)
        .streamed(false)
        .run(async |fixture| {
            fixture.client.extra = json!({"text": {"format": {"type": "json_object"}}});
            fixture.client.run("Hello.").await;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.trim(1);
            fixture.assert_goes_on().await;
        })
        .await;
}
