//! The same tools give the same prompt, however a client spells them.

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::*;
use crate::support::{json::Json, provider::Lifetime};

fn marker(ttl: &str) -> Value {
    json!({"cache_control": {"type": "ephemeral", "ttl": ttl}})
}

#[tokio::test]
async fn tools_in_any_order_go_upstream_in_bytewise_order() {
    every_way()
        .config(NOTHING_DEFERRED)
        .run(async |scene| {
            scene
                .client
                .tools
                .extend(["Zebra", "apple", "_first", "a-b", "a_b"].map(|name| Tool::new(name, "Does a thing.")));
            let mut sorted: Vec<_> = scene.client.tools.iter().map(|tool| tool.name.clone()).collect();
            sorted.sort();
            for seed in 0..5 {
                let mut client = scene.client.clone();
                client.tools.shuffle(&mut StdRng::seed_from_u64(seed));
                client.run(&format!("Question {seed}.")).await;
                assert_eq!(scene.prompt().resident, sorted);
            }
        })
        .await;
}

#[tokio::test]
async fn shuffled_schemas_keep_the_first_spelling_even_after_a_restart() {
    every_way().config(NOTHING_DEFERRED).run(async |scene| {
        let schema = json!({"type": "object", "properties": {"reasoning": {}, "label": {}}, "required": ["reasoning", "label"]});
        scene.tool(RESIDENT).schema = schema.clone();
        scene.client.clone().run("The first question.").await;
        let first = scene.prompt().tools;
        assert_eq!(first[RESIDENT].schema, schema.to_string());

        scene.tool(RESIDENT).schema["required"] = json!(["label", "reasoning"]);
        scene.client.habits.shuffles_tools = true;
        for number in 0..4 {
            scene.client.clone().run(&format!("Question {number}.")).await;
            assert_eq!(scene.prompt().tools, first, "question {number}");
            if number == 1 {
                scene.proxy.signal("TERM");
                scene.proxy.exited().await;
                scene.proxy.restart();
            }
        }
    }).await;
}

#[tokio::test]
async fn one_tenants_spelling_never_reaches_another_tenants_prompt() {
    vendors()
        .config(NOTHING_DEFERRED)
        .run(async |scene| {
            scene.client.clone().run("Hello.").await;
            scene.client.key = "sk-another-tenant".into();
            scene.tool(RESIDENT).schema.sort_all_objects();
            scene.client.run("Hello.").await;
            assert_eq!(scene.prompt().tools[RESIDENT].schema, scene.tool(RESIDENT).schema.to_string());
        })
        .await;
}

#[tokio::test]
async fn a_marker_on_any_tool_moves_to_the_last_resident_one_with_its_lifetime() {
    vendor(Api::Messages)
        .run(async |scene| {
            for name in [DEFERRED, RESIDENT, "write_file"] {
                let mut client = scene.client.clone();
                client.tools.iter_mut().find(|tool| tool.name == name).unwrap().extra = marker("1h");
                client.run(&task::call(OTHER)).await;
                let prompt = scene.prompt();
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
    vendor(Api::Messages)
        .run(async |scene| {
            for (number, (on_tools, on_system, on_message, automatic)) in layouts.into_iter().enumerate() {
                let mut client = scene.client.clone();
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
                client.history.push(json!({"role": "user", "content": text(task::call(DEFERRED), on_message)}));
                assert_eq!(client.finish().await.called(), [DEFERRED], "layout {number}");
                assert_eq!(client.run(&task::call(OTHER)).await.called(), [OTHER], "layout {number}");
            }
        })
        .await;
}

#[tokio::test]
async fn claude_codes_attribution_block_stays_first_and_alone() {
    vendor(Api::Messages)
        .run(async |scene| {
            let attribution =
                json!({"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.358.b9d; cch=00001;"});
            scene.client.extra["system"] = json!([attribution, {"type": "text", "text": "You write code."}]);
            scene.uses(DEFERRED).await;
            assert_eq!(scene.provider.last_call().json()["system"][0], attribution);
            scene.client.extra["system"][0]["text"] = attribution["text"].text().replace("00001", "00002").into();
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}
