//! Claude behind a gateway gets markers on Chat Completions as it does on Messages.

use crate::harness::*;
use crate::support::provider::{GATEWAY_CLAUDE, Lifetime};

fn on_gateways(config: &str) -> Matrix {
    agent_on_every_upstream().apis(&[Api::Chat]).config(config)
}

fn turn_to_claude(fixture: &mut Fixture) {
    if fixture.api == Api::Chat {
        fixture.client.model = GATEWAY_CLAUDE.into();
    }
    fixture.client.system += &prose(2_000);
}

fn marker(ttl: &str) -> Value {
    json!({"type": "ephemeral", "ttl": ttl})
}

/// Three conversations, each with tool calls and long messages.
async fn converse(client: &Client) {
    for conversation in 0..3 {
        let mut client = client.clone();
        for turn in 0..4 {
            client.run(&format!("{conversation}.{turn} {}\n{}", prose(400), task::call(DEFERRED_TOOL))).await;
        }
    }
}

#[tokio::test]
async fn the_bill_is_near_that_on_messages_and_the_saving_is_the_real_one() {
    for (config, marks) in [(ALL_RESIDENT, false), (SERVER_TOOLS_DEFERRED, false), (ALL_RESIDENT, true)] {
        let mut on_messages = agent_on_vendors().config(config).start(Api::Messages, false).await;
        turn_to_claude(&mut on_messages);
        on_messages.client.habits.marks = marks;
        converse(&on_messages.client).await;
        let on_messages = on_messages.provider.bill().dollars;
        on_gateways(config)
            .run(async |fixture| {
                turn_to_claude(fixture);
                fixture.client.habits.marks = marks;
                converse(&fixture.client).await;
                let direct = Provider::start().await;
                converse(&Client { address: direct.address(), ..fixture.client.clone() }).await;
                let (ours, direct) = (fixture.provider.bill().dollars, direct.bill().dollars);
                println!("{config:?} {marks}: direct {direct:.4}, ours {ours:.4}, on Messages {on_messages:.4}");
                assert!(ours <= on_messages * 1.1, "{ours} against {on_messages} on Messages");
                fixture.wait_for_metric("in_flight_requests", &[], 0).await;
                assert_close(fixture.metric("cost_dollars_total", &[]).await, ours, 1e-6);
                assert_close(fixture.metric("direct_cost_dollars_total", &[]).await, direct, 0.05);
            })
            .await;
    }
}

/// Marks the last message in one of the ways that clients do, and the last reply too where the way allows it.
fn mark_tail(body: &mut Value, way: &str, ttl: &str) {
    if way == "request" {
        body["cache_control"] = marker(ttl);
        return;
    }
    for message in body["messages"].as_array_mut().unwrap().iter_mut().rev().take(2) {
        if way == "message" {
            message["cache_control"] = marker(ttl);
        } else if message["content"].is_string() && message["role"] != "system" {
            message["content"] = json!([{"type": "text", "text": message["content"], "cache_control": marker(ttl)}]);
        }
    }
}

