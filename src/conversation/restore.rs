//! Rebuilds the history that the upstream saw: our own blocks go back, and the client's stay as it sent them.

use bytes::Bytes;

use super::context::Context;
use super::entry::{Answer, ConversationState, Entry, Notice, Recovery, Slot};
use super::placing::{Block, place};
use super::plan::Plan;
use super::recognise::{Reply, mark};
use super::view::{Change, View};
use crate::base::json::Json;
use crate::base::splice::{Patch, apply};
use crate::model::Features;
use crate::wire::outline::{BlockKind, ContentBlock, Message, Role};
use crate::wire::{Api, call};

/// What follows from the messages so far, and is needed to write the next.
#[derive(Clone)]
pub struct HistoryWriter {
    pub api: Api,
    pub view: View,
    /// What the messages need of the upstream.
    pub used: Features,
    /// The messages and blocks that are ours.
    pub ours: Vec<Bytes>,
}

/// Restores a request's history under a plan. `epoch` is `None` where the conversation's own plan cannot be used.
pub fn restore(
    context: &Context,
    state: &ConversationState,
    plan: Option<&Plan>,
    epoch: Option<u32>,
) -> (Vec<Message>, HistoryWriter) {
    let theirs = &context.request.messages;
    let writer = HistoryWriter::new(context.request.api);
    let mut restorer =
        Restorer { context, plan, epoch, writer, messages: Vec::with_capacity(theirs.len() * 9 / 8 + 1) };
    let mut next = 0;
    if let Some((entry, held)) = context.history.continued.as_ref().zip(context.held()) {
        let current = Some(entry.state.epoch) == epoch;
        restorer.writer.used = held.features;
        restorer.writer.view = if current { held.view.clone() } else { held.view.definitions() };
        next = restorer.writer.answer(&mut restorer.messages, held.pending.iter(), current, theirs);
    }
    for reply in &context.history.replies {
        restorer.messages.extend_from_slice(&theirs[next.min(reply.messages.start)..reply.messages.start]);
        let strips = reply.unknown_reasoning && state.recovery == Some(Recovery::StripUnknown);
        next = reply.messages.end + restorer.reply(reply, strips);
    }
    restorer.messages.extend_from_slice(&theirs[next..]);
    (restorer.messages, restorer.writer)
}

impl HistoryWriter {
    pub fn new(api: Api) -> Self {
        Self { api, view: View::default(), used: Features::NONE, ours: Vec::new() }
    }

    pub fn notice(&mut self, messages: &mut Vec<Message>, notice: &Notice) {
        messages.push(Message::new(self.api, notice.message.clone()));
        self.ours.push(notice.message.clone());
        self.view.apply(&notice.changes);
        self.used = self.used.with(notice.needs);
    }

    pub fn turn(&self, messages: &mut Vec<Message>, pieces: &[ContentBlock]) {
        messages.extend(self.api.dialect().assistant(pieces).into_iter().map(|raw| Message::new(self.api, raw)));
    }

    /// Writes our results, joined to the client's at the start of `following`. Says how many of those it took.
    pub fn answer<'a>(
        &mut self,
        messages: &mut Vec<Message>,
        answers: impl Iterator<Item = &'a Answer>,
        show: bool,
        following: &[Message],
    ) -> usize {
        let (mut results, mut after, mut expansion) = (Vec::new(), Vec::new(), 0);
        for answer in answers {
            let showing = answer.showing.as_ref().filter(|_| show);
            results.push(showing.and_then(|showing| showing.result.clone()).unwrap_or_else(|| answer.plain.clone()));
            if let Some(showing) = showing {
                after.extend(showing.message.clone());
                expansion += showing.expansion;
                self.view.apply(&showing.changes);
            }
        }
        if results.is_empty() {
            return 0;
        }
        self.ours.extend(results.iter().chain(&after).cloned());
        let mut next = following.first().cloned();
        let joined = self.api.dialect().results(results, &mut next).into_iter();
        messages.extend(
            joined.map(|raw| Message { expansion: std::mem::take(&mut expansion), ..Message::new(self.api, raw) }),
        );
        let theirs = following.iter().take_while(|message| message.role() == Role::Tool).count();
        messages.extend_from_slice(&following[..theirs]);
        messages.extend(after.into_iter().map(|raw| Message::new(self.api, raw)));
        theirs + usize::from(next.is_none() && !following.is_empty())
    }
}

/// The patches that make one of the client's calls the call that the model made. A call that came before its tool
/// was loaded is dressed too, as the upstream asks that of it from the load on.
pub fn dress(api: Api, plan: Option<&Plan>, call: Json, name: &str) -> Vec<Patch> {
    let is_ours = |plan: &Plan| plan.loader.as_ref().is_some_and(|loader| loader.is_ours(name));
    match plan.filter(|plan| !plan.follows && plan.resident(name).is_none() && !is_ours(plan)).map(Plan::dispatcher) {
        Some(Some(dispatcher)) => call::wrap(api, call, dispatcher),
        Some(None) => {
            api.dialect().native_loading().map(|native| native.call_to_loaded(call, name)).unwrap_or_default()
        }
        None => Vec::new(),
    }
}

struct Restorer<'a> {
    context: &'a Context,
    plan: Option<&'a Plan>,
    epoch: Option<u32>,
    writer: HistoryWriter,
    messages: Vec<Message>,
}

