//! Markers go where they will be read, and the client's own stay.

use crate::harness::*;
use crate::support::provider::Lifetime;

const MARKED: [Api; 2] = [Api::Messages, Api::Responses];

fn markers(fixture: &Fixture) -> Vec<(String, Lifetime)> {
    let call = fixture.provider.last_call();
    call.prompt().markers().map(|segment| (segment.text.clone(), segment.marker.unwrap())).collect()
}

/// Checks that the last call read this many tokens, less the step by which a cache may round down.
#[track_caller]
fn assert_read(fixture: &Fixture, tokens: u64) {
    let bill = &fixture.provider.last_call().bill;
    assert!(bill.of("cache_read") + 140 >= tokens, "{bill:?} should have read {tokens}");
}

#[tokio::test]
async fn a_client_with_no_markers_reads_its_shared_prefix_and_its_tail() {
    proxy_with(ALL_RESIDENT)
        .run(async |fixture| {
            fixture.assert_serves().await;
            let shared = fixture.provider.last_call().bill.prompt();
            let mut client = fixture.client_asking(&prose(1_000));
            client.step().await;
            assert_read(fixture, shared);
            for _ in 0..3 {
                let before = fixture.provider.last_call().bill.prompt();
                client.run(&prose(500)).await;
                assert_read(fixture, before);
            }
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn a_turn_longer_than_the_lookback_still_reads_the_turn_before() {
    proxy_with(ALL_RESIDENT)
        .apis(&MARKED)
        .run(async |fixture| {
            for marks in [false, true] {
                let mut client = fixture.client_asking(&format!("{marks} {}", prose(1_000)));
                client.habits.marks = marks;
                client.step().await;
                let before = fixture.provider.last_call().bill.prompt();
                (0..30).for_each(|note| client.say(&format!("Note {note}.")));
                client.step().await;
                assert_read(fixture, before);
            }
        })
        .await;
}

#[tokio::test]
async fn what_nobody_reads_is_not_written() {
    for shares_system in [true, false] {
        proxy_with("")
            .apis(&MARKED)
            .run(async |fixture| {
                for case in 0..30 {
                    let mut client =
                        fixture.client_asking(&format!("Case {case}. {}", prose(2_000))).with_tools(Vec::new());
                    if !shares_system {
                        client.system.insert_str(0, &format!("{case:04} "));
                    }
                    client.step().await;
                }
                let bill = &fixture.provider.last_call().bill;
                assert_eq!((bill.written(), bill.of("cache_read") > 0), (0, shares_system), "{bill:?}");
            })
            .await;
    }
}

#[tokio::test]
async fn a_clients_markers_stay_and_never_gain_a_fifth() {
    proxy_with(ALL_RESIDENT)
        .apis(&[Api::Messages])
        .run(async |fixture| {
            for (count, automatic, hours) in [(4, false, 0), (4, false, 2), (3, true, 3), (2, true, 1), (1, false, 1), (1, false, 0)] {
                let lifetime = |at| if at < hours { ("1h", Lifetime::Hour) } else { ("5m", Lifetime::FiveMinutes) };
                let marked = |at| json!({"type": "text", "text": format!("Part {at}."), "cache_control": {"type": "ephemeral", "ttl": lifetime(at).0}});
                let content: Vec<_> = (0..count).map(marked).chain([json!({"type": "text", "text": prose(600)})]).collect();
                let mut client = Client { history: vec![json!({"role": "user", "content": content})], ..fixture.client.clone() };
                if automatic {
                    client.extra["cache_control"] = json!({"type": "ephemeral"});
                }
                client.step().await;
                let sent = markers(fixture);
                assert!((0..count).all(|at| sent.contains(&(format!("Part {at}."), lifetime(at).1))), "{sent:?}");
                assert!(sent.len() == 4 || sent.len() > count + usize::from(automatic), "a free slot went unused");
                assert!(sent.len() <= 4 && sent.is_sorted_by(|one, next| one.1 >= next.1));
            }
        })
        .await;
}

#[tokio::test]
async fn an_opt_out_is_honoured() {
    proxy_with(ALL_RESIDENT)
        .apis(&MARKED)
        .run(async |fixture| {
            let mut clients = vec![fixture.client_asking("Hello.").with_header("x-warmfront-breakpoints", "off")];
            let explicit = json!({"prompt_cache_options": {"mode": "explicit"}});
            clients.extend(
                (fixture.api == Api::Responses).then(|| Client { extra: explicit, ..fixture.client_asking("Hello.") }),
            );
            for mut client in clients {
                client.run(&task::call(TOOL)).await;
                assert_eq!(markers(fixture), []);
            }
            fixture.assert_serves().await;
            assert_ne!(markers(fixture), []);
            fixture.reload("cache.breakpoints = false").await;
            fixture.assert_serves().await;
            assert_eq!(markers(fixture), []);
        })
        .await;
}

#[tokio::test]
async fn a_history_that_we_cannot_see_keeps_the_providers_own_caching() {
    proxy_with("")
        .apis(&[Api::Responses])
        .streamed(false)
        .run(async |fixture| {
            for number in 0..12 {
                let mut client = fixture.client_asking(&format!("Question {number}."));
                client.extra = json!({"conversation": "conv_1"});
                client.step().await;
                assert_eq!(fixture.provider.last_call().json().get("prompt_cache_options"), None);
            }
        })
        .await;
}

#[tokio::test]
async fn a_thread_with_no_breakpoint_is_cached_from_its_second_request() {
    proxy_with(ALL_RESIDENT)
        .apis(&[Api::Messages])
        .run(async |fixture| {
            let mut client = fixture.client.clone().with_habits(Habits { server_state: true, ..Habits::default() });
            for _ in 0..3 {
                client.run("Go on.").await;
            }
            assert!(!fixture.provider.calls()[0].text().contains("cache_control"));
            assert!(fixture.metric("tokens_total", &[("kind", "cache_read")]).await > 2_000.0);
            assert!(
                fixture.metric("direct_cost_dollars_total", &[]).await
                    > fixture.metric("cost_dollars_total", &[]).await
            );
        })
        .await;
}
