//! Writes a client's next request.

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};

use super::{
    super::{
        Api, catalog,
        json::{hash, merged},
        provider::{GATEWAY_CLAUDE, vendors_name},
    },
    Client,
};

impl Client {
    pub fn request(&self) -> Value {
        match self.api {
            Api::Converse => {
                let mut body = merged(self.converse_request(), self.extra.clone());
                // A choice of tool stands beside the tools, and must not replace them.
                if self.extra.get("toolConfig").is_some() && body["toolConfig"]["tools"].is_null() {
                    body["toolConfig"]["tools"] = self.tools_json().into();
                }
                body
            }
            Api::Gemini => self.gemini_request(),
            _ => self.wrap(self.vendor_request()),
        }
    }

    fn vendor_request(&self) -> Value {
        let held = self.held.as_ref().filter(|_| self.habits.server_state && self.api != Api::Chat);
        let mut history = self.history[held.map_or(0, |(_, length)| *length)..].to_vec();
        let mut body = json!({"model": self.model});
        match self.api {
            Api::Messages => {
                body["max_tokens"] = 4096.into();
                match held {
                    Some((id, _)) => body["thread"] = json!({"type": "continue", "previous_message_id": id}),
                    None if self.habits.server_state => body["thread"] = json!({"type": "create"}),
                    None => {}
                }
                if held.is_none() && !self.system.is_empty() {
                    body["system"] = self.marked(self.system.as_str().into());
                }
                if let Some(last) = history.last_mut().filter(|last| last["role"] == "user") {
                    last["content"] = self.marked(last["content"].take());
                }
            }
            Api::Responses => {
                body["store"] = (self.habits.server_state || self.habits.item_references).into();
                if let Some((id, _)) = held {
                    body["previous_response_id"] = id.as_str().into();
                }
                if self.habits.server_state {
                    body["instructions"] = self.system.as_str().into();
                } else if !self.system.is_empty() {
                    history
                        .insert(0, json!({"role": "developer", "content": self.marked(self.system.as_str().into())}));
                }
            }
            _ => {
                if !self.system.is_empty() {
                    history.insert(0, json!({"role": "system", "content": self.system}));
                }
                if self.model == GATEWAY_CLAUDE {
                    let last = history.len().saturating_sub(1);
                    for (at, message) in history.iter_mut().enumerate() {
                        if (at == 0 && message["role"] == "system") || (at == last && message["role"] != "assistant") {
                            message["content"] = self.marked(message["content"].take());
                        }
                    }
                }
                if self.stream && !self.habits.skips_usage {
                    body["stream_options"] = json!({"include_usage": true});
                }
            }
        }
        let tools = self.tools_json();
        if !tools.is_empty() && (self.api != Api::Messages || held.is_none()) {
            body["tools"] = tools.into();
        }
        body[if self.api == Api::Responses { "input" } else { "messages" }] = history.into();
        if self.stream {
            body["stream"] = true.into();
        }
        merged(body, self.extra.clone())
    }

    /// Makes the model call this tool from now on.
    pub fn force(&mut self, tool: &str) {
        let field = if matches!(self.api, Api::Converse | Api::Gemini) { "toolConfig" } else { "tool_choice" };
        self.extra[field] = match self.api {
            Api::Messages => json!({"type": "tool", "name": tool}),
            Api::Responses => json!({"type": "function", "name": tool}),
            Api::Chat => json!({"type": "function", "function": {"name": tool}}),
            Api::Converse => json!({"toolChoice": {"tool": {"name": tool}}}),
            Api::Gemini => json!({"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [tool]}}),
        };
    }

    pub(super) fn tools_json(&self) -> Vec<Value> {
        let mut tools: Vec<_> = self.tools.iter().map(|tool| tool.to_json(self.api)).collect();
        if self.habits.shuffles_tools {
            let mut random =
                StdRng::seed_from_u64(hash((&self.history.first().map(Value::to_string), self.history.len())));
            tools.shuffle(&mut random);
            tools.iter_mut().for_each(|tool| catalog::shuffle_keys(tool, &mut random));
        }
        tools.extend(self.typed_tools.iter().cloned());
        tools
    }

    /// A string that gains a marker turns into a list, and back when it loses it, as in Claude Code.
    fn marked(&self, mut content: Value) -> Value {
        let (kind, marker) = match self.api {
            _ if !self.habits.marks => return content,
            Api::Messages | Api::Chat => ("text", json!({"cache_control": {"type": "ephemeral"}})),
            _ if vendors_name(&self.model).starts_with("gpt-6") => {
                ("input_text", json!({"prompt_cache_breakpoint": {"mode": "explicit"}}))
            }
            _ => return content,
        };
        if content.is_string() {
            content = json!([{"type": kind, "text": content}]);
        }
        if let Some(last) = content.as_array_mut().and_then(|blocks| blocks.last_mut()) {
            *last = merged(last.take(), marker);
        }
        content
    }
}
