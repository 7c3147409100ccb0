//! Rebuilds the history that the upstream saw. Our own blocks go back in, and the client's stay as it sent them.

use super::matching::{ClientBlock, PlacedBlock, Position, place};
use super::redirect::with_redirected_results;
use super::writer::{HistoryWriter, ResultForm};
use super::{FoundEntry, PastReply};
use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::base::splice::apply;
use crate::conversation::context::Context;
use crate::conversation::journal::keys::identifier;
use crate::conversation::journal::knowledge::{ToolKnowledge, ToolUpdate};
use crate::conversation::journal::{
    ConversationState, HiddenResult, JournalEntry, Notice, ReasoningRepair, Slot, SystemPin, Turn,
};
use crate::conversation::prompt::plan::Plan;
use crate::conversation::prompt::usable_features;
use crate::ledger::row::Fallback;
use crate::model::Features;
use crate::wire::arguments::with_steady_spelling;
use crate::wire::dialect::{Boundary, Pairing};
use crate::wire::outline::{BlockKind, ContentBlock, Message, Role};

/// The plan that a history is restored under.
#[derive(Clone, Copy)]
pub enum Under<'a> {
    /// We do not optimise the conversation. Its hidden turns are those in which the gate refused a call.
    NoPlan,
    OwnPlan(&'a Plan),
    /// A plan that stands in for the conversation's own for one request. No earlier load or notice holds under it.
    StandIn(&'a Plan),
    /// The upstream has refused our form of the conversation. Nothing that we added before then is restored.
    ClientsRequest,
}

/// Returns the messages to send, and the writer with which more can be added to them.
pub fn restore(context: &Context, state: &ConversationState, under: Under) -> (Vec<Message>, HistoryWriter) {
    let (plan, epoch) = match under {
        Under::NoPlan | Under::ClientsRequest => (None, Some(state.epoch)),
        Under::OwnPlan(plan) => (Some(plan), Some(state.epoch)),
        Under::StandIn(plan) => (Some(plan), None),
    };
    let clients = &*with_redirected_results(context, plan);
    let mut restorer = Restorer {
        context,
        clients,
        plan,
        epoch,
        system_pin: state.system_pin,
        steadies_arguments: state.steadies_arguments && plan.is_some(),
        writer: HistoryWriter::new(context.api()),
        messages: Vec::with_capacity(clients.len() * 9 / 8 + 1),
        open_turn: Vec::new(),
        our_calls: Vec::new(),
        features: usable_features(context),
        reasoning_left_out: Vec::new(),
    };
    let mut next = restorer.continue_server_history();
    for reply in &context.history.replies {
        let start = reply.messages.start;
        restorer.copy_clients(&clients[next.min(start)..start]);
        let is_abandoned = |found: &FoundEntry| {
            matches!(under, Under::ClientsRequest) && found.entry.state.fallback != Some(Fallback::ClientsRequest)
        };
        let entries = if reply.entries.iter().any(is_abandoned) { &[] } else { &reply.entries[..] };
        let has_hidden_blocks = entries.iter().any(|found| found.entry.has_hidden_blocks());
        // A reply in the middle of which we fell back began under our prefix too.
        let is_bound_to_us = matches!(under, Under::ClientsRequest) && (entries.is_empty() || has_hidden_blocks);
        let reasoning = if state.reasoning_repair == Some(ReasoningRepair::Strip)
            && (reply.has_unknown_reasoning || is_bound_to_us)
        {
            Reasoning::LeftOut
        } else {
            Reasoning::Kept
        };
        next = reply.messages.end;
        if reasoning == Reasoning::LeftOut || has_hidden_blocks {
            next += restorer.rebuild_reply(reply, entries, reasoning);
        } else {
            restorer.keep_reply(reply, entries);
        }
    }
    restorer.copy_clients(&clients[next..]);
    (restorer.messages, restorer.writer)
}

/// Whether a reply's signed reasoning goes back upstream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reasoning {
    Kept,
    LeftOut,
}

struct Restorer<'a> {
    context: &'a Context,
    /// The client's messages.
    clients: &'a [Message],
    plan: Option<&'a Plan>,
    /// Only the loads and notices of this epoch hold.
    epoch: Option<u32>,
    /// Only the updates to this system prompt hold.
    system_pin: Option<SystemPin>,
    steadies_arguments: bool,
    /// What our notices may use.
    features: Features,
    writer: HistoryWriter,
    messages: Vec<Message>,
    /// The blocks of the model's turn that is being put together. A turn that was paused goes on in the next reply.
    open_turn: Vec<ContentBlock>,
    /// The positions, among that turn's calls, of those that we answer.
    our_calls: Vec<usize>,
    /// The identifiers of the reasoning that is left out of the reply that is being rebuilt.
    reasoning_left_out: Vec<Digest>,
}

