//! OpenAI's Responses API: replies.

use std::sync::Arc;

use bytes::Bytes;

use super::classify;
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Change, Patch, Rope, apply, array, concat, copy, edit, edited, set};
use crate::wire::dialect::openai::{self, Sides};
use crate::wire::framing::sse::{Frame, one_line};
use crate::wire::outline::{BlockKind, ContentBlock};
use crate::wire::reply::{CallSummary, Event, JoinedReply, Stream, UpstreamIndex};
use crate::wire::request::Request;
use crate::wire::tools::{ToolClass, Toolset};

const SIDES: Sides = ["input_tokens", "output_tokens", "input_tokens_details"];

/// The fields that a response repeats from its request, as the client sent them.
pub struct Echo {
    pub id: Option<String>,
    /// `None` where a stored prompt adds its own.
    pub tools: Option<Bytes>,
    pub previous: Option<String>,
    pub tool_choice: Option<Bytes>,
    pub explicit_only: bool,
}

impl Echo {
    pub fn of(request: &Request) -> Self {
        let theirs = |key| request.field(key).map(|value| one_line(request.body.slice_ref(value.bytes())));
        Self {
            id: None,
            tools: (!request.options.unseen_tools).then(|| theirs("tools").unwrap_or_else(|| "[]".into())),
            previous: request.continues(),
            tool_choice: theirs("tool_choice").filter(|_| !request.options.forced.is_empty()),
            explicit_only: request.options.explicit_only,
        }
    }

    fn patches(&self, response: Json, joined: Option<&JoinedReply>) -> Vec<Patch> {
        let [id, tools, choice, previous, cache, output, usage] = response.pick([
            "id",
            "tools",
            "tool_choice",
            "previous_response_id",
            "prompt_cache_options",
            "output",
            "usage",
        ]);
        let text = |text: &Option<String>| text.as_deref().map(|text| Bytes::from(quote(text)));
        let items = joined.and_then(|joined| joined.pieces).map(|pieces| array(pieces.iter().map(|piece| &piece.json)));
        let replacements = [
            (id, text(&self.id)),
            (tools, self.tools.clone()),
            (choice, self.tool_choice.clone()),
            (previous, text(&self.previous)),
            (cache.get("mode"), (!self.explicit_only).then(|| r#""implicit""#.into())),
            (output, items),
        ];
        let patches = replacements.into_iter().filter_map(|(old, new)| Some(Patch::replace(old?, new?)));
        patches.chain(joined.into_iter().flat_map(|joined| openai::join_usage(usage, joined, SIDES))).collect()
    }
}

pub fn read(body: &Bytes, toolset: &Toolset) -> Option<(CallSummary, Vec<ContentBlock>)> {
    let response = Json::parse(body).ok()?;
    let pieces = response.get("output")?.elements().map(|item| piece(body.slice_ref(item.bytes()), toolset));
    Some((summarise(response), pieces.collect()))
}

pub fn join(body: &Bytes, joined: &JoinedReply, echo: &Echo) -> Rope {
    apply(body, echo.patches(Json::known(body), Some(joined)))
}

#[derive(Default)]
pub struct Events {
    toolset: Arc<Toolset>,
    summary: CallSummary,
    /// The id that the client got, once there is a second call.
    first_id: Option<String>,
    /// The next sequence number. It starts where the upstream's does.
    sequence: Option<u64>,
    /// The address, lane and sequence number of the frame that was read last, if it was a delta.
    last_delta: Option<(usize, UpstreamIndex, u64)>,
    /// The items that the client has had whole.
    shown: Vec<ContentBlock>,
    ending: Option<Frame>,
}

impl Stream for Events {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>) {
        let [kind, index, item, response, number] =
            frame.data().pick(["type", "output_index", "item", "response", "sequence_number"]);
        let numbers = index.count().zip(number.count()).filter(|_| item.or(response).is_none());
        self.last_delta = numbers.map(|(lane, number)| (frame.raw.as_ptr().addr(), lane, number));
        response.into_iter().for_each(|response| self.summary = summarise(response));
        match (&*kind.word(), index.count(), item) {
            ("response.output_item.added", Some(lane), Some(item)) => {
                events.extend([
                    Event::Open { lane, piece: piece(copy(item), &self.toolset) },
                    Event::Part { lane, frame },
                ]);
            }
            ("response.output_item.done", Some(lane), Some(item)) => {
                events.push(Event::Close { lane, piece: Some(piece(copy(item), &self.toolset)), frames: vec![frame] });
            }
            (_, Some(lane), _) => events.push(Event::Part { lane, frame }),
            ("response.completed" | "response.incomplete", ..) => {
                self.ending = Some(frame);
                events.push(Event::End);
            }
            ("response.failed" | "error", ..) => events.push(Event::Failed(frame)),
            ("response.created" | "response.in_progress" | "response.queued", ..) if self.first_id.is_some() => {}
            _ => events.push(Event::Pass(frame)),
        }
    }

    fn summary(&self) -> &CallSummary {
        &self.summary
    }

    fn write(&mut self, frame: &Frame, index: Option<(UpstreamIndex, u64)>, request: &Request, out: &mut Rope) {
        self.relay(frame, index.map(|(_, index)| index), None, request, out);
    }

    fn write_call(&mut self, call: &ContentBlock, index: u64, _request: &Request, out: &mut Rope) {
        let [id, name, arguments] =
            call.value().pick(["id", "name", "arguments"]).map(|value| value.map_or("\"\"".into(), copy));
        let start = edited(&call.json, vec![set("arguments", "\"\""), set("status", "\"in_progress\"")]);
        let at = || set("output_index", index.to_string());
        let about = |more: Vec<Change<'static>>| [vec![at(), set("item_id", id.clone())], more].concat();
        self.emit("response.output_item.added", vec![at(), set("item", start)], out);
        self.emit("response.function_call_arguments.delta", about(vec![set("delta", arguments.clone())]), out);
        self.emit(
            "response.function_call_arguments.done",
            about(vec![set("name", name), set("arguments", arguments)]),
            out,
        );
        self.emit("response.output_item.done", vec![at(), set("item", call.json.clone())], out);
        self.shown.push(call.clone());
    }

    fn next_call(&mut self) {
        let id = std::mem::take(&mut self.summary).id;
        self.first_id.get_or_insert(id);
    }

    fn finish(&mut self, joined: &JoinedReply, request: &Request, out: &mut Rope) {
        if let Some(frame) = self.ending.take() {
            self.relay(&frame, None, Some(joined), request, out);
        }
    }

    /// The event is documented with its fields at the top, and the SDKs raise only on a nested `error`.
    fn fail(&mut self, error: &Bytes, out: &mut Rope) {
        let inner = Json::known(error).get("error");
        let field = |key| set(key, inner.get(key).map_or("null".into(), copy));
        self.emit(
            "error",
            vec![field("code"), field("message"), field("param"), set("error", inner.map_or(error.clone(), copy))],
            out,
        );
    }
}

impl Events {
    pub fn new(toolset: Arc<Toolset>) -> Self {
        Self { toolset, ..Self::default() }
    }

