//! Anthropic's Messages API: replies.

use bytes::Bytes;

use super::{classify, usage};
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, Rope, apply, array, concat, copy, edited, set};
use crate::model::tokens::Tokens;
use crate::wire::delta_template::DeltaTemplate;
use crate::wire::framing::sse::Frame;
use crate::wire::outline::{ContentBlock, IssuedId};
use crate::wire::reply::{CallSummary, Event, JoinedReply, Stream, StringParts, UpstreamIndex};
use crate::wire::request::Request;

pub fn read(body: &Bytes) -> Option<(CallSummary, Vec<ContentBlock>)> {
    let mut summary = CallSummary::default();
    let content = summarise(&mut summary, Json::parse(body).ok()?)?;
    let pieces = content.elements().map(|block| piece(body.slice_ref(block.bytes())));
    Some((summary, pieces.collect()))
}

pub fn join(body: &Bytes, joined: &JoinedReply) -> Rope {
    if joined.pieces.is_none() {
        return body.clone().into();
    }
    let [content, reported] = Json::known(body).pick(["content", "usage"]);
    let blocks = joined.pieces.map(|pieces| array(pieces.iter().map(|piece| &piece.json)));
    let mut patches = Vec::from_iter(content.zip(blocks).map(|(content, blocks)| Patch::replace(content, blocks)));
    if let Some(reported) = reported.filter(|_| joined.calls > 1) {
        patches.extend(usage::join(reported, &Tokens::default(), None, joined));
    }
    apply(body, patches)
}

#[derive(Default)]
pub struct Events {
    summary: CallSummary,
    /// The counts in the `message_start` that the client got.
    opening: Option<Tokens>,
    open: Vec<Block>,
    /// Of the last event, if that added text to the block that was opened last.
    mould: DeltaTemplate,
    /// `message_delta` and `message_stop`.
    ending: Vec<Frame>,
}

/// A block that is being put together from its deltas.
struct Block {
    lane: UpstreamIndex,
    start: Bytes,
    /// The field that its deltas append to.
    field: &'static str,
    appended: StringParts,
    replaced: Vec<(&'static str, Bytes)>,
    citations: Vec<Bytes>,
    /// A signature waits for the end of its block, so that it is journalled before the client has it.
    signed: Vec<Frame>,
}

impl Stream for Events {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>) {
        if let Some((text, block)) = self.mould.fit(frame.data()).zip(self.open.last_mut()) {
            block.appended.push(Some(text));
            return events.push(Event::Part { lane: block.lane, frame });
        }
        let [kind, index, delta, block] = frame.data().pick(["type", "index", "delta", "content_block"]);
        let at = index.count().and_then(|lane| self.open.iter().position(|block| block.lane == lane));
        match (&*kind.word(), at, block.zip(index.count())) {
            ("content_block_delta", Some(at), _) => {
                let (is_last, block) = (at + 1 == self.open.len(), &mut self.open[at]);
                let text = delta.and_then(|delta| block.append(delta));
                if (text.is_none() && delta.is_some_and(|delta| block.add(delta))) || !block.signed.is_empty() {
                    block.signed.push(frame);
                } else {
                    text.filter(|_| is_last).into_iter().for_each(|text| self.mould.cast(frame.data(), text, None));
                    events.push(Event::Part { lane: block.lane, frame });
                }
            }
            ("content_block_start", None, Some((start, lane))) => {
                let block = Block::new(lane, copy(start));
                events.extend([Event::Open { lane, piece: piece(block.start.clone()) }, Event::Part { lane, frame }]);
                self.open.reserve_exact(1);
                self.open.push(block);
            }
            ("content_block_stop", Some(at), _) => {
                let mut block = self.open.remove(at);
                let piece = (!frame.data().get("incomplete").is_true()).then(|| block.assemble());
                block.signed.push(frame);
                events.push(Event::Close { lane: block.lane, piece, frames: block.signed });
            }
            ("message_start", ..) => {
                frame.data().get("message").and_then(|message| summarise(&mut self.summary, message));
                if self.opening.is_none() {
                    self.opening = Some(self.tokens());
                    events.push(Event::Pass(frame));
                }
            }
            ("message_delta", ..) => {
                for part in [delta, Some(frame.data())].into_iter().flatten() {
                    summarise(&mut self.summary, part);
                }
                self.ending.push(frame);
            }
            ("message_stop", ..) => {
                self.ending.push(frame);
                events.push(Event::End);
            }
            ("error", ..) => events.push(Event::Failed(frame)),
            // What comes while frames are kept back keeps its place among them.
            _ if !self.ending.is_empty() => self.ending.push(frame),
            _ if let Some(block) = self.open.last_mut().filter(|block| !block.signed.is_empty()) => {
                block.signed.push(frame)
            }
            _ => events.push(match index.count() {
                Some(lane) => Event::Part { lane, frame },
                None => Event::Pass(frame),
            }),
        }
    }

    fn summary(&self) -> &CallSummary {
        &self.summary
    }

