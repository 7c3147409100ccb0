//! Chat Completions. Models named `deepseek-*` want their reasoning back, and `gemini-*` their thought signatures.
//! Those named `mistral-*` take nothing but the assistant's turn after a tool's result.

use serde_json::{Value, json};

use super::{
    super::json::{Json, append, hash, merged, push},
    Block, Lifetime, Options, Prompt, Stop,
    engine::{Engine, Generated, THOUGHT, pieces},
    gateway, messages, openai,
    prices::Model,
    prompt::{Checked, require},
    schema,
};

pub fn read(options: &Options, body: &Value) -> Checked<Prompt> {
    let mut prompt = openai::begin(body, options.compatible)?;
    if let Some(name) = gateway::claude_name(&prompt.model_name) {
        prompt.model = Model::named(&name);
        prompt.is_behind_gateway = true;
        if !body["tools"].list().is_empty() {
            prompt.push_sized("preamble", name, messages::TOOL_PREAMBLE);
        }
    }
    require!(
        body["stream_options"].is_null() || body["stream"] == true,
        "'stream_options' is only allowed with 'stream'."
    );
    read_tools(&mut prompt, options, body)?;
    require!(!body["messages"].list().is_empty(), "Invalid 'messages': empty array.");
    for (index, message) in body["messages"].list().iter().enumerate() {
        let role = message["role"].text();
        if role == "tool" {
            openai::add_result(&mut prompt, message["tool_call_id"].text(), &message["content"])?;
            gateway::mark(&mut prompt, message)?;
            continue;
        }
        openai::require_answers(&prompt)?;
        let follows_result = index > 0 && body["messages"][index - 1]["role"] == "tool";
        require!(
            !(is_mistral(&prompt.model_name) && follows_result && role != "assistant"),
            "Unexpected role '{role}' after role 'tool'"
        );
        let instructs = matches!(role, "system" | "developer");
        require!(!(options.compatible && instructs && index > 0), "System message must be at the beginning.");
        let calls = message["tool_calls"].list();
        require!(
            !calls.is_empty() || !message["tool_calls"].is_array(),
            "Invalid 'messages[{index}].tool_calls': empty array."
        );
        require!(!calls.is_empty() || !message["content"].is_null(), "Invalid value for 'content': got null.");
        openai::add_message(&mut prompt, role, &message["content"])?;
        if let Some(first) = calls.first() {
            require!(
                !prompt.model_name.starts_with("deepseek") || message["reasoning_content"].is_string(),
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            );
            let signature = first["extra_content"]["google"]["thought_signature"].text();
            let signed =
                signature == thought_signature(first["id"].text()) || signature == "skip_thought_signature_validator";
            require!(
                !prompt.model_name.starts_with("gemini") || signed,
                "Function call is missing a thought_signature in functionCall parts"
            );
        }
        for call in calls {
            let (id, function) = (call["id"].text(), &call["function"]);
            require!(
                options.compatible || id.len() <= 40,
                "Invalid 'messages[{index}].tool_calls[0].id': string too long."
            );
            require!(
                function["arguments"].is_string(),
                "Invalid type for 'messages[{index}].tool_calls[0].function.arguments'."
            );
            prompt.add_call(id, function["name"].text(), function["arguments"].text());
            gateway::mark(&mut prompt, call)?;
        }
        gateway::mark(&mut prompt, message)?;
    }
    if prompt.is_behind_gateway {
        gateway::finish(&mut prompt, body)?;
        if options.drops_gateway_markers {
            for segment in &mut prompt.segments {
                segment.marker = None;
            }
        }
    }
    openai::require_answers(&prompt)?;
    let half_day = prompt.markers().any(|segment| segment.marker == Some(Lifetime::HalfDay));
    require!(!half_day && prompt.default_lifetime != Lifetime::HalfDay, "Chat Completions takes only the ttl '30m'.");
    Ok(prompt)
}

fn read_tools(prompt: &mut Prompt, options: &Options, body: &Value) -> Checked {
    let tools = body["tools"].list();
    require!(
        options.compatible || tools.len() <= 128,
        "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length {} instead.",
        tools.len()
    );
    for (index, tool) in tools.iter().enumerate() {
        let function = &tool[tool["type"].text()];
        require!(openai::is_legal(function["name"].text(), 64), "Invalid 'tools[{index}].function.name'.");
        let defers = tool.get("defer_loading").or(function.get("defer_loading")).is_some();
        require!(options.compatible || !defers, "Unknown parameter: 'tools[{index}].defer_loading'.");
        if !options.compatible {
            schema::check_for_openai(&function["parameters"], format_args!("tools[{index}].function.parameters"))?;
        }
        prompt.add_resident(function, None);
        gateway::mark(prompt, if tool["cache_control"].is_object() { tool } else { function })?;
    }
    let choice = &body["tool_choice"];
    require!(choice.is_null() || !tools.is_empty(), "'tool_choice' is only allowed when 'tools' are specified.");
    prompt.forced = choice["function"]["name"].as_str().map(Into::into);
    for chosen in choice["allowed_tools"]["tools"].list().iter().chain([choice]) {
        let name = chosen["function"]["name"].text();
        require!(
            name.is_empty() || prompt.tools.contains_key(name),
            "Tool choice '{name}' not found in 'tools' parameter."
        );
    }
    Ok(())
}

