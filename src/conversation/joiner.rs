//! Joins the streams of a request's model calls into one live stream, with unbroken indexes.

use bytes::Bytes;

use super::exchange::{Exchange, Next, Opened, Shown};
use crate::base::splice::Rope;
use crate::base::time::Time;
use crate::wire::framing::FrameDecoder;
use crate::wire::framing::sse::{Frame, Framer};
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{Event, Stream, UpstreamIndex};

pub struct Joiner {
    stream: Box<dyn Stream>,
    framer: Framer,
    blocks: Vec<Block>,
    next_index: u64,
    events: Vec<Event>,
    /// Whether the client gets the upstream's bytes, and we only read a copy.
    transparent: bool,
    /// Whether a transparent stream has become too much to read.
    blind: bool,
    held_bytes: usize,
    /// Whether the present call's usage has been booked.
    booked: bool,
    /// How many bytes of the output so far need not wait for the journal.
    pub unbound: usize,
}

struct Block {
    lane: UpstreamIndex,
    opened: Opened,
    indexed: bool,
    /// The client's index for it. `None` while it is held.
    index: Option<u64>,
    frames: Vec<Frame>,
}

pub enum Progress {
    More,
    Ended(Next),
    /// The upstream sent an error of its own, which the client now has.
    Failed,
}

impl Joiner {
    pub fn new(exchange: &Exchange) -> Self {
        let context = &exchange.context;
        Self {
            stream: context
                .request
                .api
                .dialect()
                .stream(&context.request, crate::wire::framing::Framing::ServerSentEvents),
            framer: Framer::new(context.caller.config.limits.event),
            blocks: Vec::with_capacity(1),
            next_index: 0,
            events: Vec::new(),
            transparent: exchange.is_transparent(),
            blind: false,
            held_bytes: 0,
            booked: false,
            unbound: 0,
        }
    }

    pub fn feed(&mut self, exchange: &mut Exchange, chunk: Bytes, now: Time, out: &mut Rope) -> Progress {
        if self.transparent {
            out.share(&chunk, &chunk);
        }
        if self.blind || self.booked {
            return Progress::More;
        }
        self.framer.feed(chunk);
        loop {
            match self.framer.next_frame() {
                Ok(None) => return Progress::More,
                Ok(Some(frame)) if self.held_bytes <= exchange.context.caller.config.limits.body => {
                    self.stream.read(frame, &mut self.events)
                }
                _ if self.transparent => {
                    self.blind = true;
                    return Progress::More;
                }
                _ => {
                    return Progress::Ended(Next::Fail(
                        "the upstream sent an event larger than limits.event, or a call larger than limits.body",
                    ));
                }
            }
            if let progress @ (Progress::Ended(_) | Progress::Failed) = self.dispatch(exchange, now, out) {
                return progress;
            }
        }
    }

    /// The upstream closed its stream in good order. `More` then means that the reply is not whole.
    pub fn closed(&mut self, exchange: &mut Exchange, now: Time, out: &mut Rope) -> Progress {
        self.framer.finish().into_iter().for_each(|frame| self.stream.read(frame, &mut self.events));
        self.stream.closed(&mut self.events);
        self.dispatch(exchange, now, out)
    }

    /// Books what is known of a call that did not come to its end.
    pub fn abandon(&mut self, exchange: &mut Exchange) {
        if !std::mem::replace(&mut self.booked, true) {
            exchange.charge(self.stream.summary());
        }
    }

    pub fn next_call(&mut self, exchange: &Exchange) {
        self.stream.next_call();
        self.framer = Framer::new(exchange.context.caller.config.limits.event);
        (self.held_bytes, self.booked) = (0, false);
    }

    pub fn finish(&mut self, exchange: &Exchange, out: &mut Rope) {
        if !self.transparent {
            self.stream.finish(&exchange.joined(), &exchange.context.request, out);
        }
    }

    pub fn fail(&mut self, error: &Bytes, out: &mut Rope) {
        if !self.transparent {
            self.stream.fail(error, out);
        }
    }

