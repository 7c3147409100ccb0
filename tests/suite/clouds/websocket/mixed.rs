//! Conversations that change between HTTP and a socket.

use super::*;

/// Each way of holding a history, on the models that differ in what they do with reasoning and with loaded tools.
fn ways(client: &Client) -> Vec<Client> {
    let mut clients = Vec::new();
    for model in [Api::Responses.model(), Api::Responses.other_model()] {
        for (server_state, item_references) in [(false, false), (true, false), (false, true)] {
            let habits = Habits { server_state, item_references, ..Habits::default() };
            clients.push(Client { model: model.into(), ..client.clone() }.with_habits(habits));
        }
    }
    clients
}

#[tokio::test]
async fn a_conversation_with_hidden_turns_goes_on_over_a_socket_and_back() {
    agent_on(Api::Responses)
        .run(async |fixture| {
            for mut client in ways(&fixture.client) {
                let loads = fixture.load_count();
                client.say(&task::call(DEFERRED_TOOL));
                client.step().await;
                assert_eq!(fixture.load_count(), loads + 1);

                client.extra["stream_id"] = "lane".into();
                let mut socket = Socket::of(&client).await;
                assert!(socket.step(&mut client).await.text.contains("found 3 records"));
                for tool in [OTHER_DEFERRED_TOOL, DEFERRED_TOOL] {
                    assert_eq!(socket.run(&mut client, &task::call(tool)).await, [tool]);
                }
                client.extra = json!({});
                for tool in [TOOL, OTHER_DEFERRED_TOOL] {
                    assert_eq!(client.run(&task::call(tool)).await.called(), [tool]);
                }
            }
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn it_may_go_on_as_codex_does_from_a_warm_up_and_by_unstored_ids() {
    let (fixture, _log) = agent().await;
    for model in [Api::Responses.model(), Api::Responses.other_model()] {
        let mut client = Client { model: model.into(), ..fixture.client.clone() };
        client.habits.server_state = true;
        client.run(&task::call(DEFERRED_TOOL)).await;
        continue_unstored(&mut client);
        let mut socket = Socket::of(&client).await;
        let warm_up = Client { history: Vec::new(), held: None, extra: json!({"generate": false}), ..client.clone() };
        client.held = Some((socket.ask(&warm_up).await.unwrap().body["id"].text().into(), 0));
        for tool in [OTHER_DEFERRED_TOOL, DEFERRED_TOOL] {
            assert_eq!(socket.run(&mut client, &task::call(tool)).await, [tool]);
        }
    }
    fixture.assert_no_refusals();
    fixture.assert_metrics_match_bill().await;
}

#[tokio::test]
async fn a_conversation_that_began_on_a_socket_stays_unchanged_over_http() {
    let (fixture, _log) = agent().await;
    for mut client in ways(&fixture.client) {
        Socket::of(&client).await.run(&mut client, &task::call(DEFERRED_TOOL)).await;
        client.say(&task::call(OTHER_DEFERRED_TOOL));
        let sent = client.request().to_string();
        assert_eq!(client.step().await.calls[0].name, OTHER_DEFERRED_TOOL);
        assert_eq!(fixture.provider.last_call().raw_body, sent);
    }
    fixture.assert_no_refusals();
}

#[tokio::test]
async fn a_refusal_of_our_form_is_recovered_from_and_any_other_error_is_passed_on() {
    let (mut fixture, _log) = agent().await;
    fixture.assert_can_call(DEFERRED_TOOL).await;
    let mut client = fixture.client.clone();
    let mut socket = Socket::of(&client).await;
    client.say(&task::call(TOOL));
    fixture.script([Reply::error(429), Reply::error(400)]);
    let error = socket.ask(&client).await.unwrap_err().response.events().remove(0).1;
    assert_eq!(error.parse::<Value>().unwrap()["status"], 429);
    assert_eq!(socket.step(&mut client).await.calls[0].name, TOOL);
    assert_eq!(fixture.provider.counts().socket_requests, 3);
}