pub fn write(engine: &mut Engine, generated: Generated) -> Value {
    let Generated { body, prompt, bill, .. } = generated;
    let mut message = json!({"role": "assistant", "content": null});
    if prompt.model_name.starts_with("deepseek") {
        message["reasoning_content"] = THOUGHT.into();
    }
    for block in generated.blocks {
        match block {
            Block::Text(text) => append(&mut message["content"], &text),
            Block::Call(name, arguments) => {
                let id = engine.id("call_");
                let mut call =
                    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
                if prompt.model_name.starts_with("gemini") && message["tool_calls"].is_null() {
                    call["extra_content"] = json!({"google": {"thought_signature": thought_signature(&id)}});
                }
                push(&mut message["tool_calls"], call);
            }
            Block::Raw(fields) => message = merged(message, fields),
            _ => {}
        }
    }
    let finish_reason = match generated.stop {
        Stop::ToolUse => "tool_calls",
        Stop::MaxTokens => "length",
        _ => "stop",
    };
    let choice = |index: u64| json!({"index": index, "message": message, "finish_reason": finish_reason});
    let mut completion = json!({
        "id": engine.id("chatcmpl-"), "object": "chat.completion", "created": 1_800_000_000, "model": prompt.model_name,
        "choices": (0..body["n"].count().clamp(1, 8)).map(choice).collect::<Value>(),
        "usage": {
            "prompt_tokens": bill.prompt(),
            "completion_tokens": bill.of("output"),
            "total_tokens": bill.prompt() + bill.of("output"),
            "prompt_tokens_details": {"cached_tokens": bill.of("cache_read"), "cache_write_tokens": bill.written()},
        },
    });
    if prompt.is_behind_gateway {
        completion["usage"] = merged(completion["usage"].take(), json!({"cost": bill.dollars, "is_byok": false}));
    }
    completion
}

pub fn stream(completion: &Value, body: &Value) -> Vec<Value> {
    let model = body["model"].text();
    let is_asked = body["stream_options"]["include_usage"] == true;
    let with_usage = (is_asked || streams_usage_unasked(model)) && completion["usage"].is_object();
    let chunk = |choices: Value, usage: &Value| {
        let mut chunk = json!({
            "id": completion["id"], "object": "chat.completion.chunk", "created": completion["created"],
            "model": completion["model"], "choices": choices,
        });
        if with_usage {
            chunk["usage"] = usage.clone();
        }
        chunk
    };
    let mut chunks = Vec::new();
    for choice in completion["choices"].list() {
        let mut add = |delta: Value, finish: &Value| {
            chunks.push(chunk(
                json!([{"index": choice["index"], "delta": delta, "finish_reason": finish}]),
                &Value::Null,
            ));
        };
        add(json!({"role": "assistant", "content": ""}), &Value::Null);
        for field in ["reasoning_content", "content"] {
            pieces(choice["message"][field].text())
                .into_iter()
                .for_each(|piece| add(json!({field: piece}), &Value::Null));
        }
        for (index, call) in choice["message"]["tool_calls"].list().iter().enumerate() {
            let mut opening = merged(json!({"index": index}), call.clone());
            opening["function"]["arguments"] = "".into();
            add(json!({"tool_calls": [opening]}), &Value::Null);
            for piece in pieces(call["function"]["arguments"].text()) {
                add(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}), &Value::Null);
            }
        }
        add(json!({}), &choice["finish_reason"]);
    }
    if with_usage {
        match chunks.last_mut() {
            Some(finishing) if is_mistral(model) => finishing["usage"] = completion["usage"].clone(),
            _ => chunks.push(chunk(json!([]), &completion["usage"])),
        }
    }
    chunks
}

/// Mistral puts usage in the chunk that finishes the reply. OpenRouter, whose models are named `vendor/model`, puts it
/// in a chunk of its own.
pub fn streams_usage_unasked(model: &str) -> bool {
    is_mistral(model) || model.contains('/')
}

fn is_mistral(model: &str) -> bool {
    model.starts_with("mistral")
}

fn thought_signature(call_id: &str) -> String {
    format!("signed{:x}", hash(call_id))
}
