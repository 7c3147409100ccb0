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

async fn explained(fixture: &Fixture, id: &str) -> Value {
    serde_json::from_str(&text(fixture, &[id, "--json"]).await).unwrap()
}

#[tokio::test]
async fn every_id_of_every_call_finds_the_request_on_the_page_and_after_the_proxy_has_stopped() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client_asking("Hello.").step().await;
            let mut client =
                fixture.client_asking(&task::call(DEFERRED_TOOL)).with_header("traceparent", &traceparent());
            let answer = client.step().await;
            let row = fixture.explain(&answer.response).await;

            let header = answer.response.header("request-id").or(answer.response.header("x-request-id")).unwrap();
            let mut ids = vec![header.to_owned(), TRACE.to_owned(), TRACE.to_uppercase(), traceparent()];
            for call in row["model_calls"].list() {
                ids.extend([call["request_id"].text().to_owned(), call["reply_id"].text().to_owned()]);
            }
            for id in &ids {
                let page = fixture.proxy.admin(&format!("/explain?id={id}")).await.text();
                assert!(page.contains(&format!("Request {}", our_id(&answer.response))), "{id}: {page}");
            }
            fixture.proxy.signal("TERM");
            fixture.proxy.exited().await;
            for id in &ids {
                assert_eq!(explained(fixture, id).await, row, "{id}");
            }
        })
        .await;
}

#[tokio::test]
async fn a_trace_of_several_requests_lists_them_in_order() {
    let mut fixture = agent_on_vendors().start(Api::Messages, true).await;
    let stranger = fixture.client_asking("Hello.").step().await;
    fixture.client.headers.push(("traceparent".into(), traceparent()));
    let answers = fixture.client.run(&task::call(DEFERRED_TOOL)).await.answers;
    let ids: Vec<&str> = answers.iter().map(|answer| our_id(&answer.response)).collect();
    fixture.explain(&answers[1].response).await;

    let listed = explained(&fixture, TRACE).await;
    assert_eq!(listed["requests"].list().iter().map(|row| row["id"].text()).collect::<Vec<_>>(), ids);
    assert_eq!(listed["more"], false);
    let page = fixture.proxy.admin(&format!("/explain?id={}", traceparent())).await.text();
    assert!(ids.iter().all(|id| page.contains(&format!("href=\"explain?id={id}"))), "{page}");
    for shown in [text(&fixture, &[TRACE]).await, page] {
        assert!(ids.iter().all(|id| shown.contains(id)) && !shown.contains(our_id(&stranger.response)), "{shown}");
    }
}

#[tokio::test]
async fn a_failed_request_is_found_by_the_providers_id_and_an_unknown_id_says_which_are_taken() {
    let fixture = agent_on_vendors().start(Api::Chat, false).await;
    fixture.script([lasting_error()]);
    let failed = fixture.client_asking("Hello.").send().await.unwrap_err().response;
    let row = fixture.explain(&failed).await;
    assert_eq!(explained(&fixture, failed.header("x-request-id").unwrap()).await, row);

    for id in ["", "req_none", "' OR 1=1 --", "€€€€€", TRACE] {
        let output = run(&fixture, &["explain", id]).await;
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains("trace id"), "{id}: {error}");
    }
}
