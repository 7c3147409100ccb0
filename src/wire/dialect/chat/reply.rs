//! Chat Completions: replies.
//!
//! One chunk may hold text, several calls and the finish. Such a chunk is taken apart, so that each can go its way.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::FinderRev;

use super::deltas::Deltas;
use super::{PROSE, assemble, call_kind, is_other, object, pieces};
use crate::base::json::{Json, Maybe, Member, quote};
use crate::base::splice::{Patch, Rope, apply, concat, copy, edit, edited, set};
use crate::wire::delta_template::DeltaTemplate;
use crate::wire::dialect::openai::{self, Sides};
use crate::wire::framing::sse::Frame;
use crate::wire::outline::{BlockKind, ContentBlock};
use crate::wire::reply::{CallSummary, Event, JoinedReply, Stream, StringParts, UpstreamIndex};
use crate::wire::request::Request;

/// What stands between the texts of two model calls, as a JSON string.
pub const SEPARATOR: &str = r#""\n\n""#;

const SIDES: Sides = ["prompt_tokens", "completion_tokens", "prompt_tokens_details"];

static NO_USAGE: LazyLock<FinderRev> = LazyLock::new(|| FinderRev::new(br#","usage":null"#));

/// A call's lane is its index. The other fields take the last lanes.
const OTHER_LANE: UpstreamIndex = UpstreamIndex::MAX - PROSE.len() as UpstreamIndex;

pub fn wants_usage(request: &Request) -> bool {
    request.at(&["stream_options", "include_usage"]).is_true()
}

pub fn read(body: &Bytes) -> Option<(CallSummary, Vec<ContentBlock>)> {
    let completion = Json::parse(body).ok()?;
    let choice = completion.get("choices")?.elements().next();
    let mut summary = CallSummary { cut_short: is_cut_short(choice.get("finish_reason")), ..CallSummary::default() };
    summarise(&mut summary, completion);
    Some((summary, choice.get("message").map(pieces).unwrap_or_default()))
}

pub fn join(body: &Bytes, joined: &JoinedReply) -> Rope {
    let [choices, usage] = Json::known(body).pick(["choices", "usage"]);
    let mut patches = openai::join_usage(usage, joined, SIDES);
    if let Some((message, pieces)) = choices.elements().next().get("message").zip(joined.pieces) {
        let whole = assemble(pieces);
        // The text of only one call keeps its white space.
        let lone = |key| {
            let mut texts =
                pieces.iter().filter(|piece| piece.kind.is_prose()).filter_map(|piece| piece.value().get(key));
            texts.next().filter(|_| texts.next().is_none())
        };
        let keys = PROSE
            .map(|(key, _)| key)
            .into_iter()
            .filter(|_| joined.calls > 1)
            .filter_map(|key| Some(set(key, copy(lone(key).or(Json::known(&whole).get(key))?))));
        let calls = ("tool_calls", Json::known(&whole).get("tool_calls").map(|calls| copy(calls).into()));
        let had_calls = message.get("tool_calls").elements().next().is_some();
        let calls = Some(calls).filter(|(_, calls)| had_calls || calls.is_some());
        patches.extend(edit(message, keys.chain(calls).collect()));
    }
    apply(body, patches)
}

pub struct Chunks {
    shows_usage: bool,
    /// The id that the client got, once there is a second call.
    first_id: Option<String>,
    /// Which prose fields earlier calls wrote, so that the next text in them needs a separator.
    needs_separator: [bool; PROSE.len()],
    call: Call,
}

/// One model call's stream so far.
#[derive(Default)]
struct Call {
    summary: CallSummary,
    prose: [Option<StringParts>; PROSE.len()],
    other: Deltas,
    tool_calls: Vec<ToolCall>,
    /// A chunk whose fields our own chunks copy.
    template: Option<Frame>,
    /// Of the last chunk, if that only added to this field of prose.
    mould: (DeltaTemplate, usize),
    finished: bool,
    /// The finish, the usage and `[DONE]`.
    ending: Vec<Frame>,
}

struct ToolCall {
    lane: UpstreamIndex,
    first: Bytes,
    other: Deltas,
    name: StringParts,
    arguments: StringParts,
}

impl Chunks {
    pub fn new(request: &Request) -> Self {
        Self {
            shows_usage: wants_usage(request),
            first_id: None,
            needs_separator: Default::default(),
            call: Call::default(),
        }
    }

    /// Returns the chunk as the client gets it.
    fn read_delta(&mut self, frame: &Frame, delta: Json) -> Frame {
        let mut patches = Vec::new();
        for member in delta.members().filter(|member| !member.value.is_null()) {
            if let Some(at) = PROSE.iter().position(|(key, _)| member.key.is(key)) {
                let starts = member.value.bytes() != b"\"\"" && member.value.is_string();
                if starts && std::mem::take(&mut self.needs_separator[at]) {
                    patches.push(Patch::prepend(member.value, SEPARATOR.trim_matches('"')));
                }
                self.call.prose[at].get_or_insert_default().push(Some(member.value));
            } else if member.key.is("role") && self.first_id.is_some() {
                patches.extend(edit(delta, vec![("role", None)]));
            } else if is_other(&member) {
                self.call.other.add(member);
            }
        }
        if patches.is_empty() { frame.clone() } else { patched(frame, patches) }
    }

    fn cast(&mut self, frame: &Frame, delta: Json) -> Option<()> {
        let mut members = delta.members().filter(|member| !member.value.is_null());
        let only = members.next().filter(|_| members.next().is_none())?;
        let at = PROSE.iter().position(|(key, _)| only.key.is(key)).filter(|at| !self.needs_separator[*at])?;
        self.call.mould.0.cast(frame.data(), only.value, frame.data().get("obfuscation"));
        self.call.mould.1 = at;
        Some(())
    }

    fn read_call(&mut self, frame: Frame, delta: Json, events: &mut Vec<Event>) {
        let [index, id, function] = delta.pick(["index", "id", "function"]);
        let calls = &mut self.call.tool_calls;
        // Some servers give every call index 0, or none, and tell them apart by id.
        let is_new = |call: &ToolCall| {
            id.is_some_and(|id| id.bytes() != b"\"\"" && Some(id) != Json::known(&call.first).get("id"))
        };
        let same_index = |call: &ToolCall| index.is_none() || Json::known(&call.first).get("index") == index;
        let known = calls.iter().rposition(same_index).filter(|at| !is_new(&calls[*at]));
        let at = known.unwrap_or_else(|| {
            let (lane, first) = (calls.len() as UpstreamIndex, copy(delta));
            events.push(Event::Open { lane, piece: ContentBlock { kind: call_kind(delta), json: first.clone() } });
            calls.push(ToolCall {
                lane,
                first,
                other: Deltas::default(),
                name: StringParts::default(),
                arguments: StringParts::default(),
            });
            calls.len() - 1
        });
        let call = &mut calls[at];
        call.name.push(function.get("name"));
        call.arguments.push(function.get("arguments"));
        let others = delta.members().filter(|member| !is_call_field(member) && !member.value.is_null());
        others.for_each(|member| call.other.add(member));
        events.push(Event::Part { lane: call.lane, frame });
    }

    fn finish_call(&mut self, frame: Frame, reason: Option<Json>) {
        (self.call.summary.cut_short, self.call.finished) = (is_cut_short(reason), true);
        self.call.ending.push(frame);
    }

    /// Blocks have no ends of their own here, and some servers send a finish with each call. So all close with the
    /// stream. Prose comes first, as in a message.
    fn end(&mut self, events: &mut Vec<Event>) {
        let prose = self.call.prose.iter().zip(PROSE).filter_map(|(text, (key, kind))| {
            let text = text.as_ref().filter(|text| kind == BlockKind::Thought || !text.is_empty())?;
            Some(ContentBlock { kind, json: concat([b"{\"", key.as_bytes(), b"\":", &text.quoted(), b"}"]) })
        });
        let other = self.call.other.object().map(|json| ContentBlock { kind: BlockKind::Other, json });
        for (lane, piece) in (OTHER_LANE..=UpstreamIndex::MAX).zip(prose.chain(other)) {
            events.extend([
                Event::Open { lane, piece: piece.clone() },
                Event::Close { lane, piece: Some(piece), frames: Vec::new() },
            ]);
        }
        for call in self.call.tool_calls.drain(..) {
            let whole = object(Json::known(&call.first).members().filter(is_call_field).chain(call.other.members()));
            let mut changes = vec![("index", None)];
            if let Some(function) = Json::known(&call.first).get("function") {
                let whole = vec![set("name", call.name.quoted()), set("arguments", call.arguments.quoted())];
                changes.extend([set("function", edited(&copy(function), whole)), set("type", "\"function\"")]);
            }
            let piece = ContentBlock { kind: call_kind(Json::known(&call.first)), json: edited(&whole, changes) };
            events.push(Event::Close { lane: call.lane, piece: Some(piece), frames: Vec::new() });
        }
        events.push(Event::End);
    }

    fn relay(&self, frame: &Frame, mut patches: Vec<Patch>, out: &mut Rope) {
        // Nearly every chunk needs only this, and those bytes cannot stand inside a string.
        if let Some(at) = (!self.shows_usage && self.first_id.is_none() && patches.is_empty())
            .then(|| NO_USAGE.rfind(&frame.raw))
            .flatten()
        {
            return [&frame.raw[..at], &frame.raw[at + NO_USAGE.needle().len()..]]
                .into_iter()
                .for_each(|part| out.share(&frame.raw, part));
        }
        let mut changes = Vec::from_iter((!self.shows_usage).then_some(("usage", None)));
        changes.extend(
            self.first_id.as_deref().filter(|_| frame.data().get("id").is_some()).map(|id| set("id", quote(id))),
        );
        if !changes.is_empty() {
            patches.extend(edit(frame.data(), changes));
        }
        frame.write(patches, out);
    }
}

impl Stream for Chunks {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>) {
        if let Some(text) = self.call.mould.0.fit(frame.data()) {
            self.call.prose[self.call.mould.1].get_or_insert_default().push(Some(text));
            return events.push(Event::Pass(frame));
        } else if frame.data().bytes() == b"[DONE]" {
            self.call.ending.push(frame);
            return self.end(events);
        }
        let [choices, usage, error] = frame.data().pick(["choices", "usage", "error"]);
        if usage.is_some() || self.call.summary.id.is_empty() {
            summarise(&mut self.call.summary, frame.data());
        }
        let choice = choices.and_then(Json::opening_object);
        let [delta, finish, index] =
            choice.map_or([None; 3], |choice| choice.pick(["delta", "finish_reason", "index"]));
        if error.is_some() {
            return events.push(Event::Failed(frame));
        } else if index.count().is_some_and(|index| index > 0) || (choice.or(usage).is_none() && !self.call.finished) {
            return events.push(Event::Pass(frame));
        } else if choice.is_none() || (self.call.finished && delta.get("tool_calls").elements().next().is_none()) {
            return self.call.ending.push(frame);
        }
        self.call.template.get_or_insert_with(|| Frame::new(None, frame.data().bytes()));
        let finish = finish.filter(|finish| finish.bytes() != b"\"\"");
        let calls: Vec<Json> = delta.get("tool_calls").elements().collect();
        let Some(delta) = delta.filter(|_| finish.is_some() || !calls.is_empty()) else {
            return match (delta, finish) {
                (Some(delta), _) => {
                    events.push(Event::Pass(self.read_delta(&frame, delta)));
                    usage.is_none().then(|| self.cast(&frame, delta));
                }
                (None, None) => events.push(Event::Pass(frame)),
                (None, Some(_)) => self.read(with_delta(&frame, "{}".into(), true), events),
            };
        };
        if calls.is_empty() && self.call.tool_calls.is_empty() {
            // With no call there is no further turn, so the finish need not be kept apart from the text.
            let last = self.read_delta(&frame, delta);
            return self.finish_call(last, finish);
        }
        let says =
            |member: Member| !member.key.is("tool_calls") && !member.value.is_null() && member.value.bytes() != b"\"\"";
        let says_more = delta.members().any(says);
        let whole = usize::from(says_more) + calls.len() + usize::from(finish.is_some()) == 1;
        let part = |delta: Bytes, last| if whole { frame.clone() } else { with_delta(&frame, delta, last) };
        if says_more {
            self.read(part(edited(&copy(delta), vec![("tool_calls", None)]), false), events);
        }
        for call in calls {
            self.read_call(part(concat([br#"{"tool_calls":["#, call.bytes(), b"]}"]), false), call, events);
        }
        if finish.is_some() {
            self.finish_call(part("{}".into(), true), finish);
        }
    }

    /// Some servers send no `[DONE]`.
    fn closed(&mut self, events: &mut Vec<Event>) {
        self.call.finished.then(|| self.end(events));
    }

    fn summary(&self) -> &CallSummary {
        &self.call.summary
    }

    fn is_indexed(&self, piece: &ContentBlock) -> bool {
        piece.kind.is_client_call()
    }

    fn write(&mut self, frame: &Frame, index: Option<(UpstreamIndex, u64)>, _request: &Request, out: &mut Rope) {
        let moved = index.filter(|(lane, index)| lane != index).and_then(|(_, index)| {
            let call =
                frame.data().get("choices").elements().next().get("delta").get("tool_calls").elements().next()?;
            Some(edit(call, vec![set("index", index.to_string())]))
        });
        self.relay(frame, moved.unwrap_or_default(), out);
    }

    fn write_call(&mut self, call: &ContentBlock, index: u64, _request: &Request, out: &mut Rope) {
        let delta = concat([br#"{"tool_calls":["#, &edited(&call.json, vec![set("index", index.to_string())]), b"]}"]);
        if let Some(template) = &self.call.template {
            self.relay(&with_delta(template, delta, false), Vec::new(), out);
        }
    }

    fn next_call(&mut self) {
        let call = std::mem::take(&mut self.call);
        self.first_id.get_or_insert(call.summary.id);
        for (needs, text) in self.needs_separator.iter_mut().zip(call.prose) {
            *needs |= text.is_some_and(|text| !text.is_empty());
        }
    }

    fn finish(&mut self, joined: &JoinedReply, _request: &Request, out: &mut Rope) {
        let is_ours = |frame: &&Frame| {
            let [choices, usage] = frame.data().pick(["choices", "usage"]);
            !self.shows_usage && usage.is_some() && choices.elements().next().is_none()
        };
        let (hidden, shown): (Vec<&Frame>, Vec<&Frame>) = self.call.ending.iter().partition(is_ours);
        // Some servers put fields of their own on the last chunk, which is now the one that we asked for.
        let mut moved: Vec<Member> = hidden.iter().flat_map(|frame| frame.data().members()).collect();
        for frame in shown {
            let mut frame = frame.clone();
            let is_missing =
                |member: &Member| !member.key.is("usage") && frame.data().members().all(|own| own.key != member.key);
            moved.retain(is_missing);
            for Member { key, value } in moved.drain(..) {
                frame = patched(&frame, edit(frame.data(), vec![set(&key.text().unwrap_or_default(), copy(value))]));
            }
            let usage = frame.data().get("usage").filter(|_| self.shows_usage);
            self.relay(&frame, openai::join_usage(usage, joined, SIDES), out);
        }
    }

    fn fail(&mut self, error: &Bytes, out: &mut Rope) {
        out.push(Frame::new(None, error).raw);
    }
}

/// A chunk with another delta. Only the `last` that is made from it keeps its finish and its usage.
fn with_delta(frame: &Frame, delta: Bytes, last: bool) -> Frame {
    let [choices, usage] = frame.data().pick(["choices", "usage"]);
    let mut changes = vec![set("delta", delta)];
    changes.extend((!last).then(|| set("finish_reason", "null")));
    let mut patches = choices.elements().next().map(|choice| edit(choice, changes)).unwrap_or_default();
    patches.extend(usage.filter(|_| !last).map(|usage| Patch::replace(usage, "null")));
    patched(frame, patches)
}

fn patched(frame: &Frame, patches: Vec<Patch>) -> Frame {
    let mut data = Rope::default();
    data.patched(&frame.raw, frame.data().bytes(), patches);
    Frame::new(None, &data.into_bytes())
}

fn is_call_field(member: &Member) -> bool {
    ["index", "id", "type", "function"].iter().any(|key| member.key.is(key))
}

fn summarise(summary: &mut CallSummary, completion: Json) {
    let [id, model, usage, tier] = completion.pick(["id", "model", "usage", "service_tier"]);
    id.string().into_iter().for_each(|id| summary.id = id);
    model.string().into_iter().for_each(|model| summary.model = model);
    summary.usage = openai::usage(usage, tier, SIDES).or(summary.usage.take());
}

fn is_cut_short(finish: Option<Json>) -> bool {
    !matches!(&*finish.word(), "tool_calls" | "stop" | "function_call" | "")
}
