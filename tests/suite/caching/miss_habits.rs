//! The habits of real clients, each of which must get its true reason, its place, and advice that helps.

use crate::harness::*;

const SYSTEM_PLACES: [&str; 3] = ["system.0", "input.0", "messages.0"];

/// A system prompt of 600 lines, of which this is the 342nd.
fn system_with(line: &str) -> String {
    let mut lines: Vec<String> = (1..=600).map(|number| format!("Rule {number}: be exact.")).collect();
    lines[341] = line.to_owned();
    lines.join("\n")
}

/// A question of about 600 tokens.
fn question(number: usize) -> String {
    format!("Question {number}.{}", prose(600))
}

/// The first reply to a user's message.
async fn ask(client: &mut Client, text: &str) -> Response {
    client.run(text).await.answers.remove(0).response
}

/// Checks a miss's reason, both as predicted and as recorded, and its pattern. Returns all that `explain` says.
async fn assert_explained(fixture: &Fixture, response: &Response, reason: &str, pattern: &str) -> Value {
    let row = fixture.explain(response).await;
    assert_eq!([row["miss"]["reason"].text(), row["miss"]["pattern"].text()], [reason, pattern], "{row}");
    assert_eq!(response.header("x-warmfront-miss"), Some(reason));
    row
}

/// Stops the proxy in good order, so that the journal has all its entries, and starts another.
async fn restart(fixture: &mut Fixture) {
    fixture.proxy.signal("TERM");
    fixture.proxy.exited().await;
    fixture.proxy.restart();
}

#[tokio::test]
async fn a_clock_is_named_by_its_line_and_dated_even_after_a_restart() {
    for calls_a_tool in [false, true] {
        proxy_with(ALL_RESIDENT)
            .run(async |fixture| {
                fixture.client.habits.strips_thinking = true;
                let mut responses = Vec::new();
                for minute in 0..4 {
                    if minute == 3 {
                        restart(fixture).await;
                    }
                    fixture.client.system = system_with(&format!("It is 12:0{minute}."));
                    let task = if calls_a_tool { task::call(TOOL) } else { String::new() };
                    responses.push(ask(&mut fixture.client, &(task + &question(minute))).await);
                }
                let row = fixture.explain(&responses[3]).await;
                let miss = &row["miss"];
                assert_eq!(
                    [miss["reason"].text(), miss["place"].text()],
                    ["system_changed", SYSTEM_PLACES[fixture.api as usize]]
                );
                assert_eq!(miss["lines"], json!({"first": 342, "last": 342}));
                // Between the user's turns the tool loop sends a request in which the clock has not moved.
                assert_eq!(miss["volatile"], !calls_a_tool);

                let first_miss = fixture.explain(&responses[1]).await["at"].count();
                let began = jiff::Timestamp::from_millisecond(first_miss as i64).unwrap().to_string();
                assert_eq!(row["misses_began"], began);
                let report = fixture.proxy.admin("/report.json").await.json();
                let line = report["misses"].list().iter().find(|line| line["reason"] == "system_changed").unwrap();
                assert_eq!((line["began"].text(), line["loss"]["requests"].count()), (&*began, 3));
                assert!(fixture.proxy.admin("/").await.text().contains("line 342 · since"));
            })
            .await;
    }
}

#[tokio::test]
async fn changes_to_tools_settings_and_history_keep_their_reasons_after_a_restart() {
    type Change = fn(&mut Client);
    let changes: [(&str, &str, Change); 5] = [
        ("tool_added", "tools.crm__list_deals", |client| client.tools.insert(0, catalog::tool(5))),
        ("tool_redefined", "tools.crm__create_contacts", |client| client.tools[3].redefine(2)),
        ("tool_removed", "tools", |client| drop(client.tools.remove(3))),
        ("parameter_changed", "model", |client| client.model = client.api.other_model().into()),
        ("history_changed", "", |client| client.history[0]["content"] = question(99).into()),
    ];
    proxy_with(OBSERVE)
        .streamed(false)
        .run(async |fixture| {
            fixture.client.habits = Habits { marks: true, strips_thinking: true, ..Habits::default() };
            for (turn, (reason, place, change)) in changes.into_iter().enumerate() {
                fixture.client.say(&(task::call(TOOL) + &question(turn)));
                fixture.client.step().await;
                restart(fixture).await;
                change(&mut fixture.client);
                let response = fixture.client.finish().await.answers.remove(0).response;
                let row = assert_explained(fixture, &response, reason, "general").await;
                assert!(place.is_empty() || row["miss"]["place"] == place, "{row}");
            }
        })
        .await;
}

