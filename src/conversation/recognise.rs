//! Finds the journal entries of the replies in a request's history.

use std::ops::Range;
use std::sync::Arc;

use super::entry::{Entry, Key};
use crate::base::digest::Digest;
use crate::wire::Api;
use crate::wire::outline::{BlockKind, IssuedId, Message, Part, Role};
use crate::wire::request::Request;

/// How keys are made for one tenant on one upstream.
#[derive(Clone, Copy, Default)]
pub struct Keys {
    /// Whether the upstream's ids can be trusted to be unguessable.
    trusted: bool,
    api: Digest,
    tenant: Digest,
}

/// What the journal has to say about a key, so far.
pub enum Lookup {
    Found(Arc<Entry>),
    Absent,
    Unasked,
}

#[derive(Default)]
pub struct History {
    pub keys: Keys,
    pub replies: Vec<Reply>,
    pub latest: Option<Arc<Entry>>,
    /// Whether the request continues a reply that the server holds, and that reply's entry.
    pub continues: bool,
    pub continued: Option<Arc<Entry>>,
    /// The entry of the request that this one must match.
    pub resumed: Option<Arc<Entry>>,
    /// Ids that the client was given, by path, with the upstream's id for the same reply's last call.
    pub aliases: Vec<(&'static [&'static str], String)>,
    /// Whether a call in the history leads to the plan, whatever else the client changes.
    pub anchored: bool,
    /// The hash of the prompt up to the client's last message.
    pub lead: Digest,
    /// The same, up to its end.
    whole: Digest,
}

/// A run of assistant messages. It holds several replies where a turn was paused, or an attempt was joined to another.
pub struct Reply {
    pub messages: Range<usize>,
    /// Each entry, with the index of the first of the run's parts that belongs to it.
    pub entries: Vec<(usize, Arc<Entry>)>,
    /// Whether it holds reasoning that no entry accounts for.
    pub unknown_reasoning: bool,
    lead: Digest,
}

impl Keys {
    pub fn new(api: Api, tenant: Digest, trusted: bool) -> Self {
        Self { trusted, api: Digest::default().tagged(api.name()), tenant }
    }

    /// `None` for an id that could be guessed.
    pub fn bare(&self, id: IssuedId) -> Option<Key> {
        (self.trusted && id.long).then(|| Key { material: self.api.then(id.digest), shared: false })
    }

    /// What a conversation's guessable keys cover for life, so that a refreshed credential does not lose them.
    pub fn scope(&self, request: &Request) -> Digest {
        self.api.then(self.tenant).then(request.toolset.id)
    }

    /// A key that also covers a scope, and the request that led to the reply.
    pub fn scoped(&self, mark: Digest, scope: Digest, lead: Digest) -> Key {
        Key { material: scope.then(lead).then(mark), shared: true }
    }

    /// The key of a reply's own id, or of a token, which come with no history.
    pub fn alone(&self, id: IssuedId) -> Key {
        self.bare(id).unwrap_or(Key { material: self.api.then(self.tenant).then(id.digest), shared: false })
    }
}

impl History {
    /// Fails with the keys to ask the store for, after which it is tried again.
    pub fn find(request: &Request, keys: Keys, look: &dyn Fn(Key) -> Lookup) -> Result<Self, Vec<Key>> {
        let mut finder = Finder { look, unasked: Vec::new() };
        let continues = request.continues();
        let mut history = Self { keys, continues: continues.is_some(), ..Self::default() };
        for (path, id) in request.references() {
            let entry = finder.get(keys.alone(IssuedId::new(&id)));
            let last = entry.as_ref().and_then(|entry| entry.held.as_ref()?.replies.last().cloned());
            history.aliases.extend(last.filter(|last| *last != id).map(|last| (path, last)));
            history.continued = history.continued.or(entry.filter(|_| Some(&id) == continues.as_ref()));
        }
        history.resumed = request.options.token.and_then(|token| finder.get(keys.alone(token)));
        history.split(request, continues.as_deref());
        let run = |reply: &Reply| {
            request.messages[reply.messages.clone()].iter().flat_map(Message::parts).collect::<Vec<_>>()
        };
        for reply in &mut history.replies {
            let parts = run(reply);
            reply.claim(&parts, |id| finder.get(keys.bare(id)?));
            let has_call = parts.iter().any(|part| part.kind.is_client_call());
            history.anchored |= has_call && reply.entries.iter().any(|(_, entry)| entry.durable);
        }
        finder.finish()?;
        let scope = history.newest().map_or(keys.scope(request), |entry| entry.state.scope);
        for reply in history.replies.iter_mut().filter(|reply| reply.entries.is_empty()) {
            let (parts, lead) = (run(reply), reply.lead);
            reply.claim(&parts, |id| {
                let key = keys.bare(id).is_none().then(|| keys.scoped(id.digest, scope, lead))?;
                finder.get(key.finished()).or_else(|| finder.get(key))
            });
            if reply.entries.is_empty() && !parts.iter().any(|part| part.kind.is_client_call()) {
                let text = text_mark(parts.iter().filter(|part| part.kind == BlockKind::Text).map(|part| part.digest));
                reply.entries.extend(finder.get(keys.scoped(text, scope, lead).finished()).map(|entry| (0, entry)));
            }
        }
        finder.finish()?;
        history.settle(request);
        Ok(history)
    }

    /// Treats every reply as unknown, for when the plan that they belong to is gone.
    pub fn forget(&mut self, request: &Request) {
        (self.continued, self.resumed, self.anchored) = (None, None, false);
        self.replies.iter_mut().for_each(|reply| reply.entries.clear());
        self.settle(request);
    }

