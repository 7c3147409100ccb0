//! Which tools a tenant may use, and how often.

use super::*;

const DENIED: &str = "crm__archive_contacts";
const DENY: &str = "policies = [{ deny = [\"*archive*\"] }]\n";
const MODES: [&str; 3] = [RESIDENT, DEFERRED, OBSERVE];

/// Has the model make this move, and returns what it was told. The client must see no call.
async fn refusal(stage: &Stage, client: &mut Client, block: Block) -> String {
    stage.provider.script([Reply::blocks([Block::Thinking, block]), Reply::text("Never mind.")]);
    assert_eq!(client.run("Try it.").await.called(), [""; 0]);
    last_result(&stage.provider)
}

#[tokio::test]
async fn a_denied_tool_is_not_sent_and_is_refused_like_one_that_does_not_exist() {
    for mode in MODES {
        stages(&format!("{mode}tenant_header = \"x-tenant\"\npolicies = [{{ tenants = [\"bound\"], deny = [\"*archive*\"] }}, {{ deny = [\"none\"] }}]"))
            .run(async |stage| {
                let bound = stage.client.clone().with_header("x-tenant", "bound");
                let without = stage.client.clone().with_header("x-tenant", "free").with_tools(catalog::tools(4));
                assert_eq!(bound.clone().run(&task::call(TOOL)).await.called(), [TOOL]);
                assert!(stage.provider.calls().iter().all(|call| !call.text().contains("archive")));
                let load = (mode == DEFERRED).then(|| Block::load(&[DENIED]));
                for block in load.into_iter().chain([Block::call(DENIED, task::ARGUMENTS)]) {
                    let words = refusal(stage, &mut bound.clone(), block.clone()).await;
                    assert_eq!(words, refusal(stage, &mut without.clone(), block).await);
                }
                for decision in ["denied", "unknown_tool"] {
                    stage.counts("tool_calls_total", &[("decision", decision)], 1).await;
                }
            })
            .await;
    }
}

#[tokio::test]
async fn a_denied_tool_is_neither_found_nor_suggested() {
    stages(&format!("{DEFERRED}policies = [{{ deny = [\"{DENIED}\"] }}]"))
        .streamed(false)
        .run(async |stage| {
            let mut client = stage.client.clone().with_tools(catalog::tools(4_000));
            for block in [
                Block::load(&["crm__archive_contact_"]),
                Block::call("tools__search", json!({"query": "crm archive contacts"})),
            ] {
                refusal(stage, &mut client, block).await;
                assert!(!stage.provider.last_call().text().contains(DENIED));
            }
            assert!(stage.provider.last_call().prompt().contains("__archive_contacts"), "nothing was found at all");
        })
        .await;
}

#[tokio::test]
async fn another_tenants_tool_cannot_be_called() {
    let policies = "policies = [{ tenants = [\"sales-*\"], allow = [\"crm__*\"] }, { allow = [\"tracker__*\"] }]";
    for mode in MODES {
        stages(&format!("{mode}tenant_header = \"x-tenant\"\n{policies}"))
            .run(async |stage| {
                let tenants = [("sales-north", TOOL, "tracker__get_issues"), ("support", "tracker__get_issues", TOOL)];
                for (tenant, own, foreign) in tenants {
                    let mut client =
                        stage.client.clone().with_header("x-tenant", tenant).with_tools(catalog::tools(20));
                    assert_eq!(client.run(&task::call(own)).await.called(), [own]);
                    assert!(!stage.provider.last_call().text().contains(&foreign[..5]));
                    let words = refusal(stage, &mut client, Block::call(foreign, task::ARGUMENTS)).await;
                    assert!(words.starts_with("No tool named"), "{words}");
                    assert_eq!(client.run(&task::call(own)).await.called(), [own]);
                }
            })
            .await;
    }
}

