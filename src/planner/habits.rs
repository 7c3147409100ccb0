//! What a workload's client does to its history that costs it the cache, and that we can repair.

use crate::cache::sightings::{MAX_NOTE_BLOCKS, Note, NotePlace};

/// A marker before a note costs only a slot, so it is set if this share of requests has one.
const MIN_NOTE_SHARE: f32 = 0.03;

/// The end of the prompt is no longer cached once this share of requests, and at least so many, have ended in a note.
const CONSTANT_NOTE_SHARE: f32 = 0.8;
const MIN_CONSTANT_NOTES: f32 = 2.0;

/// Notes may differ in length. The marker goes before so many blocks that it precedes this share of them.
const COVERED_SHARE: f32 = 0.8;

/// Arguments get a steady spelling while at least this share of requests finds some that have been respelled.
const MIN_RESPELLING_SHARE: f32 = 0.002;

/// A new agent starts with the habits of all agents, at the weight of this many requests.
const HINT_WEIGHT: f32 = 3.0;

/// The counts of one workload's habits.
#[derive(Clone, Debug, Default)]
pub struct Habits {
    /// The requests that could be compared with the last one of their conversation.
    pub compared: f32,
    /// How many of those last ones had a note, by [`NotePlace`] and by its number of blocks less one.
    pub notes: [[f32; MAX_NOTE_BLOCKS]; NotePlace::ALL.len()],
    /// The requests that spelled a call's arguments otherwise than an earlier one did.
    pub respellings: f32,
}

/// What one request showed of its client's habits.
#[derive(Clone, Copy, Debug, Default)]
pub struct HabitsSeen {
    pub is_compared: bool,
    /// The note that the last request had, and this one lacks.
    pub note: Option<Note>,
    pub has_respelled: bool,
}

impl Habits {
    /// How many blocks at the end of this place may be a note. `None` if the client puts none there.
    pub fn note_blocks(&self, place: NotePlace) -> Option<usize> {
        let total = self.note_count(place);
        if total == 0.0 || total < self.compared * MIN_NOTE_SHARE {
            return None;
        }
        let mut covered = 0.0;
        for (index, count) in self.notes[place as usize].iter().enumerate() {
            covered += count;
            if covered >= total * COVERED_SHARE {
                return Some(index + 1);
            }
        }
        None
    }

    /// Whether nearly every request ends in a note, so that an entry at its very end is never read.
    pub fn always_ends_in_note(&self) -> bool {
        let notes = self.note_count(NotePlace::End);
        notes >= MIN_CONSTANT_NOTES && notes >= self.compared * CONSTANT_NOTE_SHARE
    }

    /// Whether an agent's own requests count for more than the hint that it began with.
    pub fn outweigh_hint(&self) -> bool {
        self.compared >= HINT_WEIGHT * 2.0
    }

    /// Whether the client respells arguments, in a workload that has had this many requests.
    pub fn respells_arguments(&self, requests: f32) -> bool {
        self.respellings > requests * MIN_RESPELLING_SHARE
    }

    pub(super) fn add(&mut self, seen: HabitsSeen) {
        if seen.is_compared {
            self.compared += 1.0;
        }
        if let Some(Note { place, blocks }) = seen.note {
            self.notes[place as usize][blocks - 1] += 1.0;
        }
        if seen.has_respelled {
            self.respellings += 1.0;
        }
    }

    pub(super) fn halve(&mut self) {
        self.scale(0.5);
    }

    /// The same shares, with so little weight that another workload's own requests soon outweigh them.
    pub(super) fn as_a_hint(&self) -> Self {
        let mut hint = self.clone();
        hint.scale(HINT_WEIGHT / (self.compared + self.respellings).max(HINT_WEIGHT));
        hint
    }

    fn scale(&mut self, factor: f32) {
        self.compared *= factor;
        self.respellings *= factor;
        for count in self.notes.as_flattened_mut() {
            *count *= factor;
        }
    }

    fn note_count(&self, place: NotePlace) -> f32 {
        self.notes[place as usize].iter().sum()
    }
}
