//! A tool that the model must call on some occasion is not lost by being deferred.

use crate::harness::*;

const ORDER: &str = "Call this whenever a parcel is reported lost.";
const DETAIL: &str = "The claim goes to the carrier.";

fn ordered_tool(name: &str) -> Tool {
    Tool::new(name, &format!("{DETAIL} {ORDER} It is kept for a year."))
}

#[tokio::test]
async fn an_order_stands_beside_its_name_in_a_list_and_where_tools_are_searched() {
    for (name, others) in [("claims__open_claim", 30), ("open_claim", 30), ("claims__open_claim", 3000)] {
        agent_on_every_upstream()
            .config(ALL_DEFERRED)
            .run(async |fixture| {
                fixture.client.tools = (0..others).map(catalog::small_tool).collect();
                fixture.client.tools.push(ordered_tool(name));
                fixture.client.run("Hello.").await;
                let prompt = fixture.prompt();
                assert!(prompt.contains(&format!("open_claim ({ORDER})")) && !prompt.contains(DETAIL));
                assert_eq!(prompt.contains("tools__search"), others > 30);
            })
            .await;
    }
}

#[tokio::test]
async fn a_notice_of_an_added_tool_gives_its_order() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.client.tools.push(ordered_tool("claims__open_claim"));
            fixture.client.run("Hello again.").await;
            assert!(fixture.prompt().contains(&format!("open_claim ({ORDER})")));
            fixture.assert_can_call("claims__open_claim").await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn an_order_that_a_deferred_tool_gains_is_told_once() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.tools.push(Tool::new("claims__open_claim", DETAIL));
            fixture.client.tools.push(Tool::new("claims__close_claim", "Call this whenever a \"parcel\" is found."));
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.client.tools.retain(|tool| tool.name != "claims__open_claim");
            fixture.client.tools.push(ordered_tool("claims__open_claim"));
            fixture.client.run("Hello again.").await;
            fixture.client.run("And again.").await;
            let sent = fixture.prompt().text();
            assert_eq!((sent.matches(ORDER).count(), sent.matches("is found").count()), (1, 1));
            fixture.assert_can_call("claims__open_claim").await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_notice_of_too_many_tools_to_name_still_gives_their_orders() {
    agent_on_vendors()
        .streamed(false)
        .config(ALL_DEFERRED)
        .run(async |fixture| {
            fixture.client.tools = (0..3000).map(catalog::small_tool).collect();
            let name = fixture.client.tools[0].name.clone();
            fixture.assert_can_call(&name).await;
            fixture.client.tools.extend((3000..4100).map(catalog::small_tool));
            fixture.client.tools.push(ordered_tool("claims__open_claim"));
            fixture.client.run("Hello again.").await;
            let prompt = fixture.prompt();
            assert!(prompt.contains("1101 tools were added") && prompt.contains(&format!("open_claim ({ORDER})")));
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_was_used_while_observed_and_not_since_becomes_resident() {
    proxy_with(OBSERVE)
        .streamed(false)
        .run(async |fixture| {
            fixture.client.tools = catalog::tools(60);
            for _ in 0..12 {
                fixture.client.history.clear();
                fixture.assert_can_call(DEFERRED_TOOL).await;
            }
            // After so many conversations without a call, the tool would stay deferred by its price alone.
            fixture.reload(ALL_DEFERRED).await;
            for _ in 0..300 {
                fixture.client.history.clear();
                fixture.client.run("Hello.").await;
                assert!(fixture.prompt().definition(DEFERRED_TOOL).is_none());
            }
            fixture.reload("").await;
            fixture.client.history.clear();
            fixture.client.run("Hello.").await;
            assert!(fixture.prompt().definition(DEFERRED_TOOL).is_some());
            assert!(fixture.prompt().definition(OTHER_DEFERRED_TOOL).is_none());
        })
        .await;
}
