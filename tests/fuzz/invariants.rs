//! What must hold for any input. The fuzzer looks for inputs, and the test suite replays those in `cases/`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde_json::Value;
use warmfront::base::json::Json;
use warmfront::base::splice::{edited, set};
use warmfront::base::time::Time;
use warmfront::config::Config;
use warmfront::conversation::Caches;
use warmfront::conversation::context::{Caller, Context, Purpose};
use warmfront::conversation::exchange::scripted::{self, Step};
use warmfront::conversation::exchange::{Exchange, Input, Output, ReplyHead};
use warmfront::conversation::history::{History, Lookup};
use warmfront::conversation::journal::JournalEntry;
use warmfront::conversation::journal::keys::JournalKey;
use warmfront::conversation::prompt::plan::Plan;
use warmfront::wire::Api;
use warmfront::wire::framing::Framing;
use warmfront::wire::identity::identity;
use warmfront::wire::parse_cache::ParseCache;
use warmfront::wire::request::{Bounds, Request};

/// The indexer accepts whatever serde_json does, finds the same values, and edits only what it is asked to.
pub fn json(input: &[u8]) {
    let Ok(mut expected) = serde_json::from_slice::<Value>(input) else {
        Json::known(input).members().for_each(drop);
        return assert_eq!(identity(input).is_some(), Json::parse(input).is_ok());
    };
    let value = Json::parse(input).expect("well-formed JSON is accepted");
    let read = |json: Json| serde_json::from_slice::<Value>(json.bytes()).expect("a span is a whole value");
    assert!(value.elements().map(read).eq(expected.as_array().into_iter().flatten().cloned()));
    if let Some(members) = expected.as_object_mut() {
        let found = value.members().map(|member| (member.key.string().expect("a key is text"), read(member.value)));
        assert_eq!(found.collect::<serde_json::Map<_, _>>(), *members);
        members.remove("a");
        members.insert("b".into(), 7.into());
        let edited = edited(&Bytes::copy_from_slice(value.bytes()), vec![("a", None), set("b", "7")]);
        assert_eq!(read(Json::known(&edited)), expected);
    }
}

/// How a stream is cut into chunks changes none of its events.
pub fn sse(input: &[u8]) {
    let Some((size, stream)) = input.split_first() else { return };
    assert_eq!(events(stream, usize::from(*size) + 1), events(stream, usize::MAX));
}

/// The data of each of a stream's events, when it arrives in chunks of this size.
fn events(stream: &[u8], chunk_size: usize) -> Vec<Vec<u8>> {
    let mut decoder = Framing::ServerSentEvents.decoder(usize::MAX);
    let mut frames = Vec::new();
    for chunk in stream.chunks(chunk_size) {
        decoder.feed(Bytes::copy_from_slice(chunk));
        frames.extend(std::iter::from_fn(|| decoder.next_frame().expect("there is no limit")));
    }
    frames.extend(decoder.finish());
    frames.iter().map(|frame| frame.data().bytes().to_vec()).filter(|data| !data.is_empty()).collect()
}

/// The input is one byte that picks the API, and then requests and their replies in the order of the wire, with a form
/// feed between each two. Every body that goes upstream is JSON, hidden calls stay within their bound, each request is
/// settled once, and what the client gets is well formed and shows nothing of ours.
pub fn exchange(input: &[u8]) {
    let Some((choice, rest)) = input.split_first() else { return };
    let api = [Api::Messages, Api::Responses, Api::Chat][usize::from(*choice) % 3];
    let documents: Vec<Bytes> = rest.split(|byte| *byte == 0x0c).map(Bytes::copy_from_slice).collect();
    let mut rest = &documents[..];
    let mut store = Store::default();
    while let Some((body, replies)) = rest.split_first() {
        let Some(exchange) = store.begin(api, body.clone()) else { return };
        let is_streamed = exchange.context().request.stream;
        let steps = scripted::run(exchange, replies.iter().flat_map(|reply| as_inputs(reply, is_streamed)));

        let calls = steps.iter().filter(|step| matches!(step, Step::Sent { .. })).count();
        assert!(calls <= CONFIG.tools.max_hidden_calls + 1);
        assert_eq!(steps.iter().filter(|step| matches!(step, Step::Settled(_))).count(), 1);
        let (used, later) = replies.split_at(calls.min(replies.len()));
        let mut stream = Vec::new();
        for step in steps {
            match step {
                Step::Sent { body: Some(body), .. } => assert!(is_json(&body), "{body:?}"),
                Step::Accepted(plan) => store.plan = plan,
                Step::Persisted(batch) => {
                    for write in batch.writes {
                        store.entries.extend(write.keys.iter().map(|key| (*key, write.entry.clone())));
                    }
                }
                Step::Output(Output::Body(body)) => {
                    assert!(is_json(&body.into_bytes()) || used.last().is_some_and(|reply| !is_json(reply)));
                }
                Step::Output(Output::Chunks(chunks)) => stream.extend(chunks.concat()),
                _ => {}
            }
        }
        check_client_stream(&stream, used, store.plan.as_deref());
        rest = later;
    }
}

