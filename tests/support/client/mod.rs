//! A strict client. It panics on any reply that the provider could not have sent for its request.

mod converse;
mod envelope;
mod gather;
mod gemini;
mod history;
mod request;

use serde_json::{Value, json};

use super::{
    Address, Api, Http, Response, Route, Tool,
    json::{Json, is_void, joined_text},
};

/// One conversation. A clone is a fork of it.
#[derive(Clone, Debug)]
pub struct Client {
    pub api: Api,
    pub route: Route,
    pub address: Address,
    pub http: Http,
    /// The model's id on the route. See [`Route::model_id`].
    pub model: String,
    /// The project and the location in Vertex's paths.
    pub project: String,
    pub location: String,
    /// Asks for Gemini's streams as a JSON array, and not as server-sent events.
    pub json_array: bool,
    pub key: String,
    pub stream: bool,
    pub system: String,
    pub tools: Vec<Tool>,
    /// Tools that are sent as they are, such as the provider's own.
    pub typed_tools: Vec<Value>,
    pub habits: Habits,
    /// Members put over those of each request's body.
    pub extra: Value,
    pub headers: Vec<(String, String)>,
    /// Messages or input items, without the system prompt.
    pub history: Vec<Value>,
    /// The id of the last reply, and how much of the history the server holds under it.
    pub held: Option<(String, usize)>,
}

/// What real clients do to requests and to the replies that they echo.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// Keeps only the fields that it knows, and no item ids.
    pub drops_fields: bool,
    /// Moves tool calls behind the reply's other blocks.
    pub reorders_blocks: bool,
    pub respells_arguments: bool,
    pub strips_thinking: bool,
    /// Sends tools, and the keys of their schemas, in another order each time.
    pub shuffles_tools: bool,
    /// Puts breakpoints on the system prompt and on the last block.
    pub marks: bool,
    /// Uses threads or `previous_response_id`.
    pub server_state: bool,
    /// Sends stored Responses items back as references.
    pub item_references: bool,
    /// Does not ask for usage in Chat Completions streams.
    pub skips_usage: bool,
    /// On Gemini, writes only camel case, returns signatures as they came, and joins a stream's chunks into one entry.
    /// Google's Python SDK does none of these, and nor does a client without this habit.
    pub like_javascript: bool,
    /// Spells every one of Gemini's fields in snake case.
    pub snake_case: bool,
    /// Declares Gemini's tools with `parameters`, which is not JSON Schema.
    pub open_api_schemas: bool,
    /// Gives each of Gemini's declarations an entry of its own in `tools`.
    pub spreads_declarations: bool,
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// The reply as it would be if not streamed.
    pub body: Value,
    pub response: Response,
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The API's own word for why the reply ended.
    pub stop: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

/// An error status, an error event, or a reply that was cut short.
#[derive(Clone, Debug)]
pub struct Failure {
    pub response: Response,
    /// The blocks or items that a stream had finished, in the shape of a reply.
    pub partial: Value,
}

/// Everything that answered one user message.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub answers: Vec<Answer>,
}

impl Client {
    pub fn new(api: Api, address: Address) -> Client {
        Client::on(Route::of(api), address)
    }

    pub fn on(route: Route, address: Address) -> Client {
        Client {
            api: route.api(),
            route,
            address,
            http: Http::default(),
            model: route.model(),
            project: "simulated-project".into(),
            location: "global".into(),
            json_array: false,
            key: route.key().into(),
            stream: false,
            system: "You are a careful assistant for an operations team. Use the tools, and report what they return."
                .into(),
            tools: Vec::new(),
            typed_tools: Vec::new(),
            habits: Habits::default(),
            extra: json!({}),
            headers: Vec::new(),
            history: Vec::new(),
            held: None,
        }
    }

    pub fn streamed(self, stream: bool) -> Client {
        Client { stream, ..self }
    }

    pub fn with_tools(self, tools: Vec<Tool>) -> Client {
        Client { tools, ..self }
    }

