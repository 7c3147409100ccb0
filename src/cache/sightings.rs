//! Remembers how recent prompts ended, so that the next one shows what its client has changed since.
//!
//! It needs no journal. A client that changes the end of each prompt has often lost the keys to its entries too.

use lru::LruCache;
use parking_lot::Mutex;

use super::chain::PrefixChain;
use crate::base::digest::Digest;
use crate::base::time::Time;

const MAX_SIGHTINGS: usize = 40_000;

/// How far from its end a prompt is searched for an earlier one.
const MAX_SEGMENTS_SEARCHED: usize = 1024;

/// The most blocks that a note is looked for in.
pub const MAX_NOTE_BLOCKS: usize = 8;

/// Where a client may put a *note*: a few blocks that it sends for a while and never stores, such as the time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotePlace {
    /// At the end of the request.
    End,
    /// At the end of the user's newest question, which the model's calls and their results may follow.
    Question,
}

impl NotePlace {
    pub const ALL: [Self; 2] = [Self::End, Self::Question];
}

/// Some blocks of one request that the next did not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note {
    pub place: NotePlace,
    pub blocks: usize,
}

/// How a prompt ends, and how it goes on from the one before it.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// The last segment of each place where a note may be, indexed by [`NotePlace`].
    pub places: [Option<usize>; NotePlace::ALL.len()],
    /// How many of the model's replies the prompt holds.
    pub replies: u32,
    /// How many requests its conversation has made before, as far as we can tell.
    pub turn: u32,
    pub repeat: Option<Repeat>,
    /// The last segment that the next request should hold too, if this one is expected to end in a note.
    pub before_note: Option<usize>,
}

/// The part of a prompt that its conversation's last request had too.
#[derive(Clone, Copy, Debug)]
pub struct Repeat {
    pub segments: usize,
    /// The note that followed that part in the last request, if any did.
    pub note: Option<Note>,
    /// When that request was sent, and at which turn.
    pub at: Time,
    pub turn: u32,
}

/// How one request spelled a call's arguments.
#[derive(Clone, Copy, Debug)]
pub struct CallSpelling {
    /// The hash of the account and the call's id.
    pub key: Digest,
    pub as_written: Digest,
    /// The hash of the arguments as the provider renders them.
    pub as_read: Digest,
    /// The hash of the arguments in their steady spelling.
    pub steady: Digest,
}

/// The ends of recent prompts, and their newest calls. It holds hashes alone.
pub struct Sightings {
    cuts: Mutex<Table<Cut>>,
    calls: Mutex<Table<CallSpelling>>,
}

type Table<T> = LruCache<Digest, T, foldhash::fast::RandomState>;

/// A point near the end of a prompt, up to which the next one may be the same.
#[derive(Clone, Copy)]
struct Cut {
    /// What lies between the point and the end of its place.
    note: Option<Note>,
    replies: u32,
    turn: u32,
    at: Time,
}

impl Default for Sightings {
    fn default() -> Self {
        Self {
            cuts: Mutex::new(LruCache::unbounded_with_hasher(Default::default())),
            calls: Mutex::new(LruCache::unbounded_with_hasher(Default::default())),
        }
    }
}

impl Sightings {
    /// Finds the request that a prompt with this many replies goes on from.
    pub fn find_repeat(&self, chain: &PrefixChain, replies: u32) -> Option<Repeat> {
        if replies == 0 {
            return None;
        }
        let cuts = self.cuts.lock();
        let mut history = (chain.head..chain.len()).rev().take(MAX_SEGMENTS_SEARCHED);
        let (last, cut) = history.find_map(|at| Some((at, cuts.peek(&chain.key(at))?)))?;
        // Any other request shows only that the client has edited its history further back, or is trying again.
        (cut.replies + 1 == replies).then_some(Repeat {
            segments: last + 1,
            note: cut.note,
            at: cut.at,
            turn: cut.turn,
        })
    }

    /// Notes the end of a prompt that the upstream has accepted.
    pub fn note_ending(&self, chain: &PrefixChain, at: Time) {
        let Ending { places, replies, turn, .. } = chain.ending;
        let mut cuts = self.cuts.lock();
        // Where the two places overlap, the end of the request is noted last and so wins.
        for place in NotePlace::ALL.into_iter().rev() {
            let Some(end) = places[place as usize] else { continue };
            // A history that parts after the question has been edited, and has lost no note.
            let fewest = usize::from(place == NotePlace::Question);
            for blocks in (fewest..=MAX_NOTE_BLOCKS).take_while(|blocks| end >= chain.head + blocks) {
                let note = (blocks > 0).then_some(Note { place, blocks });
                put(&mut cuts, chain.key(end - blocks), Cut { note, replies, turn, at });
            }
        }
    }

    /// How an earlier request spelled the call with this key.
    pub fn spelling_of(&self, key: Digest) -> Option<CallSpelling> {
        self.calls.lock().peek(&key).copied()
    }

    pub fn note_spelling(&self, call: CallSpelling) {
        put(&mut self.calls.lock(), call.key, call);
    }
}

fn put<T>(table: &mut Table<T>, key: Digest, value: T) {
    table.put(key, value);
    if table.len() > MAX_SIGHTINGS {
        table.pop_lru();
    }
}
