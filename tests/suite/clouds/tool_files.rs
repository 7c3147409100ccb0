//! `lint` and `diff` on tools in Converse's and Gemini's formats.

use crate::harness::*;
use crate::lint::{codes, good, run_on};

/// The manual's tool, with its schema under another key.
fn declared(key: &str, schema: Value) -> Value {
    json!({"name": good()["name"], "description": good()["description"], key: schema})
}

fn spec() -> Value {
    declared("inputSchema", json!({"json": good()["input_schema"]}))
}

fn converse(key: &str, value: Value) -> Value {
    let mut spec = spec();
    spec[key] = value;
    json!({"toolSpec": spec})
}

fn gemini(key: &str, value: Value) -> Value {
    let mut declaration = json!({"name": good()["name"], "description": good()["description"]});
    declaration[key] = value;
    json!({"functionDeclarations": [declaration]})
}

fn with_one_field(name: &str, field: Value) -> Value {
    json!({"type": "object", "properties": {name: field}, "required": [name]})
}

fn openapi(field: Value) -> Value {
    gemini("parameters", with_one_field("amount", field))
}

#[test]
fn every_form_of_a_file_gives_the_same_result_as_anthropics() {
    let (tool, point) = (json!({"toolSpec": spec()}), json!({"cachePoint": {"type": "default"}}));
    let tool_config = json!({"tools": [tool, point], "toolChoice": {"auto": {}}});
    let camel = declared("parametersJsonSchema", good()["input_schema"].take());
    let mut snake = declared("parameters_json_schema", good()["input_schema"].take());
    // The SDK's `model_dump` writes each field that is not set as null.
    snake["parameters"] = Value::Null;
    let group = json!({"functionDeclarations": [camel]});
    let request = json!({"contents": [], "tools": [group], "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}}});
    let expected = run_on(&["lint"], &[&good()]);
    for document in [
        spec(),
        tool.clone(),
        json!([tool, point]),
        tool_config.clone(),
        json!({"modelId": "m", "messages": [], "toolConfig": tool_config}),
        json!({"input": {"converse": {"toolConfig": tool_config}}}),
        camel.clone(),
        json!([snake]),
        group.clone(),
        request.clone(),
        json!({"generateContentRequest": request}),
        json!({"tools": {"function_declarations": camel}}),
        json!({"model": "m", "config": {"tools": [{"retrieval": null, "function_declarations": [snake]}]}}),
    ] {
        assert_eq!(run_on(&["lint"], &[&document]), expected, "{document}");
        assert!(run_on(&["diff"], &[&good(), &document]).1.contains("The cache is kept."), "{document}");
    }
}

#[test]
fn each_provider_has_its_own_rules() {
    let closed = |field: Value| {
        let mut schema = with_one_field("max-amount", field);
        schema["additionalProperties"] = false.into();
        schema
    };
    let mut both = openapi(json!({"type": "INTEGER"}));
    both["functionDeclarations"][0]["parametersJsonSchema"] = good()["input_schema"].take();
    for (tools, expected) in [
        (json!([{"systemTool": {"name": "nova_grounding"}}]), ""),
        (converse("name", format!("refund_{}", "a".repeat(57)).into()), ""),
        (converse("name", format!("refund_{}", "a".repeat(58)).into()), "illegal-name"),
        (converse("name", "shop.refund_order".into()), "illegal-name"),
        (converse("description", "".into()), "empty-description thin-description"),
        (converse("description", Value::Null), "thin-description"),
        (converse("inputSchema", good()["input_schema"].take()), "invalid-schema"),
        (converse("inputSchema", json!({"json": closed(json!({"type": "array"}))})), "unportable"),
        (converse("strict", true.into()), "refused-strict"),
        (json!([{"google_search": {}, "urlContext": {}}, {"newTool": {}}]), ""),
        (gemini("name", format!("shop.refund:{}", "a".repeat(116)).into()), ""),
        (gemini("name", format!("shop.refund:{}", "a".repeat(117)).into()), "illegal-name"),
        (gemini("name", "3d_print_order".into()), "illegal-name"),
        (gemini("description", "".into()), "thin-description"),
        (gemini("parameters", json!({})), ""),
        (gemini("parametersJsonSchema", closed(json!({"const": 1}))), ""),
        (gemini("parametersJsonSchema", closed(json!({"type": "array"}))), "unportable"),
        (gemini("parameters", closed(json!({"type": "INTEGER"}))), "illegal-field-name unportable"),
        (both, "invalid-schema"),
        (openapi(json!({"type": 3, "nullable": true, "enum": ["1"], "format": null})), ""),
        (openapi(json!({"type": "STRING", "max_length": "20"})), ""),
        (openapi(json!({"type": "STRING"})), "unbounded-string"),
        (openapi(json!({"type": "ARRAY"})), "missing-items"),
        (openapi(json!({"type": "TEXT"})), "not-openapi"),
        (openapi(json!({"type": ["integer", "null"]})), "not-openapi"),
        (openapi(json!({"type": "integer", "enum": [1, 2]})), "not-openapi"),
        (openapi(json!({"type": "array", "items": {"any_of": [{"const": 1}]}})), "not-openapi"),
    ] {
        let (status, output) = run_on(&["lint", "--json"], &[&tools]);
        let mut found = codes(&output, "findings");
        found.dedup();
        assert_eq!(found.join(" "), expected, "{tools}");
        assert_eq!(status == 1, output.contains(r#""severity": "error""#), "{tools}");
    }
}

#[test]
fn a_file_with_something_else_in_a_tools_place_is_unusable() {
    for document in [
        json!({"contents": [], "toolConfig": {"functionCallingConfig": {}}}),
        json!({"functionDeclarations": [{"parameters": {"type": "OBJECT"}}]}),
        json!({"functionDeclarations": ["refund_order"]}),
        json!([{"toolSpec": {"description": "Refunds."}}]),
        json!([{"tool": spec()}]),
    ] {
        assert_eq!(run_on(&["lint"], &[&document]).0, 2, "{document}");
    }
}

#[test]
fn diff_reads_an_openapi_schema_by_its_meaning_and_sees_any_change_to_its_text() {
    let old = openapi(json!({"type": "STRING", "nullable": true, "max_length": "20"}));
    let mut ordered = old.clone();
    ordered["functionDeclarations"][0]["parameters"]["propertyOrdering"] = json!(["amount"]);
    let same = with_one_field("amount", json!({"type": ["string", "null"], "maxLength": 20}));
    for (new, status, change) in [
        (openapi(json!({"type": "STRING", "max_length": "20"})), 1, "[type-narrowed]"),
        (openapi(json!({"type": 1, "nullable": true, "maxLength": 10})), 1, "[limit-tightened]"),
        (gemini("parametersJsonSchema", same), 0, "[reworded]"),
        (ordered, 0, "[reworded]"),
    ] {
        let (found, output) = run_on(&["diff"], &[&old, &new]);
        assert!(found == status && output.contains(change), "{new}: {output}");
    }
}

#[tokio::test]
async fn the_ledgers_catalog_lints_and_compares_the_tools_of_each_format() {
    let matrix = agent_on_clouds().routes(&[Route::Converse, Route::Gemini]).streamed(false);
    matrix
        .run(async |fixture| {
            fixture.client.habits.open_api_schemas = true;
            fixture.offer_web_search();
            fixture.tool(TOOL).schema = with_one_field("ids", json!({"type": "array"}));
            fixture.tool(TOOL).schema["required"] = json!([]);
            fixture.assert_serves().await;
            fixture.tool(TOOL).schema["required"] = json!(["ids"]);
            fixture.assert_serves().await;

            let tool = eventually("the tool's second version", async || {
                let report = fixture.proxy.admin("/report.json").await.json();
                let tools = report["catalog"]["tools"].as_array()?;
                tools.iter().find(|tool| tool["name"] == TOOL && !tool["versions"][1].is_null()).cloned()
            })
            .await;
            assert!(tool["versions"][1]["breaks"][0].as_str().unwrap().contains("required"), "{tool}");
            let about_items = if fixture.api == Api::Gemini { "missing-items" } else { "unportable" };
            assert_eq!(tool["findings"][0], about_items, "{tool}");
        })
        .await;
}
