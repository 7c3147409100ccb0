//! With `pin_system`, a conversation keeps its first system prompt, and the model gets the changed lines at the end.

use crate::harness::*;

const PINNED: &str = "[[agents]]\nmatch = \"*\"\npin_system = true\n";
const NEWEST_GPT: &str = "gpt-6.2-sol";

fn pinning_agent() -> Matrix {
    agent_on_vendors().config(&format!("{SERVER_TOOLS_DEFERRED}{PINNED}"))
}

fn system_with(line: &str) -> String {
    format!("{}\n{line}\nAnswer in full sentences.", prose(1500))
}

/// The last of the model's messages that holds these words, which must have the system's authority.
fn last_said(fixture: &Fixture, words: &str) -> String {
    let body = fixture.provider.last_call().json();
    let history = body.get("messages").unwrap_or(&body["input"]).list();
    let message = history.iter().rfind(|message| message.to_string().contains(words)).expect("an update");
    assert!(matches!(message["role"].text(), "system" | "developer"), "{message}");
    message.to_string()
}

#[tokio::test]
async fn a_clock_keeps_the_prefix_and_the_model_knows_the_time() {
    for server_state in [false, true] {
        pinning_agent()
            .only(|variant| !server_state || variant.api == Api::Responses)
            .run(async |fixture| {
                fixture.client.habits.server_state = server_state;
                for minute in 10..16 {
                    fixture.client.system = system_with(&format!("It is 9:{minute}."));
                    match minute {
                        12 => fixture.assert_can_call(DEFERRED_TOOL).await,
                        13 => fixture.proxy.restart(),
                        _ => assert!(
                            !fixture.client.run("Hello.").await.answers[0].response.text().contains("9:10")
                                || minute == 10
                        ),
                    }
                }
                let update = last_said(fixture, "It is 9:");
                assert!(
                    update.contains("9:10") && update.contains("replaced by") && update.contains("9:15"),
                    "{update}"
                );
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn an_update_is_given_once_and_taken_back_when_the_line_returns() {
    pinning_agent()
        .run(async |fixture| {
            for mode in ["plan", "edit", "edit", "plan"] {
                fixture.client.system = system_with(&format!("Mode: {mode}"));
                fixture.assert_can_call(RESIDENT_TOOL).await;
            }
            assert_eq!(fixture.prompt().text().matches("Mode: edit").count(), 1);
            assert!(last_said(fixture, "pdate").contains("void"));
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_removed_line_or_a_new_prompt_goes_as_it_is() {
    for changed in [format!("{}\nAnswer in full sentences.", prose(1500)), "You are a poet.".repeat(400)] {
        pinning_agent()
            .streamed(false)
            .run(async |fixture| {
                fixture.client.habits.strips_thinking = true;
                for limit in [50, 80] {
                    fixture.client.system = system_with(&format!("You may refund up to {limit}."));
                    fixture.assert_can_call(RESIDENT_TOOL).await;
                }
                fixture.client.system.clone_from(&changed);
                fixture.assert_can_call(RESIDENT_TOOL).await;
                assert!(fixture.prompt().contains(&changed) && !fixture.prompt().contains("refund"));
            })
            .await;
    }
}

#[tokio::test]
async fn only_the_agents_and_models_that_can_are_pinned() {
    let config = "[[agents]]\nmatch = \"refund*\"\npin_system = true\n";
    for (agent, has_system_role) in [("refunds", true), ("refunds", false), ("sales", true), ("", true)] {
        agent_on_every_upstream()
            .only(|variant| !variant.stream && (has_system_role != variant.compatible))
            .config(config)
            .run(async |fixture| {
                fixture.client.habits.strips_thinking = true;
                fixture.client.headers.push(("x-warmfront-agent".into(), agent.into()));
                for minute in 10..12 {
                    fixture.client.system = system_with(&format!("It is 9:{minute}."));
                    fixture.client.run("Hello.").await;
                }
                assert_eq!(fixture.prompt().contains("9:10"), agent == "refunds" && has_system_role);
                assert!(fixture.prompt().contains("9:11"));
                assert_eq!(fixture.provider.last_call().header("x-warmfront-agent"), None);
            })
            .await;
    }
}

#[tokio::test]
async fn no_user_gets_the_system_prompt_of_another() {
    pinning_agent()
        .run(async |fixture| {
            fixture.client.habits.strips_thinking = true;
            let mut other = fixture.client.clone();
            fixture.client.system = system_with("The customer's account is 4417.");
            other.system = system_with("The customer's account is 9923.");

            // Both say the same, and get the same answer.
            fixture.client.run("Hello.").await;
            other.run("Hello.").await;
            other.run("Go on.").await;
            assert!(!fixture.prompt().contains("4417"));

            // One has the other's call in a history of their own.
            fixture.assert_can_call(RESIDENT_TOOL).await;
            other.history.clone_from(&fixture.client.history);
            other.history[0]["content"] = "Look at this chat.".into();
            other.run("Go on.").await;
            assert!(!fixture.prompt().contains("4417"));
        })
        .await;
}

#[tokio::test]
async fn instructions_that_are_never_cached_become_the_first_message() {
    for server_state in [false, true] {
        pinning_agent()
            .apis(&[Api::Responses])
            .run(async |fixture| {
                fixture.client.model = NEWEST_GPT.into();
                fixture.client.habits.server_state = server_state;
                fixture.client.system = String::new();
                for minute in 10..13 {
                    let instructions = system_with(&format!("It is 9:{minute}."));
                    fixture.client.extra = json!({"instructions": instructions});
                    let outcome = fixture.client.run(&task::call(DEFERRED_TOOL)).await;
                    assert_eq!(outcome.answers[0].body["instructions"], instructions);
                }
                assert!(fixture.prompt().reads("is replaced by:\nIt is 9:12."));
                let bill = &fixture.provider.last_call().bill;
                assert!(bill.of("cache_read") * 10 > bill.prompt() * 8, "{bill:?}");
                fixture.assert_prompts_only_grew();
            })
            .await;
    }
}

#[tokio::test]
async fn an_example_in_many_users_prompts_does_not_bring_its_system_prompt() {
    pinning_agent()
        .streamed(false)
        .with_machine()
        .run(async |fixture| {
            fixture.client.habits.strips_thinking = true;
            fixture.client.system = system_with("The patient is Alice.");
            fixture.assert_can_call(RESIDENT_TOOL).await;
            let mut stranger = Client { key: "sk-stranger".into(), ..fixture.client.clone() };
            stranger.system = system_with("The patient is Bob.");
            stranger.run("Hello.").await;
            assert!(!fixture.prompt().contains("Alice"));

            fixture.advance_clocks(Duration::from_hours(2));
            for (patient, other) in [("Carol", "Dave"), ("Dave", "Carol")] {
                let mut client = fixture.client.clone();
                for minute in 10..13 {
                    client.system = system_with(&format!("The patient is {patient}. It is 9:{minute}."));
                    client.run("Hello.").await;
                    assert!(!fixture.prompt().contains("Alice") && !fixture.prompt().contains(other));
                }
            }
        })
        .await;
}

#[tokio::test]
async fn nothing_is_added_or_taken_back_after_a_paused_turn() {
    let mut fixture = pinning_agent().start(Api::Messages, false).await;
    fixture.offer_web_search();
    for mode in ["plan", "edit"] {
        fixture.client.system = system_with(&format!("Mode: {mode}"));
        fixture.assert_can_call(RESIDENT_TOOL).await;
    }
    fixture.script([Reply::blocks([Block::Thinking, Block::ServerTool { answered: false }]).stop(Stop::PauseTurn)]);
    fixture.client.say("Search.");
    fixture.client.step().await;
    fixture.client.step().await;
    fixture.assert_prompts_only_grew();
    fixture.assert_no_refusals();
}