impl Restorer<'_> {
    /// Says how many of the messages after the reply it took.
    fn reply(&mut self, reply: &Reply, strips: bool) -> usize {
        let (run, following) = self.context.request.messages[reply.messages.start..].split_at(reply.messages.len());
        if !strips && !reply.entries.iter().any(|(_, entry)| entry.hides_turns()) {
            reply.entries.iter().for_each(|(_, entry)| self.notices(entry));
            run.iter().for_each(|message| self.keep(message));
            return 0;
        }
        let dialect = self.writer.api.dialect();
        let blocks = run.iter().flat_map(|message| dialect.blocks(message).into_iter().zip(message.parts()));
        let blocks: Vec<Block> =
            blocks.map(|(piece, part)| Block { piece, mark: mark(part), tool: part.tool.as_deref() }).collect();
        if reply.entries.is_empty() {
            let pieces: Vec<_> = blocks
                .iter()
                .filter(|block| block.piece.kind != BlockKind::Reasoning)
                .map(|block| self.dressed(block))
                .collect();
            self.writer.turn(&mut self.messages, &pieces);
        }
        // What stands before the first entry's blocks is the rest of an earlier reply.
        let rest = blocks.iter().take(reply.entries.first().map_or(0, |(first, _)| *first));
        let (mut open, mut taken) = (rest.map(|block| self.dressed(block)).collect::<Vec<_>>(), 0);
        for (nth, (first, entry)) in reply.entries.iter().enumerate() {
            let end = reply.entries.get(nth + 1).map(|(next, _)| *next);
            if open.is_empty() {
                self.notices(entry);
            }
            let own = &blocks[(*first).min(blocks.len())..end.unwrap_or(blocks.len()).min(blocks.len())];
            taken = self.rounds(entry, own, &mut open, if end.is_none() { Some(following) } else { None });
        }
        taken
    }

    /// Writes an entry's turns. `open` is a turn that the next entry's first continues, and `following` is set for
    /// the last entry of a run.
    fn rounds(
        &mut self,
        entry: &Entry,
        blocks: &[Block],
        open: &mut Vec<ContentBlock>,
        following: Option<&[Message]>,
    ) -> usize {
        let show = Some(entry.state.epoch) == self.epoch;
        let placed = place(self.writer.api, entry, blocks);
        // What lies past the last block that the client kept, it has not seen. A resumed request must keep all.
        let resumes = self.context.history.resumed.is_some() && following.is_some_and(<[Message]>::is_empty);
        let last = if resumes { Some(entry.rounds.len() - 1) } else { placed.last().map(|(at, _)| at.round) };
        let mut taken = 0;
        for (number, round) in entry.rounds.iter().enumerate().take(last.map_or(0, |last| last + 1)) {
            let mut theirs = placed.iter().filter(|(at, _)| at.round == number).peekable();
            let answered = Some(number) != last || theirs.clone().any(|(_, block)| block.piece.kind.is_client_call());
            let mut answers = Vec::new();
            for (index, slot) in round.slots.iter().enumerate() {
                if let Slot::Ours { piece, answer } = slot
                    && (answered || theirs.peek().is_some())
                {
                    open.push(piece.clone());
                    answers.extend(answer);
                }
                while let Some((_, block)) = theirs.next_if(|(at, _)| at.slot <= index) {
                    open.push(self.dressed(block));
                }
            }
            open.extend(theirs.map(|(_, block)| self.dressed(block)));
            let following = following.filter(|_| Some(number) == last);
            if !answers.is_empty() || following.is_some() {
                self.writer.turn(&mut self.messages, &std::mem::take(open));
                taken =
                    self.writer.answer(&mut self.messages, answers.into_iter(), show, following.unwrap_or_default());
            }
        }
        if following.is_some() {
            self.writer.turn(&mut self.messages, &std::mem::take(open));
        }
        taken
    }

    fn notices(&mut self, entry: &Entry) {
        let holds =
            |notice: &&Notice| Some(entry.state.epoch) == self.epoch && self.context.model.features.has(notice.needs);
        let follows_client = self.messages.last().is_some_and(|last| last.role() != Role::Assistant);
        for notice in entry.notices.iter().filter(holds).filter(|_| follows_client) {
            if !self.dangles(notice) {
                self.writer.notice(&mut self.messages, notice);
            }
        }
    }

    /// Whether a notice points to a tool that `tools` does not hold, because its load was trimmed from the history.
    fn dangles(&self, notice: &Notice) -> bool {
        let is_declared = |name: &str| self.plan.is_some_and(|plan| self.writer.view.declares(plan, name));
        notice.needs.has(Features::TOOL_CHANGES)
            && notice.changes.iter().any(|change| matches!(change, Change::Presence(name, _) if !is_declared(name)))
    }

    /// Dressing changes every request in the same way, so the outline can stay where no marker needs its spans.
    fn keep(&mut self, message: &Message) {
        let calls = message.parts().iter().filter_map(|part| Some((message.span(&part.span), part.tool.as_deref()?)));
        let patches: Vec<_> = calls.flat_map(|(call, name)| dress(self.writer.api, self.plan, call, name)).collect();
        if patches.is_empty() {
            return self.messages.push(message.clone());
        }
        let raw = apply(&message.raw, patches).into_bytes();
        let has_markers = message.parts().iter().any(|part| !part.markers.is_empty() || part.markable.is_some());
        self.messages.push(if has_markers {
            Message::new(self.writer.api, raw)
        } else {
            Message { raw, source: None, ..message.clone() }
        });
    }

    fn dressed(&self, block: &Block) -> ContentBlock {
        let patches =
            block.tool.map(|name| dress(self.writer.api, self.plan, block.piece.value(), name)).unwrap_or_default();
        ContentBlock { kind: block.piece.kind, json: apply(&block.piece.json, patches).into_bytes() }
    }
}
