//! Builds a reply's journal entry as its blocks arrive, and says when it must be stored.

use std::sync::Arc;

use super::context::Context;
use super::entry::{Answer, Entry, Held, Key, Replay, Round, Slot};
use super::recognise::text_mark;
use crate::base::digest::Digest;
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId, prose_digest};

pub struct Recorder {
    pub entry: Entry,
    /// For each slot of each round, the block that the client has.
    shown: Vec<Vec<Option<ContentBlock>>>,
    keys: Vec<Key>,
    /// How many of the keys have been handed out for storing.
    stored: usize,
    /// How many more keys this round may have before only its last counts. Each key stores the whole entry.
    room: usize,
    last_key: Option<Key>,
    need: Need,
}

/// Whether a later request depends on an entry that holds no edit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    No,
    /// The plan can so far be found only by keys that a new credential or a change of tools would lose.
    IfUnguessable,
    Yes,
}

/// An entry to store.
pub struct JournalWrite {
    pub keys: Vec<Key>,
    pub entry: Arc<Entry>,
    /// Whether it must be stored before the client gets any more.
    pub urgent: bool,
}

impl Recorder {
    /// The entry's rounds so far are ours alone.
    pub fn new(entry: Entry, need: Need) -> Self {
        let shown = entry.rounds.iter().map(|round| vec![None; round.slots.len()]).collect();
        let mut recorder = Self { entry, shown, keys: Vec::new(), stored: 0, room: 0, last_key: None, need };
        recorder.next_round();
        recorder
    }

    pub fn next_round(&mut self) {
        self.entry.rounds.reserve_exact(1);
        self.entry.rounds.push(Round { slots: Vec::with_capacity(1) });
        self.shown.push(Vec::with_capacity(1));
        self.room = MOST_KEYS;
    }

    pub fn reserve(&mut self, kind: BlockKind) -> usize {
        let (slots, shown) = self.present();
        slots.push(Slot::Theirs { kind, marks: Vec::new(), length: 0 });
        shown.push(None);
        slots.len() - 1
    }

    /// Notes that the client is about to get a block, or the start of one.
    pub fn show(&mut self, context: &Context, slot: usize, piece: ContentBlock) {
        let (dialect, history) = (context.request.api.dialect(), &context.history);
        let ids = dialect.ids(&piece);
        // An item's own id comes back only as a reference to a stored one.
        let unused = match piece.kind {
            BlockKind::ServerResult => ids.len(),
            _ if context.request.options.stores => 0,
            BlockKind::Text => ids.len(),
            _ => ids.len().saturating_sub(1),
        };
        let scoped = |id: &IssuedId| history.keys.scoped(id.digest, self.entry.state.scope, history.lead);
        let keys: Vec<Key> =
            ids[unused..].iter().map(|id| history.keys.bare(*id).unwrap_or_else(|| scoped(id))).collect();
        self.last_key = keys.last().copied().or(self.last_key);
        let before = self.keys.len();
        self.add_keys(keys.into_iter().take(self.room));
        self.room -= self.keys.len() - before;
        let text = dialect.text(&piece);
        let length = text.and_then(|text| text.text()).map_or(0, |text| text.trim().len() as u32);
        let marks = ids.iter().map(|id| id.digest).chain(text.map(prose_digest)).collect();
        let (slots, shown) = self.present();
        (slots[slot], shown[slot]) = (Slot::Theirs { kind: piece.kind, marks, length }, Some(piece));
    }

    pub fn hide(&mut self, slot: usize, piece: ContentBlock, answer: Option<Answer>) {
        let (slots, shown) = self.present();
        let piece = ContentBlock { kind: piece.kind, json: piece.json.to_vec().into() };
        (slots[slot], shown[slot]) = (Slot::Ours { piece, answer }, None);
    }

    /// Fields that we cannot tell apart once the client has merged several turns are kept with each.
    pub fn keep_fields(&mut self) {
        let fields = self.shown_now().filter(|(_, piece)| piece.kind == BlockKind::Other);
        let fields: Vec<_> = fields.map(|(slot, piece)| (slot, piece.clone())).collect();
        fields.into_iter().for_each(|(slot, piece)| self.hide(slot, piece, None));
    }

    pub fn flatten_next(&mut self) {
        (self.entry.state.must_flatten, self.need) = (true, Need::Yes);
    }

    pub fn withdraw(&mut self, slot: usize) {
        self.present().1[slot] = None;
    }

    pub fn round(&self) -> &Round {
        &self.entry.rounds[self.entry.rounds.len() - 1]
    }

    /// The present round's blocks that the client has, by slot.
    pub fn shown_now(&self) -> impl Iterator<Item = (usize, &ContentBlock)> {
        self.shown.last().into_iter().flatten().enumerate().filter_map(|(slot, piece)| Some((slot, piece.as_ref()?)))
    }

