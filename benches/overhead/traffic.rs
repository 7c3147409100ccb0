//! Growing conversations, and an upstream that answers them without parsing them.

use std::io;

use memchr::memmem;

use crate::http::Connection;

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Messages,
    Responses,
    Chat,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Messages, Self::Responses, Self::Chat];

    fn path(self) -> &'static str {
        ["/v1/messages", "/v1/responses", "/v1/chat/completions"][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Scenario {
    /// It gives the mean size over a conversation.
    pub name: &'static str,
    pub api: Api,
    pub tools: usize,
    pub turns: usize,
    /// Bytes of text that each turn adds.
    pub step: usize,
    /// Text events in a reply. With none, it is not streamed.
    pub events: usize,
    /// Whether the model first loads a tool, if it can.
    pub hidden: bool,
    /// Whether each conversation has tools that no other has.
    pub fresh_tools: bool,
}

impl Scenario {
    pub const SMALL: Self = Self {
        name: "3 KB, 3 tools",
        api: Api::Messages,
        tools: 3,
        turns: 5,
        step: 40,
        events: 0,
        hidden: false,
        fresh_tools: false,
    };
    pub const MEDIUM: Self = Self { name: "120 KB, 110 tools", tools: 110, turns: 20, step: 3500, ..Self::SMALL };
    pub const LARGE: Self = Self { name: "1 MB, 110 tools", turns: 150, step: 12_000, ..Self::MEDIUM };
    pub const STREAM: Self = Self { name: "A stream of 1,000 events", events: 1000, ..Self::SMALL };
}

pub struct Conversation {
    scenario: Scenario,
    /// What follows the history in each request.
    closing: String,
    history: String,
    turn: usize,
    /// The id that the last reply's call has.
    id: String,
    request: Vec<u8>,
}

impl Conversation {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            scenario,
            closing: String::new(),
            history: String::new(),
            turn: 0,
            id: String::new(),
            request: Vec::new(),
        }
    }

    /// The next request, of this conversation or of a new one.
    pub fn next(&mut self) -> &[u8] {
        let Scenario { api, step, events, hidden, .. } = self.scenario;
        if self.turn == 0 {
            self.restart();
        }
        let last = std::mem::replace(&mut self.id, format!("{:024x}", rand::random::<u128>() >> 32));
        let text = format!("{} {}", self.id, SOURCE.repeat(step.div_ceil(SOURCE.len())));
        let mark = if api == Api::Messages { r#","cache_control":{"type":"ephemeral"}"# } else { "" };
        let message = |mark: &str| match (api, self.turn) {
            (Api::Messages, 0) => format!(r#"{{"role":"user","content":[{{"type":"text","text":"{text}"{mark}}}]}}"#),
            (_, 0) => format!(r#"{{"role":"system","content":"{SYSTEM}"}},{{"role":"user","content":"{text}"}}"#),
            (Api::Messages, _) => format!(
                r#",{{"role":"assistant","content":[{}]}},{{"role":"user","content":[{{"type":"tool_result","tool_use_id":"toolu_{last}","content":"{text}"{mark}}}]}}"#,
                call(api, &last, USED, ARGUMENTS)
            ),
            (Api::Responses, _) => format!(
                r#",{},{{"type":"function_call_output","call_id":"call_{last}","output":"{text}"}}"#,
                call(api, &last, USED, ARGUMENTS)
            ),
            (Api::Chat, _) => format!(
                r#",{{"role":"assistant","tool_calls":[{}]}},{{"role":"tool","tool_call_id":"call_{last}","content":"{text}"}}"#,
                call(api, &last, USED, ARGUMENTS)
            ),
        };
        let (marked, plain) = (message(mark), message(""));
        let load = if hidden { format!("{:03}", 50 + self.turn) } else { "000".to_owned() };
        // The upstream reads its script from the body, as not every proxy passes headers on.
        let script =
            format!(r#"],"stream":{},"metadata":{{"user_id":"{SCRIPT}{}{load}{events:04}"}}"#, events > 0, self.id);
        let length = self.history.len() + marked.len() + script.len() + self.closing.len();
        let head = format!(
            "POST {} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nx-api-key: {KEY}\r\nanthropic-version: 2023-06-01\r\ncontent-length: {length}\r\n\r\n",
            api.path()
        );
        self.request.clear();
        [&head, &self.history, &marked, &script, &self.closing]
            .into_iter()
            .for_each(|piece| self.request.extend_from_slice(piece.as_bytes()));
        self.history += &plain;
        self.turn = (self.turn + 1) % self.scenario.turns;
        &self.request
    }

    pub fn is_at_start(&self) -> bool {
        self.turn == 0
    }

    /// Whether a reply has the call that the last request asked for.
    pub fn is_answered_by(&self, body: &[u8]) -> bool {
        memmem::find(body, USED.as_bytes()).is_some() && memmem::find(body, self.id.as_bytes()).is_some()
    }

    fn restart(&mut self) {
        let Scenario { api, tools, fresh_tools, .. } = self.scenario;
        self.history = match api {
            Api::Messages => {
                format!(r#"{{"model":"claude-sonnet-4-6","max_tokens":4096,"system":"{SYSTEM}","messages":["#)
            }
            Api::Responses => r#"{"model":"gpt-6.1-sol","store":false,"input":["#.to_owned(),
            Api::Chat => r#"{"model":"gpt-5.5","messages":["#.to_owned(),
        };
        if self.closing.is_empty() || fresh_tools {
            let version = if fresh_tools { rand::random::<u32>() } else { 0 };
            self.closing = format!(
                r#","tools":[{}]}}"#,
                (0..tools).map(|number| tool(api, number, version)).collect::<Vec<_>>().join(",")
            );
        }
    }
}

/// Calls the loader where the script and the request allow it, and then the usual tool.
pub fn answer(connection: &mut Connection) -> io::Result<()> {
    let api = Api::ALL
        .into_iter()
        .find(|api| connection.head.lines().next().is_some_and(|line| line.contains(api.path())))
        .unwrap_or(Api::Messages);
    let body = &connection.body;
    let from = memmem::rfind(body, SCRIPT.as_bytes()).ok_or(io::ErrorKind::InvalidData)? + SCRIPT.len();
    let script = String::from_utf8_lossy(&body[from..from + 31]).into_owned();
    let (id, load, events) = (&script[..24], script[24..27].parse().unwrap_or(0), script[27..].parse().unwrap_or(0));
    let has = |text: &str| memmem::find(body, text.as_bytes()).is_some();
    let loads = load > 0 && has("tools__load") && !has(&format!("load{id}"));
    let (id, name, arguments) = match loads {
        true => (format!("load{id}"), "tools__load", format!(r#"{{"names":["{}"]}}"#, name(load))),
        false => (id.to_owned(), USED, ARGUMENTS.to_owned()),
    };
    let (call, tokens) = (call(api, &id, name, &arguments), body.len() * 10 / 37);
    let usage = match api {
        Api::Messages => format!(
            r#""usage":{{"input_tokens":3,"cache_creation_input_tokens":0,"cache_read_input_tokens":{tokens},"output_tokens":40}}"#
        ),
        Api::Responses => format!(
            r#""usage":{{"input_tokens":{tokens},"input_tokens_details":{{"cached_tokens":{tokens}}},"output_tokens":40}}"#
        ),
        Api::Chat => format!(
            r#""usage":{{"prompt_tokens":{tokens},"prompt_tokens_details":{{"cached_tokens":{tokens}}},"completion_tokens":40}}"#
        ),
    };
    let message = |content: &str, stop: &str| {
        format!(
            r#"{{"id":"msg_{id}","type":"message","role":"assistant","model":"claude-sonnet-4-6","content":[{content}],"stop_reason":{stop},{usage}}}"#
        )
    };
    let response = |output: &str| {
        format!(
            r#"{{"id":"resp_{id}","object":"response","status":"completed","model":"gpt-6.1-sol","output":[{output}],"tools":[],{usage}}}"#
        )
    };
    let completion = |choice: &str, more: &str| {
        format!(
            r#"{{"id":"chatcmpl-{id}","object":"chat.completion","created":1,"model":"gpt-5.5","choices":[{choice}]{more}}}"#
        )
    };
    if events == 0 {
        let body = match api {
            Api::Messages => message(&call, r#""tool_use""#),
            Api::Responses => response(&call),
            Api::Chat => completion(
                &format!(
                    r#"{{"index":0,"message":{{"role":"assistant","tool_calls":[{call}]}},"finish_reason":"tool_calls"}}"#
                ),
                &format!(",{usage}"),
            ),
        };
        return connection.write(
            format!(
                "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        );
    }
    connection.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")?;
    let mut number = 0;
    // One write for each event, as a provider makes them.
    let mut send = |kind: &str, fields: String| {
        number += 1;
        // Providers pad each event, to hide the length of its text.
        let (spaces, padding) = (" ".repeat(number % 13), format!(r#","obfuscation":"{}""#, &id[..number % 13]));
        let event = match api {
            Api::Messages => format!("event: {kind}\ndata: {{\"type\":\"{kind}\"{fields}{spaces}}}\n\n"),
            Api::Responses => format!(
                "event: response.{kind}\ndata: {{\"type\":\"response.{kind}\",\"sequence_number\":{number}{fields}{padding}}}\n\n"
            ),
            Api::Chat => match fields.strip_suffix('}') {
                Some(open) => format!("data: {open}{padding}}}\n\n"),
                None => format!("data: {fields}\n\n"),
            },
        };
        connection.write(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())
    };
    match api {
        Api::Messages => {
            send("message_start", format!(r#","message":{}"#, message("", "null")))?;
            send("content_block_start", r#","index":0,"content_block":{"type":"text","text":""}"#.into())?;
            (0..events).try_for_each(|_| {
                send("content_block_delta", r#","index":0,"delta":{"type":"text_delta","text":" and so on"}"#.into())
            })?;
            send("content_block_stop", r#","index":0"#.into())?;
            send("content_block_start", format!(r#","index":1,"content_block":{call}"#))?;
            send("content_block_stop", r#","index":1"#.into())?;
            send("message_delta", format!(r#","delta":{{"stop_reason":"tool_use"}},{usage}"#))?;
            send("message_stop", String::new())?;
        }
        Api::Responses => {
            let text = format!(
                r#"{{"type":"message","id":"msg_{id}","role":"assistant","content":[{{"type":"output_text","text":"{}"}}]}}"#,
                " and so on".repeat(events)
            );
            send("created", format!(r#","response":{}"#, response("")))?;
            send(
                "output_item.added",
                format!(
                    r#","output_index":0,"item":{{"type":"message","id":"msg_{id}","role":"assistant","content":[]}}"#
                ),
            )?;
            (0..events).try_for_each(|_| {
                send(
                    "output_text.delta",
                    format!(r#","item_id":"msg_{id}","output_index":0,"content_index":0,"delta":" and so on""#),
                )
            })?;
            send("output_item.done", format!(r#","output_index":0,"item":{text}"#))?;
            ["output_item.added", "output_item.done"]
                .into_iter()
                .try_for_each(|kind| send(kind, format!(r#","output_index":1,"item":{call}"#)))?;
            send("completed", format!(r#","response":{}"#, response(&format!("{text},{call}"))))?;
        }
        Api::Chat => {
            let chunk = |delta: &str, finish: &str| {
                completion(&format!(r#"{{"index":0,"delta":{delta},"finish_reason":{finish}}}"#), r#","usage":null"#)
            };
            (0..events).try_for_each(|_| send("", chunk(r#"{"content":" and so on"}"#, "null")))?;
            send("", chunk(&format!(r#"{{"tool_calls":[{{"index":0,{}]}}"#, &call[1..]), "null"))?;
            send("", chunk("{}", r#""tool_calls""#))?;
            send("", completion("", &format!(",{usage}")))?;
            send("", "[DONE]".into())?;
        }
    }
    connection.write(b"0\r\n\r\n")
}

fn call(api: Api, id: &str, name: &str, arguments: &str) -> String {
    match api {
        Api::Messages => format!(r#"{{"type":"tool_use","id":"toolu_{id}","name":"{name}","input":{arguments}}}"#),
        Api::Responses => {
            format!(r#"{{"type":"function_call","call_id":"call_{id}","name":"{name}","arguments":{arguments:?}}}"#)
        }
        Api::Chat => format!(
            r#"{{"id":"call_{id}","type":"function","function":{{"name":"{name}","arguments":{arguments:?}}}}}"#
        ),
    }
}

fn name(number: usize) -> String {
    format!("server{}__find_records_{number}", number / 10)
}

pub fn tool(api: Api, number: usize, version: u32) -> String {
    let field = |field: &str| {
        format!(
            r#""{field}":{{"type":"string","maxLength":200,"description":"The {field} to match, as the user gave it."}}"#
        )
    };
    let fields = ["query", "owner", "folder", "label", "since"].map(field).join(",");
    let schema =
        format!(r#"{{"type":"object","properties":{{{fields}}},"required":["query"],"additionalProperties":false}}"#);
    let start = format!(
        r#""name":"{}","description":"Finds records of kind {number}, version {version}. Use it when the user asks for them by owner or label.""#,
        name(number)
    );
    match api {
        Api::Messages => format!(r#"{{{start},"input_schema":{schema}}}"#),
        Api::Responses => format!(r#"{{"type":"function",{start},"parameters":{schema}}}"#),
        Api::Chat => format!(r#"{{"type":"function","function":{{{start},"parameters":{schema}}}}}"#),
    }
}

/// Made up, and as long as LiteLLM wants its own key to be.
pub const KEY: &str = "sk-benchmark-5f0c9e1b7a3d48c2961e0b7d4a8f3c25";
const USED: &str = "server0__find_records_0";
const ARGUMENTS: &str = r#"{"query":"open invoices"}"#;
const SCRIPT: &str = "script-";
const SYSTEM: &str = "You are a careful assistant. Use the tools to answer.";

/// Tool results are often code, with its escapes.
const SOURCE: &str = r#"    let name = row.get(\"name\")?;\n"#;
