//! Requests that repeat, fork or break off a conversation do not disturb it.

use super::run_mixed_hidden_turns;
use crate::harness::*;

#[tokio::test]
async fn a_client_may_send_a_request_twice_and_keep_either_reply() {
    agent_on_every_upstream()
        .run(async |fixture| {
            for (name, kept) in [(DEFERRED_TOOL, 0), (OTHER_DEFERRED_TOOL, 1)] {
                fixture.client.say(&task::call(name));
                let answers = [fixture.client.send().await.unwrap(), fixture.client.send().await.unwrap()];
                fixture.client.keep(&answers[kept]);
                fixture.client.give_results(&answers[kept].calls);
                fixture.client.finish().await;
            }
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 4);
        })
        .await;
}

#[tokio::test]
async fn forks_of_a_conversation_do_not_see_each_other() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            let (fork, trunk) = (fixture.client.clone(), fixture.prompt());
            fixture.client.tools.push(catalog::tool(20));
            fixture.assert_can_call("wiki__list_pages").await;
            let first = std::mem::replace(&mut fixture.client, fork);
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            assert_eq!(fixture.prompt().divergence_from(&trunk), None);
            assert!(!fixture.prompt().contains("wiki"));
            fixture.client = first;
            fixture.assert_can_call("wiki__list_pages").await;
            assert!(fixture.prompt().definition(OTHER_DEFERRED_TOOL).is_none());
        })
        .await;
}

#[tokio::test]
async fn a_side_request_with_fewer_tools_or_none_disturbs_nothing() {
    agent_on_every_upstream()
        .run(async |fixture| {
            run_mixed_hidden_turns(fixture).await;
            let before = fixture.prompt();
            for (kept, own_system) in [(0, false), (0, true), (2, false), (2, true)] {
                let mut side = fixture.client.clone();
                side.tools.truncate(kept);
                if own_system {
                    side.system = "You write titles.".into();
                    side.forget_reasoning();
                }
                assert_eq!(side.run(&task::call(DEFERRED_TOOL)).await.called(), [""; 0]);
            }
            fixture.assert_goes_on().await;
            assert_eq!(fixture.prompt().divergence_from(&before), None);
        })
        .await;
}

#[tokio::test]
async fn a_client_may_keep_a_reply_that_was_interrupted_at_any_event() {
    agent_on_vendors()
        .only(|variant| variant.stream)
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            let replies = [
                thinks_then([Block::text("Loading."), Block::load(&[DEFERRED_TOOL])]),
                thinks_then([
                    Block::text("Calling."),
                    call_to(DEFERRED_TOOL),
                    Block::load(&[OTHER_DEFERRED_TOOL]),
                    call_to(RESIDENT_TOOL),
                ]),
            ];
            for (broken, events) in (0..2).flat_map(|broken| (1..36).step_by(2).map(move |events| (broken, events))) {
                let mut script = replies[..=broken].to_vec();
                script[broken] = script[broken].clone().fault(At::Event(events), Fault::ErrorEvent);
                fixture.script(script);
                // Each case is its own tenant's, as a workload that only ever fails is soon left alone.
                fixture.client = Client { key: format!("sk-{broken}-{events}"), ..fresh.clone() };
                fixture.client.say(&format!("Reply {broken} breaks after {events} events."));
                let Err(failure) = fixture.client.send().await else {
                    panic!("{:?} looked whole", fixture.client.history)
                };
                fixture.client.keep_partial(&failure.partial);
                fixture.assert_can_call(DEFERRED_TOOL).await;
                fixture.assert_no_refusals();
            }
        })
        .await;
}

#[tokio::test]
async fn a_client_may_join_a_broken_attempt_and_its_retry_in_one_message() {
    agent_on(Api::Messages)
        .only(|variant| variant.stream)
        .run(async |fixture| {
            fixture.client.model = Api::Messages.other_model().into();
            fixture.script([Reply::model(), Reply::text("As I said.").fault(At::End, Fault::ErrorEvent)]);
            fixture.client.say(&task::call(DEFERRED_TOOL));
            let broken = fixture.client.send().await.expect_err("an error event").partial;
            fixture.client.step().await;
            let retried = &mut fixture.client.history[1]["content"];
            *retried = [broken["content"].list(), retried.list()].concat().into();
            fixture.client.finish().await;
            fixture.assert_goes_on().await;
        })
        .await;
}
