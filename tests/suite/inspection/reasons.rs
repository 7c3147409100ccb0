//! The page and the report say why each tool is resident or deferred.

use crate::harness::*;

/// Checks a tool's place and reason in the report, and that the page gives the reason in these words.
async fn assert_placed(fixture: &Fixture, tool: &str, resident: bool, reason: &str, words: &str) {
    fixture.wait_for_metric("in_flight_requests", &[], 0).await;
    let report = fixture.proxy.admin("/report.json").await.json();
    let tools = report["workloads"][0]["tools"].list();
    let line = tools.iter().find(|line| line["name"] == tool).unwrap_or_else(|| panic!("no {tool} in {tools:?}"));
    assert_eq!((line["resident"] == true, line["reason"].text()), (resident, reason), "{tool}");
    let page = fixture.proxy.admin("/").await.text();
    let row = page.split("<tr").find(|row| row.contains(&format!(">{tool}<")) && row.contains("Why")).expect("its row");
    assert!(row.contains(words), "{row}");
}

#[tokio::test]
async fn a_pinned_tool_names_its_setting_and_keeps_its_reason_when_another_joins() {
    // Chat Completions makes a new plan for a new tool.
    agent_on_vendors()
        .apis(&[Api::Messages, Api::Responses])
        .run(async |fixture| {
            fixture.client.run("Hello.").await;
            assert_placed(fixture, RESIDENT_TOOL, true, "pinned", "tools.resident").await;
            assert_placed(fixture, DEFERRED_TOOL, false, "pinned", "tools.deferred").await;

            fixture.client.tools.push(catalog::tool(40));
            fixture.client.run("Hello again.").await;
            assert_placed(fixture, DEFERRED_TOOL, false, "pinned", "tools.deferred").await;
            assert_placed(fixture, &catalog::tool(40).name, false, "joined_later", "joined after").await;
        })
        .await;
}

#[tokio::test]
async fn a_tool_that_is_not_the_planners_to_place_says_what_it_is() {
    let mut fixture = agent_on_vendors().config("").start(Api::Chat, false).await;
    fixture.client.tools = catalog::tools(100);
    fixture.client.tools.extend(["apply_patch", "exec_command", "view_image"].map(|name| Tool::new(name, "Does it.")));
    fixture.tool(DEFERRED_TOOL).extra = json!({"strict": true});
    fixture.tool(DEFERRED_TOOL).schema = json!({"type": "object", "properties": {}, "additionalProperties": false});
    fixture.client.run("Hello.").await;
    assert_placed(&fixture, "apply_patch", true, "harness", "harness").await;
    assert_placed(&fixture, DEFERRED_TOOL, true, "strict", "cannot be deferred").await;

    let mut fixture = agent_on_vendors().start(Api::Messages, false).await;
    fixture.offer_web_search();
    fixture.client.run("Hello.").await;
    assert_placed(&fixture, "web_search", true, "not_deferrable", "cannot be deferred").await;
}

#[tokio::test]
async fn the_planners_reasons_follow_its_evidence() {
    let mut fixture = agent_on_vendors().config("tools.preload = false").start(Api::Messages, false).await;
    fixture.client.tools = catalog::tools(200);
    fixture.client_asking("Hello.").finish().await;
    assert_placed(&fixture, DEFERRED_TOOL, false, "too_little_evidence", "too little evidence").await;
    for _ in 0..20 {
        fixture.client_asking(&task::call(DEFERRED_TOOL)).finish().await;
    }
    assert_placed(&fixture, DEFERRED_TOOL, true, "called_often", "95% of conversations").await;
    assert_placed(&fixture, OTHER_DEFERRED_TOOL, false, "called_rarely", "0% of conversations").await;
}

#[tokio::test]
async fn a_conversation_with_no_loader_says_what_stood_in_the_way() {
    for (config, reason, words) in [
        ("mode = \"observe\"", "observed_would_defer", "would defer it"),
        ("cache.holdout = 1.0", "holdout", "in the holdout"),
    ] {
        let matrix = agent_on_vendors().config(&format!("{config}\n{SERVER_TOOLS_DEFERRED}"));
        let mut fixture = matrix.start(Api::Responses, true).await;
        fixture.client.run("Hello.").await;
        assert_placed(&fixture, DEFERRED_TOOL, true, reason, words).await;
    }

    let mut fixture = agent_on_vendors().start(Api::Chat, false).await;
    fixture.client.extra["n"] = json!(2);
    fixture.client.run("Hello.").await;
    assert_placed(&fixture, DEFERRED_TOOL, true, "no_hidden_turns", "no hidden call").await;
}

#[tokio::test]
async fn a_refusal_and_then_a_suspension_are_each_named() {
    let fixture = agent_on_vendors().start(Api::Messages, false).await;
    fixture.provider.refuse(Refusing::new(Addition::DeferredTools));
    fixture.client_asking("Hello.").step().await;
    assert_placed(&fixture, DEFERRED_TOOL, true, "refused", "refused our changes").await;
    for number in 0..3 {
        fixture.client_asking(&format!("Hello {number}.")).step().await;
    }
    assert_placed(&fixture, DEFERRED_TOOL, true, "suspended", "suspended").await;
}

#[tokio::test]
async fn an_agents_own_settings_are_told_from_those_for_all() {
    for (setting, reason) in
        [("resident = [\"crm__*\"]", "pinned_for_agent"), ("defer = false", "deferral_off_for_agent")]
    {
        let config = format!("{SERVER_TOOLS_DEFERRED}[[agents]]\nmatch = \"*\"\n{setting}");
        let mut fixture = agent_on_vendors().config(&config).start(Api::Messages, false).await;
        fixture.client.run("Hello.").await;
        assert_placed(&fixture, DEFERRED_TOOL, true, reason, "[[agents]]").await;
    }
}
