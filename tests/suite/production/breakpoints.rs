//! Markers go where they will be read, and the client's own stay.

use super::*;
use crate::support::provider::Lifetime;

const MARKED: [Api; 2] = [Api::Messages, Api::Responses];

fn markers(stage: &Stage) -> Vec<(String, Lifetime)> {
    let call = stage.provider.last_call();
    call.prompt().markers().map(|segment| (segment.text.clone(), segment.marker.unwrap())).collect()
}

/// Checks that the last call read this many tokens, less the step by which a cache may round down.
#[track_caller]
fn assert_read(stage: &Stage, tokens: u64) {
    let bill = &stage.provider.last_call().bill;
    assert!(bill.of("cache_read") + 140 >= tokens, "{bill:?} should have read {tokens}");
}

#[tokio::test]
async fn a_client_with_no_markers_reads_its_shared_prefix_and_its_tail() {
    stages(RESIDENT)
        .run(async |stage| {
            stage.serves().await;
            let shared = stage.provider.last_call().bill.prompt();
            let mut client = stage.asking(&prose(1_000));
            client.step().await;
            assert_read(stage, shared);
            for _ in 0..3 {
                let before = stage.provider.last_call().bill.prompt();
                client.run(&prose(500)).await;
                assert_read(stage, before);
            }
            stage.matches_the_bill().await;
        })
        .await;
}

#[tokio::test]
async fn a_turn_longer_than_the_lookback_still_reads_the_turn_before() {
    stages(RESIDENT)
        .apis(&MARKED)
        .run(async |stage| {
            for marks in [false, true] {
                let mut client = stage.asking(&format!("{marks} {}", prose(1_000)));
                client.habits.marks = marks;
                client.step().await;
                let before = stage.provider.last_call().bill.prompt();
                (0..30).for_each(|note| client.say(&format!("Note {note}.")));
                client.step().await;
                assert_read(stage, before);
            }
        })
        .await;
}

#[tokio::test]
async fn what_nobody_reads_is_not_written() {
    for shares_system in [true, false] {
        stages("")
            .apis(&MARKED)
            .run(async |stage| {
                for case in 0..30 {
                    let mut client = stage.asking(&format!("Case {case}. {}", prose(2_000))).with_tools(Vec::new());
                    if !shares_system {
                        client.system.insert_str(0, &format!("{case:04} "));
                    }
                    client.step().await;
                }
                let bill = &stage.provider.last_call().bill;
                assert_eq!((bill.written(), bill.of("cache_read") > 0), (0, shares_system), "{bill:?}");
            })
            .await;
    }
}

#[tokio::test]
async fn a_clients_markers_stay_and_never_gain_a_fifth() {
    stages(RESIDENT)
        .apis(&[Api::Messages])
        .run(async |stage| {
            for (count, automatic, hours) in [(4, false, 0), (4, false, 2), (3, true, 3), (2, true, 1), (1, false, 1), (1, false, 0)] {
                let lifetime = |at| if at < hours { ("1h", Lifetime::Hour) } else { ("5m", Lifetime::FiveMinutes) };
                let marked = |at| json!({"type": "text", "text": format!("Part {at}."), "cache_control": {"type": "ephemeral", "ttl": lifetime(at).0}});
                let content: Vec<_> = (0..count).map(marked).chain([json!({"type": "text", "text": prose(600)})]).collect();
                let mut client = Client { history: vec![json!({"role": "user", "content": content})], ..stage.client.clone() };
                if automatic {
                    client.extra["cache_control"] = json!({"type": "ephemeral"});
                }
                client.step().await;
                let sent = markers(stage);
                assert!((0..count).all(|at| sent.contains(&(format!("Part {at}."), lifetime(at).1))), "{sent:?}");
                assert!(sent.len() == 4 || sent.len() > count + usize::from(automatic), "a free slot went unused");
                assert!(sent.len() <= 4 && sent.is_sorted_by(|one, next| one.1 >= next.1));
            }
        })
        .await;
}

#[tokio::test]
async fn an_opt_out_is_honoured() {
    stages(RESIDENT)
        .apis(&MARKED)
        .run(async |stage| {
            let mut clients = vec![stage.asking("Hello.").with_header("x-warmfront-breakpoints", "off")];
            let explicit = json!({"prompt_cache_options": {"mode": "explicit"}});
            clients.extend((stage.api == Api::Responses).then(|| Client { extra: explicit, ..stage.asking("Hello.") }));
            for mut client in clients {
                client.run(&task::call(TOOL)).await;
                assert_eq!(markers(stage), []);
            }
            stage.serves().await;
            assert_ne!(markers(stage), []);
            stage.reload("cache.breakpoints = false").await;
            stage.serves().await;
            assert_eq!(markers(stage), []);
        })
        .await;
}
