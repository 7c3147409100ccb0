//! One spelling for a call's arguments, whatever order and white space a client's store has given them.

use bytes::Bytes;

use super::Api;
use super::call::{arguments_text, function_of};
use super::dialect::ArgumentsForm;
use super::outline::{BlockKind, Message};
use crate::base::json::{Json, Maybe, Member, quote};
use crate::base::splice::{Patch, apply};

/// Anything that lies deeper in a call's arguments keeps its spelling.
const MAX_LEVELS: u8 = 32;

/// Whether an object's keys are sorted when it is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyOrder {
    Sorted,
    AsWritten,
}

/// A call's arguments with their keys sorted and no white space. Returns `None` if they are not JSON.
pub fn steady_spelling(api: Api, call: Json) -> Option<Vec<u8>> {
    compact(arguments_of(api, call)?, KeyOrder::Sorted)
}

/// All of a call's arguments that reaches the model. A provider parses an object, but takes a string as it is.
pub fn as_read(api: Api, call: Json) -> Option<Vec<u8>> {
    let arguments = arguments_of(api, call)?;
    if arguments.is_string() { Some(arguments_text(arguments).into()) } else { compact(arguments, KeyOrder::AsWritten) }
}

fn compact(arguments: Json, order: KeyOrder) -> Option<Vec<u8>> {
    let text = arguments_text(arguments);
    let mut spelling = Vec::with_capacity(text.len());
    write_value(Json::parse(&text).ok()?, order, MAX_LEVELS, &mut spelling);
    Some(spelling)
}

/// The message with the arguments of each call in their steady spelling. Returns `None` if that changes nothing.
pub fn with_steady_spelling(api: Api, message: &Message) -> Option<Message> {
    let calls = message.parts().iter().filter(|part| part.kind == BlockKind::Call);
    let patches: Vec<Patch> = calls.filter_map(|part| respell(api, message.span(&part.span))).collect();
    if patches.is_empty() {
        return None;
    }
    Some(Message::new(api, apply(&message.raw, patches).into_bytes()))
}

fn respell(api: Api, call: Json) -> Option<Patch> {
    let written = arguments_of(api, call)?;
    let spelling = steady_spelling(api, call)?;
    let value: Bytes = match api.fields().arguments_form {
        ArgumentsForm::Object if written.is_object() => spelling.into(),
        ArgumentsForm::String if written.is_string() => quote(std::str::from_utf8(&spelling).ok()?).into(),
        // Such a call is malformed, and the provider should say so.
        _ => return None,
    };
    (value != written.bytes()).then(|| Patch::replace(written, value))
}

fn arguments_of(api: Api, call: Json<'_>) -> Option<Json<'_>> {
    function_of(api, call).get(api.fields().arguments)
}

fn write_value(value: Json, order: KeyOrder, levels: u8, out: &mut Vec<u8>) {
    if levels > 0 && value.is_object() {
        let mut members: Vec<Member> = value.members().collect();
        if order == KeyOrder::Sorted {
            members.sort_by_cached_key(|member| member.key.text());
        }
        out.push(b'{');
        for (index, member) in members.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_scalar(member.key, out);
            out.push(b':');
            write_value(member.value, order, levels - 1, out);
        }
        out.push(b'}');
    } else if levels > 0 && value.is_array() {
        out.push(b'[');
        for (index, element) in value.elements().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_value(element, order, levels - 1, out);
        }
        out.push(b']');
    } else {
        write_scalar(value, out);
    }
}

/// A number keeps its digits, but for the `.0` that some stores give to every integer.
/// A string keeps its escapes if it holds half of a surrogate pair, which has no other form.
fn write_scalar(value: Json, out: &mut Vec<u8>) {
    let has_escapes = value.is_string() && value.bytes().contains(&b'\\');
    if has_escapes && let Ok(text) = serde_json::from_slice::<String>(value.bytes()) {
        out.extend_from_slice(quote(&text).as_bytes());
    } else {
        out.extend_from_slice(value.bytes().strip_suffix(b".0").unwrap_or(value.bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelling(input: &str) -> String {
        let call = format!(r#"{{"type":"tool_use","input":{input}}}"#);
        String::from_utf8(steady_spelling(Api::Messages, Json::known(call.as_bytes())).unwrap()).unwrap()
    }

    #[test]
    fn order_white_space_and_escapes_do_not_count() {
        assert_eq!(spelling(r#"{ "b": [{"y":1, "x":"\u00e9"}], "a": 5.0 }"#), r#"{"a":5,"b":[{"x":"é","y":1}]}"#);
    }

    #[test]
    fn numbers_lone_surrogates_and_repeated_keys_are_kept() {
        let written = r#"{"a":1.50,"a":12345678901234567890123,"b":"\ud83d"}"#;
        assert_eq!(spelling(written), written);
    }
}
