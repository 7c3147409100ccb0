//! Reads and joins streamed replies. An event's type is in its frame, and not in its JSON.
//!
//! The client gets the `messageStart` of the first model call, and the `messageStop` and `metadata` of the last.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::block::read_block;
use super::reply::is_cut_short;
use super::usage;
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, Rope, apply, concat, copy, edit, edited, set};
use crate::wire::delta_template::DeltaTemplate;
use crate::wire::dialect::turns::bare_text;
use crate::wire::framing::{Frame, Framing};
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{CallSummary, Event, JoinedReply, Stream, StringParts, UpstreamIndex};
use crate::wire::request::Request;

const INDEX: &str = "contentBlockIndex";

/// The streams of one request's model calls.
pub struct ConverseStream {
    framing: Framing,
    /// Whether the client has had a `messageStart`.
    has_begun: bool,
    summary: CallSummary,
    /// The blocks are boxed because they seldom overlap, and the map makes room for several in every live stream.
    open: BTreeMap<UpstreamIndex, Box<PartialBlock>>,
    gathered_bytes: usize,
    /// The template of the last event, if that added text to the block with the index `template_block`.
    template: DeltaTemplate,
    template_block: UpstreamIndex,
    /// A start that does not say what its block is. It waits for the block's first delta.
    empty_start: Option<(UpstreamIndex, Frame)>,
    /// `messageStop`, and whatever came after it.
    ending: Vec<Frame>,
}

impl Stream for ConverseStream {
    fn read(&mut self, frame: Frame, events: &mut Vec<Event>) {
        if let Some(text) = self.template.match_text(frame.data())
            && let Some(block) = self.open.get_mut(&self.template_block)
        {
            block.text.push(Some(text));
            self.gathered_bytes += text.bytes().len();
            events.push(Event::Part { upstream_index: self.template_block, frame });
            return;
        }
        let [index, start, delta] = frame.data().pick([INDEX, "start", "delta"]);
        // Bedrock leaves out an index of zero for some models.
        let upstream_index = index.count().unwrap_or(0);
        if let Some((announced, _)) = self.empty_start
            && (delta.is_none() || announced != upstream_index)
        {
            self.start_block(announced, bare_text(b"\"\""), events);
        }
        match frame.name().unwrap_or_default() {
            "messageStart" if self.has_begun => {}
            "messageStart" => {
                self.has_begun = true;
                events.push(Event::Pass(frame));
            }
            "contentBlockStart" if let Some(start) = start.filter(|start| start.members().next().is_some()) => {
                self.start_block(upstream_index, copy(start), events);
                events.push(Event::Part { upstream_index, frame });
            }
            "contentBlockStart" => self.empty_start = Some((upstream_index, frame.detached())),
            "contentBlockDelta" if let Some(delta) = delta => self.read_delta(upstream_index, &frame, delta, events),
            "contentBlockStop" if self.open.contains_key(&upstream_index) => {
                self.stop_block(upstream_index, Some(frame), events);
            }
            "messageStop" => {
                while let Some(&unfinished) = self.open.keys().next() {
                    self.stop_block(unfinished, None, events);
                }
                self.summary.cut_short = is_cut_short(frame.data());
                self.add_to_ending(&frame);
            }
            "metadata" => {
                self.summary.usage = usage::read(frame.data());
                self.add_to_ending(&frame);
                events.push(Event::End);
            }
            _ if !self.ending.is_empty() => self.add_to_ending(&frame),
            _ => events.push(Event::unknown(frame)),
        }
    }

    fn closed(&mut self, events: &mut Vec<Event>) {
        if !self.ending.is_empty() {
            events.push(Event::End);
        }
    }

    fn summary(&self) -> &CallSummary {
        &self.summary
    }

    fn gathered_bytes(&self) -> usize {
        self.gathered_bytes
    }

    fn write(&mut self, frame: &Frame, index: Option<(UpstreamIndex, u64)>, _request: &Request, out: &mut Rope) {
        let mut patches = Vec::new();
        if let Some((upstream_index, client_index)) = index
            && upstream_index != client_index
        {
            patches = edit(frame.data(), vec![set(INDEX, client_index.to_string())]);
        }
        frame.write(patches, out);
    }

