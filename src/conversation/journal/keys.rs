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
    /// The hash that the keys of format 1 were made from. It is the same as `content` if there are no attachments, and
    /// no markers for a gateway.
    pub without_attachments: Digest,
    /// Whether such markers are why the two differ. Only Chat Completions has them, and there both hashes cover attachments.
    pub has_gateway_markers: bool,
    /// What `content` was just after the latest compaction.
    pub after_compaction: Option<Digest>,
    system_prompt: Digest,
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
    /// The hash before a request's messages. `held` is that of the history which the provider holds, if we know it.
    pub fn at_start(request: &Request, held: Option<Digest>) -> Self {
        let starting_at = |start| Self { content: start, without_attachments: start, ..Self::default() };
        let with_system = |start| starting_at(start).extended(request.api, request.system.iter());
        let hash = match held {
            Some(held) => starting_at(held),
            None => with_system(Digest::default().tagged(request.continues().unwrap_or_default())),
        };
        Self { system_prompt: with_system(Digest::default()).content, ..hash }
    }

    #[must_use]
    pub fn extended<'a>(mut self, api: Api, messages: impl IntoIterator<Item = &'a Message>) -> Self {
        for message in messages {
            for part in message.parts() {
                self.add_part(api, message, part);
            }
        }
        self
    }

    /// The hash of a history that a compaction has replaced by this summary. Whatever stood before it does not count,
    /// because a client may drop that at any time.
    pub fn compacted_to(&self, summary: Digest) -> Digest {
        self.system_prompt.then(summary)
    }

    fn add_part(&mut self, api: Api, message: &Message, part: &Part) {
        match part.kind {
            BlockKind::Call => self.add(identifier(part), part.format_1_digest.filter(|_| part.id.is_none())),
            BlockKind::Result => self.add(part.digest, part.format_1_digest),
            BlockKind::Text => {
                self.add(part.digest, part.format_1_digest);
                // Text with an id is a reference to a stored item, and only the id tells one from another.
                if let Some(id) = part.id {
                    self.content = self.content.then(id.digest);
                }
            }
            // Where the model's unknown parts are fields of its message, they often hold its reasoning.
            BlockKind::Other if message.role() == Role::Assistant && api.rules().turn_layout == TurnLayout::Fields => {}
            BlockKind::Other => match api.dialect().summary(message.span(&part.span)) {
                Some(summary) => {
                    self.content = self.compacted_to(summary);
                    self.after_compaction = Some(self.content);
                }
                None => self.content = self.content.then(part.digest).then(identifier(part)),
            },
            BlockKind::ServerResult => self.content = self.content.then(part.digest),
            _ => {}
        }
    }

    fn add(&mut self, digest: Digest, in_format_1: Option<Digest>) {
        self.has_gateway_markers |= in_format_1.is_some();
        let differs = self.has_gateway_markers || self.content != self.without_attachments;
        self.content = self.content.then(digest);
        self.without_attachments =
            if differs { self.without_attachments.then(in_format_1.unwrap_or(digest)) } else { self.content };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_for_a_gateway_is_in_the_hash_of_format_1_and_in_no_other() {
        let hash = |first: &str| {
            let message =
                |content: &str| Message::new(Api::Chat, format!(r#"{{"role":"user","content":{content}}}"#).into());
            HistoryHash::default().extended(Api::Chat, [&message(first), &message(r#""Go on.""#)])
        };
        let marked = hash(r#"[{"type":"text","text":"Hi","cache_control":{}}]"#);
        assert_eq!(marked.content, hash(r#""Hi""#).content);
        let first = Digest::of(r#""Hi""#).plus(Digest::of("{}").tagged("cache_control"));
        assert_eq!(marked.without_attachments, Digest::default().then(first).then(Digest::of(r#""Go on.""#)));
    }

    #[test]
    fn references_to_different_items_are_different_content() {
        for prefix in ["msg", "file"] {
            let hash = |id: &str| {
                let item = format!(r#"{{"type":"item_reference","id":"{prefix}_{id}"}}"#);
                HistoryHash::default().extended(Api::Responses, [&Message::new(Api::Responses, item.into())]).content
            };
            assert_ne!(hash("one"), hash("two"));
        }
    }
}
