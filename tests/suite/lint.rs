//! `warmfront lint` and `warmfront diff`, through the binary.

use std::process::Command;

use serde_json::{Value, json};

/// The exit status, and all that was printed.
fn run(arguments: &[&str], files: &[&[u8]]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_warmfront"));
    command.current_dir(&folder).args(arguments);
    for (name, content) in ["a.json", "b.json"].into_iter().zip(files) {
        std::fs::write(folder.path().join(name), content).unwrap();
        command.arg(name);
    }
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

pub fn run_on(arguments: &[&str], documents: &[&Value]) -> (i32, String) {
    let files: Vec<_> = documents.iter().map(|document| document.to_string()).collect();
    run(arguments, &files.iter().map(String::as_bytes).collect::<Vec<_>>())
}

pub fn codes(output: &str, list: &str) -> Vec<String> {
    let output: Value = serde_json::from_str(output).unwrap();
    output[list].as_array().unwrap().iter().map(|entry| entry["code"].as_str().unwrap().into()).collect()
}

/// The example in the manual.
pub fn good() -> Value {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/lint.md")).unwrap();
    serde_json::from_str(manual.split("```json").nth(1).unwrap().split("```").next().unwrap()).unwrap()
}

fn with(pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    let mut tool = good();
    tool.pointer_mut(parent).unwrap()[key] = value;
    tool
}

fn described(more: &str) -> Value {
    with("/description", format!("{} {more}", good()["description"].as_str().unwrap()).into())
}

fn with_field(field: Value) -> Value {
    with("/input_schema/properties/extra", field)
}

fn with_prose(description: &str) -> Value {
    with_field(json!({"type": "string", "maxLength": 20, "description": description}))
}

#[test]
fn every_form_of_a_file_gives_the_same_result() {
    let tool = with_field(json!({"type": "string"}));
    let (name, description, schema) = (&tool["name"], &tool["description"], &tool["input_schema"]);
    let function = json!({"name": name, "description": description, "parameters": schema});
    let responses = json!({"type": "function", "name": name, "description": description, "parameters": schema});
    let mcp = json!({"name": name, "title": "T", "description": description, "inputSchema": schema, "annotations": {}});
    let expected = run_on(&["lint"], &[&json!([tool])]);
    assert!(
        expected.0 == 0 && expected.1.contains("refund_order: schema/properties/extra takes a string"),
        "{expected:?}"
    );
    for document in [
        tool.clone(),
        json!({"model": "m", "messages": [], "tools": [tool]}),
        json!([{"type": "function", "function": function}]),
        json!({"model": "m", "functions": [function]}),
        json!({"input": "hello", "tools": [responses]}),
        json!({"input": [{"role": "user"}, {"type": "additional_tools", "tools": [responses]}]}),
        json!({"tools": [mcp]}),
        json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [mcp]}}),
    ] {
        assert_eq!(run_on(&["lint"], &[&document]), expected, "{document}");
        assert!(run_on(&["diff"], &[&tool, &document]).1.contains("The cache is kept."));
    }
    let windows = format!("\u{feff}{tool:#}").replace('\n', "\r\n");
    assert_eq!(run(&["lint"], &[windows.as_bytes()]), expected);
    assert_eq!(run(&["lint"], &[&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()]), expected);
}

#[test]
fn each_fault_gets_its_own_code_and_no_other() {
    let open = json!({"type": "object", "properties": {"a": {"type": "integer"}}});
    let mut optional = with("/strict", true.into());
    optional["parameters"] = optional.as_object_mut().unwrap().remove("input_schema").unwrap();
    let search = json!({"type": "web_search_20250305", "name": "web_search"});
    let namespace = json!({"type": "namespace", "name": "shop", "tools": [with("/name", "get".into())]});
    for (tools, expected) in [
        (json!([good(), search, {"type": "mcp", "server_label": "a", "authorization": "sk-a1b2c3d4e5f6g7h8i9"}]), ""),
        (json!([namespace]), ""),
        (with("/input_schema/type", "array".into()), "invalid-schema"),
        (with_field(json!({"type": "text"})), "invalid-schema"),
        (with_field(json!({"type": "string", "pattern": "("})), "invalid-schema"),
        (with_field(json!({"$ref": "#/$defs/gone"})), "invalid-schema"),
        (with("/input_schema/required", json!(["typo"])), "invalid-schema"),
        (json!([{"name": "refund_order", "description": good()["description"]}]), "invalid-schema"),
        (json!([good(), good()]), "duplicate-name"),
        (with("/name", "refund.order".into()), "illegal-name"),
        (with("/name", "refund".repeat(22).into()), "illegal-name"),
        (described("Today is Friday, March 5, 2027."), "live-data"),
        (described("Prices as of 2027-01-02."), "live-data"),
        (with_prose("Defaults to 2027-01-02T10:15:00Z."), "live-data"),
        (with_prose("A time, e.g. 2027-01-02T10:15:00Z."), ""),
        (json!([good(), with("/name", "refund_orders".into())]), "near-duplicate"),
        (with("/name", "doStuff2".into()), "vague-name"),
        (with("/name", "search".into()), "vague-name"),
        (with("/name", "crm__search".into()), ""),
        (with("/description", "Refund the order.".into()), "thin-description"),
        (with("/description", "Sends money back to a customer's card.".into()), "unscoped-description"),
        (with_prose("One of: open, closed, merged."), "prose-enum"),
        (with_prose("Either 'asc' or 'desc'"), "prose-enum"),
        (with_prose("Priority (low, medium or high)"), "prose-enum"),
        (with_prose("Output format: 'json' or 'xml'"), "prose-enum"),
        (with_prose("The owner (username or organization)"), ""),
        (with_prose("A language, such as 'en' or 'ko'"), ""),
        (with_field(json!({"oneOf": [{"type": "integer"}, {"type": "null"}]})), "strict-mode"),
        (optional, "refused-strict"),
        (with("/input_schema/required", json!([])), "nothing-required"),
        (with_field(open), "unknown-fields"),
        (with_field(json!({"type": "array", "items": {"type": ["string", "null"]}})), "unbounded-string"),
    ] {
        let (status, output) = run_on(&["lint", "--json"], &[&tools]);
        assert_eq!(codes(&output, "findings").join(" "), expected, "{tools}");
        let is_error = ["invalid-schema", "refused-strict", "duplicate-name", "illegal-name"].contains(&expected);
        assert_eq!(status, i32::from(is_error), "{tools}");
    }
}

