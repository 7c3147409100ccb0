//! Finds where each block of a reply, as the client sends it back, stood in the model's turns.

use super::entry::{Entry, Slot};
use crate::base::digest::Digest;
use crate::base::json::{Json, quote};
use crate::base::splice::{Patch, apply, edited};
use crate::wire::Api;
use crate::wire::outline::{BlockKind, ContentBlock};

/// One of the client's blocks.
#[derive(Clone)]
pub struct Block<'a> {
    pub piece: ContentBlock,
    pub mark: Digest,
    pub tool: Option<&'a str>,
}

/// A slot of an entry. A block that has none of its own goes after the one that is named.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub round: usize,
    pub slot: usize,
}

/// Gives each of the client's blocks its place in the model's turns, in their order there.
pub fn place<'a>(api: Api, entry: &Entry, blocks: &[Block<'a>]) -> Vec<(Position, Block<'a>)> {
    let slots = entry.rounds.iter().enumerate().flat_map(|(round, turn)| {
        turn.slots.iter().enumerate().map(move |(slot, content)| (Position { round, slot }, content))
    });
    let mut free: Vec<_> = slots.filter(|(_, slot)| matches!(slot, Slot::Theirs { .. })).collect();
    let mut take =
        |wanted: &dyn Fn(&Slot) -> bool| free.iter().position(|(_, slot)| wanted(slot)).map(|at| free.remove(at).0);
    let exact: Vec<_> = blocks.iter().map(|block| take(&|slot| slot.is(block.piece.kind, block.mark))).collect();
    let end = Position { round: entry.rounds.len().saturating_sub(1), slot: usize::MAX };
    let mut placed: Vec<(Position, Block)> = Vec::new();
    for (index, block) in blocks.iter().enumerate() {
        if let Some(at) = exact[index] {
            placed.push((at, block.clone()));
            continue;
        }
        // The client may have joined the texts of several turns.
        let mut rest = block.clone();
        while let Some((nth, (head, tail))) =
            free.iter().enumerate().find_map(|(nth, (_, slot))| Some((nth, split(api, &rest.piece, slot)?)))
        {
            placed.push((free.remove(nth).0, Block { piece: head, ..block.clone() }));
            rest.piece = tail;
        }
        let (after, before) = (placed.last().map(|(at, _)| *at), exact[index..].iter().flatten().next().copied());
        let fits = |(at, slot): &(Position, &Slot)| {
            let between = api.rules().turn_layout.eq(&crate::wire::dialect::TurnLayout::Fields)
                || (Some(*at) > after && before.is_none_or(|before| *at < before));
            between && matches!(slot, Slot::Theirs { kind, .. } if *kind == block.piece.kind)
        };
        // Edited text may be that of several turns, and must not come before any of them.
        let own = if block.piece.kind.is_prose() { free.iter().rposition(fits) } else { free.iter().position(fits) };
        let own = own.map(|nth| free.remove(nth).0);
        placed.push((own.or(before).unwrap_or(end), rest));
    }
    // Servers that want reasoning back want it on every turn, and an empty one vanishes when turns are merged.
    let thought = blocks.iter().find(|block| {
        api.rules().turn_layout.eq(&crate::wire::dialect::TurnLayout::Fields) && block.piece.kind == BlockKind::Thought
    });
    if let Some((block, string)) = thought.and_then(|block| Some((block, api.dialect().text(&block.piece)?))) {
        let reached = placed.iter().map(|(at, _)| at.round).max();
        let is_empty = |slot: &Slot| matches!(slot, Slot::Theirs { kind: BlockKind::Thought, length: 0, .. });
        let lost = free.iter().filter(|(at, slot)| is_empty(slot) && Some(at.round) <= reached);
        placed.extend(lost.map(|(at, _)| (*at, Block { piece: with_text(&block.piece, string, ""), ..block.clone() })));
    }
    for (_, block) in placed.iter_mut().filter(|(_, block)| {
        api.rules().turn_layout.eq(&crate::wire::dialect::TurnLayout::Fields) && block.piece.kind == BlockKind::Other
    }) {
        block.piece = unkept_fields(entry, &block.piece);
    }
    placed.sort_by_key(|(at, _)| *at);
    placed
}

/// A merged message's other fields, less those that the entry keeps with each turn.
fn unkept_fields(entry: &Entry, block: &ContentBlock) -> ContentBlock {
    let kept = entry.slots().filter_map(|slot| match slot {
        Slot::Ours { piece, .. } if piece.kind == BlockKind::Other => Some(piece.value().members()),
        _ => None,
    });
    let keys: Vec<String> = kept.flatten().filter_map(|member| member.key.string()).collect();
    ContentBlock { kind: block.kind, json: edited(&block.json, keys.iter().map(|key| (key.as_str(), None)).collect()) }
}

fn with_text(piece: &ContentBlock, string: Json, text: &str) -> ContentBlock {
    ContentBlock { kind: piece.kind, json: apply(&piece.json, vec![Patch::replace(string, quote(text))]).into_bytes() }
}

/// Cuts a piece of text in two, if it begins with the text of `slot` and goes on.
fn split(api: Api, piece: &ContentBlock, slot: &Slot) -> Option<(ContentBlock, ContentBlock)> {
    let Slot::Theirs { length: length @ 1.., .. } = slot else { return None };
    let string = api.dialect().text(piece)?;
    let text = string.text()?;
    let (head, tail) = text.trim().split_at_checked(*length as usize)?;
    let with = |text: &str| with_text(piece, string, text);
    (!tail.is_empty() && slot.is(piece.kind, Digest::of(head))).then(|| (with(head), with(tail.trim_start())))
}
