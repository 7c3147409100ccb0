//! One request's way through the provider: render, choose a reply, bill, write.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{
    super::{
        Api,
        json::{hash, merged},
    },
    Bill, Block, Call, Counts, Options, Prompt, Refusing, Reply, Stop,
    cache::{Cache, REPLY_OPENING, Writes},
    chat, messages, model, openai,
    prices::{Caching, tokens_in},
    prompt::{Checked, Refusal},
    responses,
};

pub struct Engine {
    pub options: Options,
    pub scripts: Vec<(String, Reply)>,
    pub refusing: Vec<Refusing>,
    pub calls: Vec<Arc<Call>>,
    pub counts: Counts,
    pub bill: Bill,
    pub cache: Cache,
    pub skipped: Duration,
    pub threads: messages::Threads,
    pub stored: responses::Stored,
    started: Instant,
    seed: u64,
    issued: u64,
}

/// A reply, ready for the socket.
#[derive(Default)]
pub struct Outgoing {
    pub status: u16,
    pub content_type: &'static str,
    pub events: Vec<Bytes>,
    pub error_event: Bytes,
    pub writes: Writes,
    /// Its script, with the provider's own headers added.
    pub reply: Reply,
}

/// What an adapter needs to write a reply.
pub struct Generated<'a> {
    pub body: &'a Value,
    pub prompt: &'a Prompt,
    pub blocks: Vec<Block>,
    pub stop: Stop,
    pub bill: &'a Bill,
    /// The turn is not to be kept in its thread.
    pub unstored: bool,
}

pub const THOUGHT: &str = "The user wants something done, so I will work out which tool comes next.";

impl Engine {
    pub fn new(options: Options) -> Engine {
        let (scripts, calls, counts, bill, cache, skipped, threads, stored) = Default::default();
        let (started, seed) = (Instant::now(), rand::random());
        let refusing = options.refusing.iter().cloned().collect();
        Engine {
            options,
            scripts,
            refusing,
            calls,
            counts,
            bill,
            cache,
            skipped,
            threads,
            stored,
            started,
            seed,
            issued: 0,
        }
    }

    pub fn forget(&mut self) {
        (self.cache, self.threads, self.stored) = Default::default();
    }

    pub fn id(&mut self, prefix: &str) -> String {
        self.issued += 1;
        if self.options.compatible {
            return format!("{prefix}{}", self.issued);
        }
        format!("{prefix}01{:016x}{:08x}", hash((self.seed, self.issued)), hash((self.issued, self.seed)) as u32)
    }

    pub fn answer(&mut self, mut call: Call) -> Outgoing {
        if call.path == "/simulator" {
            let report = merged(json!(self.counts), json!({"dollars": self.bill.dollars, "tokens": self.bill.tokens}));
            return Outgoing::json(200, &report);
        }
        let mut outgoing = self.route(&mut call).unwrap_or_else(|refusal| {
            if call.refused_addition.is_some() {
                self.counts.refused_additions += 1;
            } else {
                self.counts.refusals += 1;
                self.counts.last_refusal = Some(refusal.message.clone());
            }
            call.refusal = Some(refusal.message.clone());
            Outgoing::json(refusal.status, &error_body(call.api, &refusal))
        });
        let id_header = if call.api == Some(Api::Messages) { "request-id" } else { "x-request-id" };
        outgoing.reply.headers.push((id_header.into(), self.id("req_")));
        if !self.options.no_records {
            (call.status, call.reply_body) = (outgoing.status, outgoing.events.concat().into());
            self.calls.push(Arc::new(call));
        }
        outgoing
    }

    fn route(&mut self, call: &mut Call) -> Checked<Outgoing> {
        let path = call.path.split('?').next().unwrap_or_default().to_owned();
        let endpoints =
            [("/messages", Api::Messages), ("/responses", Api::Responses), ("/chat/completions", Api::Chat)];
        let found = endpoints.into_iter().find_map(|(name, api)| Some((api, path.split_once(name)?.1)));
        call.api = found.map(|(api, _)| api);
        let plain = match (call.method.as_str(), found) {
            ("POST", Some((api, rest @ ("" | "/count_tokens" | "/input_tokens" | "/compact")))) => {
                return self.serve(api, rest, call);
            }
            ("GET", Some((Api::Responses, rest))) => self.stored.fetch(rest)?,
            ("GET", None) if path.ends_with("/models") => {
                json!({"object": "list", "data": [], "models": [], "has_more": false})
            }
            _ => json!({"method": call.method, "path": call.path}),
        };
        Ok(Outgoing::json(200, &plain))
    }

