//! The keys by which a reply's journal entry is found.
//!
//! The best key is an id that the upstream issued and the client sends back, such as a call's id or the signature of a
//! thinking block. A reply that has no such id, or only one that could be guessed, is known by what led to it instead.
//! The hashes here are part of the stored format.

use super::JournalEntry;
use crate::base::digest::Digest;
use crate::conversation::context::Caller;
use crate::conversation::history::entitlement::Claim;
use crate::wire::Api;
use crate::wire::dialect::TurnLayout;
use crate::wire::outline::{BlockKind, IssuedId, Message, Part, Role};
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

/// What a client must hold in order to find an entry and to decrypt it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JournalKey {
    pub material: Digest,
    /// Whether the key was made from content. Two conversations can then arrive at it, and the first write wins.
    pub is_from_content: bool,
}

/// Makes the keys for one tenant's requests to one API.
#[derive(Clone, Copy, Default)]
pub struct KeyMaker {
    /// Whether the upstream's long ids can be trusted to be unguessable.
    trusts_ids: bool,
    api: Digest,
    tenant: Digest,
    account: Digest,
    /// Whether the entries of other tenants are as good as absent.
    finds_only_own: bool,
}

/// The hash of a history, as far as it has been read.
#[derive(Clone, Copy, Default)]
pub struct HistoryHash {
    /// It covers text, results, documents, images and files. Clients strip reasoning and respell arguments, so neither
    /// counts.
    pub content: Digest,
    /// The hash that the keys of format 1 were made from. It is the same as `content` if there are no attachments.
    pub without_attachments: Digest,
    /// Whether the model's unknown parts are fields of its message. Those often hold reasoning, and so do not count.
    has_turns_of_fields: bool,
}

impl JournalKey {
    /// The key of the finished reply. Where the first write wins, that cannot replace what was stored of the reply
    /// while it streamed, and so needs a key of its own.
    #[must_use]
    pub fn finished(self) -> Self {
        if self.is_from_content { Self { material: self.material.tagged("finished"), ..self } } else { self }
    }
}

impl KeyMaker {
    pub fn new(api: Api, caller: &Caller) -> Self {
        Self {
            trusts_ids: caller.upstream.is_vendor(),
            api: Digest::default().tagged(api.name()),
            tenant: caller.tenant,
            account: caller.account,
            // A tenant that is known by its key becomes another when the key is rotated. One with a name does not.
            finds_only_own: caller.is_named,
        }
    }

    #[must_use]
    pub fn finding_only_own(self) -> Self {
        Self { finds_only_own: true, ..self }
    }

    pub fn may_find(&self, entry: &JournalEntry, request: &Request) -> bool {
        !self.finds_only_own || self.is_own(entry, request)
    }

    /// What a request shows of its right to an entry, if the reply follows content with this hash.
    pub fn claim(&self, entry: &JournalEntry, request: &Request, content: Digest) -> Claim {
        Claim {
            has_same_tenant: self.is_own(entry, request),
            // An entry of format 1 cannot tell, and its conversation must go on.
            has_same_content: entry.origin.is_none_or(|origin| origin.content == content),
        }
    }

    fn is_own(&self, entry: &JournalEntry, request: &Request) -> bool {
        match entry.origin {
            Some(origin) => origin.tenant == self.tenant,
            // Both of these are hashes of the tenant, among other things.
            None => entry.state.account == self.account || entry.state.scope == self.scope(request),
        }
    }

    /// The key made from an id alone. Returns `None` for an id that could be guessed.
    pub fn unguessable(&self, id: IssuedId) -> Option<JournalKey> {
        if !self.trusts_ids || !id.long {
            return None;
        }
        Some(JournalKey { material: self.api.then(id.digest), is_from_content: false })
    }

    /// The scope of a conversation that begins with this request. It keeps that scope for life, so that a new
    /// credential or a change of tools does not lose its entries.
    pub fn scope(&self, request: &Request) -> Digest {
        self.api.then(self.tenant).then(request.toolset.id)
    }

    /// The key for a reply that is known by a guessable id or by its text, after the history with this hash.
    pub fn in_context(&self, identifier: Digest, scope: Digest, history_hash: Digest) -> JournalKey {
        JournalKey { material: scope.then(history_hash).then(identifier), is_from_content: true }
    }

    /// The key for a reply's own id or for a token, which a client sends with no history.
    pub fn without_history(&self, id: IssuedId) -> JournalKey {
        let for_tenant = JournalKey { material: self.api.then(self.tenant).then(id.digest), is_from_content: false };
        self.unguessable(id).unwrap_or(for_tenant)
    }
}

/// The id under which a client's tools are stored.
pub fn toolset_id(toolset: &Toolset, api: Api) -> Digest {
    toolset.content().tagged(api.name())
}

impl HistoryHash {
    pub fn starting_at(api: Api, start: Digest) -> Self {
        let has_turns_of_fields = api.rules().turn_layout == TurnLayout::Fields;
        Self { content: start, without_attachments: start, has_turns_of_fields }
    }

    #[must_use]
    pub fn extended(mut self, message: &Message) -> Self {
        for part in message.parts() {
            match part.kind {
                BlockKind::Call => self.add(identifier(part)),
                BlockKind::Text | BlockKind::Result => self.add(part.digest),
                BlockKind::Other if self.has_turns_of_fields && message.role() == Role::Assistant => {}
                BlockKind::Other | BlockKind::ServerResult => self.content = self.content.then(part.digest),
                _ => {}
            }
        }
        self
    }

    fn add(&mut self, digest: Digest) {
        let has_attachments = self.content != self.without_attachments;
        self.content = self.content.then(digest);
        self.without_attachments = if has_attachments { self.without_attachments.then(digest) } else { self.content };
    }
}

/// What matches a part of the client's history to a slot of an entry: its id, or else its content.
pub fn identifier(part: &Part) -> Digest {
    part.id.map_or(part.digest, |id| id.digest)
}

/// The identifier of a reply that is only text, from the hashes of its blocks. Clients drop blank blocks.
pub fn text_identifier(texts: impl Iterator<Item = Digest>) -> Digest {
    let blank = Digest::of("");
    texts.filter(|text| *text != blank).reduce(Digest::then).unwrap_or(blank)
}
