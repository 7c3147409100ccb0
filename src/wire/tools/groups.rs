//! Tools that a request holds in groups: `[{"functionDeclarations": [A, B]}, {"googleSearch": {}}]`.
//!
//! Everywhere else they are one flat list, `[A, B, {"googleSearch": {}}]`.

use bytes::Bytes;

use super::ToolList;
use crate::base::json::{Json, Member};
use crate::base::splice::{Rope, array, concat, copy};
use crate::wire::Api;
use crate::wire::dialect::ToolsPlace;
use crate::wire::secrets::without_credentials;
use crate::wire::spelling::is_field;

/// The flat list for a request's groups, whose functions stand under `key`. A list that is flat already stays as it is.
pub fn flatten(groups: Json, key: &str) -> Bytes {
    let mut tools = Vec::new();
    for group in objects_in(groups) {
        if group.get("name").is_some() {
            tools.push(copy(group));
            continue;
        }
        for Member { key: field, value } in group.members().filter(|member| !member.value.is_null()) {
            if is_field(field, key) {
                tools.extend(objects_in(value).into_iter().map(copy));
            } else {
                // Definitions are stored, so a tool with a credential in it keeps only its name. It cannot be written back.
                let tool = concat([b"{", field.bytes(), b":", value.bytes(), b"}"]);
                let is_secret = without_credentials(&tool, "") != tool;
                tools.push(if is_secret { concat([b"{", field.bytes(), b":null}"]) } else { tool });
            }
        }
    }
    array(tools)
}

/// The elements of a list as Google reads it, where a lone element is a list of one, and a list in a list is part of it.
fn objects_in(value: Json<'_>) -> Vec<Json<'_>> {
    if value.is_object() { vec![value] } else { value.elements().flat_map(objects_in).collect() }
}

/// The groups for a flat list: one with all its functions, and then one for each other tool.
pub fn group(list: &ToolList, key: &str) -> Rope {
    let mut groups = Rope::from(format!(r#"[{{"{key}":"#));
    if list.typed.is_empty() {
        groups.share(&list.json, &list.json);
        groups.push("}]");
        return groups;
    }
    let is_typed = |start: usize| list.typed.binary_search_by_key(&start, |tool| tool.span.start).is_ok();
    let (others, functions): (Vec<_>, Vec<_>) = list.ends.iter().partition(|end| is_typed(end.span.start));
    if functions.is_empty() {
        return list.json.clone().into();
    }
    groups.push(array(functions.iter().map(|end| &list.json[end.span.clone()])));
    groups.push("}");
    for end in others {
        groups.push(",");
        groups.push(&list.json[end.span.clone()]);
    }
    groups.push("]");
    groups
}

/// How many tools a request's list holds in any API, counted no further than `most`.
pub fn count(api: Api, list: Json, most: usize) -> usize {
    match api.fields().tools {
        ToolsPlace::InGroups(key) => Json::known(&flatten(list, key)).elements().take(most).count(),
        ToolsPlace::TopLevel | ToolsPlace::InObject(_) => list.elements().take(most).count(),
    }
}
