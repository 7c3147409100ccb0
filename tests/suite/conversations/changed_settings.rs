//! A conversation goes on when its client changes the model, the credential or the system prompt.

use super::run_mixed_hidden_turns;
use crate::harness::*;

#[tokio::test]
async fn a_conversation_may_switch_model_and_switch_back() {
    agent_on_every_upstream()
        .run(async |fixture| {
            run_mixed_hidden_turns(fixture).await;
            for model in [fixture.api.other_model(), fixture.api.model()] {
                fixture.client.model = model.into();
                fixture.assert_goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_conversation_whose_tools_changed_may_switch_to_a_model_with_fewer_features() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.tool(DEFERRED_TOOL).redefine(2);
            fixture.withdraw(RESIDENT_TOOL);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            for model in ["claude-sonnet-4-6", "claude-opus-4-1"] {
                fixture.client.model = model.into();
                fixture.client.forget_reasoning();
                fixture.assert_goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_refreshed_credential_continues_the_same_prefix() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.say(&task::call(DEFERRED_TOOL));
            fixture.client.step().await;
            fixture.client.key = "sk-refreshed".into();
            fixture.client.finish().await;
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 2);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_system_prompt_that_changes_each_turn_keeps_the_loads() {
    agent_on_every_upstream()
        .run(async |fixture| {
            for second in 0..3 {
                fixture.client.system = format!("The time is 09:00:0{second}.");
                if fixture.api == Api::Messages {
                    fixture.client.forget_reasoning();
                }
                fixture.assert_can_call(DEFERRED_TOOL).await;
                assert!(fixture.prompt().contains(&fixture.client.system));
            }
            assert!(fixture.compatible || fixture.load_count() == 1);
        })
        .await;
}
