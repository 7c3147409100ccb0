//! How a client keeps and edits its history.

use serde_json::{Value, json};

use super::{
    super::{
        Api,
        json::{Json, is_void, keep_only, remove},
    },
    Answer, Client, ToolCall,
};

impl Client {
    pub fn say(&mut self, text: &str) {
        match self.api {
            Api::Converse => self.add_converse_blocks("user", vec![json!({"text": text})]),
            Api::Gemini => self.history.push(json!({"parts": [{"text": text}], "role": "user"})),
            _ => self.history.push(json!({"role": "user", "content": text})),
        }
    }

    pub fn keep(&mut self, answer: &Answer) {
        if answer.stop == "compaction" {
            self.history.clear();
        }
        self.echo(&answer.body);
        self.held = Some((answer.body["id"].text().into(), self.history.len()));
    }

    /// Keeps what a stream had finished before it broke, and answers any calls in it.
    pub fn keep_partial(&mut self, partial: &Value) {
        let mut partial = partial.clone();
        for field in ["/content", "/output", "/output/message/content"] {
            if let Some(blocks) = partial.pointer_mut(field).and_then(Value::as_array_mut) {
                while blocks.pop_if(|block| is_reasoning(block)).is_some() {}
            }
        }
        self.held = None;
        if partial.is_object() {
            self.echo(&partial);
            self.give_results(&self.calls_in(&partial));
        }
    }

    pub fn give_results(&mut self, calls: &[ToolCall]) {
        self.give(calls, |call| format!("{} found 3 records", call.name));
    }

    pub fn give(&mut self, calls: &[ToolCall], result: impl Fn(&ToolCall) -> String) {
        let results = calls.iter().map(|call| match self.api {
            Api::Messages => json!({"type": "tool_result", "tool_use_id": call.id, "content": result(call)}),
            Api::Responses => json!({"type": "function_call_output", "call_id": call.id, "output": result(call)}),
            Api::Chat => json!({"role": "tool", "tool_call_id": call.id, "content": result(call)}),
            Api::Converse => json!({"toolResult": {"toolUseId": call.id, "content": [{"text": result(call)}]}}),
            Api::Gemini => self.gemini_result(&call.id, &call.name, result(call)),
        });
        let results: Vec<_> = results.collect();
        match self.api {
            _ if results.is_empty() => {}
            Api::Messages => self.history.push(json!({"role": "user", "content": results})),
            Api::Responses | Api::Chat => self.history.extend(results),
            Api::Converse => self.add_converse_blocks("user", results),
            Api::Gemini => self.history.push(json!({"parts": results, "role": "user"})),
        }
    }

    /// Removes all reasoning from the history, as a client must after editing what came before it.
    pub fn forget_reasoning(&mut self) {
        self.held = None;
        self.history.retain(|item| !is_reasoning(item));
        let mut history = std::mem::take(&mut self.history);
        for entry in &mut history {
            for part in entry.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten() {
                self.forget_signature(part);
            }
            if entry["type"] != "item_reference" {
                remove(entry, "id");
            }
            if let Some(blocks) = entry.get_mut("content").and_then(Value::as_array_mut) {
                blocks.retain(|block| !is_reasoning(block));
            }
        }
        self.history = history;
    }

    /// Drops everything before the last `turns` user messages, as a sliding window does.
    pub fn trim(&mut self, turns: usize) {
        let spoken = self.history.iter().enumerate().filter(|(_, entry)| self.spoken_in(entry).is_some());
        let start = spoken.map(|(index, _)| index).rev().nth(turns - 1).unwrap_or_default();
        self.history.drain(..start);
        self.held = None;
        if matches!(self.api, Api::Messages | Api::Converse) {
            self.forget_reasoning();
        }
    }

    /// What the user said, if this entry of the history begins with that.
    pub fn spoken_in<'a>(&self, entry: &'a Value) -> Option<&'a str> {
        match self.api {
            _ if entry["role"] != "user" => None,
            Api::Converse => entry["content"][0]["text"].as_str(),
            Api::Gemini => entry["parts"][0]["text"].as_str(),
            _ => entry["content"].as_str(),
        }
    }

    /// Replaces the history with a summary of it.
    pub fn compact(&mut self) {
        let summary = format!("A summary of {} earlier messages: all went well.", self.history.len());
        (self.history, self.held) = (Vec::new(), None);
        self.say(&summary);
    }

    fn echo(&mut self, body: &Value) {
        let message = &body["choices"][0]["message"];
        let mut blocks = match self.api {
            Api::Messages => {
                let content = body["content"].list();
                (0..content.len())
                    .filter(|index| !is_void(content, *index))
                    .map(|index| content[index].clone())
                    .collect()
            }
            Api::Responses => body["output"].list().to_vec(),
            Api::Chat => message["tool_calls"].list().to_vec(),
            Api::Converse => return self.echo_converse(body),
            Api::Gemini => return self.echo_gemini(body),
        };
        blocks.retain(|block| !(self.habits.strips_thinking && is_reasoning(block)) && block["text"] != "");
        blocks.iter_mut().for_each(|block| self.mangle(block));
        match self.api {
            Api::Responses => self.history.extend(blocks),
            Api::Messages if blocks.is_empty() => {}
            Api::Messages => {
                blocks.sort_by_key(|block| self.habits.reorders_blocks && block["type"] == "tool_use");
                self.history.push(json!({"role": "assistant", "content": blocks}));
            }
            Api::Chat if blocks.is_empty() && message["content"].is_null() => {}
            _ => {
                let mut message = message.clone();
                if self.habits.drops_fields {
                    keep_only(&mut message, &["role", "content"]);
                }
                if !blocks.is_empty() {
                    message["tool_calls"] = blocks.into();
                }
                self.history.push(message);
            }
        }
    }

    fn mangle(&self, block: &mut Value) {
        let habits = self.habits;
        if self.api == Api::Responses && habits.item_references {
            *block = json!({"type": "item_reference", "id": block["id"]});
            return;
        }
        if self.api == Api::Responses && (habits.drops_fields || habits.strips_thinking) {
            remove(block, "id");
        }
        if habits.drops_fields && block["type"] != "compaction" {
            keep_only(block, &KNOWN_FIELDS);
        }
        for place in ["/input", "/arguments", "/function/arguments"] {
            match block.pointer_mut(place).filter(|_| habits.respells_arguments) {
                Some(Value::String(written)) => {
                    if let Ok(mut arguments) = serde_json::from_str::<Value>(written) {
                        arguments.sort_all_objects();
                        *written = format!("{arguments:#}");
                    }
                }
                Some(arguments) => arguments.sort_all_objects(),
                None => {}
            }
        }
    }
}

fn is_reasoning(block: &Value) -> bool {
    matches!(block["type"].text(), "thinking" | "reasoning") || block.get("reasoningContent").is_some()
}

const KNOWN_FIELDS: [&str; 15] = [
    "type",
    "id",
    "role",
    "content",
    "text",
    "thinking",
    "signature",
    "name",
    "input",
    "tool_use_id",
    "call_id",
    "arguments",
    "function",
    "summary",
    "encrypted_content",
];
