//! Whatever a client does to its history, the conversation goes on.

use super::*;
use crate::support::{At, Fault, Habits, json::Json, provider::Entry};

/// Two hidden turns in a row, text after a call, and a load beside a call.
async fn work_hard(scene: &mut Scene) {
    scene.script([
        thinks_then([Block::load(&["crm__list_deals"])]),
        thinks_then([Block::text("Nearly there."), Block::load(&[DEFERRED])]),
        thinks_then([calling(DEFERRED), Block::text("That should do it.")]),
    ]);
    scene.uses(DEFERRED).await;
    assert_eq!(scene.client.run(&(task::call(RESIDENT) + &task::ahead(OTHER))).await.called(), [RESIDENT]);
    scene.goes_on().await;
}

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
        every_way()
            .run(async |scene| {
                scene.client.habits = habits;
                work_hard(scene).await;
                assert_eq!(scene.loads(), 3);
                scene.only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_client_that_strips_reasoning_keeps_its_loads() {
    vendors()
        .run(async |scene| {
            scene.client.habits.strips_thinking = true;
            work_hard(scene).await;
            assert_eq!(scene.loads(), 3);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_strip_all_earlier_reasoning_at_once() {
    vendors()
        .run(async |scene| {
            work_hard(scene).await;
            scene.client.forget_reasoning();
            scene.goes_on().await;
            assert_eq!(scene.loads(), 3);
        })
        .await;
}

#[tokio::test]
async fn a_hidden_turn_that_ends_in_plain_text_is_restored() {
    every_way()
        .run(async |scene| {
            scene.client.habits.drops_fields = true;
            scene.script([Reply::blocks([Block::load(&[DEFERRED])]), Reply::blocks([Block::text("Ready.")])]);
            scene.client.run("Get ready.").await;
            scene.uses(DEFERRED).await;
            assert_eq!(scene.loads(), 1);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_clients_own_edits_to_a_reply_are_kept() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.client.forget_reasoning();
            let edited = json!(scene.client.history)
                .to_string()
                .replace("☕", "[redacted]")
                .replace("right tool", "proper tool");
            scene.client.history = serde_json::from_str(&edited).unwrap();
            scene.client.run("Thanks.").await;
            let sent = scene.prompt().text();
            assert!(!sent.contains('☕') && !sent.contains("right tool") && sent.contains("proper tool"), "{sent}");
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_sliding_window_may_drop_the_turn_that_loaded_a_tool() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.client.tools.push(catalog::tool(20));
            for name in [OTHER, DEFERRED, "wiki__list_pages", DEFERRED, "wiki__list_pages", OTHER] {
                scene.uses(name).await;
                scene.client.trim(1);
            }
        })
        .await;
}

#[tokio::test]
async fn a_history_replaced_by_its_summary_goes_on() {
    every_way()
        .run(async |scene| {
            work_hard(scene).await;
            scene.client.compact();
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_conversation_may_switch_model_and_switch_back() {
    every_way()
        .run(async |scene| {
            work_hard(scene).await;
            for model in [scene.way.api.other_model(), scene.way.api.model()] {
                scene.client.model = model.into();
                scene.goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_conversation_whose_tools_changed_may_switch_to_a_model_with_fewer_features() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.tool(DEFERRED).redefine(2);
            scene.withdraw(RESIDENT);
            scene.uses(DEFERRED).await;
            for model in ["claude-sonnet-4-6", "claude-opus-4-1"] {
                scene.client.model = model.into();
                scene.client.forget_reasoning();
                scene.goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_client_may_send_a_request_twice_and_keep_either_reply() {
    every_way()
        .run(async |scene| {
            for (name, kept) in [(DEFERRED, 0), (OTHER, 1)] {
                scene.client.say(&task::call(name));
                let answers = [scene.client.send().await.unwrap(), scene.client.send().await.unwrap()];
                scene.client.keep(&answers[kept]);
                scene.client.give_results(&answers[kept].calls);
                scene.client.finish().await;
            }
            scene.goes_on().await;
            assert_eq!(scene.loads(), 4);
        })
        .await;
}

#[tokio::test]
async fn forks_of_a_conversation_do_not_see_each_other() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            let (fork, trunk) = (scene.client.clone(), scene.prompt());
            scene.client.tools.push(catalog::tool(20));
            scene.uses("wiki__list_pages").await;
            let first = std::mem::replace(&mut scene.client, fork);
            scene.uses(OTHER).await;
            assert_eq!(scene.prompt().divergence_from(&trunk), None);
            assert!(!scene.prompt().contains("wiki"));
            scene.client = first;
            scene.uses("wiki__list_pages").await;
            assert!(scene.prompt().definition(OTHER).is_none());
        })
        .await;
}

#[tokio::test]
async fn conversations_that_read_alike_do_not_share_hidden_turns() {
    every_way()
        .run(async |scene| {
            let fresh = scene.client.clone();
            scene.script([Reply::blocks([Block::load(&[DEFERRED])]), Reply::blocks([Block::text("Ready.")])]);
            scene.client.run("Get ready.").await;
            scene.client = Client { key: "sk-another-tenant".into(), ..fresh };
            scene.script([Reply::blocks([Block::text("Ready.")])]);
            scene.client.run("Get ready.").await;
            scene.client.run("Thanks.").await;
            assert!(scene.prompt().definition(DEFERRED).is_none());
        })
        .await;
}

#[tokio::test]
async fn a_guessable_id_does_not_open_another_tenants_journal() {
    every_way()
        .only(|way| way.compatible)
        .run(async |scene| {
            scene.client.run(&(task::guess(DEFERRED, r#"{"secret":"hidden-canary"}"#) + &task::call(DEFERRED))).await;
            assert!(scene.prompt().contains("hidden-canary"));
            scene.client.history[0]["content"] = "Hello.".into();
            scene.client.key = "sk-another-tenant".into();
            scene.client.run("Thanks.").await;
            assert!(!scene.prompt().contains("hidden-canary"));
        })
        .await;
}

#[tokio::test]
async fn a_client_may_keep_a_reply_that_was_interrupted_at_any_event() {
    vendors()
        .only(|way| way.stream)
        .run(async |scene| {
            let fresh = scene.client.clone();
            let replies = [
                thinks_then([Block::text("Loading."), Block::load(&[DEFERRED])]),
                thinks_then([Block::text("Calling."), calling(DEFERRED), Block::load(&[OTHER]), calling(RESIDENT)]),
            ];
            for (broken, events) in (0..2).flat_map(|broken| (1..36).step_by(2).map(move |events| (broken, events))) {
                let mut script = replies[..=broken].to_vec();
                script[broken] = script[broken].clone().fault(At::Event(events), Fault::ErrorEvent);
                scene.script(script);
                // Each case is its own tenant's, as a workload that only ever fails is soon left alone.
                scene.client = Client { key: format!("sk-{broken}-{events}"), ..fresh.clone() };
                scene.client.say(&format!("Reply {broken} breaks after {events} events."));
                let Err(failure) = scene.client.send().await else { panic!("{:?} looked whole", scene.client.history) };
                scene.client.keep_partial(&failure.partial);
                scene.uses(DEFERRED).await;
                scene.conclude();
            }
        })
        .await;
}

#[tokio::test]
async fn a_refreshed_credential_continues_the_same_prefix() {
    vendors()
        .run(async |scene| {
            scene.client.say(&task::call(DEFERRED));
            scene.client.step().await;
            scene.client.key = "sk-refreshed".into();
            scene.client.finish().await;
            scene.goes_on().await;
            assert_eq!(scene.loads(), 2);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_side_request_with_fewer_tools_or_none_disturbs_nothing() {
    every_way()
        .run(async |scene| {
            work_hard(scene).await;
            let before = scene.prompt();
            for (kept, own_system) in [(0, false), (0, true), (2, false), (2, true)] {
                let mut side = scene.client.clone();
                side.tools.truncate(kept);
                if own_system {
                    side.system = "You write titles.".into();
                    side.forget_reasoning();
                }
                assert_eq!(side.run(&task::call(DEFERRED)).await.called(), [""; 0]);
            }
            scene.goes_on().await;
            assert_eq!(scene.prompt().divergence_from(&before), None);
        })
        .await;
}

#[tokio::test]
async fn counting_tokens_counts_what_would_be_sent() {
    vendors()
        .only(|way| !way.stream && way.api != Api::Chat)
        .run(async |scene| {
            let path =
                if scene.way.api == Api::Messages { "/v1/messages/count_tokens" } else { "/v1/responses/input_tokens" };
            for name in [DEFERRED, OTHER, "wiki__list_pages"] {
                scene.client.say(&task::call(name));
                let counted = scene.client.post(path, &scene.client.request()).await.json()["input_tokens"].count();
                scene.provider.take_calls();
                scene.client.finish().await;
                assert_eq!(counted, scene.provider.calls()[0].bill.prompt(), "before {name}");
                scene.client.tools.push(catalog::tool(scene.client.tools.len() - 2));
            }
        })
        .await;
}

#[tokio::test]
async fn a_system_prompt_that_changes_each_turn_keeps_the_loads() {
    every_way()
        .run(async |scene| {
            for second in 0..3 {
                scene.client.system = format!("The time is 09:00:0{second}.");
                if scene.way.api == Api::Messages {
                    scene.client.forget_reasoning();
                }
                scene.uses(DEFERRED).await;
                assert!(scene.prompt().contains(&scene.client.system));
            }
            assert!(scene.way.compatible || scene.loads() == 1);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_trim_text_and_drop_blank_blocks() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.script([
                thinks_then([Block::text("\n\nLoading.\n"), Block::load(&[DEFERRED])]),
                thinks_then([Block::text(""), calling(DEFERRED)]),
            ]);
            scene.client.say(&task::call(DEFERRED));
            scene.client.step().await;
            scene.client.history[1]["content"][1]["text"] = "Loading.".into();
            scene.client.finish().await;
            scene.goes_on().await;
            assert_eq!(scene.loads(), 2);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_join_a_broken_attempt_and_its_retry_in_one_message() {
    vendor(Api::Messages)
        .only(|way| way.stream)
        .run(async |scene| {
            scene.client.model = Api::Messages.other_model().into();
            scene.script([Reply::model(), Reply::text("As I said.").fault(At::End, Fault::ErrorEvent)]);
            scene.client.say(&task::call(DEFERRED));
            let broken = scene.client.send().await.expect_err("an error event").partial;
            scene.client.step().await;
            let retried = &mut scene.client.history[1]["content"];
            *retried = [broken["content"].list(), retried.list()].concat().into();
            scene.client.finish().await;
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_client_may_rebuild_a_reply_from_its_calls_alone() {
    every_way()
        .run(async |scene| {
            scene.client.habits = Habits { drops_fields: true, strips_thinking: true, ..Habits::default() };
            scene.client.say(&task::call(DEFERRED));
            let mut answer = scene.client.send().await.unwrap();
            for place in ["/content", "/output", "/choices/0/message/content"] {
                match answer.body.pointer_mut(place) {
                    Some(Value::Array(blocks)) => blocks.retain(|block| block["name"] == DEFERRED),
                    Some(text) => *text = Value::Null,
                    None => {}
                }
            }
            scene.client.keep(&answer);
            scene.client.give_results(&answer.calls);
            scene.client.finish().await;
            scene.goes_on().await;
            assert_eq!(scene.loads(), 2);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_put_each_call_in_a_message_of_its_own() {
    every_way()
        .run(async |scene| {
            scene.script([
                Reply::blocks([Block::load(&[DEFERRED])]),
                Reply::blocks([calling(DEFERRED), calling(RESIDENT)]),
            ]);
            scene.client.say("Do both.");
            let answer = scene.client.send().await.unwrap();
            for (nth, call) in answer.calls.iter().enumerate() {
                let mut part = answer.clone();
                let list = ["/content", "/output", "/choices/0/message/tool_calls"][scene.way.api as usize];
                let list = part.body.pointer_mut(list).unwrap();
                *list = json!([list[nth]]);
                scene.client.keep(&part);
                scene.client.give_results(std::slice::from_ref(call));
            }
            scene.client.finish().await;
            let is_load = |entry: &&Entry| matches!(entry, Entry::Call { name, .. } if name == "tools__load");
            assert_eq!(scene.prompt().entries.iter().filter(is_load).count(), 1);
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_result_may_stand_in_the_middle_of_its_reply() {
    vendor(Api::Responses)
        .run(async |scene| {
            scene.offer_web_search();
            let then_searches = [calling(DEFERRED), Block::ServerTool { answered: true }];
            scene.script([Reply::blocks([Block::load(&[DEFERRED])]), Reply::blocks(then_searches)]);
            scene.script([Reply::blocks([Block::load(&[OTHER])]), Reply::blocks([calling(OTHER)])]);
            scene.client.say("Do both.");
            scene.client.step().await;
            let last = scene.client.history.len() - 1;
            scene.client.history.swap(last - 1, last);
            scene.provider.take_calls();
            scene.client.finish().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_history_that_starts_with_a_reply_gets_no_notice_before_that() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.uses(RESIDENT).await;
            scene.withdraw("write_file");
            let reply = scene.client.history.len() + 1;
            scene.script([Reply::blocks([calling(RESIDENT)])]);
            scene.client.say("Once more.");
            scene.client.step().await;
            scene.client.history.drain(..reply);
            scene.client.post(Api::Messages.path(), &scene.client.request()).await;
            assert_eq!(scene.provider.last_call().json()["messages"][0]["role"], "assistant");
            // Whether a reply may come first is between the client and the provider.
            scene.expects_refusals = true;
        })
        .await;
}

#[tokio::test]
async fn a_reply_of_very_many_calls_leaves_a_small_journal_and_goes_on() {
    vendors()
        .run(async |scene| {
            scene.script([thinks_then([Block::load(&[DEFERRED])]), Reply::blocks(vec![calling(DEFERRED); 500])]);
            scene.client.run("Do it often.").await;
            scene.proxy.restart();
            scene.goes_on().await;
            scene.only_grew();
            let size = |name| std::fs::metadata(scene.proxy.state().join(name)).map_or(0, |file| file.len());
            assert!(size("journal.db") < 3_000_000);
        })
        .await;
}
