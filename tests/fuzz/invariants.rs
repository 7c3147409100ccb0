//! What must hold for any input. The fuzzer looks for inputs, and the test suite replays those in `cases/`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde_json::Value;
use warmfront::base::json::Json;
use warmfront::base::splice::{Rope, edited, set};
use warmfront::base::time::Time;
use warmfront::catalog::Catalog;
use warmfront::config::{Config, UpstreamKind};
use warmfront::conversation::context::{Caller, Context, Memory};
use warmfront::conversation::entry::{Entry, Key};
use warmfront::conversation::exchange::{Exchange, Next};
use warmfront::conversation::joiner::{Joiner, Progress};
use warmfront::conversation::plan::Plan;
use warmfront::conversation::recognise::{History, Lookup};
use warmfront::wire::Api;
use warmfront::wire::endpoint::Purpose;
use warmfront::wire::framing::FrameDecoder;
use warmfront::wire::framing::sse::Framer;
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
    let events = |size: usize| {
        let (mut framer, mut frames) = (Framer::new(usize::MAX), Vec::new());
        for chunk in stream.chunks(size) {
            framer.feed(Bytes::copy_from_slice(chunk));
            frames.extend(std::iter::from_fn(|| framer.next_frame().expect("there is no limit")));
        }
        frames.extend(framer.finish());
        frames.iter().map(|frame| frame.data().bytes().to_vec()).filter(|data| !data.is_empty()).collect::<Vec<_>>()
    };
    assert_eq!(events(usize::from(*size) + 1), events(usize::MAX));
}

/// The input is one byte that picks the API, then requests and their replies in the order of the wire, with a form
/// feed between each two. Every body that goes upstream is JSON, and hidden calls stay within their bound.
pub fn exchange(input: &[u8]) {
    let Some((choice, rest)) = input.split_first() else { return };
    let api = [Api::Messages, Api::Responses, Api::Chat][usize::from(*choice) % 3];
    let mut documents = rest.split(|byte| *byte == 0x0c).map(Bytes::copy_from_slice);
    let (mut journal, mut plan) = (HashMap::new(), None);
    while let Some(mut exchange) = documents.next().and_then(|body| begin(api, body, &journal, plan.clone())) {
        let (mut joiner, mut out) = (Joiner::new(&exchange), Rope::default());
        let mut calls = 0..=CONFIG.tools.max_hidden_calls;
        loop {
            assert!(calls.next().is_some());
            let body = exchange.body().map(Rope::into_bytes);
            assert!(body.as_ref().is_none_or(|body| Json::parse(body).is_ok()), "{body:?}");
            let reply = documents.next().unwrap_or_default();
            let progress = match exchange.context.request.stream {
                true => joiner.feed(&mut exchange, reply.clone(), Time(0), &mut out),
                false => exchange.take_whole(&reply, Time(0)).map_or(Progress::Failed, Progress::Ended),
            };
            match progress {
                Progress::Ended(Next::Again) => joiner.next_call(&exchange),
                Progress::Ended(Next::Done) if exchange.context.request.stream => {
                    break joiner.finish(&exchange, &mut out);
                }
                Progress::Ended(Next::Done) => {
                    break assert!(Json::parse(&exchange.join_whole(reply).into_bytes()).is_ok());
                }
                _ => break joiner.abandon(&mut exchange),
            }
        }
        for filing in exchange.filings(true, true, None) {
            journal.extend(filing.keys.iter().map(|key| (*key, filing.entry.clone())));
        }
        plan = exchange.pinned_plan().cloned();
        exchange.settle(&mut Default::default());
    }
}

fn begin(api: Api, body: Bytes, journal: &HashMap<Key, Arc<Entry>>, plan: Option<Arc<Plan>>) -> Option<Exchange> {
    let kind = if api == Api::Messages { UpstreamKind::Anthropic } else { UpstreamKind::OpenAi };
    let caller = Caller {
        config: CONFIG.clone(),
        upstream: CONFIG.upstreams.iter().find(|upstream| upstream.kind == kind)?.clone(),
        tenant: Default::default(),
        tenant_name: "".into(),
        account: Default::default(),
        observes: false,
        allows_markers: true,
        subscription: false,
        signed: false,
        now: Time(0),
        random: Default::default(),
    };
    let request = Request::read(api.into(), body, caller.tenant, Bounds { nesting: 64, tools: 100 }, &MEMO).ok()?;
    let look = |key| journal.get(&key).cloned().map_or(Lookup::Absent, Lookup::Found);
    let history = History::find(&request, caller.keys(api), &look).ok()?;
    let context = Context {
        purpose: Purpose::Generate,
        model: caller.upstream.model(&request.model),
        plan: plan.filter(|_| history.latest.is_some()),
        toolset: Some(request.toolset.clone()),
        allowed: None,
        catalog: Arc::new(Catalog::new(api, request.toolset.tools.clone())),
        statistics: Arc::default(),
        store_is_up: true,
        memory: MEMORY.clone(),
        caller,
        request,
        history,
    };
    Some(Exchange::begin(Arc::new(context), None))
}

static MEMO: LazyLock<ParseCache> = LazyLock::new(|| ParseCache::new(0));
static MEMORY: LazyLock<Arc<Memory>> = LazyLock::new(Arc::default);

/// The core has no sockets, so the upstreams here are only names.
static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let mut config = Config::default();
    config.tools.deferred = globset::GlobSet::new([globset::Glob::new("crm__*").expect("a glob")]).expect("a set");
    Arc::new(config)
});
