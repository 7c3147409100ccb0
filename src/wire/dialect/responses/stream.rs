//! Reads and joins streamed replies.
//!
//! The client gets the opening events of the first model call and the closing event of the last. Every event has a
//! sequence number, and those that the client gets must run on without a gap.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::echo::Echo;
use super::item::{read_item, strip_namespace};
use super::reply::summarise;
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::base::splice::{Change, Patch, Rope, concat, copy, edited, set};
use crate::wire::framing::{Frame, Framing};
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{CallSummary, Event, JoinedReply, Stream, UpstreamIndex};
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

const ITEM_ADDED: &str = "response.output_item.added";
const ITEM_DONE: &str = "response.output_item.done";

/// The streams of one request's model calls.
pub struct ResponsesStream {
    framing: Framing,
    toolset: Arc<Toolset>,
    summary: CallSummary,
    /// The id that the client got, once there is a second call.
    first_id: Option<String>,
    /// The client's next sequence number. It starts where the upstream's does.
    sequence: Option<u64>,
    /// The frame that was read last, if it was a delta.
    last_delta: Option<DeltaNumbers>,
    /// The items that the client has had whole.
    shown: Vec<ContentBlock>,
    /// How many items of the current call have had an event for their end, and the hashes of their ids.
    items_done: usize,
    ids_done: HashSet<Digest>,
    /// The event that ended the current call.
    ending: Option<Frame>,
}

/// The two numbers in a delta. They are kept so that a delta which needs no change is not parsed again to be written.
struct DeltaNumbers {
    /// The address of the frame's bytes, by which the frame is recognised.
    address: usize,
    upstream_index: UpstreamIndex,
    sequence: u64,
}

impl Stream for ResponsesStream {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>) {
        let [kind, index, item, response, sequence] =
            frame.data().pick(["type", "output_index", "item", "response", "sequence_number"]);
        let upstream_index = index.count();
        self.last_delta = match (upstream_index, sequence.count()) {
            (Some(upstream_index), Some(sequence)) if item.is_none() && response.is_none() => {
                Some(DeltaNumbers { address: address_of(&frame), upstream_index, sequence })
            }
            _ => None,
        };
        if let Some(response) = response {
            self.summary = summarise(response);
        }
        match (&*kind.word(), upstream_index, item) {
            (ITEM_ADDED, Some(upstream_index), Some(item)) => {
                events.push(Event::Open { upstream_index, block: self.block(item) });
                events.push(Event::Part { upstream_index, frame });
            }
            (ITEM_DONE, Some(upstream_index), Some(item)) => {
                self.items_done += 1;
                self.ids_done.extend(id_of(item));
                events.push(Event::Close { upstream_index, block: Some(self.block(item)), frames: vec![frame] });
            }
            (ITEM_ADDED | ITEM_DONE, ..) => events.push(Event::Unreadable(frame)),
            (_, Some(upstream_index), _) => events.push(Event::Part { upstream_index, frame }),
            ("response.completed" | "response.incomplete", ..) => {
                if response.is_none() {
                    events.push(Event::Unreadable(frame));
                    events.push(Event::End);
                    return;
                }
                self.close_remaining_items(response.get("output"), events);
                self.ending = Some(frame);
                events.push(Event::End);
            }
            ("response.failed" | "error", ..) => events.push(Event::Failed(frame)),
            // The client has had these from the first call.
            ("response.created" | "response.in_progress" | "response.queued", ..) if self.first_id.is_some() => {}
            _ => events.push(Event::unknown(frame)),
        }
    }

    fn summary(&self) -> &CallSummary {
        &self.summary
    }

    fn write(&mut self, frame: &Frame, index: Option<(UpstreamIndex, u64)>, request: &Request, out: &mut Rope) {
        let client_index = index.map(|(_, client_index)| client_index);
        if let Some(delta) = self.last_delta.take()
            && delta.address == address_of(frame)
            && client_index == Some(delta.upstream_index)
            && self.sequence == Some(delta.sequence)
        {
            self.take_sequence_number(delta.sequence);
            frame.write(Vec::new(), out);
            return;
        }
        self.write_frame(frame, client_index, &|| Echo::of(request), out);
    }

    fn write_call(&mut self, call: &ContentBlock, index: u64, _request: &Request, out: &mut Rope) {
        self.write_whole_call(call, index, out);
    }

    fn next_call(&mut self) {
        let summary = std::mem::take(&mut self.summary);
        self.first_id.get_or_insert(summary.id);
        self.items_done = 0;
        self.ids_done.clear();
        self.ending = None;
    }

    fn finish(&mut self, joined: &JoinedReply, request: &Request, out: &mut Rope) {
        self.write_ending(joined, &|| Echo::of(request), out);
    }

    /// The event is documented with the error's fields at the top, but the SDKs raise only on a nested `error`. So it
    /// has both.
    fn fail(&mut self, error: &Bytes, out: &mut Rope) {
        let inner = Json::known(error).get("error");
        let mut fields = Vec::new();
        for key in ["code", "message", "param"] {
            fields.push(set(key, inner.get(key).map_or("null".into(), copy)));
        }
        fields.push(set("error", inner.map_or(error.clone(), copy)));
        self.write_event("error", fields, out);
    }

    fn ping(&self, out: &mut Rope) {
        self.framing.keep_alive(out);
    }
}