    fn serve(&mut self, api: Api, endpoint: &str, call: &mut Call) -> Checked<Outgoing> {
        let invalid = |error| Refusal::new(400, None, format!("The request body is not valid JSON: {error}"));
        let mut body: Value = serde_json::from_slice(&call.body).map_err(invalid)?;
        if !body.is_object() {
            return Err(Refusal::new(400, None, "The request body must be a JSON object."));
        }
        if endpoint.is_empty() {
            for refusing in &mut self.refusing {
                refusing.check(call, &body)?;
            }
        }
        let prompt = match api {
            Api::Messages => messages::read(self, call, &mut body)?,
            Api::Responses => responses::read(self, &mut body)?,
            Api::Chat => chat::read(&self.options, &body)?,
        };
        let outgoing = match endpoint {
            "" | "/compact" => self.generate(api, endpoint, &body, &prompt, call),
            _ => Outgoing::json(200, &json!({"input_tokens": prompt.tokens() + REPLY_OPENING})),
        };
        call.prompt = Some(prompt);
        Ok(outgoing)
    }

    fn generate(&mut self, api: Api, endpoint: &str, body: &Value, prompt: &Prompt, call: &mut Call) -> Outgoing {
        if self.options.repeatable_ids {
            self.seed = prompt.key();
            self.issued = 0;
        }
        self.counts.calls += 1;
        self.counts.dropped_reasoning += prompt.dropped_reasoning;
        let scripted = self.scripts.iter().position(|(text, _)| prompt.contains(text));
        let mut reply = scripted.map(|index| self.scripts.remove(index).1).unwrap_or_default();
        if let Some((status, content_type, bytes)) = reply.raw.take() {
            return Outgoing { status, content_type, events: halves(bytes), reply, ..Outgoing::default() };
        }
        if let Some(status) = reply.error {
            let error = error_body(Some(api), &Refusal::new(status, None, "A scripted failure."));
            return Outgoing { reply, ..Outgoing::json(status, &error) };
        }
        if !prompt.prewarm && endpoint.is_empty() {
            call.blocks = std::mem::take(&mut reply.opening);
            call.blocks.extend(reply.blocks.take().unwrap_or_else(|| self.unscripted(body, prompt)));
            if let Some(model) = reply.fallback {
                call.blocks = [&call.blocks[..], &[Block::Fallback(model)], &call.blocks].concat();
            }
        }
        let blocks: Vec<_> = call.blocks.iter().map(|block| dispatched(prompt, block)).collect();
        let loads =
            |block: &&Block| matches!(block, Block::Call(name, _) if name != "ToolSearch" && model::is_helper(name));
        self.counts.loader_calls += blocks.iter().filter(loads).count();
        let mut standing = blocks.iter().rev().take_while(|block| !matches!(block, Block::Fallback(_)));
        let calls_tools = standing.any(|block| matches!(block, Block::Call(..) | Block::Programmatic(..)));
        let stop = reply.stop.unwrap_or(if calls_tools { Stop::ToolUse } else { Stop::End });

        let caching = if self.options.compatible && !prompt.is_behind_gateway {
            Caching::Automatic
        } else {
            prompt.model.caching
        };
        let (mut tokens, writes) = self.cache.look_up(prompt, caching, self.started.elapsed() + self.skipped);
        tokens.insert("output", blocks.iter().map(output_tokens).sum());
        call.bill = prompt.model.bill(tokens);
        self.bill.add(&call.bill);

        let generated = Generated { body, prompt, blocks, stop, bill: &call.bill, unstored: reply.unstored };
        let mut whole = match api {
            Api::Messages => messages::write(self, call, generated),
            Api::Responses if endpoint == "/compact" => responses::compact(self, generated),
            Api::Responses => responses::write(self, generated),
            Api::Chat => chat::write(self, generated),
        };
        if self.options.no_usage {
            super::super::json::remove(&mut whole, "usage");
        }
        reply.headers.extend(rate_limits(api, &call.bill).into_iter().filter(|_| !self.options.compatible));
        let outgoing = match (body["stream"] == true, api) {
            (false, _) => Outgoing::json(200, &whole),
            (true, Api::Messages) => Outgoing::stream(api, messages::stream(&whole)),
            (true, Api::Responses) => Outgoing::stream(api, responses::stream(&whole)),
            (true, Api::Chat) => Outgoing::stream(api, chat::stream(&whole, body)),
        };
        call.reply = whole;
        Outgoing { writes, reply, ..outgoing }
    }

