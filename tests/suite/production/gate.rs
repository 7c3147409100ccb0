//! The gate on the model's arguments, and its audit log.

use super::*;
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
        stages(&format!("{RESIDENT}{mode}"))
            .run(async |stage| {
                let outcome = stage.client.run(&task::call(TOOL)).await;
                assert_eq!(outcome.answers[0].calls[0].arguments.to_string(), task::ARGUMENTS);
                stage.counts("tool_calls_total", &[("decision", "valid")], 1).await;
                assert_eq!(stage.provider.counts().calls, 2);
            })
            .await;
    }
}

#[tokio::test]
async fn by_default_an_invalid_call_is_counted_and_passes_as_it_is() {
    for mode in [RESIDENT, OBSERVE] {
        stages(mode)
            .run(async |stage| {
                for (arguments, _) in invalid_arguments() {
                    stage.provider.script([proposing(&arguments)]);
                    assert_eq!(stage.asking("Hello.").step().await.calls[0].arguments, arguments);
                }
                stage.counts("tool_calls_total", &[("decision", "invalid_passed")], 3).await;
                assert_eq!(stage.provider.counts().calls, 3);
            })
            .await;
    }
}

#[tokio::test]
async fn in_repair_mode_the_model_tries_again_unseen() {
    for tools in [RESIDENT, DEFERRED] {
        stages(&format!("{tools}{REPAIR}"))
            .run(async |stage| {
                for (arguments, word) in invalid_arguments() {
                    stage.provider.script([proposing(&arguments), proposing(&arguments), calling(TOOL)]);
                    stage.client.say("Hello.");
                    let answer = stage.client.step().await;
                    let calls: Vec<_> = answer.calls.iter().map(|call| call.arguments.to_string()).collect();
                    assert_eq!(calls, [task::ARGUMENTS]);
                    let error = last_result(&stage.provider);
                    assert!(error.len() < 500 && error.contains(word), "{error}");
                    assert_eq!(serde_json::from_str::<Value>(&error).unwrap()["error"], "invalid_arguments");
                    let before = stage.provider.last_call();
                    stage.client.finish().await;
                    assert_eq!(stage.provider.last_call().prompt().divergence_from(before.prompt()), None);
                }
                stage.counts("tool_calls_total", &[("decision", "invalid_refused")], 6).await;
                stage.matches_the_bill().await;
            })
            .await;
    }
}

#[tokio::test]
async fn an_invalid_call_beside_a_valid_one_is_answered_with_the_clients_result() {
    stages(&format!("{RESIDENT}{REPAIR}"))
        .run(async |stage| {
            let other = "crm__list_contacts";
            stage.provider.script([Reply::blocks([
                Block::Thinking,
                Block::call(TOOL, "{}"),
                Block::call(other, task::ARGUMENTS),
            ])]);
            assert_eq!(stage.client.run("Hello.").await.called(), [other]);
            assert!(stage.provider.last_call().prompt().contains("invalid_arguments"));
        })
        .await;
}

#[tokio::test]
async fn when_the_repairs_are_used_up_the_client_gets_a_clear_error_and_no_call() {
    stages(&format!("{RESIDENT}{REPAIR}gate.repairs = 1"))
        .run(async |stage| {
            stage.provider.script(vec![proposing(&json!({"colour": "red"})); 3]);
            let response = stage.asking("Hello.").send().await.unwrap_err().response;
            assert!(
                response.text().contains("gate.repairs") && !response.text().contains("colour"),
                "{}",
                response.text()
            );
            if !stage.stream {
                assert_our_error(stage.api, &response, 502, "schema");
            }
            assert_eq!(stage.provider.clear_script(), 1);
            stage.matches_the_bill().await;
        })
        .await;
}

#[tokio::test]
async fn no_reference_is_fetched() {
    let (bystander, file) = (Listener::silent().await, NamedTempFile::new().unwrap());
    std::fs::write(&file, "false").unwrap();
    let url = format!("http://{}/schema.json", bystander.host);
    stages(&format!("{RESIDENT}{REPAIR}"))
        .run(async |stage| {
            for (key, place) in
                [("$ref", url.clone()), ("$schema", url.clone()), ("$ref", format!("file://{}", file.path().display()))]
            {
                let mut client = stage.asking(&task::call(TOOL));
                client.tools[1].schema[key] = place.into();
                let answer = client.step().await;
                assert_eq!(answer.calls.len(), 1);
                stage.explain(&answer.response).await;
            }
            assert_eq!((stage.provider.counts().calls, bystander.connections()), (3, 0));
        })
        .await;
}

#[tokio::test]
async fn the_audit_log_has_each_decision_and_no_arguments() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.jsonl");
    let policy = "policies = [{ deny = [\"*archive*\"] }]";
    stages(&format!("{RESIDENT}{REPAIR}tenant_header = \"x-tenant\"\ngate.audit_log = {path:?}\n{policy}"))
        .run(async |stage| {
            stage.provider.script([calling("crm__archive_contacts"), proposing(&json!({"café": 1})), calling(TOOL)]);
            let answer = stage.asking("Hello.").with_header("x-tenant", "support").step().await;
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
    stages(RESIDENT)
        .apis(&[Api::Messages])
        .run(async |stage| {
            let node = |op| json!({"type": "object", "properties": {"of": {"items": {"$ref": "#/$defs/filter"}}, "op": {"const": op}}});
            let filter = json!({"oneOf": [node("and"), node("or"), node("not"), node("xor"), {"type": "string"}]});
            stage.client.tools[1].schema =
                json!({"type": "object", "properties": {"filter": {"$ref": "#/$defs/filter"}}, "$defs": {"filter": filter}});
            for (depth, decision, count) in [(2, "invalid_passed", 1), (6, "invalid_passed", 2), (30, "unchecked", 1)] {
                let filter = (0..depth).fold(json!(1), |inner, _| json!({"of": [inner], "op": "not"}));
                stage.provider.script([Reply::blocks([Block::call(&stage.client.tools[1].name, json!({"filter": filter}))])]);
                stage.post(stage.asking("Hello.").request().to_string()).await;
                stage.counts("tool_calls_total", &[("decision", decision)], count).await;
            }
        })
        .await;
}