    pub fn shown(&self) -> impl Iterator<Item = &ContentBlock> {
        self.shown.iter().flatten().flatten()
    }

    /// A round as the model wrote it.
    pub fn whole(&self, round: usize) -> impl Iterator<Item = (&ContentBlock, Option<&Answer>)> {
        self.entry.rounds[round].slots.iter().zip(&self.shown[round]).filter_map(|(slot, shown)| match slot {
            Slot::Ours { piece, answer } => Some((piece, answer.as_ref())),
            Slot::Theirs { .. } => Some((shown.as_ref()?, None)),
        })
    }

    /// What must be stored before the client gets the blocks so far, since it may keep half of a reply.
    pub fn due(&mut self) -> Option<JournalWrite> {
        self.is_due().then_some(())?;
        let keys = self.keys[std::mem::replace(&mut self.stored, self.keys.len())..].to_vec();
        Some(self.filing(keys))
    }

    pub fn is_due(&self) -> bool {
        self.stored < self.keys.len() && self.is_needed()
    }

    /// The entry of the finished reply.
    pub fn finish(&mut self, context: &Context) -> JournalWrite {
        self.add_keys(self.last_key);
        let has_call = self.shown().any(|piece| piece.kind.is_client_call());
        if self.keys.is_empty() || (self.is_needed() && !has_call) {
            let (history, scope) = (&context.history, self.entry.state.scope);
            self.add_keys(
                self.text_marks(context).into_iter().map(|mark| history.keys.scoped(mark, scope, history.lead)),
            );
        }
        // An entry with no edits is found by the last of its ids, and a fuller one adds nothing under the others.
        let first = match self.is_needed() {
            true if self.entry.hides_turns() || self.keys.iter().any(|key| key.shared) => 0,
            true => self.stored,
            false if context.request.options.stores => 0,
            false => self.keys.len() - 1,
        };
        self.stored = self.keys.len();
        self.filing(self.keys[first..].iter().map(|key| key.finished()).collect())
    }

    /// The entry under the id that the client knows the reply by.
    pub fn file_held(&self, key: Key, held: Held, urgent: bool) -> JournalWrite {
        let state = super::entry::ConversationState { calls: self.entry.calls(), ..self.entry.state.clone() };
        JournalWrite {
            keys: vec![key],
            entry: Arc::new(Entry { state, held: Some(Arc::new(held)), ..Entry::default() }),
            urgent,
        }
    }

    /// The entry under tokens that bring the same request again, with or without what the client has of the reply.
    pub fn file_replay(&self, keys: Vec<Key>, marks: Vec<crate::wire::prompt::MarkerEdit>) -> JournalWrite {
        let ours = |(piece, answer): (&ContentBlock, Option<&Answer>)| Slot::Ours {
            piece: piece.clone(),
            answer: answer.cloned(),
        };
        let rounds =
            (0..self.entry.rounds.len() - 1).map(|round| Round { slots: self.whole(round).map(ours).collect() });
        let replay = Some(Arc::new(Replay { rounds: rounds.collect(), marks }));
        JournalWrite { keys, entry: Arc::new(Entry { replay, ..self.entry.clone() }), urgent: true }
    }

    fn filing(&self, keys: Vec<Key>) -> JournalWrite {
        let urgent = self.is_needed();
        JournalWrite { keys, entry: Arc::new(Entry { durable: urgent, ..self.entry.clone() }), urgent }
    }

    pub fn is_needed(&self) -> bool {
        let anchors = self.need == Need::IfUnguessable && self.keys.iter().any(|key| !key.shared);
        self.need == Need::Yes || anchors || self.entry.is_edited()
    }

    /// The texts as they were sent, and as a client may have joined them.
    fn text_marks(&self, context: &Context) -> Vec<Digest> {
        let dialect = context.request.api.dialect();
        let texts: Vec<_> = self
            .shown()
            .filter(|piece| piece.kind == BlockKind::Text)
            .filter_map(|piece| dialect.text(piece))
            .collect();
        let mut marks = vec![text_mark(texts.iter().copied().map(prose_digest))];
        if texts.len() > 1 {
            let texts: Vec<String> = texts.iter().filter_map(|text| text.string()).collect();
            let trimmed: Vec<&str> = texts.iter().map(|text| text.trim()).collect();
            marks.extend(
                [texts.concat(), texts.join("\n\n"), trimmed.join("\n\n")].map(|joined| Digest::of(joined.trim())),
            );
        }
        marks
    }

    fn add_keys(&mut self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            if !self.keys.contains(&key) {
                self.keys.push(key);
            }
        }
    }

    fn present(&mut self) -> (&mut Vec<Slot>, &mut Vec<Option<ContentBlock>>) {
        let last = self.shown.len() - 1;
        (&mut self.entry.rounds[last].slots, &mut self.shown[last])
    }
}

const MOST_KEYS: usize = 48;