    fn unscripted(&self, body: &Value, prompt: &Prompt) -> Vec<Block> {
        if body["compaction"].is_object() {
            return vec![Block::Compaction];
        }
        if prompt.ends_in_reference && self.options.stops_after_bare_reference {
            return Vec::new();
        }
        model::reply(prompt)
    }
}

impl Outgoing {
    fn json(status: u16, body: &Value) -> Outgoing {
        Outgoing {
            status,
            content_type: "application/json",
            events: halves(body.to_string().into()),
            ..Outgoing::default()
        }
    }

    fn stream(api: Api, events: Vec<Value>) -> Outgoing {
        let frame = |event: &Value| match event["type"].as_str() {
            Some(name) => Bytes::from(format!("event: {name}\ndata: {event}\n\n")),
            None => Bytes::from(format!("data: {event}\n\n")),
        };
        let mut events: Vec<_> = events.iter().map(frame).collect();
        events.extend((api == Api::Chat).then(|| Bytes::from("data: [DONE]\n\n")));
        let error = match api {
            Api::Responses => json!({"type": "error", "code": "server_error", "message": "Overloaded", "param": null}),
            _ => error_body(Some(api), &Refusal::new(529, None, "Overloaded")),
        };
        Outgoing {
            status: 200,
            content_type: "text/event-stream",
            events,
            error_event: frame(&error),
            ..Outgoing::default()
        }
    }
}

/// Text as a stream's deltas carry it.
pub fn pieces(text: &str) -> Vec<String> {
    let letters: Vec<char> = text.chars().collect();
    letters.chunks(letters.len().div_ceil(3).max(7)).map(String::from_iter).collect()
}

fn halves(body: Bytes) -> Vec<Bytes> {
    vec![body.slice(..body.len() / 2), body.slice(body.len() / 2..)]
}

fn dispatched(prompt: &Prompt, block: &Block) -> Block {
    match (block, prompt.dispatcher()) {
        (Block::Call(name, arguments), Some(dispatcher)) if !prompt.tools.contains_key(name) => {
            Block::call(dispatcher, format!(r#"{{"name":{},"arguments":{arguments}}}"#, json!(name)))
        }
        _ => block.clone(),
    }
}

fn output_tokens(block: &Block) -> u64 {
    match block {
        Block::Thinking => tokens_in(THOUGHT),
        Block::Text(text) => tokens_in(text),
        Block::Call(name, arguments) | Block::Programmatic(name, arguments) => {
            tokens_in(name) + tokens_in(arguments) + 20
        }
        Block::ServerTool { .. } | Block::Hosted(_) | Block::Fallback(_) | Block::Compaction | Block::Raw(_) => 20,
    }
}

fn error_body(api: Option<Api>, refusal: &Refusal) -> Value {
    let kind = match refusal.status {
        401 => "authentication_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    if api != Some(Api::Messages) {
        return openai::error(kind, refusal);
    }
    let details = refusal.code.map(|code| json!({"details": {"error_code": code}}));
    json!({"type": "error", "error": merged(json!({"type": kind, "message": refusal.message}), details.into())})
}

/// The limits are fixed, and each call finds them untouched.
fn rate_limits(api: Api, bill: &Bill) -> Vec<(String, String)> {
    let limits = match api {
        Api::Messages => vec![
            ("requests", 4_000, 1),
            ("input-tokens", 2_000_000, bill.prompt() - bill.of("cache_read")),
            ("output-tokens", 400_000, bill.of("output")),
        ],
        _ => vec![("requests", 5_000, 1), ("tokens", 4_000_000, bill.prompt() + bill.of("output"))],
    };
    let name = |what: &str, figure: &str| match api {
        Api::Messages => format!("anthropic-ratelimit-{what}-{figure}"),
        _ => format!("x-ratelimit-{figure}-{what}"),
    };
    let both = |(what, limit, used): (&str, u64, u64)| {
        [(name(what, "limit"), limit.to_string()), (name(what, "remaining"), limit.saturating_sub(used).to_string())]
    };
    limits.into_iter().flat_map(both).collect()
}
