//! Gemini reads JSON as protocol buffers do: a field has two names, null is absent, and one item may stand for a list.

use serde_json::{Map, Value, json};

use super::super::prompt::{Checked, require};

pub fn to_camel_case(value: &mut Value) -> Checked {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(to_camel_case),
        Value::Object(members) => {
            *members = respell(std::mem::take(members))?;
            Ok(())
        }
        _ => Ok(()),
    }
}

fn respell(members: Map<String, Value>) -> Checked<Map<String, Value>> {
    let mut respelled = Map::new();
    for (key, mut member) in members.into_iter().filter(|(_, member)| !member.is_null()) {
        let name = camel_case(&key);
        if LISTS.contains(&name.as_str()) && member.is_object() {
            member = json!([member]);
        }
        match member.as_object_mut() {
            _ if FREE_FORM.contains(&name.as_str()) => {}
            Some(properties) if name == "properties" => properties.values_mut().try_for_each(to_camel_case)?,
            _ => to_camel_case(&mut member)?,
        }
        let is_new = respelled.insert(name, member).is_none();
        require!(is_new, "Invalid JSON payload received. The field \"{key}\" is set under both of its names.");
    }
    Ok(respelled)
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        name.extend(letters);
    }
    name
}

const LISTS: [&str; 4] = ["contents", "parts", "tools", "functionDeclarations"];
/// The keys inside these are the client's own.
const FREE_FORM: [&str; 7] =
    ["args", "response", "parametersJsonSchema", "responseJsonSchema", "labels", "default", "example"];
