//! Forms of Converse and Gemini that only some clients and models use, beside a hidden turn.

use super::mock::*;
use crate::harness::*;
use crate::support::event_stream::{Frame, frames};

const DEFERRING: &str = "tools.deferred = ['a__*']\n[[agents]]\nmatch = '*'\ndefer = true\n";
const TOOLS: [&str; 3] = ["read", "a__one", "a__two"];
const SIGNATURE: &str = "c2lnbmVkIGJ5IHRoZSBtb2RlbCBhbmQgYnkgbm8gb25lIGVsc2U=";

/// A cloud that gives these replies in turn, and then its usual one.
async fn replying(replies: Vec<Value>) -> Mock {
    Mock::answering(move |request, at| match replies.get(at) {
        Some(events) if request.target().ends_with("converse-stream") => {
            let frame = |event: &Value| Frame::event(event[0].as_str().unwrap(), &event[1]).encode();
            let headers = vec![("content-type", "application/vnd.amazon.eventstream".into())];
            Canned { status: 200, headers, body: events.list().iter().flat_map(frame).collect() }
        }
        Some(reply) if request.target().contains("streamGenerateContent") => Canned::json(200, &json!([reply])),
        Some(reply) => Canned::json(200, reply),
        None => Canned::usual(request),
    })
    .await
}

fn gemini_says(parts: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]})
}

fn gemini_load() -> Value {
    json!({"functionCall": {"name": "tools__load", "args": {"names": ["a__one"]}}})
}

/// A stream in which the model writes a block with these events, and then asks for a tool if `loads`.
fn converse_stream(first_block: &[(&str, Value)], loads: bool) -> Value {
    let mut events = vec![json!(["messageStart", {"role": "assistant"}])];
    for (name, payload) in first_block {
        let mut payload = payload.clone();
        payload["contentBlockIndex"] = 0.into();
        events.push(json!([name, payload]));
    }
    events.push(json!(["contentBlockStop", {"contentBlockIndex": 0}]));
    if loads {
        let start = json!({"toolUse": {"toolUseId": "tooluse_0123456789abcdefghijkl", "name": "tools__load"}});
        let delta = json!({"toolUse": {"input": r#"{"names":["a__one"]}"#}});
        events.push(json!(["contentBlockStart", {"contentBlockIndex": 1, "start": start}]));
        events.push(json!(["contentBlockDelta", {"contentBlockIndex": 1, "delta": delta}]));
        events.push(json!(["contentBlockStop", {"contentBlockIndex": 1}]));
    }
    events.push(json!(["messageStop", {"stopReason": if loads { "tool_use" } else { "end_turn" }}]));
    events.push(json!(["metadata", {"usage": {"inputTokens": 9, "outputTokens": 9}}]));
    events.into()
}

fn text(text: &str) -> (&'static str, Value) {
    ("contentBlockDelta", json!({"delta": {"text": text}}))
}

fn roles(request: &Received) -> Vec<Value> {
    request.json()["messages"].list().iter().map(|message| message["role"].clone()).collect()
}

#[tokio::test]
async fn a_hidden_turn_goes_on_from_the_words_that_the_client_began_it_with() {
    let mock =
        replying(vec![converse_stream(&[text(" thing.")], true), converse_stream(&[text("Done.")], false)]).await;
    let mut body = prompt(CONVERSE, 500, &TOOLS);
    body["messages"].as_array_mut().unwrap().push(json!({"role": "assistant", "content": [{"text": "Sure"}]}));
    post(&mock.proxy(DEFERRING), &format!("{CONVERSE}-stream"), "dummy", &body).await;
    assert_eq!(roles(&mock.last()), ["user", "assistant", "user"]);
    let turn = mock.last().json()["messages"][1]["content"].take();
    assert_eq!(turn.list().iter().filter_map(|block| block["text"].as_str()).collect::<String>(), "Sure thing.");
}

#[tokio::test]
async fn a_streamed_text_may_come_back_with_its_citations_and_an_empty_start_is_renumbered() {
    let citation = ("contentBlockDelta", json!({"delta": {"citation": {"title": "Notes"}}}));
    let second = converse_stream(&[("contentBlockStart", json!({"start": {}})), text("Done.")], false);
    let mock = replying(vec![converse_stream(&[text("It says so."), citation], true), second]).await;
    let proxy = mock.proxy(DEFERRING);
    let mut body = prompt(CONVERSE, 500, &TOOLS);
    let response = post(&proxy, &format!("{CONVERSE}-stream"), "dummy", &body).await;
    let indexes: Vec<u64> =
        frames(&response.body).iter().filter_map(|frame| frame.json()["contentBlockIndex"].as_u64()).collect();
    assert_eq!(indexes, [0, 0, 0, 1, 1, 1]);

    let cited = json!({"citationsContent": {"content": [{"text": "It says so."}], "citations": [{"title": "Notes"}]}});
    body["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": [cited, {"text": "Done."}]}),
        json!({"role": "user", "content": [{"text": "Go on."}]}),
    ]);
    post(&proxy, CONVERSE, "dummy", &body).await;
    assert_eq!(roles(&mock.last()), ["user", "assistant", "user", "assistant", "user"]);
}

