//! `explain` finds a request by any of its ids, and names each call that it made.

use super::{our_id, run};
use crate::harness::*;

const TRACE: &str = "7c1e5a90d3b24f68a0c4e2f19b8d6a35";

fn traceparent() -> String {
    format!("00-{TRACE}-51d0a7c3e98b2f46-01")
}

async fn text(fixture: &Fixture, arguments: &[&str]) -> String {
    let output = run(fixture, &[&["explain"], arguments].concat()).await;
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn each_call_is_listed_with_its_ids_its_price_and_the_tools_that_it_loaded() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.headers.push(("traceparent".into(), traceparent()));
            let answer = fixture.client_asking(&task::call(DEFERRED_TOOL)).step().await;
            let row = fixture.explain(&answer.response).await;
            assert_eq!(row["loaded"], json!([DEFERRED_TOOL]));
            assert_eq!((&row["reply_id"], row["trace"]["trace_id"].text()), (&answer.body["id"], TRACE));

            let (calls, sent) = (row["model_calls"].list(), fixture.provider.calls());
            assert_eq!(calls.iter().map(|call| call["kind"].text()).collect::<Vec<_>>(), ["first", "hidden"]);
            assert_eq!((&calls[0]["loaded"], &calls[1]["loaded"]), (&json!([DEFERRED_TOOL]), &json!([])));
            let printed = text(fixture, &[our_id(&answer.response)]).await;
            let page = fixture.proxy.admin(&format!("/explain?id={}", our_id(&answer.response))).await.text();
            for (call, sent) in calls.iter().zip(sent) {
                assert_eq!(call["reply_id"], sent.reply["id"]);
                assert_eq!(call["tokens"]["output"].count(), sent.bill.of("output"));
                assert_close(call["dollars"].as_f64().unwrap(), sent.bill.dollars, 1e-9);
                assert!(call["request_id"].text().starts_with("req_"), "{call}");
                for shown in [&printed, &page] {
                    for part in [call["request_id"].text(), call["reply_id"].text(), TRACE, "loaded"] {
                        assert!(shown.contains(part), "no {part} in {shown}");
                    }
                }
            }
        })
        .await;
}

#[tokio::test]
async fn a_refused_call_is_listed_with_no_price() {
    let fixture = agent_on_vendors().start(Api::Messages, true).await;
    fixture.provider.refuse(Refusing::new(Addition::DeferredTools).status(422));
    let row = fixture.explain(&fixture.client_asking("Hello.").step().await.response).await;
    let calls = row["model_calls"].list();
    let (first, last) = (&calls[0], &calls[calls.len() - 1]);
    assert_eq!((first["status"].count(), &first["dollars"], &first["tokens"]), (422, &Value::Null, &Value::Null));
    assert_eq!((last["kind"].text(), &last["dollars"]), ("retry", &row["dollars"]));
}

#[tokio::test]
async fn a_tool_that_was_loaded_unasked_is_named_too() {
    let mut fixture = agent_on_vendors().start(Api::Responses, false).await;
    fixture.client.run("Hello.").await;
    fixture.client.extra["tool_choice"] = json!({"type": "function", "name": DEFERRED_TOOL});
    fixture.client.say(&task::call(DEFERRED_TOOL));
    let answer = fixture.client.step().await;
    let row = fixture.explain(&answer.response).await;
    assert_eq!((&row["preloaded"], &row["loaded"]), (&json!([DEFERRED_TOOL]), &json!([DEFERRED_TOOL])));
}
