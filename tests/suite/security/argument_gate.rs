//! The gate on the model's arguments, and its audit log.

use crate::harness::*;
use crate::support::sockets::Listener;

const REPAIR: &str = "gate.mode = \"repair\"\n";

/// An extra field, an oversized string and a missing field, each with the word that the error must name.
fn invalid_arguments() -> [(Value, &'static str); 3] {
    [
        (json!({"query": "x", "colour": "red"}), "colour"),
        (json!({"query": "x".repeat(5_000)}), "query"),
        (json!({"limit": 3}), "query"),
    ]
}

fn proposing(arguments: &Value) -> Reply {
    Reply::blocks([Block::Thinking, Block::call(TOOL, arguments)])
}

#[tokio::test]
async fn a_valid_call_passes_in_either_mode() {
    for mode in ["", REPAIR] {
        proxy_with(&format!("{ALL_RESIDENT}{mode}"))
            .run(async |fixture| {
                let outcome = fixture.client.run(&task::call(TOOL)).await;
                assert_eq!(outcome.answers[0].calls[0].arguments.to_string(), task::ARGUMENTS);
                fixture.wait_for_metric("tool_calls_total", &[("decision", "valid")], 1).await;
                assert_eq!(fixture.provider.counts().calls, 2);
            })
            .await;
    }
}

#[tokio::test]
async fn by_default_an_invalid_call_is_counted_and_passes_as_it_is() {
    for mode in [ALL_RESIDENT, OBSERVE] {
        proxy_with(mode)
            .run(async |fixture| {
                for (arguments, _) in invalid_arguments() {
                    fixture.provider.script([proposing(&arguments)]);
                    assert_eq!(fixture.client_asking("Hello.").step().await.calls[0].arguments, arguments);
                }
                fixture.wait_for_metric("tool_calls_total", &[("decision", "invalid_passed")], 3).await;
                assert_eq!(fixture.provider.counts().calls, 3);
            })
            .await;
    }
}

#[tokio::test]
async fn in_repair_mode_the_model_tries_again_unseen() {
    for tools in [ALL_RESIDENT, ALL_DEFERRED] {
        proxy_with(&format!("{tools}{REPAIR}"))
            .run(async |fixture| {
                for (arguments, word) in invalid_arguments() {
                    fixture.provider.script([proposing(&arguments), proposing(&arguments), reply_calling(TOOL)]);
                    fixture.client.say("Hello.");
                    let answer = fixture.client.step().await;
                    let calls: Vec<_> = answer.calls.iter().map(|call| call.arguments.to_string()).collect();
                    assert_eq!(calls, [task::ARGUMENTS]);
                    let error = last_result(&fixture.provider);
                    assert!(error.len() < 500 && error.contains(word), "{error}");
                    assert_eq!(serde_json::from_str::<Value>(&error).unwrap()["error"], "invalid_arguments");
                    let before = fixture.provider.last_call();
                    fixture.client.finish().await;
                    assert_eq!(fixture.provider.last_call().prompt().divergence_from(before.prompt()), None);
                }
                fixture.wait_for_metric("tool_calls_total", &[("decision", "invalid_refused")], 6).await;
                fixture.assert_metrics_match_bill().await;
            })
            .await;
    }
}

#[tokio::test]
async fn an_invalid_call_beside_a_valid_one_is_answered_with_the_clients_result() {
    proxy_with(&format!("{ALL_RESIDENT}{REPAIR}"))
        .run(async |fixture| {
            let other = "crm__list_contacts";
            fixture.provider.script([Reply::blocks([
                Block::Thinking,
                Block::call(TOOL, "{}"),
                Block::call(other, task::ARGUMENTS),
            ])]);
            assert_eq!(fixture.client.run("Hello.").await.called(), [other]);
            assert!(fixture.provider.last_call().prompt().contains("invalid_arguments"));
        })
        .await;
}

#[tokio::test]
async fn when_the_repairs_are_used_up_the_client_gets_a_clear_error_and_no_call() {
    proxy_with(&format!("{ALL_RESIDENT}{REPAIR}gate.repairs = 1"))
        .run(async |fixture| {
            fixture.provider.script(vec![proposing(&json!({"colour": "red"})); 3]);
            let response = fixture.client_asking("Hello.").send().await.unwrap_err().response;
            assert!(
                response.text().contains("gate.repairs") && !response.text().contains("colour"),
                "{}",
                response.text()
            );
            if !fixture.stream {
                assert_our_error(fixture.api, &response, 502, "schema");
            }
            assert_eq!(fixture.provider.clear_script(), 1);
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn no_reference_is_fetched() {
    let (bystander, file) = (Listener::silent().await, NamedTempFile::new().unwrap());
    std::fs::write(&file, "false").unwrap();
    let url = format!("http://{}/schema.json", bystander.host);
    proxy_with(&format!("{ALL_RESIDENT}{REPAIR}"))
        .run(async |fixture| {
            for (key, place) in
                [("$ref", url.clone()), ("$schema", url.clone()), ("$ref", format!("file://{}", file.path().display()))]
            {
                let mut client = fixture.client_asking(&task::call(TOOL));
                client.tools[1].schema[key] = place.into();
                let answer = client.step().await;
                assert_eq!(answer.calls.len(), 1);
                fixture.explain(&answer.response).await;
            }
            assert_eq!((fixture.provider.counts().calls, bystander.connections()), (3, 0));
        })
        .await;
}

#[tokio::test]
async fn the_audit_log_has_each_decision_and_no_arguments() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.jsonl");
    let policy = "policies = [{ deny = [\"*archive*\"] }]";
    proxy_with(&format!("{ALL_RESIDENT}{REPAIR}tenant_header = \"x-tenant\"\ngate.audit_log = {path:?}\n{policy}"))
        .run(async |fixture| {
            fixture.provider.script([
                reply_calling("crm__archive_contacts"),
                proposing(&json!({"café": 1})),
                reply_calling(TOOL),
            ]);
            let answer = fixture.client_asking("Hello.").with_header("x-tenant", "support").step().await;
            let id = answer.response.header("x-warmfront-request-id").unwrap();
            let log =
                eventually("the log", async || std::fs::read_to_string(&path).ok().filter(|log| log.contains(id)))
                    .await;
            let lines: Vec<Value> =
                log.lines().filter(|line| line.contains(id)).map(|line| line.parse().unwrap()).collect();
            let decisions: Vec<_> = lines.iter().map(|line| (line["tool"].text(), line["decision"].text())).collect();
            assert_eq!(decisions, [("crm__archive_contacts", "denied"), (TOOL, "invalid_refused"), (TOOL, "valid")]);
            assert_eq!((lines[2]["tenant"].text(), lines[2]["call_id"].text()), ("support", &*answer.calls[0].id));
            assert!(!lines[2]["schema_version"].text().is_empty(), "{log}");
            assert!(!log.contains("café") && !log.contains("caf\\u"), "{log}");
        })
        .await;
}

#[tokio::test]
async fn a_schema_that_branches_at_every_level_is_checked_only_as_deep_as_is_cheap() {
    proxy_with(ALL_RESIDENT)
        .apis(&[Api::Messages])
        .run(async |fixture| {
            let node = |op| json!({"type": "object", "properties": {"of": {"items": {"$ref": "#/$defs/filter"}}, "op": {"const": op}}});
            let filter = json!({"oneOf": [node("and"), node("or"), node("not"), node("xor"), {"type": "string"}]});
            fixture.client.tools[1].schema =
                json!({"type": "object", "properties": {"filter": {"$ref": "#/$defs/filter"}}, "$defs": {"filter": filter}});
            for (depth, decision, count) in [(2, "invalid_passed", 1), (6, "invalid_passed", 2), (30, "unchecked", 1)] {
                let filter = (0..depth).fold(json!(1), |inner, _| json!({"of": [inner], "op": "not"}));
                fixture.provider.script([Reply::blocks([Block::call(&fixture.client.tools[1].name, json!({"filter": filter}))])]);
                fixture.post(fixture.client_asking("Hello.").request().to_string()).await;
                fixture.wait_for_metric("tool_calls_total", &[("decision", decision)], count).await;
            }
        })
        .await;
}

#[tokio::test]
async fn a_namespace_that_the_client_asked_for_reaches_it_through_the_gate() {
    proxy_with("gate.mode = \"repair\"")
        .apis(&[Api::Responses])
        .streamed(false)
        .run(async |fixture| {
            let call = json!({"type": "function_call", "call_id": "call_1", "name": TOOL, "namespace": TOOL, "arguments": task::ARGUMENTS});
            fixture.provider.script([fixture.raw_reply(json!({"id": "resp_1", "status": "completed", "output": [call]}).to_string())]);
            let client = fixture.client_with(|client| {
                client.tools.iter_mut().for_each(|tool| tool.extra = json!({"defer_loading": true}));
                client.typed_tools = vec![json!({"type": "tool_search"})];
            });
            assert_eq!(fixture.post(client.request().to_string()).await.json()["output"][0], call);
        })
        .await;
}