#[tokio::test]
async fn a_sliding_window_is_a_miss_though_the_journal_cannot_recognise_it() {
    for config in [ALL_RESIDENT, OBSERVE] {
        proxy_with(config)
            .run(async |fixture| {
                fixture.client.habits.strips_thinking = true;
                for turn in 0..7 {
                    if turn == 5 {
                        restart(fixture).await;
                    }
                    let history = &mut fixture.client.history;
                    let starts: Vec<usize> = (0..history.len()).filter(|at| history[*at]["role"] == "user").collect();
                    if starts.len() == 3 {
                        history.drain(..starts[1]);
                    }
                    let response = ask(&mut fixture.client, &question(turn)).await;
                    if turn >= 3 {
                        assert_explained(fixture, &response, "history_changed", "turns_dropped").await;
                    }
                }
            })
            .await;
    }
}

#[tokio::test]
async fn examples_before_a_question_are_not_taken_for_an_edited_history() {
    proxy_with(ALL_RESIDENT)
        .apis(&[Api::Chat])
        .run(async |fixture| {
            let examples =
                [json!({"role": "user", "content": "Good."}), json!({"role": "assistant", "content": "yes"})];
            for number in 0..3 {
                fixture.script([Reply::text("yes")]);
                let mut client = Client { history: examples.to_vec(), ..fixture.client.clone() };
                let response = ask(&mut client, &question(number)).await;
                assert!(number == 0 || response.header("x-warmfront-miss") == Some("none"), "{response:?}");
            }
        })
        .await;
}

#[tokio::test]
async fn a_note_that_is_not_stored_is_told_from_an_edit() {
    proxy_with(OBSERVE)
        .apis(&[Api::Messages])
        .run(async |fixture| {
            fixture.client.habits = Habits { marks: true, strips_thinking: true, ..Habits::default() };
            for turn in 0..3 {
                let at = fixture.client.history.len();
                fixture.script([Reply::text(&format!("Answer {turn}.{}", prose(50)))]);
                let response = ask(&mut fixture.client, &format!("{} It is 12:0{turn}.", question(turn))).await;
                fixture.client.history[at]["content"] = question(turn).into();
                if turn > 0 {
                    let row = assert_explained(fixture, &response, "history_changed", "last_message").await;
                    assert_eq!(row["miss"]["volatile"], turn == 2);
                }
            }
        })
        .await;
}

#[tokio::test]
async fn markers_that_stay_on_early_messages_are_named() {
    proxy_with(OBSERVE)
        .apis(&[Api::Messages])
        .run(async |fixture| {
            fixture.client.habits.strips_thinking = true;
            let marked = json!([{"type": "text", "text": question(0), "cache_control": {"type": "ephemeral"}}]);
            fixture.client.history.push(json!({"role": "user", "content": marked}));
            fixture.client.finish().await;
            ask(&mut fixture.client, &question(1)).await;
            let response = ask(&mut fixture.client, &question(2)).await;
            assert_explained(fixture, &response, "no_breakpoint", "markers_left_behind").await;
        })
        .await;
}

#[tokio::test]
async fn a_shared_prefix_that_nobody_marks_is_not_a_first_use() {
    for shares_a_document in [false, true] {
        proxy_with(OBSERVE)
            .apis(&[Api::Messages])
            .run(async |fixture| {
                let mut response = Response::default();
                for number in 0..2 {
                    let mut client = fixture.client.clone();
                    let mut blocks =
                        vec![json!({"type": "text", "text": question(number), "cache_control": {"type": "ephemeral"}})];
                    if shares_a_document {
                        client.system = "Be brief.".into();
                        blocks.insert(0, json!({"type": "text", "text": prose(5_000)}));
                    }
                    client.history.push(json!({"role": "user", "content": blocks}));
                    response = client.step().await.response;
                }
                let row = assert_explained(fixture, &response, "no_breakpoint", "shared_prefix").await;
                let shared = fixture.provider.last_call().bill.prompt() - 600;
                assert_close(row["miss"]["tokens"].count() as f64, shared as f64, 0.15);
            })
            .await;
    }
}

#[tokio::test]
async fn a_name_at_the_top_changes_once_a_conversation() {
    proxy_with(ALL_RESIDENT)
        .run(async |fixture| {
            let mut opening = Response::default();
            for name in "Ann Bob Cy Di Ed Flo Gus Hal Ida Jo Kit Lou".split(' ') {
                let mut client = fixture.client.clone();
                client.system = format!("You are talking to {name}.\n{}", client.system);
                opening = ask(&mut client, "Hello.").await;
                ask(&mut client, "Thanks.").await;
            }
            let row = assert_explained(fixture, &opening, "system_changed", "each_conversation").await;
            assert_eq!((&row["miss"]["volatile"], &row["miss"]["lines"]["first"]), (&json!(false), &json!(1)));
            let report = fixture.proxy.admin("/report.json").await.json();
            assert_eq!(report["misses"][0]["cause"], "The system prompt changes once a conversation");
            assert_eq!(report["pin_system"], json!([]));
        })
        .await;
}

