//! Each reason for a miss, provoked. Most are only observed, as the proxy would otherwise prevent them.

use super::*;

/// Checks the reason in the reply's header, in the metrics and in `warmfront explain`, and returns the miss.
async fn assert_missed(stage: &Stage, response: &Response, reason: &str, place: &str) -> Value {
    let row = stage.explain(response).await;
    let miss = &row["miss"];
    assert_eq!((miss["reason"].text(), miss["place"].text()), (reason, place), "{row}");
    assert!(miss["tokens"].count() > 0 && miss["dollars"].as_f64() > Some(0.0), "{miss}");
    assert!(!row["advice"]["fix"].text().is_empty());
    assert_eq!(response.header("x-warmfront-miss"), Some(if reason == "unknown" { "none" } else { reason }));
    assert!(stage.metric("misses_total", &[("reason", reason)]).await >= 1.0);
    miss.clone()
}

/// Warms a conversation, makes a change, and checks the miss of its next request. `place` is by API.
async fn provoke(stages: Stages, reason: &str, place: [&str; 3], change: impl AsyncFn(&mut Stage)) {
    stages
        .run(async |stage| {
            stage.client.habits =
                Habits { marks: stage.api == Api::Messages, strips_thinking: true, ..Habits::default() };
            let warm = stage.client.run(&(task::call(TOOL) + &prose(1_500))).await;
            assert_eq!(warm.answers[1].response.header("x-warmfront-miss"), Some("none"));
            let cached = stage.provider.last_call().bill.prompt();
            stage.client.say("Thanks.");
            change(stage).await;
            let response = stage.client.step().await.response;
            let miss = assert_missed(stage, &response, reason, place[stage.api as usize]).await;
            let lost = cached - stage.provider.last_call().bill.of("cache_read");
            assert_close(miss["tokens"].count() as f64, lost as f64, 0.15);
            assert_eq!(miss["volatile"], false);
        })
        .await;
}

#[tokio::test]
async fn first_use() {
    stages(RESIDENT)
        .run(async |stage| {
            assert_missed(stage, &stage.asking("Hello.").step().await.response, "first_use", "").await;
            assert_eq!(stage.explain(&stage.asking("Hi.").step().await.response).await["miss"], Value::Null);
        })
        .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn expired() {
    provoke(stages(OBSERVE).machine(), "expired", [""; 3], async |stage| stage.pause(Duration::from_mins(31))).await;
}

#[tokio::test]
async fn tool_added() {
    let add = async |stage: &mut Stage| stage.client.tools.insert(0, catalog::tool(5));
    provoke(stages(OBSERVE), "tool_added", ["tools.crm__list_deals"; 3], add).await;
}

#[tokio::test]
async fn tool_removed() {
    let remove = async |stage: &mut Stage| drop(stage.client.tools.remove(2));
    provoke(stages(OBSERVE), "tool_removed", ["tools.crm__create_contacts"; 3], remove).await;
}

#[tokio::test]
async fn tool_redefined() {
    let redefine = async |stage: &mut Stage| stage.client.tools[2].redefine(2);
    provoke(stages(OBSERVE), "tool_redefined", ["tools.crm__create_contacts"; 3], redefine).await;
}

#[tokio::test]
async fn tools_reordered() {
    let swap = async |stage: &mut Stage| stage.client.tools.swap(2, 3);
    provoke(stages(OBSERVE), "tools_reordered", ["tools.crm__update_contacts"; 3], swap).await;
}

#[tokio::test]
async fn system_changed() {
    let edit = async |stage: &mut Stage| stage.client.system.insert_str(0, "Be brief. ");
    provoke(stages(OBSERVE), "system_changed", ["system.0", "input.0", "messages.0"], edit).await;
}

#[tokio::test]
async fn history_changed() {
    let edit = async |stage: &mut Stage| stage.client.history[0]["content"] = format!("Edited.{}", prose(1_500)).into();
    provoke(stages(OBSERVE), "history_changed", ["messages.0", "input.1", "messages.1"], edit).await;
}

#[tokio::test]
async fn parameter_changed() {
    let switch = async |stage: &mut Stage| stage.client.model = stage.api.other_model().into();
    provoke(stages(OBSERVE), "parameter_changed", ["model"; 3], switch).await;
    let forbid = async |stage: &mut Stage| stage.client.extra["tool_choice"] = json!({"type": "none"});
    provoke(stages(OBSERVE).apis(&[Api::Messages]), "parameter_changed", ["tool_choice"; 3], forbid).await;
}

#[tokio::test]
async fn no_breakpoint() {
    let unmark = async |stage: &mut Stage| match stage.api {
        Api::Messages => stage.client.habits.marks = false,
        _ => stage.client.extra["prompt_cache_options"] = json!({"mode": "explicit"}),
    };
    provoke(stages(OBSERVE).apis(&[Api::Messages, Api::Responses]), "no_breakpoint", [""; 3], unmark).await;
}

#[tokio::test]
async fn lookback() {
    let lengthen = async |stage: &mut Stage| (0..30).for_each(|note| stage.client.say(&format!("Note {note}.")));
    provoke(stages(OBSERVE).apis(&[Api::Messages, Api::Responses]), "lookback", [""; 3], lengthen).await;
}

#[tokio::test]
async fn unknown() {
    provoke(stages(OBSERVE), "unknown", [""; 3], async |stage| stage.provider.forget()).await;
}

#[tokio::test]
async fn below_minimum() {
    stages("")
        .run(async |stage| {
            let mut client = Client { system: prose(300), tools: Vec::new(), ..stage.asking("Hello.") };
            client.step().await;
            assert_missed(stage, &client.run("Thanks.").await.answers[0].response, "below_minimum", "").await;
        })
        .await;
}

#[tokio::test]
async fn concurrent_start() {
    stages("cache.cold_start_wait = \"0s\"")
        .run(async |stage| {
            let _first = stage.held(At::Head, &Gate::new()).await;
            assert_missed(stage, &stage.asking("Hi.").step().await.response, "concurrent_start", "").await;
        })
        .await;
}

#[tokio::test]
async fn new_plan() {
    stages(RESIDENT)
        .run(async |stage| {
            stage.serves().await;
            stage.reload(DEFERRED).await;
            assert_missed(stage, &stage.asking("Hi.").step().await.response, "new_plan", "tools").await;
        })
        .await;
}

#[tokio::test]
async fn a_timestamp_is_pointed_out_as_volatile() {
    for continues in [false, true] {
        stages(RESIDENT)
            .run(async |stage| {
                let (mut client, mut response) = (stage.client.clone(), Response::default());
                client.habits.strips_thinking = true;
                for second in 0..4 {
                    client.history.retain(|_| continues);
                    client.system = format!("It is 12:00:0{second}. {}", stage.client.system);
                    response = client.run("Hello.").await.answers.remove(0).response;
                }
                let place = ["system.0", "input.0", "messages.0"][stage.api as usize];
                assert_eq!(assert_missed(stage, &response, "system_changed", place).await["volatile"], true);
                assert!(stage.metric("volatile_misses_total", &[]).await > 0.0);
            })
            .await;
    }
}
