//! Turns the OpenAPI schema in a declaration's `parameters` into the JSON Schema that means the same.

use serde_json::{Map, Value, json};

use crate::wire::spelling::camel_case;

/// The types, in the order of the numbers that older clients write for them, from 1 on.
const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];

/// The keywords whose values are 64-bit integers, which this API may write as strings.
const COUNTS: [&str; 6] = ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];

pub fn to_json_schema(schema: Value) -> Value {
    let Value::Object(keywords) = schema else { return schema };
    let mut converted = Map::new();
    for (keyword, value) in keywords.into_iter().filter(|(_, value)| !value.is_null()) {
        let keyword = camel_case(&keyword).into_owned();
        let (keyword, value) = match (keyword.as_str(), value) {
            ("type", value) => match type_name(&value) {
                Some(name) => ("type", name.into()),
                None => continue,
            },
            ("properties", Value::Object(schemas)) => ("properties", convert_each(schemas)),
            ("defs" | "$defs", Value::Object(schemas)) => ("$defs", convert_each(schemas)),
            ("ref" | "$ref", Value::String(target)) => ("$ref", target.replace("#/defs/", "#/$defs/").into()),
            ("anyOf", Value::Array(schemas)) => ("anyOf", schemas.into_iter().map(to_json_schema).collect()),
            (name @ ("items" | "additionalProperties"), schema) => (name, to_json_schema(schema)),
            (name, Value::String(count)) if COUNTS.contains(&name) => (name, count.parse().unwrap_or(Value::from(0))),
            ("propertyOrdering", _) => continue,
            other => other,
        };
        converted.insert(keyword.to_owned(), value);
    }
    read_numbers_in_enum(&mut converted);
    if converted.shift_remove("nullable") == Some(Value::Bool(true)) {
        allow_null(&mut converted);
    }
    converted.into()
}

fn convert_each(schemas: Map<String, Value>) -> Value {
    schemas.into_iter().map(|(name, schema)| (name, to_json_schema(schema))).collect()
}

fn type_name(written: &Value) -> Option<&'static str> {
    match written {
        Value::String(name) => TYPES.into_iter().find(|known| known.eq_ignore_ascii_case(name)),
        number => TYPES.get(usize::try_from(number.as_u64()?.checked_sub(1)?).ok()?).copied(),
    }
}

/// The members of an `enum` are always strings, even where the type is a number.
fn read_numbers_in_enum(schema: &mut Map<String, Value>) {
    let is_numeric = matches!(schema.get("type").and_then(Value::as_str), Some("integer" | "number"));
    if is_numeric && let Some(Value::Array(members)) = schema.get_mut("enum") {
        for member in members {
            if let Some(number) = member.as_str().and_then(|text| text.parse().ok()) {
                *member = Value::Number(number);
            }
        }
    }
}

fn allow_null(schema: &mut Map<String, Value>) {
    if let Some(kind) = schema.get_mut("type") {
        *kind = json!([kind, "null"]);
    }
    for (keyword, null) in [("enum", Value::Null), ("anyOf", json!({"type": "null"}))] {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.push(null);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_are_converted_and_the_authors_names_are_not() {
        let openapi = json!({"type": 6, "property_ordering": ["any_of"], "properties": {
            "any_of": {"type": "ARRAY", "min_items": "2", "items": {"type": "INTEGER", "enum": ["1"], "nullable": true}},
            "type": {"any_of": [{"ref": "#/defs/Place"}], "default": {"min_items": "2"}},
        }});
        let expected = json!({"type": "object", "properties": {
            "any_of": {"type": "array", "minItems": 2, "items": {"type": ["integer", "null"], "enum": [1, null]}},
            "type": {"anyOf": [{"$ref": "#/$defs/Place"}], "default": {"min_items": "2"}},
        }});
        assert_eq!(to_json_schema(openapi), expected);
    }
}
