//! A client's costly habits are repaired, so that its bill is near that of a careful client.

#![expect(clippy::ptr_arg, reason = "all habits have one signature, and some of them add messages")]

use crate::harness::*;
use crate::support::provider::Lifetime;

const TURNS: usize = 6;

/// Changes a request's history as the client would on its way out. It is given the number of the request.
type Habit = fn(Api, &mut Vec<Value>, usize);

fn history_field(api: Api) -> &'static str {
    if api == Api::Responses { "input" } else { "messages" }
}

/// Holds a conversation in which each question leads to two calls with long results. Returns what it cost.
async fn converse(fixture: &Fixture, client: &Client, name: &str, habit: Habit) -> f64 {
    let before = fixture.provider.bill().dollars;
    let mut client = Client { history: Vec::new(), ..client.clone() };
    // The newest models refuse reasoning whose prefix the client has changed, with or without us.
    client.habits.strips_thinking = true;
    let mut sent = 0;
    for turn in 0..TURNS {
        client.say(&format!("{name}, turn {turn}.\n{}{}", task::call(TOOL), task::call(TOOL)));
        loop {
            let mut request = client.request();
            let history = request[history_field(client.api)].as_array_mut().unwrap();
            habit(client.api, history, sent);
            if client.habits.marks {
                move_marker_to_the_end(client.api, history);
            }
            sent += 1;
            let answer = client.send_body(&request).await.unwrap();
            client.keep(&answer);
            client.give(&answer.calls, |call| format!("{} {}", call.id, prose(800)));
            if answer.calls.is_empty() {
                break;
            }
        }
    }
    fixture.provider.bill().dollars - before
}

/// Checks that the habit is dear directly, and that through the proxy it costs no more than `factor` times as much as
/// doing without it, once one conversation has shown it.
async fn assert_repaired(fixture: &Fixture, habit: Habit, factor: f64) {
    let direct = Client { address: fixture.provider.address(), key: "sk-direct".into(), ..fixture.client.clone() };
    let mut careful = direct.clone();
    careful.habits.marks = true;
    converse(fixture, &careful, "Warming", |_, _, _| {}).await;
    let careful_bill = converse(fixture, &careful, "Careful", |_, _, _| {}).await;
    let direct_bill = converse(fixture, &direct, "Direct", habit).await;
    converse(fixture, &fixture.client, "Teaching", habit).await;
    let bill = converse(fixture, &fixture.client, "Repaired", habit).await;
    assert!(direct_bill > careful_bill * factor * 1.1, "{direct_bill} directly, and {careful_bill} with care");
    assert!(bill <= careful_bill * factor, "{bill}, and {careful_bill} with care");
}

fn as_blocks(api: Api, message: &mut Value) -> &mut Vec<Value> {
    if message["content"].is_string() {
        let kind = if api == Api::Responses { "input_text" } else { "text" };
        message["content"] = json!([{"type": kind, "text": message["content"].take()}]);
    }
    message["content"].as_array_mut().unwrap()
}

/// A client marks the last block of what it sends, whether or not it will send that again.
fn move_marker_to_the_end(api: Api, history: &mut [Value]) {
    let mut blocks = history.iter_mut().filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten();
    if let Some(marker) = blocks.find_map(|block| block.as_object_mut()?.remove("cache_control")) {
        as_blocks(api, history.last_mut().unwrap()).last_mut().unwrap()["cache_control"] = marker;
    }
}

fn is_question(message: &Value) -> bool {
    message["role"] == "user" && message.to_string().contains(", turn ")
}

fn note(number: usize) -> Value {
    json!({"role": "user", "content": format!("<status>request {number}</status>")})
}

fn ends_in_a_note(_: Api, history: &mut Vec<Value>, number: usize) {
    history.push(note(number));
}

fn ends_in_three_notes(_: Api, history: &mut Vec<Value>, number: usize) {
    history.extend([note(number), note(number + 1), note(number + 2)]);
}

/// The note is part of the last message's own text.
fn ends_in_joined_text(api: Api, history: &mut Vec<Value>, number: usize) {
    let last = history.last_mut().unwrap();
    let text = match api {
        Api::Responses if last["output"].is_string() => &mut last["output"],
        _ if last["content"].is_string() => &mut last["content"],
        _ => {
            let block = &mut last["content"][0];
            if block["text"].is_string() { &mut block["text"] } else { &mut block["content"] }
        }
    };
    *text = format!("{}\nRequest {number}.", text.text()).into();
}

fn notes_the_newest_question(_: Api, history: &mut Vec<Value>, _: usize) {
    let question = history.iter().rposition(is_question).unwrap();
    history.insert(question + 1, note(question));
}