#[tokio::test]
async fn a_clients_moving_markers_are_kept_and_lose_neither_the_conversation_nor_the_cache() {
    for way in ["part", "message", "request"] {
        on_gateways(SERVER_TOOLS_DEFERRED)
            .run(async |fixture| {
                turn_to_claude(fixture);
                for tool in [DEFERRED_TOOL, OTHER_DEFERRED_TOOL, DEFERRED_TOOL] {
                    fixture.client.say(&task::call(tool));
                    for _ in 0..2 {
                        let mut body = fixture.client.request();
                        mark_tail(&mut body, way, "1h");
                        let before = fixture.provider.calls();
                        let answer = fixture.client.send_body(&body).await.unwrap();
                        fixture.client.keep(&answer);
                        fixture.client.give_results(&answer.calls);
                        let first = &fixture.provider.calls()[before.len()];
                        assert_eq!(first.prompt().segments.last().unwrap().marker, Some(Lifetime::Hour), "{way}");
                        if let Some(last) = before.last() {
                            assert!(first.bill.of("cache_read") + 10 >= last.bill.prompt(), "{way} {:?}", first.bill);
                        }
                        let explained = fixture.explain(&answer.response).await.to_string();
                        assert!(!explained.contains("history_changed"), "{way} {explained}");
                    }
                }
                assert_eq!(fixture.load_count(), 2, "{way}");
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_clients_markers_count_against_the_four_wherever_they_are() {
    on_gateways(ALL_RESIDENT)
        .run(async |fixture| {
            turn_to_claude(fixture);
            let places = ["/tools/0", "/tools/1/function", "/messages/0", "/messages/1/content/0", "/messages/2", ""];
            for chosen in (0_u32..1 << places.len()).filter(|chosen| chosen.count_ones() <= 4) {
                let mut body = fixture.client_asking("Hello.").request();
                body["messages"][1]["content"] = json!([{"type": "text", "text": format!("Case {chosen}.")}]);
                let later =
                    [json!({"role": "assistant", "content": "Yes."}), json!({"role": "user", "content": "Go."})];
                body["messages"].as_array_mut().unwrap().extend(later);
                let marked = || places.iter().enumerate().filter(|(at, _)| chosen >> at & 1 == 1);
                for (_, place) in marked() {
                    body.pointer_mut(place).unwrap()["cache_control"] = marker("5m");
                }
                fixture.client.send_body(&body).await.unwrap();
                let sent = fixture.provider.last_call().json();
                for (_, place) in marked().filter(|(_, place)| !place.starts_with("/tools")) {
                    assert_eq!(sent.pointer(place).unwrap()["cache_control"], marker("5m"), "{place}");
                }
                let on_tools = sent["tools"].to_string().matches("5m").count();
                assert_eq!(on_tools, (chosen & 0b11).count_ones() as usize, "{chosen}");
            }
        })
        .await;
}

#[tokio::test]
async fn no_other_model_gets_a_marker_of_claudes() {
    on_gateways(SERVER_TOOLS_DEFERRED)
        .run(async |fixture| {
            turn_to_claude(fixture);
            for model in ["gpt-6.1-sol", "openai/gpt-5.5", "google/gemini-3.8-flash", "my-own-model"] {
                Client { model: model.into(), ..fixture.client.clone() }.run(&task::call(DEFERRED_TOOL)).await;
            }
            assert!(fixture.provider.calls().iter().all(|call| !call.text().contains("cache_control")));
        })
        .await;
}

#[tokio::test]
async fn a_gateway_that_refuses_markers_is_recovered_from_and_no_saving_is_claimed() {
    on_gateways(ALL_RESIDENT)
        .run(async |fixture| {
            turn_to_claude(fixture);
            fixture.provider.refuse(Refusing::new(Addition::Markers));
            fixture.assert_goes_on().await;
            assert_eq!(fixture.provider.counts().refused_additions, 1);
            fixture.assert_metrics_match_bill().await;
            let direct = fixture.metric("direct_cost_dollars_total", &[]).await;
            assert_close(direct, fixture.provider.bill().dollars, 0.01);
        })
        .await;
}

#[tokio::test]
async fn a_gateway_that_drops_markers_earns_us_no_saving() {
    on_gateways(ALL_RESIDENT)
        .provider(Options { drops_gateway_markers: true, ..Options::default() })
        .run(async |fixture| {
            turn_to_claude(fixture);
            converse(&fixture.client).await;
            fixture.assert_metrics_match_bill().await;
            let direct = fixture.metric("direct_cost_dollars_total", &[]).await;
            assert_close(direct, fixture.provider.bill().dollars, 0.01);
        })
        .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn long_pauses_earn_the_long_lifetime() {
    on_gateways(ALL_RESIDENT)
        .streamed(false)
        .with_machine()
        .run(async |fixture| {
            turn_to_claude(fixture);
            for conversation in 0..8 {
                let mut client = fixture.client.clone();
                for turn in 0..6 {
                    client.run(&format!("{conversation}.{turn} {}", prose(400))).await;
                    fixture.advance_clocks(Duration::from_mins(10));
                }
            }
            let bill = &fixture.provider.last_call().bill;
            assert!(bill.of("cache_write_1h") > 0 && bill.of("cache_read") > 4_000, "{bill:?}");
            fixture.wait_for_metric("in_flight_requests", &[], 0).await;
            assert_close(fixture.metric("cost_dollars_total", &[]).await, fixture.provider.bill().dollars, 1e-6);
        })
        .await;
}