    pub fn with_habits(self, habits: Habits) -> Client {
        Client { habits, ..self }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Client {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Says this and runs the tool loop to its end. Any failure is a panic.
    pub async fn run(&mut self, text: &str) -> Outcome {
        self.say(text);
        self.finish().await
    }

    /// Runs the tool loop from where the conversation stands.
    pub async fn finish(&mut self) -> Outcome {
        let mut outcome = Outcome::default();
        loop {
            let answer = self.step().await;
            let done = answer.calls.is_empty() && answer.stop != "pause_turn";
            outcome.answers.push(answer);
            if done {
                return outcome;
            }
            assert!(outcome.answers.len() < 50, "the tool loop does not end");
        }
    }

    /// Sends one request, keeps its reply and answers its calls. Any failure is a panic.
    pub async fn step(&mut self) -> Answer {
        let answer =
            self.send().await.unwrap_or_else(|failure| panic!("{:?}, streamed {}: {failure}", self.route, self.stream));
        self.keep(&answer);
        self.give_results(&answer.calls);
        answer
    }

    /// Sends the conversation as it stands, and leaves it as it is.
    pub async fn send(&self) -> Result<Answer, Box<Failure>> {
        self.send_body(&self.request()).await
    }

    pub async fn send_body(&self, body: &Value) -> Result<Answer, Box<Failure>> {
        self.read(body, self.post(&self.path(), body).await)
    }

    /// Posts with this client's credential and headers, and checks nothing.
    pub async fn post(&self, path: &str, body: &Value) -> Response {
        Response::read(self.open(path, serde_json::to_vec(body).expect("JSON")).await).await
    }

    pub async fn open(
        &self,
        path: &str,
        body: impl Into<bytes::Bytes>,
    ) -> Result<http::Response<hyper::body::Incoming>, hyper_util::client::legacy::Error> {
        let owned = self.request_headers();
        let headers: Vec<_> = owned.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        self.http.open("POST", &format!("{}{path}", self.address.url()), &headers, body).await
    }

    /// Reads the response to a request, and checks that it shows no trace of the proxy.
    pub fn read(&self, request: &Value, response: Response) -> Result<Answer, Box<Failure>> {
        let gathered = match (response.status, self.streams(request)) {
            (200, true) => gather::stream(self, request, &response),
            (200, false) if response.cut.is_none() => Ok(response.json()),
            _ => Err(Value::Null),
        };
        let body = match gathered {
            Ok(body) if response.cut.is_none() && body["status"] != "failed" => body,
            Ok(partial) | Err(partial) => {
                self.calls_in(&partial);
                return Err(Box::new(Failure { response, partial }));
            }
        };
        let (text, stop) = match self.api {
            Api::Messages => (joined_text(&body["content"]), &body["stop_reason"]),
            Api::Responses => {
                (body["output"].list().iter().map(|item| joined_text(&item["content"])).collect(), &body["status"])
            }
            Api::Chat => (joined_text(&body["choices"][0]["message"]["content"]), &body["choices"][0]["finish_reason"]),
            Api::Converse => (joined_text(converse::content(&body)), &body["stopReason"]),
            Api::Gemini => {
                let spoken = gemini::parts(&body).list().iter().filter(|part| part["thought"] != true);
                let stop = body["promptFeedback"].get("blockReason").unwrap_or(&body["candidates"][0]["finishReason"]);
                (spoken.map(|part| part["text"].text()).collect(), stop)
            }
        };
        let (calls, stop) = (self.calls_in(&body), stop.text().to_owned());
        match stop.as_str() {
            "tool_use" | "tool_calls" => assert!(!calls.is_empty(), "stopped for tools without a call: {body}"),
            "end_turn" | "stop" => assert!(calls.is_empty(), "calls in a reply that ended its turn: {body}"),
            "" => panic!("no reason for stopping: {body}"),
            _ => {}
        }
        match self.api {
            Api::Responses => gather::check_echo(request, &body),
            Api::Converse => converse::check_usage(&body["usage"]),
            Api::Gemini => gemini::check_usage(&body["usageMetadata"]),
            _ if self.route == Route::Invoke => gather::check_usage_headers(&response, &body["usage"]),
            _ => {}
        }
        Ok(Answer { body, response, text, calls, stop })
    }

    /// The reply's calls, each of which must be to a tool that this client offers.
    pub fn calls_in(&self, body: &Value) -> Vec<ToolCall> {
        let blocks = match self.api {
            Api::Messages => &body["content"],
            Api::Responses => &body["output"],
            Api::Chat => &body["choices"][0]["message"]["tool_calls"],
            Api::Converse => converse::content(body),
            Api::Gemini => gemini::parts(body),
        };
        let parsed = |arguments: &Value| serde_json::from_str(arguments.text()).unwrap_or_else(|_| arguments.clone());
        let mut calls = Vec::new();
        for (index, block) in blocks.list().iter().enumerate() {
            let (id, name, arguments) = match self.kind_of(block) {
                "toolUse" => {
                    (&block["toolUse"]["toolUseId"], &block["toolUse"]["name"], block["toolUse"]["input"].clone())
                }
                "functionCall" => {
                    let call = &block["functionCall"];
                    (&call["id"], &call["name"], call["args"].clone())
                }
                "tool_use" => (&block["id"], &block["name"], block["input"].clone()),
                "function_call" => (&block["call_id"], &block["name"], parsed(&block["arguments"])),
                "function" => (&block["id"], &block["function"]["name"], parsed(&block["function"]["arguments"])),
                "text" | "thinking" | "message" | "reasoning" | "reasoningContent" => continue,
                "fallback" if !self.extra["fallbacks"].is_null() => continue,
                "compaction" if self.extra.get("compaction").or(self.extra.get("context_management")).is_some() => {
                    continue;
                }
                kind => {
                    let asked_for =
                        kind.starts_with("future_") || !self.typed_tools.is_empty() && !kind.contains("tool_search");
                    assert!(
                        asked_for && kind != "additional_tools",
                        "a block that the client did not ask for: {block}"
                    );
                    continue;
                }
            };
            let typed = self.typed_tools.iter().flat_map(|tool| tool["tools"].list().iter().chain([tool]));
            let typed = typed.into_iter().any(|tool| tool["name"] == *name);
            assert!(typed || self.offers(name.text()), "a call to a tool not offered: {block}");
            assert!(typed || block["namespace"].is_null(), "a namespace that the client never declared: {block}");
            if !is_void(blocks.list(), index) {
                calls.push(ToolCall { id: id.text().into(), name: name.text().into(), arguments });
            }
        }
        calls
    }

    /// Converse and Gemini have no field for a block's type, which is the name of its member.
    fn kind_of<'a>(&self, block: &'a Value) -> &'a str {
        if !matches!(self.api, Api::Converse | Api::Gemini) {
            return block["type"].text();
        }
        let mut names = block.as_object().into_iter().flat_map(|members| members.keys());
        names.find(|name| !name.starts_with("thought")).map_or("text", String::as_str)
    }

