//! A client of Converse, which reads streams as boto3's callers do.

use serde_json::{Value, json};

use super::{
    super::json::{Json, append, keep_only, merged, push, remove},
    Client,
};

impl Client {
    pub(super) fn converse_request(&self) -> Value {
        let point = json!({"cachePoint": {"type": "default"}});
        let mut body = json!({"inferenceConfig": {"maxTokens": 4096}});
        body["messages"] = self.history.clone().into();
        if !self.system.is_empty() {
            body["system"] = json!([{"text": self.system}]);
            if self.habits.marks {
                push(&mut body["system"], point.clone());
            }
        }
        if self.habits.marks && self.history.last().is_some_and(|last| last["role"] == "user") {
            push(&mut body["messages"][self.history.len() - 1]["content"], point);
        }
        let tools = self.tools_json();
        if !tools.is_empty() {
            body["toolConfig"]["tools"] = tools.into();
        }
        body
    }

    /// Roles must alternate, so blocks join the last message if that has their role.
    pub fn add_converse_blocks(&mut self, role: &str, blocks: Vec<Value>) {
        for block in blocks {
            match self.history.last_mut().filter(|last| last["role"] == role) {
                Some(last) => push(&mut last["content"], block),
                None => self.history.push(json!({"role": role, "content": [block]})),
            }
        }
    }

    pub(super) fn echo_converse(&mut self, reply: &Value) {
        let habits = self.habits;
        let mut blocks = content(reply).list().to_vec();
        blocks.retain(|block| !(habits.strips_thinking && block.get("reasoningContent").is_some()));
        blocks.sort_by_key(|block| habits.reorders_blocks && block.get("toolUse").is_some());
        for call in blocks.iter_mut().filter_map(|block| block.get_mut("toolUse")) {
            if habits.drops_fields {
                keep_only(call, &["toolUseId", "name", "input"]);
            }
            if habits.respells_arguments {
                call["input"].sort_all_objects();
            }
        }
        self.add_converse_blocks("assistant", blocks);
    }
}

pub fn content(reply: &Value) -> &Value {
    &reply["output"]["message"]["content"]
}

pub fn check_usage(usage: &Value) {
    let parts = ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens"];
    let sum: u64 = parts.iter().map(|part| usage[part].count()).sum();
    assert_eq!(usage["totalTokens"].count(), sum, "the total is not the sum of its parts: {usage}");
    for (name, twin) in
        [("cacheReadInputTokens", "cacheReadInputTokenCount"), ("cacheWriteInputTokens", "cacheWriteInputTokenCount")]
    {
        assert!(usage.get(twin).is_none_or(|count| *count == usage[name]), "two counts disagree: {usage}");
    }
}

/// The reply so far, and whether it is whole. Events of an unknown type are skipped, as boto3 skips them.
pub fn gather(events: Vec<(String, Value)>) -> (Value, bool) {
    let (mut reply, mut open, mut input) = (Value::Null, None::<Value>, String::new());
    for (kind, mut event) in events.into_iter().filter(|(kind, _)| EVENTS.contains(&kind.as_str())) {
        remove(&mut event, "p");
        let is_in_place = reply.is_null() == (kind == "messageStart")
            && reply["stopReason"].is_string() == (kind == "metadata")
            && reply["metrics"].is_null();
        assert!(is_in_place, "an event out of place: {kind} {event}");
        if kind.starts_with("contentBlock") {
            assert_eq!(event["contentBlockIndex"], content(&reply).list().len(), "indexes skip or repeat: {event}");
        }
        match (kind.as_str(), &mut open) {
            ("messageStart", None) => reply = json!({"output": {"message": {"role": event["role"], "content": []}}}),
            ("contentBlockStart", None) => {
                assert!(event["start"]["toolUse"].is_object(), "only a call has a start: {event}");
                open = Some(event["start"].take());
            }
            ("contentBlockDelta", open) => add_delta(open.get_or_insert(json!({})), &event["delta"], &mut input),
            ("contentBlockStop", Some(block)) => {
                if let Some(call) = block.get_mut("toolUse") {
                    let written = if input.is_empty() { "{}".into() } else { std::mem::take(&mut input) };
                    call["input"] = serde_json::from_str(&written).expect("arguments that are JSON");
                }
                push(&mut reply["output"]["message"]["content"], open.take().into());
            }
            ("messageStop" | "metadata", None) => reply = merged(reply, event),
            _ => panic!("an event out of place: {kind} {event}"),
        }
    }
    let is_whole = reply["metrics"].is_object();
    (reply, is_whole)
}

fn add_delta(block: &mut Value, delta: &Value, input: &mut String) {
    let reasoning = &delta["reasoningContent"];
    if let Some(fragment) = delta["toolUse"]["input"].as_str() {
        assert!(block["toolUse"].is_object(), "arguments for a call that has not started");
        *input += fragment;
    } else if let Some(text) = delta["text"].as_str() {
        append(&mut block["text"], text);
    } else if let Some(field) = ["text", "signature"].into_iter().find(|field| reasoning[field].is_string()) {
        append(&mut block["reasoningContent"]["reasoningText"][field], reasoning[field].text());
    } else {
        *block = merged(block.take(), delta.clone());
    }
    assert!(block.as_object().is_some_and(|members| members.len() == 1), "a delta for another kind of block: {delta}");
}

const EVENTS: [&str; 6] =
    ["messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata"];