#[tokio::test]
async fn a_note_that_is_never_stored_does_not_lose_the_history() {
    // Whatever follows a note must be written again once the note is gone, so the last two cannot be free.
    let habits: [(Habit, f64); 4] = [
        (ends_in_a_note, 1.1),
        (ends_in_three_notes, 1.1),
        (ends_in_joined_text, 1.5),
        (notes_the_newest_question, 1.5),
    ];
    for (habit, factor) in habits {
        for marks in [false, true] {
            proxy_with(ALL_RESIDENT)
                .apis(&[Api::Messages])
                .streamed(marks)
                .run(async |fixture| {
                    fixture.client.habits.marks = marks;
                    assert_repaired(fixture, habit, factor).await;
                })
                .await;
        }
    }
    proxy_with(ALL_RESIDENT)
        .apis(&[Api::Responses])
        .run(async |fixture| assert_repaired(fixture, ends_in_a_note, 1.1).await)
        .await;
}

#[tokio::test]
async fn a_marker_on_a_note_keeps_its_lifetime_when_it_moves() {
    fn marks_its_note(api: Api, history: &mut Vec<Value>, number: usize) {
        let mut note = note(number);
        as_blocks(api, &mut note)[0]["cache_control"] = json!({"type": "ephemeral", "ttl": "1h"});
        history.push(note);
    }
    let fixture = proxy_with(ALL_RESIDENT).start(Api::Messages, false).await;
    converse(&fixture, &fixture.client, "Only", marks_its_note).await;
    let prompt = fixture.prompt();
    let last = prompt.markers().last().unwrap();
    assert_eq!((last.kind, last.marker), ("result", Some(Lifetime::Hour)));
}

#[tokio::test]
async fn markers_that_stay_on_early_messages_make_room_for_one_at_the_end() {
    fn freezes(api: Api, history: &mut Vec<Value>, _: usize) {
        for message in history.iter_mut().filter(|message| message["role"] == "user").take(4) {
            as_blocks(api, message)[0]["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    proxy_with(ALL_RESIDENT)
        .apis(&[Api::Messages])
        .run(async |fixture| assert_repaired(fixture, freezes, 1.1).await)
        .await;
}

#[tokio::test]
async fn a_careful_clients_markers_and_arguments_are_left_alone() {
    fn uses_all_slots(api: Api, history: &mut Vec<Value>, _: usize) {
        for message in history.iter_mut().rev().filter(|message| message["role"] == "user").take(4) {
            as_blocks(api, message)[0]["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    let fixture = proxy_with(ALL_RESIDENT).start(Api::Messages, false).await;
    converse(&fixture, &fixture.client, "Only", uses_all_slots).await;
    let sent = fixture.provider.last_call().json()["messages"].list().to_vec();
    let mut expected = sent.clone();
    uses_all_slots(Api::Messages, &mut expected, 0);
    assert_eq!(json!(sent).to_string(), json!(expected).to_string());
    assert!(json!(sent).to_string().contains(&valid_arguments().to_string()));
}

#[tokio::test]
async fn arguments_that_come_back_in_another_order_keep_one_spelling() {
    /// The turns that have ended come from a store that sorts keys.
    fn sorts_old_calls(_: Api, history: &mut Vec<Value>, _: usize) {
        let question = history.iter().rposition(is_question).unwrap();
        for message in &mut history[..question] {
            for place in ["/content/0/input", "/arguments", "/tool_calls/0/function/arguments"] {
                match message.pointer_mut(place) {
                    Some(Value::String(written)) => {
                        let mut arguments: Value = serde_json::from_str(written).unwrap();
                        arguments.sort_all_objects();
                        *written = format!("{arguments:#}");
                    }
                    Some(arguments) => arguments.sort_all_objects(),
                    None => {}
                }
            }
        }
    }
    for config in [ALL_RESIDENT, ALL_DEFERRED] {
        proxy_with(config)
            .streamed(false)
            .run(async |fixture| {
                converse(fixture, &fixture.client, "Teaching", sorts_old_calls).await;
                fixture.provider.take_calls();
                converse(fixture, &fixture.client, "Repaired", sorts_old_calls).await;
                let calls = fixture.provider.calls();
                let mut prompts = calls.iter().map(|call| call.prompt());
                let last = prompts.next_back().unwrap();
                // A hidden turn's reasoning is dropped by this client, so only whole turns can be compared.
                let whole_turn = prompts.rfind(|prompt| !prompt.contains(&format!("turn {}.", TURNS - 1))).unwrap();
                assert_eq!(last.divergence_from(whole_turn), None);
            })
            .await;
    }
}

#[tokio::test]
async fn one_agents_notes_cost_another_agent_nothing() {
    let fixture = proxy_with(ALL_RESIDENT).start(Api::Messages, false).await;
    converse(&fixture, &fixture.client, "Noting", ends_in_a_note).await;
    let mut careful = Client { system: format!("Another agent. {}", fixture.client.system), ..fixture.client.clone() };
    careful.habits.marks = true;
    let direct = Client { address: fixture.provider.address(), key: "sk-direct".into(), ..careful.clone() };
    for name in ["First", "Second"] {
        let directly = converse(&fixture, &direct, name, |_, _, _| {}).await;
        let through_us = converse(&fixture, &careful, name, |_, _, _| {}).await;
        assert!(through_us <= directly * 1.001, "{through_us} against {directly}");
    }
}
