//! The model gets the tools that it needs, however well or badly it asks.

use crate::harness::*;

#[tokio::test]
async fn a_deferred_tool_is_loaded_once_and_stays_loaded() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert!(fixture.provider.calls()[0].prompt().definition(DEFERRED_TOOL).is_none());
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.assert_can_call(RESIDENT_TOOL).await;
            assert_eq!((fixture.load_count(), fixture.provider.counts().calls), (1, 7));
            assert!(fixture.prompt().definition(OTHER_DEFERRED_TOOL).is_none());
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn tools_with_no_server_prefix_are_listed_and_loaded() {
    agent_on_every_upstream()
        .config("[tools]\ndeferred = [\"*\"]\npreload = false")
        .run(async |fixture| {
            fixture.client.system.clear();
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.assert_goes_on().await;
            assert_eq!(fixture.load_count(), 3);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn several_loads_in_one_turn_or_in_a_row_are_all_answered() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let outcome = fixture.client.run(&(task::call(DEFERRED_TOOL) + &task::also(OTHER_DEFERRED_TOOL))).await;
            assert_eq!((outcome.called(), outcome.answers.len()), (vec![DEFERRED_TOOL, OTHER_DEFERRED_TOOL], 2));
            fixture.script([
                thinks_then([Block::load(&["crm__list_deals", "crm__list_deals", RESIDENT_TOOL, DEFERRED_TOOL])]),
                thinks_then([Block::load(&["crm__get_contacts"]), Block::text("One moment.")]),
            ]);
            fixture.assert_can_call("crm__list_deals").await;
            fixture.assert_can_call("crm__get_contacts").await;
            assert_eq!(fixture.load_count(), 4);
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn an_invented_name_gets_the_nearest_real_ones() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.script([thinks_then([Block::load(&["crm__get_deal"])]), Reply::text("I see.")]);
            fixture.client.run("Hello.").await;
            assert!(last_result(&fixture.provider).contains("get_deals"), "{}", last_result(&fixture.provider));
            fixture.script([thinks_then([Block::load(&["no_such_tool", DEFERRED_TOOL])])]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_call_to_an_invented_tool_never_reaches_the_client() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.script([thinks_then([call_to("crm__get_deal")])]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_malformed_call_to_our_tools_is_answered_unseen() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let mut calls = vec![];
            for arguments in ["{}", r#"{"names":[]}"#, r#"{"names":7}"#, r#"{"names":[null,{}]}"#, r#"{"names":["#] {
                calls.push(Block::call("tools__load", arguments));
            }
            if !fixture.loads_natively() {
                let dispatched = ["{}", r#"{"name":7}"#, r#"{"name":"tools__call","arguments":{}}"#, r#"{"name":"crm"#];
                calls.extend(dispatched.map(|arguments| Block::call("tools__call", arguments)));
            }
            for call in calls {
                fixture.script([thinks_then([call.clone()]), Reply::text("Never mind.")]);
                assert_eq!(fixture.client.run("Hello.").await.text(), "Never mind.", "{call:?}");
            }
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_model_that_loads_for_ever_is_stopped() {
    agent_on_every_upstream()
        .config(&format!("{SERVER_TOOLS_DEFERRED}max_hidden_calls = 3"))
        .run(async |fixture| {
            fixture.script(vec![thinks_then([Block::load(&[DEFERRED_TOOL])]); 20]);
            fixture.client.say("Hello.");
            match fixture.client.send().await {
                Ok(answer) => fixture.client.keep(&answer),
                Err(failure) => assert!(failure.response.text().contains("warmfront"), "{failure}"),
            }
            assert_eq!(20 - fixture.provider.clear_script(), 4);
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_fitting_call_that_skips_the_load_goes_straight_to_the_client() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let outcome = fixture.client.run(&task::guess(DEFERRED_TOOL, task::ARGUMENTS)).await;
            assert_eq!((outcome.called(), fixture.provider.counts().calls), (vec![DEFERRED_TOOL], 2));
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn an_unfitting_call_that_skips_the_load_gets_the_definition_and_one_more_try() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let outcome =
                fixture.client.run(&(task::guess(DEFERRED_TOOL, r#"{"deal":7}"#) + &task::call(DEFERRED_TOOL))).await;
            assert_eq!(
                (outcome.called(), &outcome.answers[0].calls[0].arguments),
                (vec![DEFERRED_TOOL], &valid_arguments())
            );
            assert_eq!(fixture.load_count(), 0);

            let outcome = fixture
                .client
                .run(
                    &(task::guess(OTHER_DEFERRED_TOOL, r#"{"try":1}"#)
                        + &task::guess(OTHER_DEFERRED_TOOL, r#"{"try":2}"#)),
                )
                .await;
            assert_eq!(
                (outcome.called(), &outcome.answers[0].calls[0].arguments),
                (vec![OTHER_DEFERRED_TOOL], &json!({"try": 2}))
            );
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_schema_that_does_not_compile_is_not_checked() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.tool(DEFERRED_TOOL).schema["properties"]["query"] = json!({"$ref": "#/missing"});
            fixture.tool(OTHER_DEFERRED_TOOL).schema["properties"]["query"]["format"] = "date-time".into();
            let outcome = fixture
                .client
                .run(&(task::guess(DEFERRED_TOOL, "{}") + &task::guess(OTHER_DEFERRED_TOOL, task::ARGUMENTS)))
                .await;
            assert_eq!(outcome.called(), [DEFERRED_TOOL, OTHER_DEFERRED_TOOL]);
        })
        .await;
}

#[tokio::test]
async fn a_forced_tool_is_callable_at_the_start_and_later() {
    agent_on_every_upstream()
        .run(async |fixture| {
            if fixture.api == Api::Messages {
                fixture.client.model = Api::Messages.other_model().into();
            }
            for name in [DEFERRED_TOOL, OTHER_DEFERRED_TOOL] {
                fixture.client.force(name);
                fixture.client.say(&task::call(name));
                assert_eq!(fixture.client.step().await.calls[0].name, name);
                assert!(
                    fixture.prompt().tools.contains_key(name),
                    "the model was forced to call {name} without seeing it"
                );
                fixture.client.extra = json!({});
                fixture.client.finish().await;
            }
            fixture.assert_can_call("crm__list_deals").await;
        })
        .await;
}

#[tokio::test]
async fn a_list_of_allowed_tools_may_name_deferred_ones() {
    agent_on_vendors()
        .only(|variant| variant.api != Api::Messages)
        .run(async |fixture| {
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.client.extra["tool_choice"] = match fixture.api {
                Api::Responses => {
                    json!({"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": DEFERRED_TOOL}]})
                }
                _ => json!({
                    "type": "allowed_tools",
                    "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": DEFERRED_TOOL}}]},
                }),
            };
            fixture.assert_can_call(DEFERRED_TOOL).await;
        })
        .await;
}

#[tokio::test]
async fn a_client_may_have_tools_named_like_ours() {
    agent_on_every_upstream()
        .config("[tools]\ndeferred = [\"crm__*\", \"tracker__*\"]\nresident = [\"tools__*\"]\npreload = false")
        .run(async |fixture| {
            let names = ["tools__load", "tools__call", "tools__search"];
            fixture.client.tools.extend(names.map(|name| Tool::new(name, "Belongs to the client.")));
            for name in names {
                fixture.assert_can_call(name).await;
            }
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_tool_named_like_ours_may_arrive_late() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.tools.push(Tool::new("tools__load", "Belongs to the client."));
            // This change cannot be made at the prompt's end, so the earlier reasoning is refused, as it is directly.
            fixture.client.forget_reasoning();
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
        })
        .await;
}

#[tokio::test]
async fn a_strict_tool_is_never_dispatched() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.tool(DEFERRED_TOOL).extra = json!({"strict": true});
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert!(fixture.prompt().tools.contains_key(DEFERRED_TOOL));
        })
        .await;
}

#[tokio::test]
async fn ten_thousand_tools_are_found_by_search() {
    agent_on_every_upstream()
        .only(|variant| !variant.stream && !variant.compatible)
        .run(async |fixture| {
            fixture.client.tools = (0..10_000).map(catalog::small_tool).collect();
            let wanted = catalog::tool(7_777).name;
            fixture.assert_can_call(&wanted).await;
            let first = fixture.provider.calls()[0].prompt().clone();
            assert!(first.tools.contains_key("tools__search") && first.tokens() < 10_000, "{} tokens", first.tokens());

            let named = [3, 1_203, 2_403, 3_603, 4_803, 6_003].map(catalog::small_tool);
            let query = named.each_ref().map(|tool| tool.name.as_str()).join(" ");
            fixture.script([thinks_then([Block::call("tools__search", json!({"query": query}))])]);
            fixture.client.run("Find these.").await;
            let prompt = fixture.prompt();
            assert!(named.iter().all(|tool| prompt.knows(tool)), "an exact name was not found");
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn chat_takes_more_than_128_tools_with_default_settings() {
    agent_on(Api::Chat)
        .config("")
        .run(async |fixture| {
            fixture.client.tools = catalog::tools(300);
            fixture.assert_can_call(&catalog::tool(299).name).await;
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn fields_that_a_server_needs_back_survive_hidden_turns() {
    agent_on_every_upstream()
        .only(|variant| variant.api == Api::Chat && variant.compatible)
        .run(async |fixture| {
            let fresh = fixture.client.clone();
            for model in ["deepseek-v4-pro", "gemini-3.8-flash"] {
                fixture.client = Client { model: model.into(), ..fresh.clone() };
                fixture.assert_can_call(DEFERRED_TOOL).await;
                let outcome =
                    fixture.client.run(&(task::call(RESIDENT_TOOL) + &task::ahead(OTHER_DEFERRED_TOOL))).await;
                assert_eq!(outcome.called(), [RESIDENT_TOOL]);
                fixture.assert_goes_on().await;
                fixture.assert_prompts_only_grew();
                let sent = fixture.provider.take_calls().pop().unwrap().json();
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
    agent_on_vendors()
        .only(|variant| variant.stream)
        .config("")
        .run(async |fixture| {
            let fresh = fixture.client.clone().with_tools(catalog::tools(60));
            for number in 0..30 {
                fixture.client = fresh.clone();
                fixture.client.run(&format!("Case {number}.\n{}", task::call(DEFERRED_TOOL))).await;
            }
            let (prompt, loads) = (fixture.prompt(), fixture.load_count());
            assert!(prompt.resident.len() < 15, "{:?}", prompt.resident);
            fixture.client = fresh;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), loads);
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_loaded_tool_can_be_forced_on_any_model_and_after_any_message() {
    proxy_with(ALL_DEFERRED)
        .apis(&[Api::Responses])
        .run(async |fixture| {
            for (model, server_state) in [(fixture.api.other_model(), true), (fixture.api.model(), false)] {
                let mut client = fixture.client.clone().with_habits(Habits { server_state, ..Habits::default() });
                client.model = model.into();
                client.run(&if server_state { task::call(TOOL) } else { "Hello.".into() }).await;
                client.say(&task::call(TOOL));
                client.history.push(json!({"role": "developer", "content": "Be brief."}));
                client.force(TOOL);
                assert_eq!(client.step().await.calls[0].name, TOOL);
            }
        })
        .await;
}
