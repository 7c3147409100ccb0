use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Map, Value, json};

use super::*;

fn tool(schema: &Value) -> Contract {
    Contract::parse(json!({"name": "t", "input_schema": schema}).to_string().as_bytes()).unwrap()
}

fn with_field(field: &Value) -> Value {
    json!({"type": "object", "properties": {"x": field}})
}

fn codes(old: &Value, new: &Value) -> Vec<String> {
    changes(&tool(old), &tool(new)).iter().map(|change| format!("{} {}", change.kind.code(), change.place)).collect()
}

#[test]
fn each_change_to_a_field_is_named() {
    let text = json!({"type": "string"});
    for (old, new, expected) in [
        (json!({"type": "number"}), json!({"type": "integer"}), vec!["type-narrowed x"]),
        (json!({"type": "integer"}), json!({"type": "number"}), vec!["type-widened x"]),
        (json!({"type": ["string", "null"]}), json!({"anyOf": [{"type": "null"}, text]}), vec![]),
        (json!({"anyOf": [text, {"type": "null"}]}), text.clone(), vec!["type-narrowed x"]),
        (json!({"enum": ["a", "b"]}), json!({"enum": ["b", "c"]}), vec!["enum-narrowed x", "enum-widened x"]),
        (json!({"enum": ["a", "b"]}), json!({"oneOf": [{"const": "b"}, {"const": "a"}]}), vec![]),
        (json!({"enum": [1, 2]}), json!({"enum": [1.0, 2.0]}), vec![]),
        (text.clone(), json!({"type": "string", "enum": ["a"]}), vec!["enum-narrowed x"]),
        (json!({"enum": ["ab"]}), json!({"enum": ["ab"], "maxLength": 2}), vec![]),
        (json!({"enum": ["ab"]}), json!({"enum": ["ab"], "maxLength": 1}), vec!["enum-narrowed x"]),
        (json!({"maxLength": 5}), json!({"maxLength": 4}), vec!["limit-tightened x"]),
        (json!({"maxLength": 5}), json!({"minLength": 0}), vec!["limit-loosened x"]),
        (json!({"type": "integer", "exclusiveMinimum": 0}), json!({"type": "integer", "minimum": 1}), vec![]),
        (json!({"minimum": 0}), json!({"exclusiveMinimum": 0}), vec!["limit-tightened x"]),
        (json!({"pattern": "a"}), json!({"pattern": "b"}), vec!["limit-tightened x"]),
        (json!({"items": text}), json!({"items": {"type": "string", "format": "uri"}}), vec!["limit-tightened x[]"]),
        (json!({"default": 1}), json!({"default": 2}), vec!["default-changed x"]),
        (json!({"not": text}), json!({"not": {"type": "null"}}), vec!["unproven x"]),
        (json!({"$ref": "other.json"}), json!({"$ref": "another.json"}), vec!["unproven x"]),
        (json!({"description": "a"}), json!({"description": "b"}), vec![]),
        (with_field(&text), json!({"type": "object"}), vec!["field-removed x.x"]),
        (json!({}), json!({"properties": {"y": text}}), vec!["field-added x.y"]),
        (json!({}), json!({"properties": {"y": text}, "required": ["y"]}), vec!["newly-required x.y"]),
        (json!({}), json!({"additionalProperties": false}), vec!["type-narrowed x"]),
    ] {
        assert_eq!(codes(&with_field(&old), &with_field(&new)), expected, "{old} to {new}");
    }
}

#[test]
fn references_are_followed_through_cycles_and_renames() {
    let tree = |name: &str, label: &str| {
        let link = json!({"$ref": format!("#/$defs/{name}")});
        let node = json!({"properties": {"children": {"items": link}, "label": {"type": label}}});
        json!({"type": "object", "properties": {"root": link}, "$defs": {name: node}})
    };
    assert_eq!(codes(&tree("a", "number"), &tree("b", "number")), [""; 0]);
    assert!(codes(&tree("a", "number"), &tree("a", "integer")).contains(&"type-narrowed root.label".into()));
}

#[test]
fn a_schema_that_expands_without_end_is_given_up_on() {
    let doubling = |keyword: &str, leaf: &str| {
        let link = |level: usize| json!({"$ref": format!("#/$defs/{level}")});
        let level = |at: usize| match keyword {
            "properties" => json!({"properties": {"a": link(at + 1), "b": link(at + 1)}}),
            _ => json!({keyword: [link(at + 1), link(at + 1), link(at / 2)]}),
        };
        let mut levels: Map<_, _> = (0..200).map(|at| (at.to_string(), level(at))).collect();
        levels.insert("200".into(), json!({"type": leaf}));
        tool(&json!({"$ref": "#/$defs/0", "$defs": levels}))
    };
    for keyword in ["anyOf", "allOf", "properties"] {
        assert_eq!(breaking(&doubling(keyword, "string"), &doubling(keyword, "null"))[0].kind, ChangeKind::Unproven);
    }
}

fn schemas() -> impl Strategy<Value = Value> {
    let leaves = prop::sample::select(vec![
        json!({}),
        json!({"type": "null"}),
        json!({"type": "boolean"}),
        json!({"const": true}),
        json!({"type": "string"}),
        json!({"type": ["string", "integer"], "maxLength": 1}),
        json!({"type": "string", "pattern": "^a"}),
        json!({"enum": ["a", "bb", 1]}),
        json!({"type": "number", "minimum": 1}),
        json!({"type": "number", "exclusiveMinimum": 1}),
        json!({"type": "integer", "maximum": 1}),
        json!({"type": "number", "multipleOf": 2}),
        json!({"not": {"type": "string"}}),
    ]);
    // Objects are closed, since a field added to an open one counts as compatible on purpose.
    leaves.prop_recursive(2, 6, 2, |inner| {
        (inner.clone(), inner, 0..6).prop_map(|(a, b, form)| match form {
            0 => json!({"anyOf": [a, b]}),
            1 => json!({"allOf": [a, b]}),
            2 => json!({"type": "array", "items": a}),
            3 => json!({"type": "array", "items": a, "minItems": 1}),
            4 => json!({"type": "object", "properties": {"a": a}, "additionalProperties": false}),
            _ => json!({"type": "object", "properties": {"a": a, "b": b}, "required": ["b"], "additionalProperties": false}),
        })
    })
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_change_that_is_called_compatible_refuses_no_old_call(old in schemas(), new in schemas()) {
        if breaking(&tool(&old), &tool(&new)).is_empty() {
            let plain = json!([null, true, false, "a", "b", "bb", 0, 1, 2, 1.5, [], {}]);
            let nested = |value: &Value| [value.clone(), json!([value]), json!({"a": value}), json!({"a": 1, "b": value})];
            let (before, now) = (jsonschema::validator_for(&old).unwrap(), jsonschema::validator_for(&new).unwrap());
            for value in plain.as_array().unwrap().iter().flat_map(nested) {
                prop_assert!(!before.is_valid(&value) || now.is_valid(&value), "{value} under {old} and {new}");
            }
        }
    }
}
