//! Validates a Gemini request, already spelled in camel case, and renders its prompt.

use serde_json::{Value, json};

use super::{
    super::{
        super::{Route, json::Json},
        Prompt,
        engine::THOUGHT,
        prices::tokens_in,
        prompt::{Checked, require},
    },
    is_call, signature,
};

pub fn render(body: &Value, model: &str, route: Route) -> Checked<Prompt> {
    check_fields(body, &REQUEST_FIELDS, "the request")?;
    let contents = body["contents"].list();
    require!(!contents.is_empty(), "* GenerateContentRequest.contents: contents is not specified");
    let prompt = render_prefix(body, model, route)?;
    require!(
        prompt.unanswered().is_empty() && contents.last().is_some_and(|last| last["role"] != "model"),
        "Please ensure that multiturn requests end with a user role or a function response."
    );
    Ok(prompt)
}

/// Renders what may be only the beginning of a request, as an explicit cache is.
pub fn render_prefix(body: &Value, model: &str, route: Route) -> Checked<Prompt> {
    let mut prompt = Prompt::new(&json!({"model": model}))?;
    prompt.model.cache_step = CACHE_STEP;
    prompt.structured = body["generationConfig"]["responseMimeType"] == "application/json";
    prompt.push_sized("settings", format!("{route:?} {model}"), 0);
    for part in body["systemInstruction"]["parts"].list() {
        prompt.add_text("system", part["text"].text());
    }
    add_tools(&mut prompt, body)?;

    let contents = body["contents"].list();
    for (index, entry) in contents.iter().enumerate() {
        check_fields(entry, &["role", "parts"], "contents")?;
        require!(matches!(entry["role"].text(), "" | "user" | "model"), "Please use a valid role: user, model.");
        require!(!entry["parts"].list().is_empty(), "contents[{index}].parts: contents.parts must not be empty.");
        for part in entry["parts"].list() {
            check_fields(part, &PART_FIELDS, "parts")?;
        }
    }
    let is_ordinary = |entry: &Value| !is_model(entry) && entry["parts"].list().iter().any(|part| !is_result(part));
    let turn_start = contents.iter().rposition(is_ordinary).unwrap_or_default();
    let (mut index, mut calls) = (0, Vec::new());
    // A client that keeps each streamed chunk sends one step of the model as several entries.
    for step in contents.chunk_by(|first, second| is_model(first) && is_model(second)) {
        let parts: Vec<_> = step.iter().flat_map(|entry| entry["parts"].list()).collect();
        if is_model(&step[0]) {
            let first_call = parts.iter().find(|part| is_call(part));
            let is_checked = index > turn_start && !model.starts_with("gemini-2");
            require!(
                !is_checked || first_call.is_none_or(|part| part["thoughtSignature"].is_string()),
                "Function call is missing a thought_signature in functionCall parts, at position {index}."
            );
            calls = add_model_step(&mut prompt, &parts, route)?;
        } else {
            add_user_entry(&mut prompt, &parts, &std::mem::take(&mut calls))?;
        }
        index += step.len();
    }
    Ok(prompt)
}

fn add_tools(prompt: &mut Prompt, body: &Value) -> Checked {
    let config = &body["toolConfig"]["functionCallingConfig"];
    prompt.calls_forbidden = config["mode"] == "NONE";
    for (group, entry) in body["tools"].list().iter().enumerate() {
        require!(
            entry.as_object().is_some_and(|members| !members.is_empty()) && entry["functionDeclarations"] != json!([]),
            "tools[{group}].tool_type: required one_of 'tool_type' must have one initialized field"
        );
        if entry["functionDeclarations"].is_null() {
            prompt.add_opaque(entry);
        }
        for (index, declaration) in entry["functionDeclarations"].list().iter().enumerate() {
            let place = format!("tools[{group}].function_declarations[{index}]");
            check_declaration(declaration, &place)?;
            let name = declaration["name"].text();
            require!(!prompt.tools.contains_key(name), "Duplicate function declaration found: {name}");
            let mut tool = json!({"name": name, "description": declaration["description"]});
            tool["parameters"] = declaration.get("parametersJsonSchema").unwrap_or(&declaration["parameters"]).clone();
            prompt.add_resident(&tool, None);
        }
    }
    let allowed = config["allowedFunctionNames"].list();
    require!(
        allowed.is_empty() || matches!(config["mode"].text(), "ANY" | "VALIDATED"),
        "Please set allowed_function_names only when function calling mode is ANY."
    );
    require!(
        allowed.iter().all(|name| prompt.tools.contains_key(name.text())),
        "allowed_function_names must be a subset of the provided function_declarations."
    );
    if config["mode"] == "ANY" {
        prompt.forced = allowed.first().map(|name| name.text().into());
    }
    Ok(())
}

fn check_declaration(declaration: &Value, place: &str) -> Checked {
    check_fields(declaration, &DECLARATION_FIELDS, place)?;
    let name = declaration["name"].text();
    let is_legal = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte));
    require!(is_legal && name.len() <= 128, "{place}.name: Invalid function name.");
    let Some(parameters) = declaration.get("parameters") else { return Ok(()) };
    require!(
        declaration.get("parametersJsonSchema").is_none(),
        "{place}: parameters and parameters_json_schema are mutually exclusive."
    );
    check_open_api(parameters, &format!("{place}.parameters"))
}

