//! Validates a Messages request and renders its prompt.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::super::{
    super::json::{Json, hash, is_void, joined_text, parts},
    Entry, Lifetime, Prompt,
    prices::tokens_in,
    prompt::{Checked, Refusal, Seen, require},
    schema,
};

struct Renderer<'a> {
    prompt: Prompt,
    betas: &'a BTreeSet<&'a str>,
    declared: HashMap<&'a str, &'a Value>,
    compatible: bool,
    drops: bool,
    markers: Vec<Lifetime>,
    /// A marker so far has had a scope other than `global`.
    has_narrow_marker: bool,
    /// The ids of the calls that the model's code made.
    programmatic_calls: Vec<String>,
    /// The texts that the next user message clears.
    reminders: Vec<String>,
    /// The tools and the number of entries before the first message, which is all that outlasts a compaction.
    head: Option<(BTreeMap<String, Seen>, usize)>,
    /// The block being read, as errors name it.
    place: (usize, usize),
}

pub fn render(body: &Value, betas: &BTreeSet<&str>, compatible: bool) -> Checked<Prompt> {
    let binding = &body["thinking"]["block_binding"];
    let controls = betas.contains("thinking-binding-controls-2026-08-01");
    let thinking_on = matches!(body["thinking"]["type"].text(), "adaptive" | "enabled");
    require!(binding.is_null() || controls && thinking_on, "thinking.block_binding: Extra inputs are not permitted");
    let mut renderer = Renderer::new(Prompt::new(body)?, betas);
    (renderer.compatible, renderer.drops) = (compatible, binding["prefix_mismatch_behavior"] == "drop_block");
    renderer.tools(body)?;
    for (index, block) in parts(&body["system"]).iter().enumerate() {
        if index > 0 || !block["text"].text().starts_with("x-anthropic-billing-header:") {
            renderer.block("system", block)?;
        }
    }
    renderer.settings(body)?;
    let continues = body["resumption"]["token"].is_string()
        || body["fallback_credit_token"].is_string()
        || body["compaction"].is_object();
    renderer.place_compactions(body["messages"].list())?;
    renderer.messages(body["messages"].list(), continues)?;
    renderer.finish(body)
}

/// The signature of a thinking block that follows `before` in the reply to this prompt.
pub fn sign(prompt: &Prompt, body: &Value, before: &[Value], thought: &str, nonce: &str) -> String {
    let betas = BTreeSet::new();
    let mut renderer = Renderer::new(Prompt::new(body).expect("a validated request"), &betas);
    let reply = &mut renderer.prompt;
    (reply.bound, reply.last_signature) = (prompt.bound, prompt.last_signature);
    reply.pending_server_call.clone_from(&prompt.pending_server_call);
    if body["messages"].list().last().is_some_and(|message| message["role"] != "assistant") {
        reply.bind("assistant");
    }
    for block in before {
        let _ = renderer.block("assistant", block);
    }
    let (bound, previous) =
        (hash((renderer.prompt.bound, thought)), renderer.prompt.last_signature.unwrap_or_default());
    let fallback = before.iter().rfind(|block| block["type"] == "fallback");
    let model = fallback.map_or(prompt.model_name.as_str(), |block| block["to"]["model"].text());
    format!("{bound:016x}/{previous:016x}/{:08x}/{nonce}", hash(model) as u32)
}

