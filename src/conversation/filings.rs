//! What an exchange leaves in the journal, and when.

use super::entry::{Held, Round};
use super::exchange::{Exchange, JournalWrite};
use crate::base::digest::Digest;
use crate::wire::outline::{BlockKind, IssuedId};
use crate::wire::stored;

impl Exchange {
    /// Whether what is filed of the reply will have to be waited for.
    pub fn is_urgent(&self) -> bool {
        self.recorder.is_needed() || self.context.request.options.stores
    }

    /// What must be stored before the client gets the blocks so far.
    pub fn due(&mut self) -> Option<JournalWrite> {
        self.recorder.due()
    }

    /// What must be stored when a call has ended, and the reply with it if `whole`. `toolset` names the client's tools in the store.
    pub fn filings(&mut self, whole: bool, streamed: bool, toolset: Option<Digest>) -> Vec<JournalWrite> {
        let mut filings = Vec::from_iter(whole.then(|| self.recorder.finish(&self.context)));
        let (request, keys) = (&self.context.request, self.context.history.keys);
        let shown_id = if streamed { self.replies.first() } else { self.replies.last() }.filter(|id| !id.is_empty());
        let renamed = streamed
            && self.replies.len() > 1
            && !request.api.rules().turn_layout.eq(&crate::wire::dialect::TurnLayout::Fields);
        if let Some(id) = shown_id.filter(|_| request.options.stores || (renamed && whole)) {
            let mut held = Held { replies: self.replies.clone(), ..Held::default() };
            if request.options.stores {
                // Until the reply is whole, the last call to have ended is the one that a client would continue.
                let ended = self.recorder.entry.rounds.iter().nth_back(usize::from(!whole));
                let mut reply = Vec::new();
                self.draft.writer.turn(&mut reply, &self.recorder.shown().cloned().collect::<Vec<_>>());
                held = Held {
                    lead: self.context.history.lead_after(&reply),
                    rewritten: !self.is_transparent(),
                    previous: request.continues(),
                    toolset,
                    view: self.draft.writer.view.clone(),
                    pending: ended.into_iter().flat_map(Round::answers).cloned().collect(),
                    explicit_only: request.options.explicit_only,
                    awaits_server: self.awaits_server(),
                    marked: request.has_markers()
                        || self.context.held().map_or(self.context.is_continuation(), |held| held.marked),
                    features: self.draft.writer.used,
                    used: self.gate.used().map_or_else(|| self.context.used(), |used| used.concat()),
                    ours: if request.api.rules().server_history.eq(&crate::wire::dialect::ServerHistory::Threads) {
                        Vec::new()
                    } else {
                        self.fingerprints()
                    },
                    dispatcher: self.draft.plan.as_ref().and_then(|plan| plan.dispatcher()).map(str::to_owned),
                    ..held
                };
            }
            filings.push(self.recorder.file_held(keys.alone(IssuedId::new(id)), held, !self.is_transparent()));
        }
        if !self.tokens.is_empty() {
            filings.push(self.recorder.file_replay(
                self.tokens.iter().map(|token| keys.alone(*token)).collect(),
                self.draft.prompt.marks.clone(),
            ));
        }
        filings
    }

    fn awaits_server(&self) -> bool {
        let dialect = self.context.request.api.dialect();
        let ids = |kind| {
            self.recorder.shown_now().filter(move |(_, piece)| piece.kind == kind).map(|(_, piece)| dialect.ids(piece))
        };
        ids(BlockKind::ServerCall).any(|call| !ids(BlockKind::ServerResult).any(|result| result == call))
    }

    pub(super) fn fingerprints(&self) -> Vec<Digest> {
        let pending = self.recorder.round().answers().map(|answer| &answer.plain);
        let earlier = self.context.held().into_iter().flat_map(|held| held.ours.iter().copied());
        let mut ours: Vec<_> =
            self.draft.writer.ours.iter().chain(pending).map(stored::fingerprint).chain(earlier).collect();
        ours.sort_unstable();
        ours.dedup();
        ours
    }
}