    /// `None` for a stream whose bytes are not ours to add to.
    pub fn ping(&self) -> Vec<u8> {
        let mut out = Rope::default();
        if !self.transparent {
            self.stream.ping(&mut out);
        }
        out.into_bytes().into()
    }

    fn dispatch(&mut self, exchange: &mut Exchange, now: Time, out: &mut Rope) -> Progress {
        let (mut events, mut progress) = (std::mem::take(&mut self.events), Progress::More);
        for event in events.drain(..) {
            if matches!(event, Event::Open { .. } | Event::Close { .. } | Event::End)
                && !self.transparent
                && !exchange.recorder.is_due()
            {
                self.unbound = out.len();
            }
            match event {
                Event::Part { lane, frame } => match self.blocks.iter_mut().find(|block| block.lane == lane) {
                    Some(Block { index: None, frames, .. }) => {
                        self.held_bytes += frame.raw.len();
                        frames.push(frame);
                    }
                    block => {
                        let index = block.and_then(|block| block.index);
                        self.write(exchange, &frame, Some(lane).zip(index), out);
                    }
                },
                Event::Pass(frame) => self.write(exchange, &frame, None, out),
                Event::Open { lane, piece } => self.open(exchange, lane, &piece),
                Event::Close { lane, piece, frames } => self.close(exchange, lane, piece, frames, out),
                Event::End => {
                    while let Some(lane) = self.blocks.first().map(|block| block.lane) {
                        self.close(exchange, lane, None, Vec::new(), out);
                    }
                    self.booked = true;
                    progress = Progress::Ended(exchange.end_call(self.stream.summary(), now));
                    break;
                }
                Event::Failed(frame) => {
                    self.write(exchange, &frame, None, out);
                    self.abandon(exchange);
                    progress = Progress::Failed;
                    break;
                }
            }
        }
        self.events = events;
        progress
    }

    fn open(&mut self, exchange: &mut Exchange, lane: UpstreamIndex, piece: &ContentBlock) {
        // Calls keep their order, so one that follows a held call waits with it.
        let opened = exchange.open(piece, self.blocks.iter().any(|block| block.index.is_none()));
        let indexed = self.stream.is_indexed(piece);
        let index = (!opened.held).then(|| self.take_index(indexed));
        self.blocks.push(Block { lane, opened, indexed, index, frames: Vec::new() });
    }

    fn close(
        &mut self,
        exchange: &mut Exchange,
        lane: UpstreamIndex,
        piece: Option<ContentBlock>,
        frames: Vec<Frame>,
        out: &mut Rope,
    ) {
        if let Some(piece) = piece.as_ref().filter(|_| self.blocks.iter().all(|block| block.lane != lane)) {
            self.open(exchange, lane, piece);
        }
        let Some(at) = self.blocks.iter().position(|block| block.lane == lane) else { return };
        let (block, taken_back) = (self.blocks.remove(at), piece.is_none());
        match exchange.close(block.opened, piece) {
            Shown::AsItCame => {
                let index = block.index.unwrap_or_else(|| self.take_index(block.indexed));
                block
                    .frames
                    .iter()
                    .chain(&frames)
                    .for_each(|frame| self.write(exchange, frame, Some((lane, index)), out));
                // The next block reuses the index of one that was taken back.
                self.next_index -= u64::from(taken_back && index + 1 == self.next_index);
            }
            Shown::Instead(call) => {
                let index = self.take_index(true);
                self.stream.write_call(&call, index, &exchange.context.request, out);
            }
            Shown::Nothing => {}
        }
    }

    fn take_index(&mut self, indexed: bool) -> u64 {
        self.next_index += u64::from(indexed);
        self.next_index - u64::from(indexed)
    }

    fn write(&mut self, exchange: &Exchange, frame: &Frame, index: Option<(UpstreamIndex, u64)>, out: &mut Rope) {
        if !self.transparent {
            self.stream.write(frame, index, &exchange.context.request, out);
        }
    }
}
