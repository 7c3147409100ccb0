//! Finds where each block of a reply, as the client sends it back, stood in the model's turns.
//!
//! The client got the visible blocks of several turns as one reply. It may since have reordered, edited, joined or
//! dropped them. We must split them up again, so that our hidden blocks go back between the right ones.

use super::fragments;
use crate::base::digest::Digest;
use crate::base::json::{Json, quote};
use crate::base::splice::{Patch, apply, edited};
use crate::conversation::journal::{JournalEntry, Slot, Turn};
use crate::wire::Api;
use crate::wire::dialect::TurnLayout;
use crate::wire::outline::{BlockKind, ContentBlock};

/// A block of a reply, as the client sends it back.
#[derive(Clone)]
pub struct ClientBlock<'a> {
    pub block: ContentBlock,
    pub identifier: Digest,
    /// The tool that it calls, if it is a call.
    pub tool: Option<&'a str>,
}

/// A slot of a journal entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub turn: usize,
    pub slot: usize,
}

/// A client's block with its slot. A block that has no slot of its own shares that of its neighbour.
pub struct PlacedBlock<'a> {
    pub position: Position,
    pub client: ClientBlock<'a>,
}

/// Gives each of the client's blocks its position in the entry's turns, and returns them in that order.
pub fn place<'a>(api: Api, entry: &JournalEntry, blocks: &[ClientBlock<'a>]) -> Vec<PlacedBlock<'a>> {
    let joined = api.rules().keeps_fragments.then(|| fragments::join(api, entry, blocks));
    let blocks = joined.as_deref().unwrap_or(blocks);
    let mut matcher = Matcher::new(api, entry);
    // Unchanged blocks are matched first, so that an edited one cannot take the slot of one that follows it.
    let exact: Vec<Option<Position>> = blocks.iter().map(|block| matcher.take_exact(block)).collect();
    for (index, block) in blocks.iter().enumerate() {
        match exact[index] {
            Some(position) => matcher.put_in_own_slot(position, block.clone()),
            None => matcher.place_edited(block, exact[index..].iter().flatten().next().copied()),
        }
    }
    if api.rules().turn_layout == TurnLayout::Fields {
        matcher.restore_empty_thoughts(blocks);
        matcher.remove_kept_fields();
    }
    matcher.placed.sort_by_key(|placed| placed.position);
    matcher.placed
}

struct Matcher<'e, 'a> {
    api: Api,
    entry: &'e JournalEntry,
    /// The visible slots that no block has taken yet, in order.
    free: Vec<(Position, &'e Slot)>,
    placed: Vec<PlacedBlock<'a>>,
}

impl<'e, 'a> Matcher<'e, 'a> {
    fn new(api: Api, entry: &'e JournalEntry) -> Self {
        let mut free = Vec::new();
        for (turn, Turn { slots, .. }) in entry.turns.iter().enumerate() {
            for (slot, content) in slots.iter().enumerate() {
                if matches!(content, Slot::Visible { .. }) {
                    free.push((Position { turn, slot }, content));
                }
            }
        }
        Self { api, entry, free, placed: Vec::new() }
    }

    fn put(&mut self, position: Position, client: ClientBlock<'a>) {
        self.placed.push(PlacedBlock { position, client });
    }

    /// The slot knows the kind of a block that has come back as a bare reference.
    fn put_in_own_slot(&mut self, position: Position, mut client: ClientBlock<'a>) {
        if let Slot::Visible { kind, .. } = self.entry.turns[position.turn].slots[position.slot] {
            client.block.kind = kind;
        }
        self.put(position, client);
    }

    fn take(&mut self, index: usize) -> Position {
        self.free.remove(index).0
    }

    fn take_exact(&mut self, client: &ClientBlock) -> Option<Position> {
        let index = self.free.iter().position(|(_, slot)| slot.is_visible(client.block.kind, client.identifier))?;
        Some(self.take(index))
    }

