//! Turns on Converse and Gemini that a later prompt must hold just as the hidden call did.

use crate::harness::*;

#[tokio::test]
async fn the_words_about_a_lost_call_stay_in_the_prompt_although_no_block_was_hidden() {
    agent_on_clouds()
        .apis(&[Api::Gemini])
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            // The tool is loaded by now, so all that we add to this reply is our words.
            fixture.script([Reply::model().bypassing_dispatcher()]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.proxy.restart();
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_block_of_an_unknown_kind_is_in_the_hidden_call_too() {
    agent_on_clouds()
        .apis(&[Api::Converse, Api::Gemini])
        .run(async |fixture| {
            fixture.script([Reply::model().opening_with([Block::Raw(json!({"future_block": {"data": [1, 2]}}))])]);
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}
