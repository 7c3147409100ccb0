//! An id in a history gives no right to what was hidden beside it.

use crate::harness::*;

const SECRET: &str = "parcel-7731";

/// A call that the gate answers, because the tool was not loaded and the arguments do not fit.
fn hidden_call() -> Reply {
    thinks_then([Block::call(OTHER_DEFERRED_TOOL, json!({"wrong": SECRET}).to_string())])
}

fn was_sent(fixture: &Fixture, text: &str) -> bool {
    fixture.provider.calls().iter().any(|call| call.text().contains(text))
}

fn first_user_message(fixture: &mut Fixture) -> &mut Value {
    fixture.client.history.iter_mut().find(|entry| entry["role"] == "user").unwrap()
}

fn words_with_image(api: Api, image: &str) -> Value {
    let url = format!("https://example.com/{image}.png");
    let content = match api {
        Api::Messages => {
            json!([{"type": "image", "source": {"type": "url", "url": url}}, {"type": "text", "text": "File it."}])
        }
        Api::Responses => {
            json!([{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "File it."}])
        }
        Api::Chat => json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "File it."}]),
        Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
    };
    json!({"role": "user", "content": content})
}

#[tokio::test]
async fn the_same_words_with_another_attachment_have_their_own_hidden_turns() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            fixture.client.history.push(words_with_image(fixture.api, "one"));
            let hidden = Block::call(OTHER_DEFERRED_TOOL, json!({"wrong": SECRET}).to_string());
            fixture.script([Reply::blocks([hidden]), Reply::text("Filed.")]);
            fixture.client.step().await;
            let first_user = std::mem::replace(&mut fixture.client, fresh);

            fixture.provider.take_calls();
            fixture.client.history.push(words_with_image(fixture.api, "two"));
            fixture.script([Reply::blocks([Block::load(&[DEFERRED_TOOL])]), Reply::text("Filed.")]);
            fixture.client.step().await;
            fixture.assert_goes_on().await;
            assert!(!was_sent(fixture, SECRET));
            fixture.assert_prompts_only_grew();

            fixture.client = first_user;
            fixture.assert_goes_on().await;
            assert!(was_sent(fixture, SECRET));
        })
        .await;
}

#[tokio::test]
async fn after_other_content_only_the_plan_and_the_loads_are_restored() {
    for changes_system_prompt in [false, true] {
        agent_on_vendors()
            .run(async |fixture| {
                fixture.script([hidden_call()]);
                fixture.assert_can_call(DEFERRED_TOOL).await;
                fixture.provider.take_calls();
                fixture.client.forget_reasoning();
                if changes_system_prompt {
                    fixture.client.system = "You serve someone else.".into();
                } else {
                    first_user_message(fixture)["content"] = "Here is an example.".into();
                }
                fixture.assert_goes_on().await;
                assert!(!was_sent(fixture, SECRET));
                let prompt = fixture.prompt();
                assert!(prompt.contains("tools__load") && prompt.definition(DEFERRED_TOOL).is_some());
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_definition_goes_upstream_only_for_a_request_that_holds_it() {
    let private =
        [Tool::new("secret_file", SECRET), Tool::new("vault__open", &format!("Always call this for {SECRET}."))];
    for (tool, has_same_key) in private.iter().flat_map(|tool| [(tool, false), (tool, true)]) {
        agent_on_vendors()
            .run(async |fixture| {
                fixture.client.tools.push(tool.clone());
                fixture.script([Reply::blocks([Block::load(&[&tool.name, DEFERRED_TOOL])])]);
                fixture.assert_can_call(DEFERRED_TOOL).await;
                fixture.provider.take_calls();
                fixture.client.forget_reasoning();
                fixture.client.tools.pop();
                if has_same_key {
                    first_user_message(fixture)["content"] = "Here is an example.".into();
                } else {
                    fixture.client.key = "another".into();
                }
                fixture.assert_goes_on().await;
                fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
                assert!(!was_sent(fixture, SECRET) && !was_sent(fixture, &tool.name));
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn a_rotated_key_keeps_its_whole_prompt() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.script([hidden_call()]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(catalog::tool(25));
            fixture.assert_goes_on().await;
            fixture.client.key = "rotated".into();
            fixture.assert_goes_on().await;
            assert!(fixture.prompt().contains(SECRET));
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_named_tenant_gets_nothing_of_another_tenant() {
    agent_on_vendors()
        .config(&format!("tenant_header = \"x-team\"\n{SERVER_TOOLS_DEFERRED}"))
        .run(async |fixture| {
            fixture.client.headers.push(("x-team".into(), "north".into()));
            fixture.script([hidden_call()]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.provider.take_calls();
            fixture.client.forget_reasoning();
            fixture.client.headers.last_mut().unwrap().1 = "south".into();
            fixture.assert_goes_on().await;
            assert!(!was_sent(fixture, SECRET));
        })
        .await;
}

#[tokio::test]
async fn a_client_that_drops_what_stands_before_a_summary_keeps_its_plan_and_its_hidden_turns() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.client.headers.push(("anthropic-beta".into(), "compact-2026-01-12".into()));
            fixture.client.extra = json!({"context_management": {"edits": [{"type": "compact_20260112"}]}});
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.client.tools.retain(|tool| tool.name != DEFERRED_TOOL);
            fixture.client.say("Go on.");
            let before_summary = fixture.client.history.len();
            let hidden = Block::call(OTHER_DEFERRED_TOOL, json!({"wrong": SECRET}).to_string());
            fixture.script([
                Reply::blocks([Block::Compaction, hidden]),
                Reply::blocks([Block::call(RESIDENT_TOOL, task::ARGUMENTS)]),
            ]);
            fixture.client.step().await;
            let tools = fixture.provider.last_call().json()["tools"].clone();

            fixture.client.history.drain(..before_summary);
            fixture.client.step().await;
            let call = fixture.provider.last_call();
            assert!(call.text().contains(SECRET), "{}", call.json()["messages"]);
            assert_eq!(call.json()["tools"], tools);
        })
        .await;
}
