//! A client of Gemini. Unless its habits say otherwise, it acts as Google's Python SDK does.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    super::{
        Response,
        json::{Json, append, merged, push, remove},
    },
    Client,
};

const PLACEHOLDER: &str = "skip_thought_signature_validator";
/// The member of a gathered reply that has the parts of each chunk. It is the client's own note, and not Gemini's.
const CHUNKS: &str = "partsOfEachChunk";

impl Client {
    pub(super) fn gemini_request(&self) -> Value {
        let mut body = json!({"generationConfig": {"maxOutputTokens": 4096}});
        body["contents"] = self.history.clone().into();
        if !self.system.is_empty() {
            body["systemInstruction"] = json!({"parts": [{"text": self.system}], "role": "user"});
        }
        let mut tools = self.tools_json();
        let built_in = tools.split_off(self.tools.len());
        for declaration in &mut tools {
            let mut schema = remove(declaration, "parametersJsonSchema").unwrap_or_default();
            let mut name = if self.habits.like_javascript { "parametersJsonSchema" } else { "parameters_json_schema" };
            if self.habits.open_api_schemas {
                to_open_api(&mut schema);
                name = "parameters";
            }
            declaration[name] = schema;
        }
        let group_size = if self.habits.spreads_declarations { 1 } else { tools.len().max(1) };
        for group in tools.chunks(group_size) {
            let mut entry = json!({});
            entry["functionDeclarations"] = group.into();
            push(&mut body["tools"], entry);
        }
        for tool in built_in {
            push(&mut body["tools"], tool);
        }
        body = merged(body, self.extra.clone());
        if self.habits.snake_case {
            to_snake_case(&mut body);
        }
        body
    }

    pub(super) fn echo_gemini(&mut self, reply: &Value) {
        let habits = self.habits;
        let mut entries = vec![parts(reply).list().to_vec()];
        if !habits.like_javascript && reply[CHUNKS].is_array() {
            entries = reply[CHUNKS].list().iter().map(|parts| parts.list().to_vec()).collect();
        }
        for mut parts in entries.into_iter().filter(|parts| !parts.is_empty()) {
            for part in &mut parts {
                if let Some(signature) = part.get_mut("thoughtSignature").filter(|_| !habits.like_javascript) {
                    *signature = signature.text().replace('+', "-").replace('/', "_").into();
                }
                if habits.strips_thinking {
                    self.forget_signature(part);
                }
                let Some(call) = part.get_mut("functionCall") else { continue };
                if habits.drops_fields {
                    remove(call, "id");
                }
                if habits.respells_arguments {
                    call["args"].sort_all_objects();
                }
            }
            self.history.push(json!({"parts": parts, "role": "model"}));
        }
    }

    /// A call must stay signed, so it gets the placeholder: as text from JavaScript, and as base64 from Python.
    pub(super) fn forget_signature(&self, part: &mut Value) {
        if remove(part, "thoughtSignature").is_some() && part.get("functionCall").is_some() {
            let encoded = BASE64_STANDARD.encode(PLACEHOLDER);
            part["thoughtSignature"] = if self.habits.like_javascript { PLACEHOLDER } else { &encoded }.into();
        }
    }

    pub(super) fn gemini_result(&self, id: &str, name: &str, text: String) -> Value {
        let mut result = json!({"name": name, "response": {"output": text}});
        if !id.is_empty() && !self.habits.drops_fields {
            result["id"] = id.into();
        }
        json!({"functionResponse": result})
    }
}

pub fn parts(reply: &Value) -> &Value {
    &reply["candidates"][0]["content"]["parts"]
}

pub fn check_usage(usage: &Value) {
    let parts = ["promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount", "toolUsePromptTokenCount"];
    let sum: u64 = parts.iter().map(|part| usage[part].count()).sum();
    assert_eq!(usage["totalTokenCount"].count(), sum, "the total is not the sum of its parts: {usage}");
}

