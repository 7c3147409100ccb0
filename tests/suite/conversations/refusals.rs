//! When the upstream refuses what we changed, the client still gets what it would have got directly.

use crate::harness::*;

fn vague(status: u16) -> Reply {
    Reply::raw(
        status,
        "application/json",
        r#"{"error":{"type":"invalid_request_error","message":"That will not do."}}"#,
    )
}

/// The names in the `tools` of a call's body, in order.
fn tool_names(body: &Value) -> Vec<String> {
    let name = |tool: &Value| tool.get("function").unwrap_or(tool)["name"].text().to_owned();
    body["tools"].list().iter().map(name).collect()
}

fn has_loader(call: &Call) -> bool {
    tool_names(&call.json()).contains(&"tools__load".to_owned())
}

/// Refuses calls, one by one, until one comes with the client's own tools. Each try gets the next scripted reply, and
/// without markers to drop there is one try fewer.
fn refuse_until_clients_tools(fixture: &mut Fixture, status: u16) {
    fixture.client.headers.push(("x-warmfront-breakpoints".into(), "off".into()));
    fixture.client.habits.skips_usage = false;
    fixture.script([vague(status)]);
    fixture.expects_refusals = true;
}

#[tokio::test]
async fn a_refusal_at_any_turn_and_in_any_words_ends_in_the_clients_own_request() {
    for (turns_before, status) in [(0, 400), (1, 422), (1, 413)] {
        agent_on_vendors()
            .run(async |fixture| {
                for _ in 0..turns_before {
                    fixture.assert_can_call(DEFERRED_TOOL).await;
                }
                refuse_until_clients_tools(fixture, status);
                fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
                // The conversation keeps to what worked.
                fixture.provider.take_calls();
                fixture.assert_goes_on().await;
                assert!(fixture.provider.calls().iter().all(|call| call.status == 200 && !has_loader(call)));
            })
            .await;
    }
}

#[tokio::test]
async fn our_markers_go_first_and_deferral_stays() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.system += &prose(3000);
            fixture.script([vague(400)]);
            fixture.expects_refusals = true;
            fixture.assert_goes_on().await;
            let calls = fixture.provider.calls();
            assert!(calls[0].text().contains("cache_control"));
            assert!(calls[1..].iter().all(|call| has_loader(call) && !call.text().contains("cache_control")));
        })
        .await;
}

#[tokio::test]
async fn a_refused_hidden_call_never_repeats_what_the_client_has() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.script([thinks_then([Block::text("Let me see."), Block::load(&[DEFERRED_TOOL])])]);
            refuse_until_clients_tools(fixture, 400);
            fixture.script([reply_calling(DEFERRED_TOOL)]);
            fixture.client.say(&task::call(DEFERRED_TOOL));
            let answer = fixture.client.step().await;
            assert_eq!(answer.calls[0].name, DEFERRED_TOOL);
            // A stream has given its text, so the model goes on from it. A whole reply starts again.
            assert_eq!(answer.text.matches("Let me see.").count(), usize::from(fixture.stream));
            let last = fixture.provider.last_call();
            assert_eq!((has_loader(&last), last.prompt().contains("Let me see.")), (false, fixture.stream));
            fixture.client.finish().await;
            fixture.assert_goes_on().await;
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn three_recoveries_suspend_deferral_for_an_hour_for_that_tenant_alone() {
    let mut fixture = agent_on(Api::Chat).with_machine().start(Api::Chat, false).await;
    let is_deferred = async |fixture: &Fixture, key: &str| {
        fixture.client_with(|client| client.key = key.into()).step().await;
        has_loader(&fixture.provider.last_call())
    };
    // Neither a client's own bad requests nor prompts that are too long count.
    for _ in 0..3 {
        fixture.script([vague(400), vague(400)]);
        assert_eq!(
            fixture.client_with(|client| client.key = "one".into()).send().await.unwrap_err().response.status,
            400
        );
        fixture.script([vague(413)]);
        is_deferred(&fixture, "one").await;
    }
    for _ in 0..3 {
        assert!(is_deferred(&fixture, "one").await);
        fixture.script([vague(400)]);
        assert!(!is_deferred(&fixture, "one").await);
    }
    assert!(!is_deferred(&fixture, "one").await);
    assert!(is_deferred(&fixture, "other").await);
    fixture.advance_clocks(Duration::from_secs(3601));
    assert!(is_deferred(&fixture, "one").await);
}