    /// Places a block that matches no slot. `next` is the position of the next block that does.
    fn place_edited(&mut self, client: &ClientBlock<'a>, next: Option<Position>) {
        let rest = self.split_joined_text(client);
        let previous = self.placed.last().map(|placed| placed.position);
        let order_is_lost = self.api.rules().turn_layout == TurnLayout::Fields;
        let fits = |(position, slot): &(Position, &Slot)| {
            let is_between = Some(*position) > previous && next.is_none_or(|next| *position < next);
            (order_is_lost || is_between) && matches!(slot, Slot::Visible { kind, .. } if *kind == client.block.kind)
        };
        // Edited text may be that of several turns, and must not come before any of them. So it takes the last slot.
        let index = if client.block.kind.is_prose() {
            self.free.iter().rposition(fits)
        } else {
            self.free.iter().position(fits)
        };
        let end = Position { turn: self.entry.turns.len().saturating_sub(1), slot: usize::MAX };
        let position = match index {
            Some(index) => self.take(index),
            None => next.unwrap_or(end),
        };
        self.put(position, rest);
    }

    /// The client may have joined the texts of several turns. This places each one that stands at the start of the
    /// block, and returns what is left.
    fn split_joined_text(&mut self, client: &ClientBlock<'a>) -> ClientBlock<'a> {
        let mut rest = client.clone();
        loop {
            let mut slots = self.free.iter().enumerate();
            let found = slots.find_map(|(index, (_, slot))| Some((index, split_off(self.api, &rest.block, slot)?)));
            let Some((index, (head, tail))) = found else { return rest };
            let position = self.take(index);
            self.put(position, ClientBlock { block: head, ..client.clone() });
            rest.block = tail;
        }
    }

    /// Servers that want reasoning back want it on every turn, and an empty thought vanishes when turns are merged.
    fn restore_empty_thoughts(&mut self, blocks: &[ClientBlock<'a>]) {
        let Some(thought) = blocks.iter().find(|client| client.block.kind == BlockKind::Thought) else { return };
        let Some(string) = self.api.dialect().text(&thought.block) else { return };
        let last_turn = self.placed.iter().map(|placed| placed.position.turn).max();
        for (position, slot) in std::mem::take(&mut self.free) {
            let was_empty = matches!(slot, Slot::Visible { kind: BlockKind::Thought, text_length: 0, .. });
            if was_empty && Some(position.turn) <= last_turn {
                self.put(position, ClientBlock { block: with_text(&thought.block, string, ""), ..thought.clone() });
            }
        }
    }

    /// Removes from the client's unknown fields those that the entry keeps with each turn, so that none is sent twice.
    fn remove_kept_fields(&mut self) {
        let kept = self.entry.turns.iter().flat_map(Turn::hidden_blocks).filter(|block| block.kind == BlockKind::Other);
        let keys: Vec<String> =
            kept.flat_map(|block| block.value().members()).filter_map(|member| member.key.string()).collect();
        for placed in &mut self.placed {
            let block = &mut placed.client.block;
            if block.kind == BlockKind::Other {
                block.json = edited(&block.json, keys.iter().map(|key| (key.as_str(), None)).collect());
            }
        }
    }
}

/// Cuts a block of text in two, if it begins with the text of `slot` and goes on after that.
fn split_off(api: Api, block: &ContentBlock, slot: &Slot) -> Option<(ContentBlock, ContentBlock)> {
    let Slot::Visible { text_length: length @ 1.., .. } = slot else { return None };
    let string = api.dialect().text(block)?;
    let text = string.text()?;
    let (head, tail) = text.trim().split_at_checked(*length as usize)?;
    if tail.is_empty() || !slot.is_visible(block.kind, Digest::of(head)) {
        return None;
    }
    if api.rules().keeps_fragments {
        // Such a client joins texts with nothing between them, so the white space is the model's. A signature is given at
        // the end of a text, and must not be sent twice.
        let (head, tail) = text.split_at(text.trim_end().len() - tail.trim_start().len());
        return Some((with_text(block, string, head).without_signature(api), with_text(block, string, tail)));
    }
    // A marker on the block stays at its end, and must not be sent twice.
    Some((with_text(block, string, head).without_markers(api), with_text(block, string, tail.trim_start())))
}

/// A copy of `block` in which `string` is replaced by `text`.
pub fn with_text(block: &ContentBlock, string: Json, text: &str) -> ContentBlock {
    ContentBlock { kind: block.kind, json: apply(&block.json, vec![Patch::replace(string, quote(text))]).into_bytes() }
}