#[tokio::test]
async fn a_budget_of_calls_holds_for_the_whole_conversation() {
    for mode in MODES {
        stages(&format!("{mode}policies = [{{ max_calls = 2 }}]"))
            .run(async |stage| {
                let mut client = stage.client.clone();
                assert_eq!(client.run(&task::call(TOOL)).await.called().len(), 1);
                assert_eq!(client.run(&(task::call(TOOL) + &task::also(TOOL))).await.called().len(), 1);
                stage.counts("tool_calls_total", &[("decision", "over_budget")], 1).await;
                stage.proxy.restart();
                client.trim(1);
                let words = refusal(stage, &mut client, Block::call(TOOL, task::ARGUMENTS)).await;
                assert!(words.contains("budget"), "{words}");
                assert_eq!(stage.asking(&task::call(TOOL)).finish().await.called(), [TOOL]);
            })
            .await;
    }
}

#[tokio::test]
async fn a_tool_denied_by_a_reload_counts_as_withdrawn() {
    for mode in MODES {
        stages(mode)
            .run(async |stage| {
                let mut client = stage.client.clone();
                assert_eq!(client.run(&task::call(DENIED)).await.called(), [DENIED]);
                let before = stage.provider.last_call();
                stage.reload(&format!("{mode}{DENY}")).await;
                let words = refusal(stage, &mut client, Block::call(DENIED, task::ARGUMENTS)).await;
                assert!(words.starts_with("No tool named"), "{words}");
                assert_eq!(client.run(&task::call(TOOL)).await.called(), [TOOL]);
                if mode != OBSERVE {
                    assert_eq!(stage.provider.last_call().prompt().divergence_from(before.prompt()), None);
                }
            })
            .await;
    }
}

#[tokio::test]
async fn no_header_or_spelling_gets_a_denied_tool_past_the_policy() {
    stages(DENY)
        .run(async |stage| {
            let request = stage.asking("Hello.").request();
            let (plain, tools) = (request.to_string(), &request["tools"]);
            let bodies = [
                plain.replace(DENIED, r"crm__\u0061rchive_contacts"),
                plain.replace("\"tools\":", r#""t\u006fols":"#),
                plain.replacen('{', "{\"tools\":[],", 1),
                plain.replacen('{', &format!("{{\"tools\":{tools},"), 1),
                plain.replace(&format!("\"name\":\"{DENIED}\""), &format!("\"name\":\"other\",\"name\":\"{DENIED}\"")),
                format!("\u{feff}{plain}"),
            ];
            for body in bodies {
                stage.post(body).await;
            }
            let headers =
                [("x-warmfront-mode", "observe"), ("content-digest", "sha-256=:AA==:"), ("chatgpt-account-id", "1")];
            for (name, value) in headers {
                let _ = stage.asking("Hello.").with_header(name, value).send().await;
            }
            let sent = stage.provider.calls().into_iter().map(|call| call.text().contains("rchive_contacts"));
            let sent: Vec<_> = sent.collect();
            assert!(sent.len() >= 2 && !sent.contains(&true), "{sent:?}");
        })
        .await;
}

#[tokio::test]
async fn under_a_policy_what_cannot_be_read_is_refused() {
    for mode in [RESIDENT, OBSERVE] {
        stages(&format!("{mode}{DENY}"))
            .run(async |stage| {
                let request = stage.asking("Hello.").request();
                let body = request.to_string();
                assert_our_error(stage.api, &stage.post(body[..body.len() - 1].to_owned()).await, 400, "policy");
                for path in
                    [if stage.api == Api::Messages { "/v1/messages/batches" } else { "/v1/batches" }, "/v2/future"]
                {
                    assert_our_error(stage.api, &stage.client.post(path, &request).await, 403, "policy");
                }
                stage.client.headers.push(("content-encoding".into(), "future".into()));
                assert_our_error(stage.api, &stage.post(body).await, 400, "policy");
                assert!(stage.provider.calls().is_empty());
            })
            .await;
    }
}