#[tokio::test]
async fn an_error_about_money_or_content_is_not_tried_again() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.expects_refusals = true;
            for error in
                [r#"{"error":{"message":"Your credit balance is too low."}}"#, r#"{"error":{"code":"content_filter"}}"#]
            {
                fixture.script([Reply::raw(400, "application/json", error)]);
                assert_eq!(fixture.client_asking("Hello.").send().await.unwrap_err().response.text(), error);
                assert_eq!(fixture.provider.take_calls().len(), 1);
            }
        })
        .await;
}

#[tokio::test]
async fn where_the_clients_request_cannot_be_sent_an_errors_indexes_are_still_its_own() {
    let mut fixture = agent_on(Api::Chat).start(Api::Chat, false).await;
    fixture.client.tools.splice(0..20, catalog::tools(150));
    fixture.assert_can_call(DEFERRED_TOOL).await;
    let sent = fixture.provider.last_call().json();
    let tool = tool_names(&sent).iter().position(|name| name == RESIDENT_TOOL).unwrap();
    let result = sent["messages"].list().len() - 1;
    let error = json!({"error": {"message": format!("tools[{tool}] and messages[{result}] are bad")}});
    fixture.script([Reply::raw(400, "application/json", error.to_string())]);

    fixture.client.history.pop();
    let request = fixture.client.request();
    let response = fixture.client.send().await.unwrap_err().response;
    let expected = format!("tools[150] and messages[{}] are bad", request["messages"].list().len() - 1);
    assert_eq!(response.json()["error"]["message"], expected);
}

#[tokio::test]
async fn a_policy_holds_in_the_clients_own_request() {
    agent_on_vendors()
        .config(&format!("policies = [{{ deny = [\"write_file\"] }}]\n{SERVER_TOOLS_DEFERRED}"))
        .run(async |fixture| {
            refuse_until_clients_tools(fixture, 400);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert!(!has_loader(&fixture.provider.last_call()));
            assert!(fixture.provider.calls().iter().all(|call| !call.text().contains("write_file")));
        })
        .await;
}

#[tokio::test]
async fn the_clients_request_is_tried_as_it_came_before_its_reasoning_is_touched() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            refuse_until_clients_tools(fixture, 400);
            fixture.script([Reply::text("Done.")]);
            fixture.provider.take_calls();
            fixture.client.say("Thanks.");
            let request = fixture.client.request();
            fixture.client.step().await;
            assert_eq!(fixture.provider.calls()[1].json(), request);
        })
        .await;
}

#[tokio::test]
async fn a_reply_that_starts_again_keeps_its_denied_calls_on_record() {
    agent_on_vendors()
        .streamed(false)
        .config(&format!("policies = [{{ deny = [\"write_file\"] }}]\n{SERVER_TOOLS_DEFERRED}"))
        .run(async |fixture| {
            fixture.script([reply_calling("write_file")]);
            refuse_until_clients_tools(fixture, 400);
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.wait_for_metric("tool_calls_total", &[("decision", "denied")], 1).await;
        })
        .await;
}

#[tokio::test]
async fn usage_that_was_accepted_once_is_still_asked_for_after_a_refusal() {
    let mut fixture = agent_on(Api::Chat).start(Api::Chat, true).await;
    fixture.script([Reply::blocks([Block::load(&[DEFERRED_TOOL])])]);
    refuse_until_clients_tools(&mut fixture, 400);
    fixture.client.habits.skips_usage = true;
    fixture.client.say(&task::call(DEFERRED_TOOL));
    fixture.client.step().await;
    fixture.assert_metrics_match_bill().await;
}

#[tokio::test]
async fn a_hidden_turn_that_a_thread_did_not_store_is_sent_with_the_whole_conversation() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let error =
                r#"{"type":"error","error":{"type":"not_found_error","details":{"error_code":"thread_not_found"}}}"#;
            fixture.client.habits.server_state = true;
            fixture.expects_refusals = true;
            fixture.script([thinks_then([Block::load(&[DEFERRED_TOOL])]), Reply::raw(404, "application/json", error)]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            let kinds: Vec<Value> =
                fixture.provider.calls().iter().map(|call| call.json()["thread"]["type"].clone()).collect();
            assert_eq!(kinds, ["create", "continue", "create", "continue"]);
        })
        .await;
}
