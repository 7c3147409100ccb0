//! Reads and joins streamed replies, whose events the API calls chunks.
//!
//! Text is relayed as it comes. One chunk may hold text, several tool calls and the finish reason. Such a chunk is
//! taken apart, since the client may get some of these at once, some later and some never.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::FinderRev;

use super::assistant::{PROSE_FIELDS, ProseField, SEPARATOR, is_unknown_field};
use super::deltas::UnknownFields;
use super::reply::{USAGE, note_finish, summarise};
use super::request::asks_for_usage;
use super::tool_call::PartialCalls;
use crate::base::json::{Json, Maybe, Member, quote};
use crate::base::splice::{Patch, Rope, concat, copy, edit, edited, set};
use crate::wire::delta_template::DeltaTemplate;
use crate::wire::dialect::openai;
use crate::wire::framing::{Frame, Framing};
use crate::wire::outline::{BlockKind, ContentBlock};
use crate::wire::reply::{CallSummary, Event, JoinedReply, Stream, StringParts, UpstreamIndex};
use crate::wire::request::Request;

/// What every chunk but the last holds once usage has been asked for.
static NULL_USAGE: LazyLock<FinderRev> = LazyLock::new(|| FinderRev::new(br#","usage":null"#));

/// A tool call's upstream_index is its position among the calls. The blocks of the message's other fields take the last lanes.
const FIRST_FIELD_LANE: UpstreamIndex = UpstreamIndex::MAX - PROSE_FIELDS.len() as UpstreamIndex;

/// The streams of one request's model calls.
pub struct ChatStream {
    framing: Framing,
    /// Whether the client gets all usage. If only we asked for it, we take out what asking adds: a last chunk with no
    /// choice, and a null in each other chunk. Usage beside a choice stays, since some servers send that unasked.
    shows_usage: bool,
    /// Whether the text is one JSON document. The client then gets only the last call's, with no separator before it.
    is_structured: bool,
    /// The id that the client got, once there is a second call.
    first_id: Option<String>,
    /// For each prose field, whether an earlier call wrote in it, so that the next text needs a separator.
    needs_separator: [bool; PROSE_FIELDS.len()],
    current: PartialCompletion,
}

/// One model call's stream so far.
#[derive(Default)]
struct PartialCompletion {
    summary: CallSummary,
    prose: [Option<StringParts>; PROSE_FIELDS.len()],
    unknown: UnknownFields,
    tool_calls: PartialCalls,
    /// About how many bytes `tool_calls` and `ending` hold.
    kept_bytes: usize,
    /// The first chunk with a choice. The chunks that we write ourselves copy its fields.
    first_chunk: Option<Frame>,
    /// The template of the last chunk, if that only added text to one prose field.
    template: DeltaTemplate,
    /// The index of that field.
    template_field: usize,
    /// Whether a finish reason has come.
    finished: bool,
    /// The chunks with the finish reason and the usage, and `[DONE]`.
    ending: Vec<Frame>,
}

impl Stream for ChatStream {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>) {
        let current = &mut self.current;
        if let Some(text) = current.template.match_text(frame.data()) {
            current.prose[current.template_field].get_or_insert_default().push(Some(text));
            events.push(Event::Pass(frame));
        } else if frame.data().bytes() == b"[DONE]" {
            current.add_to_ending(&frame);
            current.close_blocks(events);
        } else {
            self.read_chunk(frame, events);
        }
    }

    /// Some servers send no `[DONE]`.
    fn closed(&mut self, events: &mut Vec<Event>) {
        if self.current.finished {
            self.current.close_blocks(events);
        }
    }

    fn summary(&self) -> &CallSummary {
        &self.current.summary
    }

    fn gathered_bytes(&self) -> usize {
        let prose = self.current.prose.iter().flatten().map(|text| text.escaped().len());
        self.current.kept_bytes + prose.sum::<usize>()
    }

    fn streams_names(&self) -> bool {
        true
    }

    fn is_indexed(&self, block: &ContentBlock) -> bool {
        block.kind.is_client_call()
    }

    fn has_text(&self, frame: &Frame) -> bool {
        delta_of(frame).get("content").is_some_and(|text| !is_empty_string(text))
    }

    fn without_text(&self, frame: &Frame) -> Option<Frame> {
        let delta = delta_of(frame)?;
        let has_more = delta.members().any(|member| !member.key.is("content") && !member.value.is_null());
        has_more.then(|| frame.patched(edit(delta, vec![("content", None)])))
    }

    fn keep_all_usage(&mut self) {
        self.shows_usage = true;
    }

    fn write(&mut self, frame: &Frame, index: Option<(UpstreamIndex, u64)>, _request: &Request, out: &mut Rope) {
        let mut patches = Vec::new();
        // Servers number calls from 0, from 1, all alike or not at all, so only the stated index shows what to change.
        if let Some((_, client_index)) = index
            && let Some(call) = delta_of(frame).get("tool_calls").elements().next()
            && call.get("index").count() != Some(client_index)
        {
            patches = edit(call, vec![set("index", client_index.to_string())]);
        }
        self.relay(frame, patches, out);
    }

    fn write_call(&mut self, call: &ContentBlock, index: u64, _request: &Request, out: &mut Rope) {
        if let Some(first_chunk) = &self.current.first_chunk {
            let delta = call_delta(&edited(&call.json, vec![set("index", index.to_string())]));
            self.relay(&unfinished_chunk(first_chunk, delta), Vec::new(), out);
        }
    }

    fn next_call(&mut self) {
        let previous = std::mem::take(&mut self.current);
        self.first_id.get_or_insert(previous.summary.id);
        for (field, text) in previous.prose.into_iter().enumerate() {
            let is_hidden = self.is_structured && PROSE_FIELDS[field].kind == BlockKind::Text;
            self.needs_separator[field] |= !is_hidden && text.is_some_and(|text| !text.is_empty());
        }
    }

    fn finish(&mut self, joined: &JoinedReply, _request: &Request, out: &mut Rope) {
        let (hidden, shown): (Vec<&Frame>, Vec<&Frame>) =
            self.current.ending.iter().partition(|frame| !self.shows_usage && is_usage_chunk(frame));
        // Some servers put fields of their own on the last chunk. If that is the usage which only we asked for, those
        // fields move to the first of the closing chunks that the client gets.
        let mut moved: Vec<Member> = hidden.iter().flat_map(|frame| frame.data().members()).collect();
        for frame in shown {
            let frame = with_missing_fields(frame, std::mem::take(&mut moved));
            self.relay(&frame, USAGE.join(frame.data().get("usage"), joined), out);
        }
    }

    fn fail(&mut self, error: &Bytes, out: &mut Rope) {
        out.push(self.framing.frame(None, error).raw);
    }

    fn ping(&self, out: &mut Rope) {
        self.framing.keep_alive(out);
    }
}

impl ChatStream {
    pub fn new(request: &Request, framing: Framing) -> Self {
        Self {
            framing,
            shows_usage: asks_for_usage(request),
            is_structured: request.options.structured_output,
            first_id: None,
            needs_separator: Default::default(),
            current: PartialCompletion::default(),
        }
    }

    fn read_chunk(&mut self, frame: Frame, events: &mut Vec<Event>) {
        let [choices, usage, error] = frame.data().pick(["choices", "usage", "error"]);
        if usage.is_some() || self.current.summary.id.is_empty() {
            summarise(&mut self.current.summary, frame.data());
        }
        if error.is_some() {
            events.push(Event::Failed(frame));
            return;
        }
        let Some(choice) = choices.and_then(Json::opening_object) else {
            if usage.is_some() || self.current.finished {
                self.current.add_to_ending(&frame);
            } else {
                events.push(Event::unknown(frame));
            }
            return;
        };
        let [delta, finish_reason, index, message] = choice.pick(["delta", "finish_reason", "index", "message"]);
        if delta.is_none() && message.get("tool_calls").is_some() {
            events.push(Event::Unreadable(frame));
            return;
        }
        let [calls, legacy_call] = delta.map_or([None; 2], |delta| delta.pick(["tool_calls", "function_call"]));
        // We follow only the first choice.
        let is_other_choice = index.count().is_some_and(|index| index > 0);
        if !legacy_call.get("name").word().is_empty() || (is_other_choice && calls.elements().next().is_some()) {
            events.push(Event::StrayCall);
        }
        if is_other_choice {
            events.push(Event::Pass(frame));
            return;
        }
        // Some servers send a finish reason with each tool call, so further calls may follow one.
        let calls: Vec<Json> = calls.elements().collect();
        if self.current.finished && calls.is_empty() {
            self.current.add_to_ending(&frame);
            return;
        }
        self.current.first_chunk.get_or_insert_with(|| self.framing.frame(None, frame.data().bytes()));

        let finish_reason = finish_reason.filter(|reason| !is_empty_string(*reason));
        match (delta, finish_reason) {
            (None, None) => events.push(Event::Pass(frame)),
            (None, Some(_)) => self.read(finishing_chunk(&frame), events),
            (Some(delta), None) if calls.is_empty() => {
                events.push(Event::Pass(self.read_fields(&frame, delta)));
                if usage.is_none() {
                    self.learn_template(&frame, delta);
                }
            }
            // Without a tool call there is no further turn, so the finish need not be kept apart from the text.
            (Some(delta), Some(_)) if calls.is_empty() && self.current.tool_calls.calls.is_empty() => {
                let last = self.read_fields(&frame, delta);
                self.current.finish(&last);
            }
            (Some(delta), _) => self.take_apart(&frame, delta, &calls, finish_reason, events),
        }
    }

    /// Reads a chunk as one chunk for its text, one for each of its tool calls, and one for its finish reason. A chunk
    /// that holds only one of these keeps its bytes.
    fn take_apart(
        &mut self,
        frame: &Frame,
        delta: Json,
        calls: &[Json],
        finish_reason: Option<Json>,
        events: &mut Vec<Event>,
    ) {
        let has_fields = delta
            .members()
            .any(|Member { key, value }| !key.is("tool_calls") && !value.is_null() && !is_empty_string(value));
        let is_single = usize::from(has_fields) + calls.len() + usize::from(finish_reason.is_some()) == 1;
        // A chunk comes here for a call or a finish reason, so its other fields are never alone in it.
        if has_fields {
            self.read(unfinished_chunk(frame, edited(&copy(delta), vec![("tool_calls", None)])), events);
        }
        for &call in calls {
            let chunk = if is_single { frame.clone() } else { unfinished_chunk(frame, call_delta(call.bytes())) };
            self.current.add_to_call(chunk, call, events);
        }
        if finish_reason.is_some() {
            let chunk = if is_single { frame.clone() } else { finishing_chunk(frame) };
            self.current.finish(&chunk);
        }
    }

    /// Reads the fields of a delta that has no tool calls. Returns the chunk as the client gets it.
    fn read_fields(&mut self, frame: &Frame, delta: Json) -> Frame {
        let mut patches = Vec::new();
        for member in delta.members().filter(|member| !member.value.is_null()) {
            if let Some(field) = ProseField::index_of(member.key) {
                if self.needs_separator[field] && member.value.is_string() && !is_empty_string(member.value) {
                    self.needs_separator[field] = false;
                    patches.push(Patch::prepend(member.value, SEPARATOR));
                }
                self.current.prose[field].get_or_insert_default().push(Some(member.value));
            } else if member.key.is("role") && self.first_id.is_some() {
                // The client has had the role from the first call.
                patches.extend(edit(delta, vec![("role", None)]));
            } else if is_unknown_field(&member) {
                self.current.unknown.add(member);
            }
        }
        if patches.is_empty() { frame.clone() } else { frame.patched(patches) }
    }

    /// Makes a chunk the template if it only adds text to one prose field, and the next such chunk needs no change.
    fn learn_template(&mut self, frame: &Frame, delta: Json) {
        if let Some(member) = openai::only(delta.members().filter(|member| !member.value.is_null()))
            && let Some(field) = ProseField::index_of(member.key)
            && !self.needs_separator[field]
        {
            self.current.template.learn(frame.data(), member.value, frame.data().get("obfuscation"));
            self.current.template_field = field;
        }
    }

    /// Writes a chunk with these patches, under the first call's id, and without a null usage that we caused.
    fn relay(&self, frame: &Frame, mut patches: Vec<Patch>, out: &mut Rope) {
        // Nearly every chunk needs only its null usage removed. Those bytes cannot stand inside a string, so a search
        // finds them without parsing.
        if !self.shows_usage
            && self.first_id.is_none()
            && patches.is_empty()
            && let Some(start) = NULL_USAGE.rfind(frame.data().bytes())
        {
            frame.write_without(start..start + NULL_USAGE.needle().len(), out);
            return;
        }
        let mut changes = Vec::new();
        if !self.shows_usage && frame.data().get("usage").is_none() {
            changes.push(("usage", None));
        }
        if let Some(id) = &self.first_id
            && frame.data().get("id").is_some()
        {
            changes.push(set("id", quote(id)));
        }
        if !changes.is_empty() {
            patches.extend(edit(frame.data(), changes));
        }
        frame.write(patches, out);
    }
}

impl PartialCompletion {
    /// Takes the delta of one tool call, and the chunk that holds nothing else.
    fn add_to_call(&mut self, frame: Frame, delta: Json, events: &mut Vec<Event>) {
        let [index, id, function, custom] = delta.pick(["index", "id", "function", "custom"]);
        let tool = function.or(custom);
        let continued = self.tool_calls.find(index, id, function);
        let at = continued.unwrap_or_else(|| self.tool_calls.begin(delta));
        let upstream_index = at as UpstreamIndex;
        let call = &mut self.tool_calls.calls[at];
        let size_before = call.size();
        let states_name = call.add(delta, tool);
        self.kept_bytes += call.size() - size_before;
        if continued.is_none() {
            events.push(Event::Open { upstream_index, block: call.opening() });
        } else if states_name {
            events.push(Event::Renamed { upstream_index });
        }
        events.push(Event::Part { upstream_index, frame });
    }

    fn finish(&mut self, frame: &Frame) {
        note_finish(&mut self.summary, frame.data().get("choices").elements().next());
        self.finished = true;
        self.add_to_ending(frame);
    }

    fn add_to_ending(&mut self, frame: &Frame) {
        self.kept_bytes += frame.raw.len();
        self.ending.push(frame.detached());
    }

    /// Ends the model call. No chunk marks the end of a block, so all blocks close here, in the order of a message.
    fn close_blocks(&mut self, events: &mut Vec<Event>) {
        for (upstream_index, block) in (FIRST_FIELD_LANE..=UpstreamIndex::MAX).zip(self.field_blocks()) {
            events.push(Event::Open { upstream_index, block: block.clone() });
            events.push(Event::Close { upstream_index, block: Some(block), frames: Vec::new() });
        }
        for (at, call) in std::mem::take(&mut self.tool_calls).calls.into_iter().enumerate() {
            events.push(Event::Close {
                upstream_index: at as UpstreamIndex,
                block: Some(call.assemble()),
                frames: Vec::new(),
            });
        }
        events.push(Event::End);
    }

    /// The blocks for everything in the message but its tool calls.
    fn field_blocks(&self) -> Vec<ContentBlock> {
        let mut blocks = Vec::new();
        for (field, text) in PROSE_FIELDS.into_iter().zip(&self.prose) {
            if let Some(text) = text
                && (field.kind == BlockKind::Thought || !text.is_empty())
            {
                blocks.push(field.block(&text.quoted()));
            }
        }
        if !self.unknown.is_empty() {
            blocks.push(ContentBlock { kind: BlockKind::Other, json: self.unknown.object() });
        }
        blocks
    }
}

/// A copy of a chunk with another delta, and with neither a finish reason nor usage.
fn unfinished_chunk(frame: &Frame, delta: Bytes) -> Frame {
    let [choices, usage] = frame.data().pick(["choices", "usage"]);
    let mut patches = Vec::new();
    if let Some(choice) = choices.elements().next() {
        patches = edit(choice, vec![set("delta", delta), set("finish_reason", "null")]);
    }
    if let Some(usage) = usage {
        patches.push(Patch::replace(usage, "null"));
    }
    frame.patched(patches)
}

/// A copy of a chunk with an empty delta, which keeps the finish reason and the usage.
fn finishing_chunk(frame: &Frame) -> Frame {
    let choice = frame.data().get("choices").elements().next();
    frame.patched(choice.map(|choice| edit(choice, vec![set("delta", "{}")])).unwrap_or_default())
}

/// A copy of a chunk with those of `fields` that it lacks, except `usage`.
fn with_missing_fields(frame: &Frame, fields: Vec<Member>) -> Frame {
    let mut extended = frame.clone();
    for Member { key, value } in fields {
        if !key.is("usage") && frame.data().members().all(|own| own.key != key) {
            let patches = edit(extended.data(), vec![set(&key.text().unwrap_or_default(), copy(value))]);
            extended = extended.patched(patches);
        }
    }
    extended
}

fn delta_of(frame: &Frame) -> Option<Json<'_>> {
    frame.data().get("choices")?.opening_object()?.get("delta")
}

/// A delta that holds one tool call.
fn call_delta(call: &[u8]) -> Bytes {
    concat([br#"{"tool_calls":["#, call, b"]}"])
}

fn is_usage_chunk(frame: &Frame) -> bool {
    let [choices, usage] = frame.data().pick(["choices", "usage"]);
    usage.is_some() && choices.elements().next().is_none()
}

fn is_empty_string(value: Json) -> bool {
    value.bytes() == b"\"\""
}