/// `parameters` holds a subset of OpenAPI, which has no way to declare a free-form object.
fn check_open_api(schema: &Value, place: &str) -> Checked {
    check_fields(schema, &OPEN_API_FIELDS.split(' ').collect::<Vec<_>>(), place)?;
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let is_object = property["type"].text().eq_ignore_ascii_case("object");
        require!(
            !is_object || property["properties"].as_object().is_some_and(|inner| !inner.is_empty()),
            "{place}.properties[{key}].properties: should be non-empty for OBJECT type"
        );
        check_open_api(property, place)?;
    }
    schema.get("items").into_iter().chain(schema["anyOf"].list()).try_for_each(|part| check_open_api(part, place))
}

/// Returns each call, with the id by which the prompt knows it.
fn add_model_step<'a>(prompt: &mut Prompt, parts: &[&'a Value], route: Route) -> Checked<Vec<(String, &'a Value)>> {
    prompt.push_sized("role", "assistant".into(), 0);
    for signature in parts.iter().filter_map(|part| part["thoughtSignature"].as_str()) {
        if let Some(thought) = signature::check(route, signature)? {
            prompt.push_sized("thinking", thought, tokens_in(THOUGHT));
        }
    }
    let spoken: Vec<_> = parts.iter().filter(|part| part["thought"] != true && part["text"] != "").collect();
    let mut calls = Vec::new();
    for run in spoken.chunk_by(|first, second| first["text"].is_string() && second["text"].is_string()) {
        require!(!is_result(run[0]), "A function response must be in a user turn.");
        if let Some(call) = run[0].get("functionCall") {
            let id = call["id"].as_str().map_or_else(|| format!("call {}", prompt.entries.len()), Into::into);
            prompt.add_call(&id, call["name"].text(), &call.get("args").unwrap_or(&json!({})).to_string());
            calls.push((id, call));
        } else if run[0]["text"].is_string() {
            prompt.add_text("assistant", &run.iter().map(|part| part["text"].text()).collect::<String>());
        } else {
            prompt.add_opaque(run[0]);
        }
    }
    Ok(calls)
}

fn add_user_entry(prompt: &mut Prompt, parts: &[&Value], calls: &[(String, &Value)]) -> Checked {
    let results = parts.iter().filter(|part| is_result(part)).count();
    let has_extra_parts = results > 0 && results < parts.len() && prompt.model_name.starts_with("gemini-2");
    require!(
        results == calls.len() && !has_extra_parts,
        "Please ensure that the number of function response parts is equal to the number of function call parts of \
         the function call turn."
    );
    prompt.push_sized("role", "user".into(), 0);
    let mut answered = 0;
    for part in parts {
        require!(!is_call(part), "Please ensure that function call turn comes immediately after a user turn.");
        if let Some(result) = part.get("functionResponse") {
            let (id, call) = &calls[answered];
            answered += 1;
            let has_other_id = result["id"].is_string() && call["id"].is_string() && result["id"] != call["id"];
            require!(
                result["name"] == call["name"] && !has_other_id,
                "The function response {} does not match the function call {} in its place.",
                result["name"],
                call["name"]
            );
            require!(result["response"].is_object(), "Invalid value at 'function_response.response': not a Struct");
            prompt.add_result(id, result_text(&result["response"]), String::new());
        } else if let Some(text) = part["text"].as_str() {
            prompt.add_text("user", text);
        } else {
            prompt.add_opaque(part);
        }
    }
    Ok(())
}

/// A response of nothing but strings reads as those strings, and any other as its JSON.
fn result_text(response: &Value) -> String {
    let members = response.as_object().into_iter().flatten();
    let texts: Option<Vec<_>> = members.map(|(_, member)| member.as_str()).collect();
    texts.map_or_else(|| response.to_string(), |texts| texts.join("\n"))
}

/// A field that begins with `future` stands for one that Gemini has gained and the proxy does not know.
fn check_fields(object: &Value, known: &[&str], place: &str) -> Checked {
    for (name, _) in object.as_object().into_iter().flatten() {
        require!(
            known.contains(&name.as_str()) || name.starts_with("future"),
            "Invalid JSON payload received. Unknown name \"{name}\" at '{place}': Cannot find field."
        );
    }
    Ok(())
}

fn is_model(entry: &Value) -> bool {
    entry["role"] == "model"
}

fn is_result(part: &Value) -> bool {
    part.get("functionResponse").is_some()
}

/// Implicit hits are partial, and have been seen to grow in steps of about this many tokens.
const CACHE_STEP: u64 = 2048;
const REQUEST_FIELDS: [&str; 11] = [
    "model",
    "contents",
    "systemInstruction",
    "tools",
    "toolConfig",
    "generationConfig",
    "safetySettings",
    "labels",
    "serviceTier",
    "cacheControl",
    "continuationToken",
];
const DECLARATION_FIELDS: [&str; 7] =
    ["name", "description", "parameters", "parametersJsonSchema", "response", "responseJsonSchema", "behavior"];
const PART_FIELDS: [&str; 11] = [
    "text",
    "thought",
    "thoughtSignature",
    "functionCall",
    "functionResponse",
    "inlineData",
    "fileData",
    "executableCode",
    "codeExecutionResult",
    "videoMetadata",
    "mediaResolution",
];
const OPEN_API_FIELDS: &str = "type format title description nullable enum items minItems maxItems properties required \
    minProperties maxProperties minLength maxLength pattern example anyOf propertyOrdering default minimum maximum";