    /// Whether the server holds the tools too, as they were first sent.
    pub fn is_in_thread(&self, request: &Request) -> bool {
        self.continues && request.api.rules().server_history.eq(&crate::wire::dialect::ServerHistory::Threads)
    }

    pub fn has_unknown_reasoning(&self) -> bool {
        self.replies.iter().any(|reply| reply.unknown_reasoning)
    }

    /// Where the hash of the prompt stands after a reply. A client that leaves the server's copy and sends the
    /// whole history arrives at the same keys.
    pub fn lead_after(&self, reply: &[Message]) -> Digest {
        reply.iter().fold(self.whole, extend)
    }

    fn newest(&self) -> Option<&Arc<Entry>> {
        let in_history = self.replies.iter().rev().find_map(|reply| reply.entries.last()).map(|(_, entry)| entry);
        self.resumed.as_ref().or(in_history).or(self.continued.as_ref())
    }

    fn split(&mut self, request: &Request, continues: Option<&str>) {
        let held = self.continued.as_ref().and_then(|entry| entry.held.as_ref());
        let start = || request.system.iter().fold(Digest::default().tagged(continues.unwrap_or_default()), extend);
        let mut lead = held.map_or_else(start, |held| held.lead);
        let mut at = 0;
        for run in
            request.messages.chunk_by(|one, next| (one.role() == Role::Assistant) == (next.role() == Role::Assistant))
        {
            let before = lead;
            lead = run.iter().fold(lead, extend);
            if run[0].role() == Role::Assistant {
                self.replies.push(Reply {
                    messages: at..at + run.len(),
                    entries: Vec::new(),
                    unknown_reasoning: false,
                    lead: before,
                });
            } else {
                self.lead = lead;
            }
            at += run.len();
        }
        self.whole = lead;
    }

    /// Keeps only the entries of the conversation that the latest one belongs to.
    fn settle(&mut self, request: &Request) {
        let trailing = self
            .replies
            .last_mut()
            .filter(|reply| reply.messages.end == request.messages.len() && reply.entries.is_empty());
        trailing.zip(self.resumed.clone()).into_iter().for_each(|(reply, entry)| reply.entries.push((0, entry)));
        self.latest = self.newest().cloned();
        let conversation = self.latest.as_ref().map(|entry| entry.state.conversation);
        let mut claimed = foldhash::HashSet::default();
        for reply in &mut self.replies {
            reply.entries.retain(|(_, entry)| Some(entry.state.conversation) == conversation);
            let is_known = |id: IssuedId| {
                reply
                    .entries
                    .iter()
                    .any(|(_, entry)| entry.slots().any(|slot| slot.is(BlockKind::Reasoning, id.digest)))
            };
            let mut parts = request.messages[reply.messages.clone()].iter().flat_map(Message::parts);
            reply.unknown_reasoning =
                parts.any(|part| part.kind == BlockKind::Reasoning && !part.id.is_some_and(is_known));
            // Some clients put each call of a reply in a message of its own. What we hid goes back with the first.
            let request_of = |entry: &Entry| (entry.state.turn, entry.state.footprint.at.0);
            reply.entries.retain(|(_, entry)| !entry.is_edited() || !claimed.contains(&request_of(entry)));
            claimed.extend(
                reply.entries.iter().filter(|(_, entry)| entry.is_edited()).map(|(_, entry)| request_of(entry)),
            );
        }
    }
}

impl Reply {
    /// Works back from the end, since a reply's last id has its fullest entry.
    fn claim(&mut self, parts: &[&Part], mut get: impl FnMut(IssuedId) -> Option<Arc<Entry>>) {
        let mut end = parts.len();
        while let Some(at) = end.checked_sub(1) {
            end = at;
            let Some(entry) = parts[at].id.filter(|_| parts[at].kind != BlockKind::ServerResult).and_then(&mut get)
            else {
                continue;
            };
            let is_in_entry = |part: &&Part| entry.slots().any(|slot| slot.is(part.kind, mark(part)));
            let first_id = parts[..at].iter().position(|part| part.id.is_some() && is_in_entry(part)).unwrap_or(at);
            end = first_id - parts[..first_id].iter().rev().take_while(|part| is_in_entry(part)).count();
            self.entries.insert(0, (end, entry));
        }
        self.entries.first_mut().into_iter().for_each(|(first, _)| *first = 0);
    }
}

/// Clients strip reasoning and respell arguments, so neither counts.
fn extend(lead: Digest, message: &Message) -> Digest {
    let parts = message
        .parts()
        .iter()
        .filter(|part| matches!(part.kind, BlockKind::Text | BlockKind::Call | BlockKind::Result));
    parts.fold(lead, |lead, part| lead.then(if part.kind == BlockKind::Call { mark(part) } else { part.digest }))
}

/// What a client's part is matched to a slot by.
pub fn mark(part: &Part) -> Digest {
    part.id.map_or(part.digest, |id| id.digest)
}

/// What a reply of plain text is known by. Clients drop blank blocks.
pub fn text_mark(texts: impl Iterator<Item = Digest>) -> Digest {
    let blank = Digest::of("");
    texts.filter(|text| *text != blank).reduce(Digest::then).unwrap_or(blank)
}

struct Finder<'a> {
    look: &'a dyn Fn(Key) -> Lookup,
    unasked: Vec<Key>,
}

impl Finder<'_> {
    fn get(&mut self, key: Key) -> Option<Arc<Entry>> {
        match (self.look)(key) {
            Lookup::Found(entry) => return Some(entry),
            Lookup::Unasked => self.unasked.push(key),
            Lookup::Absent => {}
        }
        None
    }

    fn finish(&mut self) -> Result<(), Vec<Key>> {
        if self.unasked.is_empty() { Ok(()) } else { Err(std::mem::take(&mut self.unasked)) }
    }
}
