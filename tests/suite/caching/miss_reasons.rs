//! Each reason for a miss, provoked. Most are only observed, as the proxy would otherwise prevent them.

use crate::harness::*;

/// Checks the reason in the reply's header, in the metrics and in `warmfront explain`, and returns the miss.
async fn assert_missed(fixture: &Fixture, response: &Response, reason: &str, place: &str) -> Value {
    let row = fixture.explain(response).await;
    let miss = &row["miss"];
    assert_eq!((miss["reason"].text(), miss["place"].text()), (reason, place), "{row}");
    assert!(miss["tokens"].count() > 0 && miss["dollars"].as_f64() > Some(0.0), "{miss}");
    assert!(!row["advice"]["fix"].text().is_empty());
    assert_eq!(response.header("x-warmfront-miss"), Some(if reason == "unknown" { "none" } else { reason }));
    assert!(fixture.metric("misses_total", &[("reason", reason)]).await >= 1.0);
    miss.clone()
}

/// Warms a conversation, makes a change, and checks the miss of its next request. `place` is by API.
async fn provoke(matrix: Matrix, reason: &str, place: [&str; 3], change: impl AsyncFn(&mut Fixture)) {
    matrix
        .run(async |fixture| {
            fixture.client.habits =
                Habits { marks: fixture.api == Api::Messages, strips_thinking: true, ..Habits::default() };
            let warm = fixture.client.run(&(task::call(TOOL) + &prose(1_500))).await;
            assert_eq!(warm.answers[1].response.header("x-warmfront-miss"), Some("none"));
            let cached = fixture.provider.last_call().bill.prompt();
            fixture.client.say("Thanks.");
            change(fixture).await;
            let response = fixture.client.step().await.response;
            let miss = assert_missed(fixture, &response, reason, place[fixture.api as usize]).await;
            let lost = cached - fixture.provider.last_call().bill.of("cache_read");
            assert_close(miss["tokens"].count() as f64, lost as f64, 0.15);
            assert_eq!(miss["volatile"], false);
        })
        .await;
}

#[tokio::test]
async fn first_use() {
    proxy_with(ALL_RESIDENT)
        .run(async |fixture| {
            assert_missed(fixture, &fixture.client_asking("Hello.").step().await.response, "first_use", "").await;
            assert_eq!(fixture.explain(&fixture.client_asking("Hi.").step().await.response).await["miss"], Value::Null);
        })
        .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn expired() {
    provoke(proxy_with(OBSERVE).with_machine(), "expired", [""; 3], async |fixture| {
        fixture.advance_clocks(Duration::from_mins(31))
    })
    .await;
}

#[tokio::test]
async fn tool_added() {
    let add = async |fixture: &mut Fixture| fixture.client.tools.insert(0, catalog::tool(5));
    provoke(proxy_with(OBSERVE), "tool_added", ["tools.crm__list_deals"; 3], add).await;
}

#[tokio::test]
async fn tool_removed() {
    let remove = async |fixture: &mut Fixture| drop(fixture.client.tools.remove(2));
    provoke(proxy_with(OBSERVE), "tool_removed", ["tools.crm__create_contacts"; 3], remove).await;
}

#[tokio::test]
async fn tool_redefined() {
    let redefine = async |fixture: &mut Fixture| fixture.client.tools[2].redefine(2);
    provoke(proxy_with(OBSERVE), "tool_redefined", ["tools.crm__create_contacts"; 3], redefine).await;
}

#[tokio::test]
async fn tools_reordered() {
    let swap = async |fixture: &mut Fixture| fixture.client.tools.swap(2, 3);
    provoke(proxy_with(OBSERVE), "tools_reordered", ["tools.crm__update_contacts"; 3], swap).await;
}

#[tokio::test]
async fn system_changed() {
    let edit = async |fixture: &mut Fixture| fixture.client.system.insert_str(0, "Be brief. ");
    provoke(proxy_with(OBSERVE), "system_changed", ["system.0", "input.0", "messages.0"], edit).await;
}

#[tokio::test]
async fn history_changed() {
    let edit =
        async |fixture: &mut Fixture| fixture.client.history[0]["content"] = format!("Edited.{}", prose(1_500)).into();
    provoke(proxy_with(OBSERVE), "history_changed", ["messages.0", "input.1", "messages.1"], edit).await;
}

#[tokio::test]
async fn parameter_changed() {
    let switch = async |fixture: &mut Fixture| fixture.client.model = fixture.api.other_model().into();
    provoke(proxy_with(OBSERVE), "parameter_changed", ["model"; 3], switch).await;
    let forbid = async |fixture: &mut Fixture| fixture.client.extra["tool_choice"] = json!({"type": "none"});
    provoke(proxy_with(OBSERVE).apis(&[Api::Messages]), "parameter_changed", ["tool_choice"; 3], forbid).await;
}

#[tokio::test]
async fn no_breakpoint() {
    let unmark = async |fixture: &mut Fixture| match fixture.api {
        Api::Messages => fixture.client.habits.marks = false,
        _ => fixture.client.extra["prompt_cache_options"] = json!({"mode": "explicit"}),
    };
    provoke(proxy_with(OBSERVE).apis(&[Api::Messages, Api::Responses]), "no_breakpoint", [""; 3], unmark).await;
}

#[tokio::test]
async fn lookback() {
    let lengthen = async |fixture: &mut Fixture| (0..30).for_each(|note| fixture.client.say(&format!("Note {note}.")));
    provoke(proxy_with(OBSERVE).apis(&[Api::Messages, Api::Responses]), "lookback", [""; 3], lengthen).await;
}

#[tokio::test]
async fn unknown() {
    provoke(proxy_with(OBSERVE), "unknown", [""; 3], async |fixture| fixture.provider.forget()).await;
}

#[tokio::test]
async fn below_minimum() {
    proxy_with("")
        .run(async |fixture| {
            let mut client = Client { system: prose(300), tools: Vec::new(), ..fixture.client_asking("Hello.") };
            client.step().await;
            assert_missed(fixture, &client.run("Thanks.").await.answers[0].response, "below_minimum", "").await;
        })
        .await;
}

#[tokio::test]
async fn concurrent_start() {
    proxy_with("cache.cold_start_wait = \"0s\"")
        .run(async |fixture| {
            let _first = fixture.hold_request(At::Head, &Gate::new()).await;
            assert_missed(fixture, &fixture.client_asking("Hi.").step().await.response, "concurrent_start", "").await;
        })
        .await;
}

#[tokio::test]
async fn new_plan() {
    proxy_with(ALL_RESIDENT)
        .run(async |fixture| {
            fixture.assert_serves().await;
            fixture.reload(ALL_DEFERRED).await;
            assert_missed(fixture, &fixture.client_asking("Hi.").step().await.response, "new_plan", "tools").await;
        })
        .await;
}

#[tokio::test]
async fn a_timestamp_is_pointed_out_as_volatile() {
    for continues in [false, true] {
        proxy_with(ALL_RESIDENT)
            .run(async |fixture| {
                let (mut client, mut response) = (fixture.client.clone(), Response::default());
                client.habits.strips_thinking = true;
                for second in 0..4 {
                    client.history.retain(|_| continues);
                    client.system = format!("It is 12:00:0{second}. {}", fixture.client.system);
                    response = client.run("Hello.").await.answers.remove(0).response;
                }
                let place = ["system.0", "input.0", "messages.0"][fixture.api as usize];
                assert_eq!(assert_missed(fixture, &response, "system_changed", place).await["volatile"], true);
                assert!(fixture.metric("volatile_misses_total", &[]).await > 0.0);
            })
            .await;
    }
}