/// If the upstream's events were all JSON, so are the client's. And no call that begins in them is to one of our tools.
fn check_client_stream(stream: &[u8], replies: &[Bytes], plan: Option<&Plan>) {
    let is_well_formed = |data: &Vec<u8>| data == b"[DONE]" || is_json(data);
    if !replies.iter().all(|reply| events(reply, usize::MAX).iter().all(is_well_formed)) {
        return;
    }
    for data in events(stream, usize::MAX) {
        assert!(is_well_formed(&data), "{}", String::from_utf8_lossy(&data));
        let Ok(event) = serde_json::from_slice::<Value>(&data) else { continue };
        if let Some((name, plan)) = name_of_call_begun(&event).zip(plan) {
            assert!(!plan.is_our_tool(name), "the client got {event}");
        }
    }
}

/// The tool that an event of any of the three APIs begins a call to.
fn name_of_call_begun(event: &Value) -> Option<&str> {
    let chat_call = &event["choices"][0]["delta"]["tool_calls"][0];
    if event["type"] == "content_block_start" && event["index"].is_u64() && event["content_block"]["type"] == "tool_use"
    {
        event["content_block"]["name"].as_str()
    } else if event["type"] == "response.output_item.added" && event["output_index"].is_u64() {
        event["item"]["name"].as_str().filter(|_| event["item"]["type"] == "function_call")
    } else {
        chat_call["function"]["name"].as_str().filter(|_| chat_call["id"].is_string())
    }
}

fn is_json(bytes: &[u8]) -> bool {
    Json::parse(bytes).is_ok()
}

fn as_inputs(reply: &Bytes, is_streamed: bool) -> Vec<Input> {
    let head = |framing| Input::Head(ReplyHead { status: Default::default(), framing });
    if is_streamed {
        vec![head(Some(Framing::ServerSentEvents)), Input::Chunk(reply.clone()), Input::EndOfStream]
    } else {
        vec![head(None), Input::Body(reply.clone())]
    }
}

/// What one conversation has stored.
#[derive(Default)]
struct Store {
    entries: HashMap<JournalKey, Arc<JournalEntry>>,
    plan: Option<Arc<Plan>>,
}

impl Store {
    fn begin(&mut self, api: Api, body: Bytes) -> Option<Exchange> {
        let upstream = CONFIG.upstreams[usize::from(api != Api::Messages)].clone();
        let caller = Caller::anonymous(upstream, Arc::new(CONFIG.for_conversations()), Time(0));
        let bounds = Bounds { nesting: 64, tools: 100 };
        let request = Request::read(api.into(), body, caller.tenant, bounds, &PARSE_CACHE).ok()?;
        let lookup = |key| self.entries.get(&key).cloned().map_or(Lookup::Absent, Lookup::Found);
        let history = History::find(&request, caller.keys(api), &lookup).ok()?;
        let plan = self.plan.take().filter(|_| history.latest.is_some());
        let context = Context { plan, history, ..Context::standalone(caller, Purpose::Generate, request) };
        Some(Exchange::new(Arc::new(context), CACHES.clone()))
    }
}

static PARSE_CACHE: LazyLock<ParseCache> = LazyLock::new(|| ParseCache::new(0));
static CACHES: LazyLock<Arc<Caches>> = LazyLock::new(Arc::default);

/// The core has no sockets, so the upstreams here are only names.
static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let mut config = Config::default();
    config.tools.deferred = warmfront::config::Globs::new(vec!["crm__*".into()]).expect("a glob");
    Arc::new(config)
});