    fn relay(
        &mut self,
        frame: &Frame,
        index: Option<u64>,
        joined: Option<&JoinedReply>,
        request: &Request,
        out: &mut Rope,
    ) {
        // A delta that is written as soon as it is read, with both its numbers right, need not be read again.
        if let Some((_, lane, number)) =
            self.last_delta.take().filter(|(address, ..)| *address == frame.raw.as_ptr().addr())
            && index == Some(lane)
            && self.sequence == Some(number)
        {
            self.next_number(number);
            return frame.write(Vec::new(), out);
        }
        let [kind, number, lane, item, response] =
            frame.data().pick(["type", "sequence_number", "output_index", "item", "response"]);
        let done = item.filter(|_| kind.is("response.output_item.done"));
        self.shown.extend(done.map(|item| piece(copy(item), &self.toolset)));
        let next = number.count().map(|theirs| self.next_number(theirs));
        let renumber = |(old, new): (Option<Json>, Option<u64>)| {
            Some(Patch::replace(old?, new.filter(|_| old.count() != new)?.to_string()))
        };
        let mut patches: Vec<_> = [(number, next), (lane, index)].into_iter().filter_map(renumber).collect();
        patches.extend(item.into_iter().flat_map(|item| strip_namespace(item, &self.toolset)));
        if let Some(response) = response {
            let echo = Echo { id: self.first_id.clone(), ..Echo::of(request) };
            // A failed response lists the items so far, hidden ones among them.
            let failed = JoinedReply { pieces: Some(&self.shown), calls: 1, total: Default::default() };
            patches.extend(echo.patches(response, joined.or(response.get("status").is("failed").then_some(&failed))));
        }
        frame.write(patches, out);
    }

    fn emit(&mut self, kind: &str, mut fields: Vec<Change>, out: &mut Rope) {
        fields.push(set("sequence_number", self.next_number(0).to_string()));
        let event = edited(&concat([br#"{"type":""#, kind.as_bytes(), b"\"}"]), fields);
        out.push(Frame::new(Some(kind), &event).raw);
    }

    fn next_number(&mut self, first: u64) -> u64 {
        let next = self.sequence.get_or_insert(first);
        std::mem::replace(next, next.saturating_add(1))
    }
}

/// An item as a client that declared no namespace expects it.
pub fn piece(json: Bytes, toolset: &Toolset) -> ContentBlock {
    let item = Json::known(&json);
    let (kind, patches) = (classify(item).0, strip_namespace(item, toolset));
    ContentBlock { kind, json: if patches.is_empty() { json } else { apply(&json, patches).into_bytes() } }
}

/// A client that defers a tool itself expects its namespace.
fn strip_namespace(item: Json, toolset: &Toolset) -> Vec<Patch> {
    let is_plain =
        |name: Json| toolset.tools.iter().any(|tool| tool.class == ToolClass::Function && name.is(&tool.name));
    let ours = item.get("namespace").is_some_and(is_plain) && classify(item).0 == BlockKind::Call;
    if ours { edit(item, vec![("namespace", None)]) } else { Vec::new() }
}

fn summarise(response: Json) -> CallSummary {
    let [id, model, status, usage, tier, output] =
        response.pick(["id", "model", "status", "usage", "service_tier", "output"]);
    let mut usage = openai::usage(usage, tier, SIDES);
    if let Some(usage) = &mut usage {
        let searches = output.elements().filter(|item| item.get("type").is("web_search_call")).count();
        usage.uses.extend((searches > 0).then(|| ("web_search_requests".to_owned(), searches as u64)));
    }
    CallSummary {
        id: id.string().unwrap_or_default(),
        model: model.string().unwrap_or_default(),
        usage,
        cut_short: matches!(&*status.word(), "incomplete" | "failed" | "cancelled"),
        ..CallSummary::default()
    }
}
