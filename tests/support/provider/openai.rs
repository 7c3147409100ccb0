//! What Responses and Chat Completions have in common.

use serde_json::{Value, json};

use super::{
    super::json::{Json, joined_text, parts},
    Lifetime, Prompt, gateway,
    prices::Caching,
    prompt::{Checked, Refusal, require},
};

pub fn error(kind: &str, refusal: &Refusal) -> Value {
    json!({"error": {"message": refusal.message, "type": kind, "param": null, "code": refusal.code}})
}

pub fn is_legal(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// An empty prompt, keyed by the settings that partition the cache.
pub fn begin(body: &Value, compatible: bool) -> Checked<Prompt> {
    let mut prompt = Prompt::new(body)?;
    // A self-hosted server ignores the options, and so answers a `prewarm` with a full reply.
    let options = if compatible { &Value::Null } else { &body["prompt_cache_options"] };
    let has_options = prompt.model.caching == Caching::MessageEnds;
    require!(options.is_null() || has_options, "prompt_cache_options is not supported on this model");
    prompt.explicit_only = options["mode"] == "explicit";
    prompt.prewarm = options["prewarm"] == true;
    prompt.default_lifetime = lifetime(&options["ttl"], Lifetime::HalfHour)?;
    let settings = ["model", "prompt_cache_key", "parallel_tool_calls", "text", "response_format", "reasoning_effort"];
    let settings = settings.map(|name| body[name].to_string()).join(" ");
    prompt.push_sized("settings", format!("{settings} {}", body["reasoning"]["effort"]), 0);
    Ok(prompt)
}

pub fn add_message(prompt: &mut Prompt, role: &str, content: &Value) -> Checked {
    let role = match role {
        "user" => "user",
        "assistant" => "assistant",
        "system" | "developer" => "system",
        other => return Err(Refusal::new(400, None, format!("Invalid value: '{other}' is not a role."))),
    };
    prompt.push_sized("role", role.into(), 0);
    for part in parts(content).iter().filter(|part| part["text"] != "") {
        match part["text"].as_str() {
            Some(text) => prompt.add_text(role, text),
            None => prompt.add_opaque(part),
        }
        mark(prompt, part)?;
    }
    if role != "assistant" {
        prompt.end_message();
    }
    Ok(())
}

pub fn add_result(prompt: &mut Prompt, id: &str, content: &Value) -> Checked {
    let expected = prompt.add_result(id, joined_text(content), String::new());
    require!(expected, "No tool call found for function call output with call_id {id}.");
    prompt.end_message();
    content.list().iter().try_for_each(|part| mark(prompt, part))
}

pub fn require_answers(prompt: &Prompt) -> Checked {
    require!(prompt.unanswered().is_empty(), "No tool output found for function call {}.", prompt.unanswered()[0]);
    Ok(())
}

fn mark(prompt: &mut Prompt, part: &Value) -> Checked {
    gateway::check_part(prompt, part)?;
    gateway::mark(prompt, part)?;
    if let Some(marker) = part.get("prompt_cache_breakpoint") {
        require!(
            prompt.model.caching == Caching::MessageEnds,
            "prompt_cache_breakpoint is not supported on this model"
        );
        require!(marker["mode"] == "explicit" && part["type"] != "output_text", "Invalid 'prompt_cache_breakpoint'.");
        prompt.mark(Some(lifetime(&marker["ttl"], prompt.default_lifetime)?));
    }
    Ok(())
}

fn lifetime(ttl: &Value, default: Lifetime) -> Checked<Lifetime> {
    match ttl.text() {
        "" => Ok(default),
        "30m" => Ok(Lifetime::HalfHour),
        "12h" => Ok(Lifetime::HalfDay),
        other => Err(Refusal::new(400, None, format!("Invalid value: '{other}' is not a ttl."))),
    }
}