    fn write(&mut self, frame: &Frame, index: Option<(UpstreamIndex, u64)>, _request: &Request, out: &mut Rope) {
        let moved = index.filter(|(lane, index)| lane != index);
        let patch = moved.and_then(|(_, index)| Some(Patch::replace(frame.data().get("index")?, index.to_string())));
        frame.write(Vec::from_iter(patch), out);
    }

    fn write_call(&mut self, call: &ContentBlock, index: u64, _request: &Request, out: &mut Rope) {
        let input = quote(&String::from_utf8_lossy(call.value().get("input").map_or(b"{}", Json::bytes)));
        let start = edited(&call.json, vec![set("input", "{}")]);
        let delta = format!(r#","delta":{{"type":"input_json_delta","partial_json":{input}}}"#);
        for (stage, rest) in
            [("start", &concat([br#","content_block":"#, &start])[..]), ("delta", delta.as_bytes()), ("stop", b"")]
        {
            let name = format!("content_block_{stage}");
            let opening = format!(r#"{{"type":"{name}","index":{index}"#);
            out.push(Frame::new(Some(&name), &concat([opening.as_bytes(), rest, b"}"])).raw);
        }
    }

    fn next_call(&mut self) {
        *self = Self { opening: self.opening, ..Self::default() };
    }

    fn finish(&mut self, joined: &JoinedReply, _request: &Request, out: &mut Rope) {
        for frame in &self.ending {
            let reported = frame.data().get("usage").filter(|_| joined.calls > 1);
            let patches = reported.map(|reported| usage::join(reported, &self.tokens(), self.opening.as_ref(), joined));
            frame.write(patches.unwrap_or_default(), out);
        }
    }

    fn fail(&mut self, error: &Bytes, out: &mut Rope) {
        out.push(Frame::new(Some("error"), error).raw);
    }

    fn ping(&self, out: &mut Rope) {
        out.push("event: ping\ndata: {\"type\":\"ping\"}\n\n");
    }
}

impl Events {
    fn tokens(&self) -> Tokens {
        self.summary.usage.as_ref().map(|usage| usage.tokens).unwrap_or_default()
    }
}

impl Block {
    fn new(lane: UpstreamIndex, start: Bytes) -> Self {
        let mut appended = StringParts::default();
        let [text, thinking] = Json::known(&start).pick(["text", "thinking"]);
        appended.push(text.or(thinking));
        Self { lane, start, field: "", appended, replaced: Vec::new(), citations: Vec::new(), signed: Vec::new() }
    }

    /// Returns the delta's text, if it has any.
    fn append<'a>(&mut self, delta: Json<'a>) -> Option<Json<'a>> {
        const APPENDED: [&str; 3] = ["text", "thinking", "partial_json"];
        let (field, text) =
            APPENDED.into_iter().zip(delta.pick(APPENDED)).find_map(|(field, text)| Some((field, text?)))?;
        self.field = field;
        self.appended.push(Some(text));
        Some(text)
    }

    /// Takes any other delta, and says whether it signs the block.
    fn add(&mut self, delta: Json) -> bool {
        self.citations.extend(delta.get("citation").map(copy));
        for key in ["signature", "content", "encrypted_content"] {
            if let Some(value) = delta.get(key) {
                self.replaced.retain(|(other, _)| *other != key);
                self.replaced.push((key, copy(value)));
            }
        }
        delta.get("signature").is_some()
    }

    fn assemble(&self) -> ContentBlock {
        let mut changes: Vec<_> = self.replaced.iter().map(|(key, value)| set(key, value.clone())).collect();
        changes.extend((!self.citations.is_empty()).then(|| set("citations", array(&self.citations))));
        match self.field {
            "" => {}
            // Input that was cut short stays as the block began, since the API takes back only an object.
            "partial_json" => {
                let input = Json::known(&self.appended.quoted()).string();
                changes.extend(
                    input
                        .filter(|input| Json::parse(input.as_bytes()).is_ok_and(Json::is_object))
                        .map(|input| set("input", input)),
                );
            }
            field => changes.push(set(field, self.appended.quoted())),
        }
        piece(edited(&self.start, changes))
    }
}

fn piece(json: Bytes) -> ContentBlock {
    ContentBlock { kind: classify(Json::known(&json)).0, json }
}

/// Reads whatever a message, or a delta to it, says about the call. Returns its content.
fn summarise<'a>(summary: &mut CallSummary, message: Json<'a>) -> Option<Json<'a>> {
    let [id, model, reported, stop, details, container, content] =
        message.pick(["id", "model", "usage", "stop_reason", "stop_details", "container", "content"]);
    id.string().into_iter().for_each(|id| summary.id = id);
    model.string().into_iter().for_each(|model| summary.model = model);
    if let Some(reported) = reported {
        usage::update(summary.usage.get_or_insert_default(), reported);
    }
    summary.container = container.get("id").string().or(summary.container.take());
    summary.cut_short |= !matches!(&*stop.word(), "" | "tool_use" | "end_turn" | "pause_turn");
    let tokens = [details.get("fallback_credit_token"), details.get("resumption").get("token")];
    summary.tokens.extend(tokens.into_iter().filter_map(IssuedId::of));
    content
}
