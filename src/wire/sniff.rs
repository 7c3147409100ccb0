//! What can be told about a body without knowing its API.

use crate::base::json::Json;

/// Whether the body might give a model tools, in any API's words. A body that is not JSON might.
pub fn may_offer_tools(body: &[u8]) -> bool {
    match Json::parse(body) {
        Ok(value) => holds_tools(value, LEVELS_SEARCHED),
        Err(_) => !body.trim_ascii().is_empty(),
    }
}

/// Whether the body is an error in the form that the APIs share, which their streams can carry as an event too.
pub fn is_error_body(body: &[u8]) -> bool {
    Json::parse(body).is_ok_and(|json| json.get("error").is_some_and(Json::is_object))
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
