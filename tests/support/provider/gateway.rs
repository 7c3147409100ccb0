//! Claude behind a gateway such as OpenRouter: Chat Completions on the outside, and Anthropic's cache within.

use serde_json::Value;

use super::{
    super::json::Json,
    Lifetime, Prompt, messages,
    prompt::{Checked, require},
};

/// The name at Anthropic of a model that a gateway names as `anthropic/claude-sonnet-5.5`.
pub fn claude_name(model: &str) -> Option<String> {
    Some(model.strip_prefix("anthropic/")?.replace('.', "-"))
}

/// Sets a breakpoint at the end of the prompt so far, if this object has a marker. Other models ignore markers.
pub fn mark(prompt: &mut Prompt, holder: &Value) -> Checked {
    if prompt.is_behind_gateway {
        let lifetime = messages::lifetime(&holder["cache_control"])?;
        prompt.gateway_markers.extend(lifetime);
        prompt.mark(lifetime);
    }
    Ok(())
}

/// Applies the request's own marker, and then Anthropic's rules on all of them.
pub fn finish(prompt: &mut Prompt, body: &Value) -> Checked {
    if let (Some(own), Some(last)) = (messages::lifetime(&body["cache_control"])?, prompt.segments.last()) {
        require!(last.marker.is_none_or(|last| last == own), "cache_control: the last block has a different ttl");
    }
    mark(prompt, body)?;
    check_markers(&prompt.gateway_markers)
}

/// Anthropic's rules on the markers of one request, which are given in the prompt's order.
pub fn check_markers(markers: &[Lifetime]) -> Checked {
    let count = markers.len();
    require!(count <= 4, "A maximum of 4 blocks with cache_control may be provided. Found {count}.");
    require!(
        markers.is_sorted_by(|earlier, later| earlier >= later),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."
    );
    Ok(())
}

/// Anthropic refuses a marker on empty text.
pub fn check_part(prompt: &Prompt, part: &Value) -> Checked {
    let is_blank = part["type"] == "text" && part["text"].text().trim().is_empty();
    require!(
        !(prompt.is_behind_gateway && is_blank && part["cache_control"].is_object()),
        "cache_control cannot be set for empty text blocks"
    );
    Ok(())
}
