//! Our own messages keep to the providers' rules for a history, so nothing is refused in the first place.

use crate::harness::*;

const CLEAR_AT_BETA: &str = "mid-conversation-system-clear-at-2026-08-21";

fn last_messages(fixture: &Fixture) -> Vec<Value> {
    fixture.provider.last_call().json()["messages"].list().to_vec()
}

fn add_beta(fixture: &mut Fixture, beta: &str) {
    fixture.client.headers.push(("anthropic-beta".into(), beta.into()));
}

#[tokio::test]
async fn a_prompt_never_ends_in_a_bare_reference() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.assert_goes_on().await;
            let calls = fixture.provider.calls();
            let with_loads = calls.iter().filter(|call| call.text().contains("tool_reference"));
            assert!(with_loads.count() > 2);
            for call in calls {
                let last = call.json()["messages"].list().last().unwrap().to_string();
                assert!(!last.contains("tool_reference"), "{last}");
            }
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_reminder_for_this_turn_outlasts_a_hidden_turn() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let reminder = json!({"role": "system", "content": "Answer in French.", "clear_at": "next_user_message"});
            add_beta(fixture, CLEAR_AT_BETA);
            fixture.client.say(&task::call(DEFERRED_TOOL));
            fixture.client.history.push(reminder.clone());
            fixture.script([thinks_then([Block::load(&[DEFERRED_TOOL])]), reply_calling(DEFERRED_TOOL)]);
            fixture.client.step().await;
            assert_eq!(last_messages(fixture).last(), Some(&reminder));
            fixture.client.finish().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_changes_on_every_turn_does_not_pile_up() {
    agent_on_vendors()
        .streamed(false)
        .run(async |fixture| {
            // A new plan changes the tools, and reasoning that was signed against the old ones is then refused once.
            fixture.expects_refusals = true;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            for turn in 0..25 {
                fixture.tool(DEFERRED_TOOL).description = format!("Version {turn}.{}", prose(1000));
                fixture.client.run("Go on.").await;
                let clients = fixture.client.request().to_string().len();
                assert!(fixture.prompt().text().len() < 3 * clients, "at turn {turn}");
            }
        })
        .await;
}

#[tokio::test]
async fn strict_tools_that_the_client_has_dropped_do_not_count_against_its_new_ones() {
    let strict_tools = |server: &str| -> Vec<Tool> {
        let schema = json!({"type": "object", "properties": {}, "additionalProperties": false});
        let tool = |number| Tool {
            schema: schema.clone(),
            extra: json!({"strict": true}),
            ..Tool::new(&format!("{server}{number}_file"), "Checks a file.")
        };
        (0..12).map(tool).collect()
    };
    let mut fixture = agent_on(Api::Messages).start(Api::Messages, false).await;
    fixture.client.model = Api::Messages.other_model().into();
    fixture.client.tools.extend(strict_tools("old"));
    fixture.assert_can_call(DEFERRED_TOOL).await;
    fixture.client.tools.splice(22.., strict_tools("new"));
    fixture.assert_goes_on().await;
    assert!(fixture.provider.calls().iter().all(|call| call.text().matches(r#""strict":true"#).count() == 12));
}

#[tokio::test]
async fn a_request_with_fallback_models_is_told_of_changes_in_words() {
    let mut fixture = agent_on(Api::Messages).start(Api::Messages, false).await;
    add_beta(&mut fixture, "server-side-fallback-2026-07-01");
    fixture.client.extra = json!({"fallbacks": [{"model": "claude-sonnet-5"}]});
    fixture.assert_can_call(DEFERRED_TOOL).await;
    fixture.withdraw(RESIDENT_TOOL);
    fixture.assert_goes_on().await;
    let sent = fixture.provider.last_call().text();
    assert!(sent.contains("no longer available") && !sent.contains("tool_removal"));
    fixture.assert_no_refusals();
}

#[tokio::test]
async fn nothing_of_ours_is_restored_before_a_compaction_and_its_beta_is_kept() {
    let mut fixture = agent_on(Api::Messages).start(Api::Messages, false).await;
    add_beta(&mut fixture, "compact-2026-01-12");
    fixture.client.extra = json!({"context_management": {"edits": [{"type": "compact_20260112"}]}});
    let change = json!({"type": "tool_removal", "tool": {"type": "tool_reference", "name": "write_file"}});
    let summary = json!({"type": "compaction", "content": "So far.", "tool_changes": [change]});
    fixture.script([
        Reply::blocks([Block::load(&[DEFERRED_TOOL])]),
        Reply::blocks([Block::Raw(summary), call_to(RESIDENT_TOOL)]),
        Reply::blocks([Block::call(DEFERRED_TOOL, "{}")]),
    ]);
    fixture.client.say("Go.");
    fixture.client.step().await;
    // A client may leave out all that stands before the summary.
    fixture.client.history.remove(0);
    fixture.provider.take_calls();
    fixture.client.step().await;

    let calls = fixture.provider.calls();
    assert_eq!(calls[0].json()["messages"][0]["content"][0]["type"], "compaction");
    assert!(calls[0].header("anthropic-beta").unwrap().contains("inline-tools"));
    assert_eq!(calls.len(), 2, "the model lost the load, so its invalid call gets the definition and another try");
}

#[tokio::test]
async fn other_makers_models_get_no_call_that_they_did_not_write_and_no_message_after_a_result() {
    for model in ["mistral-large-latest", "deepseek-v4-pro"] {
        let config = SERVER_TOOLS_DEFERRED.replace("preload = false", "preload = true");
        let mut fixture = agent_on(Api::Chat).config(&config).start(Api::Chat, false).await;
        fixture.client.model = model.into();
        // These words would soon lead to a preload on a model that takes one.
        for _ in 0..8 {
            fixture.client_asking(&task::call(DEFERRED_TOOL)).step().await;
        }
        assert_eq!(fixture.load_count(), 8);

        fixture.client.say(&task::call(DEFERRED_TOOL));
        fixture.client.step().await;
        fixture.client.tools.push(catalog::tool(25));
        fixture.provider.take_calls();
        fixture.client.finish().await;
        let last = last_messages(&fixture).pop().unwrap();
        assert!(last["role"] == "tool" && last["content"].text().contains("Tools added"), "{last}");
        fixture.assert_goes_on().await;
        fixture.assert_prompts_only_grew();
        fixture.assert_no_refusals();
    }
}

#[tokio::test]
async fn a_model_that_drops_reasoning_after_any_change_keeps_its_tools() {
    for is_background in [false, true] {
        let mut fixture = agent_on(Api::Responses).start(Api::Responses, false).await;
        fixture.client.model = "gpt-6.2-sol".into();
        fixture.client.habits.server_state = true;
        fixture.client.run(&task::guess(DEFERRED_TOOL, task::ARGUMENTS)).await;
        if is_background {
            fixture.client.extra = json!({"background": true});
        }
        fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
        let calls = fixture.provider.calls();
        assert!(calls.iter().all(|call| call.json()["tools"] == calls[0].json()["tools"]));
        fixture.assert_no_refusals();
    }
}
