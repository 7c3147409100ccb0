//! Deferral on Converse and on Gemini, where a loaded tool is called through our dispatcher.

use crate::harness::*;

fn dispatching_agent() -> Matrix {
    agent_on_clouds().apis(&[Api::Converse, Api::Gemini])
}

fn gemini() -> Matrix {
    agent_on_clouds().apis(&[Api::Gemini])
}

/// The last request's messages from the model's last turn on.
fn last_turn_sent(fixture: &Fixture) -> [Value; 2] {
    let contents = fixture.provider.last_call().json()["contents"].take();
    let turn = contents.list().iter().rposition(|content| content["role"] == "model").unwrap();
    [contents[turn]["parts"].clone(), contents[turn + 1]["parts"].clone()]
}

fn field<'a>(part: &'a Value, camel: &str, snake: &str) -> &'a Value {
    part.get(camel).unwrap_or(&part[snake])
}

#[tokio::test]
async fn a_conversation_goes_on_across_a_restart_and_a_change_of_tools() {
    dispatching_agent()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.proxy.restart();
            fixture.withdraw(TOOL);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 1);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_load_before_a_reply_that_is_only_text_is_restored() {
    dispatching_agent()
        .run(async |fixture| {
            let load = Reply::blocks([Block::text("Let me look that up for you. "), Block::load(&[DEFERRED_TOOL])]);
            fixture.script([load, Reply::text("I have the tool now, and can use it whenever you like.")]);
            fixture.client.run("Hello.").await;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 1);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn each_result_answers_its_own_call_when_the_calls_have_no_ids() {
    gemini()
        .run(async |fixture| {
            fixture.client.model = "gemini-2.5-flash".into();
            let calls = [call_to(DEFERRED_TOOL), Block::call(TOOL, "{}"), call_to(OTHER_DEFERRED_TOOL)];
            let load = Block::load(&[DEFERRED_TOOL, TOOL, OTHER_DEFERRED_TOOL]);
            fixture.script([Reply::blocks([load]), Reply::blocks(calls), Reply::text("Done.")]);
            fixture.client.say("Hello.");
            let answer = fixture.client.step().await;
            assert_eq!(answer.calls.len(), 2, "the call with no arguments is sent back to the model");

            // Sent directly, results with different names could come in any order.
            let mut request = fixture.client.request();
            let results = [OTHER_DEFERRED_TOOL, DEFERRED_TOOL].map(
                |name| json!({"functionResponse": {"name": name, "response": {"output": format!("from {name}")}}}),
            );
            let contents = request["contents"].as_array_mut().unwrap();
            contents.pop_if(|content| content["role"] != "model");
            contents.push(json!({"role": "user", "parts": results}));
            fixture.client.send_body(&request).await.unwrap();

            let [_, results] = last_turn_sent(fixture);
            let said = |at: usize| results[at]["functionResponse"]["response"].to_string();
            assert!(said(0).contains(DEFERRED_TOOL) && said(2).contains(OTHER_DEFERRED_TOOL), "{results}");
            assert!(said(1).contains("invalid_arguments"), "{results}");
        })
        .await;
}

#[tokio::test]
async fn a_call_whose_signature_was_hidden_can_be_sent_back_without_us() {
    gemini()
        .run(async |fixture| {
            fixture.script([Reply::blocks([Block::load(&[DEFERRED_TOOL]), call_to(RESIDENT_TOOL)])]);
            fixture.client.say("Hello.");
            fixture.client.step().await;
            let mut direct = fixture.client.clone();
            fixture.client.step().await;
            let [calls, _] = last_turn_sent(fixture);
            let is_signed = |at: usize| field(&calls[at], "thoughtSignature", "thought_signature").is_string();
            assert!(is_signed(0) && !is_signed(1), "{calls}");

            direct.address = fixture.provider.address();
            direct.step().await;
        })
        .await;
}

#[tokio::test]
async fn a_call_that_gemini_drops_as_undeclared_is_tried_once_more() {
    gemini()
        .run(async |fixture| {
            let by_name = || reply_calling(DEFERRED_TOOL).bypassing_dispatcher();
            fixture.script([by_name(), Reply::blocks([Block::load(&[DEFERRED_TOOL])]), reply_calling(DEFERRED_TOOL)]);
            assert_eq!(fixture.client.run("Hello.").await.called(), [DEFERRED_TOOL]);
            fixture.assert_prompts_only_grew();

            fixture.script([by_name(), by_name()]);
            let answer = fixture.client_asking("Hi.").step().await;
            assert_eq!(answer.body["candidates"][0]["finishReason"], "UNEXPECTED_TOOL_CALL");
        })
        .await;
}

#[tokio::test]
async fn the_dispatchers_arguments_may_have_any_keys() {
    let mut fixture = gemini().start_on(Route::Gemini, false).await;
    fixture.assert_can_call(DEFERRED_TOOL).await;
    let declarations = fixture.provider.last_call().json()["tools"][0]["functionDeclarations"].take();
    let dispatcher = declarations.list().iter().find(|tool| tool["name"] == "tools__call").unwrap();
    assert_eq!(dispatcher["parametersJsonSchema"]["properties"]["arguments"]["additionalProperties"], true);
}

#[tokio::test]
async fn a_request_that_names_a_cache_or_has_a_tool_with_a_key_goes_as_it_came() {
    gemini()
        .streamed(false)
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.say("Go on.");
            let mut with_cache = fixture.client.request();
            let fields = with_cache.as_object_mut().unwrap();
            fields.retain(|name, _| name == "contents");
            fields.insert("cached_content".into(), "cachedContents/kept".into());
            let mut with_key = fixture.client.request();
            with_key["tools"].as_array_mut().unwrap().push(json!({"parallelAiSearch": {"api_key": "canary-key"}}));

            fixture.expects_refusals = true;
            for request in [with_cache, with_key] {
                let reply = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 9}});
                fixture.script([fixture.raw_reply(reply.to_string())]);
                fixture.post(request.to_string()).await;
                assert_eq!(fixture.provider.last_call().text(), request.to_string());
            }
            fixture.proxy.signal("TERM");
            fixture.proxy.exited().await;
            for file in std::fs::read_dir(fixture.proxy.state()).unwrap() {
                let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
                assert!(!String::from_utf8_lossy(&bytes).contains("canary-key"));
            }
        })
        .await;
}

#[tokio::test]
async fn arguments_are_checked_against_an_openapi_schema() {
    gemini()
        .config(&format!("gate.mode = \"repair\"\n{SERVER_TOOLS_DEFERRED}"))
        .run(async |fixture| {
            fixture.client.habits.open_api_schemas = true;
            fixture.script([Reply::blocks([Block::call(RESIDENT_TOOL, "{}")]), reply_calling(RESIDENT_TOOL)]);
            fixture.client.say("Hello.");
            assert_eq!(fixture.client.step().await.calls[0].arguments, valid_arguments());
        })
        .await;
}
