//! What can be told about a body without knowing its API.

use bytes::Bytes;
use http::StatusCode;

use crate::base::json::{Json, Maybe};
use crate::wire::Api;

/// Whether the body might give a model tools, in any API's words. A body that is not JSON might.
pub fn may_offer_tools(body: &[u8]) -> bool {
    match Json::parse(body) {
        Ok(value) => holds_tools(value, LEVELS_SEARCHED),
        Err(_) => !body.trim_ascii().is_empty(),
    }
}

/// An upstream's error in the form in which the streams of `api` carry one. Returns `None` if the body is no error.
pub fn error_for_stream(api: Api, status: StatusCode, body: &Bytes) -> Option<Bytes> {
    let json = Json::parse(body).ok()?;
    // Google puts the error for a streamed request in an array.
    let json = json.elements().next().unwrap_or(json);
    if json.get("error").is_some_and(Json::is_object) {
        return Some(body.slice_ref(json.bytes()));
    }
    Some(api.dialect().error(status, &json.get("message").string()?))
}

/// The words of an error in any API's form.
pub fn error_message(error: &[u8]) -> String {
    let [inner, message] = Json::known(error).pick(["error", "message"]);
    inner.get("message").or(message).string().unwrap_or_default()
}

fn holds_tools(value: Json, levels: u8) -> bool {
    let holds_deeper = |inner: Json| levels > 0 && holds_tools(inner, levels - 1);
    for member in value.members() {
        if TOOL_FIELDS.iter().any(|field| member.key.is(field)) || holds_deeper(member.value) {
            return true;
        }
    }
    value.elements().any(holds_deeper)
}

const TOOL_FIELDS: [&str; 4] = ["tools", "functions", "toolConfig", "mcp_servers"];
const LEVELS_SEARCHED: u8 = 3;