#[tokio::test]
async fn a_template_setting_of_a_self_hosted_server_is_named() {
    agent_on_every_upstream()
        .only(|variant| variant.compatible && variant.api == Api::Chat)
        .run(async |fixture| {
            fixture.client.system += &prose(2_000);
            fixture.client.extra["chat_template_kwargs"] = json!({"enable_thinking": false});
            ask(&mut fixture.client, &question(0)).await;
            fixture.client.extra["chat_template_kwargs"] = json!({"enable_thinking": true});
            fixture.provider.forget();
            let response = ask(&mut fixture.client, &question(1)).await;
            let row = assert_explained(fixture, &response, "parameter_changed", "general").await;
            assert_eq!(row["miss"]["place"], "chat_template_kwargs");
        })
        .await;
}

#[tokio::test]
async fn the_saving_of_pin_system_counts_only_what_it_would_repair() {
    let edits = [
        (system_with("It is noon."), true),
        (system_with("It is dawn.\nIt rains."), true),
        (system_with("It is dawn.").replace("It is dawn.\n", ""), false),
        (system_with("It is dawn.").replace("exact", "brief"), false),
    ];
    proxy_with(ALL_RESIDENT)
        .run(async |fixture| {
            let mut saved = 0.0;
            for (number, (edited, is_repairable)) in edits.iter().enumerate() {
                // Each has a key of its own, so that none reads what another wrote.
                let mut client = Client {
                    key: format!("sk-{number}"),
                    system: system_with("It is dawn."),
                    ..fixture.client.clone()
                };
                client.habits.strips_thinking = true;
                client.say(&(task::call(TOOL) + &question(number)));
                client.step().await;
                let mut steady = client.clone();
                client.system.clone_from(edited);
                let response = client.step().await.response;
                let paid = fixture.provider.last_call().bill.dollars;
                let pattern = if *is_repairable { "pinnable" } else { "general" };
                let row = assert_explained(fixture, &response, "system_changed", pattern).await;
                assert_eq!(row["advice"]["fix"].text().contains("pin_system"), *is_repairable);
                if let Some(dollars) = row["miss"]["pin_saving"]["dollars"].as_f64() {
                    steady.step().await;
                    assert_close(dollars, paid - fixture.provider.last_call().bill.dollars, 0.1);
                    saved += dollars;
                }
            }
            let report = fixture.proxy.admin("/report.json").await.json();
            let lines = report["pin_system"].list();
            assert_eq!(lines.len(), 2);
            assert_close(lines.iter().map(|line| line["saving"]["dollars"].as_f64().unwrap()).sum(), saved, 1e-9);
            assert!(fixture.proxy.admin("/").await.text().contains("pin_system</code> would save an estimated"));
        })
        .await;
}

#[tokio::test]
async fn instructions_that_follow_the_input_are_named_and_priced_as_input() {
    let fixture = proxy_with("").start(Api::Responses, false).await;
    let mut client =
        Client { model: "gpt-6.2-sol".into(), system: String::new(), tools: Vec::new(), ..fixture.client.clone() };
    client.extra["instructions"] = prose(8_000).into();
    let mut response = Response::default();
    for turn in 0..3 {
        let (read, written) = (turn * 2_000, 2_000);
        let mut reply: Value = serde_json::from_str(&fixture.direct_reply("Done.").await).unwrap();
        reply["model"] = client.model.as_str().into();
        reply["instructions"] = client.extra["instructions"].clone();
        reply["tools"] = json!([]);
        reply["usage"] = json!({
            "input_tokens": read + written + 8_000,
            "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            "output_tokens": 2,
        });
        fixture.script([fixture.raw_reply(reply.to_string())]);
        response = ask(&mut client, &prose(2_000)).await;
    }
    let row = assert_explained(&fixture, &response, "uncached_instructions", "pinnable").await;
    assert_close(row["miss"]["tokens"].count() as f64, 8_000.0, 0.05);
    assert_close(row["direct_dollars"].as_f64().unwrap(), row["dollars"].as_f64().unwrap(), 0.02);
    assert!(row["advice"]["fix"].text().contains("developer message"));
}