/// The tool in Anthropic's format, in OpenAI's and in MCP's.
fn in_each_format(tool: &Value) -> [Value; 3] {
    ["input_schema", "parameters", "inputSchema"]
        .map(|key| json!({"name": tool["name"], "description": tool["description"], key: tool["input_schema"]}))
}

#[test]
fn a_refused_schema_is_an_error_for_the_vendors_that_refuse_it() {
    let either = json!([{"required": ["note"]}, {"required": ["reason"]}]);
    let named = |name: &str| with(&format!("/input_schema/properties/{name}"), json!({"type": "integer"}));
    let (top, name, items) = ("top-level-keyword", "illegal-field-name", "missing-items");
    for (tool, expected) in [
        (with("/input_schema/anyOf", either.clone()), [top; 3]),
        (with("/input_schema/oneOf", either.clone()), [top; 3]),
        (with("/input_schema/allOf", either), [top; 3]),
        (with("/input_schema/enum", json!([{}])), ["unportable", top, top]),
        (named("filter[id]"), [name, "unportable", name]),
        (named("größe"), [name, "unportable", name]),
        (named(&"a".repeat(65)), [name, "unportable", name]),
        (named(&"a.b-".repeat(16)), [""; 3]),
        (named("anyOf"), [""; 3]),
        (with_field(json!({"type": "array"})), ["unportable", items, items]),
        (with_field(json!({"anyOf": [{"type": ["array", "null"]}]})), ["unportable", items, items]),
        (with_field(json!({"type": "array", "items": {}, "default": [{"type": "array"}]})), [""; 3]),
    ] {
        for (tool, expected) in in_each_format(&tool).iter().zip(expected) {
            let (status, output) = run_on(&["lint", "--json"], &[tool]);
            assert_eq!(codes(&output, "findings").join(" "), expected, "{tool}");
            assert_eq!(status, i32::from(!["", "unportable"].contains(&expected)), "{tool}");
        }
    }
}

#[test]
fn any_of_is_advised_only_where_it_is_accepted() {
    let branches = json!([{"properties": {"a": {"type": "integer"}}}, {"properties": {"b": {"type": "integer"}}}]);
    let at_top = run_on(&["lint"], &[&with("/input_schema", json!({"type": "object", "oneOf": branches}))]).1;
    assert!(!at_top.contains("anyOf") && !at_top.contains("additionalProperties"), "{at_top}");
    assert!(run_on(&["lint"], &[&with_field(json!({"oneOf": branches}))]).1.contains("`anyOf` can replace"));
}

#[test]
fn anthropics_limits_on_strict_tools_are_counted_over_the_file() {
    let tools = |count: usize, key: &str, fields: Value| -> Value {
        let schema = json!({"type": "object", "properties": fields, "additionalProperties": false});
        (0..count).map(|at| json!({"name": format!("tool_{at}"), "strict": true, key: schema})).collect()
    };
    for (fields, most) in [(json!({}), 20), (json!({"a": {}, "b": {}}), 12), (json!({"a": {"anyOf": [{}]}}), 16)] {
        for (count, key, status) in [(most, "input_schema", 0), (most + 1, "input_schema", 1), (30, "parameters", 0)] {
            let file = tools(count, key, fields.clone());
            assert_eq!(run_on(&["lint", "--only", "strict-limits"], &[&file]).0, status, "{file}");
        }
    }
}