#[tokio::test]
async fn texts_that_the_client_joined_under_one_signature_are_sent_as_the_model_wrote_them() {
    let first = json!([{"text": "One moment. "}, gemini_load()]);
    let second = json!([{"text": "Done.", "thoughtSignature": SIGNATURE}]);
    let mock = replying(vec![gemini_says(first.clone()), gemini_says(second.clone())]).await;
    let proxy = mock.proxy(DEFERRING);
    let mut body = prompt(GEMINI, 500, &TOOLS);
    post(&proxy, GEMINI, "dummy", &body).await;
    body["contents"].as_array_mut().unwrap().extend([
        json!({"role": "model", "parts": [{"text": "One moment. Done.", "thoughtSignature": SIGNATURE}]}),
        json!({"role": "user", "parts": [{"text": "Go on."}]}),
    ]);
    post(&proxy, GEMINI, "dummy", &body).await;
    let sent = mock.last().json();
    assert_eq!((&sent["contents"][1]["parts"], &sent["contents"][3]["parts"]), (&first, &second));
}

#[tokio::test]
async fn a_hidden_call_has_no_continuation_token_and_shows_types_by_name() {
    for token in ["continuationToken", "continuation_token"] {
        let mut paused = gemini_says(json!([{"text": "So far"}]));
        paused["candidates"][0]["finishReason"] = "CONTINUATION".into();
        paused["candidates"][0]["continuationToken"] = SIGNATURE.into();
        let mock = replying(vec![paused, gemini_says(json!([gemini_load()]))]).await;
        let proxy = mock.proxy(DEFERRING);
        let mut body = prompt(GEMINI, 500, &TOOLS);
        body["tools"][0]["functionDeclarations"][1] =
            json!({"name": "a__one", "description": prose(500), "parameters": {"type": 6}});
        post(&proxy, GEMINI, "dummy", &body).await;
        body[token] = SIGNATURE.into();
        post(&proxy, GEMINI, "dummy", &body).await;
        let [_, resumed, hidden] = &mock.received()[..] else { panic!("there should be three calls") };
        assert!(resumed.json()[token].is_string() && hidden.json()[token].is_null());
        assert!(hidden.json()["contents"][2].to_string().contains("object"));
    }
}

#[tokio::test]
async fn the_words_about_a_dropped_call_do_not_show_our_tools() {
    let lost = json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "tools__call(a"}]});
    for path in [GEMINI.to_owned(), GEMINI.replace(":generate", ":streamGenerate")] {
        let mock = replying(vec![lost.clone(); 2]).await;
        let text = post(&mock.proxy(DEFERRING), &path, "dummy", &prompt(GEMINI, 500, &TOOLS)).await.text();
        assert!(text.contains("MALFORMED_FUNCTION_CALL") && !text.contains("tools__"), "{text}");
    }
}

#[tokio::test]
async fn several_candidates_are_seen_however_their_number_is_written() {
    let mock = Mock::start().await;
    let proxy = mock.proxy(DEFERRING);
    for count in [json!(2), json!("2")] {
        let mut body = prompt(GEMINI, 500, &TOOLS);
        body["generation_config"] = json!({"candidate_count": count});
        post(&proxy, GEMINI, "dummy", &body).await;
        assert_eq!(mock.last().json(), body);
    }
}

#[tokio::test]
async fn a_denied_tool_leaves_the_tool_choice_and_a_choice_of_none_other_is_refused() {
    let mock = Mock::start().await;
    let proxy = mock.proxy("[[policies]]\ndeny = ['a__one']\n");
    let choice = |names: &[&str]| json!({"function_calling_config": {"mode": "ANY", "allowed_function_names": names}});
    let mut body = prompt(GEMINI, 5, &TOOLS);
    body["tool_config"] = choice(&["read", "a__one"]);
    post(&proxy, GEMINI, "dummy", &body).await;
    assert_eq!(mock.last().json()["tool_config"], choice(&["read"]));

    body["tool_config"] = choice(&["a__one"]);
    let mut converse = prompt(CONVERSE, 5, &TOOLS);
    converse["toolConfig"]["toolChoice"] = json!({"tool": {"name": "a__one"}});
    for (path, body) in [(GEMINI, body), (CONVERSE, converse)] {
        assert_eq!(post(&proxy, path, "dummy", &body).await.status, 403);
    }
}
