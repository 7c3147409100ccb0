//! The same tools give the same prompt, however a client spells them.

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::harness::*;
use crate::support::provider::Lifetime;

fn marker(ttl: &str) -> Value {
    json!({"cache_control": {"type": "ephemeral", "ttl": ttl}})
}

#[tokio::test]
async fn tools_in_any_order_go_upstream_in_bytewise_order() {
    agent_on_every_upstream()
        .config(ALL_RESIDENT)
        .run(async |fixture| {
            fixture
                .client
                .tools
                .extend(["Zebra", "apple", "_first", "a-b", "a_b"].map(|name| Tool::new(name, "Does a thing.")));
            let mut sorted: Vec<_> = fixture.client.tools.iter().map(|tool| tool.name.clone()).collect();
            sorted.sort();
            for seed in 0..5 {
                let mut client = fixture.client.clone();
                client.tools.shuffle(&mut StdRng::seed_from_u64(seed));
                client.run(&format!("Question {seed}.")).await;
                assert_eq!(fixture.prompt().resident, sorted);
            }
        })
        .await;
}

#[tokio::test]
async fn shuffled_schemas_keep_the_first_spelling_even_after_a_restart() {
    agent_on_every_upstream().config(ALL_RESIDENT).run(async |fixture| {
        let schema = json!({"type": "object", "properties": {"reasoning": {}, "label": {}}, "required": ["reasoning", "label"]});
        fixture.tool(RESIDENT_TOOL).schema = schema.clone();
        fixture.client.clone().run("The first question.").await;
        let first = fixture.prompt().tools;
        assert_eq!(first[RESIDENT_TOOL].schema, schema.to_string());

        fixture.tool(RESIDENT_TOOL).schema["required"] = json!(["label", "reasoning"]);
        fixture.client.habits.shuffles_tools = true;
        for number in 0..4 {
            fixture.client.clone().run(&format!("Question {number}.")).await;
            assert_eq!(fixture.prompt().tools, first, "question {number}");
            if number == 1 {
                fixture.proxy.signal("TERM");
                fixture.proxy.exited().await;
                fixture.proxy.restart();
            }
        }
    }).await;
}

#[tokio::test]
async fn one_tenants_spelling_never_reaches_another_tenants_prompt() {
    agent_on_vendors()
        .config(ALL_RESIDENT)
        .run(async |fixture| {
            fixture.client.clone().run("Hello.").await;
            fixture.client.key = "sk-another-tenant".into();
            fixture.tool(RESIDENT_TOOL).schema.sort_all_objects();
            fixture.client.run("Hello.").await;
            assert_eq!(fixture.prompt().tools[RESIDENT_TOOL].schema, fixture.tool(RESIDENT_TOOL).schema.to_string());
        })
        .await;
}

#[tokio::test]
async fn a_marker_on_any_tool_moves_to_the_last_resident_one_with_its_lifetime() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            for name in [DEFERRED_TOOL, RESIDENT_TOOL, "write_file"] {
                let mut client = fixture.client.clone();
                client.tools.iter_mut().find(|tool| tool.name == name).unwrap().extra = marker("1h");
                client.run(&task::call(OTHER_DEFERRED_TOOL)).await;
                let prompt = fixture.prompt();
                let last_tool = prompt.segments.iter().rfind(|segment| segment.kind == "tool").unwrap();
                assert_eq!(last_tool.marker, Some(Lifetime::Hour), "marked {name}");
            }
        })
        .await;
}

#[tokio::test]
async fn every_valid_layout_of_markers_stays_valid() {
    let layouts: [(&[&str], &str, &str, &str); 7] = [
        (&["1h", "5m"], "", "", ""),
        (&["1h", "1h"], "1h", "1h", ""),
        (&["1h", "5m"], "5m", "5m", ""),
        (&[], "", "1h", ""),
        (&[], "", "", "1h"),
        (&["1h", "5m"], "5m", "", "5m"),
        (&["5m", "5m", "5m", "5m"], "", "", ""),
    ];
    agent_on(Api::Messages)
        .run(async |fixture| {
            for (number, (on_tools, on_system, on_message, automatic)) in layouts.into_iter().enumerate() {
                let mut client = fixture.client.clone();
                client.tools.reverse();
                client.tools.iter_mut().zip(on_tools).for_each(|(tool, ttl)| tool.extra = marker(ttl));
                let text = |text: String, ttl: &str| {
                    json!([crate::support::json::merged(
                        json!({"type": "text", "text": text}),
                        (!ttl.is_empty()).then(|| marker(ttl)).into()
                    )])
                };
                if !automatic.is_empty() {
                    client.extra = marker(automatic);
                }
                client.extra["system"] = text(client.system.clone(), on_system);
                client.history.push(json!({"role": "user", "content": text(task::call(DEFERRED_TOOL), on_message)}));
                assert_eq!(client.finish().await.called(), [DEFERRED_TOOL], "layout {number}");
                assert_eq!(
                    client.run(&task::call(OTHER_DEFERRED_TOOL)).await.called(),
                    [OTHER_DEFERRED_TOOL],
                    "layout {number}"
                );
            }
        })
        .await;
}

#[tokio::test]
async fn claude_codes_attribution_block_stays_first_and_alone() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            let attribution =
                json!({"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.358.b9d; cch=00001;"});
            fixture.client.extra["system"] = json!([attribution, {"type": "text", "text": "You write code."}]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.provider.last_call().json()["system"][0], attribution);
            fixture.client.extra["system"][0]["text"] = attribution["text"].text().replace("00001", "00002").into();
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}