#[test]
fn a_credential_is_an_error_and_is_never_printed() {
    let secret = "Zq81kfLw0aB7mN3pXc55RtYu";
    let key = format!("sk-ant-api03-{secret}");
    for tool in [
        described(&format!("密钥{key}。")),
        described(&format!("Send Authorization: Bearer {secret}")),
        described(&format!("Connects to postgres://admin:{secret}@db/shop")),
        described(&format!("api_key={secret}")),
        with("/name", key.clone().into()),
        with(&format!("/input_schema/properties/{key}"), json!({"type": "text"})),
        with_field(json!({"enum": [key]})),
        with_field(json!({"type": "string", "pattern": format!("({key}")})),
        with("/input_schema/properties/password", json!({"const": secret})),
        with("/input_examples", json!([{"note": key}])),
    ] {
        for format in ["--all", "--json"] {
            let (status, output) = run_on(&["lint", format], &[&tool]);
            assert!(status == 1 && output.contains("credential") && !output.contains(secret), "{tool}\n{output}");
        }
        let mut emptied = tool.clone();
        emptied["input_schema"]["properties"] = json!({"extra": {"const": "a"}, "password": {"const": "a"}});
        for pair in [[&tool, &emptied], [&emptied, &tool], [&good(), &tool]] {
            assert!(!run_on(&["diff", "--json"], &pair).1.contains(secret), "{tool}");
        }
    }
    let placeholders = "Pass api_key=YOUR_API_KEY, sk-xxxxxxxxxxxxxxxxxxxxxxxx or https://user:password@host.";
    assert_eq!(run_on(&["lint"], &[&described(placeholders)]).0, 0);
}

#[test]
fn rules_can_be_turned_off() {
    let tool = with("/name", "do it".into());
    let (status, output) = run_on(&["lint", "--json", "--allow", "illegal-name"], &[&tool]);
    assert_eq!((status, codes(&output, "findings")), (0, vec!["vague-name".into()]));
    assert_eq!(codes(&run_on(&["lint", "--json", "--only", "illegal-name"], &[&tool]).1, "findings"), ["illegal-name"]);
    assert_eq!(run_on(&["lint", "--allow", "ilegal-name"], &[&tool]).0, 2);
}

#[test]
fn a_large_catalog_gives_a_short_report_with_the_worst_first() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    let tool = |name: String| json!({"name": name, "description": "Does it.", "input_schema": schema});
    let tools = (0..1000).map(|at| tool(format!("tool_{at}"))).chain([tool("red\u{1b}[31m".into())]).collect();
    let (status, output) = run_on(&["lint"], &[&tools]);
    assert!(status == 1 && output.starts_with("error[illegal-name]") && output.lines().count() < 70, "{output}");
    assert!(!output.contains('\u{1b}') && output.contains("1,001 tools"));
    assert!(run_on(&["lint", "--all"], &[&tools]).1.contains("tool_999"));
}

#[test]
fn an_unusable_file_exits_with_2_and_the_cause() {
    for (content, cause) in [
        (&b"[\n{\"name\": }]"[..], "line 2"),
        (b"", "not valid JSON"),
        (b"[\"caf\xe9\"]", "UTF-8"),
        (b"{\"model\": \"m\"}", "found no tools"),
        (b"[{\"description\": \"d\"}]", "item 1 is not a tool"),
        (&[b'['; 100_000], "recursion limit"),
    ] {
        for (status, output) in [run(&["lint"], &[content]), run(&["diff"], &[content, b"[]"])] {
            assert!(status == 2 && output.contains("a.json") && output.contains(cause), "{output}");
        }
    }
    assert_eq!(run(&["lint", "missing.json"], &[]).0, 2);
    assert_eq!(run_on(&["diff"], &[&json!([good(), good()]), &good()]).0, 2);
}

#[test]
fn diff_fails_only_on_what_breaks_saved_calls_and_says_what_loses_the_cache() {
    let other = with("/name", "cancel_order".into());
    let mut respelled = good();
    respelled["input_schema"].sort_all_objects();
    for (new, status, expected, cache) in [
        (json!([with("/cache_control", json!({"type": "ephemeral"})), other]), 0, "", "kept"),
        (json!([other, good()]), 0, "", "lost-direct"),
        (json!([respelled, other]), 0, "respelled", "lost-direct"),
        (json!([described("More."), other]), 0, "reworded", "lost"),
        (json!([with_field(json!({})), other, with("/name", "third".into())]), 0, "field-added tool-added", "lost"),
        (json!([good()]), 1, "tool-removed", "lost"),
        (json!([with("/input_schema/properties/reason/enum", json!(["damaged"])), other]), 1, "enum-narrowed", "lost"),
    ] {
        let (code, output) = run_on(&["diff", "--json"], &[&json!([good(), other]), &new]);
        assert_eq!((code, &*codes(&output, "changes").join(" ")), (status, expected), "{new}");
        assert_eq!(serde_json::from_str::<Value>(&output).unwrap()["cache"], cache, "{new}");
    }
    let stricter = with("/input_schema/required", json!(["order_id", "amount_cents", "reason", "note"]));
    let (status, output) = run_on(&["diff"], &[&good(), &stricter]);
    assert!(status == 1 && output.contains("refund_order: note: is now required [newly-required]"), "{output}");
}