    fn write_call(&mut self, call: &ContentBlock, index: u64, _request: &Request, out: &mut Rope) {
        let Some(tool_use) = call.value().get("toolUse") else { return };
        let start = edited(&copy(tool_use), vec![("input", None)]);
        let input = quote(&String::from_utf8_lossy(tool_use.get("input").map_or(b"{}", Json::bytes)));
        for (name, more_fields) in [
            ("contentBlockStart", concat([br#","start":{"toolUse":"#, &start, b"}"])),
            ("contentBlockDelta", format!(r#","delta":{{"toolUse":{{"input":{input}}}}}"#).into()),
            ("contentBlockStop", Bytes::new()),
        ] {
            let opening = format!(r#"{{"{INDEX}":{index}"#);
            out.push(self.framing.frame(Some(name), &concat([opening.as_bytes(), &more_fields, b"}"])).bytes());
        }
    }

    fn next_call(&mut self) {
        *self = Self { has_begun: self.has_begun, ..Self::new(self.framing) };
    }

    fn finish(&mut self, joined: &JoinedReply, _request: &Request, out: &mut Rope) {
        for frame in &self.ending {
            frame.write(usage::join(frame.data(), joined), out);
        }
    }

    fn fail(&mut self, error: &Bytes, out: &mut Rope) {
        out.push(self.framing.frame(Some("internalServerException"), error).bytes());
    }

    fn ping(&self, out: &mut Rope) {
        self.framing.keep_alive(out);
    }
}

impl ConverseStream {
    pub fn new(framing: Framing) -> Self {
        Self {
            framing,
            has_begun: false,
            summary: CallSummary::default(),
            open: BTreeMap::new(),
            gathered_bytes: 0,
            template: DeltaTemplate::default(),
            template_block: 0,
            empty_start: None,
            ending: Vec::new(),
        }
    }

    fn start_block(&mut self, upstream_index: UpstreamIndex, start: Bytes, events: &mut Vec<Event>) {
        events.push(Event::Open { upstream_index, block: read_block(start.clone()) });
        if let Some((upstream_index, frame)) = self.empty_start.take() {
            events.push(Event::Part { upstream_index, frame });
        }
        self.open.insert(upstream_index, Box::new(PartialBlock { start, ..PartialBlock::default() }));
    }

    /// Reads `delta`, which lies in `frame`. Text and reasoning begin with their first delta.
    fn read_delta(&mut self, upstream_index: UpstreamIndex, frame: &Frame, delta: Json, events: &mut Vec<Event>) {
        let [text, call, reasoning] = delta.pick(["text", "toolUse", "reasoningContent"]);
        if !self.open.contains_key(&upstream_index) {
            if call.is_some() {
                events.extend([Event::StrayCall, Event::Pass(frame.clone())]);
                return;
            }
            let start = if reasoning.is_some() {
                Bytes::from(r#"{"reasoningContent":{}}"#)
            } else if text.or(delta.get("citation")).is_some() || delta.members().next().is_none() {
                bare_text(b"\"\"")
            } else {
                // The client will send back a block of a kind that we do not know, so a hidden call must have it too.
                copy(delta)
            };
            self.start_block(upstream_index, start, events);
        }
        let Some(block) = self.open.get_mut(&upstream_index) else { return };
        self.gathered_bytes += delta.bytes().len();
        let text = text.or(call.get("input")).or(reasoning.get("text"));
        let (signature, redacted) = (reasoning.get("signature"), reasoning.get("redactedContent"));
        block.text.push(text);
        block.signature.push(signature);
        block.redacted.push(redacted);
        if signature.or(redacted).is_some() || !block.held.is_empty() {
            self.gathered_bytes += frame.raw.len();
            block.held.push(frame.detached());
            return;
        }
        if let Some(text) = text.filter(|text| text.is_string()) {
            self.template.learn(frame.data(), text, frame.data().get("p"));
            self.template_block = upstream_index;
        }
        events.push(Event::Part { upstream_index, frame: frame.clone() });
    }

    fn stop_block(&mut self, upstream_index: UpstreamIndex, frame: Option<Frame>, events: &mut Vec<Event>) {
        let Some(mut block) = self.open.remove(&upstream_index) else { return };
        self.gathered_bytes = self.gathered_bytes.saturating_sub(block.text.escaped().len());
        block.held.extend(frame);
        events.push(Event::Close { upstream_index, block: Some(block.assemble()), frames: block.held });
    }

    fn add_to_ending(&mut self, frame: &Frame) {
        self.gathered_bytes += frame.raw.len();
        self.ending.push(frame.detached());
    }
}

/// A block that is being put together from its deltas.
#[derive(Default)]
struct PartialBlock {
    /// The block as it began.
    start: Bytes,
    /// Its text, or a call's input.
    text: StringParts,
    signature: StringParts,
    redacted: StringParts,
    /// The frames from the signature on. They wait for the end of the block, so that the journal has the block before
    /// the client has the signature.
    held: Vec<Frame>,
}

impl PartialBlock {
    /// The block as it would stand in a reply that was not streamed.
    fn assemble(&self) -> ContentBlock {
        let [text, call, reasoning] = Json::known(&self.start).pick(["text", "toolUse", "reasoningContent"]);
        let mut patches = Vec::new();
        if let Some(text) = text {
            patches.push(Patch::replace(text, self.text.quoted()));
        } else if let Some(call) = call {
            // Input that was cut short counts as none, since the API takes back only an object.
            patches = edit(call, vec![set("input", self.text.as_object().unwrap_or("{}".into()))]);
        } else if let Some(reasoning) = reasoning {
            patches.push(Patch::replace(reasoning, self.reasoning()));
        }
        read_block(apply(&self.start, patches).into_bytes())
    }

    fn reasoning(&self) -> Bytes {
        if !self.redacted.is_empty() {
            return concat([br#"{"redactedContent":"#, &self.redacted.quoted(), b"}"]);
        }
        let mut text = bare_text(&self.text.quoted());
        if !self.signature.is_empty() {
            text = edited(&text, vec![set("signature", self.signature.quoted())]);
        }
        concat([br#"{"reasoningText":"#, &text, b"}"])
    }
}
