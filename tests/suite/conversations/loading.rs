//! The model gets the tools that it needs, however well or badly it asks.

use super::*;
use crate::support::{json::Json, provider::Entry};

fn last_result(scene: &Scene) -> String {
    let text = |entry: Entry| if let Entry::Result { text, .. } = entry { Some(text) } else { None };
    scene.prompt().entries.into_iter().rev().find_map(text).expect("a tool result")
}

#[tokio::test]
async fn a_deferred_tool_is_loaded_once_and_stays_loaded() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            assert!(scene.provider.calls()[0].prompt().definition(DEFERRED).is_none());
            scene.uses(DEFERRED).await;
            scene.uses(RESIDENT).await;
            assert_eq!((scene.loads(), scene.provider.counts().calls), (1, 7));
            assert!(scene.prompt().definition(OTHER).is_none());
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn tools_with_no_server_prefix_are_listed_and_loaded() {
    every_way()
        .config("[tools]\ndeferred = [\"*\"]\npreload = false")
        .run(async |scene| {
            scene.client.system.clear();
            scene.uses(RESIDENT).await;
            scene.goes_on().await;
            assert_eq!(scene.loads(), 3);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn several_loads_in_one_turn_or_in_a_row_are_all_answered() {
    every_way()
        .run(async |scene| {
            let outcome = scene.client.run(&(task::call(DEFERRED) + &task::also(OTHER))).await;
            assert_eq!((outcome.called(), outcome.answers.len()), (vec![DEFERRED, OTHER], 2));
            scene.script([
                thinks_then([Block::load(&["crm__list_deals", "crm__list_deals", RESIDENT, DEFERRED])]),
                thinks_then([Block::load(&["crm__get_contacts"]), Block::text("One moment.")]),
            ]);
            scene.uses("crm__list_deals").await;
            scene.uses("crm__get_contacts").await;
            assert_eq!(scene.loads(), 4);
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn an_invented_name_gets_the_nearest_real_ones() {
    every_way()
        .run(async |scene| {
            scene.script([thinks_then([Block::load(&["crm__get_deal"])]), Reply::text("I see.")]);
            scene.client.run("Hello.").await;
            assert!(last_result(scene).contains("get_deals"), "{}", last_result(scene));
            scene.script([thinks_then([Block::load(&["no_such_tool", DEFERRED])])]);
            scene.uses(DEFERRED).await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_call_to_an_invented_tool_never_reaches_the_client() {
    every_way()
        .run(async |scene| {
            scene.script([thinks_then([calling("crm__get_deal")])]);
            scene.uses(DEFERRED).await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_malformed_call_to_our_tools_is_answered_unseen() {
    every_way()
        .run(async |scene| {
            let mut calls = vec![];
            for arguments in ["{}", r#"{"names":[]}"#, r#"{"names":7}"#, r#"{"names":[null,{}]}"#, r#"{"names":["#] {
                calls.push(Block::call("tools__load", arguments));
            }
            if !scene.way.loads_natively() {
                let dispatched = ["{}", r#"{"name":7}"#, r#"{"name":"tools__call","arguments":{}}"#, r#"{"name":"crm"#];
                calls.extend(dispatched.map(|arguments| Block::call("tools__call", arguments)));
            }
            for call in calls {
                scene.script([thinks_then([call.clone()]), Reply::text("Never mind.")]);
                assert_eq!(scene.client.run("Hello.").await.text(), "Never mind.", "{call:?}");
            }
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_model_that_loads_for_ever_is_stopped() {
    every_way()
        .config(&format!("{PINNED}max_hidden_calls = 3"))
        .run(async |scene| {
            scene.script(vec![thinks_then([Block::load(&[DEFERRED])]); 20]);
            scene.client.say("Hello.");
            match scene.client.send().await {
                Ok(answer) => scene.client.keep(&answer),
                Err(failure) => assert!(failure.response.text().contains("warmfront"), "{failure}"),
            }
            assert_eq!(20 - scene.provider.clear_script(), 4);
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_fitting_call_that_skips_the_load_goes_straight_to_the_client() {
    every_way()
        .run(async |scene| {
            let outcome = scene.client.run(&task::guess(DEFERRED, task::ARGUMENTS)).await;
            assert_eq!((outcome.called(), scene.provider.counts().calls), (vec![DEFERRED], 2));
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn an_unfitting_call_that_skips_the_load_gets_the_definition_and_one_more_try() {
    every_way()
        .run(async |scene| {
            let outcome = scene.client.run(&(task::guess(DEFERRED, r#"{"deal":7}"#) + &task::call(DEFERRED))).await;
            assert_eq!((outcome.called(), &outcome.answers[0].calls[0].arguments), (vec![DEFERRED], &arguments()));
            assert_eq!(scene.loads(), 0);

            let outcome =
                scene.client.run(&(task::guess(OTHER, r#"{"try":1}"#) + &task::guess(OTHER, r#"{"try":2}"#))).await;
            assert_eq!((outcome.called(), &outcome.answers[0].calls[0].arguments), (vec![OTHER], &json!({"try": 2})));
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_schema_that_does_not_compile_is_not_checked() {
    every_way()
        .run(async |scene| {
            scene.tool(DEFERRED).schema["properties"]["query"] = json!({"$ref": "#/missing"});
            scene.tool(OTHER).schema["properties"]["query"]["format"] = "date-time".into();
            let outcome = scene.client.run(&(task::guess(DEFERRED, "{}") + &task::guess(OTHER, task::ARGUMENTS))).await;
            assert_eq!(outcome.called(), [DEFERRED, OTHER]);
        })
        .await;
}

#[tokio::test]
async fn a_forced_tool_is_callable_at_the_start_and_later() {
    every_way()
        .run(async |scene| {
            if scene.way.api == Api::Messages {
                scene.client.model = Api::Messages.other_model().into();
            }
            for name in [DEFERRED, OTHER] {
                scene.client.force(name);
                scene.client.say(&task::call(name));
                assert_eq!(scene.client.step().await.calls[0].name, name);
                assert!(
                    scene.prompt().tools.contains_key(name),
                    "the model was forced to call {name} without seeing it"
                );
                scene.client.extra = json!({});
                scene.client.finish().await;
            }
            scene.uses("crm__list_deals").await;
        })
        .await;
}

#[tokio::test]
async fn a_list_of_allowed_tools_may_name_deferred_ones() {
    vendors()
        .only(|way| way.api != Api::Messages)
        .run(async |scene| {
            scene.uses(RESIDENT).await;
            scene.client.extra["tool_choice"] = match scene.way.api {
                Api::Responses => {
                    json!({"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": DEFERRED}]})
                }
                _ => json!({
                    "type": "allowed_tools",
                    "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": DEFERRED}}]},
                }),
            };
            scene.uses(DEFERRED).await;
        })
        .await;
}

#[tokio::test]
async fn a_client_may_have_tools_named_like_ours() {
    every_way()
        .config("[tools]\ndeferred = [\"crm__*\", \"tracker__*\"]\nresident = [\"tools__*\"]\npreload = false")
        .run(async |scene| {
            let names = ["tools__load", "tools__call", "tools__search"];
            scene.client.tools.extend(names.map(|name| Tool::new(name, "Belongs to the client.")));
            for name in names {
                scene.uses(name).await;
            }
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_tool_named_like_ours_may_arrive_late() {
    every_way()
        .run(async |scene| {
            scene.uses(DEFERRED).await;
            scene.client.tools.push(Tool::new("tools__load", "Belongs to the client."));
            // This change cannot be made at the prompt's end, so the earlier reasoning is refused, as it is directly.
            scene.client.forget_reasoning();
            scene.uses(RESIDENT).await;
            scene.uses(OTHER).await;
        })
        .await;
}

#[tokio::test]
async fn a_strict_tool_is_never_dispatched() {
    every_way()
        .run(async |scene| {
            scene.tool(DEFERRED).extra = json!({"strict": true});
            scene.uses(DEFERRED).await;
            assert!(scene.prompt().tools.contains_key(DEFERRED));
        })
        .await;
}

#[tokio::test]
async fn ten_thousand_tools_are_found_by_search() {
    every_way()
        .only(|way| !way.stream && !way.compatible)
        .run(async |scene| {
            let small = |index| Tool {
                schema: json!({"type": "object", "properties": {}}),
                ..Tool::new(&catalog::tool(index).name, &format!("Does job {index}."))
            };
            scene.client.tools = (0..10_000).map(small).collect();
            let wanted = catalog::tool(7_777).name;
            scene.uses(&wanted).await;
            let first = scene.provider.calls()[0].prompt().clone();
            assert!(first.tools.contains_key("tools__search") && first.tokens() < 10_000, "{} tokens", first.tokens());

            let named = [3, 1_203, 2_403, 3_603, 4_803, 6_003].map(small);
            let query = named.each_ref().map(|tool| tool.name.as_str()).join(" ");
            scene.script([thinks_then([Block::call("tools__search", json!({"query": query}))])]);
            scene.client.run("Find these.").await;
            assert!(named.iter().all(|tool| scene.prompt().knows(tool)), "an exact name was not found");
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn chat_takes_more_than_128_tools_with_default_settings() {
    vendor(Api::Chat)
        .config("")
        .run(async |scene| {
            scene.client.tools = catalog::tools(300);
            scene.uses(&catalog::tool(299).name).await;
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn fields_that_a_server_needs_back_survive_hidden_turns() {
    every_way()
        .only(|way| way.api == Api::Chat && way.compatible)
        .run(async |scene| {
            let fresh = scene.client.clone();
            for model in ["deepseek-v4-pro", "gemini-3.8-flash"] {
                scene.client = Client { model: model.into(), ..fresh.clone() };
                scene.uses(DEFERRED).await;
                let outcome = scene.client.run(&(task::call(RESIDENT) + &task::ahead(OTHER))).await;
                assert_eq!(outcome.called(), [RESIDENT]);
                scene.goes_on().await;
                scene.only_grew();
                let sent = scene.provider.take_calls().pop().unwrap().json();
                let first_turn =
                    sent["messages"].list().iter().find(|message| message["role"] == "assistant").unwrap().clone();
                assert!(
                    !first_turn.to_string().contains("skip_thought_signature_validator"),
                    "a real signature was lost"
                );
            }
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_is_used_often_becomes_resident_and_the_rest_are_deferred() {
    vendors()
        .only(|way| way.stream)
        .config("")
        .run(async |scene| {
            let fresh = scene.client.clone().with_tools(catalog::tools(60));
            for number in 0..30 {
                scene.client = fresh.clone();
                scene.client.run(&format!("Case {number}.\n{}", task::call(DEFERRED))).await;
            }
            let (prompt, loads) = (scene.prompt(), scene.loads());
            assert!(prompt.resident.len() < 15, "{:?}", prompt.resident);
            scene.client = fresh;
            scene.uses(DEFERRED).await;
            assert_eq!(scene.loads(), loads);
            scene.goes_on().await;
        })
        .await;
}