    /// Whether the tool is among `tools`, as the history's `configuration_update` items have changed them.
    pub fn offers(&self, name: &str) -> bool {
        let is_in = |tools: &Value| tools.list().iter().any(|tool| tool["name"] == name);
        for item in self.history.iter().rev().filter(|item| item["type"] == "configuration_update") {
            let update = &item["tools"];
            if is_in(&update["add"]) || is_in(&update["replace"]) {
                return true;
            }
            if is_in(&update["remove"]) || update["replace"].is_array() {
                return false;
            }
        }
        self.tools.iter().any(|tool| tool.name == name)
    }
}

impl Answer {
    pub fn usage(&self) -> &Value {
        self.body.get("usageMetadata").unwrap_or(&self.body["usage"])
    }

    /// The size of the context, as a client would work it out from the usage.
    pub fn context_tokens(&self) -> u64 {
        self.count(&["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "prompt_tokens"])
            + self.count(&["inputTokens", "cacheWriteInputTokens", "cacheReadInputTokens", "promptTokenCount"])
    }

    pub fn output_tokens(&self) -> u64 {
        self.count(&[
            "output_tokens",
            "completion_tokens",
            "outputTokens",
            "candidatesTokenCount",
            "thoughtsTokenCount",
        ])
    }

    fn count(&self, fields: &[&str]) -> u64 {
        fields.iter().map(|field| self.usage()[field].count()).sum()
    }
}

impl Outcome {
    /// The names of the tools that the client was asked to run, in order.
    pub fn called(&self) -> Vec<&str> {
        self.answers.iter().flat_map(|answer| &answer.calls).map(|call| call.name.as_str()).collect()
    }

    pub fn text(&self) -> &str {
        self.answers.last().map_or("", |answer| &answer.text)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Response { status, cut, .. } = &self.response;
        let last_event = self.response.events().pop().map(|(_, data)| data);
        write!(formatter, "status {status}, cut {cut:?}: {}", last_event.unwrap_or_else(|| self.response.text()))
    }
}
