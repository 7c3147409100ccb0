//! The two spellings of a field in Google's APIs, which take `function_call` wherever they take `functionCall`.
//!
//! Only the API's own fields have both. A key inside a call's arguments, a result or a schema's `properties` is the user's.

use std::borrow::Cow;

use crate::base::json::{Json, Maybe, Member};

/// A field's name in camel case, however it is written.
pub fn camel_case(name: &str) -> Cow<'_, str> {
    if !name.contains('_') {
        return Cow::Borrowed(name);
    }
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    Cow::Owned(camel)
}

/// Whether a key is either spelling of the field whose name in camel case is `name`.
pub fn is_field(key: Json, name: &str) -> bool {
    camel_case(&Some(key).word()) == name
}

/// As [`Json::pick`], for fields that are named in camel case.
pub fn pick<'a, const N: usize>(object: Json<'a>, names: [&str; N]) -> [Option<Json<'a>>; N] {
    let mut found = [None; N];
    for Member { key, value } in object.members().filter(|member| !member.value.is_null()) {
        let written = Some(key).word();
        let key = camel_case(&written);
        if let Some(index) = names.iter().position(|name| *name == key) {
            found[index] = Some(value);
        }
    }
    found
}

/// As [`Json::get`], for a field that is named in camel case.
pub fn get<'a>(object: Json<'a>, name: &str) -> Option<Json<'a>> {
    pick(object, [name])[0]
}