/// The reply so far, and whether it is whole.
pub fn gather(response: &Response, is_json_array: bool) -> (Value, bool) {
    let wanted = if is_json_array { "application/json" } else { "text/event-stream" };
    assert!(response.header("content-type").is_some_and(|kind| kind.starts_with(wanted)), "{response:?}");
    let chunks = if is_json_array { array_elements(response) } else { server_sent(&response.text()) };
    let mut reply = json!({"candidates": [{"content": {"role": "model", "parts": []}}], "usageMetadata": {}});
    for mut chunk in chunks {
        if chunk["error"].is_object() {
            return (reply, false);
        }
        assert!(chunk != json!({}), "an empty chunk reaches the SDK's caller");
        assert!(reply["responseId"].is_null() || reply["responseId"] == chunk["responseId"], "another id: {chunk}");
        let new_parts = parts(&chunk).list().to_vec();
        assert!(new_parts.is_empty() || reply["candidates"][0]["finishReason"].is_null(), "after the end: {chunk}");
        for part in &new_parts {
            add_part(&mut reply["candidates"][0]["content"]["parts"], part);
        }
        push(&mut reply[CHUNKS], new_parts.into());
        let mut candidate = remove(&mut chunk, "candidates").unwrap_or_default()[0].clone();
        remove(&mut candidate, "content");
        reply["candidates"][0] = merged(reply["candidates"][0].take(), candidate);
        // Each count keeps its last value.
        let usage = merged(reply["usageMetadata"].take(), chunk["usageMetadata"].take());
        reply = merged(reply, chunk);
        reply["usageMetadata"] = usage;
    }
    let is_whole = reply["candidates"][0]["finishReason"].is_string() || reply["promptFeedback"].is_object();
    (reply, is_whole)
}

/// Text joins the text before it, unless both are signed.
fn add_part(parts: &mut Value, part: &Value) {
    let continues = |last: &&mut Value| {
        last["text"].is_string()
            && part["text"].is_string()
            && last["thought"] == part["thought"]
            && (last["thoughtSignature"].is_null() || part["thoughtSignature"].is_null())
    };
    match parts.as_array_mut().and_then(|parts| parts.last_mut()).filter(continues) {
        Some(last) => {
            append(&mut last["text"], part["text"].text());
            if let Some(signature) = part.get("thoughtSignature") {
                last["thoughtSignature"] = signature.clone();
            }
        }
        None if *part == json!({"text": ""}) => {}
        None => push(parts, part.clone()),
    }
}

/// Google's Python SDK passes over blank lines, and raises on a comment, an `event:` line or `[DONE]`.
fn server_sent(text: &str) -> Vec<Value> {
    let mut chunks = Vec::new();
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n') && !line.trim().is_empty()) {
        let data = line.strip_prefix("data: ");
        let chunk = serde_json::from_str::<Value>(data.unwrap_or(line)).unwrap_or_default();
        assert!(chunk.is_object() && (data.is_some() || chunk["error"].is_object()), "google-genai raises on {line:?}");
        chunks.push(chunk);
    }
    chunks
}

/// The complete elements of an array that may have been cut. One that was closed must be JSON.
fn array_elements(response: &Response) -> Vec<Value> {
    if response.cut.is_none() && response.body.trim_ascii_end().ends_with(b"]") {
        return response.json().as_array().expect("a JSON array").clone();
    }
    let (text, mut elements) = (response.text(), Vec::new());
    let mut rest = text.as_str();
    loop {
        rest = rest.trim_start_matches(['[', ',', ' ', '\r', '\n']);
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let Some(Ok(element)) = values.next() else { return elements };
        elements.push(element);
        rest = &rest[values.byte_offset()..];
    }
}

fn to_open_api(schema: &mut Value) {
    remove(schema, "additionalProperties");
    if let Some(kind) = schema.get_mut("type") {
        *kind = kind.text().to_uppercase().into();
    }
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(to_open_api);
    }
}

fn to_snake_case(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(to_snake_case),
        Value::Object(members) => {
            for (key, mut member) in std::mem::take(members) {
                let mut name = String::new();
                for letter in key.chars() {
                    if letter.is_ascii_uppercase() {
                        name.push('_');
                    }
                    name.push(letter.to_ascii_lowercase());
                }
                if !matches!(name.as_str(), "args" | "response" | "parameters_json_schema") {
                    to_snake_case(&mut member);
                }
                members.insert(name, member);
            }
        }
        _ => {}
    }
}
