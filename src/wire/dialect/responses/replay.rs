//! Streams a stored response again, as the client got it the first time.
//!
//! Leaving out our items changes the sequence numbers of all later events. So the upstream's streams are always read
//! from their start, and the events that the client already has are skipped here, by the client's own numbers.

use std::sync::Arc;

use bytes::Bytes;

use super::echo::Echo;
use super::stored::Hidden;
use super::stream::ResponsesStream;
use crate::base::json::Maybe;
use crate::base::splice::Rope;
use crate::wire::framing::{Frame, FrameDecoder, Framing, Undecodable};
use crate::wire::outline::ContentBlock;
use crate::wire::reply::{Event, JoinedReply, Stream, UpstreamIndex};
use crate::wire::tools::Toolset;

/// Joins the streams of the upstream's responses for one of the client's.
pub struct Replay {
    stream: ResponsesStream,
    framing: Framing,
    decoder: Box<dyn FrameDecoder>,
    echo: Echo,
    /// The last sequence number that the client has.
    starting_after: Option<u64>,
    /// How many of the upstream's responses there are.
    calls: u32,
    /// The responses that have ended.
    joined: JoinedReply<'static>,
    /// The client's index for each item of the current response that it is getting.
    indexes: Vec<(UpstreamIndex, u64)>,
    next_index: u64,
    shown: Vec<ContentBlock>,
}

impl Replay {
    /// Whether a fetch's query asks for a stream.
    pub fn is_asked_for(query: &str) -> bool {
        query.split('&').any(|pair| pair.eq_ignore_ascii_case("stream=true") || pair == "stream=1")
    }

    /// Splits a fetch's query into the one for the upstream, and the last sequence number that the client has. A number
    /// that we cannot read stays in the query, for the upstream to refuse.
    pub fn split_query(query: &str) -> (String, Option<u64>) {
        let position = |pair: &str| pair.strip_prefix("starting_after=")?.parse::<u64>().ok();
        let others: Vec<&str> = query.split('&').filter(|pair| position(pair).is_none()).collect();
        (others.join("&"), query.split('&').find_map(position))
    }

    pub fn new(toolset: Arc<Toolset>, echo: Echo, calls: u32, starting_after: Option<u64>, max_event: usize) -> Self {
        let framing = Framing::ServerSentEvents;
        Self {
            stream: ResponsesStream::new(toolset, framing),
            framing,
            decoder: framing.decoder(max_event),
            echo,
            starting_after,
            calls,
            joined: JoinedReply::default(),
            indexes: Vec::new(),
            next_index: 0,
            shown: Vec::new(),
        }
    }

    /// How many of the upstream's responses have come to their end.
    pub fn calls_ended(&self) -> usize {
        self.joined.calls as usize
    }

    /// Takes the upstream's next chunk, or `None` at the end of a stream. Returns the bytes for the client.
    pub fn feed(&mut self, hidden: &Hidden, chunk: Option<Bytes>) -> Result<Bytes, Undecodable> {
        let mut events = Vec::new();
        if let Some(chunk) = chunk {
            self.decoder.feed(chunk);
            while let Some(frame) = self.decoder.next_frame()? {
                self.stream.read(frame, &mut events);
            }
        } else if let Some(frame) = self.decoder.finish() {
            self.stream.read(frame, &mut events);
        }
        let mut out = Rope::default();
        for event in events {
            self.handle(hidden, event, &mut out);
        }
        self.without_known_events(out.into_bytes())
    }

    fn handle(&mut self, hidden: &Hidden, event: Event, out: &mut Rope) {
        match event {
            Event::Pass(frame) | Event::Unreadable(frame) | Event::Failed(frame) => self.write(&frame, None, out),
            Event::Open { upstream_index, block } => {
                if hidden.show(block).is_some() {
                    let index = self.take_index();
                    self.indexes.push((upstream_index, index));
                }
            }
            Event::Part { upstream_index, frame } => {
                if let Some(index) = self.client_index(upstream_index) {
                    self.write(&frame, Some(index), out);
                }
            }
            Event::Close { upstream_index, block, frames } => {
                let Some(block) = block.and_then(|block| hidden.show(block)) else { return };
                match self.client_index(upstream_index) {
                    // A call through the dispatcher shows what it stands for only now.
                    None if block.kind.is_client_call() => {
                        let index = self.take_index();
                        self.stream.write_whole_call(&block, index, out);
                    }
                    index => {
                        let index = index.unwrap_or_else(|| self.take_index());
                        for frame in &frames {
                            self.write(frame, Some(index), out);
                        }
                    }
                }
                self.shown.push(block);
            }
            Event::Renamed { .. } | Event::StrayCall => {}
            Event::End => self.end_call(out),
        }
    }

    fn end_call(&mut self, out: &mut Rope) {
        self.joined.add_call(self.stream.summary());
        if self.joined.calls < self.calls {
            self.stream.next_call();
            self.indexes.clear();
            return;
        }
        let joined = JoinedReply { blocks: Some(&self.shown), amounts: self.joined.amounts.clone(), ..self.joined };
        self.stream.write_ending(&joined, &|| self.echo.clone(), out);
    }

    fn write(&mut self, frame: &Frame, index: Option<u64>, out: &mut Rope) {
        self.stream.write_frame(frame, index, &|| self.echo.clone(), out);
    }

    fn client_index(&self, upstream_index: UpstreamIndex) -> Option<u64> {
        self.indexes.iter().rfind(|(upstream, _)| *upstream == upstream_index).map(|(_, client)| *client)
    }

    fn take_index(&mut self) -> u64 {
        self.next_index += 1;
        self.next_index - 1
    }

    fn without_known_events(&self, events: Bytes) -> Result<Bytes, Undecodable> {
        let Some(last_known) = self.starting_after else { return Ok(events) };
        let mut decoder = self.framing.decoder(events.len());
        decoder.feed(events);
        let mut out = Rope::default();
        while let Some(frame) = decoder.next_frame()?.or_else(|| decoder.finish()) {
            if frame.data().get("sequence_number").count().is_none_or(|number| number > last_known) {
                frame.write(Vec::new(), &mut out);
            }
        }
        Ok(out.into_bytes())
    }
}