impl ResponsesStream {
    pub fn new(toolset: Arc<Toolset>, framing: Framing) -> Self {
        Self {
            framing,
            toolset,
            summary: CallSummary::default(),
            first_id: None,
            sequence: None,
            last_delta: None,
            shown: Vec::new(),
            items_done: 0,
            ids_done: HashSet::new(),
            ending: None,
        }
    }

    /// Writes a frame of the upstream's. `echo` is called only for an event that holds a response.
    pub(super) fn write_frame(
        &mut self,
        frame: &Frame,
        client_index: Option<u64>,
        echo: &dyn Fn() -> Echo,
        out: &mut Rope,
    ) {
        frame.write(self.rewrite(frame.data(), client_index, None, echo), out);
    }

    /// Writes all the events of a call.
    pub(super) fn write_whole_call(&mut self, call: &ContentBlock, index: u64, out: &mut Rope) {
        let [id, name, arguments] =
            call.value().pick(["id", "name", "arguments"]).map(|value| value.map_or("\"\"".into(), copy));
        let start = edited(&call.json, vec![set("arguments", "\"\""), set("status", "\"in_progress\"")]);
        let delta = vec![set("item_id", id.clone()), set("delta", arguments.clone())];
        let done = vec![set("item_id", id), set("name", name), set("arguments", arguments)];
        for (kind, mut fields) in [
            (ITEM_ADDED, vec![set("item", start)]),
            ("response.function_call_arguments.delta", delta),
            ("response.function_call_arguments.done", done),
            (ITEM_DONE, vec![set("item", call.json.clone())]),
        ] {
            fields.insert(0, set("output_index", index.to_string()));
            self.write_event(kind, fields, out);
        }
        self.shown.push(call.clone());
    }

    /// Writes the event that ended the last model call, changed to describe the whole reply.
    pub(super) fn write_ending(&mut self, joined: &JoinedReply, echo: &dyn Fn() -> Echo, out: &mut Rope) {
        if let Some(frame) = self.ending.take() {
            self.last_delta = None;
            frame.write(self.rewrite(frame.data(), None, Some(joined), echo), out);
        }
    }

    /// Some servers give some or all of their items only in the `output` of the closing event.
    fn close_remaining_items(&self, output: Option<Json>, events: &mut Vec<Event>) {
        // Other servers give the items new ids there, so the ids alone would not show that none is left.
        if output.elements().count() <= self.items_done {
            return;
        }
        for (position, item) in output.elements().enumerate() {
            let is_done = id_of(item).map_or(position < self.items_done, |id| self.ids_done.contains(&id));
            if !is_done {
                let upstream_index = position as UpstreamIndex;
                events.push(Event::Close { upstream_index, block: Some(self.block(item)), frames: Vec::new() });
            }
        }
    }

    fn block(&self, item: Json) -> ContentBlock {
        read_item(copy(item), &self.toolset)
    }

    /// Counts an event of the upstream's as sent, and returns the patches that make it the client's.
    fn rewrite(
        &mut self,
        event: Json,
        client_index: Option<u64>,
        joined: Option<&JoinedReply>,
        echo: &dyn Fn() -> Echo,
    ) -> Vec<Patch> {
        let [kind, sequence, index, item, response] =
            event.pick(["type", "sequence_number", "output_index", "item", "response"]);
        let mut patches = Vec::new();
        if let Some(upstream_sequence) = sequence.count() {
            renumber(sequence, self.take_sequence_number(upstream_sequence), &mut patches);
        }
        if let Some(client_index) = client_index {
            renumber(index, client_index, &mut patches);
        }
        if let Some(item) = item {
            if kind.is(ITEM_DONE) {
                self.shown.push(self.block(item));
            }
            patches.extend(strip_namespace(item, &self.toolset));
        }
        if let Some(response) = response {
            patches.extend(self.response_patches(response, joined, echo()));
        }
        patches
    }

    fn response_patches(&self, response: Json, joined: Option<&JoinedReply>, echo: Echo) -> Vec<Patch> {
        let echo = Echo { id: self.first_id.clone(), ..echo }.embeddable(self.framing);
        if joined.is_none() && response.get("status").is("failed") {
            // A failed response lists the items so far, and those may include hidden ones.
            let so_far = JoinedReply { blocks: Some(&self.shown), calls: 1, ..JoinedReply::default() };
            return echo.patches(response, Some(&so_far));
        }
        echo.patches(response, joined)
    }

    /// Writes an event of our own.
    fn write_event(&mut self, kind: &str, mut fields: Vec<Change>, out: &mut Rope) {
        fields.push(set("sequence_number", self.take_sequence_number(0).to_string()));
        let event = edited(&concat([br#"{"type":""#, kind.as_bytes(), b"\"}"]), fields);
        out.push(self.framing.frame(Some(kind), &event).raw);
    }

    /// The number for the client's next event, which is `first` if it has had none.
    fn take_sequence_number(&mut self, first: u64) -> u64 {
        let number = self.sequence.unwrap_or(first);
        self.sequence = Some(number.saturating_add(1));
        number
    }
}

fn renumber(stated: Option<Json>, number: u64, patches: &mut Vec<Patch>) {
    if let Some(stated) = stated
        && stated.number() != Some(number)
    {
        patches.push(Patch::replace(stated, number.to_string()));
    }
}

fn id_of(item: Json) -> Option<Digest> {
    let [id, call_id] = item.pick(["id", "call_id"]);
    Some(Digest::of(id.or(call_id)?.bytes()))
}

fn address_of(frame: &Frame) -> usize {
    frame.raw.as_ptr().addr()
}
