//! The simulated provider judges the proxy, so these check that it refuses what the real ones refuse.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Api, At, Client, Encoding, Fault, Habits, Provider, Reply, catalog, json::push, task};

const TOOL: &str = "crm__get_deals";

async fn refusal(client: &Client, edit: impl FnOnce(&mut Value)) -> String {
    let mut body = client.request();
    edit(&mut body);
    let failure = client.send_body(&body).await.expect_err("the request should be refused");
    assert_eq!(failure.response.status, 400);
    failure.response.text()
}

async fn after_a_task(api: Api, provider: &Provider) -> Client {
    let mut client = Client::new(api, provider.address()).with_tools(catalog::tools(20));
    client.run(&task::call(TOOL)).await;
    client.say("Thanks.");
    client
}

#[tokio::test]
async fn every_habit_finishes_a_task_directly() {
    let provider = Provider::start().await;
    let lossy = Habits { drops_fields: true, reorders_blocks: true, respells_arguments: true, ..Habits::default() };
    let stateful = Habits { server_state: true, marks: true, ..Habits::default() };
    let referring = Habits { item_references: true, shuffles_tools: true, skips_usage: true, ..Habits::default() };
    for habits in [Habits::default(), lossy, stateful, referring, Habits { strips_thinking: true, ..lossy }] {
        for (api, stream) in Api::ways() {
            let client = Client::new(api, provider.address()).streamed(stream);
            let mut client = client.with_tools(catalog::tools(20)).with_habits(habits);
            let outcome = client.run(&(task::call("get_deals") + &task::also("crm__list_deals"))).await;
            assert_eq!(outcome.called(), [TOOL, "crm__list_deals"]);
            assert!(outcome.text().contains("crm__get_deals found 3 records"));
            assert_eq!(client.run(&task::call("list_issues")).await.called(), ["tracker__list_issues"]);
        }
    }
}

#[tokio::test]
async fn a_changed_prefix_breaks_a_signature_and_a_new_order_does_not() {
    let provider = Provider::start().await;
    let mut client = after_a_task(Api::Messages, &provider).await;
    for place in ["/system", "/tools/0/description", "/messages/0/content"] {
        let refused = refusal(&client, |body| *body.pointer_mut(place).unwrap() = "Something else.".into()).await;
        assert!(refused.contains("bound to a different conversation"), "{place}: {refused}");
    }
    client.habits.shuffles_tools = true;
    client.send().await.unwrap();
}

#[tokio::test]
async fn bad_markers_and_broken_pairs_are_refused() {
    let provider = Provider::start().await;
    let client = after_a_task(Api::Messages, &provider).await;
    let mark = |body: &mut Value, index: usize, ttl: &str| {
        body["tools"][index]["cache_control"] = json!({"type": "ephemeral", "ttl": ttl});
    };
    assert!(refusal(&client, |body| (0..5).for_each(|index| mark(body, index, "5m"))).await.contains("Found 5"));
    let misordered =
        |body: &mut Value| [(0, "5m"), (1, "1h")].into_iter().for_each(|(index, ttl)| mark(body, index, ttl));
    assert!(refusal(&client, misordered).await.contains("must not come after"));

    let client = after_a_task(Api::Responses, &provider).await;
    let without = |index| move |body: &mut Value| drop(body["input"].as_array_mut().unwrap().remove(index));
    assert!(refusal(&client, without(2)).await.contains("required 'reasoning' item"));
    assert!(refusal(&client, without(3)).await.contains("required following item"));
    assert!(refusal(&client, without(4)).await.contains("No tool output"));

    let client = after_a_task(Api::Chat, &provider).await;
    let overfull = |body: &mut Value| {
        (20..129).for_each(|index| push(&mut body["tools"], catalog::tool(index).to_json(Api::Chat)))
    };
    assert!(refusal(&client, overfull).await.contains("array too long"));
}

#[tokio::test]
async fn a_prefix_is_read_from_the_cache_until_it_expires() {
    for api in Api::ALL {
        let provider = Provider::start().await;
        let mut client = Client::new(api, provider.address()).with_tools(catalog::tools(20));
        client.habits.marks = true;
        client.run(&task::call(TOOL)).await;
        provider.advance(Duration::from_mins(31));
        client.run("Thanks.").await;
        let reads: Vec<_> = provider.calls().iter().map(|call| call.bill.of("cache_read") > 3000).collect();
        assert_eq!(reads, [false, true, false], "{api:?}");
    }
}

#[tokio::test]
async fn a_scripted_fault_never_looks_like_a_whole_reply() {
    let provider = Provider::start().await;
    for (api, stream) in Api::ways() {
        let mut client = Client::new(api, provider.address()).streamed(stream);
        client.say("Hello.");
        for (at, fault) in [
            (At::Head, Fault::Cut),
            (At::Event(3), Fault::Cut),
            (At::End, Fault::EndEarly),
            (At::End, Fault::ErrorEvent),
        ] {
            provider.script([Reply::model().fault(at, fault)]);
            client.send().await.expect_err("a failure");
        }
        provider.script([Reply::model().encoded(Encoding::Zstd).in_chunks_of(5)]);
        let response = client.post(api.path(), &client.request()).await;
        assert_eq!(zstd::decode_all(&response.body[..]).unwrap(), provider.last_call().reply_body);
    }
}