impl<'a> Renderer<'a> {
    fn new(prompt: Prompt, betas: &'a BTreeSet<&'a str>) -> Renderer<'a> {
        let (declared, compatible, drops, markers, place) = Default::default();
        let (has_narrow_marker, programmatic_calls, reminders, head) = Default::default();
        Renderer {
            prompt,
            betas,
            declared,
            compatible,
            drops,
            markers,
            has_narrow_marker,
            programmatic_calls,
            reminders,
            head,
            place,
        }
    }

    fn tools(&mut self, body: &'a Value) -> Checked {
        let tools = body["tools"].list();
        let deferred = tools.iter().filter(|tool| tool["defer_loading"] == true).count();
        require!(
            deferred == 0 || self.prompt.model.defers,
            "tools.0.custom.defer_loading: Extra inputs are not permitted"
        );
        require!(deferred <= 10_000, "At most 10000 tools can be deferred.");
        require!(
            deferred == 0 || deferred < tools.len(),
            "At least one tool must have defer_loading=false. All tools cannot be deferred."
        );
        if !self.compatible {
            schema::check_strict_limits(tools, &self.prompt.model_name)?;
        }
        let preamble = if tools.is_empty() { 0 } else { super::TOOL_PREAMBLE + 93 * u64::from(deferred > 0) };
        self.prompt.push_sized("preamble", format!("{} {preamble}", self.prompt.model_name), preamble);
        for (index, tool) in tools.iter().enumerate() {
            let name = tool["name"].as_str().unwrap_or(tool["type"].text());
            require!(super::super::openai::is_legal(name, 128), "tools.{index}.name: String should match the pattern");
            require!(
                self.declared.insert(name, tool).is_none() || tool["name"].is_null(),
                "tools: Tool names must be unique."
            );
            let custom = matches!(tool["type"].text(), "" | "custom");
            require!(!custom || tool["input_schema"].is_object(), "tools.{index}.custom.input_schema: Field required");
            if !self.compatible {
                schema::check(&tool["input_schema"], format_args!("tools.{index}.custom.input_schema"))?;
            }
            if tool["defer_loading"] == true {
                require!(
                    tool["cache_control"].is_null(),
                    "Tool '{name}' cannot have both defer_loading=true and cache_control set."
                );
            } else {
                self.prompt.add_resident(tool, None);
                self.marker(&tool["cache_control"])?;
            }
        }
        Ok(())
    }

    /// These stand between the system prompt and the messages, so a change to them loses only the messages' cache.
    fn settings(&mut self, body: &Value) -> Checked {
        let choice = &body["tool_choice"];
        let forces = matches!(choice["type"].text(), "tool" | "any");
        require!(
            !forces || !self.prompt.model.newest_claude,
            "tool_choice: type \"tool\" and \"any\" are not supported for this model."
        );
        if let Some(name) = choice["name"].as_str() {
            require!(self.declared.contains_key(name), "Tool '{name}' not found in provided tools");
            self.prompt.forced = Some(name.into());
        }
        self.prompt.prewarm = body["max_tokens"] == 0;
        let needs_output = body["stream"] == true
            || forces
            || body["thinking"]["type"] == "enabled"
            || body["compaction"].is_object()
            || self.prompt.structured;
        require!(
            !(self.prompt.prewarm && needs_output),
            "max_tokens: 0 cannot be combined with this request's settings"
        );
        let thinking =
            body["thinking"]["type"].as_str().filter(|kind| *kind != "adaptive" || !self.prompt.model.newest_claude);
        let settings =
            format!("{choice} {thinking:?} {} {}", body["thinking"]["budget_tokens"], body["output_config"]["effort"]);
        self.prompt.push_sized("settings", settings, 0);
        Ok(())
    }

    /// A signed summary replaces the messages that it sums up. One made at a threshold stays where it was written.
    fn place_compactions(&mut self, messages: &[Value]) -> Checked {
        for (index, message) in messages.iter().enumerate() {
            for (position, block) in message["content"].list().iter().enumerate() {
                if block["type"] == "compaction" {
                    require!(
                        block["signature"].is_null() || (index, position) == (0, 0),
                        "messages.{index}.content.{position}: a `compaction` block must be the first of its conversation"
                    );
                    self.head = Some((self.prompt.tools.clone(), self.prompt.entries.len()));
                }
            }
        }
        Ok(())
    }

    fn compaction(&mut self, block: &Value) -> Checked {
        if let (Some((tools, entries)), Some(summary)) = (&self.head, block["content"].as_str()) {
            self.prompt.tools.clone_from(tools);
            self.prompt.entries.truncate(*entries);
            self.prompt.entries.push(Entry::Text { role: "assistant", text: summary.into() });
        }
        self.prompt.add_opaque(block);
        for change in block["tool_changes"].list() {
            require!(
                self.betas.contains("inline-tools-2026-09-15"),
                "compaction.tool_changes: Extra inputs are not permitted"
            );
            self.tool_change("system", change)?;
        }
        Ok(())
    }

    /// The rules that look at one message whole, before it is merged with its neighbours of the same role.
    fn message(&mut self, index: usize, message: &Value) -> Checked {
        let content = message["content"].list();
        if let Some(position) = (0..content.len()).find(|position| is_void(content, *position)) {
            require!(false, "messages.{index}.content.{position}: this block may not come before a `fallback` block");
        }
        if message["role"] == "user" {
            for text in self.reminders.drain(..) {
                let reminder = Entry::Text { role: "system", text };
                self.prompt.entries.retain(|entry| *entry != reminder);
            }
        }
        if message["clear_at"] == "next_user_message" {
            for block in parts(&message["content"]).iter() {
                require!(
                    message["role"] == "system" && block["type"] == "text" && block["cache_control"].is_null(),
                    "messages.{index}: `clear_at` takes only a system message of text with no cache_control"
                );
                self.reminders.push(block["text"].text().into());
            }
        }
        Ok(())
    }

    fn messages(&mut self, messages: &[Value], continues: bool) -> Checked {
        require!(!messages.is_empty(), "messages: at least one message is required");
        let (mut previous, mut after_server_tool) = ("", false);
        for (index, turn) in messages.chunk_by(|first, second| first["role"] == second["role"]).enumerate() {
            let role = ["user", "assistant", "system"].into_iter().find(|role| turn[0]["role"] == *role);
            let role =
                role.ok_or_else(|| Refusal::new(400, None, format!("messages.{index}.role: unexpected role")))?;
            for message in turn {
                self.message(index, message)?;
            }
            let contents: Vec<_> = turn.iter().map(|message| parts(&message["content"])).collect();
            let blocks: Vec<&Value> = contents.iter().flat_map(|content| content.iter()).collect();
            if role == "system" {
                require!(self.prompt.model.takes_system_messages, "role 'system' is not supported on this model");
                require!(
                    previous == "user" || after_server_tool,
                    "messages.{index}: a system message must follow a user turn"
                );
                let changes_tools = blocks.iter().any(|block| block["type"] != "text");
                require!(
                    previous == "user" || !changes_tools,
                    "messages.{index}: tools cannot change after a paused turn"
                );
            } else {
                require!(
                    previous != "system" || role == "assistant",
                    "messages.{index}: an assistant turn must follow"
                );
                require!(
                    contents.iter().all(|content| !content.is_empty()),
                    "messages.{index}: content must not be empty"
                );
                let opens = role == "user" || blocks[0]["type"] == "compaction";
                require!(index > 0 || opens, "messages: the first message must use the \"user\" role");
            }
            let results = blocks.iter().take_while(|block| block["type"] == "tool_result").count();
            let answered = |id: &&String| blocks[..results].iter().any(|block| block["tool_use_id"] == **id);
            if let Some(id) = self.prompt.unanswered().iter().find(|id| !answered(id)) {
                require!(false, "`tool_use` ids were found without `tool_result` blocks immediately after: {id}.");
            }
            if let Some(id) = &self.prompt.pending_server_call {
                require!(
                    if role == "assistant" { blocks[0]["tool_use_id"] == *id } else { results == blocks.len() },
                    "`web_search` tool use with id `{id}` was found without a corresponding `web_search_tool_result` block"
                );
            }
            self.prompt.bind(role);
            self.prompt.push_sized("role", role.into(), 0);
            for (position, block) in blocks.iter().enumerate() {
                self.place = (index, position);
                if role != "system" || block["text"] != "" {
                    self.block(role, block)?;
                }
            }
            self.prompt.ends_in_reference =
                blocks.last().is_some_and(|block| block["content"][0]["type"] == "tool_reference");
            let last = blocks.last().map_or("", |block| block["type"].text());
            (previous, after_server_tool) = (role, last == "server_tool_use" || last.ends_with("_tool_result"));
        }
        require!(
            self.prompt.unanswered().is_empty(),
            "`tool_use` ids were found without `tool_result` blocks immediately after"
        );
        require!(
            previous != "assistant" || after_server_tool || continues,
            "This model does not support assistant message prefill. The conversation must end with a user message."
        );
        Ok(())
    }

    fn block(&mut self, role: &'static str, block: &Value) -> Checked {
        let (message, position) = self.place;
        if block["type"] == "tool_use" && block["caller"]["type"].text().starts_with("code_execution_") {
            self.programmatic_calls.push(block["id"].text().into());
        }
        if self.programmatic_calls.iter().any(|id| block["id"] == *id || block["tool_use_id"] == *id) {
            require!(
                block["content"].list().iter().chain([block]).all(|part| part["cache_control"].is_null()),
                "messages.{message}.content.{position}: a call by code execution, or its result, cannot have cache_control"
            );
        }
        match block["type"].text() {
            "compaction" => self.compaction(block)?,
            "thinking" => return self.thinking(block),
            "text" => {
                require!(!block["text"].text().trim().is_empty(), "messages: text content blocks must be non-empty");
                self.prompt.add_text(role, block["text"].text());
            }
            "tool_use" => {
                let id = block["id"].text();
                require!(
                    role == "assistant" && block["input"].is_object(),
                    "messages.{message}.content.{position}: invalid"
                );
                require!(super::super::openai::is_legal(id, 1000), "messages.{message}.content.{position}.id: invalid");
                let is_new = self.prompt.add_call(id, block["name"].text(), &block["input"].to_string());
                require!(is_new, "messages.{message}.content.{position}: `tool_use` ids must be unique");
            }
            "tool_result" => self.result(block)?,
            "tool_addition" | "tool_removal" => self.tool_change(role, block)?,
            kind => {
                if kind == "server_tool_use" {
                    self.prompt.pending_server_call = Some(block["id"].text().into());
                    self.prompt.runs_code = block["name"] == "code_execution";
                } else if kind.ends_with("_tool_result") {
                    let id = self.prompt.pending_server_call.take();
                    require!(
                        kind == "mcp_tool_result" || id.is_some(),
                        "unexpected `tool_use_id` found in `{kind}` blocks"
                    );
                }
                self.prompt.add_opaque(block);
            }
        }
        self.marker(&block["cache_control"])
    }

    fn result(&mut self, block: &Value) -> Checked {
        let content = parts(&block["content"]);
        let references: Vec<_> = content.iter().filter(|part| part["type"] == "tool_reference").collect();
        require!(
            references.is_empty() || references.len() == content.len(),
            "Tool definitions/code execution functions cannot be mixed with other content"
        );
        let shown = references.iter().map(|part| self.reveal(part["tool_name"].text())).collect::<Checked<String>>()?;
        let id = block["tool_use_id"].text();
        let expected = self.prompt.add_result(id, joined_text(&block["content"]), shown);
        require!(
            expected || block["status"].is_string(),
            "unexpected `tool_use_id` found in `tool_result` blocks: {id}."
        );
        content.iter().try_for_each(|part| self.marker(&part["cache_control"]))
    }

    fn reveal(&mut self, name: &str) -> Checked<String> {
        let missing = || Refusal::new(400, None, format!("Tool reference '{name}' not found in available tools"));
        let tool = *self.declared.get(name).ok_or_else(missing)?;
        Ok(if self.compatible { String::new() } else { self.show(tool) })
    }

    fn show(&mut self, tool: &Value) -> String {
        let (text, meaning) = self.prompt.show(tool, None);
        self.prompt.bind(meaning);
        text
    }

    fn tool_change(&mut self, role: &str, block: &Value) -> Checked {
        let (kind, tool) = (block["type"].text(), &block["tool"]);
        let by_value = tool["type"] == "tool_definition";
        let by_reference = !by_value && self.betas.contains("mid-conversation-tool-changes-2026-07-01");
        let allowed =
            role == "system" && !self.compatible && (by_reference || self.betas.contains("inline-tools-2026-09-15"));
        require!(allowed, "Input tag '{kind}' found using 'type' does not match any of the expected tags");
        require!(self.prompt.model.changes_tools, "'{kind}' is not supported on this model");
        let name = tool["name"].text();
        let text = if by_value {
            require!(tool["definition"]["input_schema"].is_object(), "tool.definition.input_schema: Field required");
            self.show(&tool["definition"])
        } else if kind == "tool_addition" {
            self.reveal(name)?
        } else {
            let known = self.prompt.tools.remove(name).is_some() || self.declared.contains_key(name);
            require!(known, "tool_reference_unresolved: {name}");
            self.prompt.bind(name);
            name.into()
        };
        self.prompt.push("tool change", text);
        Ok(())
    }

    fn thinking(&mut self, block: &Value) -> Checked {
        let ((message, position), signature) = (self.place, block["signature"].text());
        let place = format!("messages.{message}.content.{position}");
        require!(block["cache_control"].is_null(), "{place}.thinking.cache_control: Extra inputs are not permitted");
        let fields: Vec<u64> =
            signature.split('/').take(3).filter_map(|field| u64::from_str_radix(field, 16).ok()).collect();
        let [bound, previous, model] = fields[..] else {
            return Err(Refusal::new(400, None, format!("{place}: Invalid `signature` in `thinking` block")));
        };
        if model != u64::from(hash(&self.prompt.model_name) as u32) {
            return Ok(());
        }
        let follows = self.prompt.last_signature.is_none_or(|last| last == previous);
        if self.prompt.model.newest_claude && (bound != hash((self.prompt.bound, block["thinking"].text())) || !follows)
        {
            require!(
                self.drops,
                "{place}: Invalid `signature` in `thinking` block. The block is bound to a different conversation. Remove \
                 the block, or set `thinking.block_binding.prefix_mismatch_behavior` to \"drop_block\"."
            );
            self.prompt.dropped_reasoning += 1;
            return Ok(());
        }
        self.prompt.last_signature = Some(bound);
        self.prompt.push_sized("thinking", signature.into(), tokens_in(block["thinking"].text()));
        Ok(())
    }

    fn marker(&mut self, marker: &Value) -> Checked {
        if let Some(lifetime) = lifetime(marker)? {
            let is_global = marker["scope"] == "global";
            require!(
                !(is_global && self.has_narrow_marker),
                "cache_control.scope: \"global\" is only valid when every preceding block is also globally scoped"
            );
            self.has_narrow_marker |= !is_global;
            self.markers.push(lifetime);
            self.prompt.mark(Some(lifetime));
        }
        Ok(())
    }

    fn finish(mut self, body: &Value) -> Checked<Prompt> {
        if let Some(automatic) = lifetime(&body["cache_control"])? {
            let last = self.prompt.segments.last().and_then(|segment| segment.marker);
            require!(last.is_none_or(|last| last == automatic), "cache_control: the last block has a different ttl");
            self.marker(&body["cache_control"])?;
        }
        super::super::gateway::check_markers(&self.markers)?;
        Ok(self.prompt)
    }
}

pub fn lifetime(marker: &Value) -> Checked<Option<Lifetime>> {
    match (marker["type"].text(), marker["ttl"].as_str()) {
        _ if marker.is_null() => Ok(None),
        ("ephemeral", None | Some("5m")) => Ok(Some(Lifetime::FiveMinutes)),
        ("ephemeral", Some("1h")) => Ok(Some(Lifetime::Hour)),
        _ => Err(Refusal::new(400, None, format!("cache_control: {marker} is not valid"))),
    }
}
