//! Whatever a client does to its history, the conversation goes on.

use super::run_mixed_hidden_turns;
use crate::harness::*;
use crate::support::provider::Entry;

#[tokio::test]
async fn a_client_that_mangles_replies_keeps_its_loads_and_its_prefix() {
    let none = Habits::default();
    let all = Habits {
        drops_fields: true,
        reorders_blocks: true,
        respells_arguments: true,
        shuffles_tools: true,
        marks: true,
        ..none
    };
    for habits in [Habits { drops_fields: true, ..none }, Habits { reorders_blocks: true, ..none }, all] {
        agent_on_every_upstream()
            .run(async |fixture| {
                fixture.client.habits = habits;
                run_mixed_hidden_turns(fixture).await;
                assert_eq!(fixture.load_count(), 3);
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_client_that_strips_reasoning_keeps_its_loads() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.habits.strips_thinking = true;
            run_mixed_hidden_turns(fixture).await;
            assert_eq!(fixture.load_count(), 3);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_strip_all_earlier_reasoning_at_once() {
    agent_on_vendors()
        .run(async |fixture| {
            run_mixed_hidden_turns(fixture).await;
            fixture.client.forget_reasoning();
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 3);
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_that_ends_in_plain_text_is_restored() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.client.habits.drops_fields = true;
            fixture.script([Reply::blocks([Block::load(&[DEFERRED_TOOL])]), Reply::blocks([Block::text("Ready.")])]);
            fixture.client.run("Get ready.").await;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 1);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_clients_own_edits_to_a_reply_are_kept() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.forget_reasoning();
            let edited = json!(fixture.client.history)
                .to_string()
                .replace("☕", "[redacted]")
                .replace("right tool", "proper tool");
            fixture.client.history = serde_json::from_str(&edited).unwrap();
            fixture.client.run("Thanks.").await;
            let sent = fixture.prompt().text();
            assert!(!sent.contains('☕') && !sent.contains("right tool") && sent.contains("proper tool"), "{sent}");
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_sliding_window_may_drop_the_turn_that_loaded_a_tool() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(catalog::tool(20));
            for name in [
                OTHER_DEFERRED_TOOL,
                DEFERRED_TOOL,
                "wiki__list_pages",
                DEFERRED_TOOL,
                "wiki__list_pages",
                OTHER_DEFERRED_TOOL,
            ] {
                fixture.assert_can_call(name).await;
                fixture.client.trim(1);
            }
        })
        .await;
}

#[tokio::test]
async fn a_history_replaced_by_its_summary_goes_on() {
    agent_on_every_upstream()
        .run(async |fixture| {
            run_mixed_hidden_turns(fixture).await;
            fixture.client.compact();
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_client_may_trim_text_and_drop_blank_blocks() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.script([
                thinks_then([Block::text("\n\nLoading.\n"), Block::load(&[DEFERRED_TOOL])]),
                thinks_then([Block::text(""), call_to(DEFERRED_TOOL)]),
            ]);
            fixture.client.say(&task::call(DEFERRED_TOOL));
            fixture.client.step().await;
            fixture.client.history[1]["content"][1]["text"] = "Loading.".into();
            fixture.client.finish().await;
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 2);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_rebuild_a_reply_from_its_calls_alone() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.client.habits = Habits { drops_fields: true, strips_thinking: true, ..Habits::default() };
            fixture.client.say(&task::call(DEFERRED_TOOL));
            let mut answer = fixture.client.send().await.unwrap();
            for place in ["/content", "/output", "/choices/0/message/content"] {
                match answer.body.pointer_mut(place) {
                    Some(Value::Array(blocks)) => blocks.retain(|block| block["name"] == DEFERRED_TOOL),
                    Some(text) => *text = Value::Null,
                    None => {}
                }
            }
            fixture.client.keep(&answer);
            fixture.client.give_results(&answer.calls);
            fixture.client.finish().await;
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 2);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_put_each_call_in_a_message_of_its_own() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.script([
                Reply::blocks([Block::load(&[DEFERRED_TOOL])]),
                Reply::blocks([call_to(DEFERRED_TOOL), call_to(RESIDENT_TOOL)]),
            ]);
            fixture.client.say("Do both.");
            let answer = fixture.client.send().await.unwrap();
            for (nth, call) in answer.calls.iter().enumerate() {
                let mut part = answer.clone();
                let list = ["/content", "/output", "/choices/0/message/tool_calls"][fixture.api as usize];
                let list = part.body.pointer_mut(list).unwrap();
                *list = json!([list[nth]]);
                fixture.client.keep(&part);
                fixture.client.give_results(std::slice::from_ref(call));
            }
            fixture.client.finish().await;
            let is_load = |entry: &&Entry| matches!(entry, Entry::Call { name, .. } if name == "tools__load");
            assert_eq!(fixture.prompt().entries.iter().filter(is_load).count(), 1);
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_result_may_stand_in_the_middle_of_its_reply() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            fixture.offer_web_search();
            let then_searches = [call_to(DEFERRED_TOOL), Block::ServerTool { answered: true }];
            fixture.script([Reply::blocks([Block::load(&[DEFERRED_TOOL])]), Reply::blocks(then_searches)]);
            fixture.script([
                Reply::blocks([Block::load(&[OTHER_DEFERRED_TOOL])]),
                Reply::blocks([call_to(OTHER_DEFERRED_TOOL)]),
            ]);
            fixture.client.say("Do both.");
            fixture.client.step().await;
            let last = fixture.client.history.len() - 1;
            fixture.client.history.swap(last - 1, last);
            fixture.provider.take_calls();
            fixture.client.finish().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_history_that_starts_with_a_reply_gets_no_notice_before_that() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.withdraw("write_file");
            let reply = fixture.client.history.len() + 1;
            fixture.script([Reply::blocks([call_to(RESIDENT_TOOL)])]);
            fixture.client.say("Once more.");
            fixture.client.step().await;
            fixture.client.history.drain(..reply);
            fixture.client.post(Api::Messages.path(), &fixture.client.request()).await;
            assert_eq!(fixture.provider.last_call().json()["messages"][0]["role"], "assistant");
            // Whether a reply may come first is between the client and the provider.
            fixture.expects_refusals = true;
        })
        .await;
}