impl Restorer<'_> {
    /// Starts from what the provider holds, and writes the results that we still owe it. Returns how many of the
    /// client's messages were written with them.
    fn continue_server_history(&mut self) -> usize {
        let Some(entry) = &self.context.history.continued else { return 0 };
        let Some(state) = &entry.server_state else { return 0 };
        let form = self.result_form(entry);
        self.writer.features = state.features;
        self.writer.system_update = entry.state.system_update;
        self.writer.knowledge = match form {
            ResultForm::Full => state.knowledge.clone(),
            ResultForm::Plain => state.knowledge.only_definitions(),
        };
        let following = &self.context.request.messages;
        self.writer.write_results(&mut self.messages, state.pending_results.iter(), form, following)
    }

    /// Writes some of the client's own messages as they are.
    fn copy_clients(&mut self, messages: &[Message]) {
        self.messages.extend_from_slice(messages);
        for message in messages {
            self.note_compactions(message, None);
        }
    }

    /// Writes a reply that had no hidden block. Its messages keep their bytes, but for calls to deferred tools.
    fn keep_reply(&mut self, reply: &PastReply, entries: &[FoundEntry]) {
        for found in entries {
            self.write_notices(&found.entry);
        }
        for message in &self.context.request.messages[reply.messages.clone()] {
            let steady = self.with_steady_arguments(message);
            self.messages.push(self.with_upstream_calls(steady.as_ref().unwrap_or(message)));
            self.note_compactions(message, entries.first().map(|found| &*found.entry));
        }
    }

    fn note_compactions(&mut self, message: &Message, entry: Option<&JournalEntry>) {
        for part in message.parts().iter().filter(|part| part.kind == BlockKind::Other) {
            self.note_if_compaction(message.span(&part.span), entry);
        }
    }

    /// After a compaction the model has lost the tools that were loaded. `entry` is that of the block's own reply.
    fn note_if_compaction(&mut self, block: Json, entry: Option<&JournalEntry>) {
        let dialect = self.context.api().dialect();
        if dialect.boundary(block) != Some(Boundary::Compaction) {
            return;
        }
        self.writer.system_update = None;
        let recorded = dialect.features_recorded(block);
        match entry {
            Some(entry) if recorded != Features::NONE && Some(entry.state.epoch) == self.epoch => {
                self.writer.knowledge.compact(&entry.survives_compaction);
            }
            _ => self.writer.knowledge.compact(&ToolKnowledge::default()),
        }
        // The block may record changes that we made, and the client then does not know that it needs their beta.
        if !self.context.caller.only_observes() || self.plan.is_some() {
            self.writer.features = self.writer.features.with(recorded);
        }
    }

    /// The position of a reply's compaction block, if nothing may stand before it because it begins the history.
    fn opening_compaction(&self, placed: &[PlacedBlock]) -> Option<Position> {
        if !self.messages.is_empty() {
            return None;
        }
        let dialect = self.context.api().dialect();
        let is_compaction = |block: &ContentBlock| {
            block.kind == BlockKind::Other && dialect.boundary(block.value()) == Some(Boundary::Compaction)
        };
        placed.iter().find(|placed| is_compaction(&placed.client.block)).map(|placed| placed.position)
    }

    /// Takes a reply apart, and writes it as the turns that the model took. Returns how many of the client's messages
    /// after the reply were written too.
    fn rebuild_reply(&mut self, reply: &PastReply, entries: &[FoundEntry], reasoning: Reasoning) -> usize {
        let (run, following) = self.clients[reply.messages.start..].split_at(reply.messages.len());
        let mut blocks = Vec::new();
        for message in run {
            let steady = self.with_steady_arguments(message);
            let spelled = self.context.api().dialect().blocks(steady.as_ref().unwrap_or(message));
            for (block, part) in spelled.into_iter().zip(message.parts()) {
                blocks.push(ClientBlock { block, identifier: identifier(part), tool: part.tool.as_deref() });
            }
        }
        self.reasoning_left_out = match reasoning {
            Reasoning::Kept => Vec::new(),
            Reasoning::LeftOut => self.removable_reasoning(reply, &blocks),
        };
        let Some(first) = entries.first() else {
            // We rebuild a reply with nothing to restore only in order to leave its reasoning out.
            for client in &blocks {
                self.add_to_turn(client, None);
            }
            self.close_turn();
            return 0;
        };
        // What stands before the first entry's blocks is the rest of an earlier reply.
        for client in blocks.iter().take(first.first_part) {
            self.add_to_turn(client, None);
        }
        let mut taken = 0;
        for (index, found) in entries.iter().enumerate() {
            if self.open_turn.is_empty() {
                self.write_notices(&found.entry);
            }
            let start = found.first_part.min(blocks.len());
            taken = match entries.get(index + 1) {
                Some(next) => self.write_turns(&found.entry, &blocks[start..next.first_part.min(blocks.len())], None),
                None => self.write_turns(&found.entry, &blocks[start..], Some(following)),
            };
        }
        self.close_turn();
        taken
    }

    /// The identifiers of a reply's reasoning, but for that which a stored item needs. The provider wants such an item
    /// to follow its reasoning, and a reference gives us no way to cut that tie.
    fn removable_reasoning(&self, reply: &PastReply, blocks: &[ClientBlock]) -> Vec<Digest> {
        let dialect = self.context.api().dialect();
        let mut removable = Vec::new();
        for (index, client) in blocks.iter().enumerate().filter(|(_, client)| client.block.kind == BlockKind::Reasoning)
        {
            let next = blocks.get(index + 1).map(|next| &next.block);
            let is_needed = next.is_some_and(|next| next.kind != BlockKind::Reasoning && dialect.is_reference(next))
                && !reply.entries.iter().any(|found| found.entry.hides_block_after(client.identifier));
            if !is_needed {
                removable.push(client.identifier);
            }
        }
        removable
    }

    /// Writes one entry's turns, with the client's `blocks` in their slots. `following` holds the client's later
    /// messages if this entry is the last of its run. Returns how many of those were written too.
    fn write_turns(&mut self, entry: &JournalEntry, blocks: &[ClientBlock], following: Option<&[Message]>) -> usize {
        let placed = place(self.context.api(), entry, blocks);
        // The client has not seen what lies past the last block that it kept, so those turns are left out. But a
        // resumed request must be the same as the one that it resumes.
        let is_resumed = self.context.history.resumed.is_some() && following.is_some_and(<[Message]>::is_empty);
        let turn_count =
            if is_resumed { entry.turns.len() } else { placed.last().map_or(0, |last| last.position.turn + 1) };
        let first_turn = self.opening_compaction(&placed).map_or(0, |position| position.turn);
        let mut taken = 0;
        for (number, turn) in entry.turns.iter().enumerate().take(turn_count) {
            let start = placed.partition_point(|block| block.position.turn < number);
            let end = placed.partition_point(|block| block.position.turn <= number);
            let visible = &placed[start..end];
            let is_last = number + 1 == turn_count;
            // Hidden blocks at the very end of a reply that has no call for the client were never answered.
            let slots = if number < first_turn {
                0
            } else if is_last && !visible.iter().any(|block| block.client.block.kind.is_client_call()) {
                visible.last().map_or(0, |last| last.position.slot.saturating_add(1))
            } else {
                turn.slots.len()
            };
            let results = self.merge_turn(entry, turn, slots, visible);
            let following = if is_last { following } else { None };
            // Where the provider dropped the turn's only call, we answered it in words.
            let is_answered_in_words = turn.results().next().is_none() && !turn.follow_up.is_empty();
            if !results.is_empty() || following.is_some() || is_answered_in_words {
                let our_calls = std::mem::take(&mut self.our_calls);
                self.close_turn();
                let form = self.result_form(entry);
                let following = following.unwrap_or_default();
                taken =
                    self.writer.write_results_for(&mut self.messages, results.into_iter(), &our_calls, form, following);
                self.writer.write_follow_up(&mut self.messages, turn);
            }
        }
        taken
    }

    /// Adds the hidden blocks among a turn's first `slots`, and the client's `visible` ones, to the open turn in the
    /// model's order. Returns our results for the hidden ones.
    fn merge_turn<'t>(
        &mut self,
        entry: &JournalEntry,
        turn: &'t Turn,
        slots: usize,
        visible: &[PlacedBlock],
    ) -> Vec<&'t HiddenResult> {
        let mut visible = visible.iter().peekable();
        let mut results = Vec::new();
        for (index, slot) in turn.slots.iter().enumerate().take(slots) {
            if let Slot::Hidden { block, result } = slot {
                if result.is_some() && self.context.api().rules().pairing == Pairing::ByNameAndOrder {
                    self.our_calls.push(self.open_turn.iter().filter(|block| block.kind.is_client_call()).count());
                }
                self.open_turn.push(block.clone());
                results.extend(result);
            }
            // The next slot is empty if it held hidden text to which this request has no right.
            let has_lost_follower = self.context.api().rules().reasoning_needs_follower
                && turn.slots.get(index + 1).is_some_and(Slot::is_unfilled);
            while let Some(placed) = visible.next_if(|placed| placed.position.slot <= index) {
                if !(has_lost_follower && placed.client.block.kind == BlockKind::Reasoning) {
                    self.add_to_turn(&placed.client, Some(entry));
                }
            }
        }
        for placed in visible {
            self.add_to_turn(&placed.client, Some(entry));
        }
        results
    }

    fn add_to_turn(&mut self, client: &ClientBlock, entry: Option<&JournalEntry>) {
        match client.block.kind {
            BlockKind::Reasoning if self.reasoning_left_out.contains(&client.identifier) => return,
            BlockKind::Other => self.note_if_compaction(client.block.value(), entry),
            _ => {}
        }
        let mut block = client.block.clone();
        if let Some((plan, tool)) = self.plan.zip(client.tool) {
            let patches = plan.upstream_call(self.context.api(), client.block.value(), tool);
            block.json = apply(&client.block.json, patches).into_bytes();
        }
        self.open_turn.push(block);
    }

    fn close_turn(&mut self) {
        self.writer.write_turn(&mut self.messages, &self.open_turn);
        self.open_turn.clear();
    }

    fn result_form(&self, entry: &JournalEntry) -> ResultForm {
        if Some(entry.state.epoch) == self.epoch { ResultForm::Full } else { ResultForm::Plain }
    }

    /// Writes the notices that stood before an entry's reply, if they still hold.
    fn write_notices(&mut self, entry: &JournalEntry) {
        let follows_client = self.messages.last().is_some_and(|last| last.role() != Role::Assistant);
        if !follows_client {
            return;
        }
        let is_of_this_plan = Some(entry.state.epoch) == self.epoch;
        for notice in &entry.notices {
            if is_of_this_plan && self.features.has(notice.needs) && !self.names_undeclared_tool(notice) {
                self.writer.write_notice(&mut self.messages, notice, entry.notice_form);
            }
        }
        if let Some(update) = entry.update_under(self.system_pin) {
            self.writer.write_system_update(&mut self.messages, update);
        }
    }

    /// Whether a notice refers to a tool that `tools` does not hold, because its load was trimmed from the history. The
    /// upstream would refuse that.
    fn names_undeclared_tool(&self, notice: &Notice) -> bool {
        let is_undeclared = |update: &ToolUpdate| match update {
            ToolUpdate::Availability { name, .. } => {
                !self.plan.is_some_and(|plan| plan.declares(name, &self.writer.knowledge))
            }
            _ => false,
        };
        notice.needs.has(Features::TOOL_CHANGES) && notice.updates.iter().any(is_undeclared)
    }

    /// Returns `None` if the message's calls keep their spelling.
    fn with_steady_arguments(&self, message: &Message) -> Option<Message> {
        if self.steadies_arguments { with_steady_spelling(self.context.api(), message) } else { None }
    }

    /// A client's message, with its calls to deferred tools in the form in which the model made them.
    fn with_upstream_calls(&self, message: &Message) -> Message {
        let Some(plan) = self.plan else { return message.clone() };
        let mut patches = Vec::new();
        for part in message.parts() {
            if let Some(tool) = &part.tool {
                patches.extend(plan.upstream_call(self.context.api(), message.span(&part.span), tool));
            }
        }
        if patches.is_empty() {
            return message.clone();
        }
        let raw = apply(&message.raw, patches).into_bytes();
        // Every request changes these calls in the same way, so the old outline's hashes still serve. Its spans are
        // wrong, but only markers need those.
        if message.parts().iter().any(|part| !part.markers.is_empty() || part.markable.is_some()) {
            Message::new(self.context.api(), raw)
        } else {
            Message { raw, source: None, ..message.clone() }
        }
    }
}
